/* The convoy: this process's nonblocking and persistent NCCL calls, on all communicators. They run
 * one after another in the order of their starts, which the user has promised to be every rank's.
 * Everything here is thread-safe. */
#ifndef GPMPI_BACKEND_NCCL_CONVOY_H
#define GPMPI_BACKEND_NCCL_CONVOY_H

#include "backend/nccl/task.h"

typedef struct gpmpi_trip {
    struct gpmpi_trip *next;
    gpmpi_nccl_task task;    /* with a failed status, the trip only tells the other ranks */
    uint64_t bytes;          /* of this rank's largest block */
    gpmpi_event event;       /* the application's work before the call */
    uint64_t short_since_ns; /* when it first found no scratch */
    /* GPMPI_PENDING, until the outcome is stored with release; then the convoy has let go. */
    _Atomic gpmpi_status outcome;
} gpmpi_trip;

void gpmpi_convoy_add(gpmpi_trip *trip);

/* Advances the trips, on a thread that may call MPI. It waits only to abort after an error. */
void gpmpi_convoy_poll(void);

/* Waits until there are none. */
void gpmpi_convoy_drain(void);

/* Whether a leader still has its GPU map's clique, which a trip may be giving up. */
bool gpmpi_convoy_serves(const gpmpi_gpu_map *map, const gpmpi_gpu *gpu);

void gpmpi_convoy_finish(void);

#endif
