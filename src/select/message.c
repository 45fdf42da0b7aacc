/* The route of a point-to-point message, and how long its sender waits before it changes course. */
#include "select/select.h"

static gpmpi_route requested_for(const gpmpi_policy *policy, uint64_t bytes)
{
    if (policy->backend == GPMPI_BACKEND_HOST && policy->rule_count == 0)
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_NONE};
    const gpmpi_facts facts = {.coll = GPMPI_SEND, .size_is_known = true, .bytes = bytes};
    return gpmpi_select_requested(policy, &facts);
}

gpmpi_route gpmpi_select_message(const gpmpi_policy *policy, uint64_t bytes, gpmpi_reason obstacle,
                                 gpmpi_reason native_obstacle)
{
    const gpmpi_route requested = requested_for(policy, bytes);
    if (requested.backend == GPMPI_BACKEND_STAGED ||
        (requested.backend == GPMPI_BACKEND_NATIVE && native_obstacle == GPMPI_WHY_NONE))
        return requested;
    if (obstacle == GPMPI_WHY_NONE)
        return requested.backend == GPMPI_BACKEND_DIRECT
                   ? requested
                   : (gpmpi_route){GPMPI_BACKEND_DIRECT, GPMPI_WHY_NONE};
    if (native_obstacle == GPMPI_WHY_NONE)
        return (gpmpi_route){GPMPI_BACKEND_NATIVE, GPMPI_WHY_MPI_IS_AWARE};
    const bool wanted_native =
        native_obstacle != GPMPI_WHY_MPI_NOT_AWARE || requested.backend == GPMPI_BACKEND_NATIVE;
    return (gpmpi_route){GPMPI_BACKEND_STAGED, wanted_native ? native_obstacle : obstacle};
}

bool gpmpi_select_gpu_copy(const gpmpi_policy *policy, uint64_t bytes)
{
    return bytes >= GPMPI_GPU_COPY_BYTES &&
           requested_for(policy, bytes).backend != GPMPI_BACKEND_STAGED;
}

gpmpi_export_policy gpmpi_select_message_exports(gpmpi_route route, uint64_t bytes, bool persistent)
{
    const bool requested = route.backend == GPMPI_BACKEND_DIRECT && route.reason != GPMPI_WHY_NONE;
    return requested || persistent || bytes >= GPMPI_MAP_AT_ONCE_BYTES ? GPMPI_EXPORT_ALWAYS
                                                                       : GPMPI_EXPORT_REUSED;
}

uint64_t gpmpi_select_listener_patience(uint64_t bytes)
{
    return bytes < GPMPI_MAP_AT_ONCE_BYTES ? 0 : bytes / GPMPI_STAGED_BYTES_PER_NS;
}

uint64_t gpmpi_select_matched_patience(uint64_t bytes, bool bound)
{
    const uint64_t copy_ns = bytes / GPMPI_BUFFERED_BYTES_PER_NS;
    return bound ? GPMPI_BOUND_PATIENCE_NS + GPMPI_BOUND_PATIENCE_COPIES * copy_ns
                 : GPMPI_MATCHED_PATIENCE_NS + copy_ns;
}
