libgpmpi_core_la_SOURCES += \
	src/backend/native/native.c \
	src/backend/native/supports.c
