"""gpmpi-run --mps, with the mock in mock/. The job tools/mps-gpu has the real daemon."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

from support import RUN, SOURCE, main, run

MPIEXEC = shlex.split(os.environ["TEST_MPIEXEC"])
# What a CUDA client needs: a daemon that is listening, in the folder that the variable names.
CLIENT = 'test -S "$CUDA_MPS_PIPE_DIRECTORY/control" && echo "$CUDA_MPS_PIPE_DIRECTORY"'


class Mps(unittest.TestCase):
    def setUp(self) -> None:
        self.tmpdir = Path(tempfile.mkdtemp(dir="/tmp"))  # a socket's path must be short
        self.addCleanup(shutil.rmtree, self.tmpdir)
        self.log = self.tmpdir / "log"
        self.log.touch()
        os.environ.pop("CUDA_MPS_PIPE_DIRECTORY", None)
        os.environ.pop("CUDA_MPS_LOG_DIRECTORY", None)
        path = f"{SOURCE}/test/tools/mock:{os.environ['PATH']}"
        self.env = {"PATH": path, "TMPDIR": str(self.tmpdir), "MOCK_MPS_LOG": str(self.log)}

    def job(self, ranks: int, script: str, **variables: str) -> subprocess.CompletedProcess[str]:
        launcher = [*MPIEXEC, "-n", str(ranks)] if ranks else []
        return run(*launcher, RUN, "--mps", "sh", "-c", script, **{**self.env, **variables})

    def rank(self, job: int) -> tuple[subprocess.Popen[str], str]:
        """Starts a rank of a Slurm job, which runs until its input closes. Returns its daemon's folder too."""
        env = {**os.environ, **self.env, "SLURM_LOCALID": "0", "SLURM_JOB_ID": str(job)}
        command = [RUN, "--mps", "sh", "-c", f"exec 3>&- 4>&- 5>&-; {CLIENT}; exec cat"]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
        self.addCleanup(process.communicate)
        assert process.stdout
        return process, process.stdout.readline().strip()

    def entries(self) -> list[Any]:
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def assert_ends(self, *events: str) -> None:
        """No file and no daemon may be left."""
        deadline = time.monotonic() + 40
        while list(self.tmpdir.glob("gpmpi-mps-*")) and time.monotonic() < deadline:
            time.sleep(0.02)
        self.assertEqual(list(self.tmpdir.glob("gpmpi-mps-*")), [])
        self.assertEqual([entry["event"] for entry in self.entries()], list(events))
        for entry in self.entries():
            self.assertFalse(Path(f"/proc/{entry['pid']}").exists())

    def all_arrive(self, ranks: int) -> str:
        """A script that waits for the other ranks, as MPI_Init does."""
        folder = self.tmpdir / "arrived"
        folder.mkdir()
        return f"touch {folder}/$$; until [ $(ls {folder} | wc -l) = {ranks} ]; do sleep 0.05; done"

    def test_the_ranks_share_one_daemon_that_is_ready(self) -> None:
        done = self.job(3, f"{CLIENT}; {self.all_arrive(3)}", MOCK_MPS_FAULT="slow")
        folders = done.stdout.split()
        self.assertEqual((done.returncode, len(folders), len(set(folders))), (0, 3, 1), done.stderr)
        self.assertEqual(Path(folders[0]).parent, self.tmpdir)
        self.assert_ends("start", "quit")

    def test_it_ends_when_the_launcher_kills_the_job(self) -> None:
        script = f"{self.all_arrive(2)}; mkdir {self.tmpdir}/first 2>&- && kill -SEGV $$"
        self.assertNotEqual(self.job(2, script).returncode, 0)
        self.assert_ends("start", "quit")

    def test_it_outlasts_the_rank_that_started_it(self) -> None:
        (first, folder), (last, same) = self.rank(1), self.rank(1)
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
        late, still = self.rank(1)
        self.assertEqual((same, still), (folder, folder))
        self.assertEqual(Path(folder).stat().st_mode & 0o777, 0o700)
        last.kill()
        late.kill()
        self.assert_ends("start", "quit")

    def test_jobs_have_daemons_of_their_own(self) -> None:
        (one, folder), (other, another) = self.rank(1), self.rank(2)
        self.assertTrue(folder and another and folder != another)
        one.kill()
        other.kill()
        self.assert_ends("start", "start", "quit", "quit")

    def test_a_rank_that_comes_after_the_last_has_ended_gets_a_daemon(self) -> None:
        for _ in range(2):
            self.assertTrue(self.job(0, CLIENT, SLURM_LOCALID="0").stdout)
        self.assert_ends("start", "quit", "start", "quit")

    def test_a_child_that_the_job_leaves_does_not_keep_it(self) -> None:
        child = int(self.job(0, "sleep 80 >&- 2>&- & echo $!").stdout)
        self.addCleanup(os.kill, child, signal.SIGKILL)
        self.assert_ends("start", "quit")

    def test_a_daemon_that_does_not_quit_is_killed(self) -> None:
        self.assertEqual(self.job(0, "exit 7", MOCK_MPS_FAULT="stuck").returncode, 7)
        self.assert_ends("start")

    def test_the_daemon_is_not_confined_like_its_rank(self) -> None:
        cpus = os.sched_getaffinity(0)
        command = ["taskset", "-c", str(min(cpus)), RUN, "--mps", "printenv", "CUDA_VISIBLE_DEVICES", "QUDA_ENABLE_MPS"]
        done = run(*command, CUDA_VISIBLE_DEVICES="3", LD_PRELOAD="libm.so.6", **self.env)
        self.assertEqual(done.stdout.split(), ["3", "1"])
        self.assert_ends("start", "quit")
        daemon = self.entries()[0]
        self.assertFalse({"CUDA_VISIBLE_DEVICES", "LD_PRELOAD"} & set(daemon["env"]))
        self.assertGreaterEqual(daemon["cpus"], len(cpus))

    def test_logs_stay_where_the_user_wants_them(self) -> None:
        self.job(0, "true", CUDA_MPS_LOG_DIRECTORY=str(self.tmpdir))
        self.assert_ends("start", "quit")
        self.assertTrue((self.tmpdir / "control.log").exists())

    def test_a_failure_is_told_once_and_the_job_runs(self) -> None:
        script = f'echo "[$CUDA_MPS_PIPE_DIRECTORY]"; {self.all_arrive(2)}'
        done = self.job(2, script, MOCK_MPS_FAULT="start")
        self.assertEqual(done.stdout.split(), ["[]", "[]"])
        self.assertEqual(done.stderr.count('--mps has no effect: nvidia-cuda-mps-control failed: "no GPU for MPS"'), 1)
        self.assert_ends("failure")

    def test_says_when_it_has_no_effect(self) -> None:
        for variables, text in (
            ({"PATH": str(self.tmpdir)}, "cannot run nvidia-cuda-mps-control"),
            ({"TMPDIR": str(self.tmpdir / "missing")}, "set TMPDIR to a local folder"),
            ({"CUDA_MPS_PIPE_DIRECTORY": str(self.tmpdir)}, "already names a daemon"),
        ):
            done = run(RUN, "--mps", "/bin/sh", "-c", 'echo "[$CUDA_MPS_PIPE_DIRECTORY]"', **{**self.env, **variables})
            self.assertEqual(done.stdout, f"[{variables.get('CUDA_MPS_PIPE_DIRECTORY', '')}]\n")
            self.assertIn(text, done.stderr)
        self.assert_ends()


main()
