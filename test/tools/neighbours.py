"""gpmpi beside other software: profiling tools, and applications and MPI libraries that read switches."""

from __future__ import annotations

import os
import shlex
import subprocess
import unittest

from support import BUILD, RUN, main, run

MPIEXEC = shlex.split(os.environ["TEST_MPIEXEC"])
GPMPI = os.environ["TEST_LIBRARY"]
TOOLS = BUILD / "test/tools"
TOOL = str(TOOLS / ".libs/libpmpi_tool.so")
DLSYM_TOOL = str(TOOLS / ".libs/dlsym_tool.so")
COUNTS = "tool: 1 Init, 3 Allreduce, 3 Isend, 3 Wait, 1 Comm_dup, 0 Type_size\n"


class Tools(unittest.TestCase):
    def launch(self, *command: str, preload: tuple[str, ...] = ()) -> str:
        """The program checks gpmpi's values, routes and count."""
        libraries = ":".join([os.environ["TEST_PRELOAD_PLAIN"], *preload])
        search = f"{TOOLS}/.libs:{BUILD}/.libs:{os.environ.get('LD_LIBRARY_PATH', '')}"
        variables = [f"LD_PRELOAD={libraries}", f"LD_LIBRARY_PATH={search}", "GPMPI_BACKEND=direct"]
        done = run(*MPIEXEC, "-n", "2", "env", *variables, *command[:-1], str(TOOLS / command[-1]))
        output = done.stdout + done.stderr
        self.assertEqual(done.returncode, 0, output)
        self.assertIn("1 passed, 0 failed", output)
        return output

    def assert_counted(self, output: str) -> None:
        self.assertEqual(output.count(COUNTS), 2, output)
        self.assertNotIn("warning", output)

    def test_both_are_preloaded(self) -> None:
        self.assert_counted(self.launch("profiled", preload=(TOOL, GPMPI)))
        self.assert_counted(self.launch("profiled", preload=(GPMPI, TOOL)))

    def test_the_tool_is_linked(self) -> None:
        self.assert_counted(self.launch(RUN, "profiled-tool"))
        self.assert_counted(self.launch(RUN, "profiled-static"))

    def test_gpmpi_is_linked(self) -> None:
        self.assert_counted(self.launch("profiled-gpmpi-tool"))
        self.assert_counted(self.launch("profiled-gpmpi-tool", preload=(TOOL,)))

    def test_a_wrapper_that_would_bypass_gpmpi_must_come_first(self) -> None:
        self.assert_counted(self.launch("profiled", preload=(DLSYM_TOOL, GPMPI)))
        output = self.launch("profiled", preload=(GPMPI, DLSYM_TOOL))
        self.assertRegex(output, r"dlsym_tool.so wraps MPI_Init\w* without .* put it before gpmpi")


class Switches(unittest.TestCase):
    def start(self, way: str, *wrapper: str, **variables: str) -> subprocess.CompletedProcess[str]:
        preload = f"LD_PRELOAD={GPMPI}:{TOOLS}/.libs/strict_mpi.so"
        return run(*MPIEXEC, "-n", "1", "env", preload, *wrapper, RUN, str(TOOLS / "starts"), way, **variables)

    def test_the_program_sees_them_and_the_library_does_not(self) -> None:
        ways = [("MPI_Init",), ("MPI_Init_thread",), ("MPI_T_init_thread",), ("MPI_Session_init",), ("MPI_Init", RUN)]
        for way in ways:
            done = self.start(*way)
            self.assertEqual(done.stdout, "MPICH_GPU_SUPPORT_ENABLED=1\nMPIR_CVAR_ENABLE_HCOLL=1\n", way)
            self.assertNotIn("gpmpi", done.stderr)

    def test_the_library_sees_those_of_the_user(self) -> None:
        for name in "MPICH_GPU_SUPPORT_ENABLED", "MPIR_CVAR_ENABLE_HCOLL":
            self.assertIn(f"the library got {name}=1", self.start("MPI_Init", **{name: "1"}).stdout)
        self.assertIn("MPICH_GPU_SUPPORT_ENABLED=0\n", self.start("MPI_Init", MPICH_GPU_SUPPORT_ENABLED="0").stdout)

    def test_each_application_has_its_own(self) -> None:
        names = "GMX_ENABLE_DIRECT_GPU_COMM", "TPETRA_ASSUME_GPU_AWARE_MPI", "QUDA_ENABLE_GDR", "MPIR_CVAR_ENABLE_HCOLL"
        self.assertEqual(run(RUN, "printenv", *names).stdout.split(), ["1"] * len(names))
        self.assertEqual(run(RUN, "printenv", *names, "AMREX_DEFAULT_INIT", GPMPI_DISABLE="1").stdout, "")

    def test_amrex_keeps_the_users_parameters(self) -> None:
        command, ours = (RUN, "printenv", "AMREX_DEFAULT_INIT"), "amrex.use_gpu_aware_mpi=1\n"
        self.assertEqual(run(*command).stdout, ours)
        self.assertEqual(run(*command, AMREX_DEFAULT_INIT="amrex.v=1 2").stdout, ours + "amrex.v=1 2\n")
        theirs = "amrex.use_gpu_aware_mpi = 0"
        self.assertEqual(run(*command, AMREX_DEFAULT_INIT=theirs).stdout, theirs + "\n")


main()
