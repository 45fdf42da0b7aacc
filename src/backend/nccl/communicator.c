#include "backend/nccl/communicator.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"
#include "util/thread.h"

/* Before 2.22 an abort cannot be put in a group, in 2.22 one crashes a connection under way, and up
 * to 2.23 every NVLS launch waits for the host's other ranks. */
#define FIRST_HAS_LAUNCH_THREAD 22400

/* NCCL also waits when its queue of work is full, for kernels that wait for other ranks. So many
 * entries, and not many more, fit its default of 1 MiB on 64 channels. */
#define SAFE_LOAD 256

#define PATTERN_SETS 256
#define PATTERN_WAYS 4

#define NAP_US 100

typedef enum stage {
    IDLE,    /* the escort has nothing to do, and `comm`, `group` and `result` are the caller's */
    CALLING, /* it is in calls that wait for nobody */
    ENDING   /* it is in a blocking ncclGroupEnd, and `comm` is set if it ever will be */
} stage;

struct gpmpi_nccl_comm {
    gpmpi_gpu *gpu;
    ncclUniqueId id;
    uint32_t ranks, rank;
    ncclComm_t comm;
    gpmpi_nccl_group group;
    ncclResult_t result; /* of the last group */

    bool has_launch_thread;
    bool blocks;       /* NCCL has made it a blocking communicator; set with `comm` */
    bool always_waits; /* then any launch may wait */
    pthread_t launch_thread;
    sem_t summons;       /* with the stage IDLE, it dismisses the escort */
    _Atomic stage stage; /* the caller sets CALLING, the escort the others */

    uint64_t load;                                 /* launched since the stream was last idle */
    uint64_t patterns[PATTERN_SETS][PATTERN_WAYS]; /* that have been launched, the newest first */
};

/* A variable of CUDA's or NCCL's. */
static bool is_on(const char *name, bool by_default)
{
    const char *value = getenv(name);
    return value && value[0] != '\0' ? strcmp(value, "0") != 0 : by_default;
}

/* NCCL's variables overrule the config. It has added those of its files by the time it returns. */
static ncclResult_t begin_comm(gpmpi_nccl_comm *line)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = line->has_launch_thread;
    const ncclResult_t result = gpmpi_nccl.ncclCommInitRankConfig(
        &line->comm, (int)line->ranks, line->id, (int)line->rank, &config);
    line->blocks = line->has_launch_thread && is_on("NCCL_COMM_BLOCKING", true);
    line->always_waits = is_on("CUDA_LAUNCH_BLOCKING", false) || is_on("NCCL_CHECK_MODE", false) ||
                         is_on("NCCL_WORK_FIFO_BYTES", false);
    return result;
}

static ncclResult_t make_calls(gpmpi_nccl_comm *line)
{
    return line->comm ? gpmpi_nccl_group_issue(&line->group, line->comm, line->gpu->nccl_stream)
                      : begin_comm(line);
}

/* Within a group, even the start of a communicator leaves its waiting to ncclGroupEnd, and so gives
 * the handle by which it can be aborted. */
static ncclResult_t run_group(gpmpi_nccl_comm *line, bool by_launch_thread)
{
    const ncclResult_t started = gpmpi_nccl.ncclGroupStart();
    if (started != ncclSuccess)
        return started;
    const ncclResult_t called = make_calls(line);
    if (by_launch_thread && line->blocks)
        atomic_store(&line->stage, ENDING);
    const ncclResult_t ended = gpmpi_nccl.ncclGroupEnd();
    return gpmpi_nccl_failed(called) ? called : ended;
}

static ncclResult_t enter_and_run(gpmpi_nccl_comm *line)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(line->gpu, &guard) != GPMPI_OK)
        return ncclUnhandledCudaError;
    const ncclResult_t result = line->has_launch_thread ? run_group(line, true) : begin_comm(line);
    gpmpi_gpu_leave(&guard);
    return result;
}

static void *serve(void *argument)
{
    gpmpi_nccl_comm *line = argument;
    for (;;) {
        if (sem_wait(&line->summons) != 0)
            continue;
        if (atomic_load(&line->stage) == IDLE)
            return NULL;
        line->result = enter_and_run(line);
        atomic_store(&line->stage, IDLE);
    }
}

static void summon(gpmpi_nccl_comm *line)
{
    atomic_store(&line->stage, CALLING);
    sem_post(&line->summons);
}

static void free_line(gpmpi_nccl_comm *line)
{
    sem_destroy(&line->summons);
    free(line->group.calls);
    free(line);
}

