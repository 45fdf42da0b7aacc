# Whole MPI programs. They are linked against the stand-in only for its soname, libcuda.so.1, with
# no run path: test/run chooses the driver. Another fragment's program sets its _LDADD to
# $(HARNESS_LIBS), its _DEPENDENCIES likewise, and its _LDFLAGS to $(PLAIN_LINK).

HARNESS_LIBS = test/mpi/libharness.la test/emu/lib/libcuda.so.1

check_LTLIBRARIES += test/mpi/libharness.la
test_mpi_libharness_la_SOURCES = \
	test/mpi/harness/buffer.c \
	test/mpi/harness/cases.c \
	test/mpi/harness/gpu.c \
	test/mpi/harness/harness.h \
	test/mpi/harness/route.c \
	test/mpi/harness/routing.c \
	test/mpi/harness/sum.c

# Without -rpath, libtool would make no shared object.
check_LTLIBRARIES += test/mpi/yield.la
test_mpi_yield_la_SOURCES = test/mpi/yield.c
test_mpi_yield_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere

check_PROGRAMS += test/mpi/basic
test_mpi_basic_SOURCES = test/mpi/basic.c
test_mpi_basic_LDADD = $(HARNESS_LIBS)
test_mpi_basic_LDFLAGS = $(PLAIN_LINK)

EXTRA_DIST += test/README.md test/run test/runner test/suites
