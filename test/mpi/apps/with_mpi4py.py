"""mpi4py on device memory from the driver API, so that it runs on the stand-in too."""

import sys

from device_ints import DeviceInts, start_cuda
from routes import expect_route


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
    start_cuda()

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
