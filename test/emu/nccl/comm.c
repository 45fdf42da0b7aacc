/* Making and ending communicators. */
#include <stdio.h>
#include <string.h>

#include "comm.h"

#define CONFIG_MAGIC 0xcafebeef
#define POLL_NS 200000
#define FIRST_WITH_GROUPED_ABORT 22200

static struct ncclComm *_Atomic all_comms;
static atomic_long created, live;
static _Thread_local long own_waits;

long emu_nccl_comms_created(void)
{
    return created;
}

long emu_nccl_live_comms(void)
{
    return live;
}

long emu_nccl_thread_waits(void)
{
    return own_waits;
}

void emu_comm_begin_wait(ncclComm_t comm)
{
    comm->waiters++;
    own_waits++;
}

/* It lingers after an abort, as a thread may that has lost its core. */
void emu_comm_end_wait(ncclComm_t comm)
{
    if (comm->aborted)
        emu_sleep(100L * POLL_NS);
    comm->waiters--;
}

void emu_detach(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, argument) != 0)
        emu_die("cannot start a thread for NCCL");
    pthread_detach(thread);
}

static ncclResult_t check_handle(ncclComm_t comm, const char *function)
{
    if (!comm)
        return emu_nccl_error(ncclInvalidArgument, "%s was given a NULL communicator", function);
    if (comm->dead)
        emu_die("%s was given a communicator that has been destroyed or aborted", function);
    return ncclSuccess;
}

ncclResult_t emu_comm_check(ncclComm_t comm, const char *function)
{
    ncclResult_t result = check_handle(comm, function);
    if (result != ncclSuccess)
        return result;
    result = comm->state;
    if (result == ncclInProgress)
        return emu_nccl_error(ncclInvalidArgument,
                              "%s was called while the communicator's last call was in progress",
                              function);
    return result;
}

static bool has_joined(ncclComm_t comm, int peer)
{
    return comm->control->slot[peer].joined;
}

static ncclResult_t check_slots(ncclComm_t comm)
{
    const emu_slot *slot = comm->control->slot;
    for (int a = 0; a < comm->ranks; a++) {
        if (slot[a].ranks != comm->ranks)
            return emu_nccl_error(ncclInvalidUsage, "rank %d expects %d ranks, not %d", a,
                                  slot[a].ranks, comm->ranks);
        for (int b = 0; b < a; b++)
            if (slot[a].gpu == slot[b].gpu && strcmp(slot[a].host, slot[b].host) == 0)
                return emu_nccl_error(ncclInvalidUsage,
                                      "Duplicate GPU detected: ranks %d and %d are both on GPU %d",
                                      b, a, slot[a].gpu);
    }
    return ncclSuccess;
}

static ncclResult_t take_slot(ncclComm_t comm)
{
    emu_slot *slot = &comm->control->slot[comm->rank];
    if (slot->joined)
        return emu_nccl_error(ncclInvalidUsage, "rank %d has joined already", comm->rank);
    const char *host = emu_env_text("NCCL_HOSTID");
    (void)snprintf(slot->host, sizeof slot->host, "%s", host ? host : "");
    slot->gpu = comm->gpu;
    slot->ranks = comm->ranks;
    slot->joined = true;
    emu_control_wake(comm);
    return ncclSuccess;
}

static void *meet(void *argument)
{
    ncclComm_t comm = argument;
    ncclResult_t result = take_slot(comm);
    for (int peer = 0; peer < comm->ranks && result == ncclSuccess; peer++)
        if (!emu_control_await(comm, peer, has_joined))
            result = ncclInternalError;
    if (result == ncclSuccess)
        result = check_slots(comm);
    emu_control_retire_id(&comm->id);
    comm->state = result;
    return NULL;
}

static void bury(ncclComm_t comm)
{
    if (comm->waiters > 0)
        emu_die("a communicator was freed while a thread was waiting in it");
    emu_await_mark(&comm->last);
    emu_control_close(comm);
    emu_network_close(comm);
    comm->dead = true;
    live--;
}

