# What the scripts share. Source it; it sets `top` to the top of the source tree.
# shellcheck shell=bash

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Where scripts/setup puts NVIDIA's packages on a machine that lacks them.
fetched_cuda=$top/.cache/cuda/nvidia/cu13
fetched_nccl=$top/.cache/nccl/nvidia/nccl

say() {
    printf '== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 2
}

# Prints the comment at the head of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# configured BUILD NAME: the value that configure gave the variable NAME in the folder BUILD.
configured() {
    sed -n "s/^$2 = *//p" "$1/Makefile"
}

# quietly LOG COMMAND...: runs the command, and shows the end of its output only if it fails.
quietly() {
    local log=$1
    shift
    "$@" >"$log" 2>&1 </dev/null && return
    tail -n 40 "$log" >&2
    die "failed: $* (the whole output is in $log)"
}

# configure_in BUILD [ARGUMENT...]: configures the folder BUILD for what scripts/setup found or
# fetched, unless it already is configured.
configure_in() {
    local build=$1
    shift
    [ -f "$build/Makefile" ] && return
    [ -f "$top/config.status" ] && die "$top is configured in place: run make distclean there"
    mkdir -p "$build"
    say "Configuring ${build#"$top"/}"
    [ -x "$top/configure" ] || quietly "$build/autoreconf.log" autoreconf -i "$top"
    [ -d "$fetched_cuda" ] && set -- --with-cuda="$fetched_cuda" "$@"
    [ -d "$fetched_nccl" ] && set -- --with-nccl="$fetched_nccl" "$@"
    # A relative path keeps the kernels' command the same in sibling builds, which share them.
    (cd "$build" && quietly "$build/configure.log" \
        "$(realpath --relative-to=. "$top")/configure" "$@") || exit
}

# build_in BUILD TARGET...
build_in() {
    local build=$1
    shift
    say "Building in ${build#"$top"/}"
    quietly "$build/make.log" make -C "$build" -j"$(nproc)" "$@"
}

# share_kernels BUILD: the kernels are the same in every build, and slow to compile. Should the
# commands differ after all, make notices and compiles them anew.
share_kernels() {
    mkdir -p "$1/src/cuda"
    cp -p "$top"/build/src/cuda/kernels.{command,d,fatbin} "$1/src/cuda/"
}

# Whether MPICH's launcher starts one job of two ranks. Where the package was built for another
# launcher's protocol, it starts two jobs of one.
mpich_works() (
    cd "$(mktemp -d)" || exit
    trap 'rm -rf "$PWD"' EXIT
    mpicc.mpich -x c -o ranks - <<'EOF' && timeout 60 mpiexec.mpich -n 2 ./ranks </dev/null
#include <mpi.h>
int main(void)
{
    int size = 0;
    MPI_Init(0, 0);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Finalize();
    return size != 2;
}
EOF
) >/dev/null 2>&1

# Installs what is missing and configures the folder `build`: for $MPICC if set, else for MPICH.
prepare_main_build() {
    "$top/scripts/setup" "$@"
    if [ ! -f "$top/build/Makefile" ] && [ -z "${MPICC:-}" ] && ! mpich_works; then
        say "This system's MPICH cannot start a job of two ranks: using Open MPI"
        "$top/scripts/setup" --openmpi
        configure_in "$top/build" MPICC=mpicc.openmpi
    fi
    configure_in "$top/build"
    if [ -d "$fetched_nccl" ]; then
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$fetched_nccl/lib
    fi
}
