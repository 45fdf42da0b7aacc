/* One-sided operations on a target's device memory. This checks each call as the MPI library would,
 * and keeps it as one or more accesses (backend/direct/window/access.h) until it must complete. */
#include <stdlib.h>

#include "backend/direct/link.h"
#include "report/report.h"
#include "request/request.h"
#include "rma/window.h"
#include "runtime/error.h"
#include "select/thresholds.h"
#include "shm/mailbox.h"
#include "util/settings.h"

/* An error that has not been raised yet. Its class is MPI_SUCCESS if there is none. */
typedef struct failure {
    int class;
    const char *why;
} failure;

static const failure none = {MPI_SUCCESS, NULL};

static failure failure_of(gpmpi_status status)
{
    return (failure){gpmpi_error_class(status), gpmpi_error_text(status)};
}

static gpmpi_access_context context_of(const gpmpi_window *window, const char *call)
{
    return (gpmpi_access_context){window->shared, window->gpu, &gpmpi_select_thresholds, call};
}

static bool has_valid_target(const gpmpi_window *window, const gpmpi_rma_call *call)
{
    return call->target >= 0 && (uint32_t)call->target < window->shared->size;
}

/* Describes the target's data, at its address in the target. */
static gpmpi_status describe_target(const gpmpi_window *window, const gpmpi_rma_call *call,
                                    gpmpi_block *block)
{
    const gpmpi_window_member *member =
        gpmpi_window_member_of(window->shared, (uint32_t)call->target);
    const uint64_t base = window->dynamic ? 0 : atomic_load(&member->entries[0].address);
    int64_t offset = 0;
    if (__builtin_mul_overflow(call->offset, member->unit, &offset))
        offset = INT64_MIN; /* which is out of range too */
    return gpmpi_block_describe(block, base + (uint64_t)offset, call->target_count,
                                call->target_type);
}

typedef struct run_search {
    const gpmpi_shared_window *shared;
    uint32_t target;
    uint64_t start;
} run_search;

static gpmpi_status stop_at_region(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    const run_search *search = context;
    (void)done;
    return gpmpi_window_overlaps_region(search->shared, search->target,
                                        search->start + (uint64_t)offset, bytes)
               ? GPMPI_ERR_BUFFER
               : GPMPI_OK;
}

/* Whether any of the target's data in a dynamic window is device memory, on which the library would
 * crash. Of a datatype that is past gpmpi's limits, the span of the first element decides. */
static bool reaches_region(const gpmpi_window *window, const gpmpi_rma_call *call)
{
    const uint32_t rank = (uint32_t)call->target;
    gpmpi_block target;
    gpmpi_shape shape;
    int64_t low = 0, high = 0;
    const gpmpi_status status = describe_target(window, call, &target);
    if (status == GPMPI_ERR_LIMIT) {
        MPI_Count first = 0, span = 0;
        PMPI_Type_get_true_extent_x(call->target_type, &first, &span);
        return gpmpi_window_overlaps_region(window->shared, rank, target.buffer + (uint64_t)first,
                                            (uint64_t)span);
    }
    if (status != GPMPI_OK || target.bytes == 0)
        return false;
    gpmpi_block_span(target.layout, target.count, &low, &high);
    run_search search = {window->shared, rank, gpmpi_block_start(&target)};
    return gpmpi_window_overlaps_region(window->shared, rank, target.buffer + (uint64_t)low,
                                        (uint64_t)(high - low)) &&
           (!gpmpi_block_shape(&target, &shape) ||
            gpmpi_shape_walk(&shape, 0, target.bytes, stop_at_region, &search) != GPMPI_OK);
}

bool gpmpi_rma_is_direct(const gpmpi_window *window, const gpmpi_rma_call *call)
{
    if (!window->uses_library || call->target == MPI_PROC_NULL)
        return true;
    return has_valid_target(window, call) &&
           gpmpi_window_has_regions(window->shared, (uint32_t)call->target) &&
           (!window->dynamic || reaches_region(window, call));
}

