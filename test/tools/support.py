"""What the tests of the tools share. test/run gives them their environment."""

from __future__ import annotations

import os
import subprocess
import sys
import unittest
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD"])
SOURCE = Path(os.environ["TEST_SOURCE"])
RUN = str(BUILD / "src/tools/gpmpi-run")
INFO = str(BUILD / "src/tools/gpmpi-info")

stand_in_only = unittest.skipUnless(os.environ["TEST_DRIVER"] == "emu", "needs the stand-in driver")


def run(*command: str, **variables: str) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=90, check=False)


def flat(text: str) -> str:
    """The words of a text, however it was wrapped."""
    return " ".join(text.split())


def main() -> None:
    result = unittest.main(exit=False).result
    for test, reason in result.skipped:
        print(f"SKIP {test.id()}: {reason}")
    failed = len({getattr(test, "test_case", test) for test, _ in result.failures + result.errors})
    skipped = len(result.skipped)
    print(f"{result.testsRun - failed - skipped} passed, {failed} failed, {skipped} skipped")
    sys.exit(1 if failed else 0)
