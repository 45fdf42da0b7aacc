#include "backend/nccl/relay.h"

#include "backend/nccl/notice.h"
#include "backend/nccl/plan.h"
#include "util/clock.h"
#include "util/log.h"

/* An aborted kernel ends at once. This is for an abort that has failed. */
#define DRAIN_NS (10 * GPMPI_SECOND)

static void walk(gpmpi_relay *relay)
{
    relay->spent = 0;
    if (relay->whole && gpmpi_plan_whole(relay))
        return;
    if (gpmpi_row_folds(relay->operands->row))
        gpmpi_plan_folds(relay);
    else
        gpmpi_plan_moves(relay);
}

uint64_t gpmpi_relay_measure(gpmpi_relay *relay)
{
    relay->phase = GPMPI_PHASE_MEASURE;
    relay->from = 0; /* no later round has a larger piece */
    walk(relay);
    return relay->spent;
}

void gpmpi_relay_begin(gpmpi_relay *relay, uint64_t from, uint64_t until)
{
    relay->from = from;
    relay->until = until;
    relay->phase = from < until ? GPMPI_PHASE_PREPARE : GPMPI_PHASE_DRAIN;
    relay->watch = (gpmpi_watch){0};
}

static void run_phase(gpmpi_relay *relay)
{
    gpmpi_line *line = relay->team->clique->line;
    gpmpi_launch launch;
    gpmpi_launch_begin(&launch, relay->gpu, relay->gpu->nccl_stream);
    relay->launch = &launch;
    relay->group = gpmpi_line_group(line);
    walk(relay);
    if (relay->status == GPMPI_OK && relay->group->count > 0)
        gpmpi_line_launch(line);
    if (relay->status == GPMPI_OK)
        relay->status = gpmpi_launch_end(&launch, NULL);
    relay->launch = NULL;
    relay->group = NULL;
    if (relay->phase == GPMPI_PHASE_DELIVER && relay->until - relay->from > relay->chunk) {
        relay->from += relay->chunk; /* the stream orders one round's scratch before the next's */
        relay->phase = GPMPI_PHASE_PREPARE;
    } else {
        relay->phase++;
    }
}

/* Whether all is well, and NCCL has put all that it was given on the stream. */
static bool is_ready(gpmpi_relay *relay)
{
    const gpmpi_team *team = relay->team;
    if (relay->status == GPMPI_OK && !gpmpi_clique_serves(team->clique, team->serial, relay->gpu))
        relay->status = GPMPI_ERR_NCCL;
    if (relay->status != GPMPI_OK)
        return false;
    const ncclResult_t state = gpmpi_line_state(team->clique->line);
    if (gpmpi_nccl_failed(state)) {
        GPMPI_ERROR("%s: NCCL reports: %s",
                    gpmpi_kind_mpi_name(relay->operands->kind, relay->operands->form),
                    gpmpi_nccl.ncclGetErrorString(state));
        relay->status = GPMPI_ERR_NCCL;
    }
    return state == ncclSuccess;
}

/* A process has one relay under way at a time, so an idle stream means that it is done. */
static bool advance(gpmpi_relay *relay)
{
    bool ready;
    while ((ready = is_ready(relay)) && relay->phase < GPMPI_PHASE_DRAIN)
        run_phase(relay);
    const CUresult result =
        ready ? gpmpi_cu.cuStreamQuery(relay->gpu->nccl_stream) : CUDA_ERROR_NOT_READY;
    if (result != CUDA_ERROR_NOT_READY)
        relay->status = gpmpi_driver_check(result, "cuStreamQuery");
    if (result == CUDA_SUCCESS)
        gpmpi_line_drained(relay->team->clique->line);
    return result == CUDA_SUCCESS;
}

gpmpi_status gpmpi_relay_step(gpmpi_relay *relay)
{
    gpmpi_guard guard;
    if (relay->status == GPMPI_OK)
        relay->status = gpmpi_gpu_enter(relay->gpu, &guard);
    if (relay->status != GPMPI_OK)
        return relay->status;
    const bool done = advance(relay);
    gpmpi_gpu_leave(&guard);
    return done || relay->status != GPMPI_OK ? relay->status : GPMPI_PENDING;
}

gpmpi_status gpmpi_relay_poll(gpmpi_relay *relay)
{
    const gpmpi_operands *operands = relay->operands;
    const gpmpi_clique *clique = relay->team->clique;
    const gpmpi_status status = gpmpi_relay_step(relay);
    const gpmpi_alarm alarm =
        status == GPMPI_PENDING ? gpmpi_watch_poll(&relay->watch) : GPMPI_ALARM_NONE;
    gpmpi_watch_tell(&relay->watch, alarm, gpmpi_kind_mpi_name(operands->kind, operands->form),
                     operands->comm->handle, "NCCL");
    if (alarm == GPMPI_ALARM_TIMEOUT)
        return relay->status = GPMPI_ERR_TIMEOUT;
    gpmpi_notice_poll(); /* at the end too: another leader's abort may be what ended the kernel */
    if (clique && clique->broken && (status == GPMPI_OK || status == GPMPI_PENDING))
        return relay->status = GPMPI_ERR_PEER;
    return status;
}

void gpmpi_relay_abandon(gpmpi_relay *relay)
{
    gpmpi_guard guard;
    gpmpi_wait wait = {0};
    gpmpi_team_break(relay->team);
    if (!gpmpi_gpu_alive(relay->gpu) || gpmpi_gpu_enter(relay->gpu, &guard) != GPMPI_OK)
        return;
    while (gpmpi_cu.cuStreamQuery(relay->gpu->nccl_stream) == CUDA_ERROR_NOT_READY &&
           wait.waited_ns < DRAIN_NS)
        gpmpi_wait_pause(&wait);
    gpmpi_gpu_leave(&guard);
}
