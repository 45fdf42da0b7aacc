"""Adapts jobs to the options --pose-gpus, --pose-hosts and --aware-mpi."""

from __future__ import annotations

from dataclasses import replace

from .suite import Job, Variable, set_field

# The stand-in that plays each value of --aware-mpi, as a value of the field `mpi`.
STAND_INS = {"ucx": "aware", "ucc": "aware-ucc"}


def may_pose(job: Job, pose: str) -> bool:
    return job.ranks > 1 and f"pose-{pose}" in job.tags


def posed(job: Job, pose: str) -> Job:
    """Each rank poses as a GPU or a host. A job's own variables come later, and so win."""
    numbers = ",".join(map(str, range(job.ranks)))
    variables = [Variable("GPMPI_POSE_GPU" if pose == "gpus" else "NCCL_HOSTID", "", numbers)]
    if pose == "hosts":
        variables += [Variable("NCCL_NET", None, "Socket"), Variable("EMU_NCCL_TCP", "emu", "1G")]
    return replace(job, variables=[*variables, *job.variables])


def over_aware_mpi(job: Job, aware: str, driver: str) -> Job:
    """The harness then insists on such a library. Jobs for the stand-ins are left alone."""
    if not job.ranks or "mpi" in job.options or "emu" in job.needs:
        return job
    if driver == "emu" and job.options.get("preload") == "no":
        return job  # the stand-in would come before a gpmpi that the program links
    variables = [Variable("TEST_AWARE_MPI", None, aware), *job.variables]
    job = replace(job, variables=variables, options=dict(job.options), needs=list(job.needs))
    if driver == "emu":
        set_field(job, "mpi", STAND_INS[aware])
    return job
