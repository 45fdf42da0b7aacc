#include "p2p/host_receives.h"

#include <sched.h>

#include "p2p/exchange.h"
#include "p2p/fast_path.h"
#include "p2p/untracked.h"
#include "runtime/comm_id.h"
#include "select/thresholds.h"

gpmpi_host_receive_list gpmpi_host_receives;

/* How many more tracked receives skip the list: see GPMPI_RECEIVES_AFTER_EMPTY. */
static uint32_t skipped_receives;

/* It converts the listed receives if they are in the way. */
static bool has_room(bool tracked)
{
    const gpmpi_host_receive_list *list = &gpmpi_host_receives;
    if (list->end == GPMPI_HOST_RECEIVES || (list->end > 0 && list->tracked != tracked))
        gpmpi_host_receives_convert();
    return list->end == 0 || (list->end < GPMPI_HOST_RECEIVES && list->tracked == tracked);
}

static gpmpi_host_receive *append(MPI_Request handle, gpmpi_comm *comm, bool tracked)
{
    gpmpi_host_receive_list *list = &gpmpi_host_receives;
    gpmpi_host_receive *receive = &list->receives[list->end];
    struct gpmpi_host_receive_hash *hash = gpmpi_host_receives_hash(handle);
    hash->count++;
    hash->place = (uint8_t)list->end;
    list->handles[list->end++] = handle;
    list->tracked = tracked;
    receive->comm = comm;
    receive->claimed = false;
    gpmpi_comm_hold(comm);
    return receive;
}

/* Whether a tracked receive needs no attention from gpmpi until the program waits for it, and no
 * other message needs any meanwhile. */
static bool may_list_tracked(const gpmpi_p2p_side *side)
{
    if (!gpmpi_p2p_has_no_tracked_work() ||
        !gpmpi_p2p_is_plain_host(side->buffer, side->count, side->type) ||
        (uint64_t)side->count * gpmpi_layout_predefined(side->type)->size >=
            GPMPI_WATCHED_HOST_BYTES)
        return false;
    if (skipped_receives == 0)
        return true;
    skipped_receives--;
    return false;
}

static int post_in_library(const gpmpi_p2p_side *side, MPI_Comm comm, MPI_Request *request)
{
    *request = MPI_REQUEST_NULL; /* a failure that the library hides leaves it so */
    return GPMPI_REAL(Irecv)(side->buffer, (int)side->count, side->type, side->peer, side->tag,
                             comm, request);
}

static bool post_tracked(const gpmpi_p2p_side *side, gpmpi_comm *comm, MPI_Request *request,
                         int *code)
{
    MPI_Request handle = MPI_REQUEST_NULL;
    if (!has_room(true) || !may_list_tracked(side) || gpmpi_request_get_handle(&handle) != GPMPI_OK)
        return false;
    *code = post_in_library(side, comm->handle, request);
    if (*code != MPI_SUCCESS || *request == MPI_REQUEST_NULL) {
        gpmpi_request_put_handle(handle);
        return true;
    }
    gpmpi_host_receive *receive = append(handle, comm, true);
    receive->side = *side;
    receive->request = *request;
    receive->complete = false;
    *request = handle;
    return true;
}

/* CUDA has not started, so the buffer is host memory. With one thread in MPI, a derived type needs
 * no reference (p2p/library.h). */
static bool post_untracked(const gpmpi_p2p_side *side, gpmpi_comm *comm, MPI_Request *request,
                           int *code)
{
    _Atomic uint32_t *count = has_room(false) ? gpmpi_untracked_begin(comm, side->tag) : NULL;
    if (!count)
        return false;
    *code = post_in_library(side, comm->handle, request);
    if (*code == MPI_SUCCESS && *request != MPI_REQUEST_NULL)
        append(*request, comm, false)->count = count;
    else
        gpmpi_untracked_end(count);
    return true;
}

bool gpmpi_host_receives_post(void *buffer, int count, MPI_Datatype type, int peer, int tag,
                              MPI_Comm comm, MPI_Request *request, int *code)
{
    const gpmpi_p2p_side side = {buffer, count, type, peer, tag};
    if (!request || !gpmpi_runtime_active())
        return false;
    gpmpi_p2p_notice_cuda();
    gpmpi_comm *state = gpmpi_p2p_comm(comm);
    if (state && gpmpi_comm_may_be_on_host(state, peer)) {
        const bool tracks = atomic_load_explicit(&gpmpi_p2p.tracking, memory_order_relaxed);
        return gpmpi_runtime_is_serial() && (tracks ? post_tracked(&side, state, request, code)
                                                    : post_untracked(&side, state, request, code));
    }
    /* No placeholder can come. */
    if (!gpmpi_p2p_is_plain_host(buffer, count, type))
        return false;
    *code = GPMPI_REAL(Irecv)(buffer, count, type, peer, tag, comm, request);
    return true;
}

/* Returns false if there is no memory. */
static bool convert(gpmpi_host_receive *receive, MPI_Request handle)
{
    if (!gpmpi_host_receives.tracked)
        return gpmpi_untracked_wrap(handle, receive->comm, receive->count);
    if (receive->complete)
        skipped_receives = GPMPI_RECEIVES_AFTER_EMPTY;
    return gpmpi_exchange_take_over(handle, &receive->side, receive->comm, receive->request,
                                    receive->complete ? &receive->status : NULL);
}

void gpmpi_host_receives_convert(void)
{
    gpmpi_host_receive_list *list = &gpmpi_host_receives;
    for (uint32_t place = list->first; place < list->end; place++) {
        if (list->handles[place] == MPI_REQUEST_NULL || list->receives[place].claimed)
            continue;
        while (!convert(&list->receives[place], list->handles[place]))
            sched_yield();
        gpmpi_host_receives_remove(place);
    }
}
