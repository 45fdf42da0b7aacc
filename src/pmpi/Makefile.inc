libgpmpi_la_SOURCES += \
	src/pmpi/caller.c \
	src/pmpi/collectives.c \
	src/pmpi/constructors.c \
	src/pmpi/init.c
