/* The small host Bcast, Reduce or Allreduce on a cold communicator, whose whole cost may be a few
 * hundred nanoseconds. It takes the route that gpmpi_dispatch would, without being described. */
#ifndef GPMPI_CORE_SHORTCUT_H
#define GPMPI_CORE_SHORTCUT_H

#include "core/call.h"
#include "core/comm.h"
#include "util/report.h"

typedef struct gpmpi_shortcut {
    gpmpi_span span;
    gpmpi_comm *comm;
    uint64_t bytes;
} gpmpi_shortcut;

bool gpmpi_shortcut_begin(gpmpi_shortcut *shortcut, MPI_Comm handle, const void *send,
                          const void *receive, int64_t count, MPI_Datatype type);

/* If true, the call has been counted: make it, and pass the result through gpmpi_shortcut_end. Once
 * this is inlined, `call` is never built. */
static inline __attribute__((always_inline)) bool gpmpi_shortcut_take(gpmpi_shortcut *shortcut,
                                                                      const gpmpi_call *call)
{
    const gpmpi_arguments *in = &call->side[GPMPI_IN];
    shortcut->span.kind = call->kind;
    return call->form == GPMPI_BLOCKING &&
           (call->kind == GPMPI_BCAST || call->kind == GPMPI_REDUCE ||
            call->kind == GPMPI_ALLREDUCE) &&
           gpmpi_shortcut_begin(shortcut, call->comm, call->side[GPMPI_OUT].buffer, in->buffer,
                                in->count, in->type);
}

int gpmpi_shortcut_end(const gpmpi_shortcut *shortcut, int code);

#endif
