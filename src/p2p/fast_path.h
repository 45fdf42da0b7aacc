/* The fast path for sends and blocking receives on host buffers. A short message takes only a few
 * hundred nanoseconds in all, so these tests are inlined into the entry points. A call that passes
 * goes to the MPI library, as it would through gpmpi_p2p_run, but without being described. */
#ifndef GPMPI_P2P_FAST_PATH_H
#define GPMPI_P2P_FAST_PATH_H

#include "cuda/pointer.h"
#include "datatype/layout.h"
#include "p2p/host_receives.h"
#include "p2p/match.h"
#include "p2p/message.h"
#include "runtime/runtime.h"
#include "util/arith.h"

/* Whether a buffer is host memory of a predefined type, and not empty. That takes at most one query
 * to the driver. */
static inline bool gpmpi_p2p_is_plain_host(const void *buffer, int64_t count, MPI_Datatype type)
{
    const uint64_t address = gpmpi_address(buffer);
    return count > 0 && gpmpi_layout_predefined(type) &&
           (gpmpi_pointer_surely_host(address) || !gpmpi_pointer_may_be_device(address));
}

/* Whether no device message needs this thread, and p2p/match.h has no receive. */
static inline bool gpmpi_p2p_has_no_tracked_work(void)
{
    return !atomic_load_explicit(&gpmpi_p2p.watched, memory_order_acquire) &&
           atomic_load_explicit(&gpmpi_match_posted, memory_order_relaxed) == 0;
}

/* Whether a blocking receive may wait in the library: it has host memory, no earlier receive could
 * own its message's record, and no device message needs this thread meanwhile. A process that does
 * not track its receives has not started CUDA. */
static inline bool gpmpi_p2p_may_receive_plainly(const void *buffer, int64_t count,
                                                 MPI_Datatype type)
{
    if (!gpmpi_runtime_active())
        return false;
    gpmpi_p2p_notice_cuda();
    return gpmpi_runtime_is_serial() && gpmpi_p2p_has_no_tracked_work() &&
           !gpmpi_host_receives_any_tracked() &&
           ((atomic_load_explicit(&gpmpi_p2p.enabled, memory_order_relaxed) &&
             !atomic_load_explicit(&gpmpi_p2p.tracking, memory_order_relaxed)) ||
            gpmpi_p2p_is_plain_host(buffer, count, type));
}

/* Returns false only if a receive has brought data, and so has matched no placeholder. These fields
 * are part of each family's ABI, and reading one costs far less than MPI_Get_count. */
static inline bool gpmpi_p2p_may_be_empty(const MPI_Status *status)
{
#if defined(OPEN_MPI) && !defined(MPI_ABI_VERSION)
    return status->_ucount == 0;
#elif defined(MPICH_VERSION) && !defined(MPI_ABI_VERSION)
    return status->count_lo == 0;
#else
    (void)status;
    return true;
#endif
}

/* Ends a receive that the library has made, and whose message may be empty. If that is a
 * placeholder, this receives the data. Returns an MPI error code, already raised. */
int gpmpi_p2p_end_plain_receive(const gpmpi_p2p_call *call, const MPI_Status *status);

#endif
