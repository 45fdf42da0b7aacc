/* Connects the leaders of a GPU map through one NCCL communicator, and aborts it after an error. */
#include <stdlib.h>
#include <string.h>

#include "backend/nccl/abort_message.h"
#include "backend/nccl/failure.h"
#include "backend/nccl/task.h"
#include "backend/nccl/tcp.h"
#include "backend/vote.h"
#include "runtime/real.h"
#include "util/hash.h"
#include "util/log.h"

/* The values that the ranks agree on. Each is reduced with MPI_MAX. */
enum {
    REFUSAL,
    GREATEST_SERIAL,
    LEAST_SERIAL, /* negated, so that the maximum gives the least */
    OVER_TCP,
    VALUES
};

/* NCCL is on TCP if this much of the probe passes through one leader's sockets. It is a fraction,
 * since the leaders of a host may each carry a part. */
#define TCP_FROM_BYTES (GPMPI_NCCL_PROBE_BYTES / 16)

/* NCCL's own messages grow with the number of ranks, and could pass for data just after its start.
 * So a second probe must confirm what the first has seen. */
#define TCP_PROBES 2

/* Starting NCCL loads its kernels too, so a new communicator needs an idle context. */
static gpmpi_reason kernel_obstacle(gpmpi_gpu *gpu, bool starts)
{
    gpmpi_guard guard;
    const gpmpi_reason obstacle = gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE);
    if (obstacle != GPMPI_WHY_NONE || !starts)
        return obstacle;
    if (!gpmpi_gpu_enter_if_idle(gpu, &guard, GPMPI_IDLE_WAIT_ONCE))
        return GPMPI_WHY_GPU_BUSY;
    gpmpi_gpu_leave(&guard);
    return GPMPI_WHY_NONE;
}

static gpmpi_reason prepare_probe(gpmpi_nccl_task *probe, bool starts)
{
    const gpmpi_reason obstacle = kernel_obstacle(probe->gpu, starts);
    if (obstacle != GPMPI_WHY_NONE)
        return obstacle;
    return gpmpi_scratch_get(&probe->scratch, probe->gpu, GPMPI_NCCL_PROBE_BYTES,
                             GPMPI_NCCL_PROBE_BYTES)
               ? GPMPI_WHY_NONE
               : GPMPI_WHY_NO_RESOURCES;
}

/* Collective. If NCCL has failed to start on any leader, all ranks refuse the call. */
static gpmpi_status agree_on_start(const gpmpi_operands *operands, int64_t values[VALUES],
                                   gpmpi_reason *refusal)
{
    bool failed = false;
    const gpmpi_status status = gpmpi_nccl_failure_agree(operands, values, VALUES, &failed);
    if (status == GPMPI_OK)
        *refusal = failed ? GPMPI_WHY_NO_NCCL : (gpmpi_reason)values[REFUSAL];
    return status;
}

/* Fills in a leader's `values`: the serial number of the matching communicator in its cache, or 0.
 * If the leader cannot use NCCL, it also notes a failure or sets a refusal. NCCL's threads
 * work in the primary context, and would create it if it did not exist. */
static void check_leader(gpmpi_nccl_task *probe, const gpmpi_cached_comm *slot,
                         int64_t values[VALUES])
{
    gpmpi_gpu *gpu = probe->gpu;
    const char *absent = gpmpi_nccl_load();
    const bool cached =
        slot && slot->key == probe->map->key && gpmpi_comm_cache_serves(slot, slot->serial, gpu);
    gpmpi_nccl_failure_recall();
    if (absent)
        gpmpi_nccl_failure_note_obstacle(absent);
    else if (!gpmpi_gpu_is_primary(gpu))
        gpmpi_nccl_failure_note_obstacle("its CUDA context is not the device's primary one");
    else
        values[REFUSAL] = slot ? prepare_probe(probe, !cached) : GPMPI_WHY_NO_RESOURCES;
    values[GREATEST_SERIAL] = cached ? slot->serial : 0;
    values[LEAST_SERIAL] = -values[GREATEST_SERIAL];
    values[OVER_TCP] = cached && slot->over_tcp;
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
            gpmpi_nccl_failure_note_result("ncclGetUniqueId", result);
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
        gpmpi_nccl_failure_note("connecting", "out of host memory or of threads");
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
    if (state != ncclSuccess)
        gpmpi_nccl_failure_note_result("ncclCommInitRankConfig", state);
    return state == ncclSuccess;
}

/* Runs the probe on a leader. Returns whether its data has passed through this process's TCP
 * sockets, other than the `older` ones. After a failure the communicator has been aborted. */