gpmpi_nccl_comm *gpmpi_nccl_comm_open(gpmpi_gpu *gpu, const ncclUniqueId *id, uint32_t ranks,
                                      uint32_t rank)
{
    gpmpi_nccl_comm *line = calloc(1, sizeof *line);
    if (!line)
        return NULL;
    line->gpu = gpu;
    line->id = *id;
    line->ranks = ranks;
    line->rank = rank;
    line->has_launch_thread = gpmpi_nccl.version >= FIRST_HAS_LAUNCH_THREAD;
    sem_init(&line->summons, 0, 0);
    if (!line->has_launch_thread) {
        line->result = enter_and_run(line);
    } else if (gpmpi_thread_start(&line->launch_thread, "gpmpi-nccl", serve, line) == 0) {
        summon(line);
    } else {
        free_line(line);
        return NULL;
    }
    return line;
}

ncclResult_t gpmpi_nccl_comm_state(gpmpi_nccl_comm *line)
{
    ncclResult_t state = ncclSuccess;
    if (atomic_load(&line->stage) != IDLE)
        return ncclInProgress;
    if (gpmpi_nccl_failed(line->result))
        return line->result;
    const ncclResult_t asked = gpmpi_nccl.ncclCommGetAsyncError(line->comm, &state);
    return asked == ncclSuccess ? state : asked;
}

gpmpi_nccl_group *gpmpi_nccl_comm_group(gpmpi_nccl_comm *line)
{
    line->group.count = 0;
    return &line->group;
}

/* Whether the pattern is new, or forgotten. If its launch fails, the line is never used again. */
static bool learn(gpmpi_nccl_comm *line, uint64_t pattern)
{
    uint64_t *set = line->patterns[pattern % PATTERN_SETS];
    for (unsigned way = 0; way < PATTERN_WAYS; way++)
        if (set[way] == pattern)
            return false;
    memmove(set + 1, set, (PATTERN_WAYS - 1) * sizeof *set);
    set[0] = pattern;
    return true;
}

static bool may_wait(gpmpi_nccl_comm *line)
{
    line->load += gpmpi_nccl_group_load(&line->group, line->ranks);
    return learn(line, gpmpi_nccl_group_pattern(&line->group)) || line->load > SAFE_LOAD ||
           line->always_waits;
}

void gpmpi_nccl_comm_launch(gpmpi_nccl_comm *line)
{
    if (line->blocks && may_wait(line))
        summon(line);
    else
        line->result = run_group(line, false);
}

void gpmpi_nccl_comm_drained(gpmpi_nccl_comm *line)
{
    line->load = 0;
}

static void await_launch_thread(const gpmpi_nccl_comm *line, stage enough)
{
    for (stage now; (now = atomic_load(&line->stage)) != IDLE && now != enough;)
        usleep(NAP_US);
}

/* ncclCommAbort ends the communicator's waits, and then frees it under any thread that has yet to
 * notice. In a group it does the first at once and the second in ncclGroupEnd, so the escort can
 * leave in between. */
static ncclResult_t abort_under_launch_thread(gpmpi_nccl_comm *line)
{
    const ncclResult_t started = gpmpi_nccl.ncclGroupStart();
    if (started != ncclSuccess)
        return started;
    GPMPI_INFO("aborting an NCCL communicator while it waits for other ranks");
    const ncclResult_t aborted = gpmpi_nccl.ncclCommAbort(line->comm);
    await_launch_thread(line, IDLE);
    const ncclResult_t ended = gpmpi_nccl.ncclGroupEnd();
    return gpmpi_nccl_failed(aborted) ? aborted : ended;
}

/* Only ncclCommDestroy lets the network finish sending what a completed kernel has handed it. */
static ncclResult_t end_comm(gpmpi_nccl_comm *line, bool abort)
{
    await_launch_thread(line, ENDING);
    if (!line->comm)
        return ncclSuccess;
    if (atomic_load(&line->stage) != IDLE)
        return abort_under_launch_thread(line);
    return abort || gpmpi_nccl_comm_state(line) != ncclSuccess
               ? gpmpi_nccl.ncclCommAbort(line->comm)
               : gpmpi_nccl.ncclCommDestroy(line->comm);
}

/* After cudaDeviceReset, NCCL would free streams and memory that are gone: its host side leaks. */
void gpmpi_nccl_comm_close(gpmpi_nccl_comm *line, bool abort)
{
    if (gpmpi_gpu_alive(line->gpu)) {
        gpmpi_guard guard;
        const bool entered = gpmpi_gpu_enter(line->gpu, &guard) == GPMPI_OK;
        const ncclResult_t result = end_comm(line, abort);
        if (gpmpi_nccl_failed(result))
            GPMPI_INFO("ending an NCCL communicator: %s", gpmpi_nccl.ncclGetErrorString(result));
        if (entered)
            gpmpi_gpu_leave(&guard);
    }
    if (line->has_launch_thread) {
        await_launch_thread(line, IDLE);
        sem_post(&line->summons);
        pthread_join(line->launch_thread, NULL);
    }
    free_line(line);
}
