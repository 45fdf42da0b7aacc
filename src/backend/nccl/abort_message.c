#include "backend/nccl/abort_message.h"

#include <stdlib.h>

#include "backend/nccl/cache.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "util/clock.h"

#define TAG 1

/* How long a sender waits for its messages to be received. The wait is limited, because a leader
 * that has already finished the call no longer polls for them. */
#define SEND_TIMEOUT_NS (GPMPI_SECOND / 2)

/* An abort message that this rank has sent. It is kept until MPI_Finalize, because its sends may be
 * pending until then. */
typedef struct message {
    struct message *next;
    int64_t serial;
    int count;
    MPI_Request requests[];
} message;

static message *messages;
static int64_t in_flight; /* messages that this rank has sent, minus those that it has received */

void gpmpi_abort_message_poll(void)
{
    MPI_Comm world = gpmpi_process.world;
    MPI_Status status;
    int found = 0;
    while (GPMPI_REAL(Iprobe)(MPI_ANY_SOURCE, TAG, world, &found, &status) == MPI_SUCCESS &&
           found) {
        int64_t serial = 0;
        GPMPI_REAL(Recv)(&serial, 1, MPI_INT64_T, status.MPI_SOURCE, TAG, world, &status);
        in_flight--;
        gpmpi_comm_cache_mark_broken(serial);
    }
}

static bool was_received(message *sent)
{
    int done = 1;
    for (int i = 0; i < sent->count && done; i++)
        GPMPI_REAL(Test)(&sent->requests[i], &done, MPI_STATUS_IGNORE);
    return done;
}

void gpmpi_abort_message_send(int64_t serial, const int *leaders, uint32_t count)
{
    MPI_Comm world = gpmpi_process.world;
    message *sent = malloc(sizeof *sent + count * sizeof(MPI_Request));
    int self = 0;
    if (!sent)
        return;
    *sent = (message){.next = messages, .serial = serial};
    messages = sent;
    PMPI_Comm_rank(world, &self);
    for (uint32_t i = 0; i < count; i++)
        if (leaders[i] != self &&
            GPMPI_REAL(Issend)(&sent->serial, 1, MPI_INT64_T, leaders[i], TAG, world,
                               &sent->requests[sent->count]) == MPI_SUCCESS)
            sent->count++;
    in_flight += sent->count;
    for (gpmpi_wait wait = {0}; !was_received(sent) && wait.waited_ns < SEND_TIMEOUT_NS;
         gpmpi_wait_pause(&wait))
        gpmpi_abort_message_poll();
}

void gpmpi_abort_message_finish(void)
{
    int64_t left = 0;
    do
        gpmpi_abort_message_poll();
    while (GPMPI_REAL(Allreduce)(&in_flight, &left, 1, MPI_INT64_T, MPI_SUM, gpmpi_process.world) ==
               MPI_SUCCESS &&
           left > 0);
    while (messages) {
        message *sent = messages;
        messages = sent->next;
        for (int i = 0; i < sent->count; i++)
            GPMPI_REAL(Wait)(&sent->requests[i], MPI_STATUS_IGNORE);
        free(sent);
    }
}
