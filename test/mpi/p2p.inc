# Point-to-point calls and requests.

check_PROGRAMS += test/mpi/p2p
test_mpi_p2p_SOURCES = test/mpi/p2p.c test/mpi/p2p_ring.h
test_mpi_p2p_LDADD = $(HARNESS_LIBS)
test_mpi_p2p_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/p2p_faults
test_mpi_p2p_faults_SOURCES = test/mpi/p2p_faults.c test/mpi/p2p_ring.h
test_mpi_p2p_faults_LDADD = $(HARNESS_LIBS)
test_mpi_p2p_faults_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/p2p_pack
test_mpi_p2p_pack_SOURCES = test/mpi/p2p_pack.c test/mpi/p2p_ring.h
test_mpi_p2p_pack_LDADD = $(HARNESS_LIBS)
test_mpi_p2p_pack_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/p2p_random
test_mpi_p2p_random_SOURCES = test/mpi/p2p_random.c test/mpi/p2p_ring.h
test_mpi_p2p_random_LDADD = $(HARNESS_LIBS)
test_mpi_p2p_random_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/p2p_staged
test_mpi_p2p_staged_SOURCES = test/mpi/p2p_staged.c test/mpi/p2p_ring.h
test_mpi_p2p_staged_LDADD = $(HARNESS_LIBS)
test_mpi_p2p_staged_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/queries
test_mpi_queries_SOURCES = test/mpi/queries.c test/mpi/p2p_ring.h
test_mpi_queries_LDADD = $(HARNESS_LIBS)
test_mpi_queries_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/request
test_mpi_request_SOURCES = test/mpi/request.c test/mpi/p2p_ring.h
test_mpi_request_LDADD = $(HARNESS_LIBS)
test_mpi_request_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/aware_mpi
test_mpi_aware_mpi_SOURCES = test/mpi/aware_mpi.c test/mpi/p2p_ring.h
test_mpi_aware_mpi_LDADD = $(HARNESS_LIBS)
test_mpi_aware_mpi_LDFLAGS = $(PLAIN_LINK)
