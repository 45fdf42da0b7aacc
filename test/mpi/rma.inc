# Programs that test one-sided calls; suites/rma.suite has their jobs.

check_LTLIBRARIES += test/mpi/rma/librma.la
test_mpi_rma_librma_la_SOURCES = test/mpi/rma/rma.h test/mpi/rma/window.c
RMA_LIBS = test/mpi/rma/librma.la $(MESSAGES_LIBS)

check_PROGRAMS += test/mpi/rma/death
test_mpi_rma_death_SOURCES = test/mpi/rma/death.c
test_mpi_rma_death_LDADD = $(RMA_LIBS)
test_mpi_rma_death_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/rma/epochs
test_mpi_rma_epochs_SOURCES = test/mpi/rma/epochs.c
test_mpi_rma_epochs_LDADD = $(RMA_LIBS)
test_mpi_rma_epochs_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/adjacent
test_mpi_adjacent_SOURCES = test/mpi/adjacent.c
test_mpi_adjacent_LDADD = $(RMA_LIBS)
test_mpi_adjacent_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/rma/errors
test_mpi_rma_errors_SOURCES = test/mpi/rma/errors.c
test_mpi_rma_errors_LDADD = $(RMA_LIBS)
test_mpi_rma_errors_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/rma/native
test_mpi_rma_native_SOURCES = test/mpi/rma/native.c
test_mpi_rma_native_LDADD = $(RMA_LIBS)
test_mpi_rma_native_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/rma/property
test_mpi_rma_property_SOURCES = test/mpi/rma/draw.c test/mpi/rma/program.h test/mpi/rma/property.c
test_mpi_rma_property_LDADD = $(RMA_LIBS)
test_mpi_rma_property_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/rma/walk
test_mpi_rma_walk_SOURCES = test/mpi/rma/walk.c
test_mpi_rma_walk_LDADD = $(RMA_LIBS)
test_mpi_rma_walk_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/rma/windows
test_mpi_rma_windows_SOURCES = test/mpi/rma/windows.c
test_mpi_rma_windows_LDADD = $(RMA_LIBS)
test_mpi_rma_windows_LDFLAGS = $(PLAIN_LINK)
