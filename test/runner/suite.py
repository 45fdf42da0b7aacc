"""Reads suite files into jobs."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

VARIABLE = re.compile(r"([A-Z][A-Za-z0-9_]*)(?:\[([a-z0-9,]*)\])?")
NEEDS = re.compile(
    r"gpu|emu|mpich|openmpi|nccl|fortran|built|no-sanitizer|gpus:\d+|(python|command):\S+"
)
CHOICES = {"preload": ("yes", "no"), "summary": ("yes", "no"), "exit": ("zero", "nonzero")}
# The values of the field `mpi`, and the mode that each gives test/emu/aware_mpi.
AWARE_MODES = {"aware": "works", "aware-ucc": "ucc", "aware-lies": "lies"}


class SetupError(Exception):
    """The tests cannot start; the message says what to put right."""


@dataclass(frozen=True)
class Variable:
    """NAME=VALUE or NAME[WHERE]=VALUE."""

    name: str
    where: str | None
    value: str

    def value_for(self, rank: int, driver: str) -> str | None:
        """None leaves the variable alone on that rank."""
        if self.where is None or self.where == driver:
            return self.value
        if self.where == "":
            values = self.value.split(",")
            return values[rank % len(values)]
        return self.value if str(rank) in self.where.split(",") else None


@dataclass
class Job:
    """One command. With no ranks it runs by itself, otherwise under mpiexec."""

    name: str
    command: list[str]
    ranks: int = 0
    variables: list[Variable] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    timeout: float = 120
    options: dict[str, str] = field(default_factory=dict)
    prints: list[re.Pattern[str]] = field(default_factory=list)
    never_prints: list[re.Pattern[str]] = field(default_factory=list)
    unit: bool = False


def set_field(job: Job, key: str, value: str) -> None:
    variable = VARIABLE.fullmatch(key)
    if variable:
        if not re.fullmatch(r"|gpu|emu|\d+(,\d+)*", variable[2] or ""):
            raise ValueError(f"{key}: the brackets take ranks, gpu, emu or nothing")
        job.variables.append(Variable(variable[1], variable[2], value))
    elif key == "needs":
        for need in value.split(","):
            if not NEEDS.fullmatch(need):
                raise ValueError(f"unknown need '{need}'")
            job.needs.append(need)
    elif key == "mpi" and value in AWARE_MODES:
        job.options[key] = value
        job.variables.append(Variable("EMU_AWARE_MPI", None, AWARE_MODES[value]))
        if value != "aware-lies":
            job.needs.append("emu")
    elif key == "tags":
        job.tags += value.split(",")
    elif key == "timeout":
        job.timeout = float(value)
    elif key == "prints":
        job.prints.append(re.compile(value, re.MULTILINE))
    elif key == "never-prints":
        job.never_prints.append(re.compile(value, re.MULTILINE))
    elif key in ("ranks", "backends") or value in CHOICES.get(key, ()):
        job.options[key] = value
    else:
        raise ValueError(f"bad field '{key}={value}'")


def expand(job: Job) -> list[Job]:
    """One job for each of the backends and each of the rank counts."""
    jobs = [job]
    if "backends" in job.options:
        jobs = [
            replace(
                job,
                name=f"{job.name}/{backend}",
                variables=[Variable("GPMPI_BACKEND", None, backend), *job.variables],
            )
            for backend in job.options["backends"].split(",")
        ]
    if "ranks" in job.options:
        counts = [int(count) for count in job.options["ranks"].split(",")]
        jobs = [replace(j, name=f"{j.name}/{n}", ranks=n) for j in jobs for n in counts]
    return jobs


def parse_line(suite: str, words: list[str]) -> list[Job]:
    if "--" not in words[1:-1]:
        raise ValueError("expected NAME [FIELD=VALUE...] -- PROGRAM [ARGUMENT...]")
    split = words.index("--")
    job = Job(f"{suite}/{words[0]}", words[split + 1 :])
    for word in words[1:split]:
        key, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f"expected FIELD=VALUE, not '{word}'")
        set_field(job, key, value)
    return expand(job)


def read_suite(path: Path) -> list[Job]:
    jobs: list[Job] = []
    pending = ""
    for number, line in enumerate([*path.read_text().splitlines(), ""], 1):
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        try:
            words = shlex.split(pending + line, comments=True)
            jobs += parse_line(path.stem, words) if words else []
        except (ValueError, re.error) as error:
            raise SetupError(f"{path}:{number}: {error}") from error
        pending = ""
    return jobs


def unit_jobs(build: Path) -> list[Job]:
    return [
        Job(f"unit/{path.name[len('test_'):]}", [str(path)], tags=["quick"], unit=True)
        for path in sorted((build / "test/unit").glob("test_*"))
        if path.is_file() and not path.suffix
    ]


def all_jobs(build: Path, suites: Path) -> list[Job]:
    jobs = unit_jobs(build)
    for path in sorted(suites.glob("*.suite")):
        jobs += read_suite(path)
    seen: set[str] = set()
    for job in jobs:
        if job.name in seen:
            raise SetupError(f"two jobs are named {job.name}")
        seen.add(job.name)
    return jobs
