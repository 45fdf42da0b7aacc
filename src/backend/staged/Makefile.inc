libgpmpi_core_la_SOURCES += \
	src/backend/staged/chunks.c \
	src/backend/staged/host_copy.c \
	src/backend/staged/staged.c \
	src/backend/staged/staging.c \
	src/backend/staged/supports.c
