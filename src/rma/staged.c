/* One-sided operations that the MPI library makes, on host copies of the origin's device buffers. A
 * copy lives until the operation is complete: at a synchronisation call, or when its request is. */
#include <limits.h>
#include <stdlib.h>

#include "backend/staged/host_copy.h"
#include "report/report.h"
#include "request/request.h"
#include "rma/window.h"
#include "runtime/real.h"
#include "select/select.h"

typedef struct gpmpi_staged_access {
    gpmpi_request request;
    TAILQ_ENTRY(gpmpi_staged_access) link;
    gpmpi_window *window;
    uint64_t number;
    int target;
    /* The window's mutex guards these three. */
    bool listed, has_request;
    gpmpi_status outcome; /* of the delivery */
    gpmpi_host_copy copy[GPMPI_RMA_ROLES];
    /* An accumulate needs its predefined type, so elements with gaps, such as MPI_DOUBLE_INT, get
     * their gaps back in `padded`. `shape` is that of such an array. */
    char *padded[GPMPI_RMA_ROLES];
    gpmpi_shape shape[GPMPI_RMA_ROLES];
    uint64_t result_bytes;
} staged_access;

static void close_copies(staged_access *access)
{
    for (gpmpi_rma_role role = GPMPI_RMA_ORIGIN; role < GPMPI_RMA_ROLES; role++) {
        gpmpi_host_copy_close(&access->copy[role]);
        free(access->padded[role]);
        access->padded[role] = NULL;
    }
}

static gpmpi_status pad(staged_access *access, gpmpi_rma_role role, gpmpi_rma_buffer *buffer)
{
    const gpmpi_host_copy *copy = &access->copy[role];
    const gpmpi_layout *element = gpmpi_layout_predefined(copy->block.layout->basic);
    if (!element || element->dense)
        return GPMPI_OK;
    const uint64_t count = copy->block.bytes / element->size;
    access->padded[role] = calloc(count, (size_t)element->extent);
    if (!access->padded[role])
        return GPMPI_ERR_MEMORY;
    gpmpi_layout_shape(element, count, &access->shape[role]);
    if (role != GPMPI_RMA_RESULT)
        gpmpi_shape_unpack(&access->shape[role], access->padded[role], 0, copy->block.bytes,
                           copy->copy.data);
    *buffer = (gpmpi_rma_buffer){access->padded[role], (int64_t)count, copy->block.layout->basic};
    return GPMPI_OK;
}

/* Gets one buffer ready, and puts what the library gets in its place. */
static gpmpi_status open_buffer(staged_access *access, gpmpi_rma_call *call, gpmpi_rma_role role)
{
    gpmpi_host_copy *copy = &access->copy[role];
    gpmpi_rma_buffer *buffer = &call->buffer[role];
    const bool receives = role == GPMPI_RMA_RESULT;
    gpmpi_status status = gpmpi_host_copy_open(copy, true, &buffer->address, &buffer->type);
    if (status == GPMPI_OK)
        status = receives ? gpmpi_host_copy_expect(copy) : gpmpi_host_copy_load(copy);
    if (status == GPMPI_OK && copy->copy.data && call->kind == GPMPI_ACCUMULATE)
        status = pad(access, role, buffer);
    return status;
}

/* The caller holds the window's mutex for these two. */
static void start_delivery(staged_access *access)
{
    gpmpi_host_copy *copy = &access->copy[GPMPI_RMA_RESULT];
    if (access->padded[GPMPI_RMA_RESULT])
        gpmpi_shape_pack(&access->shape[GPMPI_RMA_RESULT], access->padded[GPMPI_RMA_RESULT], 0,
                         access->result_bytes, copy->copy.data);
    gpmpi_host_copy_unload(copy, access->result_bytes);
}

static void finish_delivery(staged_access *access)
{
    access->outcome = gpmpi_host_copy_wait(&access->copy[GPMPI_RMA_RESULT]);
    close_copies(access);
    TAILQ_REMOVE(&access->window->staged, access, link);
    access->listed = false;
}

gpmpi_status gpmpi_rma_deliver(gpmpi_window *window, gpmpi_rma_scope scope)
{
    gpmpi_status status = GPMPI_OK;
    staged_access *access = NULL, *next = NULL;
    pthread_mutex_lock(&window->mutex);
    TAILQ_FOREACH (access, &window->staged, link)
        if (gpmpi_rma_covers(scope, access->target, access->number))
            start_delivery(access);
    for (access = TAILQ_FIRST(&window->staged); access; access = next) {
        next = TAILQ_NEXT(access, link);
        if (!gpmpi_rma_covers(scope, access->target, access->number))
            continue;
        finish_delivery(access);
        status = status == GPMPI_OK ? access->outcome : status;
        if (!access->has_request)
            free(access);
    }
    pthread_mutex_unlock(&window->mutex);
    return status;
}

