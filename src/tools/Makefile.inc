bin_PROGRAMS += src/tools/gpmpi-run src/tools/gpmpi-info

tool_sources = src/tools/locate.c src/tools/survey.c
# These tools call no MPI, and must not load it: some of its libraries take over signals as they
# load, which would undo an ignored SIGHUP on its way through gpmpi-run.
tool_ldflags = $(AM_LDFLAGS) -Wl,--as-needed

bind_sources = src/tools/run/assign.c src/tools/run/bind.c src/tools/run/launcher.c \
	src/tools/run/rendezvous.c
src_tools_gpmpi_run_SOURCES = $(tool_sources) $(bind_sources) src/tools/run/main.c \
	src/tools/run/choose.c src/tools/run/linked.c src/tools/run/mps.c src/tools/run/mps_daemon.c
src_tools_gpmpi_run_LDFLAGS = $(tool_ldflags)
src_tools_gpmpi_run_LDADD = libgpmpi_core.la

src_tools_gpmpi_info_SOURCES = $(tool_sources) src/tools/info/explain.c src/tools/info/field.c \
	src/tools/info/lists.c src/tools/info/machine.c src/tools/info/main.c
src_tools_gpmpi_info_LDFLAGS = $(tool_ldflags)
src_tools_gpmpi_info_LDADD = libgpmpi_core.la

AM_CPPFLAGS += -DGPMPI_BINDIR='"$(bindir)"' -DGPMPI_FLAVOR='"$(MPI_FLAVOR)"' \
	-DGPMPI_MPIEXEC='"$(MPIEXEC)"'
