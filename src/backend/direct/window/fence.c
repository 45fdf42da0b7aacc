/* MPI_Win_fence. Where each launch costs a context switch, the ranks describe their puts and gets
 * as "jobs" in shared memory, and the rank whose context ran last launches them all. */
#include "backend/direct/window/access.h"
#include "backend/direct/window/batch.h"
#include "shm/arena.h"
#include "util/clock.h"

/* Returns false if another rank's kernel could not find the block's bytes. */
static bool describe(struct gpmpi_window_buffer *buffer, const gpmpi_block *block, uint32_t owner)
{
    buffer->owner = owner;
    buffer->shaped = gpmpi_block_shape(block, &buffer->shape);
    return !buffer->shaped || buffer->shape.runs == 0;
}

static bool make_job(const gpmpi_access_context *context, gpmpi_access *access,
                     gpmpi_window_job *job)
{
    const gpmpi_shared_window *shared = context->shared;
    const bool puts = access->origin.bytes > 0;
    const gpmpi_block *local = puts ? &access->origin : &access->result;
    struct gpmpi_window_buffer *own = puts ? &job->from : &job->to;
    struct gpmpi_window_buffer *remote = puts ? &job->to : &job->from;
    if (access->atomic || access->by_proxy || access->from > 0 ||
        !gpmpi_memory_is_mappable(&local->memory) || local->memory.gpu != context->gpu ||
        !describe(own, local, shared->rank) || !describe(remote, &access->remote, access->target) ||
        gpmpi_export_hold(&local->memory, false, gpmpi_address(shared) ^ shared->barriers << 40,
                          &access->export) != GPMPI_EXPORT_HELD)
        return false;
    own->ref = gpmpi_ipc_ref_of(&local->memory, access->export, gpmpi_block_start(local));
    remote->ref = access->ref;
    job->bytes = access->remote.bytes;
    return true;
}

static void offer_jobs(const gpmpi_access_context *context, gpmpi_access_list *list,
                       gpmpi_window_arrival *arrival)
{
    arrival->arrived_ns = gpmpi_now_ns();
    arrival->launched_last = atomic_load_explicit(gpmpi_arena_last_launcher(context->gpu),
                                                  memory_order_relaxed) == gpmpi_host.rank + 1;
    for (gpmpi_access *access = TAILQ_FIRST(list); access && arrival->job_count < GPMPI_WINDOW_JOBS;
         access = TAILQ_NEXT(access, link)) {
        access->skipped = make_job(context, access, &arrival->jobs[arrival->job_count]);
        arrival->job_count += access->skipped;
    }
    if (arrival->job_count > 0)
        gpmpi_arena_watch_mappings();
}

/* Picks the last launcher, unless another rank has arrived so late that it has probably been
 * running kernels. Returns false if there are no jobs. */
static bool pick_launcher(const gpmpi_access_context *context)
{
    gpmpi_shared_window *shared = context->shared;
    const gpmpi_window_arrival *previous = NULL, *latest = NULL;
    uint32_t latest_rank = 0, jobs = 0;
    for (uint32_t rank = 0; rank < shared->size; rank++) {
        const gpmpi_window_arrival *arrival = gpmpi_window_arrival_of(shared, rank);
        if (!arrival->can_launch)
            continue;
        jobs += arrival->job_count;
        if (arrival->launched_last) {
            previous = arrival;
            shared->last_launcher = rank;
        }
        if (!latest || arrival->arrived_ns > latest->arrived_ns) {
            latest = arrival;
            latest_rank = rank;
        }
    }
    if (latest &&
        (!previous || latest->arrived_ns >= previous->arrived_ns + context->thresholds->late_ns))
        shared->last_launcher = latest_rank;
    return jobs > 0;
}

static bool make_view(const gpmpi_access_context *context, const struct gpmpi_window_buffer *buffer,
                      gpmpi_import **import, gpmpi_view *view)
{
    *view = (gpmpi_view){.shape = buffer->shaped ? &buffer->shape : NULL};
    return gpmpi_access_map(context, buffer->owner, buffer->ref, import, &view->address) ==
           GPMPI_OK;
}

