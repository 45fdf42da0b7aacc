libgpmpi_core_la_SOURCES += \
	src/p2p/message.c \
	src/p2p/pack.c \
	src/p2p/unreachable.c
