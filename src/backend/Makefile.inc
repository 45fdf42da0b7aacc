libgpmpi_core_la_SOURCES += \
	src/backend/backend.c \
	src/backend/operands.c \
	src/backend/operation.c \
	src/backend/vote.c
