"""gpmpi-info."""

import re
import unittest
from pathlib import Path

from support import INFO, SOURCE, flat, main, run, stand_in_only

ROUTES = (
    ("MPI_Allreduce", {}, "direct shared-gpu"),
    ("allreduce --memory host", {}, "host host-memory"),
    ("allreduce --size 0", {}, "host host-memory"),
    ("bcast --size 64 --memory pool", {}, "staged unmappable"),
    ("bcast --size 64 --memory mixed", {}, "staged host-peer"),
    ("bcast --size 64 --first-use", {}, "staged new-buffer"),
    ("reduce --user-op", {}, "staged host-op"),
    ("bcast --intercomm", {"GPMPI_BACKEND": "direct"}, "staged intercomm"),
    ("MPI_Isend", {}, "direct shared-gpu"),
    ("MPI_Isend --hosts 2", {}, "staged point-to-point"),
    ("MPI_Isend", {"GPMPI_BACKEND": "staged"}, "staged setting"),
    ("MPI_Pack", {}, "staged point-to-point"),
    ("MPI_File_write --size 1G", {}, "staged file"),
    ("MPI_File_iread --cuda-aware", {}, "staged file"),
    ("MPI_Psend_init", {}, "staged partitioned"),
    ("MPI_Put", {}, "direct shared-gpu"),
    ("MPI_Accumulate --gpus 2", {"GPMPI_BACKEND": "staged"}, "direct many-gpus"),
    ("MPI_Get --memory mixed --hosts 2", {}, "staged host-peer"),
    ("MPI_Get --memory managed", {}, "staged host-peer"),
    ("MPI_Put --memory pool", {}, "none unmappable"),
    ("MPI_Put --hosts 2", {}, "none many-hosts"),
    ("MPI_Put --hosts 2 --cuda-aware", {}, "native mpi-is-cuda-aware"),
    ("MPI_Accumulate --hosts 2 --cuda-aware", {}, "staged mpi-limit"),
    ("MPI_Put --cuda-aware", {"GPMPI_BACKEND": "native"}, "native setting"),
    ("bcast --cold --size 255K", {}, "staged cold"),
    ("bcast --cold --size 256K", {}, "direct shared-gpu"),
    ("MPI_Alltoallv_c --cold", {}, "staged cold"),
    ("bcast --cold --size 1K", {"GPMPI_BACKEND": "direct"}, "direct setting"),
    ("allgatherv --cold", {}, "direct shared-gpu"),
    ("bcast --cold --size 1K", {"GPMPI_TUNE": "all:0-2K:direct"}, "direct rule"),
    ("gatherv --cold --size 1K", {"GPMPI_TUNE": "all:0-2K:direct"}, "staged cold"),
    ("bcast --cold --size 1K", {"GPMPI_BACKEND": "staged"}, "staged setting"),
    ("bcast --gpus 4", {}, "direct many-gpus"),
    ("bcast --gpus 4 --size 8M", {}, "nccl many-gpus"),
    ("bcast --gpus 4 --size 8M", {"GPMPI_POSE_GPU": "0"}, "direct many-gpus"),
    ("bcast --hosts 2", {}, "nccl many-gpus"),
    ("bcast --hosts 2 --size 1K", {}, "staged small"),
    ("bcast --hosts 2 --no-nccl", {}, "staged no-nccl"),
    ("ibcast --gpus 2", {}, "direct many-gpus"),
    ("ibcast --hosts 2", {}, "staged not-blocking"),
    ("ibcast --hosts 2 --cuda-aware", {}, "native mpi-is-cuda-aware"),
    ("ibcast --hosts 2 --ucc", {}, "staged ucc"),
    ("iallreduce --hosts 2 --ucc", {}, "staged mpi-limit"),
    ("bcast --hosts 2 --cuda-aware", {}, "nccl many-gpus"),
    ("bcast --hosts 2 --no-nccl --ucc", {}, "native no-nccl"),
    ("bcast --hosts 2 --size 1K --ucc", {"GPMPI_BACKEND": "native"}, "native setting"),
    ("bcast --hosts 2 --ucc --memory mixed", {"GPMPI_BACKEND": "native"}, "nccl ucc"),
    ("bcast --cuda-aware", {"GPMPI_TUNE": "bcast:0-inf:native"}, "native rule"),
    ("bcast", {"GPMPI_BACKEND": "native"}, "direct mpi-not-cuda-aware"),
    ("MPI_Isend --cuda-aware", {}, "direct shared-gpu"),
    ("MPI_Isend --hosts 2 --cuda-aware", {}, "native mpi-is-cuda-aware"),
    ("MPI_Isend --cuda-aware", {"GPMPI_TUNE": "p2p:0-inf:native"}, "native rule"),
    ("bcast_init --gpus 2", {"GPMPI_NCCL_NONBLOCKING": "1"}, "nccl many-gpus"),
    ("bcast --gpus 2", {"GPMPI_TUNE": "all:1M-2M:direct;all:0-inf:staged"}, "direct rule"),
    ("bcast --gpus 2", {"GPMPI_TUNE": "all:0-1M:direct;all:0-inf:staged"}, "staged rule"),
    ("bcast --gpus 2 --no-peer-access", {"GPMPI_BACKEND": "direct"}, "nccl no-peer-access"),
    ("bcast", {"GPMPI_DISABLE": "1"}, "host"),
)


