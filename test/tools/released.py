"""Holds the build to what each release offered, as test/data/release-*/ records it."""

from __future__ import annotations

import ctypes
import json
import os
import re
import shlex
import unittest
from collections.abc import Iterator
from pathlib import Path

from support import BUILD, INFO, RUN, SOURCE, main, run

RELEASES = sorted(SOURCE.glob("test/data/release-*"))
LIBRARY = os.environ["TEST_LIBRARY"]
BENCH = str(BUILD / "src/tools/bench/gpmpi-bench")
TOOLS = {"gpmpi-run": RUN, "gpmpi-info": INFO, "gpmpi-bench": BENCH}


def read_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def launch(ranks: int, *command: str, **variables: str):
    mpiexec = shlex.split(os.environ["TEST_MPIEXEC"])
    variables["LD_PRELOAD"] = os.environ["TEST_PRELOAD"]
    assignments = (f"{name}={value}" for name, value in variables.items())
    return run(*mpiexec, "-n", str(ranks), "env", *assignments, *command)


def exports(library: str) -> set[str]:
    """A symbol with a version is NAME@VERSION, whether or not that is its default version."""
    lines = run("nm", "-D", "--defined-only", library).stdout.splitlines()
    return {line.split()[-1].replace("@@", "@") for line in lines}


def fields(value, path: str = "") -> Iterator[tuple[str, str]]:
    """The path and type of everything in a JSON value. The items of a list share a path."""
    yield path, type(value).__name__
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(item, f"{path}/{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")


class Released(unittest.TestCase):
    def setUp(self) -> None:
        self.assertTrue(RELEASES, "test/data records no release")

    def recorded(self, name: str) -> list[str]:
        lines = [line for release in RELEASES for line in read_lines(release / name)]
        self.assertTrue(lines, f"nothing is recorded in {name}")
        return list(dict.fromkeys(lines))

    def assert_kept(self, released, current) -> None:
        self.assertEqual(sorted(set(released) - set(current)), [], "these are gone")

    def output_of(self, done) -> str:
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def test_symbols(self) -> None:
        """A program can have called only those MPI functions that its MPI library has."""
        paths = re.findall(r"libmpi\S* => (\S+)", run("ldd", LIBRARY).stdout)
        offered = {symbol.split("@")[0] for path in paths for symbol in exports(path)}
        self.assertIn("MPI_Allreduce", offered)
        names = self.recorded("symbols")
        mpi = [name for name in names if name.startswith("MPI_") and name in offered]
        own = [name for name in names if not name.startswith("MPI_")]
        self.assert_kept([*own, *mpi, *(f"P{name}" for name in mpi)], exports(LIBRARY))

    def test_backends(self) -> None:
        backend_name = ctypes.CDLL(LIBRARY).gpmpi_backend_name
        backend_name.restype = ctypes.c_char_p
        for value, name in map(str.split, self.recorded("backends")):
            self.assertEqual(backend_name(int(value)), name.encode())

    def test_commands(self) -> None:
        for line in self.recorded("commands"):
            with self.subTest(line):
                tool, *arguments = shlex.split(line)
                self.output_of(run(TOOLS[tool], *arguments))

    def test_bench_choices(self) -> None:
        """The record is of a build for MPICH. The other ABIs lack MPICH's own type."""
        absent = set() if os.environ["TEST_FLAVOR"] == "mpich" else {"c_float16"}
        for flag, *recorded in map(str.split, self.recorded("bench-choices")):
            with self.subTest(flag):
                names = set(recorded) - absent
                refusal = launch(1, BENCH, flag, "?").stderr
                self.assert_kept(names, re.findall(r"[\w-]+", refusal.partition("one of:")[2]))

    def test_bench_columns(self) -> None:
        arguments = "--calls bcast --sizes 64 --memory host --budget-ms 0 --csv rows.csv"
        self.output_of(launch(1, BENCH, *arguments.split()))
        self.assert_kept(self.recorded("bench-columns"), read_lines(Path("rows.csv"))[0].split(","))

    def test_settings(self) -> None:
        Path("some.rules").write_text("all:0-inf:staged\n", encoding="utf-8")
        known = re.findall(r"^(GPMPI_\w+)=", run(INFO, "--settings").stdout, re.MULTILINE)
        for line in self.recorded("settings"):
            with self.subTest(line):
                name, _, value = line.partition("=")
                self.assertIn(name, known)
                self.output_of(run(INFO, "--settings", **{name: value}))

    def test_reasons(self) -> None:
        listed = re.findall(r"^\S+", self.output_of(run(INFO, "--reasons")), re.MULTILINE)
        self.assert_kept(self.recorded("reasons"), listed)

    def test_rules_file(self) -> None:
        for release in RELEASES:
            rules = str(release / "tuning.rules")
            for route, *call in map(str.split, read_lines(release / "tuning.routes")):
                with self.subTest(release=release.name, call=call):
                    text = self.output_of(run(INFO, "--explain", *call, GPMPI_TUNE_FILE=rules))
                    words = re.findall(r"^(?:backend|reason) +([a-z-]+)", text, re.MULTILINE)
                    self.assertEqual("/".join(words), route)

    def test_report(self) -> None:
        """The recorded reports come from the same job. Its calls take one route on any machine."""
        job = [str(BUILD / "test/mpi/sum"), "--bytes=64", "--route=staged/setting"]
        self.output_of(launch(2, *job, GPMPI_BACKEND="staged", GPMPI_REPORT="report.json"))
        current = json.loads(Path("report.json").read_text(encoding="utf-8"))
        (row,) = (row for row in current["calls"] if row["backend"] == "staged")
        for release in RELEASES:
            released = json.loads((release / "report.json").read_text(encoding="utf-8"))
            self.assert_kept(fields(released), fields(current))
            for field in "format_version", "ranks", "ranks_counted", "settings":
                self.assertEqual(current[field], released[field], field)
            (old,) = (row for row in released["calls"] if row["backend"] == "staged")
            for field in old.keys() - {"time_ns", "max_rank_time_ns", "meaning", "cure"}:
                self.assertEqual(row[field], old[field], field)


main()
