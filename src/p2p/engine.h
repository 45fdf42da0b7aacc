/* What the files of src/p2p share: one lock, the process's state, and progress.
 *
 * A receive is "tracked" if gpmpi sees its result before the program does, and knows its place in
 * the order of posting. Only a tracked receive may match a placeholder (shm/mailbox.h). A process
 * begins to track its receives, and so to listen for placeholders, once it has started CUDA. */
#ifndef GPMPI_P2P_ENGINE_H
#define GPMPI_P2P_ENGINE_H

#include "backend/direct/messages/mark.h"
#include "p2p/message.h"
#include "runtime/comm.h"
#include "util/settings.h"

/* Guards the matching and everything in backend/direct/messages. The MPI library may call an error
 * handler while it is held, and that may call MPI, so it is recursive. */
void gpmpi_p2p_lock(void);
void gpmpi_p2p_unlock(void);

/* The state of a communicator that can carry placeholders, or NULL. Its ranks must agree on
 * that, so it follows the setting, which MPI_Init has compared, and not the info key. */
static inline gpmpi_comm *gpmpi_p2p_comm(MPI_Comm handle)
{
    gpmpi_comm *comm = NULL;
    if (!atomic_load_explicit(&gpmpi_p2p.enabled, memory_order_relaxed))
        return NULL;
    if (!(comm = gpmpi_comm_recent(handle)) && gpmpi_comm_find(handle, &comm) != GPMPI_OK)
        return NULL;
    return comm->id != 0 && gpmpi_config.policy.backend != GPMPI_BACKEND_STAGED ? comm : NULL;
}

/* Whether a blocking receive or a probe has found an empty message from this host. The second is
 * for the status of a request, which may have been cancelled. */
bool gpmpi_p2p_may_be_placeholder(const gpmpi_comm *comm, const MPI_Status *status);
bool gpmpi_p2p_request_may_have_placeholder(const gpmpi_comm *comm, const MPI_Status *status);

/* A "pass" is one round of a completion call: it tests each of the call's requests, and ends with
 * gpmpi_p2p_progress. The next five are for those tests. */

/* Takes the lock for a test, to be followed by gpmpi_p2p_unlock. The first test after a post also
 * offers the data of new sends. */
void gpmpi_p2p_lock_for_test(void);

/* The time, read once in each pass. */
uint64_t gpmpi_p2p_now(void);

/* Returns true a few times a second, when a request should see whether its peer is alive. `due_ns`
 * is the request's own, and 0 at its start. */
bool gpmpi_p2p_time_to_check(uint64_t *due_ns);

/* Notes what a request is waiting for, and may launch the copies that are ready. The caller holds
 * the lock. */
void gpmpi_p2p_need(gpmpi_need need);

/* Whether the last pass waited for nothing but copies and bounce buffers, so that buffering a send
 * would let its call return. */
bool gpmpi_p2p_should_buffer(void);

/* Ends a pass, and advances all messages. `all`: the call returns only once all its requests are
 * complete. */
void gpmpi_p2p_progress(bool all);

/* Has the progress thread look after the messages whenever the program does not. The caller holds
 * the lock, and has just started one. */
void gpmpi_p2p_watch(void);

/* Whether no message needs gpmpi's attention, so that a call may block in the MPI library. */
bool gpmpi_p2p_is_idle(void);

/* The program is posting a message on `gpu`: marks the work that it must wait for. With `ask_now`,
 * the mark is left passed if there is none. The caller holds the lock. */
gpmpi_status gpmpi_p2p_arrive(gpmpi_gpu *gpu, bool ask_now, gpmpi_mark *mark);

#endif
