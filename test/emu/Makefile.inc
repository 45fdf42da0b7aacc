# The stand-ins. They are linked as programs are, not by libtool, to get their exact names in a
# folder of their own; -Bsymbolic keeps their calls to themselves away from a real driver.

# Programs load them with dlopen, which has no room for their thread-local variables as initial-exec.
EMU_CFLAGS = $(AM_CFLAGS) -fPIC -ftls-model=global-dynamic
EMU_LINK = $(CC) $(EMU_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared -Wl,-Bsymbolic -Wl,-z,nodelete \
	-Wl,--as-needed -Wl,-soname,$(@F) -o $@

noinst_PROGRAMS += test/emu/lib/libcuda.so.1
test_emu_lib_libcuda_so_1_SHORTNAME = cuda
test_emu_lib_libcuda_so_1_CFLAGS = $(EMU_CFLAGS)
test_emu_lib_libcuda_so_1_LINK = $(EMU_LINK)
test_emu_lib_libcuda_so_1_SOURCES = \
	test/emu/cuda/bridge.c \
	test/emu/cuda/capture.c \
	test/emu/cuda/context.c \
	test/emu/cuda/copy.c \
	test/emu/cuda/counts.c \
	test/emu/cuda/descriptor.c \
	test/emu/cuda/device.c \
	test/emu/cuda/entry.c \
	test/emu/cuda/errors.c \
	test/emu/cuda/event.c \
	test/emu/cuda/fail.c \
	test/emu/cuda/fill.c \
	test/emu/cuda/graph.c \
	test/emu/cuda/handle.c \
	test/emu/cuda/ipc.c \
	test/emu/cuda/job.c \
	test/emu/cuda/link.c \
	test/emu/cuda/memory.c \
	test/emu/cuda/module.c \
	test/emu/cuda/pointer.c \
	test/emu/cuda/pool.c \
	test/emu/cuda/queue.c \
	test/emu/cuda/rendezvous.c \
	test/emu/cuda/space.c \
	test/emu/cuda/stream.c \
	test/emu/cuda/vmm.c \
	test/emu/host_kernels/gpmpi.c \
	test/emu/host_kernels/solver.c \
	test/emu/host_kernels/tests.c \
	test/emu/host_kernels/host_kernel.c \
	test/emu/env.c

noinst_PROGRAMS += test/emu/lib/libnccl.so.2
test_emu_lib_libnccl_so_2_SHORTNAME = nccl
test_emu_lib_libnccl_so_2_CFLAGS = $(EMU_CFLAGS)
test_emu_lib_libnccl_so_2_LINK = $(EMU_LINK)
test_emu_lib_libnccl_so_2_LDADD = test/emu/lib/libcuda.so.1 -lm
test_emu_lib_libnccl_so_2_SOURCES = \
	test/emu/nccl/control.c \
	test/emu/nccl/calls.c \
	test/emu/nccl/comm.c \
	test/emu/nccl/errors.c \
	test/emu/nccl/network.c \
	test/emu/nccl/reduce.c \
	test/emu/nccl/group.c \
	test/emu/nccl/transfer.c \
	test/emu/env.c

# The stand-in for a CUDA-aware MPI library. test/run preloads it for the field `mpi`.
noinst_PROGRAMS += test/emu/lib/aware_mpi.so
test_emu_lib_aware_mpi_so_SHORTNAME = aware
test_emu_lib_aware_mpi_so_CFLAGS = $(EMU_CFLAGS)
# It depends on the real library, so that dlsym finds all other MPI functions through it.
test_emu_lib_aware_mpi_so_LINK = $(EMU_LINK) -Wl,--no-as-needed
test_emu_lib_aware_mpi_so_SOURCES = \
	test/emu/aware_mpi/buffer.c \
	test/emu/aware_mpi/collectives.c \
	test/emu/aware_mpi/library.c \
	test/emu/aware_mpi/p2p.c \
	test/emu/aware_mpi/rma.c \
	test/emu/aware_mpi/ucc.c \
	test/emu/env.c

noinst_PROGRAMS += test/emu/lib/libucc_tl_stand_in.so
test_emu_lib_libucc_tl_stand_in_so_SHORTNAME = ucc
test_emu_lib_libucc_tl_stand_in_so_CFLAGS = $(EMU_CFLAGS)
test_emu_lib_libucc_tl_stand_in_so_LINK = $(EMU_LINK)
test_emu_lib_libucc_tl_stand_in_so_SOURCES = test/emu/aware_mpi/ucc_transport.c
