# The kernels: one fatbin, embedded in the library.

# In a library of its own, since link-time optimisation does not see a symbol that assembly defines.
noinst_LTLIBRARIES += src/cuda/libfatbin.la
src_cuda_libfatbin_la_SOURCES = src/cuda/fatbin.c
libgpmpi_core_la_LIBADD += src/cuda/libfatbin.la
EXTRA_DIST += src/cuda/kernels.cu
CLEANFILES += src/cuda/kernels.fatbin src/cuda/kernels.d src/cuda/kernels.command

# No fused multiply-add: a reduction rounds at each step, to the same bits on every GPU.
KERNELS_COMPILE = $(NVCC) -fatbin -fmad=false -Xfatbin=-compress-all --threads=0 \
	-Wno-deprecated-gpu-targets $(NVCC_GENCODE) -I$(srcdir)/include -I$(srcdir)/src $(NVCCFLAGS)

src/cuda/fatbin.lo: src/cuda/kernels.fatbin

# This is the slowest step of the build, so it is redone only when the command or a file that
# nvcc read has changed.
src/cuda/kernels.fatbin: src/cuda/kernels.cu src/cuda/kernels.command
	$(AM_V_GEN)$(KERNELS_COMPILE) -MMD -MP -MF src/cuda/kernels.d -o $@ $(srcdir)/src/cuda/kernels.cu

src/cuda/kernels.command: Makefile
	@$(MKDIR_P) src/cuda
	@echo '$(KERNELS_COMPILE)' | cmp -s - $@ || echo '$(KERNELS_COMPILE)' >$@

-include src/cuda/kernels.d
