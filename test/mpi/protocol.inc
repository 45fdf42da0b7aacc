check_PROGRAMS += test/mpi/protocol
test_mpi_protocol_SOURCES = test/mpi/protocol.c
test_mpi_protocol_LDADD = $(HARNESS_LIBS)
test_mpi_protocol_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/deferred_sync
test_mpi_deferred_sync_SOURCES = test/mpi/deferred_sync.c
test_mpi_deferred_sync_LDADD = $(FAULTS_LIBS)
test_mpi_deferred_sync_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/constructors
test_mpi_constructors_SOURCES = test/mpi/constructors.c
test_mpi_constructors_LDADD = $(HARNESS_LIBS)
test_mpi_constructors_LDFLAGS = $(PLAIN_LINK) -export-dynamic

check_PROGRAMS += test/mpi/stress
test_mpi_stress_SOURCES = test/mpi/stress.c
test_mpi_stress_LDADD = $(HARNESS_LIBS)
test_mpi_stress_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/unit/test_team
test_unit_test_team_SOURCES = test/unit/test_team.c test/unit/util_support.c
test_unit_test_team_CFLAGS = $(UNIT_CFLAGS)
test_unit_test_team_LDFLAGS = $(PLAIN_LINK)
test_unit_test_team_LDADD = $(UNIT_LIBS)
