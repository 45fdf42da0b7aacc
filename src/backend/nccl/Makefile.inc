libgpmpi_core_la_SOURCES += \
	src/backend/nccl/clique.c \
	src/backend/nccl/clique.h \
	src/backend/nccl/connect.c \
	src/backend/nccl/convoy.c \
	src/backend/nccl/convoy.h \
	src/backend/nccl/group.c \
	src/backend/nccl/group.h \
	src/backend/nccl/library.c \
	src/backend/nccl/library.h \
	src/backend/nccl/line.c \
	src/backend/nccl/line.h \
	src/backend/nccl/lock.c \
	src/backend/nccl/nccl.h \
	src/backend/nccl/notice.c \
	src/backend/nccl/notice.h \
	src/backend/nccl/plan.c \
	src/backend/nccl/plan.h \
	src/backend/nccl/plan_folds.c \
	src/backend/nccl/plan_moves.c \
	src/backend/nccl/plan_neighbors.c \
	src/backend/nccl/plan_whole.c \
	src/backend/nccl/relay.c \
	src/backend/nccl/relay.h \
	src/backend/nccl/requests.c \
	src/backend/nccl/run.c \
	src/backend/nccl/team.c \
	src/backend/nccl/team.h
