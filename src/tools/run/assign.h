/* Shares a host's GPUs out among its ranks. */
#ifndef GPMPI_TOOLS_RUN_ASSIGN_H
#define GPMPI_TOOLS_RUN_ASSIGN_H

#include <stdint.h>

#include "tools/survey.h"

/* The GPUs as one rank sees them. */
typedef struct gpmpi_gpu_view {
    uint64_t key; /* a hash of their bus ids, in order */
    uint32_t count;
    uint32_t distances[GPMPI_SURVEY_GPUS]; /* see gpmpi_topo_distances */
} gpmpi_gpu_view;

/* Sets gpus[r] to the GPU of rank r. The numbers of ranks on any two GPUs differ by at most 1.
 * Within that limit, the nearest pairs of a rank and a GPU are made first. All views must be of the
 * same GPUs, of which there is at least one. */
void gpmpi_assign_gpus(const gpmpi_gpu_view *views, uint32_t ranks, uint32_t *gpus);

#endif
