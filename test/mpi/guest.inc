# Programs that test gpmpi's conduct inside a CUDA program; suites/guest.suite has their jobs.

check_LTLIBRARIES += test/mpi/guest/libguest.la
test_mpi_guest_libguest_la_SOURCES = \
	test/mpi/guest/calls.c \
	test/mpi/guest/guest.h \
	test/mpi/guest/kernel.c
GUEST_LIBS = test/mpi/guest/libguest.la $(MESSAGES_LIBS)

check_PROGRAMS += test/mpi/guest/beside
test_mpi_guest_beside_SOURCES = test/mpi/guest/beside.c
test_mpi_guest_beside_LDADD = $(GUEST_LIBS)
test_mpi_guest_beside_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/guest/capture
test_mpi_guest_capture_SOURCES = test/mpi/guest/capture.c
test_mpi_guest_capture_LDADD = $(GUEST_LIBS)
test_mpi_guest_capture_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/guest/full
test_mpi_guest_full_SOURCES = test/mpi/guest/full.c
test_mpi_guest_full_LDADD = $(GUEST_LIBS)
test_mpi_guest_full_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/guest/per_thread
test_mpi_guest_per_thread_SOURCES = test/mpi/guest/per_thread.c
test_mpi_guest_per_thread_LDADD = $(GUEST_LIBS)
test_mpi_guest_per_thread_LDFLAGS = $(PLAIN_LINK)
