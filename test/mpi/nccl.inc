check_PROGRAMS += test/mpi/nccl/calls
test_mpi_nccl_calls_SOURCES = test/mpi/nccl/calls.c
test_mpi_nccl_calls_LDADD = $(HARNESS_LIBS)
test_mpi_nccl_calls_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/nccl/halves
test_mpi_nccl_halves_SOURCES = test/mpi/nccl/halves.c
test_mpi_nccl_halves_LDADD = test/mpi/liboracle.la $(HARNESS_LIBS)
test_mpi_nccl_halves_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/nccl/launches
test_mpi_nccl_launches_SOURCES = test/mpi/nccl/launches.c
test_mpi_nccl_launches_LDADD = $(HARNESS_LIBS)
test_mpi_nccl_launches_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/nccl/life
test_mpi_nccl_life_SOURCES = test/mpi/nccl/life.c
test_mpi_nccl_life_LDADD = $(HARNESS_LIBS)
test_mpi_nccl_life_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/nccl/promise
test_mpi_nccl_promise_SOURCES = test/mpi/nccl/promise.c
test_mpi_nccl_promise_LDADD = $(HARNESS_LIBS)
test_mpi_nccl_promise_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/nccl/fallback
test_mpi_nccl_fallback_SOURCES = test/mpi/nccl/fallback.c
test_mpi_nccl_fallback_LDADD = $(HARNESS_LIBS)
test_mpi_nccl_fallback_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/nccl/network
test_mpi_nccl_network_SOURCES = test/mpi/nccl/network.c
test_mpi_nccl_network_LDADD = $(HARNESS_LIBS)
test_mpi_nccl_network_LDFLAGS = $(PLAIN_LINK) -export-dynamic
