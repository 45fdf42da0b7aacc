/* Probes, and the receives of matched probes. A probe that finds a placeholder reports the size in
 * its record. */
#include <sched.h>

#include "p2p/exchange.h"
#include "p2p/host_receives.h"
#include "p2p/library.h"
#include "p2p/staged.h"
#include "p2p/untracked.h"
#include "runtime/comm_id.h"
#include "runtime/real.h"
#include "runtime/wait.h"

static atomic_uint kept_records; /* for the messages that matched probes have taken */

/* Kept in place of a record for any other message from this host, to tell the report its origin. */
static gpmpi_record from_this_host;

/* A matched placeholder's record waits under its MPI_Message, which is an integer or a pointer. */
static gpmpi_match_key key_of_message(MPI_Message message)
{
    const uint64_t bits = (uintptr_t)message;
    return (gpmpi_match_key){0, (int32_t)(bits >> 32), (int32_t)bits};
}

static int probe_in_library(const gpmpi_probe_call *call, int peer, int tag, int *found)
{
    return call->matched
               ? GPMPI_REAL(Improbe)(peer, tag, call->comm, found, call->message, call->status)
               : GPMPI_REAL(Iprobe)(peer, tag, call->comm, found, call->status);
}

static int issue(const gpmpi_probe_call *call)
{
    if (!call->blocking)
        return probe_in_library(call, call->peer, call->tag, call->found);
    return call->matched
               ? GPMPI_REAL(Mprobe)(call->peer, call->tag, call->comm, call->message, call->status)
               : GPMPI_REAL(Probe)(call->peer, call->tag, call->comm, call->status);
}

/* The caller holds the lock. A plain probe comes first, since a placeholder must not be taken from
 * the library before its record is known. */
static int probe_once(const gpmpi_probe_call *call, gpmpi_comm *comm, int *found, bool *failed)
{
    MPI_Status *status = call->status;
    gpmpi_probe_result result;
    int code = gpmpi_library_probe(call->peer, call->tag, call->comm, &result, status);
    *found = result == GPMPI_PROBE_FOUND;
    *failed = result == GPMPI_PROBE_FAILED;
    if (!*found)
        return code;
    const gpmpi_match_key key = {comm->id, status->MPI_SOURCE, status->MPI_TAG};
    const bool is_empty = gpmpi_p2p_may_be_placeholder(comm, status);
    if (is_empty && !gpmpi_receive_settle(key)) {
        *found = 0;
        return MPI_SUCCESS;
    }
    if (call->matched)
        code = probe_in_library(call, key.source, key.tag, found);
    if (code != MPI_SUCCESS || !*found)
        return code;
    /* An untracked receive of another thread's may have taken the first message meanwhile, so a
     * matched probe looks at the one that it has got. */
    gpmpi_record *record = NULL;
    if (call->matched)
        record = gpmpi_untracked_claim(comm, status);
    else if (is_empty)
        record = gpmpi_match_first(key);
    if (record)
        PMPI_Status_set_elements_x(status, MPI_BYTE, (MPI_Count)record->bytes);
    if (record && call->matched) {
        record->probed_on = comm;
        gpmpi_comm_hold(comm);
    }
    if (call->matched && gpmpi_comm_host_rank(comm, key.source) >= 0) {
        while (!gpmpi_match_reserve())
            sched_yield();
        gpmpi_match_keep(key_of_message(*call->message), record ? record : &from_this_host);
        atomic_fetch_add(&kept_records, 1);
    }
    return MPI_SUCCESS;
}

static int probe_tracked(const gpmpi_probe_call *call, gpmpi_comm *comm)
{
    int own_flag = 0, *found = call->blocking ? &own_flag : call->found;
    const int error = call->status->MPI_ERROR;
    for (gpmpi_wait wait = {0};; gpmpi_wait_pause(&wait)) {
        bool failed = false;
        gpmpi_p2p_lock();
        const int code = probe_once(call, comm, found, &failed);
        gpmpi_p2p_unlock();
        call->status->MPI_ERROR = error; /* MPI leaves it alone, but MPICH's MPI_Iprobe does not */
        gpmpi_p2p_progress(false);
        if (code != MPI_SUCCESS || failed || *found || !call->blocking)
            return code;
    }
}

int gpmpi_p2p_probe(gpmpi_probe_call *call)
{
    MPI_Status ignored = {0};
    gpmpi_p2p_notice_cuda();
    gpmpi_host_receives_convert_tracked();
    gpmpi_comm *comm = gpmpi_p2p_comm(call->comm);
    if (call->status == MPI_STATUS_IGNORE)
        call->status = &ignored;
    if (!comm || !gpmpi_comm_may_be_on_host(comm, call->peer) || !call->status ||
        (!call->blocking && !call->found))
        return issue(call);
    _Atomic uint32_t *count = gpmpi_untracked_begin(comm, call->tag);
    if (!count)
        return probe_tracked(call, comm);
    const int code = issue(call);
    if (code == MPI_SUCCESS && call->matched && (call->blocking || *call->found))
        (void)gpmpi_untracked_claim(comm, call->status);
    gpmpi_untracked_end(count);
    return code;
}

static gpmpi_record *take_kept_record(const gpmpi_p2p_call *call)
{
    if (atomic_load(&kept_records) == 0 || !call->message || call->recv.count < 0 ||
        (call->form == GPMPI_BLOCKING ? !call->status && MPI_STATUS_IGNORE : !call->request))
        return NULL;
    gpmpi_p2p_lock();
    gpmpi_record *record = gpmpi_match_take(key_of_message(*call->message));
    gpmpi_p2p_unlock();
    if (record)
        atomic_fetch_sub(&kept_records, 1);
    return record;
}

int gpmpi_p2p_receive_matched(gpmpi_p2p_call *call)
{
    MPI_Status status;
    gpmpi_record *record = take_kept_record(call);
    if (!record || record == &from_this_host) {
        if (!gpmpi_block_may_be_device(call->recv.buffer, call->recv.count, call->recv.type))
            return call->issue(call);
        return gpmpi_p2p_stage(call, NULL, record ? GPMPI_WHY_HOST_PEER : GPMPI_WHY_POINT_TO_POINT);
    }
    /* MPI raises errors on the probe's communicator. If that has been freed, its handle is
     * MPI_COMM_NULL, which stands for the default handler. */
    gpmpi_comm *comm = record->probed_on;
    call->comm = comm->handle;
    int code = GPMPI_REAL(Mrecv)(NULL, 0, MPI_BYTE, call->message, &status);
    if (code == MPI_SUCCESS)
        code = gpmpi_exchange_run_matched(call, comm, record, &status);
    gpmpi_comm_release(comm);
    return code;
}
