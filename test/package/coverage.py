"""Every function of the installed mpi.h that takes an untyped pointer is intercepted by gpmpi, or
is listed here with the reason why it need not be."""

from __future__ import annotations

import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tools"))
from support import BUILD, main, run

# Regular expressions for whole names, without MPI_ or MPIX_ and the large-count suffix.
LEFT_ALONE = {
    "the pointer is the program's own state, which MPI stores and never reads": [
        r"(Comm|Type|Win)_(create_keyval|set_attr|get_attr)",
        r"Keyval_create|Attr_(put|get)|(Comm|Type|Win)_[sg]et_attr_as_fortran",
        r"Grequest_(start|class_allocate)|Register_datarep|Async_(start|spawn)",
        r"(Op|(Comm|File|Win|Session))_create(_errhandler)?_x",
    ],
    "it only computes with the address": [r"Get_address|Address"],
    "it allocates, frees or returns the MPI library's own host memory": [
        r"(Alloc|Free)_mem|Win_allocate(_shared)?|Win_shared_query",
    ],
    "the data is a setting, a counter or a flag, which only the host uses": [
        r"T_\w+|Info_set_hex|Abi_[sg]et_fortran_booleans",
    ],
    "MPICH's own calls for GPU streams need its GPU support, and are its to serve": [
        r"\w+_enqueue|Stream_i?(send|recv)",
    ],
    "Intel MPI's own calls for kernels need its GPU support likewise": [r"(Get|Put)_notify"],
}


def with_pointer(header: str) -> set[str]:
    declarations = re.findall(r"\b(MPIX?_\w+)\s*\(([^;{}()]*)\)", header)
    return {name for name, parameters in declarations if re.search(r"\bvoid\s*\*", parameters)}


def is_listed(name: str) -> bool:
    bare = re.sub(r"^MPIX?_|_c$", "", name)
    return any(re.fullmatch(pattern, bare) for group in LEFT_ALONE.values() for pattern in group)


def unserved(header: str) -> list[str]:
    exported = run("nm", "-D", "--defined-only", os.environ["TEST_LIBRARY"]).stdout.split()
    # The types of callbacks look like functions in some headers.
    callback = re.compile(r".*_(function|fn|FN)(_c|_x)?")
    names = with_pointer(header) - set(exported)
    return sorted(name for name in names if not is_listed(name) and not callback.fullmatch(name))


class Coverage(unittest.TestCase):
    header = (BUILD / "test/package/mpi.i").read_text(encoding="utf-8")

    def test_header_is_understood(self) -> None:
        known = {"MPI_Send", "MPI_Alltoallw", "MPI_Rget", "MPI_File_iread_at_all", "MPI_Free_mem"}
        self.assertLessEqual(known, with_pointer(self.header))

    def test_every_buffer_is_served(self) -> None:
        self.assertEqual(unserved(self.header), [])

    def test_new_function_is_noticed(self) -> None:
        self.assertEqual(unserved("int MPI_New(int n,\n const void *buf);"), ["MPI_New"])


main()
