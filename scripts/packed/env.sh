# Source this in bash to use the pack that it lies in:
#
#     . ./env.sh
#     mpiexec -n 4 env LD_PRELOAD="$LIBGPMPI" "$PACK/build/examples/solver"
#
# shellcheck shell=bash

PACK=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export PACK
export LIBGPMPI=$PACK/build/.libs/libgpmpi.so
export PATH=$PACK/bin:$PATH
export LD_LIBRARY_PATH=$PACK/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

if [ -x "$PACK/bin/mpiexec" ]; then
    export MPI4PY_MPIABI=mpich
    # The host's plug-ins belong to other versions of these libraries.
    export UCX_MODULE_DIR=$PACK/lib/ucx HWLOC_PLUGINS_PATH=$PACK/lib/hwloc
    # Plain shared memory works in any container. UCX_TLS=self,sm adds cross-memory attach.
    export UCX_TLS=${UCX_TLS:-self,posix,sysv}
    # A host with no network has no ssh, and may not know its own name.
    export HYDRA_LAUNCHER=${HYDRA_LAUNCHER:-fork} HYDRA_IFACE=${HYDRA_IFACE:-lo}
fi
