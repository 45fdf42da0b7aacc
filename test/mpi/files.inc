# MPI-IO, partitioned messages, and the info key of memory kinds.

FILES_SUPPORT = test/mpi/files/files.h test/mpi/files/support.c

check_PROGRAMS += test/mpi/files/property
test_mpi_files_property_SOURCES = test/mpi/files/property.c $(FILES_SUPPORT)
test_mpi_files_property_LDADD = test/mpi/liboracle.la $(HARNESS_LIBS)
test_mpi_files_property_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/files/cases
test_mpi_files_cases_SOURCES = test/mpi/files/cases.c test/mpi/p2p_ring.h $(FILES_SUPPORT)
test_mpi_files_cases_LDADD = $(HARNESS_LIBS)
test_mpi_files_cases_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/files/blocked
test_mpi_files_blocked_SOURCES = test/mpi/files/blocked.c $(FILES_SUPPORT)
test_mpi_files_blocked_LDADD = $(MESSAGES_LIBS)
test_mpi_files_blocked_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/files/pending
test_mpi_files_pending_SOURCES = test/mpi/files/pending.c $(FILES_SUPPORT)
test_mpi_files_pending_LDADD = $(MESSAGES_LIBS)
test_mpi_files_pending_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/partitioned
test_mpi_partitioned_SOURCES = test/mpi/partitioned.c test/mpi/p2p_ring.h
test_mpi_partitioned_LDADD = $(HARNESS_LIBS)
test_mpi_partitioned_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/memory_kinds
test_mpi_memory_kinds_SOURCES = test/mpi/memory_kinds.c
test_mpi_memory_kinds_LDADD = $(HARNESS_LIBS)
test_mpi_memory_kinds_LDFLAGS = $(PLAIN_LINK)

# The installed mpi.h, as the compiler sees it, for test/package/coverage.py.
check_DATA += test/package/mpi.i
CLEANFILES += test/package/mpi.i
test/package/mpi.i: config.status
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	printf '#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n' | \
	$(CC) $(CPPFLAGS) -E -P -x c - >$@
