"""PyTorch's expandable segments are used in place, and stay right across empty_cache."""

import ctypes
import time

import torch
from mpi4py import MPI
from routes import expect_route

LEGACY_IPC_CAPABLE, ALLOWED_HANDLE_TYPES, POSIX_FILE_DESCRIPTOR = 10, 14, 1
MIB = 1 << 20
SMALL = 1024  # elements; so few are staged unless they can be mapped
LARGE = 48 * MIB // 4  # over three of PyTorch's chunks

comm = MPI.COMM_WORLD
cuda = ctypes.CDLL("libcuda.so.1")


def attribute(tensor, which):
    value = ctypes.c_uint64()
    result = cuda.cuPointerGetAttribute(
        ctypes.byref(value), which, ctypes.c_uint64(tensor.data_ptr())
    )
    assert result == 0, f"cuPointerGetAttribute gave {result}"
    return value.value


def ramp(count, first):
    return torch.arange(first, first + count, dtype=torch.int32, device="cuda")


def check_sum(tensor, salt):
    count = tensor.numel()
    for turn in range(2):  # the first call of all only notes the memory
        tensor.copy_(ramp(count, comm.rank + salt + turn))
        comm.Allreduce(MPI.IN_PLACE, tensor)
        expected = ramp(count, salt + turn) * comm.size + comm.size * (comm.size - 1) // 2
        assert torch.equal(tensor, expected), "the sum is wrong"
    expect_route("direct/shared-gpu")


def check_message(tensor, salt):
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    received = torch.zeros_like(tensor)
    tensor.copy_(ramp(tensor.numel(), comm.rank + salt))
    comm.Sendrecv(tensor, right, recvbuf=received, source=left)
    expect_route("direct/shared-gpu", "direct/buffered")  # the second if the receiver was late
    assert torch.equal(received, ramp(tensor.numel(), left + salt)), "the message is wrong"


def check_round(salt, large):
    tensor = torch.empty(large, dtype=torch.int32, device="cuda")
    assert not attribute(tensor, LEGACY_IPC_CAPABLE), "expandable segments are off"
    assert attribute(tensor, ALLOWED_HANDLE_TYPES) & POSIX_FILE_DESCRIPTOR, "no file descriptor"
    small = torch.empty(SMALL, dtype=torch.int32, device="cuda")
    for part in (tensor, tensor[:SMALL], tensor[-SMALL:], small):
        check_sum(part, salt)
        check_message(part, salt)


def free_bytes():
    comm.Barrier()
    return comm.allreduce(torch.cuda.mem_get_info()[0], MPI.MIN)


def main():
    check_round(0, LARGE)  # loading kernels takes memory too
    torch.cuda.empty_cache()
    time.sleep(0.2)
    before = free_bytes()
    for salt, large in enumerate((LARGE, 8 * LARGE, LARGE, 2 * LARGE, 8 * LARGE), 1):
        check_round(100 * salt, large)
        torch.cuda.empty_cache()
    for _ in range(100):
        if free_bytes() + 128 * MIB >= before:
            return
        time.sleep(0.05)
    raise AssertionError("freed segments have not returned to the GPU")


main()
