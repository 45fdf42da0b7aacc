/* Connects the leaders of a GPU map through one NCCL communicator, and aborts it after an error. */
#include <stdio.h>

#include "backend/nccl/abort_message.h"
#include "backend/nccl/gpu_map.h"
#include "backend/vote.h"
#include "runtime/real.h"
#include "util/hash.h"
#include "util/log.h"

/* The values that the ranks agree on. Each is reduced with MPI_MAX. */
enum {
    REFUSAL,
    FAILED_RANK, /* size - rank, if NCCL has failed to start; so the lowest such rank wins */
    WARNED,
    GREATEST_SERIAL,
    LEAST_SERIAL, /* negated, so that the maximum gives the least */
    VALUES
};

/* A process stops trying to start NCCL after this many failures in a row. Each attempt takes about
 * a second, and a program may make hundreds of communicators. */
#define ATTEMPTS 4

static char cause[600];   /* why NCCL has failed to start in this process, if it has */
static unsigned failures; /* in a row */
static bool warned;       /* some rank has printed the warning, as far as this one knows */

static void note_failure(const char *call, const char *what)
{
    failures++;
    (void)snprintf(cause, sizeof cause, "%s: %s", call, what);
}

/* Returns whether `gpu` is its device's primary context. NCCL's threads work in the primary
 * context, and would create it if it did not exist. */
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

/* Collective. If NCCL has failed to start on any leader, all ranks refuse the call. The lowest such
 * rank warns, unless some rank has warned before. */
static gpmpi_status agree_on_start(const gpmpi_operands *operands, int64_t values[VALUES],
                                   gpmpi_reason *refusal)
{
    const gpmpi_comm *comm = operands->comm;
    const int64_t own = comm->size - comm->rank;
    values[FAILED_RANK] = gpmpi_gpu_map_of(comm)->leads && cause[0] != '\0' ? own : 0;
    values[WARNED] = warned;
    const gpmpi_status status = gpmpi_nccl_agree(operands, values, VALUES);
    if (status != GPMPI_OK)
        return status;
    if (values[FAILED_RANK] == own && !values[WARNED])
        GPMPI_WARN("NCCL cannot start on this rank (%s), so calls between GPUs are staged; %s",
                   cause, gpmpi_reason_cure(GPMPI_WHY_NO_NCCL));
    warned = values[WARNED] || values[FAILED_RANK];
    *refusal = values[FAILED_RANK] ? GPMPI_WHY_NO_NCCL : (gpmpi_reason)values[REFUSAL];
    return GPMPI_OK;
}

/* Fills in a leader's `values`: the serial number of the matching communicator in its cache, or 0.
 * If the leader cannot use NCCL, it also sets `cause` or a refusal. */
static void check_leader(const gpmpi_gpu_map *map, const gpmpi_cached_comm *slot, gpmpi_gpu *gpu,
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

/* Collective. Broadcasts a new NCCL unique id from the first leader, and sets the map's serial
 * number from it. That number is 0 if ncclGetUniqueId has failed. */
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

static bool init_communicator(const gpmpi_gpu_map *map, const gpmpi_operands *operands,
                              const ncclUniqueId *id)
{
    gpmpi_cached_comm *cached = map->cached;
    gpmpi_watchdog watchdog = {0};
    ncclResult_t state;
    cached->comm = gpmpi_nccl_comm_open(cached->gpu, id, map->gpu_count, map->gpu_group);
    if (!cached->comm) {
        note_failure("connecting", "out of host memory or of threads");
        return false;
    }
    for (gpmpi_wait wait = {0}; (state = gpmpi_nccl_comm_state(cached->comm)) == ncclInProgress;
         gpmpi_wait_pause(&wait)) {
        const gpmpi_alarm alarm = gpmpi_watchdog_poll(&watchdog);
        gpmpi_watchdog_log(&watchdog, alarm, gpmpi_kind_mpi_name(operands->kind, operands->form),
                           operands->comm->handle, "NCCL to connect");
        gpmpi_abort_message_poll();
        if (cached->broken || alarm == GPMPI_ALARM_TIMEOUT)
            break;
    }
    /* The failure may only be the effect of another leader's abort. */
    if (state != ncclSuccess)
        gpmpi_abort_message_poll();
    if (cached->broken)
        return false;
    if (state == ncclSuccess)
        failures = 0;
    else
        note_failure("ncclCommInitRankConfig", gpmpi_nccl.ncclGetErrorString(state));
    return state == ncclSuccess;
}

/* Collective. `slot` is NULL on the ranks that are not leaders. */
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
        if (!init_communicator(map, operands, &id))
            gpmpi_nccl_abort(map);
    }
    status = agree_on_start(operands, values, refusal);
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
        check_leader(map, slot, gpmpi_vote_gpu(operands), values);
    const gpmpi_status status = agree_on_start(operands, values, refusal);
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
