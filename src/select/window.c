/* The routes of one-sided calls. */
#include "select/select.h"

bool gpmpi_select_native_window(const gpmpi_policy *policy)
{
    return policy->backend == GPMPI_BACKEND_NATIVE;
}

/* A library whose messages take device memory may still serve a window of host memory with the CPU.
 * And it reduces with the CPU in any window. */
gpmpi_route gpmpi_select_origin(const gpmpi_policy *policy, gpmpi_kind kind, bool native_window,
                                gpmpi_reason native_obstacle)
{
    const bool requested = policy->backend == GPMPI_BACKEND_NATIVE;
    if (policy->backend == GPMPI_BACKEND_STAGED)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_SETTING};
    if (!native_window && !requested)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER};
    if (native_obstacle != GPMPI_WHY_NONE || kind == GPMPI_ACCUMULATE)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, native_obstacle != GPMPI_WHY_NONE
                                                       ? native_obstacle
                                                       : GPMPI_WHY_MPI_LIMIT};
    return (gpmpi_route){GPMPI_BACKEND_NATIVE,
                         requested ? GPMPI_WHY_SETTING : GPMPI_WHY_MPI_IS_AWARE};
}
