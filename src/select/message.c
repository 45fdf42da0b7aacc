/* The route of a point-to-point message, and how long its sender waits before it changes course. */
#include "select/select.h"

gpmpi_route gpmpi_select_message(const gpmpi_policy *policy, uint64_t bytes, gpmpi_reason obstacle,
                                 bool mpi_is_aware)
{
    gpmpi_route route = {GPMPI_BACKEND_DIRECT, GPMPI_WHY_NONE};
    if (policy->backend != GPMPI_BACKEND_HOST || policy->rule_count > 0) {
        const gpmpi_facts facts = {.coll = GPMPI_SEND, .size_is_known = true, .bytes = bytes};
        const gpmpi_route requested = gpmpi_select_requested(policy, &facts);
        if (requested.backend == GPMPI_BACKEND_DIRECT || requested.backend == GPMPI_BACKEND_STAGED)
            route = requested;
    }
    if (route.backend == GPMPI_BACKEND_DIRECT && obstacle != GPMPI_WHY_NONE)
        route = (gpmpi_route){GPMPI_BACKEND_STAGED, obstacle};
    if (route.backend == GPMPI_BACKEND_STAGED && mpi_is_aware)
        route = (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_MPI_IS_AWARE};
    return route;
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

uint64_t gpmpi_select_matched_patience(uint64_t bytes)
{
    return GPMPI_MATCHED_PATIENCE_NS + bytes / GPMPI_BUFFERED_BYTES_PER_NS;
}
