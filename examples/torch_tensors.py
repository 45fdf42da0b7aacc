"""mpi4py with PyTorch tensors: data-parallel gradient descent.

Each rank pulls the weights towards a target of its own, so together they must reach the mean of the
targets. It knows nothing of gpmpi, and exits with 0 if they do.
"""

import torch
from mpi4py import MPI

WEIGHTS = 1 << 20
STEPS = 30
RATE = 0.5

comm = MPI.COMM_WORLD


def choose_gpu() -> torch.device:
    local = comm.Split_type(MPI.COMM_TYPE_SHARED)
    device = torch.device("cuda", local.rank % torch.cuda.device_count())
    local.Free()
    torch.cuda.set_device(device)
    return device


def main() -> None:
    device = choose_gpu()
    ramp = torch.linspace(0, 1, WEIGHTS, device=device)
    target = ramp * (comm.rank + 1)
    weights = torch.randn(WEIGHTS, device=device)
    comm.Bcast(weights, root=0)

    for step in range(STEPS):
        gradient = weights - target
        request = comm.Iallreduce(MPI.IN_PLACE, gradient)
        loss = float((weights - target).square().mean())  # overlaps the sum
        request.Wait()
        weights -= RATE / comm.size * gradient
        if comm.rank == 0 and step % 10 == 0:
            print(f"step {step}: rank 0's loss is {loss:.4f}")

    error = float((weights - ramp * (comm.size + 1) / 2).abs().max())
    if not error < 1e-5 * comm.size:
        print(f"rank {comm.rank}: the weights are off by {error:g}", flush=True)
        comm.Abort(1)
    comm.Barrier()
    if comm.rank == 0:
        print(f"the weights are right on {comm.size} ranks")


if __name__ == "__main__":
    main()
