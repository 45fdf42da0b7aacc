/* Bringing a team's leaders to one clique, and parting them from it. */
#include <stdio.h>

#include "backend/nccl/notice.h"
#include "backend/nccl/team.h"
#include "core/real.h"
#include "core/vote.h"
#include "util/hash.h"
#include "util/log.h"

/* What the ranks agree on, each as a maximum. */
enum {
    REFUSAL,
    CULPRIT, /* higher for a lower rank on which NCCL has failed to start */
    WARNED,
    GREATEST_SERIAL,
    LEAST_SERIAL, /* negated */
    VALUES
};

/* A start takes about a second, and a program may make hundreds of communicators. */
#define ATTEMPTS 4

static char cause[600];   /* why NCCL has failed to start in this process, if it has */
static unsigned failures; /* in a row */
static bool warned;       /* some rank has, as far as this one knows */

static void note_failure(const char *call, const char *what)
{
    failures++;
    (void)snprintf(cause, sizeof cause, "%s: %s", call, what);
}

/* NCCL's threads work in the primary context, and would create it. */
static bool is_primary(const gpmpi_gpu *gpu)
{
    CUcontext primary = NULL;
    unsigned flags = 0;
    int active = 0;
    if (GPMPI_CU(cuDevicePrimaryCtxGetState, gpu->device, &flags, &active) != GPMPI_OK || !active ||
        GPMPI_CU(cuDevicePrimaryCtxRetain, &primary, gpu->device) != GPMPI_OK)
        return false;
    (void)GPMPI_CU(cuDevicePrimaryCtxRelease, gpu->device);
    return primary == gpu->context;
}

static bool load_kernels(gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return false;
    const gpmpi_status status = gpmpi_launch_prepare(gpu);
    gpmpi_gpu_leave(&guard);
    return status == GPMPI_OK;
}

/* Collective. Turns any leader's `cause` into a refusal, and one warning. */
static gpmpi_status settle(const gpmpi_operands *operands, int64_t values[VALUES],
                           gpmpi_reason *refusal)
{
    const gpmpi_comm *comm = operands->comm;
    const int64_t own = comm->size - comm->rank;
    values[CULPRIT] = gpmpi_team_of(comm)->leads && cause[0] != '\0' ? own : 0;
    values[WARNED] = warned;
    const gpmpi_status status = gpmpi_team_agree(operands, values, VALUES);
    if (status != GPMPI_OK)
        return status;
    if (values[CULPRIT] == own && !values[WARNED])
        GPMPI_WARN("NCCL cannot start on this rank (%s), so calls between GPUs are staged; %s",
                   cause, gpmpi_reason_cure(GPMPI_WHY_NO_NCCL));
    warned = values[WARNED] || values[CULPRIT];
    *refusal = values[CULPRIT] ? GPMPI_WHY_NO_NCCL : (gpmpi_reason)values[REFUSAL];
    return GPMPI_OK;
}

/* A leader says what it has in its cache, and what it lacks. */
static void offer(const gpmpi_team *team, const gpmpi_clique *slot, gpmpi_gpu *gpu,
                  int64_t values[VALUES])
{
    const char *absent = gpmpi_nccl_load();
    if (failures < ATTEMPTS)
        cause[0] = '\0';
    if (absent)
        (void)snprintf(cause, sizeof cause, "%s", absent);
    else if (!is_primary(gpu))
        (void)snprintf(cause, sizeof cause, "its CUDA context is not the device's primary one");
    else if (!slot || !load_kernels(gpu))
        values[REFUSAL] = GPMPI_WHY_NO_RESOURCES;
    const bool cached =
        slot && slot->key == team->key && gpmpi_clique_serves(slot, slot->serial, gpu);
    values[GREATEST_SERIAL] = cached ? slot->serial : 0;
    values[LEAST_SERIAL] = -values[GREATEST_SERIAL];
}