class Info(unittest.TestCase):
    def says(self, arguments: str, status: int, *parts: str, **variables: str) -> None:
        done = run(INFO, *arguments.split(), **variables)
        for part in parts:
            self.assertIn(part, flat(done.stdout + done.stderr))
        self.assertEqual(done.returncode, status, done.stdout)

    def test_this_machine_is_ready(self) -> None:
        self.says("", 0, "built for", "libgpmpi.so", "GPU 0", "verdict ready")

    @stand_in_only
    def test_locality_and_peer_access(self) -> None:
        xml = str(SOURCE / "test/data/four_nodes.xml")
        place = "PCI 0000:10:00.0, near CPUs 6-7, NUMA node 3"
        self.says("", 0, place, "from 0 - yes from 1 yes -", EMU_DEVICES="2", HWLOC_XMLFILE=xml)
        self.says("", 0, "from 0 - no", "lack peer access", EMU_DEVICES="2", EMU_PEER_ACCESS="0")

    @stand_in_only
    def test_each_problem_has_a_cure(self) -> None:
        for name in "libcuda.so.1", "libnccl.so.2":
            Path(name).write_text("not a library")
        self.says("", 1, "driver none", "cure run this on a GPU", "NCCL none", LD_LIBRARY_PATH=".")
        self.says("", 1, 'CUDA_VISIBLE_DEVICES="7"', "cure compare", CUDA_VISIBLE_DEVICES="7")
        self.says("", 1, "kernels do not load", "--with-cuda-arch=", EMU_FAIL="cuModuleLoadData")
        self.says("", 1, 'GPMPI_LOG="loud": bad value', "cure correct", GPMPI_LOG="loud")
        self.says("", 1, "turns gpmpi off", GPMPI_DISABLE="1")

    def test_settings(self) -> None:
        self.says("--settings", 0, "GPMPI_SYNC=default-stream", "GPMPI_LOG=INFO", GPMPI_LOG="INFO;")
        self.says("--settings", 0, "bcast,scan:0-64K:nccl", GPMPI_TUNE="Scan, Bcast:0-65536:NCCL")
        self.says("--settings", 0, "nearest is GPMPI_REPORT", GPMPI_REPROT="1")
        self.says("--settings", 1, "line 1", GPMPI_TUNE="bcast")

    def test_explain(self) -> None:
        for call, variables, route in ROUTES:
            with self.subTest(call):
                text = run(INFO, "--explain", *call.split(), **variables).stdout
                words = re.findall(r"^(?:backend|reason) +([a-z-]+)", text, re.MULTILINE)
                self.assertEqual(" ".join(words), route)

    def test_bad_arguments(self) -> None:
        self.says("--explain alreduce", 2, "nearest is MPI_Allreduce")
        self.says("--explain bcast --size 1,5M", 2, "--size takes")
        self.says("--explain bcast --ranks 0", 2, "--ranks takes")
        self.says("--explain bcast --ranks 2 --gpus 3", 2, "each GPU a rank")
        self.says("--explain bcast --memory tape", 2, "--memory takes")
        self.says("--size 1K", 2, "need --explain")
        self.says("--settings --reasons", 2, "only one")
        self.says("bcast", 2, "unexpected")

    def test_help_and_version(self) -> None:
        self.says("--help", 0, "Usage: gpmpi-info")
        self.assertRegex(run(INFO, "--version").stdout, r"^gpmpi-info \d+\.\d+\.\d+ \(")


main()
