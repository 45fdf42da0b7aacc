/* The waits that every backend's operations share. */
#include "backend/backend.h"
#include "report/report.h"
#include "runtime/runtime.h"
#include "util/settings.h"

void gpmpi_operation_pause(const gpmpi_operands *operands, gpmpi_team *team, gpmpi_wait *wait,
                           gpmpi_watchdog *watchdog)
{
    gpmpi_wait_pause(wait);
    if (wait->waited_ns > GPMPI_WATCH_AFTER_NS)
        gpmpi_team_watchdog(team, watchdog, gpmpi_kind_mpi_name(operands->kind, operands->form),
                            operands->comm->handle);
}

/* A rank does not defer if any rank can time out. A kernel that the GPU is still holding back could
 * then write to buffers after their call has returned. Nor does it under GPMPI_REPORT, which times
 * that wait. */
bool gpmpi_operation_defers_sync(const gpmpi_operands *operands, const gpmpi_team *team)
{
    return team->streak > 0 && team->last_launcher == team->rank && operands->gpu &&
           !operands->many_gpus && gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM &&
           !gpmpi_process.any_timeout && !gpmpi_report_is_on();
}

gpmpi_status gpmpi_operation_sync_deferred(gpmpi_operation *operation, uint32_t rank)
{
    const gpmpi_operands *operands = &operation->operands;
    gpmpi_team *team = operands->comm->team;
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    gpmpi_status status = GPMPI_OK;
    operation->sync_deferred = false;
    team->streak = 0;
    gpmpi_team_expect_sync(team);
    if (rank == team->rank) {
        status = gpmpi_operands_await(operands, false);
        gpmpi_team_announce_sync(team, status);
        return status;
    }
    while ((status = gpmpi_team_test_sync(team, rank)) == GPMPI_PENDING)
        gpmpi_operation_pause(operands, team, &wait, &watchdog);
    return status;
}

gpmpi_status gpmpi_operation_sync(gpmpi_operation *operation)
{
    if (operation->sync_deferred)
        return gpmpi_operation_sync_deferred(operation,
                                             operation->operands.comm->team->last_launcher);
    return operation->synced ? GPMPI_OK : gpmpi_operands_await(&operation->operands, false);
}
