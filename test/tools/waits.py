"""Where the report puts the time that waits.c loses. The argument is the backend that must serve it.

Nothing here depends on speed: a row that has waited out a delay need only show a tenth of it.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
import unittest
from pathlib import Path
from typing import Any

from support import BUILD, main, run, stand_in_only

BACKEND = sys.argv.pop(1)
LEAST_NS = 20_000_000


def report_of(case: str, *second_rank: str, **variables: str) -> Any:
    rank = ["-n", "1", "env", "LD_PRELOAD=" + os.environ["TEST_PRELOAD"], "GPMPI_REPORT=report.json"]
    program = [str(BUILD / "test/tools/waits"), case]
    if BACKEND == "native":  # only between hosts are a receive and its request the library's
        second_rank += ("NCCL_HOSTID=other",)
    command = [*rank, *program, ":", *rank, *second_rank, *program]
    done = run(*shlex.split(os.environ["TEST_MPIEXEC"]), *command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(Path("report.json").read_text(encoding="utf-8"))


class Waits(unittest.TestCase):
    def row(self, report: Any, call: str, form: str, size: int, backend: str = "") -> Any:
        (row,) = (r for r in report["calls"] if (r["call"], r["form"], r["size_from"]) == (call, form, size))
        self.assertEqual(row["backend"], backend or BACKEND, row)
        return row

    def test_a_wait_counts_towards_what_it_completes(self) -> None:
        report = report_of("late-peer")
        receives = [self.row(report, "recv", "nonblocking", size) for size in (64, 256, 4096, 16384)]
        receives.append(self.row(report, "recv", "persistent", 1024))
        sums = [
            self.row(report, "allreduce", "nonblocking", 64, "staged" if BACKEND == "native" else ""),
            self.row(report, "allreduce", "nonblocking", 0, "host"),
        ]
        for row in receives + sums:
            self.assertGreater(row["wait_time_ns"], LEAST_NS, row)
        for row in receives:
            self.assertEqual(row["max_rank_total_time_ns"], row["time_ns"] + row["wait_time_ns"], row)
            self.assertEqual((row["count"], row["max_rank_time_ns"]), (1, row["time_ns"]), row)
        self.assertEqual(receives[2]["wait_time_ns"], receives[3]["wait_time_ns"])
        self.assertEqual({row["wait_time_ns"] for row in report["calls"] if row["form"] == "blocking"}, {0})
        self.assertLess(sum(row["stream_time_ns"] for row in receives), sum(row["wait_time_ns"] for row in receives) / 2)
        order = [(row["backend"] == "host", -row["max_rank_total_time_ns"]) for row in report["calls"]]
        self.assertEqual(order, sorted(order))

    @unittest.skipIf(BACKEND == "native", "the stand-in for a CUDA-aware MPI has no MPI_Rget")
    def test_a_wait_counts_towards_a_one_sided_call(self) -> None:
        (row,) = (r for r in report_of("get", GPMPI_BACKEND=BACKEND)["calls"] if r["call"] == "get")
        self.assertEqual(row["count"], 2, row)
        self.assertEqual(row["backend"], BACKEND, row)
        self.assertGreater(row["wait_time_ns"], 0, row)

    def test_the_default_stream_has_its_share_and_its_cure(self) -> None:
        report = report_of("busy-stream", GPMPI_BACKEND=BACKEND)
        for call, form, size in ("allreduce", "blocking", 4096), ("send", "nonblocking", 65536), ("recv", "blocking", 65536):
            row = self.row(report, call, form, size)
            if call != "recv":  # whose sender may be the later of the two
                self.assertGreater(row["stream_time_ns"], LEAST_NS * row["ranks"], row)
            self.assertLessEqual(row["stream_time_ns"], row["time_ns"] + row["wait_time_ns"], row)
        (advice,) = (each for each in report["advice"] if each["name"] == "default-stream")
        self.assertEqual(advice["time_ns"], sum(row["stream_time_ns"] for row in report["calls"]))
        self.assertIn("GPMPI_SYNC=none", advice["cure"])
        cured = report_of("busy-stream", GPMPI_BACKEND=BACKEND, GPMPI_SYNC="none")
        self.assertEqual({row["stream_time_ns"] for row in cured["calls"]}, {0})

    @stand_in_only
    @unittest.skipUnless(BACKEND == "direct", "one backend is enough")
    def test_mps_is_advised_only_for_a_shared_gpu_without_it(self) -> None:
        for report, ranks in (
            (report_of("busy-stream"), 2),
            (report_of("busy-stream", EMU_MPS="1"), 0),
            (report_of("busy-stream", "TEST_DEVICE=1", EMU_DEVICES="2", CUDA_VISIBLE_DEVICES="0,1"), 0),
        ):
            self.assertEqual(report["ranks_without_mps"], ranks)
            self.assertEqual([each["name"] for each in report["advice"]].count("mps"), ranks // 2)


main()
