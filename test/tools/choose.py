"""Which build gpmpi-run chooses, and the library's own check. The MPI libraries here are mocks."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from support import RUN, main, run

SERIES = "mpich-4.0", "mpich-4.2", "mpich-5.0", "openmpi-4.1", "openmpi-5.0"
LIBRARY_PATH = os.environ.get("LD_LIBRARY_PATH", "")  # in a pack, only this leads to gpmpi's MPI
SESSIONS = "int PMPI_Session_init;"
STATUS_ALL = SESSIONS + "int PMPI_Request_get_status_all;"
OPEN_MPI = "int ompi_mpi_comm_world;"


def answers(function: str, major: int) -> str:
    return f"int {function}(int *major, int *minor) {{ *major = {major}; *minor = 0; return 0; }}"


STANDARD_ABI = answers("PMPI_Abi_get_version", 1)
MPI_5 = STATUS_ALL + answers("PMPI_Get_version", 5) + answers("PMPI_Abi_get_version", -1)


def compile_c(source: str, output: Path, *flags: str) -> str:
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-x", "c", "-", "-x", "none", "-o", str(output), "-Wl,--no-as-needed", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return str(output)


def library(source: str, output: Path, *flags: str) -> str:
    return compile_c(source, output, "-shared", "-fPIC", f"-Wl,-soname,{output.name}", *flags)


class Prefix(unittest.TestCase):
    """gpmpi-run in a prefix of its own."""

    def setUp(self) -> None:
        # A real MPI library on this path would take the place of the mocks.
        hidden = mock.patch.dict(os.environ, LD_LIBRARY_PATH="")
        hidden.start()
        self.addCleanup(hidden.stop)
        self.top = Path(tempfile.mkdtemp(dir=".")).resolve()
        (self.top / "bin").mkdir()
        self.tool = shutil.copy(RUN, self.top / "bin")

    def build(self, name: str, source: str = "", *flags: str) -> str:
        return library(source, self.top / "lib/gpmpi" / name / "libgpmpi.so", *flags)

    def mpi(self, version: str, source: str, file: str = "mpi/lib/libmpi.so.12") -> str:
        source += f"""int PMPI_Get_library_version(char *text, int *length)
            {{ __builtin_strcpy(text, "{version}"); return *length = 0; }}"""
        return library(source, self.top / file)

    def program(self, mpi: str, body: str = "") -> str:
        source = f"#include <stdlib.h>\nint main(void) {{ {body}; }}"
        return compile_c(source, self.top / "app", mpi, f"-Wl,-rpath,{Path(mpi).parent}")

    def chosen(self, *arguments: str, **variables: str) -> list[str]:
        done = run(self.tool, "--libraries", *arguments, **variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.splitlines()

    def refused(self, *arguments: str) -> str:
        done = run(self.tool, *arguments)
        self.assertEqual(done.returncode, 125, done.stderr)
        return done.stderr

    def test_the_linked_library_wins_over_the_launcher_and_the_option(self) -> None:
        _, build = self.build("mpich"), self.build("openmpi")
        mpi = self.mpi("Open MPI v5.0.1", OPEN_MPI, "ompi/libmpi.so.40")
        program, other = self.program(mpi), self.mpi("MPICH", SESSIONS)
        self.assertEqual(self.chosen(program, MPI_LOCALRANKID="0"), [build, mpi])
        self.assertEqual(self.chosen(f"--mpi={other}", program), [build, mpi])
        self.assertEqual(self.chosen("app", PATH=f"{os.environ['PATH']}:{self.top}"), [build, mpi])

    def test_mpi_is_found_through_other_libraries(self) -> None:
        build, mpi = self.build("mpich"), self.mpi("MPICH", SESSIONS)
        binding = library("", self.top / "f/libmpifort.so", mpi, f"-Wl,-rpath,{Path(mpi).parent}")
        self.assertEqual(self.chosen(self.program(binding)), [build, mpi])

    def test_each_release_gets_its_series(self) -> None:
        builds = {name: self.build(name) for name in SERIES}
        for version, source, series in (
            ("MPICH Version: 4.1.3", SESSIONS, "mpich-4.0"),
            ("MPICH Version: 4.3.2", STATUS_ALL, "mpich-4.2"),
            ("MPICH Version: 5.0.2", MPI_5, "mpich-5.0"),
            ("Intel(R) MPI Library 2021.19", MPI_5, "mpich-4.2"),
            ("Open MPI v4.1.6", OPEN_MPI, "openmpi-4.1"),
            ("Open MPI v5.0.1", OPEN_MPI + SESSIONS, "openmpi-5.0"),
        ):
            mpi = self.mpi(version, source)
            self.assertEqual(self.chosen(f"--mpi={mpi}", "true"), [builds[series], mpi], version)

    def test_python_gets_the_mpi_of_its_environment(self) -> None:
        mpich, openmpi = self.build("mpich"), self.build("openmpi")
        mpi = self.mpi("Open MPI v5.0.1", OPEN_MPI, "venv/lib/libmpi.so.40")
        python = compile_c("int main(void) {}", self.top / "venv/bin/python3")
        self.assertEqual(self.chosen(python), [openmpi, mpi])
        self.assertEqual(self.chosen(python, MPI_LOCALRANKID="0"), [mpich])

    def test_no_fit_names_the_library_and_the_builds(self) -> None:
        self.build("mpich-4.0")
        self.build("openmpi-5.0")
        for version, source, name in (
            ("MPICH Version:\\t5.0.2\\nmore", STANDARD_ABI, "MPICH 5.0.2 with the MPI-5 ABI"),
            ("Open MPI v4.1.6, package", OPEN_MPI, "Open MPI v4.1.6"),
        ):
            mpi = self.mpi(version, source)
            message = self.refused(self.program(mpi))
            self.assertIn(f"no build of gpmpi fits {name} ({mpi})", message)
            self.assertRegex(message, r"the builds here are .*mpich-4\.0.*openmpi-5\.0")

    def test_a_build_for_a_newer_release_does_not_fit(self) -> None:
        self.build("openmpi", "extern int ompi_mpi_instance_null; int *p = &ompi_mpi_instance_null;")
        message = self.refused(self.program(self.mpi("Open MPI v4.1.6", OPEN_MPI)))
        self.assertRegex(message, r"fits Open MPI v4\.1\.6 .*undefined symbol: ompi_mpi_instance")

    def test_the_option_must_name_an_mpi(self) -> None:
        self.assertIn("is not an MPI library", self.refused("--mpi=libm.so.6", "true"))
        self.assertIn("No such file", self.refused("--mpi=/no/libmpi.so", "true"))

    def test_a_build_is_shown_the_way_to_its_mpi(self) -> None:
        mpi = self.mpi("MPICH", SESSIONS, "mpi/libmpi_mock.so.12")
        build = self.build("mpich", "", mpi)
        done = run(self.tool, f"--mpi={mpi}", "printenv", "LD_PRELOAD")
        self.assertEqual(done.stdout, f"{build}:{mpi}\n", done.stderr)
        done = run(self.tool, self.program(mpi, 'return system("printenv LD_PRELOAD")'))
        self.assertEqual(done.stdout, f"{build}\n", done.stderr)

    def test_a_build_gets_the_programs_mpi_and_not_a_namesake(self) -> None:
        """The namesake is too old for the build, so the program's children would not start."""
        old = self.mpi("MPICH", SESSIONS, "old/libmpi_mock.so.12")
        mpi = self.mpi("MPICH", SESSIONS + "int added;", "new/libmpi_mock.so.12")
        path = f"-Wl,--enable-new-dtags,-rpath,{Path(old).parent}"
        build = self.build("mpich", "extern int added; int *p = &added;", mpi, path)
        done = run(self.tool, self.program(mpi, 'return system("printenv LD_PRELOAD")'))
        self.assertEqual(done.stdout, f"{build}\n", done.stderr)

    def test_the_library_itself_refuses_another_abi(self) -> None:
        standard = "MPI-5 ABI" not in run(RUN, "--version").stdout
        mpi = self.mpi("Mock 5.0", STANDARD_ABI if standard else SESSIONS, "mpi/libmpi_abi.so.1")
        source = "int MPI_Init(void *, void *) __attribute__((weak)); int main() { MPI_Init(0, 0); }"
        program = compile_c(source, self.top / "app", mpi, "-fPIC", f"-Wl,-rpath,{self.top}/mpi")
        mock_first = f"{self.top}/mpi:{LIBRARY_PATH}"  # Intel MPI has a library of the same name
        done = run(program, LD_PRELOAD=os.environ["TEST_LIBRARY"], LD_LIBRARY_PATH=mock_first)
        self.assertEqual(done.returncode, 1, done.stderr)
        uses = "Mock 5.0 with the MPI-5 ABI" if standard else "Mock 5.0"
        self.assertRegex(done.stderr, rf"built for .*\d, but the program uses {uses} \(")


main()
