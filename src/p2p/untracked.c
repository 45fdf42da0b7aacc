#include "p2p/untracked.h"

#include <sched.h>
#include <stdlib.h>

#include "p2p/pair.h"
#include "p2p/receive.h"
#include "request/request.h"
#include "runtime/error.h"
#include "runtime/runtime.h"

typedef struct untracked_receive {
    gpmpi_request request;
    gpmpi_comm *comm;
    _Atomic uint32_t *count;
} untracked_receive;

static void add(_Atomic uint32_t *count, int32_t change)
{
    if (gpmpi_runtime_is_serial())
        atomic_store_explicit(count,
                              atomic_load_explicit(count, memory_order_relaxed) + (uint32_t)change,
                              memory_order_release);
    else
        atomic_fetch_add(count, (uint32_t)change);
}

_Atomic uint32_t *gpmpi_untracked_begin(const gpmpi_comm *comm, int tag)
{
    if (atomic_load(&gpmpi_p2p.tracking))
        return NULL;
    _Atomic uint32_t *count = gpmpi_pair_untracked(gpmpi_messages.mailbox, comm, tag);
    add(count, 1);
    if (!atomic_load(&gpmpi_p2p.tracking))
        return count;
    add(count, -1);
    return NULL;
}

/* Another thread may have probed the message that this receive has taken, and be about to receive
 * it under the lock. The count must stay until then, so that it gets no placeholder instead. */
void gpmpi_untracked_end(_Atomic uint32_t *count)
{
    if (!atomic_load_explicit(&gpmpi_p2p.enabled, memory_order_relaxed))
        return;
    const bool locks = !gpmpi_runtime_is_serial() && atomic_load(&gpmpi_p2p.tracking);
    if (locks)
        gpmpi_p2p_lock();
    add(count, -1);
    if (locks)
        gpmpi_p2p_unlock();
}

gpmpi_record *gpmpi_untracked_claim(const gpmpi_comm *comm, const MPI_Status *status)
{
    if (!gpmpi_p2p_may_be_placeholder(comm, status))
        return NULL;
    gpmpi_p2p_lock();
    while (!gpmpi_match_collect())
        sched_yield();
    gpmpi_record *record = gpmpi_receive_claim(comm, status);
    gpmpi_p2p_unlock();
    return record;
}

/* While the receive is counted, every record with its key is that of a really empty message. So it
 * does not matter which of them it takes. */
void gpmpi_untracked_note(const gpmpi_comm *comm, const MPI_Status *status)
{
    if (atomic_load(&gpmpi_p2p.enabled) && gpmpi_p2p_request_may_have_placeholder(comm, status))
        (void)gpmpi_untracked_claim(comm, status);
}

static gpmpi_status finish(gpmpi_request *request, const MPI_Status *status)
{
    if (status->MPI_ERROR == MPI_SUCCESS)
        gpmpi_untracked_note(((const untracked_receive *)request)->comm, status);
    return GPMPI_OK;
}

static void release(gpmpi_request *request)
{
    untracked_receive *receive = (untracked_receive *)request;
    gpmpi_untracked_end(receive->count);
    gpmpi_comm_release(receive->comm);
    free(receive);
}

static const gpmpi_request_ops ops = {.finish = finish, .release = release};

static untracked_receive *create(gpmpi_comm *comm, _Atomic uint32_t *count)
{
    untracked_receive *receive = malloc(sizeof *receive);
    if (!receive)
        return NULL;
    *receive = (untracked_receive){.request = {.ops = &ops,
                                               .comm = comm->handle,
                                               .distinct = true,
                                               .reaping = GPMPI_REAP_LAZILY,
                                               .cancelled_at_end = true},
                                   .comm = comm,
                                   .count = count};
    gpmpi_comm_hold(comm);
    return receive;
}

bool gpmpi_untracked_wrap(MPI_Request handle, gpmpi_comm *comm, _Atomic uint32_t *count)
{
    untracked_receive *receive = create(comm, count);
    if (receive) /* a distinct request keeps its handle, so this cannot fail */
        (void)gpmpi_request_wrap(&receive->request, &handle);
    return receive != NULL;
}

int gpmpi_untracked_post(const gpmpi_p2p_call *call, gpmpi_comm *comm, _Atomic uint32_t *count)
{
    untracked_receive *receive = create(comm, count);
    if (!receive) {
        gpmpi_untracked_end(count);
        return gpmpi_error_raise(call->comm, call->name, GPMPI_ERR_MEMORY);
    }
    *call->request = MPI_REQUEST_NULL;
    const int code = call->issue(call);
    if (code != MPI_SUCCESS || *call->request == MPI_REQUEST_NULL) {
        release(&receive->request);
        return code;
    }
    return gpmpi_error_raise(call->comm, call->name,
                             gpmpi_request_wrap(&receive->request, call->request));
}
