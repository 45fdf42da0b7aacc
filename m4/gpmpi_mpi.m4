# GPMPI_PROG_MPICC: makes MPI's compiler wrapper the C compiler. Call it before AC_PROG_CC.
AC_DEFUN([GPMPI_PROG_MPICC], [
AC_ARG_VAR([MPICC], [MPI's C compiler wrapper, which chooses the MPI to build for])
AC_ARG_VAR([MPIFC], [the same MPI's Fortran wrapper, for the tests; "no" for none])
AC_ARG_VAR([MPIEXEC], [the same MPI's launcher, for the tests])
AS_IF([test -z "$MPICC"], [
    # Debian points /usr/bin/mpicc at Open MPI when both are installed. Any other mpicc on the
    # path (a module, a virtual environment) is the user's own choice, and wins.
    AC_PATH_PROG([MPICC], [mpicc])
    AS_CASE([$MPICC], [""|/usr/bin/mpicc|/bin/mpicc],
        [AS_IF([test -x /usr/bin/mpicc.mpich], [MPICC=/usr/bin/mpicc.mpich])])])
AS_IF([test -z "$MPICC"],
    [AC_MSG_ERROR([no mpicc: install the packages mpich and libmpich-dev, or set MPICC])])
gpmpi_mpicc_path=`command -v "${MPICC%% *}"` ||
    AC_MSG_ERROR([$MPICC is missing: install the package libmpich-dev or libopenmpi-dev])
CC=$MPICC
])

# GPMPI_MPI_SIBLING(VARIABLE, NAMES): unless set, VARIABLE becomes the first of NAMES that lies
# beside MPICC and has its suffix, as mpiexec.mpich does for mpicc.mpich.
AC_DEFUN([GPMPI_MPI_SIBLING], [
for gpmpi_name in $2; do
    gpmpi_file=`echo "$gpmpi_mpicc_path" | sed "s|mpicc\(@<:@^/@:>@*\)\$|$gpmpi_name\1|"`
    AS_IF([test -z "$$1" && test "$gpmpi_file" != "$gpmpi_mpicc_path" && test -x "$gpmpi_file"],
        [$1=$gpmpi_file])
done
])

# GPMPI_CHECK_MPI: names the MPI, and finds its flags, launcher and Fortran wrapper.
AC_DEFUN([GPMPI_CHECK_MPI], [
AC_CHECK_HEADER([mpi.h], [],
    [AC_MSG_ERROR([$MPICC has no mpi.h: install the package libmpich-dev or libopenmpi-dev])])

AC_MSG_CHECKING([which MPI this is])
cat >conftest.c <<'EOF'
#include <mpi.h>
#if MPI_ABI_VERSION > 0
gpmpi_is mpiabi "MPI-5 ABI" MPI_ABI_VERSION . MPI_ABI_SUBVERSION
#elif defined(I_MPI_VERSION)
gpmpi_is mpich "Intel MPI" I_MPI_VERSION
#elif defined(OPEN_MPI)
gpmpi_is openmpi Open MPI OMPI_MAJOR_VERSION . OMPI_MINOR_VERSION . OMPI_RELEASE_VERSION
#elif defined(MPICH_VERSION)
gpmpi_is mpich "MPICH" MPICH_VERSION
#endif
EOF
gpmpi_mpi=`$CC $CPPFLAGS -E -P conftest.c | tr -d '"' | sed -n 's/ *\. */./g; s/^gpmpi_is //p'`
rm -f conftest.c
AS_IF([test -z "$gpmpi_mpi"],
    [AC_MSG_ERROR([$MPICC has none of the ABIs of MPICH, Open MPI and MPI-5])])
AC_SUBST([MPI_FLAVOR], [${gpmpi_mpi%% *}])
AC_SUBST([MPI_NAME], [${gpmpi_mpi@%:@* }])
AC_MSG_RESULT([$MPI_NAME])
AC_DEFINE_UNQUOTED([GPMPI_MPI_NAME], ["$MPI_NAME"], [The MPI that this build is for.])

# What the wrapper adds, for the tools that cannot go through it: nvcc, pkg-config, the linters.
# MPICH has one mpi.h for both of its ABIs, and -DMPI_ABI chooses the standard one.
for gpmpi_word in `$MPICC -show`; do
    AS_CASE([$gpmpi_word],
        [-I*|-DMPI_ABI], [MPI_CPPFLAGS="${MPI_CPPFLAGS:+$MPI_CPPFLAGS }$gpmpi_word"],
        [-L*|-l*], [MPI_LIBS="${MPI_LIBS:+$MPI_LIBS }$gpmpi_word"],
        [-Wl,/*|-Wl,-rpath,/*], [MPI_RPATH="${MPI_RPATH:+$MPI_RPATH }-Wl,-rpath,${gpmpi_word@%:@@%:@*,}"])
done
AC_SUBST([MPI_RPATH])
AC_SUBST([MPI_CPPFLAGS])
AC_SUBST([MPI_LIBS])

GPMPI_MPI_SIBLING([MPIEXEC], [mpiexec])
: "${MPIEXEC:=mpiexec}"

GPMPI_MPI_SIBLING([MPIFC], [mpifort mpif90])
AC_MSG_CHECKING([for a working MPI Fortran wrapper])
printf 'program p\nuse mpi_f08\ncall MPI_Init()\nend program\n' >conftest.f90
AS_IF([test -n "$MPIFC" && $MPIFC -o conftest conftest.f90 >&AS_MESSAGE_LOG_FD 2>&1], [], [MPIFC=])
rm -f conftest conftest.f90
AC_MSG_RESULT([${MPIFC:-no}])
AM_CONDITIONAL([HAVE_FORTRAN], [test -n "$MPIFC"])
])

# GPMPI_MPI_CONST(NAME, FUNCTION, PARAMETERS): defines GPMPI_CONST_NAME as `const` if mpi.h declares
# FUNCTION with PARAMETERS, in which CONST stands for that word, and as nothing otherwise.
AC_DEFUN([GPMPI_MPI_CONST], [
AC_CACHE_CHECK([whether $2 takes a const argument], [gpmpi_cv_const_$1],
    [AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <mpi.h>
#define CONST const
int $2($3);]])], [gpmpi_cv_const_$1=yes], [gpmpi_cv_const_$1=no])])
AS_IF([test "$gpmpi_cv_const_$1" = yes], [gpmpi_word=const], [gpmpi_word=])
AC_DEFINE_UNQUOTED([GPMPI_CONST_$1], [$gpmpi_word], [The qualifier in mpi.h's $2.])
])

# GPMPI_CHECK_MPI_PROTOTYPES: gpmpi defines MPI's functions, so it must match each library's
# declarations, also where they depart from the standard. MPICH 4.2.0 to 4.3.1 and Intel MPI 2021.17
# leave `const` off the first three arrays. MPICH 4.0 and Open MPI 5 leave it off the last.
AC_DEFUN([GPMPI_CHECK_MPI_PROTOTYPES], [
GPMPI_MPI_CONST([STATUS_ALL], [MPI_Request_get_status_all],
    [int, CONST MPI_Request *, int *, MPI_Status *])
GPMPI_MPI_CONST([STATUS_ANY], [MPI_Request_get_status_any],
    [int, CONST MPI_Request *, int *, int *, MPI_Status *])
GPMPI_MPI_CONST([STATUS_SOME], [MPI_Request_get_status_some],
    [int, CONST MPI_Request *, int *, int *, MPI_Status *])
GPMPI_MPI_CONST([PREADY_LIST], [MPI_Pready_list], [int, CONST int *, MPI_Request])
])
