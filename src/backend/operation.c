/* The waits that every backend's operations share. */
#include "backend/backend.h"

void gpmpi_operation_pause(const gpmpi_operands *operands, gpmpi_team *team, gpmpi_wait *wait,
                           gpmpi_watchdog *watchdog)
{
    gpmpi_wait_pause(wait);
    if (wait->waited_ns > GPMPI_WATCH_AFTER_NS)
        gpmpi_team_watchdog(team, watchdog, gpmpi_kind_mpi_name(operands->kind, operands->form),
                            operands->comm->handle);
}

/* The rank that waits stores the number of deferred waits so far, and the status of this one, in
 * the control block. No rank stores there again before another vote, so every rank has read the
 * value by then. */
gpmpi_status gpmpi_operation_sync_deferred(gpmpi_operation *operation, uint32_t rank)
{
    const gpmpi_operands *operands = &operation->operands;
    gpmpi_team *team = operands->comm->team;
    _Atomic uint64_t *shared = &team->control->deferred_syncs;
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    const uint64_t count = ++team->deferred_syncs;
    operation->sync_deferred = false;
    team->streak = 0;
    if (rank == team->rank) {
        const gpmpi_status status = gpmpi_operands_await(operands, false);
        atomic_store_explicit(shared, count << 8 | status, memory_order_release);
        return status;
    }
    team->awaited = (int32_t)rank;
    for (;; gpmpi_operation_pause(operands, team, &wait, &watchdog)) {
        const uint64_t word = atomic_load_explicit(shared, memory_order_acquire);
        if (word >> 8 == count)
            return (uint8_t)word == GPMPI_OK ? GPMPI_OK : GPMPI_ERR_PEER;
        const gpmpi_status status = gpmpi_team_status(team);
        if (status != GPMPI_OK)
            return status;
    }
}

gpmpi_status gpmpi_operation_sync(gpmpi_operation *operation)
{
    if (operation->sync_deferred)
        return gpmpi_operation_sync_deferred(operation,
                                             operation->operands.comm->team->last_launcher);
    return operation->synced ? GPMPI_OK : gpmpi_operands_await(&operation->operands, false);
}
