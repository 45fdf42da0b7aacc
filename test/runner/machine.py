"""Finds out what the build and this machine offer, and turns a job into a command line."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from .suite import Job, SetupError

SOURCE = Path(__file__).resolve().parents[2]

COUNT_GPUS = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0:
    print(count.value)
"""

# The caller's environment wins over all of these.
DEFAULTS = {
    "UCX_TLS": "self,sm",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_plm_rsh_agent": "false",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    # With single copies, a truncated message is written past the end of its buffer.
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# What --aware-mpi sets for a real Open MPI 5. The caller's environment wins over these too.
OVER_UCX = {
    "UCX_TLS": "^tcp",
    "OMPI_MCA_opal_cuda_support": "1",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
}
AWARE_DEFAULTS = {
    "ucx": {**OVER_UCX, "OMPI_MCA_coll": "^ucc"},
    "ucc": {**OVER_UCX, "OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"},
}
SANITIZER_DEFAULTS = {
    # CUDA maps memory into ASan's shadow gap, and UCX's hooks patch what sanitizers intercept.
    "ASAN_OPTIONS": "protect_shadow_gap=0:detect_leaks=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": f"ignore_noninstrumented_modules=1:suppressions={SOURCE}/test/tsan.supp",
    "UCX_MEM_EVENTS": "no",
    "UCX_ERROR_SIGNALS": "",
}
SANITIZER_SLOWDOWN = 4


def clean_environment(defaults: dict[str, str]) -> dict[str, str]:
    """The caller's, less the stand-ins and whatever would change the routes that jobs assert."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("GPMPI_", "EMU_")) or name == "GPMPI_LOG"
    }
    folders = env.pop("LD_LIBRARY_PATH", "").split(":")
    kept = [f for f in folders if f and Path(f).resolve().parts[-2:] != ("emu", "lib")]
    if kept:
        env["LD_LIBRARY_PATH"] = ":".join(kept)
    return {**defaults, **env}


class Machine:
    """A build, the MPI that it was made for, and a driver: "gpu" or "emu"."""

    def __init__(
        self, build: Path, driver: str | None, mpiexec: str | None, jobs: int, aware: str | None
    ) -> None:
        self.build = build
        self.jobs = jobs
        self.library = build / ".libs/libgpmpi.so"
        self.aware_mpi = build / "test/emu/lib/aware_mpi.so"
        self.env = clean_environment(DEFAULTS)
        self.gpus = 0 if driver == "emu" else int(self.python(COUNT_GPUS) or 0)
        if driver == "gpu" and not self.gpus:
            raise SetupError("--gpu: found no CUDA driver with a GPU; --emu uses the stand-in")
        self.driver = "gpu" if self.gpus else "emu"
        if aware and self.gpus:
            self.env = clean_environment({**DEFAULTS, **AWARE_DEFAULTS[aware]})
        libraries = self.libraries()
        self.sanitizers = [path for path in libraries if re.search(r"/lib[at]san\.", path)]
        self.mpiexec = shlex.split(mpiexec) if mpiexec else [self.find_mpiexec(libraries)]
        version = self.output([*self.mpiexec, "--version"])
        if version is None:
            raise SetupError(f"cannot run {shlex.join(self.mpiexec)}; name it with --mpiexec")
        self.mpi = "openmpi" if re.search("Open ?(MPI|RTE)", version) else "mpich"
        self.flavor = "mpiabi" if any("/libmpi_abi." in path for path in libraries) else self.mpi
        if re.search(r"Open ?(MPI|RTE)\) 4\.", version):
            # Debian turns off `pt2pt`, the one component that takes every window and datatype.
            self.env["OMPI_MCA_osc"] = "pt2pt,sm"
        self.export()

    def output(self, command: list[str]) -> str | None:
        """What a command prints, or None if it fails."""
        try:
            done = subprocess.run(
                command, env=self.env, capture_output=True, text=True, timeout=60, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout

    def python(self, code: str) -> str | None:
        return self.output([sys.executable, "-c", code])

    def libraries(self) -> list[str]:
        """The shared libraries that the build loads."""
        for path in (self.library, self.build / "test/mpi/basic"):
            if path.exists():
                listing = self.output(["ldd", str(path)]) or ""
                if missing := re.search(r"(libmpi\S+) => not found", listing):
                    raise SetupError(f"cannot find {missing[1]}; add its folder to LD_LIBRARY_PATH")
                return re.findall(r"=> (/\S+)", listing)
        return []

    @staticmethod
    def find_mpiexec(libraries: list[str]) -> str:
        """The launcher of the MPI that is linked: with several installed, PATH may give another."""
        for library in map(Path, libraries):
            if re.match(r"libmpi(ch|_abi)?\.so", library.name):
                flavour = "openmpi" if library.name.endswith(".40") else "mpich"
                for name in (str(library.parents[1] / "bin/mpiexec"), f"mpiexec.{flavour}"):
                    if shutil.which(name):
                        return name
        return "mpiexec"

    def export(self) -> None:
        """Adds what every job sees to the environment."""
        folders = [self.library.parent]
        if self.driver == "emu":
            folders.append(self.build / "test/emu/lib")
        path = [*map(str, folders), self.env.get("LD_LIBRARY_PATH", "")]
        if self.sanitizers:
            self.env = {**SANITIZER_DEFAULTS, **self.env}
        self.env.update(
            LD_LIBRARY_PATH=":".join(filter(None, path)),
            GPMPI_TRIAL="bytes",  # times mean nothing while other jobs run
            TEST_BUILD=str(self.build),
            TEST_SOURCE=str(SOURCE),
            TEST_DRIVER=self.driver,
            TEST_MPI=self.mpi,
            TEST_FLAVOR=self.flavor,
            TEST_MPIEXEC=shlex.join(self.mpiexec),
            TEST_LIBRARY=str(self.library),
        )

    def find_program(self, job: Job) -> str | None:
        name = job.command[0]
        if "/" not in name:
            return sys.executable if name == "python3" else shutil.which(name)
        places = (self.build / name, SOURCE / name)
        return next((str(place) for place in places if place.is_file()), None)

    def has(self, need: str, job: Job) -> bool:
        kind, _, what = need.partition(":")
        if kind == "gpus":
            return self.gpus >= int(what)
        if kind == "python":
            find = f"import importlib.util as u; assert u.find_spec({what!r})"
            return self.python(find) is not None
        if kind == "command":
            return shutil.which(what) is not None
        if kind == "nccl" and self.driver == "gpu":
            return self.python("import ctypes; ctypes.CDLL('libnccl.so.2')") is not None
        if kind in ("fortran", "built"):
            return self.find_program(job) is not None
        if kind == "no-sanitizer":
            return not self.sanitizers
        return kind in ("nccl", self.driver, self.mpi)

    def skip_reason(self, job: Job) -> str | None:
        words = {
            "gpu": "a real GPU",
            "emu": "the stand-in driver",
            "mpich": "MPICH",
            "openmpi": "Open MPI",
            "nccl": "libnccl.so.2",
            "fortran": "a build with Fortran",
            "built": f"{job.command[0]}, which this build leaves out",
            "no-sanitizer": "a build without sanitizers",
        }
        lacking = next((need for need in job.needs if not self.has(need, job)), None)
        return f"needs {words.get(lacking, lacking)}" if lacking else None

    def crowded(self, job: Job) -> bool:
        """Whether spinning ranks would hold up each other. A script may start any number."""
        return not job.ranks or job.ranks * self.jobs >= len(os.sched_getaffinity(0))

    def preload(self, job: Job, gpmpi: bool) -> str:
        yielder = self.build / "test/mpi/.libs/yield.so"
        libraries = list(self.sanitizers)  # a sanitizer's runtime must come first
        if gpmpi:
            libraries.append(str(self.library))
        if "mpi" in job.options:
            libraries.append(str(self.aware_mpi))
        if self.crowded(job) and yielder.exists():
            libraries.append(str(yielder))
        return ":".join(libraries)

    def environment(self, job: Job, scratch: Path) -> dict[str, str]:
        env = dict(self.env, TEST_SCRATCH=str(scratch))
        env["TEST_PRELOAD"] = self.preload(job, gpmpi=True)
        env["TEST_PRELOAD_PLAIN"] = self.preload(job, gpmpi=False)
        if self.crowded(job):
            env["OMPI_MCA_mpi_yield_when_idle"] = "1"
        if job.unit:
            env.setdefault("CK_DEFAULT_TIMEOUT", "100")
        return env

    def rank_command(self, job: Job, rank: int, program: str, env: dict[str, str]) -> list[str]:
        """Goes through env(1), so that mpiexec itself is never preloaded."""
        variables = {}
        if job.ranks:
            variables["LD_PRELOAD"] = self.preload(job, job.options.get("preload") != "no")
        for variable in job.variables:
            value = variable.value_for(rank, self.driver)
            if value is not None:
                variables[variable.name] = Template(value).safe_substitute(env)
        arguments = [Template(word).safe_substitute(env) for word in job.command[1:]]
        return ["env", *(f"{k}={v}" for k, v in variables.items()), program, *arguments]

    def command(self, job: Job, program: str, env: dict[str, str]) -> list[str]:
        ranks = [self.rank_command(job, r, program, env) for r in range(max(job.ranks, 1))]
        if not job.ranks:
            return ranks[0]
        if all(rank == ranks[0] for rank in ranks):
            return [*self.mpiexec, "-n", str(job.ranks), *ranks[0]]
        return [*self.mpiexec, *[word for rank in ranks for word in (":", "-n", "1", *rank)][1:]]

    def timeout(self, job: Job) -> float:
        return job.timeout * (SANITIZER_SLOWDOWN if self.sanitizers else 1)
