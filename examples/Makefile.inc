# The example. It is linked against the stand-in driver, which every build has, but records only
# the name libcuda.so.1: at run time it takes whichever driver the loader finds.

noinst_PROGRAMS += examples/solver
examples_solver_SOURCES = examples/solver.c
examples_solver_LDADD = test/emu/lib/libcuda.so.1 -lm
examples_solver_LINK = $(CC) $(AM_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@
CLEANFILES += examples/solver.fatbin

examples/solver.$(OBJEXT): examples/solver.fatbin

examples/solver.fatbin: examples/solver_kernels.cu examples/solver_kernels.h src/cuda/kernels.command
	@$(MKDIR_P) examples
	$(AM_V_GEN)$(NVCC) -fatbin -Wno-deprecated-gpu-targets $(NVCC_GENCODE) $(NVCCFLAGS) -o $@ \
	    $(srcdir)/examples/solver_kernels.cu
