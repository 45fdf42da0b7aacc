/* A quick first check of a collective call. It is all the inspection that a call on host buffers
 * normally pays for. */
#ifndef GPMPI_COLL_PRECHECK_H
#define GPMPI_COLL_PRECHECK_H

#include "runtime/call.h"
#include "runtime/comm.h"

typedef struct gpmpi_precheck {
    /* The call's size, if its gpmpi_collective is `sized`, and otherwise 0. It is the same on all
     * ranks. */
    uint64_t bytes;
    bool may_be_device;
    bool reduces_16_bit_floats;
} gpmpi_precheck;

/* Fills in `precheck`. Returns false for arguments that the MPI library will reject. */
bool gpmpi_precheck_call(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_precheck *precheck);

#endif
