# Whole MPI programs. They are linked against the stand-in only for its soname, libcuda.so.1, with
# no run path: test/run chooses the driver. Another fragment's program sets its _LDADD to
# $(HARNESS_LIBS) and its _LDFLAGS to $(PLAIN_LINK).

HARNESS_LIBS = test/mpi/libharness.la

check_LTLIBRARIES += test/mpi/libharness.la
test_mpi_libharness_la_LIBADD = -Ltest/emu/lib -l:libcuda.so.1
test_mpi_libharness_la_DEPENDENCIES = test/emu/lib/libcuda.so.1 test/mpi/Makefile.inc
test_mpi_libharness_la_SOURCES = \
	test/mpi/harness/buffer.c \
	test/mpi/harness/cases.c \
	test/mpi/harness/flag.c \
	test/mpi/harness/gpu.c \
	test/mpi/harness/harness.h \
	test/mpi/harness/machine.c \
	test/mpi/harness/message_routes.c \
	test/mpi/harness/message_routes.h \
	test/mpi/harness/route.c \
	test/mpi/harness/routing.c \
	test/mpi/harness/routing_model.c \
	test/mpi/harness/routing_model.h \
	test/mpi/harness/sum.c

# Without -rpath, libtool would make no shared object.
check_LTLIBRARIES += test/mpi/yield.la
test_mpi_yield_la_SOURCES = test/mpi/yield.c
test_mpi_yield_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere

check_PROGRAMS += test/mpi/basic
test_mpi_basic_SOURCES = test/mpi/basic.c
test_mpi_basic_LDADD = $(HARNESS_LIBS)
test_mpi_basic_LDFLAGS = $(PLAIN_LINK)

check_LTLIBRARIES += test/mpi/liboracle.la
test_mpi_liboracle_la_SOURCES = \
	test/mpi/oracle/elements.c \
	test/mpi/oracle/faults.c \
	test/mpi/oracle/oracle.h \
	test/mpi/oracle/random.c \
	test/mpi/oracle/values.c

check_PROGRAMS += test/mpi/property
test_mpi_property_SOURCES = \
	test/mpi/draw/call.c \
	test/mpi/draw/call_body.h \
	test/mpi/draw/colls.c \
	test/mpi/draw/comms.c \
	test/mpi/draw/draw.h \
	test/mpi/draw/excuses.c \
	test/mpi/draw/expect.c \
	test/mpi/draw/links.c \
	test/mpi/draw/memory.c \
	test/mpi/draw/plan.c \
	test/mpi/draw/types.c \
	test/mpi/property.c
test_mpi_property_LDADD = test/mpi/liboracle.la $(HARNESS_LIBS)
test_mpi_property_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/arguments
test_mpi_arguments_SOURCES = test/mpi/arguments.c
test_mpi_arguments_LDADD = $(HARNESS_LIBS)
test_mpi_arguments_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/known
test_mpi_known_SOURCES = test/mpi/known.c
test_mpi_known_LDADD = $(HARNESS_LIBS)
test_mpi_known_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/large
test_mpi_large_SOURCES = test/mpi/large.c
test_mpi_large_LDADD = $(HARNESS_LIBS)
test_mpi_large_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/memory
test_mpi_memory_SOURCES = test/mpi/memory.c
test_mpi_memory_LDADD = $(HARNESS_LIBS)
test_mpi_memory_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/order
test_mpi_order_SOURCES = test/mpi/order.c
test_mpi_order_LDADD = $(HARNESS_LIBS)
test_mpi_order_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/reductions
test_mpi_reductions_SOURCES = test/mpi/reductions.c
test_mpi_reductions_LDADD = test/mpi/liboracle.la $(HARNESS_LIBS)
test_mpi_reductions_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/sum
test_mpi_sum_SOURCES = test/mpi/sum.c
test_mpi_sum_LDADD = $(HARNESS_LIBS)
test_mpi_sum_LDFLAGS = $(PLAIN_LINK)

# As a user links it: by name, ahead of MPI, and with no run path into the build.
check_PROGRAMS += test/mpi/linked
test_mpi_linked_SOURCES = test/mpi/sum.c
test_mpi_linked_LDADD = $(HARNESS_LIBS) -L.libs -l:libgpmpi.so
test_mpi_linked_LDFLAGS = $(PLAIN_LINK)
EXTRA_test_mpi_linked_DEPENDENCIES = libgpmpi.la

if HAVE_CUDART
check_PROGRAMS += test/mpi/cudart
test_mpi_cudart_SOURCES = test/mpi/cudart.c
test_mpi_cudart_LDADD = $(HARNESS_LIBS) $(CUDART_LIBS)
test_mpi_cudart_LDFLAGS = $(PLAIN_LINK)
endif

EXTRA_DIST += test/mpi/small-shm test/README.md test/run test/runner test/suites
