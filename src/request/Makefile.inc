libgpmpi_core_la_SOURCES += \
	src/request/claims.c \
	src/request/complete.c \
	src/request/error.c \
	src/request/handle.c \
	src/request/orphan.c \
	src/request/progress.c \
	src/request/progress_thread.c \
	src/request/request.c \
	src/request/table.c \
	src/request/timing.c
