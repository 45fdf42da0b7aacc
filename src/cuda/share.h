/* Makes file descriptors of this process's GPU memory. The caller must have entered a context, and
 * must close the descriptor. Each function returns -1 if it fails. */
#ifndef GPMPI_CUDA_SHARE_H
#define GPMPI_CUDA_SHARE_H

#include <stdint.h>

#include "cuda/driver.h"

/* Of the chunk of cuMemCreate memory that is mapped at `address`. */
int gpmpi_share_chunk(uint64_t address);

/* Of the pool that has an allocation at `address`. Sets `pointer` to what identifies that
 * allocation in the pool. */
int gpmpi_share_pool(uint64_t address, CUmemPoolPtrExportData *pointer);

#endif
