/* What the tests of gpmpi's conduct inside a CUDA program share. They take 2 or more ranks. */
#ifndef TEST_GUEST_H
#define TEST_GUEST_H

#include "../messages/messages.h"

/* ---- A kernel that runs until the host lets it go (kernel.c) ---- */

/* Collective. Each rank for which `here` is set starts one, on a non-blocking stream. */
void resident_start(bool here);

/* Fails the case if this rank's kernel has given up, because something waited for it. */
bool resident_still_runs(const char *after);

/* Ends this rank's kernel, if it has one. It makes no MPI call. */
void resident_stop(void);

/* ---- One call of each sort (calls.c) ---- */

typedef enum sort {
    BLOCKING_SUM,
    NONBLOCKING_SUM,
    PERSISTENT_SUM, /* nonblocking, before MPI 4 */
    MAXIMUM,
    UNSIGNED_MINIMUM, /* which MPICH 4.0.2 gets wrong by itself */
    INDEXED_BCAST,
    LOCAL_SUM,
    LOCAL_UNSIGNED_MINIMUM,
    MESSAGE,
    INDEXED_MESSAGE,
    INDEXED_MESSAGE_TO_SELF,
    INDEXED_PACK,
    SORTS
} sort;

/* Each sort has its own output, so that a test need not call CUDA between them. */
typedef struct workload {
    test_buffer in, signed_in, out[SORTS];
} workload;

const char *sort_name(sort which);

/* Collective. Gives every rank a new context, in which gpmpi has done nothing. */
void start_afresh(void);

workload workload_new(mem_kind kind);
void workload_free(workload *work);

/* Gives the outputs their first contents. */
void workload_reset(const workload *work);

/* Collective. It makes no CUDA call. An indexed type is made for the call, and freed after it. */
void workload_call(const workload *work, sort which);
void workload_call_all(const workload *work);

/* Checks every output. */
void workload_expect(const workload *work);

/* Collective. Repeats the blocking sum until it takes `route`, and fails if it never does. */
void workload_await_route(const workload *work, const char *route);

#endif
