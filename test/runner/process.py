"""Runs one command under a time limit."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import IO

GRACE_SECONDS = 2
interrupted = threading.Event()


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_text(errors="replace").rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def stop(process: subprocess.Popen[bytes]) -> None:
    """Launchers put ranks in process groups of their own, so the group alone is not enough."""
    family = descendants(process.pid)
    os.killpg(process.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    for pid in (-process.pid, *family):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


def run(
    command: list[str], env: dict[str, str], folder: Path, log: IO[str], timeout: float
) -> int | None:
    """The exit status, or None if the command had to be stopped."""
    end = time.monotonic() + timeout
    with subprocess.Popen(
        command,
        env=env,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        while time.monotonic() < end and not interrupted.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.1)
        stop(process)
    return None
