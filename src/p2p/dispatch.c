/* Decides who completes a send or receive: the MPI library, perhaps on host copies (p2p/staged.h),
 * or gpmpi (p2p/exchange.h). gpmpi does if the call sends or could match a placeholder. */
#include "p2p/deferred.h"
#include "p2p/exchange.h"
#include "p2p/fast_path.h"
#include "p2p/pair.h"
#include "p2p/staged.h"
#include "p2p/untracked.h"
#include "runtime/comm_id.h"
#include "runtime/error.h"
#include "runtime/runtime.h"

/* Which halves of a call have their peer on this host, or may have. */
typedef struct neighbours {
    int32_t receiver; /* its rank on the host, or -1 */
    bool sender;
} neighbours;

static bool may_be_device(const gpmpi_p2p_side *side)
{
    return gpmpi_block_may_be_device(side->buffer, side->count, side->type);
}

/* The communicator carries no placeholders. */
static int stage_apart(gpmpi_p2p_call *call)
{
    gpmpi_comm *comm = NULL;
    if (!may_be_device(&call->send) && !may_be_device(&call->recv)) {
        gpmpi_deferred_flush();
        return call->issue(call);
    }
    if (gpmpi_comm_find(call->comm, &comm) != GPMPI_OK)
        return gpmpi_deferred_stage(call, NULL, GPMPI_WHY_POINT_TO_POINT);
    return gpmpi_deferred_stage(call, comm,
                                comm->no_vote_reason != GPMPI_WHY_NONE ? comm->no_vote_reason
                                                                       : GPMPI_WHY_POINT_TO_POINT);
}

/* Makes a call on host memory in the library. It must count the empty message that it sends, if
 * `counted` says that it does. */
static int issue_counted(const gpmpi_p2p_call *call, int32_t counted)
{
    const int code = call->issue(call);
    int class = MPI_SUCCESS;
    if (counted >= 0 && code != MPI_SUCCESS)
        PMPI_Error_class(code, &class);
    if (class != MPI_SUCCESS && class != MPI_ERR_TRUNCATE) /* the receiving half's error */
        gpmpi_pair_uncount_sent((uint32_t)counted);
    return code;
}

static int receive_in_library(gpmpi_p2p_call *call, gpmpi_comm *comm, int32_t counted)
{
    MPI_Status ignored, *given = call->status;
    if (given == MPI_STATUS_IGNORE)
        call->status = &ignored;
    const int code = issue_counted(call, counted);
    const MPI_Status *status = call->status;
    call->status = given;
    gpmpi_record *record = code == MPI_SUCCESS ? gpmpi_untracked_claim(comm, status) : NULL;
    return record ? gpmpi_exchange_run_matched(call, comm, record, status) : code;
}

int gpmpi_p2p_end_plain_receive(const gpmpi_p2p_call *call, const MPI_Status *status)
{
    gpmpi_comm *comm = gpmpi_p2p_comm(call->comm);
    gpmpi_record *record = comm ? gpmpi_untracked_claim(comm, status) : NULL;
    return record ? gpmpi_exchange_run_matched(call, comm, record, status) : MPI_SUCCESS;
}

/* With one thread and no receive posted, a blocking receive takes the first record for its message,
 * whatever that turns out to be. */
static bool may_block_in_library(void)
{
    return gpmpi_runtime_is_serial() &&
           atomic_load_explicit(&gpmpi_match_posted, memory_order_relaxed) == 0 &&
           gpmpi_p2p_is_idle();
}

/* Tries to leave a call on host memory to the library. Returns false, with nothing done, if gpmpi
 * must complete it. A persistent request may outlast the start of tracking, and MPICH 4.0 gives no
 * status for MPI_Isendrecv, so those are always gpmpi's. */
static bool try_in_library(gpmpi_p2p_call *call, gpmpi_comm *comm, neighbours near, int *code)
{
    const bool blocking = call->form == GPMPI_BLOCKING;
    const int32_t counted =
        near.receiver >= 0 && gpmpi_p2p_has_no_bytes(call->send.count, call->send.type)
            ? near.receiver
            : -1;
    _Atomic uint32_t *untracked = NULL;
    if (((counted >= 0 || near.sender) && call->form == GPMPI_PERSISTENT) ||
        (near.sender && call->kind == GPMPI_SENDRECV && !blocking))
        return false;
    if (near.sender && !(blocking && may_block_in_library()) &&
        !(untracked = gpmpi_untracked_begin(comm, call->recv.tag)))
        return false;
    const bool may_send = counted < 0 || gpmpi_pair_count_sent((uint32_t)counted);
    if (may_send && near.sender && !blocking) {
        *code = gpmpi_untracked_post(call, comm, untracked);
        return true;
    }
    if (may_send)
        *code =
            near.sender ? receive_in_library(call, comm, counted) : issue_counted(call, counted);
    if (untracked)
        gpmpi_untracked_end(untracked);
    return may_send;
}

