"""The Python package over this build, with no pip and no mpi4py. test/package/wheel has those."""

from __future__ import annotations

import os
import re
import shutil
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))
from support import RUN, SOURCE, main, run

LIBRARY = os.environ["TEST_LIBRARY"]
MPI = re.findall(r"libmpi\S* => (\S+)", run("ldd", LIBRARY).stdout)[0]
FLAVOR = os.environ["TEST_FLAVOR"]
SITE = Path("site").resolve()

shutil.copytree(SOURCE / "python", SITE)
for file, folder in (RUN, "bin"), (LIBRARY, f"lib/gpmpi/{FLAVOR}"):
    (SITE / "gpmpi" / folder).mkdir(parents=True)
    shutil.copy(file, SITE / "gpmpi" / folder)


def python(code: str, *wrapper: str) -> str:
    """All that the code prints. The MPI library has been loaded privately, as mpi4py does."""
    code = f"import ctypes; mpi = ctypes.CDLL({MPI!r}); process = ctypes.CDLL(None)\n{code}"
    done = run(*wrapper, sys.executable, "-S", "-c", code, PYTHONPATH=str(SITE))
    return done.stdout + done.stderr


class Module(unittest.TestCase):
    def test_it_comes_before_mpi(self) -> None:
        code = """import gpmpi, _gpmpi
print(_gpmpi.path_of(process))
print([ctypes.cast(each.MPI_Init, ctypes.c_void_p).value for each in (process, gpmpi._library, mpi)])
print(process.MPI_Init(None, None), process.MPI_Finalize())"""
        path, addresses, codes = python(code).splitlines()[:3]
        found, gpmpi, mpi = addresses.strip("[]").split(", ")
        self.assertTrue(os.path.samefile(path, MPI))
        self.assertEqual((found, codes), (gpmpi, "0 0"))
        self.assertNotEqual(found, mpi)

    def test_it_offers_all_of_the_header(self) -> None:
        header = (SOURCE / "include/gpmpi.h").read_text()
        functions = set(python("import gpmpi; print(*gpmpi.__all__)").split())
        self.assertLessEqual(set(re.findall(r"gpmpi_(\w+)\(", header)), functions)
        code = "import gpmpi; print(*(f'{b.name} {b.value} {gpmpi.backend_name(b)}' for b in gpmpi.Backend))"
        backends = re.findall(r"GPMPI_BACKEND_(\w+) = (\d+)", header)
        self.assertEqual(python(code), " ".join(f"{n} {v} {n.lower()}" for n, v in backends) + "\n")

    def test_before_any_call(self) -> None:
        code = "import gpmpi as g; print(g.version(), g.available(), g.last_route(), g.call_count(1))"
        self.assertEqual(python(code), f"{run(RUN, '--version').stdout.split()[1]} True None 0\n")
        self.assertIn("ValueError", python("import gpmpi; gpmpi.backend_name(99)"))

    def test_too_late(self) -> None:
        for earlier in (
            "import sys; sys.modules['mpi4py.MPI'] = sys",
            f"ctypes.CDLL({MPI!r}, ctypes.RTLD_GLOBAL)",
            "mpi.MPI_Init(None, None)",
        ):
            self.assertIn("gpmpi was imported too late", python(f"{earlier}\nimport gpmpi"))

    def test_never_too_late_when_preloaded(self) -> None:
        code = "process.MPI_Init(None, None); import gpmpi; print(process.MPI_Finalize())"
        self.assertEqual(python(code, RUN), "0\n")

    def test_thread_local_storage_fits_after_dlopen(self) -> None:
        """It must be static, of which glibc keeps little spare. See AM_CFLAGS in Makefile.am."""
        segments = run("readelf", "--segments", "--wide", LIBRARY).stdout
        size = re.findall(r"^ +TLS(?: +\S+){4} +(\S+)", segments, re.MULTILINE)[0]
        self.assertLessEqual(int(size, 16), 512)


main()
