/* Maps a target's memory, and carries out this rank's own accesses. */
#include "backend/direct/window/accumulate.h"
#include "cuda/retry.h"
#include "shm/arena.h"

bool gpmpi_access_map(const gpmpi_access_context *context, uint32_t owner, gpmpi_ipc_ref ref,
                      gpmpi_import **import, uint64_t *address)
{
    const uint32_t host_rank = context->shared->host_rank[owner];
    const uint16_t index = (uint16_t)ref.index;
    uint64_t base = 0;
    gpmpi_guard guard;
    bool mapped = false;
    *import = NULL;
    if (host_rank == gpmpi_host.rank) { /* a process cannot open its own IPC handles */
        mapped = gpmpi_export_find(index, context->gpu, &base);
    } else {
        gpmpi_import_lock();
        mapped = gpmpi_import_hold_mapped(context->gpu, host_rank, index, import, &base);
        const bool opens = !mapped && gpmpi_gpu_enter(context->gpu, &guard) == GPMPI_OK;
        if (opens) {
            mapped = GPMPI_RETRY(gpmpi_import_hold(context->gpu, host_rank, index, import,
                                                   &base)) == GPMPI_OK;
            gpmpi_gpu_leave(&guard);
        }
        gpmpi_import_unlock();
        if (opens)
            gpmpi_arena_watch_mappings();
    }
    *address = base + ref.offset;
    return mapped;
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
static void stop_accumulating(gpmpi_window_batch *batch, atomic_bool *held)
{
    if (!held)
        return;
    gpmpi_window_batch_wait(batch);
    atomic_store_explicit(held, false, memory_order_release);
}

/* A rank holds one such lock at a time, and waits only for its own work meanwhile. Returns the lock
 * that is now held, or NULL after a failure. */
static atomic_bool *start_accumulating(const gpmpi_access_context *context,
                                       gpmpi_window_batch *batch, uint32_t target,
                                       atomic_bool *held)
{
    atomic_bool *wanted = &gpmpi_window_member_of(context->shared, target)->accumulating;
    gpmpi_window_wait wait = {.shared = context->shared, .call = context->call};
    if (held == wanted)
        return held;
    stop_accumulating(batch, held);
    for (; batch->status == GPMPI_OK; batch->status = gpmpi_window_pause(&wait))
        if (!atomic_load_explicit(wanted, memory_order_relaxed) &&
            !atomic_exchange_explicit(wanted, true, memory_order_acquire))
            return wanted;
    return NULL;
}

static bool has_own_work(const gpmpi_access_list *list)
{
    const gpmpi_access *access = TAILQ_FIRST(list);
    while (access && access->skipped)
        access = TAILQ_NEXT(access, link);
    return access != NULL;
}

gpmpi_status gpmpi_access_run(const gpmpi_access_context *context, const gpmpi_access_list *list)
{
    gpmpi_window_batch batch;
    atomic_bool *held = NULL;
    if (!has_own_work(list))
        return GPMPI_OK;
    if (gpmpi_window_batch_begin(&batch, context->gpu) != GPMPI_OK)
        return batch.status;
    for (const gpmpi_access *access = TAILQ_FIRST(list); access && batch.status == GPMPI_OK;
         access = TAILQ_NEXT(access, link)) {
        const gpmpi_block *remote = &access->remote;
        if (access->skipped)
            continue;
        if (access->atomic) {
            held = start_accumulating(context, &batch, access->target, held);
            if (held)
                gpmpi_window_accumulate(&batch, access);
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