gpmpi_reason gpmpi_rma_map(const gpmpi_access_context *context, uint32_t owner,
                           const gpmpi_window_region *region, gpmpi_import **import,
                           uint64_t *address)
{
    if (!context->gpu) { /* the owner's proxy will serve this rank */
        *import = NULL;
        *address = region->address;
        return GPMPI_WHY_NONE;
    }
    const gpmpi_reason obstacle = gpmpi_link_obstacle(
        context->gpu, context->shared->host_rank[owner], region->gpu, context->thresholds);
    if (obstacle != GPMPI_WHY_NONE && obstacle != GPMPI_WHY_TRIAL_SLOW) /* there is no other way */
        return obstacle;
    /* A window has no other route either, so it waits until an old mapping can be closed. */
    gpmpi_window_wait wait = {.shared = context->shared, .call = context->call};
    gpmpi_status status = GPMPI_OK;
    do
        status = gpmpi_access_map(context, owner, region->ref, import, address);
    while (status == GPMPI_PENDING && gpmpi_window_pause(&wait) == GPMPI_OK);
    return status == GPMPI_OK ? GPMPI_WHY_NONE : GPMPI_WHY_MAP_FAILED;
}

static void each_layout(const gpmpi_access *access, void (*visit)(gpmpi_layout *))
{
    visit(access->origin.layout);
    visit(access->result.layout);
    visit(access->remote.layout);
}

static void destroy_all(gpmpi_access_list *list)
{
    for (gpmpi_access *access; (access = TAILQ_FIRST(list)); free(access)) {
        TAILQ_REMOVE(list, access, link);
        gpmpi_access_unmap(access->import);
        gpmpi_event_drop(&access->event);
        each_layout(access, gpmpi_layout_release);
    }
}

void gpmpi_rma_drop_accesses(gpmpi_window *window)
{
    destroy_all(&window->accesses);
}

/* The accesses of one call, while they are being made. */
typedef struct maker {
    gpmpi_access_context context;
    gpmpi_access whole; /* the call as one access, with the address in the target */
    gpmpi_access_list made;
    failure failed;
    gpmpi_reason reason; /* of the route */
} maker;

/* Finds the region that holds all of a block of the target's. Returns false if there is none. */
static bool region_of(const maker *work, const gpmpi_block *block, gpmpi_window_region *region)
{
    int64_t low = 0, high = 0;
    gpmpi_block_span(block->layout, block->count, &low, &high);
    return gpmpi_window_find_region(work->context.shared, work->whole.target,
                                    block->buffer + (uint64_t)low, region) >= 0 &&
           block->buffer + (uint64_t)high - region->address <= region->bytes;
}

static void add_part(maker *work, const gpmpi_block *target, uint64_t from)
{
    gpmpi_window_region region;
    gpmpi_import *import = NULL;
    uint64_t mapped = 0;
    if (!region_of(work, target, &region)) {
        work->failed =
            (failure){MPI_ERR_RMA_RANGE,
                      "the target's data is not all within its device memory in the window"};
        return;
    }
    const gpmpi_reason obstacle =
        gpmpi_rma_map(&work->context, work->whole.target, &region, &import, &mapped);
    gpmpi_access *access = obstacle == GPMPI_WHY_NONE ? malloc(sizeof *access) : NULL;
    if (!access) {
        gpmpi_access_unmap(import);
        work->failed = obstacle == GPMPI_WHY_NONE
                           ? failure_of(GPMPI_ERR_MEMORY)
                           : (failure){MPI_ERR_OTHER, gpmpi_reason_meaning(obstacle)};
        return;
    }
    *access = work->whole;
    access->from = from;
    access->import = import;
    access->by_proxy = !work->context.gpu;
    access->ref = region.ref;
    access->ref.offset = (region.ref.offset + (gpmpi_block_start(target) - region.address)) &
                         ((UINT64_C(1) << 48) - 1);
    access->remote = *target;
    access->remote.buffer += mapped - region.address;
    access->remote.memory = (gpmpi_memory){.kind = GPMPI_MEMORY_DEVICE,
                                           .gpu = work->context.gpu,
                                           .base = mapped,
                                           .size = region.bytes};
    each_layout(access, gpmpi_layout_hold);
    TAILQ_INSERT_TAIL(&work->made, access, link);
    if (access->by_proxy)
        work->reason = GPMPI_WHY_NO_GPU;
    else if (atomic_load(&gpmpi_gpu_queue_at(region.gpu)->key) != work->context.gpu->key)
        work->reason = GPMPI_WHY_MANY_GPUS;
}

/* Regions may lie end to end, so a run is cut where one ends. */
static gpmpi_status add_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    maker *work = context;
    const uint64_t start = gpmpi_block_start(&work->whole.remote) + (uint64_t)offset;
    gpmpi_window_region region;
    gpmpi_block part;
    for (uint64_t from = 0; from < bytes && work->failed.class == MPI_SUCCESS; from += part.bytes) {
        uint64_t length = bytes - from;
        if (gpmpi_window_find_region(work->context.shared, work->whole.target, start + from,
                                     &region) >= 0)
            length = gpmpi_min(length, region.address + region.bytes - (start + from));
        (void)gpmpi_block_describe(&part, start + from, (int64_t)length, MPI_BYTE);
        add_part(work, &part, done + from);
    }
    return work->failed.class == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_BUFFER;
}

