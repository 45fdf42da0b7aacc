libgpmpi_core_la_SOURCES += \
	src/cuda/driver.c \
	src/cuda/event.c \
	src/cuda/gpu.c \
	src/cuda/graph.c \
	src/cuda/idle.c \
	src/cuda/launch.c \
	src/cuda/launch_host.c \
	src/cuda/managed.c \
	src/cuda/memcpy.c \
	src/cuda/module.c \
	src/cuda/pin.c \
	src/cuda/pointer.c \
	src/cuda/pool.c \
	src/cuda/retry.c \
	src/cuda/scratch.c \
	src/cuda/share.c \
	src/cuda/table.c \
	src/cuda/table_store.c \
	src/cuda/trial.c
