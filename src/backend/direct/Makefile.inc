libgpmpi_core_la_SOURCES += \
	src/backend/direct/blocking.c \
	src/backend/direct/bounce.c \
	src/backend/direct/expose.c \
	src/backend/direct/launcher.c \
	src/backend/direct/local.c \
	src/backend/direct/mapping.c \
	src/backend/direct/plan.c \
	src/backend/direct/queue.c \
	src/backend/direct/requests.c \
	src/backend/direct/transfer.c
