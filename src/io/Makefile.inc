libgpmpi_core_la_SOURCES += \
	src/io/access.c \
	src/io/file.c \
	src/io/file_pointer.c \
	src/io/issue.c \
	src/io/pieces.c
