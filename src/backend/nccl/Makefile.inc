libgpmpi_core_la_SOURCES += \
	src/backend/nccl/abort_message.c \
	src/backend/nccl/backup.c \
	src/backend/nccl/blocking.c \
	src/backend/nccl/cache.c \
	src/backend/nccl/communicator.c \
	src/backend/nccl/connect.c \
	src/backend/nccl/failure.c \
	src/backend/nccl/gpu_map.c \
	src/backend/nccl/group.c \
	src/backend/nccl/library.c \
	src/backend/nccl/nccl.c \
	src/backend/nccl/nonblocking.c \
	src/backend/nccl/plan.c \
	src/backend/nccl/plan_moves.c \
	src/backend/nccl/plan_neighbors.c \
	src/backend/nccl/plan_probe.c \
	src/backend/nccl/plan_reductions.c \
	src/backend/nccl/plan_whole.c \
	src/backend/nccl/supports.c \
	src/backend/nccl/task.c \
	src/backend/nccl/tcp.c
