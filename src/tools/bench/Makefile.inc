# gpmpi-bench-plain is the same objects without gpmpi, to measure the MPI library by itself.
bin_PROGRAMS += src/tools/bench/gpmpi-bench
noinst_PROGRAMS += src/tools/bench/gpmpi-bench-plain
dist_man_MANS += man/gpmpi-bench.1

src_tools_bench_gpmpi_bench_LDADD = libgpmpi.la -lm
src_tools_bench_gpmpi_bench_plain_LDADD = -lm
src_tools_bench_gpmpi_bench_plain_LDFLAGS = $(PLAIN_LINK)
src_tools_bench_gpmpi_bench_plain_SOURCES = $(src_tools_bench_gpmpi_bench_SOURCES)
src_tools_bench_gpmpi_bench_SOURCES = \
	src/tools/bench/bare_nccl.c \
	src/tools/bench/calls.c \
	src/tools/bench/case.c \
	src/tools/bench/comms.c \
	src/tools/bench/data.c \
	src/tools/bench/fail.c \
	src/tools/bench/floor.c \
	src/tools/bench/gpu.c \
	src/tools/bench/kernels.c \
	src/tools/bench/library.c \
	src/tools/bench/lists.c \
	src/tools/bench/main.c \
	src/tools/bench/measure.c \
	src/tools/bench/memory.c \
	src/tools/bench/ops.c \
	src/tools/bench/options.c \
	src/tools/bench/output.c \
	src/tools/bench/pattern.c \
	src/tools/bench/plan.c \
	src/tools/bench/run.c \
	src/tools/bench/scenario_calls.c \
	src/tools/bench/scenario_file.c \
	src/tools/bench/scenario_footprint.c \
	src/tools/bench/scenario_host.c \
	src/tools/bench/scenario_layouts.c \
	src/tools/bench/scenario_messages.c \
	src/tools/bench/scenarios.c \
	src/tools/bench/terminal.c \
	src/tools/bench/tune.c \
	src/tools/bench/types.c \
	src/tools/bench/verify.c \
	src/tools/bench/world.c

check_LTLIBRARIES += test/bench/spoil.la
test_bench_spoil_la_SOURCES = test/bench/spoil.c
test_bench_spoil_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere
