"""Tests of gpmpi-bench and its scripts. test/run starts it with the names of classes to run."""

from __future__ import annotations

import csv
import math
import os
import re
import shlex
import subprocess
import sys
import unittest
import unittest.mock
from pathlib import Path

BUILD, SOURCE, SCRATCH = (Path(os.environ[f"TEST_{x}"]) for x in ("BUILD", "SOURCE", "SCRATCH"))
BENCH = BUILD / "src/tools/bench/gpmpi-bench"
PLAIN = BUILD / "src/tools/bench/gpmpi-bench-plain"
MPIEXEC = shlex.split(os.environ["TEST_MPIEXEC"])
SPOILER = str(BUILD / "test/bench/.libs/spoil.so")
COLLECTIVES = 22
# The route of device messages between ranks that share a GPU.
MESSAGE_ROUTE = "direct"
Row = dict[str, str]


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=SCRATCH, capture_output=True, text=True, check=False)


def bench(
    arguments: str, ranks: int = 2, gpmpi: bool = True, **variables: str
) -> subprocess.CompletedProcess[str]:
    preload = os.environ["TEST_PRELOAD" if gpmpi else "TEST_PRELOAD_PLAIN"]
    library, extra = os.environ["TEST_LIBRARY"], variables.get("LD_PRELOAD", "")
    variables["LD_PRELOAD"] = (
        preload.replace(library, f"{extra} {library}") if gpmpi else f"{preload} {extra}"
    )
    launch = [*MPIEXEC, "-n", ranks, "env", *(f"{k}={v}" for k, v in variables.items())]
    quick = ["--budget-ms", "0", "--min-iterations", "2"]
    return run(*launch, PLAIN, *quick, *shlex.split(arguments))


def read_csv(name: str) -> list[Row]:
    with (SCRATCH / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Case(unittest.TestCase):
    def rows(
        self, arguments: str, ranks: int = 2, gpmpi: bool = True, **variables: str
    ) -> list[Row]:
        """The rows of a run that must succeed."""
        done = bench(f"{arguments} --csv rows.csv", ranks, gpmpi, **variables)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return read_csv("rows.csv")

    def make_figures(self, *groups: str) -> None:
        options = ["--build", BUILD, "--mpiexec", shlex.join(MPIEXEC), "--ranks", 2, "--sizes", 64]
        done = run(SOURCE / "scripts/bench-figures", *options, *groups)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def assert_all(self, rows: list[Row], count: int, **fields: str) -> None:
        self.assertEqual(len(rows), count)
        for row in rows:
            self.assertEqual({name: row[name] for name in fields}, fields, row)


def floor_traffic(row: Row) -> float:
    """The traffic that the row's floor stands for, in units of the row's size."""
    copy_us = float(row["floor_us"]) - float(row["launch_us"])
    return copy_us * float(row["copy_gb_s"]) * 1e3 / int(row["bytes"])


class Usage(Case):
    def test_help_and_manual_name_the_same_options_and_scenarios(self) -> None:
        text = run(PLAIN, "--help").stdout
        manual = (SOURCE / "man/gpmpi-bench.1").read_text().replace("\\-", "-")
        options = manual[manual.index(".SH OPTIONS") : manual.index(".SH SCENARIOS")]
        self.assertEqual(
            set(re.findall(r"--[a-z-]+", text)), set(re.findall(r"--[a-z-]+", options))
        )
        scenarios = re.findall(r"^  ([a-z][a-z-]+) ", text, re.MULTILINE)
        self.assertIn("ping-pong", scenarios)
        for name in scenarios:
            self.assertRegex(manual, rf"\.TP\n\.BR? .*\b{name}\b")

    def test_version(self) -> None:
        self.assertRegex(run(BENCH, "--version").stdout, r"^gpmpi-bench \d+\.\d+\.\d+$")

    def test_bad_usage_is_explained_once(self) -> None:
        for arguments, message in {
            "--fast": "'--fast' is not an option",
            "allreduce": "'allreduce' is not an option",
            "--sizes": "'--sizes' needs a value",
            "--calls allreduce,,bcast": "--calls: '' is not one of: all, bcast,",
            "--sizes 64X": "--sizes: '64X' is not a size",
            "--sizes 2G": "--sizes: '2G' is not a size",
            "--sizes 1M:8": "--sizes: '1M:8' is not a size",
            "--sizes 8:64:1": "--sizes: '8:64:1' is not a size",
            "--rounds 0": "--rounds: '0' is not a whole number from 1",
            "--buffers 0": "--buffers: '0' is not a whole number from 1",
            "--memory host --calls reduce --ops maxloc": "the lists make no row",
            "--memory host --backends direct": "need gpmpi, which is not loaded",
            "--verify --methods hand": "takes none of --scenarios, --methods and --tune",
            "--verify --memory device,host": "'--verify' needs GPU memory",
            "--verify": "need gpmpi, which is not loaded",
            "--tune=rules --calls iallreduce": "takes blocking calls only",
        }.items():
            with self.subTest(arguments):
                done = bench(arguments, gpmpi=False)
                self.assertEqual((done.returncode, done.stderr.count(message)), (2, 1), done.stderr)

    def test_lists_as_people_type_them(self) -> None:
        rows = self.rows(
            "--memory Host --calls ' BCAST ,bcast' --sizes '8:32, 1 KiB,2kb,4K:64K:4,32,10'",
            gpmpi=False,
        )
        sizes = [int(row["bytes"]) for row in rows]
        self.assertEqual(sizes, [8, 16, 32, 1024, 2048, 4096, 16384, 65536, 8])

    def test_unwritable_csv(self) -> None:
        done = bench("--memory host --csv absent/rows.csv", gpmpi=False)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("cannot write absent/rows.csv", done.stderr)

    def test_no_gpu(self) -> None:
        done = bench("", gpmpi=False, CUDA_VISIBLE_DEVICES="")
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("CUDA finds no GPU", done.stderr)

    def test_csv_in_place_of_the_table(self) -> None:
        done = bench("--memory host --sizes 8 --csv - --label 'a, \"b\"'", gpmpi=False)
        self.assert_all(list(csv.DictReader(done.stdout.splitlines())), 3, label='a, "b"')
        self.assertNotIn("[1/3]", done.stderr)

    def test_progress(self) -> None:
        done = bench("--memory host --sizes 8 --progress", gpmpi=False)
        self.assertIn("[3/3] collective alltoall", done.stderr)
        self.assertNotIn("\033", done.stdout)


class Plain(Case):
    """Without gpmpi, so that the MPI library is the judge of the benchmark's expectations."""

    def test_every_collective(self) -> None:
        for ranks in (1, 2, 3):
            with self.subTest(ranks):
                rows = self.rows(
                    "--calls blocking,nonblocking --memory host --sizes 20000", ranks, False
                )
                self.assert_all(rows, 2 * COLLECTIVES - 1, check="ok", route="", gpu="")

    def test_every_op(self) -> None:
        types = (
            "int8_t,uint64_t,double,long_double,c_bool,byte,c_float_complex,short_int,double_int"
        )
        rows = self.rows(
            f"--calls scan --memory host --sizes 20000 --types {types} --ops all", 3, False
        )
        self.assert_all(rows, 10 + 10 + 4 + 4 + 3 + 3 + 2 + 2 + 2, check="ok")

    def test_floors(self) -> None:
        """The traffic of 4 ranks, in units of a rank's largest buffer."""
        expected = {"allreduce": 8, "alltoall": 8, "bcast": 4, "allgather": 5, "reduce": 5}
        expected |= {"reduce_scatter_block": 5, "gather": 2, "exscan": 6, "reduce_local": 12}
        rows = self.rows(
            f"--calls {','.join(expected)} --methods hand --sizes 256K",
            4,
            False,
            CUDA_VISIBLE_DEVICES="0",
        )
        self.assert_all(rows, len(expected), check="ok", bytes="262144")
        for row in rows:
            self.assertAlmostEqual(floor_traffic(row), expected[row["call"]], delta=0.02)

    def test_messages(self) -> None:
        for ranks in (2, 3, 5):
            with self.subTest(ranks):
                rows = self.rows(
                    "--scenarios ping-pong,halo --memory host --sizes 20000", ranks, False
                )
                self.assert_all(rows, 3, check="ok", bytes="20000", floor_us="")

    def test_floors_of_messages(self) -> None:
        """Each message is read once and written once: one in ping-pong, 4 x 6 in the halo."""
        arguments = "--scenarios ping-pong,halo --methods hand --sizes 256K"
        rows = self.rows(arguments, 4, False, CUDA_VISIBLE_DEVICES="0")
        self.assert_all(rows, 3, check="ok", bytes="262144")
        for row, expected in zip(rows, (2, 48, 48)):
            self.assertAlmostEqual(floor_traffic(row), expected, delta=0.05)

    def test_rounds_give_one_row_each(self) -> None:
        arguments = "--calls bcast --sizes 64,4K --memory host --methods mpi,hand --rounds 3"
        rows = self.rows(arguments, gpmpi=False)
        self.assert_all(rows, 4, iterations="6", check="ok")
        self.assertEqual([row["method"] for row in rows], 2 * ["mpi", "hand"])
        self.assertTrue(all(float(row["time_us"]) > 0 for row in rows), rows)

    def test_lost_face_is_caught(self) -> None:
        arguments = "--scenarios halo --memory host --sizes 64 --csv rows.csv"
        done = bench(arguments, gpmpi=False, SPOIL="lost-face", LD_PRELOAD=SPOILER)
        self.assertEqual(done.returncode, 1)
        self.assertEqual([row["check"] for row in read_csv("rows.csv")], ["wrong", "ok"])

    def test_wrong_results_are_caught(self) -> None:
        for way, call in (
            ("last-element", "allreduce"),
            ("idle", "allreduce"),
            ("stale", "allreduce"),
            ("wrong-block", "alltoall"),
        ):
            with self.subTest(way):
                arguments = f"--memory host --calls {call},bcast --sizes 64K --csv rows.csv"
                done = bench(arguments, gpmpi=False, SPOIL=way, LD_PRELOAD=SPOILER)
                self.assertEqual(done.returncode, 1)
                self.assertEqual([row["check"] for row in read_csv("rows.csv")], ["wrong", "ok"])
                self.assertIn("WRONG RESULT", done.stdout)
                self.assertIn(f"rank 1: {call} of 65536 bytes", done.stderr)


class Routes(Case):
    """All ranks on one GPU."""

    def setUp(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"

    def test_linked_program_reaches_gpmpi(self) -> None:
        done = run(*MPIEXEC, "-n", 2, BENCH, "--sizes", "64,4M", "--budget-ms", 0)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout.count("direct/shared-gpu"), 6, done.stdout)

    def test_every_call_on_direct(self) -> None:
        rows = self.rows("--calls blocking,nonblocking --sizes 20000 --backends direct", 3)
        self.assert_all(rows, 2 * COLLECTIVES - 1, check="ok", route="direct")

    def test_persistent_call(self) -> None:
        done = bench("--calls allreduce_init --sizes 64 --backends direct")
        if "is not one of" in done.stderr:
            self.skipTest("this MPI has no persistent collectives")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("direct/", done.stdout)

    def test_backends_and_memory(self) -> None:
        rows = self.rows(
            "--calls allreduce --sizes 64K --memory device,pool,vmm,managed --backends direct,staged"
        )
        self.assert_all(rows, 8, check="ok", reason="setting")
        self.assertEqual([row["route"] for row in rows], ["direct", "staged"] * 4)

    def test_memory_with_descriptors_is_mapped(self) -> None:
        rows = self.rows("--calls allreduce --sizes 64 --memory pool-fd,vmm-fd")
        self.assert_all(rows, 2, check="ok", route="direct", reason="shared-gpu")

    def test_hand_staging_bypasses_gpmpi(self) -> None:
        scenarios = "collective,ping-pong,halo"
        rows = self.rows(f"--scenarios {scenarios} --sizes 64K --memory all --methods hand")
        self.assert_all(rows, 8 * 6, check="ok", route="")

    def test_library_gets_no_gpu_memory_unless_it_is_cuda_aware(self) -> None:
        arguments = "--calls ibcast --sizes 64 --memory device,host --methods library"
        done = bench(f"{arguments} --csv rows.csv", GPMPI_MPI_CUDA_AWARE="0")
        self.assertEqual(done.stderr.count("skipped the library's own ibcast"), 1, done.stderr)
        self.assert_all(read_csv("rows.csv"), 1, check="ok", memory="host", route="")

    def test_backends_of_messages(self) -> None:
        rows = self.rows("--scenarios ping-pong,halo --sizes 64K --backends direct,staged")
        self.assertEqual([row["route"] for row in rows], ["direct", "staged"] * 3)

    def test_halo_by_puts(self) -> None:
        """Memory from the default pool cannot be in a window."""
        rows = self.rows("--scenarios halo-put --sizes 64,20000 --memory device,pool", 3)
        self.assert_all(rows, 2, check="ok", memory="device", route="direct", reason="shared-gpu")
        self.assertTrue(all(row["baseline_us"] for row in rows))

    def test_file(self) -> None:
        rows = self.rows("--scenarios file --sizes 64,1M", GPMPI_FILE_BUFFER="64K")
        self.assert_all(rows, 2, check="ok", route="staged", reason="file")
        self.assertTrue(all(float(row["baseline_us"]) > 0 for row in rows))
        self.assertEqual(list(SCRATCH.glob("gpmpi-bench-*")), [])

    def test_every_scenario(self) -> None:
        rows = self.rows("--scenarios all --calls allreduce --sizes 64 --buffers 4")
        routes = {(row["scenario"], row["route"]) for row in rows if row["route"]}
        direct = {
            (name, "direct") for name in ("collective", "compute", "cycle", "transpose", "vector")
        }
        messages = {(name, MESSAGE_ROUTE) for name in ("ping-pong", "halo", "halo-compute")}
        host = {("host-overhead", "host"), ("host-overhead-cuda", "host")}
        others = {("new-buffer", "staged"), ("halo-put", "direct"), ("file", "staged")}
        self.assertEqual(routes, direct | messages | host | others)
        self.assertEqual(
            {row["scenario"] for row in rows if row["check"] != "ok"}, {"init", "footprint"}
        )
        held = {row["memory"]: int(row["bytes"]) for row in rows if row["scenario"] == "footprint"}
        self.assertGreater(held["pinned"], 0)

    def test_tuned_rules_pick_the_fastest_backend_that_served(self) -> None:
        lists = "--calls allreduce,bcast --sizes 64:1M:128"
        timed = self.rows(f"{lists} --tune=rules")
        self.assert_all(timed, 2 * 3 * 4, check="ok")
        self.assertNotIn(":nccl", (SCRATCH / "rules").read_text())
        tuned = self.rows(lists, GPMPI_TUNE_FILE="rules")
        self.assert_all(tuned, 2 * 3, check="ok", reason="rule")
        for row in tuned:
            times = {
                t["backend"]: float(t["time_us"])
                for t in timed
                if (t["call"], t["bytes"], t["route"]) == (row["call"], row["bytes"], t["backend"])
            }
            self.assertLessEqual(times[row["route"]] * 0.949, min(times.values()))

    def test_figures_script(self) -> None:
        groups = ["ping-pong", "messages", "messages-hand", "shareable", "puts", "file"]
        self.make_figures("floor", *groups)
        self.assert_all(read_csv("figures/floor-2.csv"), 7, check="ok", route="direct")
        self.assert_all(read_csv("figures/messages.csv"), 8, check="ok", route=MESSAGE_ROUTE)
        self.assert_all(read_csv("figures/shareable.csv"), 4, check="ok", reason="shared-gpu")
        self.assert_all(read_csv("figures/puts.csv"), 1, check="ok", route="direct")
        self.assert_all(read_csv("figures/file.csv"), 1, check="ok", reason="file")
        done = run(SOURCE / "scripts/bench-summary", *SCRATCH.glob("figures/*.csv"))
        self.assertRegex(done.stdout, r"\d of 7 rows take at most")
        self.assertIn("| ping-pong 64 B |", done.stdout)
        self.assertIn("Over 8 rows the geometric mean", done.stdout)

    def test_figures_of_posed_gpus(self) -> None:
        self.make_figures("posed-gpus")
        self.assert_all(read_csv("figures/posed-gpus.csv"), 7, route="direct", reason="many-gpus")


class VerifyCase(Case):
    def verify(self, arguments: str, status: int = 0, **variables: str) -> dict[str, Row]:
        """The lines of the final table, by their first two words. It keeps the table's text too."""
        done = bench(f"--verify {arguments} --csv rows.csv", **variables)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        self.text = done.stdout[done.stdout.index("# verify") :]
        names = ("call", "small", "small-baseline", "large", "large-baseline", "result")
        lines = (line.split(None, 7) for line in self.text.splitlines() if line[0] != "#")
        next(lines)
        return {" ".join(words[:2]): dict(zip(names, words[2:])) for words in lines}

    def assert_times(self, line: Row, backend: str, method: str) -> None:
        """The line's times are those of the backend's rows, beside those of `method`."""
        for size, count in (("small", "64"), ("large", "65536")):
            times = {
                (row["method"], row["backend"]): float(row["time_us"])
                for row in read_csv("rows.csv")
                if (row["call"], row["bytes"]) == (line["call"], count)
            }
            baseline = line[f"{size}-baseline"]
            self.assertEqual(baseline.endswith("*"), method == "hand", line)
            self.assertAlmostEqual(float(line[size]), times["mpi", backend], delta=0.06)
            self.assertAlmostEqual(float(baseline.rstrip("*")), times[method, "auto"], delta=0.06)


class Verify(VerifyCase):
    """On an MPI library that is not CUDA-aware."""

    def setUp(self) -> None:
        os.environ["GPMPI_MPI_CUDA_AWARE"] = "0"

    def test_one_gpu(self) -> None:
        lines = self.verify("--sizes 64,64K", CUDA_VISIBLE_DEVICES="0")
        for group in ("blocking", "nonblocking", "messages"):
            self.assertRegex(lines[f"auto {group}"]["result"], "^ok: direct/.*, direct/")
            self.assertEqual(lines[f"direct {group}"]["result"], "ok")
            self.assertEqual(lines[f"staged {group}"]["result"], "ok")
            self.assertRegex(lines[f"native {group}"]["result"], "^not available: direct/")
        self.assertEqual(lines["nccl blocking"]["result"], "not available: direct/one-gpu")
        self.assertNotIn("nccl messages", lines)
        rows = read_csv("rows.csv")
        self.assert_all(rows, len(rows), check="ok")
        self.assertEqual("direct persistent" in lines, "bcast_init" in {r["call"] for r in rows})
        for text in ("with gpmpi 0.", "hosts: 1, GPUs: 1", "# GPMPI_MPI_CUDA_AWARE=0"):
            self.assertIn(text, self.text)
        self.assertTrue(self.text.endswith(f"# {len(rows)} rows checked, 0 wrong\n"))

    def test_two_gpus(self) -> None:
        if os.environ["TEST_DRIVER"] != "emu":
            self.skipTest("needs the stand-ins")
        lines = self.verify("--sizes 64,64K --calls alltoall,ibcast", EMU_DEVICES="2")
        self.assertRegex(self.text, r"hosts: 1, GPUs: 2, NCCL: 2\.\d+\.\d+\n")
        for backend in ("direct", "nccl", "staged"):
            self.assertEqual(lines[f"{backend} blocking"]["result"], "ok")
            self.assert_times(lines[f"{backend} blocking"], backend, "hand")
        self.assertRegex(lines["nccl nonblocking"]["result"], "^not available: .*/not-blocking")

    def test_failed_trial(self) -> None:
        if os.environ["TEST_DRIVER"] != "emu":
            self.skipTest("needs the stand-ins")
        arguments = "--sizes 64 --calls bcast --backends nccl,staged"
        lines = self.verify(arguments, 1, EMU_DEVICES="2", EMU_NCCL_WRONG="1")
        self.assertEqual(
            lines["nccl blocking"]["result"],
            "FAILED a trial: bcast of 64 bytes went by direct/trial-failed",
        )
        self.assertEqual(lines["staged blocking"]["result"], "ok")
        self.assertIn("0 wrong, 1 on another route after a failed trial\n", self.text)

    def test_wrong_bytes(self) -> None:
        arguments = "--calls bcast,ibcast --backends staged"
        lines = self.verify(arguments, 1, SPOIL="short", LD_PRELOAD=SPOILER)
        self.assertEqual(
            lines["staged blocking"]["result"], "WRONG: bcast of 64 bytes by staged/setting"
        )
        self.assertEqual(lines["staged nonblocking"]["result"], "ok")
        self.assertIn("checked, 2 wrong", self.text)
        self.assertEqual({row["bytes"] for row in read_csv("rows.csv")}, {"64", "4194304"})


class Aware(VerifyCase):
    """On the stand-in for a CUDA-aware MPI library, which aborts in MPI_Iallreduce."""

    def test_library_beside_gpmpi(self) -> None:
        calls = "--scenarios collective,ping-pong,halo --calls ialltoall,ibcast,alltoallv,allreduce"
        rows = self.rows(f"{calls} --sizes 64 --methods mpi,library")
        self.assert_all(rows[0::2], 7, check="ok", method="mpi")
        self.assert_all(rows[1::2], 7, check="ok", method="library", route="")

    def test_figures_of_posed_hosts(self) -> None:
        with unittest.mock.patch.dict(os.environ, LD_PRELOAD=os.environ["TEST_PRELOAD"]):
            self.make_figures("posed-hosts")
        self.assert_all(read_csv("figures/posed-hosts.csv")[0::2], 6, check="ok", route="native")
        done = run(SOURCE / "scripts/bench-summary", *SCRATCH.glob("figures/*.csv"))
        self.assertRegex(done.stdout, r"\d of 7 rows take at most 1.15 × the library's time")

    def test_verify(self) -> None:
        lines = self.verify("--sizes 64,64K")
        for group in ("blocking", "nonblocking", "messages"):
            self.assert_times(lines[f"native {group}"], "native", "library")
        # Within a host, a persistent receive may go through a host copy.
        self.assertRegex(lines["native messages"]["result"], "^ok($|, but .* such as startall)")
        self.assertEqual(
            lines["native nonblocking"]["result"],
            "ok, but 4 of 12 fell back, such as iallreduce to direct/mpi-limit",
        )


class Nccl(Case):
    def test_nccl_called_directly(self) -> None:
        calls = "bcast,reduce,allreduce,gather,scatter,allgather,alltoall,reduce_scatter_block,scan"
        arguments = [
            PLAIN,
            "--methods",
            "nccl",
            "--calls",
            calls,
            "--sizes",
            "20000",
            "--csv",
            "rows.csv",
            "--budget-ms",
            0,
        ]
        host_a, host_b = (["-n", 1, "env", f"NCCL_HOSTID={host}", *arguments] for host in "ab")
        done = run(*MPIEXEC, *host_a, ":", *host_b)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assert_all(read_csv("rows.csv"), 8, check="ok", method="nccl")


def write_rows(name: str, names: str, *rows: tuple[object, ...]) -> None:
    """A CSV file whose rows give the columns in `names`, and agree in the others."""
    same = {
        "label": "gpmpi",
        "gpmpi": "1.0.0",
        "method": "mpi",
        "check": "ok",
        "scenario": "collective",
        "call": "allreduce",
        "type": "float",
        "op": "sum",
        "memory": "device",
        "ranks": 4,
        "backend": "auto",
        "route": "",
        "reason": "",
        "floor_us": 10,
        "baseline_us": "",
        "gpu": "G",
        "driver": "D",
        "mpi": "M",
    }
    with (SCRATCH / name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["bytes", "time_us", *same])
        writer.writeheader()
        writer.writerows(same | dict(zip(names.split(), values)) for values in rows)


def write_example() -> None:
    """gpmpi is 2 and 8 times as fast as the best right peer, and misses its limit once."""
    write_rows(
        "example.csv",
        "label gpmpi method bytes time_us check",
        ("gpmpi", "1.0.0", "mpi", 64, 14.4, "ok"),
        ("gpmpi", "1.0.0", "mpi", 1024, 14.6, "ok"),
        ("gpmpi", "1.0.0", "hand", 64, 28.8, "ok"),
        ("gpmpi", "1.0.0", "hand", 1024, 500, "ok"),
        ("peer", "", "mpi", 64, 1, "wrong"),
        ("peer", "", "mpi", 1024, 116.8, "ok"),
    )


def write_messages() -> None:
    """With a floor of 10 us, the limit is 16.5 us for ping-pong and 26.5 us for the halo."""
    plain = "irecv+isend+waitall"
    write_rows(
        "messages.csv",
        "scenario call memory bytes time_us floor_us label gpmpi",
        ("ping-pong", "send+recv", "device", 64, 17, 10),
        ("ping-pong", "send+recv", "device", 64, 34, 10, "peer", ""),
        ("halo", plain, "device", 64, 26, 10),
        ("halo", plain, "device", 64, 208, 10, "peer", ""),
        ("halo", plain, "device", 64, 300, 10, "slow peer", ""),
        ("halo", "startall+waitall", "pool", 64, 27, 10),
        ("halo-compute", plain, "pool", 64, 100, ""),
        ("halo-compute", plain, "pool", 64, 50, "", "peer", ""),
    )


class Summary(Case):
    def test_tables(self) -> None:
        write_example()
        done = run(SOURCE / "scripts/bench-summary", "example.csv")
        self.assertEqual(done.returncode, 0, done.stderr)
        for text in (
            "1 of 2 rows take at most 1.15 × floor + 3 µs",
            "| allreduce 64 B | 14.4 | hand staging on M | 28.8 | 2.00 |",
            "| allreduce 1 KiB | 14.6 | peer | 116.8 | 8.00 |",
            f"the geometric mean is {math.sqrt(2 * 8):.2f}×",
            "| peer | 4 | device | allreduce 64 B |",
        ):
            self.assertIn(text, done.stdout)

    def test_messages(self) -> None:
        write_messages()
        done = run(SOURCE / "scripts/bench-summary", "messages.csv")
        self.assertEqual(done.returncode, 0, done.stderr)
        for text in (
            "| ping-pong 64 B |  | 17.0 | 10.0 | 16.5 | **no** | peer | 34.0 | 2.00 |",
            "| halo 64 B |  | 26.0 | 10.0 | 26.5 | yes | peer | 208.0 | 8.00 |",
            "| persistent halo 64 B |  | 27.0 | 10.0 | 26.5 | **no** | - | - | - |",
            "| halo after a kernel 64 B |  | 100.0 | - | - | - | peer | 50.0 | 0.50 |",
            "1 of 2 rows are within their limit.\nOver 2 rows the geometric mean is 4.00×",
            "1 of 3 rows are within their limit.\nOver 3 rows the geometric mean is 2.00×, "
            "and the least 0.50× (halo after a kernel 64 B, pool memory, 4 ranks).",
        ):
            self.assertIn(text, done.stdout)

    def test_another_slack(self) -> None:
        write_example()
        done = run(SOURCE / "scripts/bench-summary", "--slack=6", "example.csv")
        self.assertIn("2 of 2 rows take at most 1.15 × floor + 6 µs", done.stdout)

    def test_library_alone(self) -> None:
        rows = (64, 27.9, "mpi"), (64, 20, "library"), (128, 28.1, "mpi"), (128, 20, "library")
        write_rows("aware.csv", "bytes time_us method", *rows, (256, 1, "mpi"))
        done = run(SOURCE / "scripts/bench-summary", "aware.csv")
        self.assertIn("| allreduce 128 B |  | 28.1 | 20.0 | **no** |", done.stdout)
        self.assertIn("1 of 2 rows take at most 1.15 × the library's time + 5 µs", done.stdout)

    def test_two_builds_are_compared(self) -> None:
        write_rows("new.csv", "bytes time_us", (64, 10), (128, 20), (256, 30))
        write_rows("old.csv", "bytes time_us", (64, 80), (128, 10))
        done = run(SOURCE / "scripts/bench-summary", "new.csv", "--earlier", "old.csv")
        self.assertIn("| allreduce 64 B | device | 4 | 10.0 | 80.0 | 8.00 |", done.stdout)
        self.assertIn("Over 2 rows the geometric mean is 2.00×, and the least 0.50×", done.stdout)

    def test_other_files_are_refused(self) -> None:
        (SCRATCH / "other.csv").write_text("a,b\n1,2\n")
        for name, message in (
            ("other.csv", "is not CSV from gpmpi-bench"),
            ("absent", "cannot read"),
        ):
            done = run(SOURCE / "scripts/bench-summary", name)
            self.assertEqual((done.returncode, message in done.stderr), (1, True), done.stderr)


class Plot(Case):
    def test_every_series_is_drawn(self) -> None:
        write_example()
        done = run(
            sys.executable, SOURCE / "scripts/plot-bench", "example.csv", "--output", "plot.svg"
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        for series in ("gpmpi", "peer", "hand staging on M", "floor"):
            self.assertIn(f"<!-- {series} -->", (SCRATCH / "plot.svg").read_text())

    def test_halo(self) -> None:
        write_messages()
        done = run(sys.executable, SOURCE / "scripts/plot-bench", "messages.csv", "--scenario=halo")
        self.assertEqual(done.returncode, 0, done.stderr)
        for text in ("Halo, 4 ranks, G", "bytes a message", "gpmpi", "slow peer", "floor"):
            self.assertIn(f"<!-- {text} -->", (SCRATCH / "bench.svg").read_text())


def main() -> int:
    result = unittest.main(exit=False, verbosity=2).result
    for test, reason in result.skipped:
        print(f"SKIP {test.id()}: {reason}")
    failed = len(
        {getattr(test, "test_case", test).id() for test, _ in result.failures + result.errors}
    )
    skipped = len(result.skipped)
    print(f"{result.testsRun - failed - skipped} passed, {failed} failed, {skipped} skipped")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
