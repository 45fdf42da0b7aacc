libgpmpi_la_SOURCES += \
	src/pmpi/requests.c
