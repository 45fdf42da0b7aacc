#include "backend/nccl/communicator.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/wait.h"
#include "util/log.h"
#include "util/thread.h"

/* The launch thread needs NCCL 2.24. Before 2.22, ncclCommAbort cannot be put in a group. In 2.22,
 * it crashes if a connection is being made. Up to 2.23, every NVLS launch waits for the host's
 * other ranks. */
#define LAUNCH_THREAD_FROM_VERSION 22400

/* NCCL also waits when its work queue is full, until earlier kernels finish, and those wait for
 * other ranks. This many entries, and not many more, fit the queue's default size of 1 MiB on 64
 * channels. */
#define SAFE_LOAD 256

/* The patterns that have been launched are remembered in a set-associative cache. */
#define PATTERN_SETS 256
#define PATTERN_WAYS 4

#define POLL_INTERVAL_US 100

/* What the launch thread is doing. */
typedef enum stage {
    IDLE,    /* nothing; the caller owns `handle`, `group` and `result` */
    CALLING, /* it is in NCCL calls that wait for no other rank */
    ENDING   /* it is in a blocking ncclGroupEnd; `handle` is set by now, or never will be */
} stage;

struct gpmpi_nccl_comm {
    gpmpi_gpu *gpu;
    ncclUniqueId id;
    uint32_t ranks, rank;
    ncclComm_t handle;
    gpmpi_nccl_group group;
    ncclResult_t result; /* of the last group */

    bool shares_cpu; /* with NCCL's proxy thread, which moves its data over the network */
    bool has_launch_thread;
    /* Whether NCCL has made a blocking communicator. It is set together with `handle`. */
    bool blocks;
    bool always_waits; /* an environment variable makes every launch liable to wait */
    pthread_t launch_thread;
    sem_t wake_up;       /* wakes the launch thread, which exits if the stage is IDLE */
    _Atomic stage stage; /* the caller sets CALLING, and the launch thread the others */

    /* The work queue entries that have been launched since the stream was last idle. */
    uint64_t load;
    uint64_t patterns[PATTERN_SETS][PATTERN_WAYS]; /* the newest first in each set */
};

/* NCCL's environment variables override the config. They are read after the call, because by then
 * NCCL has added those from its configuration files to the environment. */
static ncclResult_t begin_comm(gpmpi_nccl_comm *comm)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = comm->has_launch_thread;
    const ncclResult_t result = gpmpi_nccl.ncclCommInitRankConfig(
        &comm->handle, (int)comm->ranks, comm->id, (int)comm->rank, &config);
    comm->blocks = comm->has_launch_thread && gpmpi_nccl_variable_is_on("NCCL_COMM_BLOCKING", true);
    comm->always_waits = gpmpi_nccl_variable_is_on("CUDA_LAUNCH_BLOCKING", false) ||
                         gpmpi_nccl_variable_is_on("NCCL_CHECK_MODE", false) ||
                         gpmpi_nccl_variable_is_on("NCCL_WORK_FIFO_BYTES", false);
    return result;
}

static ncclResult_t make_calls(gpmpi_nccl_comm *comm)
{
    return comm->handle ? gpmpi_nccl_group_issue(&comm->group, comm->handle, comm->gpu->nccl_stream)
                        : begin_comm(comm);
}

/* Inside a group, even ncclCommInitRankConfig leaves its waiting to ncclGroupEnd. So it returns the
 * handle at once, and another thread can use that to abort the wait. */
static ncclResult_t run_group(gpmpi_nccl_comm *comm, bool by_launch_thread)
{
    const ncclResult_t started = gpmpi_nccl.ncclGroupStart();
    if (started != ncclSuccess)
        return started;
    const ncclResult_t called = make_calls(comm);
    if (by_launch_thread && comm->blocks)
        atomic_store(&comm->stage, ENDING);
    const ncclResult_t ended = gpmpi_nccl.ncclGroupEnd();
    return gpmpi_nccl_failed(called) ? called : ended;
}

static ncclResult_t enter_and_run(gpmpi_nccl_comm *comm)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(comm->gpu, &guard) != GPMPI_OK)
        return ncclUnhandledCudaError;
    const ncclResult_t result = comm->has_launch_thread ? run_group(comm, true) : begin_comm(comm);
    gpmpi_gpu_leave(&guard);
    return result;
}

static void *thread_main(void *argument)
{
    gpmpi_nccl_comm *comm = argument;
    for (;;) {
        if (sem_wait(&comm->wake_up) != 0)
            continue;
        if (atomic_load(&comm->stage) == IDLE)
            return NULL;
        comm->result = enter_and_run(comm);
        atomic_store(&comm->stage, IDLE);
    }
}

static void wake_launch_thread(gpmpi_nccl_comm *comm)
{
    atomic_store(&comm->stage, CALLING);
    sem_post(&comm->wake_up);
}

static void free_comm(gpmpi_nccl_comm *comm)
{
    if (comm->shares_cpu)
        gpmpi_wait_unshare_cpu();
    sem_destroy(&comm->wake_up);
    free(comm->group.calls);
    free(comm);
}

