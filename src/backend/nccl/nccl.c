/* The nccl backend: one rank on each GPU, its "leader", calls NCCL for all ranks on that GPU.
 * docs/nccl.md describes it. */
#include "backend/nccl/nccl.h"

#include "backend/nccl/abort_message.h"
#include "backend/vote.h"

gpmpi_task_list gpmpi_nccl_tasks = GPMPI_TASK_LIST_INITIALIZER;

static atomic_flag taken = ATOMIC_FLAG_INIT;

bool gpmpi_nccl_try_lock(void)
{
    return !atomic_flag_test_and_set_explicit(&taken, memory_order_acquire);
}

void gpmpi_nccl_unlock(void)
{
    atomic_flag_clear_explicit(&taken, memory_order_release);
}

/* Returns whether NCCL can work on this rank's buffers with no copy before or after. */
static bool takes_as_is(const gpmpi_operands *operands, const gpmpi_gpu *gpu)
{
    const uint32_t width = gpmpi_nccl_reduction(operands->kernel).width;
    if ((operands->traits & (GPMPI_HAS_GAPS | GPMPI_HAS_IRREGULAR)) ||
        !gpmpi_nccl_task_reaches(operands, gpu))
        return false;
    for (const gpmpi_side *side = operands->side; side < operands->side + 2; side++) {
        const gpmpi_block *first = side->list ? side->list : &side->first;
        if (width > 0 && side->bytes > 0 && gpmpi_block_start(first) % width != 0)
            return false;
    }
    return true;
}

/* This takes the task list's lock, because another thread may be aborting the communicator for a
 * failed request. */
static bool has_communicator(const gpmpi_gpu_map *map, const gpmpi_gpu *gpu)
{
    pthread_mutex_lock(&gpmpi_nccl_tasks.lock);
    const bool serves = gpmpi_comm_cache_serves(map->cached, map->serial, gpu);
    pthread_mutex_unlock(&gpmpi_nccl_tasks.lock);
    return serves;
}

uint32_t gpmpi_nccl_traits(const gpmpi_operands *operands)
{
    const gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    const gpmpi_gpu *gpu = gpmpi_vote_gpu(operands);
    const bool stale = map && map->leads && !has_communicator(map, gpu);
    return (stale ? GPMPI_HAS_NCCL_STALE : 0U) |
           (takes_as_is(operands, gpu) ? 0U : GPMPI_HAS_NCCL_COPIES);
}

static void prepare(gpmpi_operation *operation)
{
    const bool locked = (operation->candidates >> GPMPI_BACKEND_NCCL & 1) && gpmpi_nccl_try_lock();
    operation->vote.traits |=
        locked ? gpmpi_nccl_traits(&operation->operands) : GPMPI_HAS_NCCL_BUSY;
}

static void withdraw(gpmpi_operation *operation)
{
    if (!(operation->vote.traits & GPMPI_HAS_NCCL_BUSY))
        gpmpi_nccl_unlock();
}

static gpmpi_status init(gpmpi_operation *operation)
{
    return operation->operands.form == GPMPI_BLOCKING ? gpmpi_operation_sync(operation)
                                                      : gpmpi_nccl_request_init(operation);
}

static gpmpi_status start(gpmpi_operation *operation)
{
    return operation->operands.form == GPMPI_BLOCKING ? gpmpi_nccl_run(operation)
                                                      : gpmpi_nccl_request_start(operation);
}

/* An operation gives back its scratch memory as it ends, and owns nothing else. */
static void release(gpmpi_operation *operation)
{
    (void)operation;
}

static void abort_communicator(gpmpi_operation *operation)
{
    gpmpi_progress_drain(&gpmpi_nccl_tasks);
    gpmpi_nccl_abort(gpmpi_gpu_map_of(operation->operands.comm));
}

static void finish(void)
{
    gpmpi_abort_message_finish();
    gpmpi_comm_cache_drop_all();
}

const gpmpi_backend_ops gpmpi_nccl_ops = {.prepare = prepare,
                                          .withdraw = withdraw,
                                          .init = init,
                                          .start = start,
                                          .test = gpmpi_nccl_request_test,
                                          .release = release,
                                          .abort = abort_communicator,
                                          .finish = finish};
