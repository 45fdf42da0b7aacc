"""mpi4py with CuPy arrays: a sum, a distributed transpose and a halo exchange.

It knows nothing of gpmpi, checks its results, and exits with 0 if they are right.
"""

import cupy
import numpy
from mpi4py import MPI

BLOCK = 1024  # each rank holds this many rows of a square matrix

comm = MPI.COMM_WORLD
width = BLOCK * comm.size


def expect(what: str, result: cupy.ndarray, expected: object) -> None:
    if not (result.get() == expected).all():
        print(f"rank {comm.rank}: the {what} is wrong", flush=True)
        comm.Abort(1)


def main() -> None:
    local = comm.Split_type(MPI.COMM_TYPE_SHARED)
    cupy.cuda.Device(local.rank % cupy.cuda.runtime.getDeviceCount()).use()
    local.Free()

    # Element (i, j) of the whole matrix is i * width + j.
    columns = numpy.arange(width, dtype=numpy.float64)
    own = columns[comm.rank * BLOCK : (comm.rank + 1) * BLOCK, None]
    rows = cupy.asarray(own * width + columns)

    # Nothing synchronises with the kernel that doubles: gpmpi waits for the default stream.
    total = rows * 2
    comm.Allreduce(MPI.IN_PLACE, total)
    row_sums = columns.reshape(comm.size, BLOCK).sum(axis=0)[:, None]
    expect("sum", total, 2 * (row_sums * width + comm.size * columns))

    outgoing = rows.reshape(BLOCK, comm.size, BLOCK).transpose(1, 0, 2).copy(order="C")
    incoming = cupy.empty_like(outgoing)
    comm.Alltoall(outgoing, incoming)
    expect("transpose", incoming.reshape(width, BLOCK).T, columns * width + own)

    above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    halo = cupy.empty_like(rows[-1])
    comm.Sendrecv(rows[-1], dest=below, recvbuf=halo, source=above)
    expect("halo", halo, ((above + 1) * BLOCK - 1) * width + columns)

    comm.Barrier()
    if comm.rank == 0:
        print(f"the sum, transpose and halo are right on {comm.size} ranks")


if __name__ == "__main__":
    main()
