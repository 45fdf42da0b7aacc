# Habits that must not fall off the fast path; suites/cliffs.suite has their jobs.

CLIFFS_SOURCES = test/mpi/cliffs/cliffs.h test/mpi/cliffs/support.c

check_PROGRAMS += test/mpi/cliffs/device
test_mpi_cliffs_device_SOURCES = test/mpi/cliffs/device.c $(CLIFFS_SOURCES)
test_mpi_cliffs_device_LDADD = $(HARNESS_LIBS)
test_mpi_cliffs_device_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/cliffs/freed
test_mpi_cliffs_freed_SOURCES = test/mpi/cliffs/freed.c $(CLIFFS_SOURCES)
test_mpi_cliffs_freed_LDADD = $(HARNESS_LIBS)
test_mpi_cliffs_freed_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/cliffs/host
test_mpi_cliffs_host_SOURCES = test/mpi/cliffs/host.c $(CLIFFS_SOURCES)
test_mpi_cliffs_host_LDADD = $(HARNESS_LIBS)
test_mpi_cliffs_host_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/cliffs/limits
test_mpi_cliffs_limits_SOURCES = test/mpi/cliffs/limits.c $(CLIFFS_SOURCES)
test_mpi_cliffs_limits_LDADD = $(HARNESS_LIBS)
test_mpi_cliffs_limits_LDFLAGS = $(PLAIN_LINK)
