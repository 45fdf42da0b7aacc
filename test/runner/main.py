"""The command line, the order of jobs, and what is printed."""

from __future__ import annotations

import argparse
import fnmatch
import shlex
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import process, setups
from .machine import SOURCE, Machine
from .suite import Job, SetupError, all_jobs
from .verdict import Verdict, judge, skipped

SHOWN_LINES = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="test/run", description="Runs gpmpi's tests.")
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="run jobs whose name has this word or glob")
    add("--build", type=Path, metavar="DIR", help="the build folder (default: build, else the top)")
    driver = parser.add_mutually_exclusive_group().add_argument
    driver("--emu", dest="driver", action="store_const", const="emu", help="use the stand-ins")
    driver("--gpu", dest="driver", action="store_const", const="gpu", help="insist on a real GPU")
    pose = parser.add_mutually_exclusive_group().add_argument
    for what in ("gpus", "hosts"):
        text = f"run the jobs tagged pose-{what}, with the ranks posing as different {what}"
        pose(f"--pose-{what}", dest="pose", action="store_const", const=what, help=text)
    add(
        "--aware-mpi",
        choices=setups.STAND_INS,
        help="turn on Open MPI's CUDA support, over UCX or with UCC too; or use the stand-in for it",
    )
    add("--jobs", "-j", type=int, default=1, metavar="N", help="run N jobs at once")
    add("--mpiexec", metavar="CMD", help="the launcher (default: that of the MPI that is linked)")
    add("--tag", action="append", default=[], help="run only jobs with this tag, such as quick")
    add("--exclude", action="append", default=[], metavar="PATTERN", help="leave these jobs out")
    add("--logs", type=Path, metavar="DIR", help="keep logs here (default: BUILD/test/logs)")
    add("--suites", type=Path, default=SOURCE / "test/suites", metavar="DIR", help="suite files")
    add("--deadline", type=float, metavar="SECONDS", help="start no job after this long")
    add("--list", action="store_true", help="print the names of the jobs and run nothing")
    add("--verbose", "-v", action="store_true", help="show the output of passing jobs too")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    args.build = (args.build or (SOURCE / "build" if (SOURCE / "build").is_dir() else SOURCE))
    args.build = args.build.resolve()
    args.logs = args.logs or args.build / "test/logs"
    return args


def matches(job: Job, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(job.name, f"*{pattern}*") for pattern in patterns)


def choose_jobs(args: argparse.Namespace) -> list[Job]:
    if not args.build.is_dir():
        raise SetupError(f"no build folder {args.build}; name it with --build")
    jobs = [
        job
        for job in all_jobs(args.build, args.suites)
        if matches(job, args.patterns or [""])
        and not matches(job, args.exclude)
        and (not args.tag or set(args.tag) & set(job.tags))
    ]
    if args.pose:
        chosen = len(jobs)
        jobs = [setups.posed(job, args.pose) for job in jobs if setups.may_pose(job, args.pose)]
        if chosen > len(jobs) and not args.list:
            print(f"left out {chosen - len(jobs)} jobs that need their own placement of ranks")
    if not jobs:
        raise SetupError("no job matches; --list alone shows them all")
    # What a deadline cuts off is then the least essential.
    return sorted(jobs, key=lambda job: "quick" not in job.tags)


class Run:
    """Runs jobs and adds up their verdicts."""

    def __init__(self, args: argparse.Namespace, machine: Machine) -> None:
        self.args = args
        self.machine = machine
        self.start = time.monotonic()
        self.total = Verdict()
        self.failures: list[str] = []
        self.lock = threading.Lock()

    def log_path(self, job: Job) -> Path:
        return Path(self.args.logs, job.name.replace("/", ".") + ".log")

    def execute(self, job: Job) -> tuple[Verdict, str]:
        if process.interrupted.is_set():
            return skipped("interrupted"), ""
        if self.args.deadline is not None and time.monotonic() - self.start >= self.args.deadline:
            return skipped("past the deadline"), ""
        reason = self.machine.skip_reason(job)
        if reason:
            return skipped(reason), ""
        program = self.machine.find_program(job)
        if not program:
            return Verdict(failed=1, problem=f"no {job.command[0]}: run make test-programs"), ""
        if "mpi" in job.options and not self.machine.aware_mpi.exists():
            return Verdict(failed=1, problem=f"no {self.machine.aware_mpi}: run make"), ""
        with tempfile.TemporaryDirectory(prefix="gpmpi-test-") as scratch:
            env = self.machine.environment(job, Path(scratch))
            command = self.machine.command(job, program, env)
            with self.log_path(job).open("w") as log:
                header = f"$ LD_LIBRARY_PATH={env['LD_LIBRARY_PATH']} {shlex.join(command)}"
                print(header.replace("\n", " "), file=log, flush=True)
                status = process.run(command, env, Path(scratch), log, self.machine.timeout(job))
        output = self.log_path(job).read_text(errors="replace").partition("\n")[2]
        return judge(job, output, status), output

    def run_job(self, job: Job) -> None:
        start = time.monotonic()
        verdict, output = self.execute(job)
        with self.lock:
            self.total.passed += verdict.passed
            self.total.failed += verdict.failed
            self.total.skipped += verdict.skipped
            if verdict.failed:
                self.failures.append(job.name)
            self.show(job, verdict, output, time.monotonic() - start)

    def show(self, job: Job, verdict: Verdict, output: str, seconds: float) -> None:
        word = "FAIL" if verdict.failed else "ok" if verdict.passed else "skip"
        problem = f"; {verdict.problem}" if verdict.problem else ""
        print(f"{word:4} {job.name:44} {seconds:5.1f} s  {verdict}{problem}")
        lines = [f"skipped: {reason}" for reason in verdict.skips]
        if self.args.verbose:
            lines = output.splitlines() or lines
        elif verdict.failed and output:
            lines = [line for line in output.splitlines() if not line.startswith("PASS ")]
            if len(lines) > SHOWN_LINES:
                lines = [*lines[: SHOWN_LINES // 2], "...", *lines[-SHOWN_LINES // 2 :]]
            lines.append(f"(all of it, with the command: {self.log_path(job)})")
        print("".join(f"       {line}\n" for line in lines), end="", flush=True)

    def run_all(self, jobs: list[Job]) -> None:
        with ThreadPoolExecutor(self.args.jobs) as pool:
            list(pool.map(self.run_job, [job for job in jobs if "alone" not in job.tags]))
        for job in jobs:
            if "alone" in job.tags:
                self.run_job(job)


def main() -> int:
    args = parse_arguments()
    try:
        jobs = choose_jobs(args)
        if args.list:
            print("\n".join(job.name for job in jobs))
            return 0
        machine = Machine(args.build, args.driver, args.mpiexec, args.jobs, args.aware_mpi)
        args.logs.mkdir(parents=True, exist_ok=True)
    except (SetupError, OSError) as error:
        print(f"test/run: {error}", file=sys.stderr)
        return 2
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: process.interrupted.set())
    driver = "a real GPU" if machine.driver == "gpu" else "the stand-in driver (not a real GPU)"
    print(f"{len(jobs)} jobs on {driver}, under {shlex.join(machine.mpiexec)}", flush=True)
    if args.aware_mpi:
        jobs = [setups.over_aware_mpi(job, args.aware_mpi, machine.driver) for job in jobs]
    run = Run(args, machine)
    run.run_all(jobs)
    if run.failures:
        print("failed jobs:", *run.failures)
    print(f"took {time.monotonic() - run.start:.0f} s")
    print(run.total)
    return 1 if run.total.failed or process.interrupted.is_set() else 0
