/* One collective call on its way through the dispatch files. */
#ifndef GPMPI_COLL_TASK_H
#define GPMPI_COLL_TASK_H

#include "backend/operands.h"
#include "coll/precheck.h"
#include "select/select.h"

typedef struct gpmpi_task {
    const gpmpi_call *call;
    gpmpi_comm *comm;
    gpmpi_precheck precheck;
    gpmpi_route requested; /* where the size is not known, only GPMPI_BACKEND's */
    gpmpi_route route;     /* the one taken */
    uint64_t bytes;
    int code;            /* from the MPI library */
    gpmpi_status status; /* of this rank's own preparations */
    bool described;
    bool agreed; /* the other ranks have heard of this call */
    gpmpi_operands operands;
} gpmpi_task;

static inline bool gpmpi_task_holds_device(const gpmpi_task *work)
{
    return work->described && (work->operands.traits & GPMPI_HAS_DEVICE);
}

static inline gpmpi_status gpmpi_task_pass_on(gpmpi_task *work)
{
    work->code = gpmpi_call_issue(work->call);
    return GPMPI_OK;
}

/* The MPI library's own call, on host copies where need be. A staged rank reports `reason`. */
gpmpi_status gpmpi_task_run_unvoted(gpmpi_task *work, gpmpi_reason reason);

/* A blocking call, or the making of a persistent one: all ranks vote, and take one route. */
gpmpi_status gpmpi_task_run_voted(gpmpi_task *work);

/* A warm nonblocking call on a team. */
gpmpi_status gpmpi_task_run_decided(gpmpi_task *work);

/* A nonblocking call under GPMPI_NCCL_NONBLOCKING; false for one that takes the usual way. */
bool gpmpi_task_run_promised(gpmpi_task *work, gpmpi_status *status);

#endif
