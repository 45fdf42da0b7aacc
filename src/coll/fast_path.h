/* The fast path for a small MPI_Bcast, MPI_Reduce or MPI_Allreduce on host buffers and a cold
 * communicator. Such a call may take only a few hundred nanoseconds in all. It goes to the MPI
 * library, as it would through gpmpi_dispatch, but without building its operands.
 *
 * This code is inlined into the entry points, so the compiler never builds `call` in memory. A
 * function call costs more here than usual, because its stores queue behind the MPI library's
 * stores to other ranks' memory. */
#ifndef GPMPI_COLL_FAST_PATH_H
#define GPMPI_COLL_FAST_PATH_H

#include "coll/vote_mode.h"
#include "cuda/driver.h"
#include "cuda/pointer.h"
#include "datatype/op.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/runtime.h"
#include "select/select.h"
#include "util/arith.h"

#define GPMPI_FAST_PATH static inline __attribute__((always_inline))

/* This also checks a buffer that is not significant on this rank. At worst, the call then misses
 * the fast path. */
GPMPI_FAST_PATH bool gpmpi_fast_path_on_host(const void *send, const void *receive)
{
    const uint64_t in = gpmpi_address(receive),
                   out = send == MPI_IN_PLACE ? in : gpmpi_address(send);
    return (gpmpi_pointer_surely_host(in) && gpmpi_pointer_surely_host(out)) ||
           !gpmpi_driver_started() ||
           (!gpmpi_pointer_may_be_device(in) && (out == in || !gpmpi_pointer_may_be_device(out)));
}

/* Returns the communicator's state if the call can take the fast path, and otherwise NULL. In the
 * first case the vote mode has counted the call. The caller must then call the MPI library, and
 * pass the result through gpmpi_fast_path_end. */
GPMPI_FAST_PATH gpmpi_comm *gpmpi_fast_path_take(const gpmpi_call *call)
{
    const gpmpi_arguments *out = &call->side[GPMPI_DIR_SEND], *in = &call->side[GPMPI_DIR_RECV];
    if (call->form != GPMPI_BLOCKING ||
        (call->kind != GPMPI_BCAST && call->kind != GPMPI_REDUCE && call->kind != GPMPI_ALLREDUCE))
        return NULL;
    gpmpi_comm *comm = gpmpi_runtime_active() ? gpmpi_comm_recent(call->comm) : NULL;
    if (!comm || comm->vote_mode.warm || gpmpi_report_listeners != 0)
        return NULL;
    const gpmpi_layout *layout = gpmpi_layout_predefined(in->type);
    const uint64_t count = (uint64_t)in->count;
    return layout && !gpmpi_op_on_16_bit_floats(layout) &&
                   gpmpi_select_never_must_agree(&comm->policy, count, layout->size) &&
                   gpmpi_fast_path_on_host(out->buffer, in->buffer) &&
                   gpmpi_vote_mode_skip(&comm->vote_mode)
               ? comm
               : NULL;
}

GPMPI_FAST_PATH int gpmpi_fast_path_end(gpmpi_comm *comm, int code)
{
    if (code != MPI_SUCCESS)
        gpmpi_vote_mode_undo(comm, code);
    gpmpi_report_count_host();
    gpmpi_request_reap();
    return code;
}

#endif
