# One non-recursive make builds the whole tree. Each folder has a fragment (*.inc) that appends to
# the lists below, with paths relative to the top folder.

ACLOCAL_AMFLAGS = -I m4

# Variables that fragments may use. A target's own _CPPFLAGS, _CFLAGS or _LDFLAGS replaces the AM_
# variable, so it must include that variable.
#   $(CC)                      MPI's wrapper, so everything can include mpi.h and call MPI
#   $(CUDA_CPPFLAGS), $(NCCL_CPPFLAGS), $(HWLOC_CFLAGS)   already in AM_CPPFLAGS
#   $(UNIT_CFLAGS), $(UNIT_LIBS)   _CFLAGS and _LDADD of a unit test: check and the core library
#   $(PLAIN_LINK)              _LDFLAGS of a test or example: an executable, not a libtool script
#   $(NVCC), $(NVCCFLAGS), $(NVCC_GENCODE), $(MPI_CPPFLAGS), $(MPI_LIBS)   CUDA sources
#   $(CUDART_LIBS)             the static CUDA runtime, if HAVE_CUDART
#   $(MPIFC)                   MPI's Fortran wrapper, if HAVE_FORTRAN
#   $(MPIEXEC)                 MPI's launcher
#   $(MPI_FLAVOR), $(MPI_NAME) mpich or openmpi; a name such as "MPICH 4.0.2"
# config.h defines PACKAGE_VERSION and GPMPI_MPI_NAME. GPMPI_LIBDIR, where libgpmpi.so is installed,
# is on the command line, since only make knows the final prefix.
AM_CPPFLAGS = -D_GNU_SOURCE -DGPMPI_LIBDIR='"$(flavordir)"' -I$(srcdir)/include -I$(srcdir)/src \
	$(NCCL_CPPFLAGS) $(CUDA_CPPFLAGS) $(HWLOC_CFLAGS)
# -ffp-contract=off forbids fused multiply-adds, so that a reduction on the CPU gives the same bits
# as in a kernel.
# -ftls-model spares each use of a thread-local variable a call. gpmpi has under 256 bytes of them,
# which the C library has room for even if the program loads gpmpi with dlopen.
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -fno-semantic-interposition -ffp-contract=off \
	-ftls-model=initial-exec
AM_LDFLAGS = -pthread $(NO_LTO_LDFLAGS)
PLAIN_LINK = $(AM_LDFLAGS) -no-install
UNIT_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
UNIT_LIBS = libgpmpi_core.la $(CHECK_LIBS)

bin_PROGRAMS =
noinst_PROGRAMS =
noinst_HEADERS =
noinst_DATA =
check_PROGRAMS =
check_LTLIBRARIES =
check_DATA =
check_SCRIPTS =
man_MANS =
dist_man_MANS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

include_HEADERS = include/gpmpi.h
# In a folder of its own, where it hides Open MPI's only from programs that ask for that.
pkginclude_HEADERS = include/gpmpi/mpi-ext.h

# Everything below the MPI entry points. Unit tests and tools link it too.
noinst_LTLIBRARIES = libgpmpi_core.la
libgpmpi_core_la_SOURCES =
libgpmpi_core_la_CFLAGS = $(AM_CFLAGS) $(LTO_CFLAGS)
libgpmpi_core_la_SHORTNAME = core
libgpmpi_core_la_LIBADD = $(HWLOC_LIBS)

# The number in the soname: raise it only when a program linked before would break.
ABI = 0
flavor_LTLIBRARIES = libgpmpi.la
libgpmpi_la_SOURCES =
libgpmpi_la_LIBADD = libgpmpi_core.la
libgpmpi_la_CFLAGS = $(libgpmpi_core_la_CFLAGS)
libgpmpi_la_LDFLAGS = -pthread -version-info $(ABI):0:0 -Wl,-z,noexecstack \
	-Wl,--version-script=$(srcdir)/src/libgpmpi.map
EXTRA_libgpmpi_la_DEPENDENCIES = src/libgpmpi.map

include src/pmpi/Makefile.inc
include src/coll/Makefile.inc
include src/p2p/Makefile.inc
include src/select/Makefile.inc
include src/backend/Makefile.inc
include src/backend/direct/Makefile.inc
include src/backend/native/Makefile.inc
include src/backend/nccl/Makefile.inc
include src/backend/staged/Makefile.inc
include src/shm/Makefile.inc
include src/request/Makefile.inc
include src/datatype/Makefile.inc
include src/rma/Makefile.inc
include src/io/Makefile.inc
include src/runtime/Makefile.inc
include src/cuda/Makefile.inc
include src/cuda/kernels.inc
include src/topo/Makefile.inc
include src/report/Makefile.inc
include src/util/Makefile.inc
include src/tools/Makefile.inc
include src/tools/bench/Makefile.inc
include test/emu/Makefile.inc
include test/unit/emu.inc
include test/unit/core.inc
include test/unit/layout.inc
include test/mpi/Makefile.inc
include test/mpi/apps.inc
include test/mpi/cliffs.inc
include test/mpi/faults.inc
include test/mpi/files.inc
include test/mpi/messages.inc
include test/mpi/guest.inc
include test/mpi/nccl.inc
include test/unit/util.inc
include test/tools/Makefile.inc
include test/mpi/p2p.inc
include test/mpi/protocol.inc
include test/mpi/rma.inc
include test/mpi/routes.inc
include examples/Makefile.inc
include man/Makefile.inc
include cmake/Makefile.inc

