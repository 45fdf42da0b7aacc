/* Maps a target's memory, and carries out this rank's own accesses. */
#include "backend/direct/window/accumulate.h"
#include "cuda/retry.h"
#include "shm/arena.h"

static gpmpi_status try_import(gpmpi_gpu *gpu, uint32_t host_rank, uint16_t index,
                               gpmpi_import **import, uint64_t *base)
{
    gpmpi_guard guard;
    gpmpi_status status = GPMPI_OK;
    gpmpi_import_lock();
    const bool opens = !gpmpi_import_hold_mapped(gpu, host_rank, index, import, base);
    if (opens && (status = gpmpi_gpu_enter(gpu, &guard)) == GPMPI_OK) {
        status = gpmpi_import_hold(gpu, host_rank, index, import, base);
        gpmpi_gpu_leave(&guard);
    }
    gpmpi_import_unlock();
    if (opens)
        gpmpi_arena_watch_mappings();
    return status;
}

gpmpi_status gpmpi_access_map(const gpmpi_access_context *context, uint32_t owner,
                              gpmpi_ipc_ref ref, gpmpi_import **import, uint64_t *address)
{
    const uint32_t host_rank = context->shared->host_rank[owner];
    const uint16_t index = (uint16_t)ref.index;
    uint64_t base = 0;
    gpmpi_status status = GPMPI_OK;
    *import = NULL;
    if (host_rank != gpmpi_host.rank)
        status = GPMPI_RETRY(try_import(context->gpu, host_rank, index, import, &base));
    else if (!gpmpi_export_find(index, context->gpu, &base)) /* it cannot open its own handles */
        status = GPMPI_ERR_BUFFER;
    *address = base + ref.offset;
    return status;
}

void gpmpi_access_unmap(gpmpi_import *import)
{
    if (!import)
        return;
    gpmpi_import_lock();
    gpmpi_import_release(&import, 1);
    gpmpi_import_unlock();
}

/* Gives back the `accumulating` lock that is `held`, if any, once the batch's work is over. */
static void stop_accumulating(gpmpi_window_batch *batch, gpmpi_window_lock *held)
{
    if (!held)
        return;
    gpmpi_window_batch_wait(batch);
    gpmpi_window_unlock(held, true);
}

/* A rank holds one such lock at a time, and waits only for its own work meanwhile. Returns the lock
 * that is now held, or NULL after a failure. */
static gpmpi_window_lock *start_accumulating(const gpmpi_access_context *context,
                                             gpmpi_window_batch *batch, uint32_t target,
                                             gpmpi_window_lock *held)
{
    gpmpi_window_lock *wanted = &gpmpi_window_member_of(context->shared, target)->accumulating;
    if (held == wanted)
        return held;
    stop_accumulating(batch, held);
    if (batch->status == GPMPI_OK)
        batch->status = gpmpi_window_acquire(context->shared, wanted, true, context->call);
    return batch->status == GPMPI_OK ? wanted : NULL;
}

static gpmpi_status run_once(const gpmpi_access_context *context, const gpmpi_access_list *list)
{
    gpmpi_window_batch batch;
    gpmpi_window_lock *held = NULL;
    if (gpmpi_window_batch_begin(&batch, context->gpu) != GPMPI_OK)
        return batch.status;
    for (const gpmpi_access *access = TAILQ_FIRST(list); access && batch.status == GPMPI_OK;
         access = TAILQ_NEXT(access, link)) {
        const gpmpi_block *remote = &access->remote;
        if (access->skipped || access->by_proxy)
            continue;
        if (access->atomic) {
            held = start_accumulating(context, &batch, access->target, held);
            if (held)
                gpmpi_window_accumulate(context, &batch, access);
        } else if (access->origin.bytes > 0) {
            gpmpi_window_batch_copy(&batch, remote, 0, &access->origin, access->from,
                                    remote->bytes);
        } else {
            gpmpi_window_batch_copy(&batch, &access->result, access->from, remote, 0,
                                    remote->bytes);
        }
    }
    stop_accumulating(&batch, held);
    return gpmpi_window_batch_end(&batch);
}

static gpmpi_status run_by_proxy(const gpmpi_access_context *context, const gpmpi_access *access)
{
    gpmpi_window_lock *lock =
        &gpmpi_window_member_of(context->shared, access->target)->accumulating;
    gpmpi_status status = gpmpi_window_acquire(context->shared, lock, true, context->call);
    if (status != GPMPI_OK)
        return status;
    status = gpmpi_window_run_on_host(context, access);
    gpmpi_window_unlock(lock, true);
    return status;
}

/* Accesses by proxy are older than the others, since a rank that has got a GPU keeps it. */
gpmpi_status gpmpi_access_run(const gpmpi_access_context *context, const gpmpi_access_list *list)
{
    bool has_work = false, has_atomic = false;
    gpmpi_status status = GPMPI_OK;
    for (const gpmpi_access *access = TAILQ_FIRST(list); access && status == GPMPI_OK;
         access = TAILQ_NEXT(access, link)) {
        if (access->skipped)
            continue;
        if (access->by_proxy)
            status = run_by_proxy(context, access);
        has_work |= !access->by_proxy;
        has_atomic |= access->atomic;
    }
    if (status != GPMPI_OK || !has_work)
        return status;
    /* Puts and gets can be repeated. An atomic access cannot, since it may have taken effect. */
    return has_atomic ? run_once(context, list) : GPMPI_RETRY(run_once(context, list));
}
