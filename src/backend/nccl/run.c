/* Blocking calls. */
#include "backend/nccl/convoy.h"
#include "backend/nccl/nccl.h"
#include "backend/nccl/notice.h"
#include "core/vote.h"

/* With less scratch than this, there would be so many rounds that staging is better. */
#define LEAST_SCRATCH GPMPI_MIB

typedef struct call {
    gpmpi_executor executor;
    gpmpi_relay relay; /* used in full only by the leader */
    const gpmpi_tally *tally;
    gpmpi_wait wait;
    gpmpi_watch watch;
} call;

/* Whether NCCL can work on this rank's buffers with no copy before or after. */
static bool takes_as_is(const gpmpi_operands *operands, const gpmpi_gpu *gpu)
{
    const uint32_t width = gpmpi_nccl_reduction(operands->kernel).width;
    if ((operands->traits & (GPMPI_HAS_GAPS | GPMPI_HAS_IRREGULAR)) ||
        !gpmpi_relay_reaches(operands, gpu))
        return false;
    for (const gpmpi_side *side = operands->side; side < operands->side + 2; side++) {
        const gpmpi_block *first = side->list ? side->list : &side->first;
        if (width > 0 && side->bytes > 0 && gpmpi_block_start(first) % width != 0)
            return false;
    }
    return true;
}

uint16_t gpmpi_nccl_traits(const gpmpi_operands *operands)
{
    const gpmpi_team *team = gpmpi_team_of(operands->comm);
    const gpmpi_gpu *gpu = gpmpi_vote_gpu(operands);
    const bool stale = team && team->leads && !gpmpi_convoy_serves(team, gpu);
    return (uint16_t)((stale ? GPMPI_HAS_NCCL_STALE : 0) |
                      (takes_as_is(operands, gpu) ? 0 : GPMPI_HAS_NCCL_COPIES));
}

/* Whether the tally shows that no rank needs a window or scratch, and so that none can refuse. */
static bool needs_nothing(const call *work)
{
    const gpmpi_relay *relay = &work->relay;
    const gpmpi_row *row = relay->operands->row;
    if (relay->team->crews < relay->team->ranks || (work->tally->traits & GPMPI_HAS_NCCL_COPIES))
        return false;
    if (relay->in_place &&
        (row->flow == GPMPI_FLOW_ALLTOALL || row->flow == GPMPI_FLOW_REDUCE_SCATTER))
        return false;
    return !gpmpi_row_folds(row) ||
           (row->flow < GPMPI_FLOW_SCAN && gpmpi_nccl_reduction(relay->operands->kernel).width > 0);
}

static gpmpi_status start_round(gpmpi_executor *executor, gpmpi_transfer *transfer, uint64_t from)
{
    (void)transfer;
    gpmpi_relay_begin(&((call *)executor)->relay, from, from + 1);
    return GPMPI_OK;
}

static gpmpi_status test_rounds(gpmpi_executor *executor)
{
    gpmpi_relay *relay = &((call *)executor)->relay;
    if (relay->phase == GPMPI_PHASE_MEASURE) /* the round never started */
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_relay_poll(relay);
    if (status != GPMPI_OK && status != GPMPI_PENDING)
        gpmpi_relay_abandon(relay);
    return status;
}

static gpmpi_status run_alone(call *work)
{
    gpmpi_status status;
    gpmpi_relay_begin(&work->relay, 0, work->tally->block);
    while ((status = test_rounds(&work->executor)) == GPMPI_PENDING)
        gpmpi_wait_pause(&work->wait);
    return status;
}

static void pause_on_lane(call *work)
{
    const gpmpi_operands *operands = work->relay.operands;
    gpmpi_wait_pause(&work->wait);
    if (work->wait.waited_ns > GPMPI_WATCH_AFTER_NS)
        gpmpi_lane_watch(work->relay.team->lane, &work->watch,
                         gpmpi_kind_mpi_name(operands->kind, operands->form),
                         operands->comm->handle);
}

/* Brings the crew's buffers within the leader's reach. It sets the relay's transfer once that needs
 * to be ended. */
static gpmpi_status meet_crew(call *work)
{
    gpmpi_relay *relay = &work->relay;
    const gpmpi_team *team = relay->team;
    gpmpi_ballot ballot = gpmpi_vote_ballot(relay->operands, GPMPI_OK);
    const gpmpi_eagerness eagerness =
        ballot.bytes >= GPMPI_EAGER_BYTES ? GPMPI_EXPORT_ALWAYS : GPMPI_EXPORT_REUSED;
    gpmpi_tally crew;
    gpmpi_status status = gpmpi_lane_open(team->lane);
    if (status != GPMPI_OK)
        return status;
    relay->transfer = team->transfer;
    gpmpi_transfer_expose(relay->transfer, relay->operands,
                          team->leads ? GPMPI_EXPORT_NEVER : eagerness, &ballot);
    gpmpi_lane_cast(team->lane, &ballot);
    while ((status = gpmpi_lane_gather(team->lane, &crew)) == GPMPI_PENDING)
        pause_on_lane(work);
    if (status != GPMPI_OK)
        return status;
    gpmpi_transfer_begin(
        relay->transfer, work->tally,
        (gpmpi_mode){.executor = &work->executor, .leader = team->leader, .gpu = relay->gpu});
    while ((status = gpmpi_lane_health(team->lane)) == GPMPI_OK &&
           !gpmpi_transfer_set_up(relay->transfer))
        pause_on_lane(work);
    relay->chunk = relay->transfer->chunk;
    return status;
}

