"""The report, merged over ranks, and the NVTX events, for the known calls of calls.c."""

from __future__ import annotations

import json
import os
import shlex
import unittest
from pathlib import Path
from typing import Any

from support import BUILD, main, run, stand_in_only

CALLS = str(BUILD / "test/tools/calls")
PROFILER = BUILD / "test/tools/.libs/profiler.so"


class Report(unittest.TestCase):
    def launch(self, *settings: str) -> str:
        """Runs one rank for each setting, and returns what they print."""
        preload = "LD_PRELOAD=" + os.environ["TEST_PRELOAD_PLAIN"]
        words = [w for each in settings for w in (":", "-n", "1", "env", preload, each, CALLS)]
        done = run(*shlex.split(os.environ["TEST_MPIEXEC"]), *words[1:])
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout + done.stderr

    def broadcasts(self, report: Any) -> list[int]:
        (row,) = (row for row in report["calls"] if row["backend"] == "direct")
        self.assertLess(row["max_rank_time_ns"], row["time_ns"])
        self.assertGreaterEqual(row["max_rank_time_ns"] * row["ranks"], row["time_ns"])
        return [row[field] for field in ("size_from", "size_to", "ranks", "count", "bytes")]

    def test_ranks_are_merged(self) -> None:
        name = 'é "1".json'
        self.assertNotIn("gpmpi", self.launch(*[f"GPMPI_REPORT={name}"] * 3))
        report = json.loads(Path(name).read_text(encoding="utf-8"))
        self.assertEqual(report["settings"]["GPMPI_REPORT"], name)
        self.assertEqual(self.broadcasts(report), [64, 256, 3, 6, 600])

        # The last rank's alone, and more rows than one reduction merges.
        staged = [row for row in report["calls"] if row["backend"] == "staged"]
        self.assertEqual(len({(r["call"], r["form"], r["bytes"]) for r in staged}), len(staged))
        self.assertEqual(len(staged), len({row["call"] for row in staged}) * 3 * 3)
        self.assertGreater(len(staged), 128)
        for row in staged:
            self.assertEqual((row["ranks"], row["count"], row["bytes"]), (1, 1, row["size_from"]))

    def test_the_lowest_rank_that_asked_writes_it(self) -> None:
        output = self.launch("GPMPI_REPORT=0", "GPMPI_REPORT=second.json", "GPMPI_REPORT=1")
        self.assertNotIn("gpmpi", output)
        report = json.loads(Path("second.json").read_text(encoding="utf-8"))
        self.assertEqual((report["ranks"], report["ranks_counted"]), (3, 2))
        self.assertEqual(self.broadcasts(report), [64, 256, 2, 5, 500])

    def test_an_unwritable_file_gives_one_table(self) -> None:
        output = self.launch(*["GPMPI_REPORT=missing/report.json"] * 2)
        self.assertEqual(output.count("cannot write the report"), 1)
        self.assertRegex(output, r"MPI_Bcast +64-256 +3 +300 B .* direct +shared-gpu")

    @stand_in_only
    def test_native_calls_and_a_veto(self) -> None:
        preload = f"LD_PRELOAD={os.environ['TEST_PRELOAD']}:{BUILD}/test/emu/lib/aware_mpi.so"
        steps = [str(BUILD / "test/mpi/routes/steps"), "--steps=bcast:256=native/trial-failed"]
        ranks = [(":", "-n", "1", "env", preload, f"TEST_DEVICE={n}", *steps) for n in (0, 1)]
        words = [*shlex.split(os.environ["TEST_MPIEXEC"]), *[w for r in ranks for w in r][1:]]
        faults = {"EMU_DEVICES": "2", "EMU_LINK_BROKEN": "all", "EMU_NCCL_WRONG": "1"}
        done = run(*words, GPMPI_REPORT="native.json", **faults)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        (row,) = json.loads(Path("native.json").read_text(encoding="utf-8"))["calls"]
        found = [row[field] for field in ("backend", "reason", "count")]
        self.assertEqual(found, ["native", "trial-failed", 2])

    def test_a_profiler_sees_each_call_and_route(self) -> None:
        if b"InitializeInjectionNvtx2" not in PROFILER.read_bytes():
            self.skipTest("needs a build with NVTX's headers")
        output = self.launch(f"NVTX_INJECTION64_PATH={PROFILER}")
        first = "domain gpmpi\npush MPI_Bcast\nmark MPI_Bcast: direct (shared-gpu) 100\npop\n"
        self.assertIn(first, output)
        self.assertEqual(output.count("push "), output.count("pop\n"))


main()
