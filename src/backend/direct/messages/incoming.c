#include "backend/direct/messages/incoming.h"

#include <stdlib.h>

#include "backend/direct/link.h"
#include "backend/direct/messages/jobs.h"
#include "backend/direct/messages/outgoing.h"
#include "backend/direct/messages/space.h"
#include "cuda/driver.h"
#include "util/log.h"

#define BUDGET 64 /* messages of a list that one call of gpmpi_incoming_progress looks at */

TAILQ_HEAD(gpmpi_incoming_list, gpmpi_incoming);
typedef struct gpmpi_incoming_list message_list;

/* Each message is in one list, so that a few whose data is moving are not lost among many that
 * wait. A sender serves requests in order, so only the first of each `requested` list can move. */
static message_list waiting = TAILQ_HEAD_INITIALIZER(waiting);
static message_list moving = TAILQ_HEAD_INITIALIZER(moving);
static message_list *requested; /* by sender */
static uint64_t in_stage[GPMPI_INCOMING_RING + 1], active, active_on_gpu;

gpmpi_status gpmpi_incoming_start_all(void)
{
    requested = malloc(gpmpi_host.size * sizeof *requested);
    for (uint32_t rank = 0; requested && rank < gpmpi_host.size; rank++)
        TAILQ_INIT(&requested[rank]);
    return requested ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

void gpmpi_incoming_finish_all(void)
{
    free(requested);
    requested = NULL;
}

static message_list *list_of(const gpmpi_incoming *message)
{
    if (message->stage == GPMPI_INCOMING_REQUESTED)
        return &requested[message->record->sender];
    return message->stage <= GPMPI_INCOMING_JOB ? &waiting : &moving;
}

static void unlist(gpmpi_incoming *message)
{
    message_list *list = list_of(message);
    TAILQ_REMOVE(list, message, link);
    in_stage[message->stage]--;
}

/* Also moves the message to the end of its list. */
static void enter(gpmpi_incoming *message, gpmpi_incoming_stage stage)
{
    unlist(message);
    message->stage = stage;
    message_list *list = list_of(message);
    TAILQ_INSERT_TAIL(list, message, link);
    in_stage[stage]++;
}

static gpmpi_reason reason_of(const gpmpi_incoming *message)
{
    return (gpmpi_reason)atomic_load_explicit(&message->record->reason, memory_order_relaxed);
}

static void set_reason(gpmpi_incoming *message, gpmpi_reason reason)
{
    atomic_store_explicit(&message->record->reason, (uint8_t)reason, memory_order_relaxed);
}

/* The GPU that can copy into the buffer by itself, or NULL. */
static gpmpi_gpu *target_gpu(const gpmpi_incoming *message)
{
    return message->block->memory.kind == GPMPI_MEMORY_MIXED ? NULL : message->block->memory.gpu;
}

static void finish(gpmpi_incoming *message, gpmpi_status status)
{
    free(message->pieces);
    message->pieces = NULL;
    gpmpi_location_unmap(&message->copy.from);
    gpmpi_location_release(&message->holds);
    message->reason = reason_of(message);
    message->status = status;
    unlist(message);
    active--;
    active_on_gpu -= message->block->memory.gpu != NULL;
    gpmpi_record_set_done(message->record);
}

/* Why this rank cannot read the sender's device memory, or GPMPI_WHY_NONE. */
static gpmpi_reason device_obstacle(const gpmpi_incoming *message)
{
    gpmpi_gpu *gpu = target_gpu(message);
    if (!gpu)
        return GPMPI_WHY_HOST_PEER;
    /* A process cannot open its own IPC handles, so its contexts cannot map each other's memory. */
    const gpmpi_gpu *own =
        message->record->sender == gpmpi_host.rank ? gpmpi_outgoing_gpu(message->record) : NULL;
    if (own && own != gpu)
        return GPMPI_WHY_MAP_FAILED;
    return gpmpi_link_obstacle(gpu, message->record->sender, message->record->gpu,
                               gpmpi_messages.thresholds);
}

/* Asks the sender for pieces. With an `obstacle`, they must come through host memory. */
static void request_pieces(gpmpi_incoming *message, gpmpi_reason obstacle)
{
    gpmpi_record *record = message->record;
    if (obstacle != GPMPI_WHY_NONE)
        set_reason(message, obstacle);
    record->wanted = message->bytes;
    record->wants_host_ring = obstacle != GPMPI_WHY_NONE;
    enter(message, GPMPI_INCOMING_REQUESTED);
    gpmpi_record_stack_push(&gpmpi_mailbox_of(record->sender)->requests, record, record);
}

static void start_pieces(gpmpi_incoming *message, gpmpi_incoming_stage stage,
                         gpmpi_packed_address ring, uint64_t piece_bytes)
{
    enter(message, stage);
    message->pieces = gpmpi_pieces_create(&(gpmpi_pieces){.block = message->block,
                                                          .ring = ring,
                                                          .bytes = message->bytes,
                                                          .piece_bytes = piece_bytes});
    if (!message->pieces)
        finish(message, GPMPI_ERR_MEMORY);
}

static gpmpi_packed_address host_address(const gpmpi_incoming *message, gpmpi_location location)
{
    gpmpi_gpu *gpu = message->block->memory.gpu;
    return (gpmpi_packed_address){
        gpmpi_address(gpmpi_host.base + location.offset),
        gpu && gpmpi_space_pin(message->record->sender, location.index, gpu)};
}

static bool source_is_on_host(const gpmpi_incoming *message)
{
    return message->record->location[GPMPI_SOURCE].place == GPMPI_PLACE_ARENA;
}

/* The way that always works, for an offer that cannot be copied in one launch. */
static void fall_back(gpmpi_incoming *message, gpmpi_reason obstacle)
{
    if (source_is_on_host(message))
        start_pieces(message, GPMPI_INCOMING_UNPACK,
                     host_address(message, message->record->location[GPMPI_SOURCE]),
                     message->bytes);
    else
        request_pieces(message, obstacle);
}

/* A copy engine needs no context switch, so a copy that it will make needs no launcher. */
static bool suits_copy_engine(const gpmpi_incoming *message)
{
    gpmpi_shape shape;
    return source_is_on_host(message) &&
           message->bytes >= gpmpi_messages.thresholds->copy_engine_bytes &&
           !gpmpi_block_shape(message->block, &shape);
}

/* Ends the message as soon as its copy has, so that the sender hears at once. await_copy deals with
 * a failure. */
static void finish_copy(gpmpi_copy *copy)
{
    if (copy->status == GPMPI_OK)
        finish((gpmpi_incoming *)((char *)copy - offsetof(gpmpi_incoming, copy)), GPMPI_OK);
}

/* The record has its target. */
static void start_own_copy(gpmpi_incoming *message)
{
    gpmpi_copy *copy = &message->copy;
    gpmpi_gpu *gpu = target_gpu(message);
    *copy = (gpmpi_copy){.gpu = gpu,
                         .bytes = message->bytes,
                         .may_switch = gpmpi_gpu_is_time_sliced(gpu) &&
                                       message->block->memory.kind != GPMPI_MEMORY_MANAGED,
                         .finished = finish_copy};
    const gpmpi_location *location = message->record->location;
    const gpmpi_reason no_kernel = location[GPMPI_SOURCE].shaped || location[GPMPI_TARGET].shaped
                                       ? gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE)
                                       : GPMPI_WHY_NONE;
    if (no_kernel != GPMPI_WHY_NONE) {
        fall_back(message, no_kernel);
    } else if (gpmpi_location_map_buffer(&copy->to, gpu, message->record, GPMPI_TARGET) &&
               gpmpi_location_map_buffer(&copy->from, gpu, message->record, GPMPI_SOURCE)) {
        enter(message, GPMPI_INCOMING_COPY);
        gpmpi_batch_add(copy);
    } else {
        fall_back(message, copy->from.busy ? GPMPI_WHY_GPU_BUSY : GPMPI_WHY_MAP_FAILED);
    }
}

