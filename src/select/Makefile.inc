libgpmpi_core_la_SOURCES += \
	src/select/select.c
