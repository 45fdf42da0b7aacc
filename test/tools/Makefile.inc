check_PROGRAMS += test/tools/calls
test_tools_calls_LDFLAGS = $(PLAIN_LINK)
test_tools_calls_LDADD = libgpmpi_core.la

check_LTLIBRARIES += test/tools/profiler.la
test_tools_profiler_la_LDFLAGS = -module -avoid-version -rpath /nowhere

TOOL_MODULE = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere
check_LTLIBRARIES += test/tools/libpmpi_tool.la test/tools/dlsym_tool.la test/tools/strict_mpi.la
test_tools_libpmpi_tool_la_SOURCES = test/tools/pmpi_tool.c
test_tools_libpmpi_tool_la_LDFLAGS = $(TOOL_MODULE)
test_tools_dlsym_tool_la_SOURCES = test/tools/pmpi_tool.c
test_tools_dlsym_tool_la_CPPFLAGS = $(AM_CPPFLAGS) -DTOOL_USES_DLSYM
test_tools_dlsym_tool_la_LDFLAGS = $(TOOL_MODULE)
test_tools_strict_mpi_la_LDFLAGS = $(TOOL_MODULE)

check_PROGRAMS += test/tools/starts
test_tools_starts_LDFLAGS = $(PLAIN_LINK)

# One program, linked with the tool and gpmpi in several ways. Libraries are named so that libtool
# adds no run path.
check_PROGRAMS += test/tools/profiled test/tools/profiled-static test/tools/profiled-tool \
	test/tools/profiled-gpmpi-tool
linked_tool = -Ltest/tools/.libs -l:libpmpi_tool.so
test_tools_profiled_LDADD = $(HARNESS_LIBS)
test_tools_profiled_LDFLAGS = $(PLAIN_LINK)
test_tools_profiled_static_SOURCES = test/tools/profiled.c test/tools/pmpi_tool.c
test_tools_profiled_static_CPPFLAGS = $(AM_CPPFLAGS)
test_tools_profiled_static_LDADD = $(HARNESS_LIBS)
test_tools_profiled_static_LDFLAGS = $(PLAIN_LINK)
test_tools_profiled_tool_SOURCES = test/tools/profiled.c
test_tools_profiled_tool_LDADD = $(HARNESS_LIBS) $(linked_tool)
test_tools_profiled_tool_LDFLAGS = $(PLAIN_LINK)
EXTRA_test_tools_profiled_tool_DEPENDENCIES = test/tools/libpmpi_tool.la
test_tools_profiled_gpmpi_tool_SOURCES = test/tools/profiled.c
test_tools_profiled_gpmpi_tool_LDADD = $(HARNESS_LIBS) -L.libs -l:libgpmpi.so $(linked_tool)
test_tools_profiled_gpmpi_tool_LDFLAGS = $(PLAIN_LINK) -Wl,--no-as-needed
EXTRA_test_tools_profiled_gpmpi_tool_DEPENDENCIES = libgpmpi.la test/tools/libpmpi_tool.la

check_PROGRAMS += test/tools/waits
test_tools_waits_LDADD = $(HARNESS_LIBS)
test_tools_waits_LDFLAGS = $(PLAIN_LINK)