static bool suits_launcher(const gpmpi_incoming *message, gpmpi_gpu *gpu, uint8_t queue)
{
    const gpmpi_record *record = message->record;
    return gpmpi_jobs_accepted(gpu) && record->gpu == queue && message->bytes == record->bytes &&
           record->location[GPMPI_SOURCE].place != GPMPI_PLACE_PRIVATE &&
           !suits_copy_engine(message);
}

/* Gives a message that met no obstacle its reason. */
static void name_placement(gpmpi_incoming *message)
{
    gpmpi_gpu *gpu = target_gpu(message);
    const bool apart = gpu && message->record->gpu != gpmpi_jobs_use(gpu);
    if (reason_of(message) == GPMPI_WHY_NONE)
        set_reason(message, apart ? GPMPI_WHY_MANY_GPUS : GPMPI_WHY_SHARED_GPU);
}

static void accept_offer(gpmpi_incoming *message)
{
    gpmpi_record *record = message->record;
    gpmpi_gpu *gpu = target_gpu(message);
    const gpmpi_reason obstacle =
        gpu && source_is_on_host(message) ? GPMPI_WHY_NONE : device_obstacle(message);
    if (obstacle != GPMPI_WHY_NONE) {
        fall_back(message, obstacle);
        return;
    }
    const uint8_t queue = gpmpi_jobs_use(gpu);
    name_placement(message);
    const gpmpi_export_policy exports =
        suits_launcher(message, gpu, queue) ? message->exports : GPMPI_EXPORT_NEVER;
    const gpmpi_reason why_private =
        gpmpi_location_describe(record, GPMPI_TARGET, message->block, exports, &message->holds);
    if (why_private == GPMPI_WHY_NONE) {
        enter(message, GPMPI_INCOMING_JOB);
        gpmpi_jobs_add(record);
    } else if (why_private == GPMPI_WHY_NO_RESOURCES) {
        fall_back(message, why_private);
    } else {
        start_own_copy(message);
    }
}

