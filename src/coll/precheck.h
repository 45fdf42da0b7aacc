/* The first look at a call: all that a host call pays for. */
#ifndef GPMPI_COLL_PRECHECK_H
#define GPMPI_COLL_PRECHECK_H

#include "runtime/call.h"
#include "runtime/comm.h"

typedef struct gpmpi_precheck {
    uint64_t bytes; /* the call's size, the same on all ranks, if its row is `sized`; else 0 */
    bool may_be_device;
    bool reduces_16_bit_floats; /* it reduces 16-bit floats */
} gpmpi_precheck;

/* False for arguments that the MPI library will reject. */
bool gpmpi_precheck_call(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_precheck *precheck);

#endif
