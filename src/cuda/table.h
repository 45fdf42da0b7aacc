/* Device copies of a datatype's table of runs, one for each context that needs it. */
#ifndef GPMPI_CUDA_TABLE_H
#define GPMPI_CUDA_TABLE_H

#include "cuda/shape.h"
#include "util/status.h"

struct gpmpi_gpu;
struct gpmpi_table;

/* The address on `gpu` of `shape`'s table, uploaded on first need and remembered in `list`. */
gpmpi_status gpmpi_table_get(struct gpmpi_table *_Atomic *list, struct gpmpi_gpu *gpu,
                             const gpmpi_shape *shape, uint64_t *address);

/* Frees a list that nothing uses any more. Accepts NULL. */
void gpmpi_table_free(struct gpmpi_table *list);

#endif