/* The record is taken only once nothing on this side can hold the copy up. Until then the sender
 * stays free to move the data, and complete. */
static void await_offer(gpmpi_incoming *message)
{
    if (message->block->memory.gpu && gpmpi_driver_in_host_function())
        return;
    const gpmpi_status status = gpmpi_mark_test(message->mark);
    if (status > GPMPI_PENDING)
        finish(message, status);
    if (status != GPMPI_OK)
        return;
    const gpmpi_record_state state = gpmpi_record_state_of(message->record);
    if (state == GPMPI_RECORD_FAILED)
        finish(message, GPMPI_ERR_PEER);
    if ((state != GPMPI_RECORD_OFFERED && state != GPMPI_RECORD_HELD) ||
        (message->may_write && !*message->may_write) ||
        !gpmpi_record_move(message->record, state, GPMPI_RECORD_TAKEN))
        return;
    if (message->bytes == 0) { /* truncated to nothing */
        name_placement(message);
        finish(message, GPMPI_OK);
    } else if (state == GPMPI_RECORD_HELD) {
        request_pieces(message, device_obstacle(message));
    } else {
        accept_offer(message);
    }
}

static void take_job_back(gpmpi_incoming *message)
{
    gpmpi_jobs_done();
    gpmpi_jobs_claim(target_gpu(message));
    start_own_copy(message);
}

static void await_launcher(gpmpi_incoming *message)
{
    const gpmpi_record_state state = gpmpi_record_state_of(message->record);
    if (state == GPMPI_RECORD_COPIED) {
        gpmpi_jobs_done();
        finish(message, GPMPI_OK);
    } else if (state == GPMPI_RECORD_RETURNED) {
        take_job_back(message);
    }
}

static void await_copy(gpmpi_incoming *message)
{
    if (message->copy.status != GPMPI_PENDING) /* it has failed; see finish_copy */
        fall_back(message, GPMPI_WHY_NO_RESOURCES);
}

static void await_ring(gpmpi_incoming *message)
{
    gpmpi_record *record = message->record;
    gpmpi_mapping *ring = &message->copy.from;
    const gpmpi_record_state state = gpmpi_record_state_of(record);
    if (state == GPMPI_RECORD_FAILED)
        finish(message, GPMPI_ERR_PEER);
    if (state != GPMPI_RECORD_PIECES)
        return;
    if (record->ring.place == GPMPI_PLACE_ARENA)
        start_pieces(message, GPMPI_INCOMING_RING, host_address(message, record->ring),
                     record->piece_bytes);
    else if (gpmpi_location_map(ring, target_gpu(message), record->sender, record->ring, NULL))
        start_pieces(message, GPMPI_INCOMING_RING, (gpmpi_packed_address){ring->view.address, true},
                     record->piece_bytes);
    else if (gpmpi_record_move(record, GPMPI_RECORD_PIECES, GPMPI_RECORD_TAKEN))
        request_pieces(message, GPMPI_WHY_MAP_FAILED);
}

static void empty_ring(gpmpi_incoming *message)
{
    gpmpi_record *record = message->record;
    gpmpi_pieces *pieces = message->pieces;
    const uint64_t before = pieces->copied;
    const bool failed = gpmpi_record_state_of(record) == GPMPI_RECORD_FAILED;
    const uint64_t filled = atomic_load_explicit(&record->produced, memory_order_acquire);
    const gpmpi_status status = gpmpi_pieces_advance(pieces, failed ? 0 : filled);
    if (status != GPMPI_PENDING)
        finish(message, status);
    else if (failed && !gpmpi_pieces_in_flight(pieces))
        finish(message, GPMPI_ERR_PEER);
    else if (pieces->copied != before)
        atomic_store_explicit(&record->consumed, pieces->copied, memory_order_release);
}