/* In a dynamic window, one datatype may reach into several attached regions. It then becomes an
 * access for each of its runs, which is not possible where a run is only part of an element. */
static void add_parts(maker *work, bool dynamic)
{
    const gpmpi_block *target = &work->whole.remote;
    const gpmpi_layout *element = gpmpi_layout_predefined(work->whole.type);
    gpmpi_window_region region;
    gpmpi_shape shape;
    if (!dynamic || target->layout->predefined || region_of(work, target, &region) ||
        (work->whole.op != MPI_REPLACE && !(element && element->dense)))
        add_part(work, target, 0);
    else if (gpmpi_block_shape(target, &shape))
        (void)gpmpi_shape_walk(&shape, 0, target->bytes, add_run, work);
    else
        (void)add_run(work, 0, 0, target->bytes);
}

static failure check_op(gpmpi_access *access, const gpmpi_rma_call *call)
{
    gpmpi_layout *element = NULL;
    access->op = call->op == MPI_NO_OP ? MPI_REPLACE : call->op;
    access->type = access->remote.layout->basic;
    if (access->op == MPI_REPLACE)
        return none;
    if (access->type == MPI_DATATYPE_NULL || access->type != access->origin.layout->basic ||
        gpmpi_layout_get(access->type, &element) != GPMPI_OK)
        return (failure){MPI_ERR_TYPE, "both datatypes must consist of one predefined type"};
    const gpmpi_op op = gpmpi_op_of(call->op);
    if (op == GPMPI_OP_USER ||
        (element->element != GPMPI_ELEMENT_NONE && gpmpi_op_kernel(op, element) == GPMPI_NO_KERNEL))
        return (failure){MPI_ERR_OP, "the op is not a predefined one that this type allows"};
    return none;
}

/* Fills in `whole`. If there is nothing to move, its `remote` has 0 bytes. */
static failure describe(const gpmpi_window *window, const gpmpi_rma_call *call, gpmpi_access *whole)
{
    gpmpi_block *const blocks[] = {&whole->origin, &whole->result, &whole->compare};
    if (!has_valid_target(window, call))
        return (failure){MPI_ERR_RANK, "the target is not a rank of the window"};
    const gpmpi_window_peer *peer = &window->peers[call->target];
    if (!atomic_load(&window->fenced) && !peer->started &&
        atomic_load(&peer->lock) == GPMPI_HELD_NONE)
        return (failure){MPI_ERR_RMA_SYNC, "no epoch is open for this target"};
    gpmpi_status status = describe_target(window, call, &whole->remote);
    for (gpmpi_rma_role role = GPMPI_RMA_ORIGIN; role < GPMPI_RMA_ROLES && status == GPMPI_OK;
         role++) {
        const gpmpi_rma_buffer *buffer = &call->buffer[role];
        if (buffer->count != 0)
            status = gpmpi_block_make(blocks[role], buffer->address, buffer->count, buffer->type);
    }
    if (status != GPMPI_OK)
        return failure_of(status);
    const bool reads = call->has_result;
    if (!reads && call->op == MPI_NO_OP)
        return (failure){MPI_ERR_OP, "MPI_NO_OP is only for calls that have a result"};
    const bool writes = call->kind != GPMPI_GET && call->op != MPI_NO_OP;
    if (whole->origin.bytes > whole->remote.bytes ||
        (reads && whole->result.bytes < whole->remote.bytes) ||
        (reads && writes && whole->origin.bytes != whole->remote.bytes))
        return (failure){MPI_ERR_TYPE, "the origin's and the target's data differ in size"};
    if (!reads)
        whole->remote.bytes = whole->origin.bytes;
    whole->target = (uint32_t)call->target;
    whole->atomic = call->kind == GPMPI_ACCUMULATE;
    return whole->remote.bytes > 0 ? check_op(whole, call) : none;
}

/* Takes the accesses in `scope` out of the window's list. The caller holds the mutex. */
static void take(gpmpi_window *window, gpmpi_rma_scope scope, gpmpi_access_list *taken)
{
    TAILQ_INIT(taken);
    for (gpmpi_access *access = TAILQ_FIRST(&window->accesses), *next;
         access && access->number <= scope.last; access = next) {
        next = TAILQ_NEXT(access, link);
        if (!gpmpi_rma_covers(scope, (int)access->target, access->number))
            continue;
        TAILQ_REMOVE(&window->accesses, access, link);
        TAILQ_INSERT_TAIL(taken, access, link);
    }
}