.PHONY: test-programs
test-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS) $(check_DATA) $(check_SCRIPTS)

# TEST_ARGS go to test/run, as in: make check TEST_ARGS='--tag quick'
check-local:
	$(srcdir)/test/run --build $(abs_builddir) --mpiexec '$(MPIEXEC)' $(TEST_ARGS)

clean-local:
	rm -rf test/logs

# Builds for several MPIs share a prefix: each has its own folder, NAME.FLAVOR tools and
# gpmpi-FLAVOR.pc, and the plain names are links to the one installed last.
pkgconfigdir = $(libdir)/pkgconfig
tool_names = `for tool in $(notdir $(bin_PROGRAMS)); do echo $$tool | sed '$(transform)'; done`

# automake treats the library's folder as data, so this hook runs after the library is installed.
install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(pkgconfigdir)'
	sed -e 's|[@]flavordir@|$(flavordir)|; s|[@]includedir@|$(includedir)|' \
	    -e 's|[@]MPI_FLAVOR@|$(MPI_FLAVOR)|; s|[@]MPI_NAME@|$(MPI_NAME)|' \
	    -e 's|[@]MPI_CPPFLAGS@|$(MPI_CPPFLAGS)|; s|[@]MPI_LIBS@|$(MPI_LIBS)|' \
	    -e 's|[@]MPI_RPATH@|$(MPI_RPATH)|; s|[@]PACKAGE_VERSION@|$(PACKAGE_VERSION)|' \
	    $(srcdir)/gpmpi.pc.in >'$(DESTDIR)$(pkgconfigdir)/gpmpi-$(MPI_FLAVOR).pc'
	chmod 644 '$(DESTDIR)$(pkgconfigdir)/gpmpi-$(MPI_FLAVOR).pc'
	ln -sf gpmpi-$(MPI_FLAVOR).pc '$(DESTDIR)$(pkgconfigdir)/gpmpi.pc'
	cd '$(DESTDIR)$(libdir)' && ln -sf gpmpi/$(MPI_FLAVOR)/libgpmpi.so \
	    gpmpi/$(MPI_FLAVOR)/libgpmpi.so.$(ABI) .

install-exec-hook:
	cd '$(DESTDIR)$(bindir)' && for tool in $(tool_names); do \
	    mv -f $$tool $$tool.$(MPI_FLAVOR) && ln -s $$tool.$(MPI_FLAVOR) $$tool || exit; done

uninstall-hook:
	for tool in $(tool_names); do rm -f '$(DESTDIR)$(bindir)'/$$tool.$(MPI_FLAVOR); done
	rm -f '$(DESTDIR)$(pkgconfigdir)/gpmpi-$(MPI_FLAVOR).pc' '$(DESTDIR)$(pkgconfigdir)/gpmpi.pc' \
	    '$(DESTDIR)$(libdir)/libgpmpi.so' '$(DESTDIR)$(libdir)/libgpmpi.so.$(ABI)'

# The tarball takes every file that git tracks, so no fragment has to list its headers and data.
# It includes that list as MANIFEST, so that `make dist` also works in an unpacked tarball.
dist-hook:
	(cd $(srcdir) && if test -e .git; then git ls-files; else cat MANIFEST; fi) >$(distdir)/MANIFEST
	chmod -R u+w $(distdir)
	tar -C $(srcdir) -cf - -T $(distdir)/MANIFEST | tar -C $(distdir) -xf - --skip-old-files

# `make distcheck` configures with the same MPI, CUDA toolkit and GPU architectures as this build.
AM_DISTCHECK_CONFIGURE_FLAGS = $(shell $(abs_builddir)/config.status --config)

# For scripts/lint: the flags that compile any C file of the tree, one on each line.
CLEANFILES += lint-flags
lint-flags: Makefile $(BUILT_SOURCES)
	$(AM_V_GEN)printf '%s\n' -std=c11 $(DEFS) -I$(abs_builddir) -I$(abs_srcdir)/test \
	    -I$(abs_srcdir)/include/gpmpi \
	    $(subst -I$(srcdir)/,-I$(abs_srcdir)/,$(AM_CPPFLAGS)) $(CHECK_CFLAGS) \
	    $(patsubst -I%,-isystem %,$(MPI_CPPFLAGS)) >$@
