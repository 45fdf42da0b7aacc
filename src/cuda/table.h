/* Keeps device copies of a shape's table of runs (cuda/shape.h), one for each context whose kernels
 * need it. */
#ifndef GPMPI_CUDA_TABLE_H
#define GPMPI_CUDA_TABLE_H

#include "cuda/shape.h"
#include "util/status.h"

struct gpmpi_gpu;
struct gpmpi_table;

/* Sets `address` to `gpu`'s copy of the table of `shape`. The first call uploads the table, waits
 * for the upload, and adds the copy to `list`. A failure leaves `list` unchanged. Thread-safe. */
gpmpi_status gpmpi_table_get(struct gpmpi_table *_Atomic *list, struct gpmpi_gpu *gpu,
                             const gpmpi_shape *shape, uint64_t *address);

/* Gives up a list, which no kernel may still be using. Its device memory is kept for later tables.
 * Accepts NULL. */
void gpmpi_table_free(struct gpmpi_table *list);

#endif
