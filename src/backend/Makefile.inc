libgpmpi_core_la_SOURCES += \
	src/backend/operands.c \
	src/backend/vote.c