static void unpack(gpmpi_incoming *message)
{
    const gpmpi_status status = gpmpi_pieces_advance(message->pieces, 1);
    if (status != GPMPI_PENDING)
        finish(message, status);
}

gpmpi_status gpmpi_incoming_test(gpmpi_incoming *message)
{
    static void (*const steps[])(gpmpi_incoming *) = {
        [GPMPI_INCOMING_WAITING] = await_offer,  [GPMPI_INCOMING_JOB] = await_launcher,
        [GPMPI_INCOMING_COPY] = await_copy,      [GPMPI_INCOMING_UNPACK] = unpack,
        [GPMPI_INCOMING_REQUESTED] = await_ring, [GPMPI_INCOMING_RING] = empty_ring};
    if (message->status == GPMPI_PENDING)
        steps[message->stage](message);
    return message->status;
}

void gpmpi_incoming_start(gpmpi_incoming *message, gpmpi_record *record)
{
    message->status = GPMPI_PENDING;
    message->bytes = gpmpi_min(record->bytes, message->block->bytes);
    message->record = record;
    message->stage = GPMPI_INCOMING_WAITING;
    message->holds = (gpmpi_export_holds){0};
    message->pieces = NULL;
    message->copy.from.import_count = 0;
    TAILQ_INSERT_TAIL(&waiting, message, link);
    in_stage[GPMPI_INCOMING_WAITING]++;
    active++;
    active_on_gpu += message->block->memory.gpu != NULL;
    atomic_store_explicit(&record->bound, true, memory_order_relaxed);
    await_offer(message);
}

gpmpi_need gpmpi_incoming_need(const gpmpi_incoming *message)
{
    return message->stage == GPMPI_INCOMING_WAITING ? GPMPI_NEEDS_OFFER : GPMPI_NEEDS_COPY;
}

bool gpmpi_incoming_is_due(const gpmpi_incoming *message)
{
    return message->status != GPMPI_PENDING ||
           gpmpi_record_state_of(message->record) != GPMPI_RECORD_POSTED;
}

void gpmpi_incoming_check_peers(gpmpi_incoming *message)
{
    const gpmpi_record *record = message->record;
    if (message->stage == GPMPI_INCOMING_JOB) {
        const uint16_t launcher = atomic_load_explicit(&record->launcher, memory_order_relaxed);
        if (launcher > 0 && !gpmpi_arena_alive(launcher - 1U) &&
            gpmpi_record_move(message->record, GPMPI_RECORD_TAKEN, GPMPI_RECORD_RETURNED))
            take_job_back(message);
    } else if (message->stage != GPMPI_INCOMING_COPY && !gpmpi_pieces_in_flight(message->pieces) &&
               !gpmpi_arena_alive(record->sender) &&
               gpmpi_incoming_test(message) == GPMPI_PENDING &&
               message->stage != GPMPI_INCOMING_COPY && message->stage != GPMPI_INCOMING_JOB &&
               !gpmpi_pieces_in_flight(message->pieces)) {
        GPMPI_ERROR("rank %d has died while it was sending a message", record->source);
        finish(message, GPMPI_ERR_PEER);
    }
}

static void rotate(message_list *list)
{
    const gpmpi_incoming *last = TAILQ_LAST(list, gpmpi_incoming_list);
    gpmpi_incoming *message;
    for (uint32_t budget = BUDGET; budget > 0 && (message = TAILQ_FIRST(list)); budget--) {
        enter(message, message->stage);
        __builtin_prefetch(TAILQ_FIRST(list)->record);
        (void)gpmpi_incoming_test(message);
        if (message == last)
            return;
    }
}

void gpmpi_incoming_progress(void)
{
    rotate(&waiting);
    for (uint32_t rank = 0; in_stage[GPMPI_INCOMING_REQUESTED] > 0 && rank < gpmpi_host.size;
         rank++) {
        for (gpmpi_incoming *first; (first = TAILQ_FIRST(&requested[rank]));) {
            await_ring(first);
            if (first == TAILQ_FIRST(&requested[rank]))
                break;
        }
    }
    rotate(&moving);
}

bool gpmpi_incoming_any_waiting(void)
{
    return in_stage[GPMPI_INCOMING_WAITING] > 0;
}

bool gpmpi_incoming_pending(void)
{
    return active > 0;
}

bool gpmpi_incoming_in_use(void)
{
    return active_on_gpu > 0;
}
