"""Puts libgpmpi.so before the MPI library in the dynamic linker's order of search."""

from __future__ import annotations

import ctypes
import os
import sys

from _gpmpi import choose, loaded_mpi

OR_PRELOAD = "start Python as: mpiexec -n 4 gpmpi-run python3 script.py"


def mpi_is_in_use(process: ctypes.CDLL) -> bool:
    """Whether some code has bound MPI's functions already, or would find them before gpmpi's."""
    if "mpi4py.MPI" in sys.modules or hasattr(process, "MPI_Init"):
        return True
    started = ctypes.c_int()
    if mpi := loaded_mpi():
        ctypes.CDLL(mpi, os.RTLD_LAZY).MPI_Initialized(ctypes.byref(started))
    return bool(started)


def load() -> ctypes.CDLL:
    process = ctypes.CDLL(None)
    if hasattr(process, "gpmpi_version"):  # preloaded
        return process
    if mpi_is_in_use(process):
        raise ImportError(
            "gpmpi was imported too late to intercept MPI: import it before mpi4py.MPI, and before "
            f"any package that uses MPI; or {OR_PRELOAD}"
        )
    libraries = choose()
    try:
        # The build finds the MPI library by its being loaded. That must stay local until then.
        ctypes.CDLL(libraries.mpi, os.RTLD_LAZY | os.RTLD_LOCAL)
        return ctypes.CDLL(str(libraries.gpmpi), os.RTLD_GLOBAL)
    except OSError as error:  # as when other libraries have used up the static thread-local storage
        raise ImportError(f"{error}; import gpmpi earlier, or {OR_PRELOAD}") from error
