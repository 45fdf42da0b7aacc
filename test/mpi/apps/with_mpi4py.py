"""mpi4py on device memory from the driver API, so that it runs on the stand-in too."""

import ctypes
import sys
from array import array

from routes import expect_route

COUNT = 1 << 20

cuda = ctypes.CDLL("libcuda.so.1")


def cu(function, *arguments):
    result = getattr(cuda, function)(*arguments)
    assert result == 0, f"{function} gave {result}"


class DeviceInts:
    def __init__(self, value):
        self.address = ctypes.c_uint64()
        cu("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(4 * COUNT))
        cu("cuMemsetD32_v2", self.address, value, ctypes.c_size_t(COUNT))
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (COUNT,),
            "typestr": "<i4",
            "data": (self.address.value, False),
        }

    def expect(self, value):
        host = ctypes.create_string_buffer(4 * COUNT)
        cu("cuMemcpyDtoH_v2", host, self.address, ctypes.c_size_t(4 * COUNT))
        assert host.raw == array("i", [value]).tobytes() * COUNT, f"not all are {value}"


def skip(reason):
    print(f"SKIP {reason}", flush=True)
    sys.exit(77)


def main():
    import mpi4py

    mpi4py.rc.initialize = False
    try:
        from mpi4py import MPI
    except ImportError as error:  # its wheels do not know Debian's name for MPICH
        skip(f"mpi4py cannot load its MPI library: {error}")
    if (MPI.get_vendor()[0] == "Open MPI") != (sys.argv[1] == "openmpi"):
        skip("mpi4py was built for another MPI")
    MPI.Init()
    context = ctypes.c_void_p()
    cu("cuInit", 0)
    cu("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cu("cuCtxSetCurrent", context)

    comm = MPI.COMM_WORLD.Dup()
    mine, result = DeviceInts(comm.rank + 1), DeviceInts(0)
    comm.Allreduce(mine, result)
    expect_route("direct/shared-gpu")
    result.expect(comm.size * (comm.size + 1) // 2)

    comm.Iallreduce(mine, result, MPI.MAX).Wait()
    expect_route("direct/shared-gpu")
    result.expect(comm.size)

    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    comm.Sendrecv(mine, right, recvbuf=result, source=left)
    expect_route("direct/shared-gpu", "direct/buffered")  # the second if the receiver was late
    result.expect(left + 1)

    assert comm.allgather(comm.rank) == list(range(comm.size))
    expect_route("host/host-memory")
    comm.Free()
    MPI.Finalize()


main()
