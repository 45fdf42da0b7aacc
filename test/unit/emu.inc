# The stand-ins' own tests. They link the objects, so that they test those even beside a real driver.
EMU_TEST_LIBS = $(test_emu_lib_libcuda_so_1_OBJECTS) \
	$(filter-out %-env.$(OBJEXT),$(test_emu_lib_libnccl_so_2_OBJECTS))

check_PROGRAMS += test/unit/test_emu_memory
test_unit_test_emu_memory_SOURCES = test/unit/test_emu_memory.c test/unit/emu_support.c
test_unit_test_emu_memory_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_emu_memory_LDFLAGS = $(PLAIN_LINK)
test_unit_test_emu_memory_LDADD = $(EMU_TEST_LIBS) $(CHECK_LIBS) -lm
test_unit_test_emu_memory_DEPENDENCIES = test/emu/lib/libnccl.so.2

check_PROGRAMS += test/unit/test_emu_streams
test_unit_test_emu_streams_SOURCES = test/unit/test_emu_streams.c test/unit/emu_support.c
test_unit_test_emu_streams_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_emu_streams_LDFLAGS = $(PLAIN_LINK)
test_unit_test_emu_streams_LDADD = $(EMU_TEST_LIBS) $(CHECK_LIBS) -lm
test_unit_test_emu_streams_DEPENDENCIES = test/emu/lib/libnccl.so.2

check_PROGRAMS += test/unit/test_emu_links
test_unit_test_emu_links_SOURCES = test/unit/test_emu_links.c test/unit/emu_support.c
test_unit_test_emu_links_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_emu_links_LDFLAGS = $(PLAIN_LINK)
test_unit_test_emu_links_LDADD = $(EMU_TEST_LIBS) $(CHECK_LIBS) -lm
test_unit_test_emu_links_DEPENDENCIES = test/emu/lib/libnccl.so.2

check_PROGRAMS += test/unit/test_emu_nccl
test_unit_test_emu_nccl_SOURCES = test/unit/test_emu_nccl.c test/unit/emu_support.c
test_unit_test_emu_nccl_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_emu_nccl_LDFLAGS = $(PLAIN_LINK)
test_unit_test_emu_nccl_LDADD = $(EMU_TEST_LIBS) $(CHECK_LIBS) -lm
test_unit_test_emu_nccl_DEPENDENCIES = test/emu/lib/libnccl.so.2

# gpmpi's own code on the stand-in. The run path makes it load the stand-in even beside a real driver.
check_PROGRAMS += test/unit/test_staging
test_unit_test_staging_SOURCES = test/unit/test_staging.c test/unit/emu_support.c
test_unit_test_staging_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_staging_LDFLAGS = $(PLAIN_LINK) \
	-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../emu/lib'
test_unit_test_staging_LDADD = $(UNIT_LIBS) test/emu/lib/libcuda.so.1
