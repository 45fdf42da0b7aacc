"""What a user of the wheel writes, with no preload. Its device memory comes from the driver API,
so that it runs on the stand-in too. The argument is the build that must have been loaded."""

import sys
from pathlib import Path

import gpmpi
from mpi4py import MPI

sys.path.append(str(Path(__file__).resolve().parents[1] / "mpi/apps"))
from device_ints import DeviceInts, start_cuda

start_cuda()
comm = MPI.COMM_WORLD
assert comm.size == 2
assert f"/lib/gpmpi/{sys.argv[1]}/libgpmpi.so" in Path("/proc/self/maps").read_text()
assert gpmpi.available()

mine, result = DeviceInts(comm.rank + 1), DeviceInts(0)
for _ in range(2):
    before = gpmpi.call_count(gpmpi.Backend.DIRECT)
    comm.Allreduce(mine, result)
    assert gpmpi.last_route() == (gpmpi.Backend.DIRECT, "shared-gpu"), gpmpi.last_route()
    assert gpmpi.call_count(gpmpi.Backend.DIRECT) == before + 1
    result.expect(3)
    gpmpi.release_caches()

for _ in range(2):  # a buffer is mapped at its second use
    comm.Sendrecv(mine, 1 - comm.rank, recvbuf=result, source=1 - comm.rank)
assert str(gpmpi.last_route()) in ("direct/shared-gpu", "direct/buffered"), gpmpi.last_route()
result.expect(2 - comm.rank)

assert comm.allgather(comm.rank) == [0, 1]
assert str(gpmpi.last_route()) == "host/host-memory"