static bool on_device(const gpmpi_exchange *exchange)
{
    return (exchange->sends && gpmpi_host_copy_on_device(&exchange->send.data)) ||
           (exchange->receives && gpmpi_host_copy_on_device(&exchange->receive.data));
}

/* Whether gpmpi must complete the described call. If not, it sets `obstacle` to why. */
static bool needs_exchange(gpmpi_exchange *exchange, const gpmpi_p2p_call *call, neighbours near,
                           gpmpi_reason *obstacle)
{
    gpmpi_send *send = &exchange->send;
    *obstacle = GPMPI_WHY_POINT_TO_POINT;
    if (!exchange->sends || !gpmpi_host_copy_on_device(&send->data))
        return near.sender ||
               (near.receiver >= 0 && gpmpi_p2p_has_no_bytes(call->send.count, call->send.type));
    if (gpmpi_send_select(send, call->form == GPMPI_BLOCKING && !exchange->receives))
        return true;
    *obstacle = send->route.reason;
    return near.sender || call->form == GPMPI_PERSISTENT;
}

/* A buffer may be device memory, or else the library has been `tried` and cannot have the call. */
static int describe_and_run(gpmpi_p2p_call *call, gpmpi_comm *comm, neighbours near, bool tried)
{
    gpmpi_exchange *exchange = gpmpi_exchange_allocate();
    gpmpi_reason obstacle = GPMPI_WHY_NONE;
    int code = MPI_SUCCESS;
    const gpmpi_status status =
        exchange ? gpmpi_exchange_describe(exchange, call, comm) : GPMPI_ERR_MEMORY;
    gpmpi_p2p_notice_cuda(); /* another thread may just have started it */
    if (status == GPMPI_ERR_INVALID)
        code = call->issue(call);
    else if (status != GPMPI_OK)
        code = gpmpi_error_raise(call->comm, call->name, status);
    else if (tried || on_device(exchange) || call->form != GPMPI_BLOCKING ||
             !try_in_library(call, comm, near, &code)) {
        if (needs_exchange(exchange, call, near, &obstacle))
            return gpmpi_exchange_run(exchange, call);
        code = gpmpi_p2p_stage(call, comm, obstacle);
    }
    gpmpi_exchange_free(exchange);
    return code;
}

/* Whether a buffer is host memory, as far as that shows without its full description. */
static bool is_plainly_host(const gpmpi_p2p_side *side)
{
    return side->count <= 0 || !atomic_load_explicit(&gpmpi_p2p.tracking, memory_order_relaxed) ||
           gpmpi_p2p_is_plain_host(side->buffer, side->count, side->type);
}

static bool has_its_outputs(const gpmpi_p2p_call *call)
{
    if (call->form != GPMPI_BLOCKING)
        return call->request != NULL;
    return call->kind == GPMPI_SEND || call->status || !MPI_STATUS_IGNORE;
}

int gpmpi_p2p_run(gpmpi_p2p_call *call)
{
    int code = MPI_SUCCESS;
    if (!has_its_outputs(call))
        return call->issue(call);
    gpmpi_comm *comm = gpmpi_p2p_comm(call->comm);
    if (!comm)
        return stage_apart(call);
    const neighbours near = {
        call->kind != GPMPI_RECV ? gpmpi_comm_host_rank(comm, call->send.peer) : -1,
        call->kind != GPMPI_SEND && gpmpi_comm_may_be_on_host(comm, call->recv.peer)};
    if (near.receiver < 0 && !near.sender)
        return stage_apart(call);
    gpmpi_deferred_flush();
    const bool on_host = is_plainly_host(&call->send) && is_plainly_host(&call->recv);
    if (on_host && try_in_library(call, comm, near, &code))
        return code;
    return describe_and_run(call, comm, near, on_host);
}
