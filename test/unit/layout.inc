# The wrapped functions let the test count and fail gpmpi's allocations, and see what it frees.
check_PROGRAMS += test/unit/test_layout
test_unit_test_layout_SOURCES = \
	test/unit/test_layout.c \
	test/unit/test_layout.h \
	test/unit/test_layout_life.c \
	test/unit/test_layout_model.c \
	test/unit/test_layout_oracle.c \
	test/unit/test_layout_random.c \
	test/unit/test_layout_shapes.c
test_unit_test_layout_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_layout_LDFLAGS = $(PLAIN_LINK) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free \
	-Wl,--wrap=PMPI_Type_free,--wrap=gpmpi_table_free
test_unit_test_layout_LDADD = $(UNIT_LIBS)
