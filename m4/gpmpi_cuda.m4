# GPMPI_CHECK_CUDA: finds the toolkit, and chooses the GPUs to compile the kernels for.
AC_DEFUN([GPMPI_CHECK_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR],
        [the CUDA toolkit @<:@$CUDA_HOME, /usr/local/cuda, or that of the nvcc on the path@:>@])],
    [], [with_cuda=yes])
AC_ARG_WITH([cuda-arch],
    [AS_HELP_STRING([--with-cuda-arch=LIST],
        [compute capabilities to compile for, such as 80,90 @<:@current GPUs@:>@])],
    [], [with_cuda_arch=yes])

AC_MSG_CHECKING([for the CUDA toolkit])
AS_IF([test "$with_cuda" = yes], [
    gpmpi_nvcc=`command -v nvcc`
    for with_cuda in "$CUDA_HOME" /usr/local/cuda "${gpmpi_nvcc%/bin/nvcc}"; do
        test -n "$with_cuda" && test -x "$with_cuda/bin/nvcc" && break
    done])
AS_IF([test -n "$with_cuda" && test -x "$with_cuda/bin/nvcc"], [],
    [AC_MSG_ERROR([no nvcc${with_cuda:+ in $with_cuda/bin}: install NVIDIA's package cuda-toolkit (12 or later),
or give --with-cuda=DIR. scripts/setup fetches what is needed into the checkout.])])
with_cuda=`cd "$with_cuda" && pwd`
AC_MSG_RESULT([$with_cuda])
AC_SUBST([NVCC], [$with_cuda/bin/nvcc])
AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc, such as -ccbin=g++-12])

# conda's toolkit has its headers and libraries only under targets/.
for gpmpi_target in "$with_cuda" "$with_cuda"/targets/*; do
    test -f "$gpmpi_target/include/cuda.h" && break
done
GPMPI_INCLUDE_FLAG([CUDA_CPPFLAGS], [$gpmpi_target/include])
gpmpi_saved_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
AC_MSG_CHECKING([for cuda.h of CUDA 12 or later])
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <cuda.h>
_Static_assert(CUDA_VERSION >= 12000, "too old");]])], [AC_MSG_RESULT([yes])],
    [AC_MSG_ERROR([not in $with_cuda: install NVIDIA's package cuda-toolkit (12 or later)])])
CPPFLAGS=$gpmpi_saved_cppflags

# Only tests link the runtime.
for gpmpi_dir in lib64 lib "lib/`$CC -print-multiarch 2>/dev/null`"; do
    AS_IF([test -z "$CUDART_LIBS" && test -f "$gpmpi_target/$gpmpi_dir/libcudart_static.a"],
        [CUDART_LIBS="-L$gpmpi_target/$gpmpi_dir -lcudart_static -ldl -lrt -lpthread"])
done
AC_SUBST([CUDART_LIBS])
AM_CONDITIONAL([HAVE_CUDART], [test -n "$CUDART_LIBS"])

GPMPI_CUDA_ARCH
])

# GPMPI_CUDA_ARCH: NVCC_GENCODE asks for machine code for each architecture, and for PTX of the
# oldest, which the driver can compile for any GPU since.
AC_DEFUN([GPMPI_CUDA_ARCH], [
gpmpi_known=`$NVCC --list-gpu-code | sed 's/^sm_//' | sort -n`
gpmpi_known_line=`echo $gpmpi_known`
AS_IF([test "$with_cuda_arch" = yes],
    [CUDA_ARCH=`echo "$gpmpi_known" | grep -Ex '70|75|80|86|90|100|120'`],
    [CUDA_ARCH=`echo "$with_cuda_arch" | tr ', ;' '\n\n\n' | sed 's/^sm_//' | sort -nu`])
CUDA_ARCH=`echo $CUDA_ARCH`
AS_IF([test -z "$CUDA_ARCH"], [AC_MSG_ERROR([no GPU to compile for: give --with-cuda-arch=LIST])])
NVCC_GENCODE="-gencode arch=compute_${CUDA_ARCH%% *},code=compute_${CUDA_ARCH%% *}"
for gpmpi_arch in $CUDA_ARCH; do
    echo "$gpmpi_known" | grep -Fqx "$gpmpi_arch" ||
        AC_MSG_ERROR([$NVCC does not know architecture $gpmpi_arch; it knows $gpmpi_known_line])
    NVCC_GENCODE="$NVCC_GENCODE -gencode arch=compute_$gpmpi_arch,code=sm_$gpmpi_arch"
done
AC_SUBST([CUDA_ARCH])
AC_SUBST([NVCC_GENCODE])
])

# GPMPI_CHECK_NCCL: finds nccl.h. The library itself is loaded at run time.
AC_DEFUN([GPMPI_CHECK_NCCL], [
AC_ARG_WITH([nccl],
    [AS_HELP_STRING([--with-nccl=DIR],
        [the NCCL whose header to use @<:@that of the toolkit or the system@:>@])],
    [], [with_nccl=yes])
AS_IF([test "$with_nccl" != yes], [
    AS_IF([test -f "$with_nccl/include/nccl.h"], [],
        [AC_MSG_ERROR([no nccl.h in $with_nccl/include: install NVIDIA's package libnccl-dev])])
    with_nccl=`cd "$with_nccl" && pwd`
    GPMPI_INCLUDE_FLAG([NCCL_CPPFLAGS], [$with_nccl/include])])
gpmpi_saved_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $NCCL_CPPFLAGS $CUDA_CPPFLAGS"
AC_CHECK_HEADER([nccl.h], [],
    [AC_MSG_ERROR([no nccl.h: install NVIDIA's package libnccl-dev, or give --with-nccl=DIR])])
CPPFLAGS=$gpmpi_saved_cppflags
])

# GPMPI_INCLUDE_FLAG(VARIABLE, DIR): a flag for other people's headers, whose warnings are not
# ours. Naming /usr/include would upset the compiler's own search order.
AC_DEFUN([GPMPI_INCLUDE_FLAG], [
AS_IF([test "$2" != /usr/include], [$1="-isystem $2"])
AC_SUBST([$1])
])