/* Takes scratch, and lowers the chunk until a round fits in it. */
static bool fit_scratch(gpmpi_relay *relay)
{
    uint64_t need = gpmpi_relay_measure(relay);
    if (need > 0 &&
        !gpmpi_scratch_get(&relay->scratch, relay->gpu, gpmpi_min(need, LEAST_SCRATCH), need))
        return false;
    while (need > relay->scratch.extent.bytes) {
        relay->chunk /= gpmpi_divide_up(need, relay->scratch.extent.bytes);
        relay->chunk -= relay->chunk % GPMPI_GRAIN;
        if (relay->chunk == 0)
            return false;
        need = gpmpi_relay_measure(relay);
    }
    return relay->status == GPMPI_OK;
}

static gpmpi_status get_ready(call *work, gpmpi_reason *refusal)
{
    gpmpi_relay *relay = &work->relay;
    gpmpi_team *team = relay->team;
    gpmpi_status status = GPMPI_OK;
    if (team->size > 1 || !gpmpi_relay_reaches(relay->operands, relay->gpu)) {
        if (team->size == 1 && !gpmpi_team_add_lane(team))
            *refusal = GPMPI_WHY_NO_SHARED_MEMORY;
        else if ((status = meet_crew(work)) == GPMPI_OK)
            *refusal = relay->transfer->refusal;
    }
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE && team->leads && !fit_scratch(relay))
        *refusal = GPMPI_WHY_NO_RESOURCES;
    return status;
}

/* Collective: one rank's failure or refusal becomes everyone's, and so does the smallest chunk. */
static gpmpi_status agree(gpmpi_relay *relay, gpmpi_status own, gpmpi_reason *refusal)
{
    int64_t values[3] = {own != GPMPI_OK, *refusal, -(int64_t)relay->chunk};
    const gpmpi_status status = gpmpi_team_agree(relay->operands, values, 3);
    *refusal = (gpmpi_reason)values[1];
    relay->chunk = (uint64_t)-values[2];
    if (own != GPMPI_OK || status != GPMPI_OK)
        return own != GPMPI_OK ? own : status;
    return values[0] ? GPMPI_ERR_PEER : GPMPI_OK;
}

/* A transfer that is called off still has to be stepped, so that its launcher lets go. */
static gpmpi_status run_transfer(call *work, gpmpi_status status, gpmpi_reason refusal)
{
    gpmpi_transfer *transfer = work->relay.transfer;
    transfer->chunk = work->relay.chunk;
    transfer->status = status;
    /* A refusal would hide the failure here, but not from ranks that have no transfer. */
    transfer->refusal = status == GPMPI_OK ? refusal : GPMPI_WHY_NONE;
    while (transfer->launchers > 0 && (status = gpmpi_transfer_step(transfer)) == GPMPI_PENDING)
        pause_on_lane(work);
    gpmpi_transfer_end(transfer);
    return status;
}

static gpmpi_status run_with_agreement(call *work, gpmpi_reason *refusal)
{
    gpmpi_relay *relay = &work->relay;
    gpmpi_status status = agree(relay, get_ready(work, refusal), refusal);
    const bool goes_ahead = status == GPMPI_OK && *refusal == GPMPI_WHY_NONE;
    if (relay->transfer)
        status = run_transfer(work, status, *refusal);
    else if (goes_ahead)
        status = run_alone(work);
    if (goes_ahead && status != GPMPI_OK) /* other leaders may be waiting for the next round */
        gpmpi_team_break(relay->team);
    gpmpi_scratch_put(&relay->scratch);
    return status;
}

gpmpi_status gpmpi_nccl_run(const gpmpi_operands *operands, const gpmpi_tally *tally,
                            gpmpi_reason *refusal)
{
    gpmpi_convoy_drain();
    gpmpi_status status = gpmpi_team_form(operands, tally->placement, refusal);
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE)
        status = gpmpi_team_connect(operands, tally, refusal);
    if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE)
        return status;
    call work = {.executor = {start_round, test_rounds},
                 .relay = {.operands = operands,
                           .team = gpmpi_team_of(operands->comm),
                           .gpu = gpmpi_vote_gpu(operands),
                           .in_place = (tally->traits & GPMPI_HAS_IN_PLACE) != 0,
                           .chunk = gpmpi_max(tally->block, 1)},
                 .tally = tally};
    if (work.relay.team->leads)
        gpmpi_clique_touch(work.relay.team->clique);
    work.relay.whole = needs_nothing(&work);
    return work.relay.whole ? run_alone(&work) : run_with_agreement(&work, refusal);
}

void gpmpi_nccl_finish(void)
{
    gpmpi_convoy_finish();
    gpmpi_notice_finish();
    gpmpi_clique_drop_all();
}
