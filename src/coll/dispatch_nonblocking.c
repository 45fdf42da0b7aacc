/* Nonblocking calls, which cannot wait for a vote and cannot go to the MPI library later. */
#include "backend/direct/direct.h"
#include "backend/nccl/nccl.h"
#include "backend/vote.h"
#include "coll/task.h"
#include "coll/vote_mode.h"
#include "cuda/gpu.h"

static gpmpi_route propose(const gpmpi_task *work)
{
    const gpmpi_comm *comm = work->comm;
    const int gpus = comm->size > 1 ? gpmpi_vote_mode_gpus(comm) : 1;
    if (!gpmpi_task_holds_device(work) || work->status != GPMPI_OK)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER};
    if (gpus < 0 && work->requested.backend != GPMPI_BACKEND_DIRECT &&
        !work->precheck.reduces_16_bit_floats)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD};
    gpmpi_facts facts = {.coll = work->call->kind,
                         .form = GPMPI_NONBLOCKING,
                         .bytes = work->bytes,
                         .ranks = comm->size,
                         .gpus = gpus > 1 ? 2 : 1,
                         .traits = work->operands.traits};
    facts.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_NOT_BLOCKING;
    if (!gpmpi_direct_has_room(comm))
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_QUEUE_FULL;
    return gpmpi_select(&comm->policy, &facts);
}

gpmpi_status gpmpi_task_run_decided(gpmpi_task *work)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_gpu *gpu = work->operands.gpu;
    gpmpi_vote_mode_show_gpu(comm, gpu ? gpmpi_vote_gpu_id(gpu) : 0);
    work->agreed = true;
    gpmpi_route route = propose(work);
    /* Told to use `direct`, a host rank must assume that another has device buffers. */
    if (route.reason == GPMPI_WHY_HOST_PEER && work->requested.backend == GPMPI_BACKEND_DIRECT &&
        work->status == GPMPI_OK &&
        !(work->operands.traits & (GPMPI_HAS_HOST_OP | GPMPI_HAS_IRREGULAR)) &&
        gpmpi_direct_has_room(comm) && gpmpi_vote_mode_gpus(comm) <= 1)
        route = work->requested;
    if (comm->size > 1)
        route = gpmpi_vote_mode_decide(comm, route);
    if (route.backend != GPMPI_BACKEND_DIRECT)
        return gpmpi_task_run_unvoted(
            work, work->operands.traits & GPMPI_HAS_HOST_OP ? GPMPI_WHY_HOST_OP : route.reason);
    work->route = route;
    return gpmpi_direct_start(&work->operands, work->status, work->call->request);
}

/* Under GPMPI_NCCL_NONBLOCKING one rank's device buffers stand for everyone's. That cannot help a
 * rank that may have no bytes to move, so the call must be sized. */
bool gpmpi_task_run_promised(gpmpi_task *work, gpmpi_status *status)
{
    const gpmpi_comm *comm = work->comm;
    if (!comm->policy.nccl_nonblocking || work->call->form != GPMPI_NONBLOCKING ||
        comm->size == 1 || !gpmpi_collectives[work->call->kind].sized ||
        !gpmpi_task_holds_device(work))
        return false;
    const gpmpi_facts facts = {.coll = work->call->kind,
                               .form = GPMPI_NONBLOCKING,
                               .bytes = work->precheck.bytes,
                               .ranks = comm->size,
                               .gpus = 2,
                               .many_hosts = !comm->one_host,
                               .traits =
                                   GPMPI_HAS_DEVICE | (work->operands.traits & GPMPI_HAS_HOST_OP)};
    const gpmpi_route route = gpmpi_select(&comm->policy, &facts);
    gpmpi_reason refusal = GPMPI_WHY_NONE;
    if (route.backend != GPMPI_BACKEND_NCCL)
        return false;
    *status = gpmpi_nccl_enrol(&work->operands, work->status, &refusal);
    if (*status != GPMPI_OK)
        return true;
    if (refusal == GPMPI_WHY_ONE_GPU)
        return false;
    work->route = route;
    *status = refusal == GPMPI_WHY_NONE
                  ? gpmpi_nccl_start(&work->operands, work->status, work->call->request)
                  : gpmpi_task_run_unvoted(work, refusal);
    return true;
}
