check_PROGRAMS += test/unit/test_select
test_unit_test_select_SOURCES = test/unit/test_select.c test/unit/util_support.c
test_unit_test_select_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_select_LDFLAGS = $(PLAIN_LINK)
test_unit_test_select_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_extents
test_unit_test_extents_SOURCES = test/unit/test_extents.c test/unit/util_support.c
test_unit_test_extents_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_extents_LDFLAGS = $(PLAIN_LINK)
test_unit_test_extents_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_launch
test_unit_test_launch_SOURCES = test/unit/test_launch.c test/unit/util_support.c
test_unit_test_launch_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_launch_LDFLAGS = $(PLAIN_LINK)
test_unit_test_launch_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_launcher
test_unit_test_launcher_SOURCES = test/unit/test_launcher.c test/unit/util_support.c
test_unit_test_launcher_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_launcher_LDFLAGS = $(PLAIN_LINK)
test_unit_test_launcher_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_wait
test_unit_test_wait_SOURCES = test/unit/test_wait.c test/unit/util_support.c
test_unit_test_wait_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_wait_LDFLAGS = $(PLAIN_LINK)
test_unit_test_wait_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_history
test_unit_test_history_SOURCES = test/unit/test_history.c test/unit/util_support.c
test_unit_test_history_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_history_LDFLAGS = $(PLAIN_LINK)
test_unit_test_history_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_idle
test_unit_test_idle_SOURCES = test/unit/test_idle.c test/unit/util_support.c
test_unit_test_idle_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_idle_LDFLAGS = $(PLAIN_LINK)
test_unit_test_idle_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_graph
test_unit_test_graph_SOURCES = test/unit/test_graph.c test/unit/util_support.c
test_unit_test_graph_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_graph_LDFLAGS = $(PLAIN_LINK)
test_unit_test_graph_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/unit/test_descriptor
test_unit_test_descriptor_SOURCES = test/unit/test_descriptor.c test/unit/util_support.c
test_unit_test_descriptor_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_descriptor_LDFLAGS = $(PLAIN_LINK)
test_unit_test_descriptor_LDADD = $(UNIT_LIBS)
