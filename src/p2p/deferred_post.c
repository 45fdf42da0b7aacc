#include "p2p/deferred_post.h"

#include <stdlib.h>

#include "report/report.h"
#include "runtime/error.h"
#include "runtime/spares.h"
#include "select/select.h"
#include "util/log.h"

static gpmpi_spares spares;

static gpmpi_host_copy *copy_of(gpmpi_request *request)
{
    return ((gpmpi_deferred_post *)request)->copy;
}

static bool would_wait(gpmpi_request *request)
{
    return gpmpi_host_copy_must_wait(copy_of(request));
}

static void start_delivery(gpmpi_request *request, const MPI_Status *status)
{
    gpmpi_host_copy_unload(copy_of(request), gpmpi_host_copy_received(copy_of(request), status));
}

static gpmpi_status finish_delivery(gpmpi_request *request, const MPI_Status *status)
{
    (void)status;
    return gpmpi_host_copy_wait(copy_of(request));
}

static void release(gpmpi_request *request)
{
    gpmpi_deferred_post *post = (gpmpi_deferred_post *)request;
    if (request->active && !request->freed)
        gpmpi_report_recall(post->route);
    if (post->copy) {
        gpmpi_host_copy_close(post->copy);
        free(post->copy);
    }
    gpmpi_event_drop(&post->event);
    gpmpi_spares_free(&spares, post);
}

static const gpmpi_request_ops plain_ops = {.release = release};
static const gpmpi_request_ops copy_ops = {.would_wait = would_wait,
                                           .prepare = start_delivery,
                                           .finish = finish_delivery,
                                           .release = release};

/* Fills in `block` and `route`, and returns whether that is `native`. Managed memory may be better
 * left on the CPU, which p2p/staged.h finds out. */
static bool is_native(gpmpi_deferred_post *post, const gpmpi_memory *hint)
{
    const gpmpi_p2p_side *side = gpmpi_p2p_side_of(&post->call);
    gpmpi_block *block = &post->block;
    if (gpmpi_block_describe(block, gpmpi_address(side->buffer), side->count, side->type) !=
            GPMPI_OK ||
        gpmpi_block_classify(block, hint) != GPMPI_OK || !block->memory.gpu ||
        block->memory.kind == GPMPI_MEMORY_MANAGED)
        return false;
    post->route = gpmpi_select_message(post->policy, block->bytes, post->obstacle,
                                       gpmpi_block_native_obstacle(block));
    return post->route.backend == GPMPI_BACKEND_NATIVE;
}

gpmpi_deferred_post *gpmpi_deferred_post_make(const gpmpi_p2p_call *call, const gpmpi_comm *comm,
                                              gpmpi_reason obstacle, const gpmpi_memory *hint,
                                              bool ask_first)
{
    gpmpi_deferred_post *post = gpmpi_spares_allocate(&spares, sizeof *post);
    if (!post)
        return NULL;
    post->request = (gpmpi_request){.ops = &plain_ops, .comm = call->comm};
    post->call = *call;
    post->event = (gpmpi_event){0};
    post->obstacle = obstacle;
    post->policy = &comm->policy;
    post->copy = NULL;
    post->next = NULL;
    if (!is_native(post, hint) ||
        (ask_first ? gpmpi_event_after_application : gpmpi_event_mark_application)(
            &post->event, post->block.memory.gpu) != GPMPI_OK ||
        gpmpi_request_defer(&post->request, call->request) != GPMPI_OK) {
        release(&post->request);
        return NULL;
    }
    gpmpi_report_recall(post->route);
    return post;
}

/* The library may write a receive's buffer at any time, so while the application's work is using
 * it, the library gets a copy. That takes the event over. */
static gpmpi_status open_copy(gpmpi_deferred_post *post, gpmpi_p2p_side *side)
{
    gpmpi_host_copy *copy = post->copy = calloc(1, sizeof *copy);
    if (!copy)
        return GPMPI_ERR_MEMORY;
    copy->block = post->block;
    copy->staged = true;
    copy->on_gpu = gpmpi_select_gpu_copy(post->policy, post->block.bytes);
    const gpmpi_status status = gpmpi_host_copy_open(copy, true, &side->buffer, &side->type);
    if (status != GPMPI_OK)
        return status;
    copy->event = post->event;
    post->event = (gpmpi_event){0};
    post->route = copy->on_gpu ? (gpmpi_route){GPMPI_BACKEND_NATIVE, GPMPI_WHY_GPU_COPY}
                               : (gpmpi_route){GPMPI_BACKEND_STAGED, post->obstacle};
    return GPMPI_OK;
}

/* If the buffer has gone with its context, all that is left to do with a receive is to cancel it.
 */
static gpmpi_status ready_buffer(gpmpi_deferred_post *post, bool has_context)
{
    if (!has_context) {
        post->call.recv.buffer = NULL;
        post->call.recv.count = 0;
        return post->call.kind == GPMPI_SEND ? GPMPI_ERR_BUFFER : GPMPI_OK;
    }
    const gpmpi_status status = gpmpi_event_test(&post->event);
    return status == GPMPI_PENDING ? open_copy(post, &post->call.recv) : status;
}

/* A failure is raised at once, since the program may wait for a reply before it waits for this
 * request. */
void gpmpi_deferred_post_start(gpmpi_deferred_post *post, bool has_context)
{
    gpmpi_p2p_call *call = &post->call;
    MPI_Request in_library = MPI_REQUEST_NULL;
    gpmpi_report_call span = gpmpi_report_begin(call->kind, call->form);
    span.unseen = true;
    call->request = &in_library;
    const gpmpi_status status = ready_buffer(post, has_context);
    const int code = status == GPMPI_OK ? call->issue(call) : gpmpi_error_class(status);
    call->request = NULL;
    gpmpi_report_end(&span, post->route, post->block.bytes);
    if (status == GPMPI_OK && code != MPI_SUCCESS) /* the program may free the request unseen */
        GPMPI_ERROR("%s: the MPI library has refused the deferred call", call->name);
    if (post->copy && code == MPI_SUCCESS)
        post->request.ops = &copy_ops;
    post->request.needs_no_finish = !post->copy; /* not before: an error handler may free it */
    gpmpi_request_post(&post->request, code == MPI_SUCCESS ? in_library : MPI_REQUEST_NULL, code);
    (void)gpmpi_error_raise(call->comm, call->name, status);
}
