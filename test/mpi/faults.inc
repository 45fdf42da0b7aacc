# Programs that test faults; suites/faults.suite has their jobs.

check_LTLIBRARIES += test/mpi/faults/libfaults.la
test_mpi_faults_libfaults_la_SOURCES = \
	test/mpi/faults/call.c \
	test/mpi/faults/doomed.c \
	test/mpi/faults/errors.c \
	test/mpi/faults/faults.h \
	test/mpi/faults/usage.c
FAULTS_LIBS = test/mpi/faults/libfaults.la $(HARNESS_LIBS)

check_PROGRAMS += test/mpi/faults/caches
test_mpi_faults_caches_SOURCES = test/mpi/faults/caches.c
test_mpi_faults_caches_LDADD = $(FAULTS_LIBS)
test_mpi_faults_caches_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/death
test_mpi_faults_death_SOURCES = test/mpi/faults/death.c
test_mpi_faults_death_LDADD = $(FAULTS_LIBS)
test_mpi_faults_death_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/ending
test_mpi_faults_ending_SOURCES = test/mpi/faults/ending.c
test_mpi_faults_ending_LDADD = $(FAULTS_LIBS)
test_mpi_faults_ending_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/life
test_mpi_faults_life_SOURCES = test/mpi/faults/life.c
test_mpi_faults_life_LDADD = $(FAULTS_LIBS)
test_mpi_faults_life_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/mismatch
test_mpi_faults_mismatch_SOURCES = test/mpi/faults/mismatch.c
test_mpi_faults_mismatch_LDADD = $(FAULTS_LIBS)
test_mpi_faults_mismatch_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/soak
test_mpi_faults_soak_SOURCES = test/mpi/faults/soak.c
test_mpi_faults_soak_LDADD = $(FAULTS_LIBS)
test_mpi_faults_soak_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/stall
test_mpi_faults_stall_SOURCES = test/mpi/faults/stall.c
test_mpi_faults_stall_LDADD = $(FAULTS_LIBS)
test_mpi_faults_stall_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/bad_kernel
test_mpi_faults_bad_kernel_SOURCES = test/mpi/faults/bad_kernel.c
test_mpi_faults_bad_kernel_LDADD = $(FAULTS_LIBS)
test_mpi_faults_bad_kernel_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/bad_start
test_mpi_faults_bad_start_SOURCES = test/mpi/faults/bad_start.c test/mpi/faults/failing.c
test_mpi_faults_bad_start_LDADD = $(FAULTS_LIBS)
test_mpi_faults_bad_start_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/faults/walk
test_mpi_faults_walk_SOURCES = test/mpi/faults/walk.c test/mpi/faults/failing.c
test_mpi_faults_walk_LDADD = $(FAULTS_LIBS)
test_mpi_faults_walk_LDFLAGS = $(PLAIN_LINK)
