"""Finds the MPI library and the build of gpmpi that fits it, and starts the three tools.

It lies outside the package, because importing the package loads gpmpi.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import signal
import site
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

RUN = Path(__file__).resolve().parent / "gpmpi/bin/gpmpi-run"
SONAMES = ("libmpi.so.12", "libmpi.so.40", "libmpich.so.12", "libmpi_abi.so.1")
NO_MPI = "found no MPI library; install one, as with: pip install mpich"


class NoBuild(ImportError):
    """There is no MPI library, or no build of gpmpi for it."""


class Libraries(NamedTuple):
    gpmpi: Path
    mpi: str


def path_of(library: ctypes.CDLL) -> str:
    """The file that has MPI_Get_version for this library."""
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first member is the file's name
    ctypes.CDLL("libdl.so.2").dladdr(library.MPI_Get_version, info)
    return os.fsdecode(info[0] or b"")


def mpi4py_extension() -> str | None:
    """The file of mpi4py.MPI. To choose it, a wheel of mpi4py loads the MPI library."""
    try:
        spec = importlib.util.find_spec("mpi4py.MPI")
    except (ImportError, RuntimeError):  # there is no mpi4py, or it has found no MPI
        return None
    return spec.origin if spec else None


def loaded_mpi() -> str | None:
    """The MPI library that this process has loaded."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        path = os.fsdecode(line.split(maxsplit=5)[-1])
        if os.path.basename(path).startswith("libmpi"):
            with suppress(OSError, AttributeError):
                return path_of(ctypes.CDLL(path, os.RTLD_LAZY | os.RTLD_NOLOAD))
    return None


def installed_mpi() -> str | None:
    """Loads the MPI library of this Python environment, or else the system's."""
    prefixes = [sys.prefix, *([site.getuserbase()] if site.ENABLE_USER_SITE else [])]
    for folder in [*(os.path.join(prefix, "lib") for prefix in prefixes), ""]:
        for name in SONAMES:
            with suppress(OSError, AttributeError):
                return path_of(ctypes.CDLL(os.path.join(folder, name), os.RTLD_LAZY))
    return None


def ask_gpmpi_run(*arguments: str) -> Libraries:
    command = [str(RUN), "--libraries", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        raise NoBuild(os.fsdecode(done.stderr).strip().removeprefix("gpmpi-run: "))
    paths = os.fsdecode(done.stdout).splitlines()
    if len(paths) < 2:
        raise NoBuild(NO_MPI)
    return Libraries(Path(paths[0]), paths[1])


def find_mpi() -> str | None:
    """The MPI library that mpi4py will use, or without mpi4py the one that is installed."""
    extension = mpi4py_extension()
    if mpi := loaded_mpi():
        return mpi
    # An mpi4py that was built from source links its MPI library.
    return ask_gpmpi_run(extension).mpi if extension else installed_mpi()


def choose() -> Libraries:
    mpi = find_mpi()
    if not mpi:
        raise NoBuild(NO_MPI)
    return ask_gpmpi_run(f"--mpi={mpi}", sys.executable)


@contextmanager
def keeping_signals() -> Iterator[None]:
    """Leaves the signals as the launcher has set them, for the program that is executed next."""
    ignored = {each for each in signal.valid_signals() if signal.getsignal(each) == signal.SIG_IGN}
    try:
        yield  # some of MPI's libraries take over signals as they load
    finally:
        for each in ignored:
            by_python = each in (signal.SIGPIPE, signal.SIGXFSZ)
            signal.signal(each, signal.SIG_DFL if by_python else signal.SIG_IGN)


def run() -> NoReturn:
    """gpmpi-run. A program that links an MPI library needs none in this environment."""
    mpi = None
    with keeping_signals(), suppress(NoBuild):
        mpi = find_mpi()
    os.execv(RUN, ["gpmpi-run", *([f"--mpi={mpi}"] if mpi else []), *sys.argv[1:]])


def choose_for(tool: str) -> Libraries:
    try:
        with keeping_signals():
            return choose()
    except NoBuild as error:
        sys.exit(f"{tool}: {error}")


def info() -> NoReturn:
    """gpmpi-info, of the build that fits."""
    tool = choose_for("gpmpi-info").gpmpi.with_name("gpmpi-info")
    os.execv(tool, [tool.name, *sys.argv[1:]])


def bench() -> NoReturn:
    """gpmpi-bench, of the build that fits. It finds its two libraries by their being preloaded."""
    libraries = choose_for("gpmpi-bench")
    tool = str(libraries.gpmpi.with_name("gpmpi-bench"))
    preloads = [os.environ.get("LD_PRELOAD", "")]
    folders = [os.environ.get("LD_LIBRARY_PATH", "")]
    for library in libraries.gpmpi, Path(libraries.mpi):
        # A space separates entries in LD_PRELOAD but not in LD_LIBRARY_PATH.
        preloads.append(library.name if " " in str(library) else str(library))
        folders.insert(0, str(library.parent) if " " in str(library) else "")
    os.environ["LD_PRELOAD"] = ":".join(filter(None, preloads))
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    os.execv(tool, [tool, *sys.argv[1:]])
