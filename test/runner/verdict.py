"""Judges a job by its output and exit status."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .suite import Job

SUMMARY = re.compile(r"^(\d+) passed, (\d+) failed, (\d+) skipped$", re.MULTILINE)
CHECK_SUMMARY = re.compile(r"^\d+%: Checks: (\d+), Failures: (\d+), Errors: (\d+)", re.MULTILINE)
SKIP_LINE = re.compile(r"^SKIP (.*)$", re.MULTILINE)
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")
SKIP_STATUS = 77


@dataclass
class Verdict:
    """Counts of cases. A job that goes wrong outside its cases counts as a failed one."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    problem: str = ""
    skips: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"


def skipped(reason: str) -> Verdict:
    return Verdict(skipped=1, skips=[reason])


def count_cases(job: Job, output: str) -> Verdict | None:
    """None if the job never got to its summary."""
    skips = SKIP_LINE.findall(output)
    checks = [[int(n) for n in line] for line in CHECK_SUMMARY.findall(output)]
    if job.unit and checks:
        failed = sum(failures + errors for _, failures, errors in checks)
        return Verdict(sum(line[0] for line in checks) - failed, failed, len(skips), skips=skips)
    summaries = SUMMARY.findall(output)
    if not summaries:
        return None
    passed, failed, skip_count = (int(n) for n in summaries[-1])
    return Verdict(passed, failed, skip_count, skips=skips)


def find_problem(job: Job, output: str, status: int | None) -> str:
    if status is None:
        return "stopped: out of time"
    if (status != 0) != (job.options.get("exit") == "nonzero"):
        return f"exit status {status}"
    for pattern in job.prints:
        if not pattern.search(output):
            return f"did not print '{pattern.pattern}'"
    for pattern in (*job.never_prints, SANITIZER_REPORT):
        found = pattern.search(output)
        if found:
            return f"printed '{found[0]}'"
    return ""


def judge(job: Job, output: str, status: int | None) -> Verdict:
    if status == SKIP_STATUS:
        lines = SKIP_LINE.findall(output) or output.splitlines() or ["no reason given"]
        return skipped(lines[-1])
    problem = find_problem(job, output, status)
    if job.options.get("summary") == "no" or job.options.get("exit") == "nonzero":
        verdict = Verdict(passed=0 if problem else 1)
    else:
        counted = count_cases(job, output)
        verdict = counted or Verdict()
        if not problem and verdict.passed + verdict.failed + verdict.skipped == 0:
            problem = "ran no case" if counted else "printed no summary"
    if problem:
        verdict.failed = max(verdict.failed, 1)
        verdict.problem = problem
    return verdict