/* Returns the least target above `after` that has an operation in `scope`, or INT_MAX. */
static int next_target(gpmpi_window *window, gpmpi_rma_scope scope, int after)
{
    int least = INT_MAX;
    const staged_access *access = NULL;
    pthread_mutex_lock(&window->mutex);
    TAILQ_FOREACH (access, &window->staged, link)
        if (access->target > after && access->target < least &&
            gpmpi_rma_covers(scope, access->target, access->number))
            least = access->target;
    pthread_mutex_unlock(&window->mutex);
    return least;
}

bool gpmpi_rma_has_staged(gpmpi_window *window, gpmpi_rma_scope scope)
{
    return next_target(window, scope, -1) != INT_MAX;
}

/* An unlock takes its operations off the list, so the target of a listed one is still locked. */
int gpmpi_rma_flush_staged(gpmpi_window *window, gpmpi_rma_scope scope)
{
    int code = MPI_SUCCESS;
    for (int target = next_target(window, scope, -1); target != INT_MAX && code == MPI_SUCCESS;
         target = next_target(window, scope, target)) {
        gpmpi_lock_use use = {.rank = target};
        gpmpi_rma_begin_use(window, &use);
        if (next_target(window, scope, target - 1) == target)
            code = GPMPI_REAL(Win_flush_local)(target, window->handle);
        gpmpi_rma_end_use(window, &use);
    }
    return code;
}

/* For an operation with a request, once the library has completed it. */
static gpmpi_status deliver_one(staged_access *access)
{
    pthread_mutex_lock(&access->window->mutex);
    if (access->listed) {
        start_delivery(access);
        finish_delivery(access);
    }
    pthread_mutex_unlock(&access->window->mutex);
    return access->outcome;
}

static gpmpi_status finish(gpmpi_request *request, const MPI_Status *status)
{
    return status->MPI_ERROR == MPI_SUCCESS ? deliver_one((staged_access *)request) : GPMPI_OK;
}

static bool would_wait(gpmpi_request *request)
{
    staged_access *access = (staged_access *)request;
    pthread_mutex_lock(&access->window->mutex);
    const bool waits = access->listed && gpmpi_host_copy_must_wait(&access->copy[GPMPI_RMA_RESULT]);
    pthread_mutex_unlock(&access->window->mutex);
    return waits;
}

/* MPICH over UCX may return a complete request from an MPI_Rput or MPI_Rget of noncontiguous data,
 * while it is still using the origin's buffer. If that may be so, this frees the request and
 * returns true. */
static bool drop_premature_request(const gpmpi_rma_call *call)
{
    int done = 0;
    const gpmpi_layout *target = gpmpi_layout_predefined(call->target_type);
    if (GPMPI_MAY_BE_MPICH && call->kind != GPMPI_ACCUMULATE && !(target && target->dense))
        (void)GPMPI_REAL(Test)(call->request, &done, MPI_STATUS_IGNORE);
    return done;
}

/* Stands in for such a request. */
static gpmpi_status flush_and_deliver(gpmpi_request *request)
{
    staged_access *access = (staged_access *)request;
    gpmpi_window *window = access->window;
    gpmpi_lock_use use = {.rank = access->target};
    if (!request->freed && would_wait(request))
        return GPMPI_PENDING;
    gpmpi_rma_begin_use(window, &use);
    pthread_mutex_lock(&window->mutex);
    const bool is_locked = access->listed; /* see gpmpi_rma_flush_staged */
    pthread_mutex_unlock(&window->mutex);
    const int code =
        is_locked ? GPMPI_REAL(Win_flush_local)(access->target, window->handle) : MPI_SUCCESS;
    gpmpi_rma_end_use(window, &use);
    return code == MPI_SUCCESS ? deliver_one(access) : GPMPI_ERR_MPI;
}

/* An operation that is still listed stays with the window. */
static void release(gpmpi_request *request)
{
    staged_access *access = (staged_access *)request;
    gpmpi_window *window = access->window;
    pthread_mutex_lock(&window->mutex);
    access->has_request = false;
    if (!access->listed)
        free(access);
    pthread_mutex_unlock(&window->mutex);
    gpmpi_window_release(window);
}

static const gpmpi_request_ops ops = {
    .would_wait = would_wait, .finish = finish, .release = release};
