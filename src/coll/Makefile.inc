libgpmpi_core_la_SOURCES += \
	src/coll/agree.c \
	src/coll/dispatch.c \
	src/coll/idup.c \
	src/coll/precheck.c \
	src/coll/reduce_local.c \
	src/coll/request.c \
	src/coll/trial.c \
	src/coll/vote_mode.c
