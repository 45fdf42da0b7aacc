"""Walks that take more than one job, because a failure lasts as long as the process.

start  each C library call of gpmpi's in MPI_Init fails: right answers, or a stop with a message
nccl   each driver and NCCL call fails, on two GPUs of which one has two ranks
trial-direct, trial-nccl, trial-native
       each such call fails in the first collective between two GPUs, which tries that backend
"""

from __future__ import annotations

import itertools
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator

FOLDER = os.path.join(os.environ["TEST_BUILD"], "test/mpi/faults")


def run(ranks: list[list[str]]) -> tuple[bool, str]:
    """Whether a job of these commands, one to a rank, passed; and its output."""
    command = shlex.split(os.environ["TEST_MPIEXEC"])
    for rank, words in enumerate(ranks):
        command += [":"] if rank else []
        command += ["-n", "1", "env", f"LD_PRELOAD={os.environ['TEST_PRELOAD']}", *words]
    print(shlex.join(command), flush=True)
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    print(output, flush=True)
    return done.returncode == 0 and " 0 failed" in output, output


def walk_start(victim: int) -> Iterator[bool]:
    for nth in itertools.count(1):
        passed, output = run(
            [[f"{FOLDER}/bad_start", str(nth if rank == victim else 0)] for rank in range(2)]
        )
        stopped = not passed and "error: cannot start: out of host memory" in output
        if not stopped and "injected a failure" not in output:
            yield passed and nth > 1
            return
        yield passed or stopped


def walk_nccl(scene: str, victim: int) -> Iterator[bool]:
    words = [f"{FOLDER}/walk", f"driver/{scene}/*", f"--victims={victim}"]
    resume: list[str] = []
    while True:
        passed, output = run([[f"TEST_DEVICE={device}", *words, *resume] for device in (0, 1, 0)])
        yield passed
        resume = re.findall(r"go on with (--from=\d+)", output)
        if not resume:
            return


def walk_trial(scene: str, victim: int) -> Iterator[bool]:
    for nth in itertools.count(1):
        words = [f"{FOLDER}/walk", f"driver/{scene}/*", f"--victims={victim}", f"--only={nth}"]
        passed, output = run([[f"TEST_DEVICE={device}", *words] for device in (0, 1)])
        over = "emu: injected failure" not in output
        yield passed and not (over and nth == 1)
        if over:
            return


def main() -> int:
    walks = {
        "start": [walk_start(0), walk_start(1)],
        "nccl": [
            walk_nccl("nccl-sum", 0),
            walk_nccl("nccl-table", 1),
            walk_nccl("nccl-exchange", 2),
        ],
        "trial-direct": [walk_trial("trial-direct", 0)],
        "trial-nccl": [walk_trial("trial-nccl", 1)],
        "trial-native": [walk_trial("trial-native", 1)],
    }
    verdicts = list(itertools.chain(*walks[sys.argv[1]]))
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed, 0 skipped")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
