libgpmpi_core_la_SOURCES += \
	src/rma/create.c \
	src/rma/direct.c \
	src/rma/dispatch.c \
	src/rma/library_locks.c \
	src/rma/staged.c \
	src/rma/synchronise.c \
	src/rma/window.c
