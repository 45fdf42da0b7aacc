"""Makes MPI take CUDA buffers. Import it before mpi4py:

    import gpmpi
    from mpi4py import MPI

That is all that a script needs. The functions are those of gpmpi.h: they only tell what gpmpi did,
and free its caches. Any thread may call them, also before and after MPI runs.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import NamedTuple

from ._load import load

__all__ = [
    "Backend",
    "Route",
    "available",
    "backend_name",
    "call_count",
    "last_route",
    "release_caches",
    "version",
]

_library = load()
_library.gpmpi_version.restype = ctypes.c_char_p
_library.gpmpi_backend_name.restype = ctypes.c_char_p
_library.gpmpi_call_count.restype = ctypes.c_uint64
_library.gpmpi_release_caches.restype = None


class Backend(IntEnum):
    """Who served a call. Later releases may add values; these keep theirs."""

    HOST = 0  # the MPI library, on the caller's own host buffers
    DIRECT = 1  # gpmpi's kernels
    NCCL = 2
    STAGED = 3  # the MPI library, on host copies of device buffers
    NATIVE = 4  # a CUDA-aware MPI library, on device memory


class Route(NamedTuple):
    """The backend of a call, and a stable name for the reason, such as "shared-gpu"."""

    backend: Backend
    reason: str

    def __str__(self) -> str:
        return f"{backend_name(self.backend)}/{self.reason}"


def version() -> str:
    """The loaded library's version, as "MAJOR.MINOR.PATCH"."""
    return str(_library.gpmpi_version(), "ascii")


def available() -> bool:
    """Whether gpmpi is enabled and a CUDA driver is installed. It does not initialise CUDA."""
    return bool(_library.gpmpi_available())


def backend_name(backend: Backend) -> str:
    """The name that the report and GPMPI_BACKEND use, such as "direct"."""
    return str(_library.gpmpi_backend_name(Backend(backend).value), "ascii")


def call_count(backend: Backend) -> int:
    """How many calls of this process the backend has served."""
    return int(_library.gpmpi_call_count(Backend(backend).value))


def last_route() -> Route | None:
    """The route of the calling thread's last counted call, or None if it has made none."""
    backend, reason = ctypes.c_int(), ctypes.c_char_p()
    if not _library.gpmpi_last_route(ctypes.byref(backend), ctypes.byref(reason)):
        return None
    return Route(Backend(backend.value), str(reason.value or b"", "ascii"))


def release_caches() -> None:
    """Gives back the mappings, GPU scratch and pinned memory that no call is using."""
    _library.gpmpi_release_caches()


__version__ = version()