static const gpmpi_request_ops flushing_ops = {.test = flush_and_deliver, .release = release};

/* The library has the operation. It gets its number only now, so a synchronisation call that
 * another thread has already begun does not count it as complete. */
static gpmpi_status keep(gpmpi_window *window, staged_access *access, const gpmpi_rma_call *call)
{
    access->window = window;
    access->target = call->target;
    access->listed = true;
    access->has_request = call->has_request;
    access->request = (gpmpi_request){.ops = &ops, .comm = MPI_COMM_NULL};
    pthread_mutex_lock(&window->mutex);
    access->number = ++window->operations;
    TAILQ_INSERT_TAIL(&window->staged, access, link);
    pthread_mutex_unlock(&window->mutex);
    if (!call->has_request)
        return GPMPI_OK;
    atomic_fetch_add(&window->references, 1);
    if (!drop_premature_request(call))
        return gpmpi_request_wrap(&access->request, call->request);
    access->request.ops = &flushing_ops;
    const gpmpi_status status = gpmpi_request_own(&access->request, call->request);
    if (status != GPMPI_OK)
        release(&access->request);
    return status;
}

/* A result buffer may be larger than the target's data. The rest of it must stay as it is. */
static uint64_t result_bytes(const staged_access *access, const gpmpi_rma_call *call)
{
    MPI_Count size = 0;
    if (call->target_count > 0 && call->target_type != MPI_DATATYPE_NULL)
        PMPI_Type_size_x(call->target_type, &size);
    return gpmpi_min(access->copy[GPMPI_RMA_RESULT].block.bytes,
                     (uint64_t)size * (uint64_t)call->target_count);
}

/* Takes `access` over. `reported` is one of its device buffers. */
static int run(gpmpi_window *window, staged_access *access, gpmpi_rma_call *call,
               const gpmpi_host_copy *reported)
{
    const gpmpi_report_call span = gpmpi_report_begin(call->kind, GPMPI_BLOCKING);
    const uint64_t bytes = reported->block.bytes;
    const gpmpi_route route =
        gpmpi_select_origin(&window->policy, call->kind, window->native, reported->obstacle);
    gpmpi_status status = GPMPI_OK;
    for (gpmpi_rma_role role = GPMPI_RMA_ORIGIN; role < GPMPI_RMA_ROLES && status == GPMPI_OK;
         role++) {
        access->copy[role].staged = route.backend == GPMPI_BACKEND_STAGED;
        status = open_buffer(access, call, role);
    }
    const int code = status == GPMPI_OK ? call->issue(call) : MPI_SUCCESS;
    if (status == GPMPI_OK && code == MPI_SUCCESS && route.backend == GPMPI_BACKEND_STAGED) {
        access->result_bytes = result_bytes(access, call);
        status = keep(window, access, call);
    } else {
        close_copies(access);
        free(access);
    }
    const gpmpi_report_row row = gpmpi_report_end(&span, route, bytes);
    if (row != 0 && call->has_request && status == GPMPI_OK && code == MPI_SUCCESS)
        status = gpmpi_request_set_row(call->request, MPI_COMM_NULL, false, row);
    return code != MPI_SUCCESS ? code : gpmpi_window_raise(call->win, call->name, status);
}

int gpmpi_rma_stage(gpmpi_window *window, gpmpi_rma_call *call)
{
    staged_access *access = calloc(1, sizeof *access);
    const gpmpi_host_copy *on_device = NULL;
    gpmpi_status status = access ? GPMPI_OK : GPMPI_ERR_MEMORY;
    for (gpmpi_rma_role role = GPMPI_RMA_ORIGIN; role < GPMPI_RMA_ROLES && status == GPMPI_OK;
         role++) {
        const gpmpi_rma_buffer *buffer = &call->buffer[role];
        gpmpi_host_copy *copy = &access->copy[role];
        if (buffer->count != 0)
            status = gpmpi_host_copy_describe(copy, buffer->address, buffer->count, buffer->type);
        if (!on_device && gpmpi_host_copy_on_device(copy))
            on_device = copy;
    }
    if (call->has_request)
        *call->request = MPI_REQUEST_NULL;
    if (status == GPMPI_OK && on_device && !window &&
        !(window = gpmpi_window_find_or_add(call->win)))
        status = GPMPI_ERR_MEMORY;
    if (status == GPMPI_OK && on_device)
        return run(window, access, call, on_device);
    free(access);
    return status == GPMPI_OK || status == GPMPI_ERR_INVALID
               ? call->issue(call)
               : gpmpi_window_raise(call->win, call->name, status);
}
