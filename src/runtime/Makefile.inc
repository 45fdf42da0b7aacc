libgpmpi_core_la_SOURCES += \
	src/runtime/aware.c \
	src/runtime/call.c \
	src/runtime/comm.c \
	src/runtime/comm_id.c \
	src/runtime/error.c \
	src/runtime/grequest.c \
	src/runtime/idup_team.c \
	src/runtime/issue.c \
	src/runtime/members.c \
	src/runtime/neighbors.c \
	src/runtime/real.c \
	src/runtime/runtime.c \
	src/runtime/wait.c