/* Waits for the application's work on the GPUs of the buffers, unless that is `done_gpu`. */
static gpmpi_status await_buffers(const gpmpi_access_list *list, const gpmpi_gpu *done_gpu)
{
    gpmpi_status status = GPMPI_OK;
    for (gpmpi_access *access = TAILQ_FIRST(list); access && status == GPMPI_OK;
         access = TAILQ_NEXT(access, link)) {
        gpmpi_gpu *const gpus[] = {access->origin.memory.gpu, access->result.memory.gpu,
                                   access->compare.memory.gpu};
        status = gpmpi_wait_event(&access->event);
        for (int i = 0; i < GPMPI_RMA_ROLES && status == GPMPI_OK; i++)
            if (gpus[i] != done_gpu)
                status = gpmpi_wait_application(gpus[i]);
    }
    return status;
}

static void note_failure(gpmpi_window *window, const gpmpi_access_list *list, gpmpi_status status)
{
    if (status == GPMPI_OK || TAILQ_EMPTY(list))
        return;
    if (window->failed.status == GPMPI_OK || TAILQ_FIRST(list)->number < window->failed.first)
        window->failed.first = TAILQ_FIRST(list)->number;
    if (TAILQ_LAST(list, gpmpi_access_list)->number > window->failed.last)
        window->failed.last = TAILQ_LAST(list, gpmpi_access_list)->number;
    window->failed.status = status;
}

/* The application's work on the window's GPU is over, or `status` says why that is not known. The
 * mutex stays held, so that another thread's flush does not return while its accesses run here. No
 * other thread may use the window during a fence. */
static gpmpi_status run_in_scope(gpmpi_window *window, gpmpi_rma_scope scope, bool fence,
                                 const char *call, gpmpi_status status)
{
    gpmpi_access_list taken;
    pthread_mutex_lock(&window->mutex);
    const gpmpi_access_context context = context_of(window, call);
    take(window, scope, &taken);
    if (status == GPMPI_OK)
        status = await_buffers(&taken, window->gpu);
    note_failure(window, &taken, status);
    if (status != GPMPI_OK)
        destroy_all(&taken);
    /* A rank may have chosen another GPU since the window was made. */
    const bool can_launch = window->gpu && window->gpu->key >> 1 == window->time_sliced_gpu &&
                            !gpmpi_driver_in_host_function();
    const gpmpi_status outcome = fence ? gpmpi_access_fence(&context, &taken, can_launch)
                                       : gpmpi_access_run(&context, &taken);
    note_failure(window, &taken, outcome);
    destroy_all(&taken);
    pthread_mutex_unlock(&window->mutex);
    return status != GPMPI_OK ? status : outcome;
}

gpmpi_status gpmpi_rma_run_accesses(gpmpi_window *window, gpmpi_rma_scope scope, bool fence,
                                    const char *call)
{
    pthread_mutex_lock(&window->mutex);
    const bool exposes = fence && gpmpi_window_has_regions(window->shared, window->shared->rank);
    gpmpi_gpu *gpu = exposes || !TAILQ_EMPTY(&window->accesses) ? window->gpu : NULL;
    pthread_mutex_unlock(&window->mutex);
    return run_in_scope(window, scope, fence, call, gpmpi_wait_application(gpu));
}

/* The request of MPI_Rput and its relatives. */
typedef struct access_request {
    gpmpi_request request;
    gpmpi_window *window;
    gpmpi_rma_scope scope;
    const char *call;
    gpmpi_event event; /* the application's work from before the call */
} access_request;

/* If the application's work is over for later operations too, they share the request's launch. That
 * is not known of other threads' streams, nor whether the targets of MPI_Win_start have posted. */
static gpmpi_rma_scope widened(gpmpi_window *window, gpmpi_rma_scope scope)
{
    gpmpi_event event = {0};
    pthread_mutex_lock(&window->mutex);
    const gpmpi_access *oldest = TAILQ_FIRST(&window->accesses);
    if (oldest && oldest->number <= scope.last && TAILQ_NEXT(oldest, link) && !window->started &&
        gpmpi_config.sync != GPMPI_SYNC_PER_THREAD &&
        gpmpi_event_after_application(&event, window->gpu) == GPMPI_OK && !event.handle)
        scope = (gpmpi_rma_scope){GPMPI_RMA_ALL, window->operations};
    pthread_mutex_unlock(&window->mutex);
    gpmpi_event_drop(&event);
    return scope;
}

