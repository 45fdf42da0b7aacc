/* MPI_Reduce_local on the GPU. */
#ifndef GPMPI_BACKEND_DIRECT_LOCAL_H
#define GPMPI_BACKEND_DIRECT_LOCAL_H

#include "datatype/block.h"
#include "datatype/op.h"
#include "util/names.h"

/* Reduces `in` into `inout`, and waits for the result. At least one of the blocks must be on a GPU.
 * If it sets `refusal` to a reason, it has written nothing. Without kernels it refuses, unless
 * `must_serve` is set; the CPU then reduces. */
gpmpi_status gpmpi_direct_reduce_local(const gpmpi_block *in, const gpmpi_block *inout,
                                       gpmpi_kernel kernel, bool must_serve, gpmpi_reason *refusal);

#endif