gpmpi_nccl_comm *gpmpi_nccl_comm_open(gpmpi_gpu *gpu, const ncclUniqueId *id, uint32_t ranks,
                                      uint32_t rank)
{
    gpmpi_nccl_comm *comm = calloc(1, sizeof *comm);
    if (!comm)
        return NULL;
    comm->gpu = gpu;
    comm->id = *id;
    comm->ranks = ranks;
    comm->rank = rank;
    comm->has_launch_thread = gpmpi_nccl.version >= LAUNCH_THREAD_FROM_VERSION;
    comm->shares_cpu = gpmpi_wait_share_cpu();
    if (comm->shares_cpu)
        GPMPI_INFO("this rank is bound to one CPU, so its waits yield to NCCL's threads");
    sem_init(&comm->wake_up, 0, 0);
    if (!comm->has_launch_thread) {
        comm->result = enter_and_run(comm);
    } else if (gpmpi_thread_start(&comm->launch_thread, "gpmpi-nccl", thread_main, comm) == 0) {
        wake_launch_thread(comm);
    } else {
        free_comm(comm);
        return NULL;
    }
    return comm;
}

ncclResult_t gpmpi_nccl_comm_state(gpmpi_nccl_comm *comm)
{
    ncclResult_t state = ncclSuccess;
    if (atomic_load(&comm->stage) != IDLE)
        return ncclInProgress;
    if (gpmpi_nccl_failed(comm->result))
        return comm->result;
    const ncclResult_t asked = gpmpi_nccl.ncclCommGetAsyncError(comm->handle, &state);
    return asked == ncclSuccess ? state : asked;
}

gpmpi_nccl_group *gpmpi_nccl_comm_group(gpmpi_nccl_comm *comm)
{
    comm->group.count = 0;
    return &comm->group;
}

/* Remembers a pattern, and returns whether it is new or had been evicted. It is safe to do this
 * before the launch, because after a failed launch the communicator is never used again. */
static bool remember_pattern(gpmpi_nccl_comm *comm, uint64_t pattern)
{
    uint64_t *set = comm->patterns[pattern % PATTERN_SETS];
    for (unsigned way = 0; way < PATTERN_WAYS; way++)
        if (set[way] == pattern)
            return false;
    memmove(set + 1, set, (PATTERN_WAYS - 1) * sizeof *set);
    set[0] = pattern;
    return true;
}

static bool may_wait(gpmpi_nccl_comm *comm)
{
    comm->load += gpmpi_nccl_group_load(&comm->group, comm->ranks);
    return remember_pattern(comm, gpmpi_nccl_group_pattern(&comm->group)) ||
           comm->load > SAFE_LOAD || comm->always_waits;
}

void gpmpi_nccl_comm_launch(gpmpi_nccl_comm *comm)
{
    if (comm->blocks && may_wait(comm))
        wake_launch_thread(comm);
    else
        comm->result = run_group(comm, false);
}

void gpmpi_nccl_comm_drained(gpmpi_nccl_comm *comm)
{
    comm->load = 0;
}

static void await_launch_thread(const gpmpi_nccl_comm *comm, stage enough)
{
    for (stage now; (now = atomic_load(&comm->stage)) != IDLE && now != enough;)
        usleep(POLL_INTERVAL_US);
}

/* Aborts a communicator in which the launch thread is waiting. ncclCommAbort ends the wait and then
 * frees the communicator, even if that thread is still using it. Inside a group, it ends the wait
 * at once but frees only in ncclGroupEnd. So the launch thread can leave NCCL in between. */
static ncclResult_t abort_while_waiting(gpmpi_nccl_comm *comm)
{
    const ncclResult_t started = gpmpi_nccl.ncclGroupStart();
    if (started != ncclSuccess)
        return started;
    GPMPI_INFO("aborting an NCCL communicator while it waits for other ranks");
    const ncclResult_t aborted = gpmpi_nccl.ncclCommAbort(comm->handle);
    await_launch_thread(comm, IDLE);
    const ncclResult_t ended = gpmpi_nccl.ncclGroupEnd();
    return gpmpi_nccl_failed(aborted) ? aborted : ended;
}

/* Prefers ncclCommDestroy, because only that lets the network finish sending the data of a
 * completed kernel. */
static ncclResult_t end_comm(gpmpi_nccl_comm *comm, bool abort)
{
    await_launch_thread(comm, ENDING);
    if (!comm->handle)
        return ncclSuccess;
    if (atomic_load(&comm->stage) != IDLE)
        return abort_while_waiting(comm);
    return abort || gpmpi_nccl_comm_state(comm) != ncclSuccess
               ? gpmpi_nccl.ncclCommAbort(comm->handle)
               : gpmpi_nccl.ncclCommDestroy(comm->handle);
}

/* After cudaDeviceReset, NCCL would free streams and memory that no longer exist. So the
 * communicator is not destroyed then, and its host memory leaks. */
void gpmpi_nccl_comm_close(gpmpi_nccl_comm *comm, bool abort)
{
    if (gpmpi_gpu_alive(comm->gpu)) {
        gpmpi_guard guard;
        const bool entered = gpmpi_gpu_enter(comm->gpu, &guard) == GPMPI_OK;
        const ncclResult_t result = end_comm(comm, abort);
        if (gpmpi_nccl_failed(result))
            GPMPI_INFO("ending an NCCL communicator: %s", gpmpi_nccl.ncclGetErrorString(result));
        if (entered)
            gpmpi_gpu_leave(&guard);
    }
    if (comm->has_launch_thread) {
        await_launch_thread(comm, IDLE);
        sem_post(&comm->wake_up);
        pthread_join(comm->launch_thread, NULL);
    }
    free_comm(comm);
}
