/* Deferred posts. Before a CUDA-aware MPI library gets a device buffer, gpmpi must ask CUDA whether
 * the application's earlier work is over, and that query can take longer than the library's
 * MPI_Isend or MPI_Irecv. So a post that another will follow at once only records an event. The
 * last post of the series makes one query, and gives them all to the library, in order.
 *
 * p2p/history.h predicts which posts are followed. If it is wrong, the program's next MPI call
 * "flushes" the deferred posts instead.
 *
 * Posts are deferred only in a program that calls MPI from one thread, so nothing here has a lock.
 */
#ifndef GPMPI_P2P_DEFERRED_H
#define GPMPI_P2P_DEFERRED_H

#include "p2p/message.h"
#include "runtime/comm.h"

extern atomic_uint gpmpi_deferred_count;

static inline bool gpmpi_deferred_any(void)
{
    return __builtin_expect(atomic_load_explicit(&gpmpi_deferred_count, memory_order_relaxed), 0);
}

/* As gpmpi_p2p_stage, but it either defers the call or flushes first. */
int gpmpi_deferred_stage(gpmpi_p2p_call *call, const gpmpi_comm *comm, gpmpi_reason obstacle);

/* Gives the library all deferred posts. It must come before anything that could wait for another
 * rank, match a message, or touch a request. */
void gpmpi_deferred_flush_all(void);

static inline void gpmpi_deferred_flush(void)
{
    if (gpmpi_deferred_any())
        gpmpi_deferred_flush_all();
}

#endif