static gpmpi_status test(gpmpi_request *request)
{
    access_request *own = (access_request *)request;
    gpmpi_window *window = own->window;
    gpmpi_status status = gpmpi_event_test(&own->event);
    if (status == GPMPI_PENDING)
        return status;
    status = run_in_scope(window, widened(window, own->scope), false, own->call, status);
    pthread_mutex_lock(&window->mutex);
    if (status == GPMPI_OK && window->failed.first <= own->scope.last &&
        own->scope.last <= window->failed.last)
        status = window->failed.status;
    pthread_mutex_unlock(&window->mutex);
    if (status != GPMPI_OK)
        gpmpi_error_log(own->call, status);
    return status;
}

static void release(gpmpi_request *request)
{
    access_request *own = (access_request *)request;
    gpmpi_event_drop(&own->event);
    gpmpi_window_release(own->window);
    free(own);
}

static const gpmpi_request_ops ops = {.test = test, .release = release};

static gpmpi_status make_request(gpmpi_window *window, const gpmpi_rma_call *call, gpmpi_gpu *gpu,
                                 uint64_t number, gpmpi_report_row row)
{
    access_request *own = malloc(sizeof *own);
    if (!own)
        return GPMPI_ERR_MEMORY;
    *own = (access_request){
        .request = {.ops = &ops, .comm = MPI_COMM_NULL, .reaping = GPMPI_REAP_LAZILY, .row = row},
        .window = window,
        .scope = {call->target, number},
        .call = call->name};
    atomic_fetch_add(&window->references, 1);
    gpmpi_status status = gpmpi_event_after_application(&own->event, gpu);
    if (status == GPMPI_OK)
        status = gpmpi_request_own(&own->request, call->request);
    if (status != GPMPI_OK)
        release(&own->request);
    return status;
}

/* Makes the call's accesses, and adds them to the window's. Returns the number that they share. */
static uint64_t add_to_window(gpmpi_window *window, maker *work, const char *call)
{
    const gpmpi_block *local =
        work->whole.origin.memory.gpu ? &work->whole.origin : &work->whole.result;
    pthread_mutex_lock(&window->mutex);
    gpmpi_window_choose_gpu(window, local->memory.gpu);
    work->context = context_of(window, call);
    const uint64_t number = work->whole.number = ++window->operations;
    TAILQ_INIT(&work->made);
    add_parts(work, window->dynamic);
    if (work->failed.class == MPI_SUCCESS && gpmpi_config.sync == GPMPI_SYNC_PER_THREAD)
        work->failed = failure_of(gpmpi_event_after_application(
            &TAILQ_FIRST(&work->made)->event, local->memory.gpu ? local->memory.gpu : window->gpu));
    if (work->failed.class != MPI_SUCCESS)
        destroy_all(&work->made);
    TAILQ_CONCAT(&window->accesses, &work->made, link);
    pthread_mutex_unlock(&window->mutex);
    return number;
}

int gpmpi_rma_add_access(gpmpi_window *window, const gpmpi_rma_call *call)
{
    maker work = {.failed = none, .reason = GPMPI_WHY_SHARED_GPU};
    uint64_t number = 0;
    gpmpi_report_row row = 0;
    if (call->has_request)
        *call->request = MPI_REQUEST_NULL;
    if (call->target != MPI_PROC_NULL)
        work.failed = describe(window, call, &work.whole);
    if (work.failed.class == MPI_SUCCESS && call->has_request && call->target != MPI_PROC_NULL &&
        window->peers[call->target].started)
        work.failed =
            (failure){MPI_ERR_RMA_SYNC, "a call with a request needs a passive-target epoch"};
    if (work.failed.class == MPI_SUCCESS && work.whole.remote.bytes > 0) {
        const gpmpi_report_call span = gpmpi_report_begin(call->kind, GPMPI_BLOCKING);
        number = add_to_window(window, &work, call->name);
        row = gpmpi_report_end(&span, (gpmpi_route){GPMPI_BACKEND_DIRECT, work.reason},
                               work.whole.remote.bytes);
    }
    if (work.failed.class != MPI_SUCCESS)
        return gpmpi_window_error(call->win, call->name, work.failed.class, work.failed.why);
    return call->has_request
               ? gpmpi_window_raise(call->win, call->name,
                                    make_request(window, call, work.context.gpu, number, row))
               : MPI_SUCCESS;
}
