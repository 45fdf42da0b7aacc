# Programs that test the routes between GPUs and hosts; suites/routes.suite has their jobs.

check_PROGRAMS += test/mpi/routes/steps
test_mpi_routes_steps_SOURCES = test/mpi/routes/steps.c
test_mpi_routes_steps_LDADD = $(FAULTS_LIBS)
test_mpi_routes_steps_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/routes/native_messages
test_mpi_routes_native_messages_SOURCES = test/mpi/routes/native_messages.c
test_mpi_routes_native_messages_LDADD = $(MESSAGES_LIBS)
test_mpi_routes_native_messages_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/routes/deferred
test_mpi_routes_deferred_SOURCES = test/mpi/routes/deferred.c
test_mpi_routes_deferred_LDADD = $(MESSAGES_LIBS)
test_mpi_routes_deferred_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/routes/freed_mapping
test_mpi_routes_freed_mapping_SOURCES = test/mpi/routes/freed_mapping.c
test_mpi_routes_freed_mapping_LDADD = $(MESSAGES_LIBS)
test_mpi_routes_freed_mapping_LDFLAGS = $(PLAIN_LINK)
