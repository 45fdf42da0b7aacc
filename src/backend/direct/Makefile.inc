libgpmpi_core_la_SOURCES += \
	src/backend/direct/bounce.c \
	src/backend/direct/direct.c \
	src/backend/direct/expose.c \
	src/backend/direct/launcher.c \
	src/backend/direct/local.c \
	src/backend/direct/mapping.c \
	src/backend/direct/plan.c \
	src/backend/direct/supports.c \
	src/backend/direct/transfer.c
