libgpmpi_core_la_SOURCES += \
	src/util/extents.c \
	src/util/log.c \
	src/util/mpi_library.c \
	src/util/names.c \
	src/util/rules.c \
	src/util/settings.c \
	src/util/switches.c \
	src/util/text.c \
	src/util/ulimit.c \
	src/util/units.c \
	src/util/version.c
