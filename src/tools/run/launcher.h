/* What mpiexec or srun has told this rank about its place on the host. */
#ifndef GPMPI_TOOLS_RUN_LAUNCHER_H
#define GPMPI_TOOLS_RUN_LAUNCHER_H

#include <stdbool.h>
#include <stdint.h>

#include "util/text.h"

typedef struct gpmpi_local_rank {
    uint32_t rank;
    uint32_t size; /* the job's ranks on this host; 0 if the launcher does not say */
    uint64_t job;  /* equal on those ranks, and different in other jobs */
} gpmpi_local_rank;

/* Returns false, with the reason in `why`, if there is no local rank, or a variable is invalid. */
bool gpmpi_local_rank_find(gpmpi_local_rank *local, gpmpi_message *why);

#endif
