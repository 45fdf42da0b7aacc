"""Has Autotools build what goes into the wheel."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TOP = Path(__file__).resolve().parents[1]


def version() -> str:
    header = (TOP / "include/gpmpi.h").read_text()
    return ".".join(re.findall(r"^#define GPMPI_VERSION_[A-Z]+ (\d+)", header, re.MULTILINE))


def build_here(folder: Path) -> Path:
    """Builds for one MPI: that of $MPICC, or of this Python environment, or configure's choice."""
    variables = dict(os.environ)
    mpicc = Path(sys.prefix, "bin/mpicc")
    if mpicc.exists():
        variables.setdefault("MPICC", str(mpicc))
    subprocess.run([TOP / "python/build-one", folder], env=variables, check=True)
    return folder / "files"


class Autotools(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("gpmpi has no editable install; leave out pip's -e")
        self.scratch = Path(tempfile.mkdtemp(prefix="gpmpi-wheel-"))
        # scripts/wheel has made its builds beforehand.
        files = os.environ.get("WHEEL_FILES") or build_here(self.scratch)
        build_data["force_include"][str(files)] = "gpmpi"
        build_data["pure_python"] = False
        # ctypes loads the library, so any Python will do.
        build_data["tag"] = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch)
