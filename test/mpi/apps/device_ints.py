"""An array in device memory for mpi4py, from the driver API."""

import ctypes
from array import array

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


def start_cuda():
    context = ctypes.c_void_p()
    cu("cuInit", 0)
    cu("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cu("cuCtxSetCurrent", context)
