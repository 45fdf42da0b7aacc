/* Bringing a GPU map's leaders to one clique, and parting them from it. */
#include <stdio.h>

#include "backend/nccl/abort_message.h"
#include "backend/nccl/gpu_map.h"
#include "backend/vote.h"
#include "runtime/real.h"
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
    values[CULPRIT] = gpmpi_gpu_map_of(comm)->leads && cause[0] != '\0' ? own : 0;
    values[WARNED] = warned;
    const gpmpi_status status = gpmpi_nccl_agree(operands, values, VALUES);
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
static void offer(const gpmpi_gpu_map *map, const gpmpi_cached_comm *slot, gpmpi_gpu *gpu,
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
        slot && slot->key == map->key && gpmpi_comm_cache_serves(slot, slot->serial, gpu);
    values[GREATEST_SERIAL] = cached ? slot->serial : 0;
    values[LEAST_SERIAL] = -values[GREATEST_SERIAL];
}

/* Collective. The serial stays 0 if the first leader has no id to give. */
static gpmpi_status share_id(gpmpi_gpu_map *map, const gpmpi_comm *comm, ncclUniqueId *id)
{
    struct {
        ncclUniqueId id;
        int64_t serial;
    } message = {0};
    if (comm->rank == map->first_leader) {
        const ncclResult_t result = gpmpi_nccl.ncclGetUniqueId(&message.id);
        if (result == ncclSuccess)
            message.serial = (int64_t)(gpmpi_hash_bytes(0, &message.id, sizeof *id) >> 1 | 1);
        else
            note_failure("ncclGetUniqueId", gpmpi_nccl.ncclGetErrorString(result));
    }
    if (GPMPI_REAL(Bcast)(&message, sizeof message, MPI_BYTE, (int)map->first_leader,
                          comm->handle) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    *id = message.id;
    map->serial = message.serial;
    return GPMPI_OK;
}

static bool join(const gpmpi_gpu_map *map, const gpmpi_operands *operands, const ncclUniqueId *id)
{
    gpmpi_cached_comm *cached = map->cached;
    gpmpi_watchdog watchdog = {0};
    ncclResult_t state;
    cached->line = gpmpi_nccl_comm_open(cached->gpu, id, map->gpu_count, map->gpu_group);
    if (!cached->line) {
        note_failure("connecting", "out of host memory or of threads");
        return false;
    }
    for (gpmpi_wait wait = {0}; (state = gpmpi_nccl_comm_state(cached->line)) == ncclInProgress;
         gpmpi_wait_pause(&wait)) {
        const gpmpi_alarm alarm = gpmpi_watchdog_poll(&watchdog);
        gpmpi_watchdog_log(&watchdog, alarm, gpmpi_kind_mpi_name(operands->kind, operands->form),
                           operands->comm->handle, "NCCL to connect");
        gpmpi_abort_message_poll();
        if (cached->broken || alarm == GPMPI_ALARM_TIMEOUT)
            break;
    }
    if (state != ncclSuccess) /* what failed here may only be the echo of another leader's abort */
        gpmpi_abort_message_poll();
    if (cached->broken)
        return false;
    if (state == ncclSuccess)
        failures = 0;
    else
        note_failure("ncclCommInitRankConfig", gpmpi_nccl.ncclGetErrorString(state));
    return state == ncclSuccess;
}

/* Collective. `slot` is NULL on all but leaders. */
static gpmpi_status make_communicator(const gpmpi_operands *operands, gpmpi_cached_comm *slot,
                                      gpmpi_reason *refusal)
{
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    int64_t values[VALUES] = {0};
    ncclUniqueId id;
    if (slot)
        gpmpi_comm_cache_drop(slot);
    gpmpi_status status = share_id(map, operands->comm, &id);
    if (status != GPMPI_OK)
        return status;
    if (slot && map->serial != 0) {
        slot->key = map->key;
        slot->serial = map->serial;
        slot->gpu = gpmpi_vote_gpu(operands);
        gpmpi_comm_cache_touch(slot);
        if (!join(map, operands, &id))
            gpmpi_nccl_abort(map);
    }
    status = settle(operands, values, refusal);
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE) {
        GPMPI_INFO("connected %u ranks on %u GPUs through NCCL", map->ranks, map->gpu_count);
        return GPMPI_OK;
    }
    map->serial = 0;
    if (slot) {
        slot->broken = true;
        gpmpi_comm_cache_drop(slot);
    }
    return status;
}

gpmpi_status gpmpi_nccl_connect(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                                gpmpi_reason *refusal)
{
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    if (map->serial != 0 && !(result->traits & GPMPI_HAS_NCCL_STALE))
        return GPMPI_OK;
    gpmpi_abort_message_poll();
    gpmpi_cached_comm *slot = map->leads ? gpmpi_comm_cache_slot(map->key) : NULL;
    int64_t values[VALUES] = {[LEAST_SERIAL] = -INT64_MAX};
    map->serial = 0;
    if (map->leads)
        offer(map, slot, gpmpi_vote_gpu(operands), values);
    const gpmpi_status status = settle(operands, values, refusal);
    if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE)
        return status;
    gpmpi_gpu_map_hold(map, slot, map->pins);
    if (values[GREATEST_SERIAL] == 0 || values[GREATEST_SERIAL] != -values[LEAST_SERIAL])
        return make_communicator(operands, slot, refusal);
    map->serial = values[GREATEST_SERIAL];
    return GPMPI_OK;
}

void gpmpi_nccl_abort(gpmpi_gpu_map *map)
{
    gpmpi_cached_comm *cached = map->cached;
    if (!cached || map->serial == 0 || cached->serial != map->serial)
        return;
    gpmpi_abort_message_poll();
    if (!cached->broken)
        gpmpi_abort_message_send(map->serial, map->leaders, map->gpu_count);
    cached->broken = true;
    gpmpi_comm_cache_drop(cached);
}