ncclResult_t emu_comm_join(ncclComm_t comm)
{
    comm->state = ncclInProgress;
    if (!comm->blocking) {
        emu_detach(meet, comm);
        return ncclInProgress;
    }
    emu_comm_begin_wait(comm);
    meet(comm);
    emu_comm_end_wait(comm);
    return comm->state;
}

static ncclResult_t init(ncclComm_t *out, int ranks, const ncclUniqueId *id, int rank,
                         bool blocking)
{
    if (!out || rank < 0 || rank >= ranks || ranks > EMU_MAX_RANKS)
        return emu_nccl_error(ncclInvalidArgument, "cannot be rank %d of %d", rank, ranks);
    *out = NULL;
    struct ncclComm made = {.rank = rank,
                            .ranks = ranks,
                            .id = *id,
                            .blocking = emu_env_number("NCCL_COMM_BLOCKING", blocking) != 0,
                            .state = ncclInvalidUsage}; /* until it sets out to join */
    made.context = emu_current_gpu(&made.gpu);
    if (!made.context)
        return emu_nccl_error(ncclUnhandledCudaError, "the thread has no usable CUDA context");
    ncclResult_t result = emu_control_open(&made);
    if (result != ncclSuccess)
        return result;
    emu_network_open(&made);
    ncclComm_t comm = memcpy(emu_new(sizeof made), &made, sizeof made);
    comm->next = atomic_exchange(&all_comms, comm);
    created++;
    live++;
    *out = comm;
    return emu_group_defer(emu_comm_join, comm) ? ncclSuccess : emu_comm_join(comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank)
{
    return EMU_NCCL_FAILS(true) ? ncclSystemError : init(comm, ranks, &id, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    if (EMU_NCCL_FAILS(true))
        return ncclSystemError;
    if (config && config->magic != CONFIG_MAGIC)
        return emu_nccl_error(ncclInvalidArgument, "the config lacks NCCL_CONFIG_INITIALIZER");
    return init(comm, ranks, &id, rank, !config || config->blocking != 0);
}

static void *flush(void *argument)
{
    ncclComm_t comm = argument;
    emu_await_mark(&comm->last);
    comm->state = ncclSuccess;
    return NULL;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    ncclResult_t result = EMU_NCCL_FAILS(false) ? ncclSystemError : emu_comm_check(comm, __func__);
    if (result != ncclSuccess)
        return result;
    if (comm->finalized)
        return emu_nccl_error(ncclInvalidArgument, "the communicator is finalized already");
    comm->finalized = true;
    if (comm->blocking) {
        flush(comm);
        return ncclSuccess;
    }
    comm->state = ncclInProgress;
    emu_detach(flush, comm);
    return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    ncclResult_t result = EMU_NCCL_FAILS(false) ? ncclSystemError : emu_comm_check(comm, __func__);
    if (result == ncclSuccess)
        bury(comm);
    return result;
}

ncclResult_t emu_comm_reclaim(ncclComm_t comm)
{
    while (!comm->blocking && comm->state == ncclInProgress)
        emu_sleep(POLL_NS);
    emu_control_retire_id(&comm->id);
    bury(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    if (EMU_NCCL_FAILS(false))
        return ncclSystemError;
    (void)check_handle(comm, __func__);
    comm->aborted = true;
    emu_control_wake(comm);
    if (emu_nccl_version() >= FIRST_WITH_GROUPED_ABORT && emu_group_defer(emu_comm_reclaim, comm))
        return ncclSuccess;
    return emu_comm_reclaim(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error)
{
    ncclResult_t result = EMU_NCCL_FAILS(false) ? ncclSystemError : check_handle(comm, __func__);
    if (result != ncclSuccess || !error)
        return error ? result : ncclInvalidArgument;
    ncclResult_t fault = comm->fault;
    *error = fault == ncclSuccess ? comm->state : fault;
    if (*error == ncclInProgress)
        sched_yield();
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    ncclResult_t result = EMU_NCCL_FAILS(false) ? ncclSystemError : emu_comm_check(comm, __func__);
    if (result == ncclSuccess)
        *count = comm->ranks;
    return result;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    ncclResult_t result = EMU_NCCL_FAILS(false) ? ncclSystemError : emu_comm_check(comm, __func__);
    if (result == ncclSuccess)
        *rank = comm->rank;
    return result;
}
