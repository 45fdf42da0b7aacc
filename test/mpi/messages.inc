# Programs that test device messages; suites/messages.suite has their jobs.

check_LTLIBRARIES += test/mpi/messages/libmessages.la
test_mpi_messages_libmessages_la_SOURCES = \
	test/mpi/messages/exchange.c \
	test/mpi/messages/hold.c \
	test/mpi/messages/messages.h
MESSAGES_LIBS = test/mpi/messages/libmessages.la test/mpi/liboracle.la $(FAULTS_LIBS)

check_PROGRAMS += test/mpi/messages/property
test_mpi_messages_property_SOURCES = \
	test/mpi/messages/check.c \
	test/mpi/messages/describe.c \
	test/mpi/messages/draw.c \
	test/mpi/messages/model.c \
	test/mpi/messages/program.h \
	test/mpi/messages/property.c \
	test/mpi/messages/run.c \
	test/mpi/messages/shape.c
test_mpi_messages_property_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_property_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/comms
test_mpi_messages_comms_SOURCES = test/mpi/messages/comms.c
test_mpi_messages_comms_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_comms_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/death
test_mpi_messages_death_SOURCES = test/mpi/messages/death.c
test_mpi_messages_death_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_death_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/ending
test_mpi_messages_ending_SOURCES = test/mpi/messages/ending.c
test_mpi_messages_ending_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_ending_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/through_host
test_mpi_messages_through_host_SOURCES = test/mpi/messages/through_host.c
test_mpi_messages_through_host_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_through_host_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/halo
test_mpi_messages_halo_SOURCES = test/mpi/messages/halo.c
test_mpi_messages_halo_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_halo_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/host_receives
test_mpi_messages_host_receives_SOURCES = test/mpi/messages/host_receives.c
test_mpi_messages_host_receives_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_host_receives_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/irregular
test_mpi_messages_irregular_SOURCES = test/mpi/messages/irregular.c
test_mpi_messages_irregular_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_irregular_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/launcher
test_mpi_messages_launcher_SOURCES = test/mpi/messages/launcher.c
test_mpi_messages_launcher_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_launcher_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/freed
test_mpi_messages_freed_SOURCES = test/mpi/messages/freed.c
test_mpi_messages_freed_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_freed_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/life
test_mpi_messages_life_SOURCES = test/mpi/messages/life.c
test_mpi_messages_life_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_life_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/memory
test_mpi_messages_memory_SOURCES = test/mpi/messages/memory.c
test_mpi_messages_memory_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_memory_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/probes
test_mpi_messages_probes_SOURCES = test/mpi/messages/probes.c
test_mpi_messages_probes_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_probes_LDFLAGS = $(PLAIN_LINK)

check_LTLIBRARIES += test/mpi/messages/after_probe.la
test_mpi_messages_after_probe_la_SOURCES = test/mpi/messages/after_probe.c
test_mpi_messages_after_probe_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere

check_PROGRAMS += test/mpi/messages/progress
test_mpi_messages_progress_SOURCES = test/mpi/messages/progress.c
test_mpi_messages_progress_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_progress_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/reasons
test_mpi_messages_reasons_SOURCES = test/mpi/messages/reasons.c
test_mpi_messages_reasons_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_reasons_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/scale
test_mpi_messages_scale_SOURCES = test/mpi/messages/scale.c
test_mpi_messages_scale_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_scale_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/start
test_mpi_messages_start_SOURCES = test/mpi/messages/start.c
test_mpi_messages_start_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_start_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/streams
test_mpi_messages_streams_SOURCES = test/mpi/messages/streams.c
test_mpi_messages_streams_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_streams_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/threads
test_mpi_messages_threads_SOURCES = test/mpi/messages/threads.c
test_mpi_messages_threads_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_threads_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/messages/walk
test_mpi_messages_walk_SOURCES = test/mpi/messages/walk.c
test_mpi_messages_walk_LDADD = $(MESSAGES_LIBS)
test_mpi_messages_walk_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/shareable
test_mpi_shareable_SOURCES = test/mpi/shareable.c
test_mpi_shareable_LDADD = $(MESSAGES_LIBS)
test_mpi_shareable_LDFLAGS = $(PLAIN_LINK)

check_PROGRAMS += test/mpi/near_cpu
test_mpi_near_cpu_SOURCES = test/mpi/near_cpu.c
test_mpi_near_cpu_LDADD = $(MESSAGES_LIBS)
test_mpi_near_cpu_LDFLAGS = $(PLAIN_LINK)
