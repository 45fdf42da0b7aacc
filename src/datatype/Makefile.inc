libgpmpi_core_la_SOURCES += \
	src/datatype/block.c \
	src/datatype/copier.c \
	src/datatype/layout.c \
	src/datatype/layout_cache.c \
	src/datatype/layout_contents.c \
	src/datatype/layout_flatten.c \
	src/datatype/layout_predefined.c \
	src/datatype/op.c \
	src/datatype/outline.c \
	src/datatype/packed_type.c \
	src/datatype/shape.c \
	src/datatype/typemap.c \
	src/datatype/typemap_sequence.c
