#include "tools/run/assign.h"

#define UNASSIGNED UINT32_MAX

/* The parts of a machine nest: NUMA nodes lie in sockets, and sockets in the host. So taking the
 * nearest pair each time fills each part with its own ranks, before any rank has to leave its part.
 * Among pairs that are equally near, the GPU with the fewest ranks goes first, then the lowest
 * rank, and then the lowest GPU. */
void gpmpi_assign_gpus(const gpmpi_gpu_view *views, uint32_t ranks, uint32_t *gpus)
{
    const uint32_t count = views[0].count, share = ranks / count;
    uint32_t loads[GPMPI_SURVEY_GPUS] = {0};
    uint32_t extras = ranks % count; /* how many more GPUs may get one rank above their share */
    for (uint32_t rank = 0; rank < ranks; rank++)
        gpus[rank] = UNASSIGNED;
    for (uint32_t assigned = 0; assigned < ranks; assigned++) {
        uint64_t best = UINT64_MAX;
        uint32_t best_rank = 0, best_gpu = 0;
        for (uint32_t rank = 0; rank < ranks; rank++) {
            for (uint32_t gpu = 0; gpu < count && gpus[rank] == UNASSIGNED; gpu++) {
                const uint64_t cost = (uint64_t)views[rank].distances[gpu] << 32 | loads[gpu];
                if (cost < best && loads[gpu] < share + (extras > 0)) {
                    best = cost;
                    best_rank = rank;
                    best_gpu = gpu;
                }
            }
        }
        gpus[best_rank] = best_gpu;
        extras -= loads[best_gpu]++ == share;
    }
}
