libgpmpi_core_la_SOURCES += \
	src/backend/direct/bounce.c \
	src/backend/direct/direct.c \
	src/backend/direct/expose.c \
	src/backend/direct/launcher.c \
	src/backend/direct/link.c \
	src/backend/direct/local.c \
	src/backend/direct/mapping.c \
	src/backend/direct/messages/batch.c \
	src/backend/direct/messages/copy.c \
	src/backend/direct/messages/incoming.c \
	src/backend/direct/messages/jobs.c \
	src/backend/direct/messages/location.c \
	src/backend/direct/messages/mark.c \
	src/backend/direct/messages/messages.c \
	src/backend/direct/messages/outgoing.c \
	src/backend/direct/messages/pieces.c \
	src/backend/direct/messages/source.c \
	src/backend/direct/messages/space.c \
	src/backend/direct/plan.c \
	src/backend/direct/stream_wait.c \
	src/backend/direct/supports.c \
	src/backend/direct/transfer.c \
	src/backend/direct/window/access.c \
	src/backend/direct/window/accumulate.c \
	src/backend/direct/window/batch.c \
	src/backend/direct/window/fence.c \
	src/backend/direct/window/proxy.c
