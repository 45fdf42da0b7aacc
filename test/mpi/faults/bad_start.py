"""Fails each of gpmpi's C library calls in MPI_Init, in turn, on the first rank and on another.

The job must give right answers, or stop with a message. Each step is a job of its own.
"""

from __future__ import annotations

import itertools
import os
import shlex
import subprocess
import sys

PROGRAM = os.path.join(os.environ["TEST_BUILD"], "test/mpi/faults/bad_start")


def run(victim: int, nth: int) -> tuple[int, str]:
    command = shlex.split(os.environ["TEST_MPIEXEC"])
    for rank in range(2):
        command += [":"] * rank + ["-n", "1", "env", f"LD_PRELOAD={os.environ['TEST_PRELOAD']}"]
        command += [PROGRAM, str(nth if rank == victim else 0)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def walk(victim: int) -> list[bool]:
    verdicts = []
    for nth in itertools.count(1):
        print(f"call {nth} on rank {victim}", flush=True)
        status, output = run(victim, nth)
        print(output, flush=True)
        stopped = status != 0 and "error: cannot start: out of host memory" in output
        verdicts.append(stopped or (status == 0 and " 0 failed" in output))
        if not stopped and "injected a failure" not in output:
            break
    return [*verdicts, len(verdicts) > 1]


def main() -> int:
    verdicts = walk(0) + walk(1)
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed, 0 skipped")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
