# The programs of apps.suite.

APPS_LIBS = test/mpi/apps/libsupport.la

check_LTLIBRARIES += test/mpi/apps/libsupport.la
test_mpi_apps_libsupport_la_SOURCES = test/mpi/apps/support.c test/mpi/apps/support.h
test_mpi_apps_libsupport_la_LIBADD = $(HARNESS_LIBS)

check_PROGRAMS += test/mpi/apps/callbacks
test_mpi_apps_callbacks_SOURCES = test/mpi/apps/callbacks.c
test_mpi_apps_callbacks_LDADD = $(APPS_LIBS)
test_mpi_apps_callbacks_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/apps/pending
test_mpi_apps_pending_SOURCES = test/mpi/apps/pending.c
test_mpi_apps_pending_LDADD = $(APPS_LIBS)
test_mpi_apps_pending_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/apps/progress
test_mpi_apps_progress_SOURCES = test/mpi/apps/progress.c
test_mpi_apps_progress_LDADD = $(APPS_LIBS)
test_mpi_apps_progress_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/apps/sessions
test_mpi_apps_sessions_SOURCES = test/mpi/apps/sessions.c
test_mpi_apps_sessions_LDADD = $(APPS_LIBS)
test_mpi_apps_sessions_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/apps/spawn
test_mpi_apps_spawn_SOURCES = test/mpi/apps/spawn.c
test_mpi_apps_spawn_LDADD = $(APPS_LIBS)
test_mpi_apps_spawn_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/apps/threads
test_mpi_apps_threads_SOURCES = test/mpi/apps/threads.c
test_mpi_apps_threads_LDADD = $(APPS_LIBS)
test_mpi_apps_threads_LDFLAGS = $(PLAIN_LINK)

check_LTLIBRARIES += test/mpi/apps/extension.la
test_mpi_apps_extension_la_SOURCES = test/mpi/apps/extension.c
test_mpi_apps_extension_la_LIBADD = $(APPS_LIBS)
test_mpi_apps_extension_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere

# One program for each binding, from one source. Automake's own rules would make Fortran a
# requirement of the build.
if HAVE_FORTRAN
FORTRAN_TESTS = test/mpi/apps/fortran-mpif test/mpi/apps/fortran-mpi test/mpi/apps/fortran-f08
check_SCRIPTS += $(FORTRAN_TESTS)
CLEANFILES += $(FORTRAN_TESTS)

check_LTLIBRARIES += test/mpi/apps/libfortran.la
test_mpi_apps_libfortran_la_SOURCES = test/mpi/apps/fortran_support.c
test_mpi_apps_libfortran_la_LIBADD = $(APPS_LIBS)

# mpif.h declares no interfaces, so gfortran has to let one routine take several types of buffer.
$(FORTRAN_TESTS): test/mpi/apps/bindings.F90 test/mpi/apps/libfortran.la
	$(AM_V_GEN)$(MPIFC) -DBINDING_$(patsubst fortran-%,%,$(@F)) -fallow-argument-mismatch -w \
	    $(filter -fsanitize% --coverage,$(CFLAGS)) $(LDFLAGS) -o $@ $(srcdir)/test/mpi/apps/bindings.F90 \
	    test/mpi/apps/.libs/libfortran.a -Ltest/emu/lib -l:libcuda.so.1 $(MPI_LIBS) $(LIBS)
endif
