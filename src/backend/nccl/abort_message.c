#include "backend/nccl/abort_message.h"

#include <stdlib.h>

#include "backend/nccl/cache.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "util/clock.h"

#define TAG 1

/* A leader that has already finished the call is not listening. */
#define PATIENCE_NS (GPMPI_SECOND / 2)

/* It is kept to the end, since its sends may be. */
typedef struct notice {
    struct notice *next;
    int64_t serial;
    int count;
    MPI_Request requests[];
} notice;

static notice *notices;
static int64_t unheard; /* sent by this rank, less received */

void gpmpi_abort_message_poll(void)
{
    MPI_Comm world = gpmpi_process.world;
    MPI_Status status;
    int found = 0;
    while (GPMPI_REAL(Iprobe)(MPI_ANY_SOURCE, TAG, world, &found, &status) == MPI_SUCCESS &&
           found) {
        int64_t serial = 0;
        GPMPI_REAL(Recv)(&serial, 1, MPI_INT64_T, status.MPI_SOURCE, TAG, world, &status);
        unheard--;
        gpmpi_comm_cache_condemn(serial);
    }
}

static bool was_heard(notice *sent)
{
    int done = 1;
    for (int i = 0; i < sent->count && done; i++)
        GPMPI_REAL(Test)(&sent->requests[i], &done, MPI_STATUS_IGNORE);
    return done;
}

void gpmpi_abort_message_send(int64_t serial, const int *leaders, uint32_t count)
{
    MPI_Comm world = gpmpi_process.world;
    notice *sent = malloc(sizeof *sent + count * sizeof(MPI_Request));
    int self = 0;
    if (!sent)
        return;
    *sent = (notice){.next = notices, .serial = serial};
    notices = sent;
    PMPI_Comm_rank(world, &self);
    for (uint32_t i = 0; i < count; i++)
        if (leaders[i] != self &&
            GPMPI_REAL(Issend)(&sent->serial, 1, MPI_INT64_T, leaders[i], TAG, world,
                               &sent->requests[sent->count]) == MPI_SUCCESS)
            sent->count++;
    unheard += sent->count;
    for (gpmpi_wait wait = {0}; !was_heard(sent) && wait.waited_ns < PATIENCE_NS;
         gpmpi_wait_pause(&wait))
        gpmpi_abort_message_poll();
}

void gpmpi_abort_message_finish(void)
{
    int64_t left = 0;
    do
        gpmpi_abort_message_poll();
    while (GPMPI_REAL(Allreduce)(&unheard, &left, 1, MPI_INT64_T, MPI_SUM, gpmpi_process.world) ==
               MPI_SUCCESS &&
           left > 0);
    while (notices) {
        notice *sent = notices;
        notices = sent->next;
        for (int i = 0; i < sent->count; i++)
            GPMPI_REAL(Wait)(&sent->requests[i], MPI_STATUS_IGNORE);
        free(sent);
    }
}
