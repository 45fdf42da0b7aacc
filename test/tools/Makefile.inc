check_PROGRAMS += test/tools/calls
test_tools_calls_LDFLAGS = $(PLAIN_LINK)
test_tools_calls_LDADD = libgpmpi_core.la

check_LTLIBRARIES += test/tools/profiler.la
test_tools_profiler_la_LDFLAGS = -module -avoid-version -rpath /nowhere
