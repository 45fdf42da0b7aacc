libgpmpi_core_la_SOURCES += \
	src/backend/nccl/lock.c \
	src/backend/nccl/run.c
