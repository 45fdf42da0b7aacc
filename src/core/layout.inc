# Datatype layouts.
libgpmpi_core_la_SOURCES += \
	src/core/layout.c \
	src/core/layout.h \
	src/core/layout_cache.c \
	src/core/layout_contents.c \
	src/core/layout_flatten.c \
	src/core/layout_form.c \
	src/core/layout_form.h \
	src/core/layout_predefined.c \
	src/core/layout_private.h \
	src/core/layout_sequence.c \
	src/core/layout_twin.c \
	src/core/shape.c
