libgpmpi_core_la_SOURCES += \
	src/p2p/complete.c \
	src/p2p/deferred.c \
	src/p2p/deferred_post.c \
	src/p2p/dispatch.c \
	src/p2p/engine.c \
	src/p2p/exchange.c \
	src/p2p/history.c \
	src/p2p/host_receives.c \
	src/p2p/irregular.c \
	src/p2p/library.c \
	src/p2p/match.c \
	src/p2p/pack.c \
	src/p2p/pair.c \
	src/p2p/partitioned.c \
	src/p2p/probe.c \
	src/p2p/receive.c \
	src/p2p/send.c \
	src/p2p/staged.c \
	src/p2p/untracked.c
