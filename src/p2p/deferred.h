/* Deferred posts. Before a CUDA-aware MPI library gets a device buffer, gpmpi must ask CUDA whether
 * the application's earlier work is over, and that query can take longer than the library's
 * MPI_Isend or MPI_Irecv. So a post that another will follow at once only records an event. The
 * last post of the series makes one query, and gives them all to the library, in order.
 *
 * gpmpi learns from the program's earlier posts which ones are followed. If that proves wrong, the
 * program's next MPI call "flushes" the deferred posts instead.
 *
 * Posts are deferred only in a program that calls MPI from one thread, so nothing here has a lock.
 */
#ifndef GPMPI_P2P_DEFERRED_H
#define GPMPI_P2P_DEFERRED_H

#include "cuda/event.h"
#include "cuda/pointer.h"
#include "p2p/message.h"
#include "runtime/comm.h"

/* Its owner embeds it, and sets all but `next`. */
typedef struct gpmpi_deferred {
    const gpmpi_memory *memory;
    gpmpi_event *event; /* completes after the application's work from before the post */
    bool is_send;       /* a send waits for its event, whereas a receive can take a copy */
    /* It must not wait. `has_context` is false if the program has destroyed the context. */
    void (*post)(struct gpmpi_deferred *deferred, bool has_context);
    struct gpmpi_deferred *next;
} gpmpi_deferred;

extern atomic_uint gpmpi_deferred_count;

static inline bool gpmpi_deferred_any(void)
{
    return __builtin_expect(atomic_load_explicit(&gpmpi_deferred_count, memory_order_relaxed), 0);
}

/* Returns the time, or 0 if this call cannot be deferred. Call it as the call begins. */
uint64_t gpmpi_deferred_begin(const gpmpi_p2p_call *call, const gpmpi_comm *comm);

/* Returns NULL, or an allocation that a call's buffer may well lie in: that of a deferred post
 * which the call has followed at once. */
const gpmpi_memory *gpmpi_deferred_hint(uint64_t start_ns);

/* Returns whether a call may wait for the next post. It began at `start_ns`, and the library can
 * have its device buffer as it is. gpmpi_deferred_end must follow as the call returns. */
bool gpmpi_deferred_predict(const gpmpi_p2p_call *call, uint64_t start_ns);
void gpmpi_deferred_end(void);

void gpmpi_deferred_add(gpmpi_deferred *deferred);

/* Gives the library all deferred posts. It must come before anything that could wait for another
 * rank, match a message, or touch a request. */
void gpmpi_deferred_flush_all(void);

static inline void gpmpi_deferred_flush(void)
{
    if (gpmpi_deferred_any())
        gpmpi_deferred_flush_all();
}

#endif
