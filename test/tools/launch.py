"""gpmpi-run. test/unit/test_topo.c has its choice of GPU on larger machines."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import unittest
from pathlib import Path

from support import BUILD, RUN, SOURCE, main, run, stand_in_only

LIBRARY = str((BUILD / ".libs").resolve() / "libgpmpi.so")
FLAVOR = os.environ["TEST_FLAVOR"]
MPIEXEC = shlex.split(os.environ["TEST_MPIEXEC"])


def seen(name: str, *options: str, tool: str = RUN, **variables: str) -> str:
    """The value of a variable in the program."""
    return run(tool, *options, "printenv", name, **variables).stdout.strip()


def moved_install(folder: str, *flavors: str) -> Path:
    prefix = Path(folder).resolve()
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(RUN, prefix / "bin")
    for flavor in flavors:
        (prefix / "lib/gpmpi" / flavor).mkdir(parents=True)
        shutil.copy(LIBRARY, prefix / "lib/gpmpi" / flavor)
    return prefix


class Environment(unittest.TestCase):
    def test_the_library_follows_any_other_preload_once(self) -> None:
        self.assertEqual(seen("LD_PRELOAD"), LIBRARY)
        self.assertEqual(seen("LD_PRELOAD", LD_PRELOAD="libm.so.6"), f"libm.so.6:{LIBRARY}")
        self.assertEqual(seen("LD_PRELOAD", RUN), LIBRARY)

    def test_switches_yield_to_the_user(self) -> None:
        for name in "GMX_FORCE_GPU_AWARE_MPI", "MPICH_GPU_SUPPORT_ENABLED", "MPI4JAX_USE_CUDA_MPI":
            self.assertEqual(seen(name), "1")
        self.assertEqual(seen("JULIA_MPI_HAS_CUDA"), "true")
        self.assertEqual(seen("MPI4JAX_USE_CUDA_MPI", MPI4JAX_USE_CUDA_MPI="0"), "0")
        self.assertEqual(seen("MPI4JAX_USE_CUDA_MPI", GPMPI_DISABLE="yes"), "")

    def test_a_moved_install_uses_its_own_library(self) -> None:
        prefix = moved_install("moved", "mpich", "openmpi", "mpiabi")
        tool, lib = str(prefix / "bin/gpmpi-run"), prefix / "lib/gpmpi"
        self.assertEqual(seen("LD_PRELOAD", tool=tool), f"{lib}/{FLAVOR}/libgpmpi.so")
        self.assertIn("/mpich/", seen("LD_PRELOAD", tool=tool, MPI_LOCALRANKID="0"))
        self.assertIn("/openmpi/", seen("LD_PRELOAD", tool=tool, OMPI_COMM_WORLD_LOCAL_RANK="0"))

    def test_paths_that_ld_preload_cannot_hold(self) -> None:
        tool = str(moved_install("my tools", FLAVOR) / "bin/gpmpi-run")
        maps = run(tool, "cat", "/proc/self/maps")
        self.assertIn(f"my tools/lib/gpmpi/{FLAVOR}/libgpmpi.so", maps.stdout, maps.stderr)
        refused = run(str(moved_install("a:b", FLAVOR) / "bin/gpmpi-run"), "true")
        self.assertEqual(refused.returncode, 125)
        self.assertIn("without ':'", refused.stderr)


class Process(unittest.TestCase):
    def test_arguments_status_and_signals_pass(self) -> None:
        self.assertEqual(run(RUN, "printf", "[%s]", "--bind", "a b", "").stdout, "[--bind][a b][]")
        self.assertEqual(run(RUN, "sh", "-c", "exit 42").returncode, 42)
        self.assertEqual(run(RUN, "sh", "-c", "kill $$").returncode, -signal.SIGTERM)
        first, second = run("sh", "-c", 'echo $$; exec "$0" sh -c "echo \\$\\$"', RUN).stdout.split()
        self.assertEqual(first, second)

    def test_an_ignored_signal_stays_ignored(self) -> None:
        script = 'trap "" HUP; exec "$0" sh -c "kill -HUP \\$\\$; echo alive"'
        self.assertIn("alive", run("sh", "-c", script, RUN).stdout)

    def test_its_own_failures(self) -> None:
        shutil.copy(RUN, "app")
        for arguments, status, text in (
            ([], 125, "no program"),
            (["-n", "4", "true"], 125, "go before gpmpi-run"),
            (["app"], 127, "write ./app"),
            (["/"], 126, "cannot run /"),
        ):
            done = run(RUN, *arguments)
            self.assertEqual(done.returncode, status)
            self.assertIn(text, done.stderr)

    def test_help_and_version(self) -> None:
        self.assertIn("--bind", run(RUN, "--help").stdout)
        self.assertRegex(run(RUN, "--version").stdout, r"^gpmpi-run \d+\.\d+\.\d+ \(")


class Bind(unittest.TestCase):
    def test_gives_one_gpu_of_this_machine(self) -> None:
        done = run(RUN, "--bind", "printenv", "CUDA_VISIBLE_DEVICES", SLURM_LOCALID="1")
        self.assertEqual(done.stderr, "")
        self.assertRegex(done.stdout, r"^[^,\s]+\n$")

    @stand_in_only
    def test_ranks_share_out_the_visible_gpus(self) -> None:
        command = [*MPIEXEC, "-n", "3", RUN, "--bind", "printenv", "CUDA_VISIBLE_DEVICES"]
        done = run(*command, EMU_DEVICES="4", CUDA_VISIBLE_DEVICES="3,1")
        self.assertEqual(sorted(done.stdout.split()), ["1", "3", "3"])

    @stand_in_only
    def test_follows_the_cores(self) -> None:
        if not {0, 1} <= os.sched_getaffinity(0):
            self.skipTest("needs CPUs 0 and 1")
        machine = {"HWLOC_XMLFILE": str(SOURCE / "test/data/two_sockets.xml")}
        machine.update(HWLOC_THISSYSTEM="1", EMU_DEVICES="8", SLURM_LOCALID="0")
        machine.update(SLURM_STEP_TASKS_PER_NODE="1", SLURM_NODEID="0", SLURM_JOB_ID=str(os.getpid()))
        for cpu, gpu in ("0", "0\n"), ("1", "4\n"):
            command = ["taskset", "-c", cpu, RUN, "--bind", "printenv", "CUDA_VISIBLE_DEVICES"]
            self.assertEqual(run(*command, **machine).stdout, gpu)

    @stand_in_only
    def test_ranks_on_one_core_use_every_gpu(self) -> None:
        """Through the real launcher, and under a shell that is not the same for any two ranks."""
        if 0 not in os.sched_getaffinity(0):
            self.skipTest("needs CPU 0")
        script = 'taskset -c 0 "$0" --bind printenv CUDA_VISIBLE_DEVICES; true'
        machine = {"HWLOC_XMLFILE": str(SOURCE / "test/data/epyc.xml"), "HWLOC_THISSYSTEM": "1"}
        for ranks, gpus in (4, "0123"), (2, "03"):
            command = ["env", *(f"{name}={value}" for name, value in machine.items()), "sh", "-c", script, RUN]
            done = run(*MPIEXEC, "-n", str(ranks), *command, EMU_DEVICES="4")
            self.assertEqual("".join(sorted(done.stdout.split())), gpus, done.stderr)
            self.assertNotIn("warning", done.stderr)

    @stand_in_only
    def test_says_when_it_has_no_effect(self) -> None:
        for variables, text in (
            ({"SLURM_LOCALID": ""}, "no launcher"),
            ({"SLURM_LOCALID": "-1"}, "is not a rank"),
            ({"SLURM_LOCALID": "0", "EMU_DEVICES": "0"}, "CUDA_ERROR_NO_DEVICE"),
        ):
            done = run(RUN, "--bind", "echo", "ran", **variables)
            self.assertEqual(done.stdout, "ran\n")
            self.assertIn(text, done.stderr)


main()
