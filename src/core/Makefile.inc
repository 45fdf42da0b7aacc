libgpmpi_core_la_SOURCES += \
	src/core/arena.c \
	src/core/ballot.c \
	src/core/block.c \
	src/core/call.c \
	src/core/comm.c \
	src/core/dispatch.c \
	src/core/dispatch_local.c \
	src/core/dispatch_nonblocking.c \
	src/core/dispatch_voted.c \
	src/core/error.c \
	src/core/gate.c \
	src/core/glance.c \
	src/core/helper.c \
	src/core/issue.c \
	src/core/lane.c \
	src/core/mover.c \
	src/core/neighbors.c \
	src/core/op.c \
	src/core/operands.c \
	src/core/real.c \
	src/core/runtime.c \
	src/core/vote.c \
	src/core/wait.c