/* Collective. The serial stays 0 if the first leader has no id to give. */
static gpmpi_status share_id(gpmpi_team *team, const gpmpi_comm *comm, ncclUniqueId *id)
{
    struct {
        ncclUniqueId id;
        int64_t serial;
    } message = {0};
    if (comm->rank == team->first_leader) {
        const ncclResult_t result = gpmpi_nccl.ncclGetUniqueId(&message.id);
        if (result == ncclSuccess)
            message.serial = (int64_t)(gpmpi_hash_bytes(0, &message.id, sizeof *id) >> 1 | 1);
        else
            note_failure("ncclGetUniqueId", gpmpi_nccl.ncclGetErrorString(result));
    }
    if (GPMPI_REAL(Bcast)(&message, sizeof message, MPI_BYTE, (int)team->first_leader,
                          comm->handle) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    *id = message.id;
    team->serial = message.serial;
    return GPMPI_OK;
}

static bool join(const gpmpi_team *team, const gpmpi_operands *operands, const ncclUniqueId *id)
{
    gpmpi_clique *clique = team->clique;
    gpmpi_watch watch = {0};
    ncclResult_t state;
    clique->line = gpmpi_line_open(clique->gpu, id, team->crews, team->crew);
    if (!clique->line) {
        note_failure("connecting", "out of host memory or of threads");
        return false;
    }
    for (gpmpi_wait wait = {0}; (state = gpmpi_line_state(clique->line)) == ncclInProgress;
         gpmpi_wait_pause(&wait)) {
        const gpmpi_alarm alarm = gpmpi_watch_poll(&watch);
        gpmpi_watch_tell(&watch, alarm, gpmpi_kind_mpi_name(operands->kind, operands->form),
                         operands->comm->handle, "NCCL to connect");
        gpmpi_notice_poll();
        if (clique->broken || alarm == GPMPI_ALARM_TIMEOUT)
            break;
    }
    if (state != ncclSuccess) /* what failed here may only be the echo of another leader's abort */
        gpmpi_notice_poll();
    if (clique->broken)
        return false;
    if (state == ncclSuccess)
        failures = 0;
    else
        note_failure("ncclCommInitRankConfig", gpmpi_nccl.ncclGetErrorString(state));
    return state == ncclSuccess;
}

/* Collective. `slot` is NULL on all but leaders. */
static gpmpi_status make_clique(const gpmpi_operands *operands, gpmpi_clique *slot,
                                gpmpi_reason *refusal)
{
    gpmpi_team *team = gpmpi_team_of(operands->comm);
    int64_t values[VALUES] = {0};
    ncclUniqueId id;
    if (slot)
        gpmpi_clique_drop(slot);
    gpmpi_status status = share_id(team, operands->comm, &id);
    if (status != GPMPI_OK)
        return status;
    if (slot && team->serial != 0) {
        slot->key = team->key;
        slot->serial = team->serial;
        slot->gpu = gpmpi_vote_gpu(operands);
        gpmpi_clique_touch(slot);
        if (!join(team, operands, &id))
            gpmpi_team_break(team);
    }
    status = settle(operands, values, refusal);
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE) {
        GPMPI_INFO("connected %u ranks on %u GPUs through NCCL", team->ranks, team->crews);
        return GPMPI_OK;
    }
    team->serial = 0;
    if (slot) {
        slot->broken = true;
        gpmpi_clique_drop(slot);
    }
    return status;
}

gpmpi_status gpmpi_team_connect(const gpmpi_operands *operands, const gpmpi_tally *tally,
                                gpmpi_reason *refusal)
{
    gpmpi_team *team = gpmpi_team_of(operands->comm);
    if (team->serial != 0 && !(tally->traits & GPMPI_HAS_NCCL_STALE))
        return GPMPI_OK;
    gpmpi_notice_poll();
    gpmpi_clique *slot = team->leads ? gpmpi_clique_slot(team->key) : NULL;
    int64_t values[VALUES] = {[LEAST_SERIAL] = -INT64_MAX};
    team->serial = 0;
    if (team->leads)
        offer(team, slot, gpmpi_vote_gpu(operands), values);
    const gpmpi_status status = settle(operands, values, refusal);
    if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE)
        return status;
    gpmpi_team_hold(team, slot, team->pins);
    if (values[GREATEST_SERIAL] == 0 || values[GREATEST_SERIAL] != -values[LEAST_SERIAL])
        return make_clique(operands, slot, refusal);
    team->serial = values[GREATEST_SERIAL];
    return GPMPI_OK;
}

void gpmpi_team_break(gpmpi_team *team)
{
    gpmpi_clique *clique = team->clique;
    if (!clique || team->serial == 0 || clique->serial != team->serial)
        return;
    gpmpi_notice_poll();
    if (!clique->broken)
        gpmpi_notice_send(team->serial, team->leaders, team->crews);
    clique->broken = true;
    gpmpi_clique_drop(clique);
}
