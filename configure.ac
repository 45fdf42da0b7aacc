AC_PREREQ([2.69])
dnl The version is written once, in gpmpi.h.
AC_INIT([gpmpi], m4_esyscmd_s([sed -n 's/^#define GPMPI_VERSION_[A-Z]* //p' include/gpmpi.h | paste -sd.]))
AC_CONFIG_SRCDIR([include/gpmpi.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

GPMPI_PROG_MPICC
AC_PROG_CC
LT_INIT([disable-static pic-only])
GPMPI_CHECK_MPI
GPMPI_CHECK_MPI_PROTOTYPES
GPMPI_CHECK_CUDA
GPMPI_CHECK_NCCL
GPMPI_CHECK_LTO

dnl Before glibc 2.34 these were in libraries of their own.
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([shm_open], [rt])
AC_SEARCH_LIBS([fmod], [m])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg.m4 is missing: install the package pkg-config])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing: install the package pkg-config])])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
    [AC_MSG_ERROR([hwloc 2 is missing: install the package libhwloc-dev (hwloc-devel on Red Hat)])])
dnl Only the unit tests need check, so make complains when it comes to build one.
PKG_CHECK_MODULES([CHECK], [check], [have_check=yes],
    [have_check="no (install the package check)"
     CHECK_CFLAGS='$(error the unit tests need check: install the package check, then configure again)'])

dnl Each MPI has a folder of its own, so that builds for several share one prefix.
AC_SUBST([flavordir], ['${libdir}/gpmpi/'$MPI_FLAVOR])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([gpmpi $PACKAGE_VERSION
  MPI            $MPI_NAME ($MPICC, $MPIEXEC)
  CUDA           $NVCC, for $CUDA_ARCH
  Fortran tests  ${MPIFC:-no (they need the package gfortran, and an mpi_f08 module that it can read)}
  unit tests     $have_check])