static bool run_probe(gpmpi_nccl_task *probe, const gpmpi_tcp_sockets *older)
{
    const uint64_t before = gpmpi_tcp_measure(older).bytes;
    gpmpi_nccl_task_begin(probe, 0, probe->chunk);
    if (gpmpi_nccl_task_wait(probe) != GPMPI_OK)
        return false;
    const gpmpi_tcp_traffic after = gpmpi_tcp_measure(older);
    /* NCCL's start has used its sockets, so a kernel that reports no byte does not count them. */
    return after.sockets > 0 && after.bytes == 0 ? gpmpi_tcp_is_only_network()
                                                 : after.bytes >= before + TCP_FROM_BYTES;
}

/* Collective. Starts the NCCL communicator on each leader that has `starts` set, and probes it. */
static gpmpi_status start_and_probe(gpmpi_nccl_task *probe, bool starts, const ncclUniqueId *id,
                                    int64_t values[VALUES], gpmpi_reason *refusal)
{
    const gpmpi_operands *operands = probe->operands;
    const gpmpi_tcp_sockets older =
        starts && !operands->comm->one_host ? gpmpi_tcp_list() : (gpmpi_tcp_sockets){0};
    const bool started = starts && init_communicator(probe->map, operands, id);
    gpmpi_status status = GPMPI_OK;
    if (starts && !started)
        gpmpi_nccl_abort(probe->map);
    for (int round = 0; round < TCP_PROBES; round++) {
        values[OVER_TCP] = started && run_probe(probe, &older);
        status = agree_on_start(operands, values, refusal);
        if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE || !values[OVER_TCP])
            break;
    }
    free(older.inodes);
    return status;
}

/* Collective. `slot` is NULL on the ranks that are not leaders. */
static gpmpi_status make_communicator(gpmpi_nccl_task *probe, gpmpi_cached_comm *slot,
                                      gpmpi_reason *refusal)
{
    const gpmpi_operands *operands = probe->operands;
    gpmpi_gpu_map *map = probe->map;
    int64_t values[VALUES] = {0};
    ncclUniqueId id;
    if (slot)
        gpmpi_comm_cache_drop(slot);
    gpmpi_status status = share_id(map, operands->comm, &id);
    if (status != GPMPI_OK)
        return status;
    const bool starts = slot && map->serial != 0;
    if (starts) {
        slot->key = map->key;
        slot->serial = map->serial;
        slot->gpu = probe->gpu;
        gpmpi_comm_cache_touch(slot);
    }
    status = start_and_probe(probe, starts, &id, values, refusal);
    if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE) {
        gpmpi_nccl_disconnect(map);
        return status;
    }
    GPMPI_INFO("connected %u ranks on %u GPUs through NCCL%s", map->ranks, map->gpu_count,
               values[OVER_TCP] ? ", over TCP" : "");
    operands->comm->nccl_over_tcp = values[OVER_TCP];
    if (slot)
        slot->over_tcp = values[OVER_TCP];
    if (values[OVER_TCP])
        gpmpi_tcp_warn();
    return GPMPI_OK;
}

/* Collective. Any leader may have lost the communicator, so all must be ready to run the probe. */
static gpmpi_status find_or_make(gpmpi_nccl_task *probe, gpmpi_reason *refusal)
{
    gpmpi_gpu_map *map = probe->map;
    gpmpi_cached_comm *slot = map->leads ? gpmpi_comm_cache_slot(map->key) : NULL;
    int64_t values[VALUES] = {[LEAST_SERIAL] = -INT64_MAX};
    map->serial = 0;
    memset(map->sizes_run, 0, sizeof map->sizes_run);
    if (map->leads)
        check_leader(probe, slot, values);
    const gpmpi_status status = agree_on_start(probe->operands, values, refusal);
    if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE)
        return status;
    gpmpi_gpu_map_hold(map, slot, map->pins);
    if (values[GREATEST_SERIAL] == 0 || values[GREATEST_SERIAL] != -values[LEAST_SERIAL])
        return make_communicator(probe, slot, refusal);
    map->serial = values[GREATEST_SERIAL];
    probe->operands->comm->nccl_over_tcp = values[OVER_TCP];
    return GPMPI_OK;
}

gpmpi_status gpmpi_nccl_connect(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                                gpmpi_reason *refusal)
{
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    if (map->serial != 0 && !(result->traits & GPMPI_HAS_NCCL_STALE))
        return GPMPI_OK;
    gpmpi_abort_message_poll();
    gpmpi_nccl_task probe = {.operands = operands,
                             .map = map,
                             .gpu = gpmpi_vote_gpu(operands),
                             .probe = true,
                             .may_fall_back = true,
                             .chunk = GPMPI_NCCL_PROBE_BYTES};
    const gpmpi_status status = find_or_make(&probe, refusal);
    gpmpi_scratch_put(&probe.scratch);
    return status;
}

void gpmpi_nccl_disconnect(gpmpi_gpu_map *map)
{
    if (map->cached && map->cached->serial == map->serial) {
        map->cached->broken = true;
        gpmpi_comm_cache_drop(map->cached);
    }
    map->serial = 0;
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
