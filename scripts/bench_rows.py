"""Reads the CSV files of gpmpi-bench, for bench-summary and plot-bench."""

from __future__ import annotations

import csv
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

# What tables and plots call the point-to-point rows, by scenario and call.
MESSAGE_NAMES = {
    ("ping-pong", "send+recv"): "ping-pong",
    ("halo", "irecv+isend+waitall"): "halo",
    ("halo", "startall+waitall"): "persistent halo",
    ("halo-compute", "irecv+isend+waitall"): "halo after a kernel",
}


class Case(NamedTuple):
    """What was asked of a library. Rows with one case can be compared."""

    gpu: str
    ranks: int
    scenario: str
    memory: str
    call: str
    type: str
    op: str
    bytes: int


@dataclass(frozen=True)
class Row:
    """One measurement; a time that does not apply is NaN."""

    case: Case
    series: str
    is_gpmpi: bool
    is_library: bool  # the MPI library's own call on the same buffers
    is_default: bool  # gpmpi was not held to a backend
    route: str
    time_us: float
    floor_us: float
    baseline_us: float
    wrong: bool
    setup: str


def series_of(fields: dict[str, str]) -> str:
    if fields["method"] == "hand":
        return f"hand staging on {fields['mpi']}"
    if fields["method"] == "library":
        return f"{fields['mpi']} alone"
    if fields["method"] == "nccl":
        return "NCCL"
    return fields["label"] + ("" if fields["backend"] == "auto" else f" ({fields['backend']})")


def parse(fields: dict[str, str]) -> Row:
    case = Case(
        fields["gpu"],
        int(fields["ranks"]),
        fields["scenario"],
        fields["memory"],
        fields["call"],
        fields["type"],
        fields["op"],
        int(fields["bytes"] or 0),
    )
    setup = [fields["mpi"]]
    if fields["gpmpi"]:
        setup.append(f"gpmpi {fields['gpmpi']}")
    if fields["gpu"]:
        setup += [fields["gpu"], f"driver {fields['driver']}"]
    return Row(
        case=case,
        series=series_of(fields),
        is_gpmpi=bool(fields["gpmpi"]) and fields["method"] == "mpi",
        is_library=fields["method"] == "library",
        is_default=fields["backend"] == "auto",
        route="/".join(filter(None, (fields["route"], fields["reason"]))),
        time_us=float(fields["time_us"] or math.nan),
        floor_us=float(fields["floor_us"] or math.nan),
        baseline_us=float(fields["baseline_us"] or math.nan),
        wrong=fields["check"] == "wrong",
        setup=", ".join(setup),
    )


def read(path: Path) -> list[Row]:
    program = Path(sys.argv[0]).name
    try:
        with path.open(newline="", encoding="utf-8") as file:
            return [parse(fields) for fields in csv.DictReader(file, restval="?")]
    except OSError as error:
        sys.exit(f"{program}: cannot read {path}: {error.strerror}")
    except (KeyError, ValueError, csv.Error) as error:
        sys.exit(f"{program}: {path} is not CSV from gpmpi-bench: {error}")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def merged(repeats: list[Row]) -> Row:
    return replace(
        repeats[0],
        time_us=statistics.median(row.time_us for row in repeats),
        floor_us=statistics.median(row.floor_us for row in repeats),
        baseline_us=statistics.median(row.baseline_us for row in repeats),
        wrong=any(row.wrong for row in repeats),
    )


def load(paths: Iterable[Path]) -> list[Row]:
    """The rows of all files. Where several measure the same thing, their median stands for them."""
    rows = [row for path in paths for row in read(path)]
    repeats = grouped(rows, lambda row: (row.case, row.series, row.route, row.setup))
    return [merged(group) for group in repeats.values()]


def call_text(case: Case) -> str:
    return MESSAGE_NAMES.get((case.scenario, case.call), case.call)


def size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size > 0 and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size:,} B"
