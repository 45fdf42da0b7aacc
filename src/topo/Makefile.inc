libgpmpi_core_la_SOURCES += \
	src/topo/topo.c
