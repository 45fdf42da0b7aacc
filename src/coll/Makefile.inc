libgpmpi_core_la_SOURCES += \
	src/coll/dispatch.c \
	src/coll/dispatch_nonblocking.c \
	src/coll/dispatch_voted.c \
	src/coll/precheck.c \
	src/coll/reduce_local.c \
	src/coll/vote_mode.c