#define MOST_IMPORTS (8 * GPMPI_WINDOW_JOBS)

static void wait_and_unmap(gpmpi_window_batch *batch, gpmpi_import **imports, uint32_t *count)
{
    gpmpi_window_batch_wait(batch);
    while (*count > 0)
        gpmpi_access_unmap(imports[--*count]);
}

/* Returns whether it has done all jobs. A put or a get can be repeated, so if not, each rank does
 * all its own. */
static bool launch_jobs(const gpmpi_access_context *context)
{
    gpmpi_import *imports[MOST_IMPORTS];
    uint32_t count = 0;
    gpmpi_window_batch batch;
    if (gpmpi_window_batch_begin(&batch, context->gpu) != GPMPI_OK)
        return false;
    bool able = batch.has_kernels;
    for (uint32_t rank = 0; able && rank < context->shared->size; rank++) {
        const gpmpi_window_arrival *arrival = gpmpi_window_arrival_of(context->shared, rank);
        for (uint32_t i = 0; able && i < arrival->job_count; i++) {
            const gpmpi_window_job *job = &arrival->jobs[i];
            gpmpi_view input, output;
            if (count + 2 > MOST_IMPORTS)
                wait_and_unmap(&batch, imports, &count);
            able = make_view(context, &job->from, &imports[count++], &input) &&
                   make_view(context, &job->to, &imports[count++], &output);
            if (able)
                gpmpi_launch_copy(&batch.launch, job->bytes, &input, &output, 1);
        }
    }
    wait_and_unmap(&batch, imports, &count);
    return gpmpi_window_batch_end(&batch) == GPMPI_OK && able;
}

/* Sets `returned` if the launcher could not do the jobs. */
static gpmpi_status run_jobs(const gpmpi_access_context *context, bool *returned)
{
    const gpmpi_shared_window *shared = context->shared;
    _Atomic uint64_t *launched = &gpmpi_window_member_of(shared, shared->last_launcher)->launched;
    gpmpi_window_wait wait = {.shared = shared, .call = context->call};
    gpmpi_status status = GPMPI_OK;
    uint64_t word = 0;
    if (shared->last_launcher == shared->rank)
        atomic_store_explicit(launched, 2 * shared->barriers + !launch_jobs(context),
                              memory_order_release);
    while (status == GPMPI_OK &&
           (word = atomic_load_explicit(launched, memory_order_acquire)) / 2 != shared->barriers)
        status = gpmpi_window_pause(&wait);
    *returned = status == GPMPI_OK && word % 2 == 1;
    return status;
}

/* Afterwards gpmpi_access_run does exactly the accesses that were jobs. */
static void withdraw_jobs(gpmpi_access_list *list)
{
    for (gpmpi_access *access = TAILQ_FIRST(list); access; access = TAILQ_NEXT(access, link)) {
        if (access->skipped)
            gpmpi_export_release(access->export);
        access->skipped = !access->skipped;
    }
}

static gpmpi_window_arrival *clear_arrival(const gpmpi_shared_window *shared, bool can_launch)
{
    gpmpi_window_arrival *arrival = gpmpi_window_next_arrival(shared);
    arrival->can_launch = can_launch;
    arrival->job_count = 0;
    return arrival;
}

/* A rank whose own copies have failed still takes part, so that no other is left waiting. */
gpmpi_status gpmpi_access_fence(const gpmpi_access_context *context, gpmpi_access_list *list,
                                bool can_launch)
{
    gpmpi_window_arrival *arrival = clear_arrival(context->shared, can_launch);
    bool returned = false;
    if (arrival->can_launch)
        offer_jobs(context, list, arrival);
    gpmpi_status own = gpmpi_access_run(context, list);
    gpmpi_status status = gpmpi_window_barrier(context->shared, context->call);
    if (status == GPMPI_OK && pick_launcher(context))
        status = run_jobs(context, &returned);
    withdraw_jobs(list);
    if (returned) {
        own = own == GPMPI_OK ? gpmpi_access_run(context, list) : own;
        (void)clear_arrival(context->shared, false);
        status = gpmpi_window_barrier(context->shared, context->call);
    }
    return own != GPMPI_OK ? own : status;
}
