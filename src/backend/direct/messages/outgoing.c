#include "backend/direct/messages/outgoing.h"

#include <stdlib.h>
#include <string.h>

#include "backend/direct/link.h"
#include "backend/direct/messages/jobs.h"
#include "backend/direct/messages/source.h"
#include "util/prefetch.h"

#define RECORDS_AT_ONCE 512 /* taken from the arena together */

/* One call of gpmpi_outgoing_progress looks at no more messages than these, so that its cost does
 * not grow with the number outstanding. */
#define BUSY_BUDGET 64
#define PARKED_BUDGET 4

typedef enum stage {
    AWAITING_STREAM, /* the application's work comes first */
    COPYING,         /* the whole message, to a bounce buffer */
    OFFERING,        /* the record is OFFERED or HELD, or the receiver has taken it */
    AWAITING_RING,
    FILLING_RING,
    FINISHED /* only the receiver's last store to the record is left */
} stage;

TAILQ_HEAD(message_list, gpmpi_outgoing);

struct gpmpi_outgoing {
    TAILQ_ENTRY(gpmpi_outgoing) link;
    struct message_list *list;
    LIST_ENTRY(gpmpi_outgoing) old_ring_link;
    stage stage;
    gpmpi_outgoing_state state;
    gpmpi_mark mark;
    gpmpi_export_policy exports;
    bool must_copy, to_host;
    bool buffered; /* counted in its peer's `buffered` */
    bool released;
    gpmpi_source source;
};

/* Each message is in one list. Those in `parked` hold no shared bounce buffer, and have nothing to
 * do until their receiver acts. Those in `awaiting_ring` get their rings in order. */
static struct message_list busy = TAILQ_HEAD_INITIALIZER(busy);
static struct message_list parked = TAILQ_HEAD_INITIALIZER(parked);
static struct message_list awaiting_ring = TAILQ_HEAD_INITIALIZER(awaiting_ring);
static struct message_list spare = TAILQ_HEAD_INITIALIZER(spare);

/* The messages of `awaiting_ring` that still hold an earlier ring, which their receiver could not
 * map. They cannot keep it until their turn, since the messages before them may need the room. */
static LIST_HEAD(, gpmpi_outgoing) with_old_ring = LIST_HEAD_INITIALIZER(with_old_ring);

static uint64_t unfinished; /* messages before the stage FINISHED */
static uint64_t incomplete; /* messages whose status is GPMPI_PENDING */

typedef struct chunk {
    struct chunk *next;
    gpmpi_outgoing messages[RECORDS_AT_ONCE];
} chunk;
static chunk *chunks;

static void move_to(gpmpi_outgoing *message, struct message_list *list)
{
    if (message->list)
        TAILQ_REMOVE(message->list, message, link);
    message->list = list;
    if (list == &spare) /* the last one used is the likeliest to be in the cache */
        TAILQ_INSERT_HEAD(list, message, link);
    else
        TAILQ_INSERT_TAIL(list, message, link);
}

static void enter(gpmpi_outgoing *message, stage next, struct message_list *list)
{
    message->stage = next;
    if (message->list != list)
        move_to(message, list);
}

static gpmpi_message_peer *peer_of(const gpmpi_outgoing *message)
{
    return &gpmpi_messages.peers[message->source.record->receiver];
}

static void complete(gpmpi_outgoing *message, gpmpi_status status)
{
    if (message->state.status != GPMPI_PENDING)
        return;
    const uint8_t reason =
        atomic_load_explicit(&message->source.record->reason, memory_order_relaxed);
    message->state = (gpmpi_outgoing_state){status, (gpmpi_reason)reason, true};
    incomplete--;
}

/* After a failure the receiver may still be reading, so the memory stays until it is done. */
static void finish(gpmpi_outgoing *message, gpmpi_status status)
{
    if (status == GPMPI_OK)
        gpmpi_source_release(&message->source);
    else
        gpmpi_record_enter(message->source.record, GPMPI_RECORD_FAILED);
    complete(message, status);
    peer_of(message)->buffered -= message->buffered;
    unfinished--;
    enter(message, FINISHED, &parked);
}

static void set_reason(const gpmpi_outgoing *message, gpmpi_reason reason)
{
    atomic_store_explicit(&message->source.record->reason, (uint8_t)reason, memory_order_relaxed);
}

static void offer(gpmpi_outgoing *message, gpmpi_record_state state)
{
    const gpmpi_space_kind kind = gpmpi_source_kind(&message->source);
    const bool is_shared = kind == GPMPI_SPACE_DEVICE || kind == GPMPI_SPACE_HOST_HEAP;
    enter(message, OFFERING, is_shared ? &busy : &parked);
    gpmpi_record_enter(message->source.record, state);
}

/* The record has gone back from `offered` to POSTED. Without memory, the send must go on waiting.
 */
static void copy_to_host(gpmpi_outgoing *message, gpmpi_record_state offered)
{
    if (!gpmpi_source_start_copy(&message->source, true, true)) {
        offer(message, offered);
        return;
    }
    const gpmpi_reason reason = (gpmpi_reason)atomic_load(&message->source.record->reason);
    if (reason == GPMPI_WHY_NONE || reason == GPMPI_WHY_SETTING || reason == GPMPI_WHY_RULE)
        set_reason(message, GPMPI_WHY_BUFFERED);
    enter(message, COPYING, &busy);
}

/* Returns why the program's buffer cannot be offered in place, or GPMPI_WHY_NONE. */
static gpmpi_reason describe_in_place(gpmpi_outgoing *message)
{
    gpmpi_source *source = &message->source;
    if (message->must_copy)
        return GPMPI_WHY_BUFFERED;
    if (peer_of(message)->unreachable != GPMPI_WHY_NONE)
        return peer_of(message)->unreachable;
    const gpmpi_reason reason = gpmpi_location_describe(
        source->record, GPMPI_SOURCE, &source->block, message->exports, &source->holds);
    if (source->block.memory.kind == GPMPI_MEMORY_MIXED)
        return GPMPI_WHY_UNMAPPABLE;
    const bool to_self = source->record->receiver == gpmpi_host.rank;
    return to_self && reason != GPMPI_WHY_NO_RESOURCES ? GPMPI_WHY_NONE : reason;
}

/* Once the application's work is over: chooses how the data will travel. */
static void choose_way(gpmpi_outgoing *message)
{
    const gpmpi_reason obstacle = describe_in_place(message);
    gpmpi_source *source = &message->source;
    source->alone = incomplete == 1;
    if (obstacle != GPMPI_WHY_NONE)
        set_reason(message, obstacle);
    if (obstacle == GPMPI_WHY_NONE)
        offer(message, GPMPI_RECORD_OFFERED);
    else if ((message->must_copy || !gpmpi_source_prefers_ring(source)) &&
             gpmpi_source_start_copy(source, false, message->must_copy))
        enter(message, COPYING, &busy);
    else if (message->must_copy)
        finish(message, GPMPI_ERR_MEMORY);
    else
        offer(message, GPMPI_RECORD_HELD);
}

static void await_stream(gpmpi_outgoing *message)
{
    const gpmpi_status status = gpmpi_mark_test(&message->mark);
    if (status == GPMPI_OK)
        choose_way(message);
    else if (status != GPMPI_PENDING)
        finish(message, status);
}

/* A copy in device memory does not complete the send: the program could then destroy the context,
 * and the copy with it. */
static void await_copy(gpmpi_outgoing *message)
{
    const gpmpi_status status = gpmpi_source_test_copy(&message->source);
    if (status > GPMPI_PENDING)
        finish(message, status);
    if (status != GPMPI_OK)
        return;
    const gpmpi_space_kind kind = gpmpi_source_kind(&message->source);
    message->state.buffer_is_free = true;
    if (kind != GPMPI_SPACE_DEVICE) {
        complete(message, GPMPI_OK);
        message->buffered = true;
        peer_of(message)->buffered++;
    }
    offer(message, kind == GPMPI_SPACE_PRIVATE ? GPMPI_RECORD_HELD : GPMPI_RECORD_OFFERED);
}

static bool is_done(const gpmpi_outgoing *message)
{
    return atomic_load_explicit(&message->source.record->done, memory_order_acquire);
}

static void await_receiver(gpmpi_outgoing *message)
{
    gpmpi_record *record = message->source.record;
    const gpmpi_record_state state = gpmpi_record_state_of(record);
    if (state == GPMPI_RECORD_COPIED || is_done(message))
        finish(message, GPMPI_OK);
    else if (message->to_host && message->state.status == GPMPI_PENDING &&
             (state == GPMPI_RECORD_OFFERED || state == GPMPI_RECORD_HELD) &&
             gpmpi_record_move(record, state, GPMPI_RECORD_POSTED))
        copy_to_host(message, state);
}

static bool has_old_ring(const gpmpi_outgoing *message)
{
    return message->stage == AWAITING_RING && message->source.pieces;
}

static void drop_old_rings(void)
{
    for (gpmpi_outgoing *message = LIST_FIRST(&with_old_ring), *next; message; message = next) {
        next = LIST_NEXT(message, old_ring_link);
        (void)gpmpi_source_fill_ring(&message->source, true);
        if (!gpmpi_pieces_in_flight(message->source.pieces)) {
            gpmpi_source_drop_ring(&message->source);
            LIST_REMOVE(message, old_ring_link);
        }
    }
}

static void await_ring(gpmpi_outgoing *message)
{
    if (has_old_ring(message))
        return;
    if (is_done(message)) {
        finish(message, GPMPI_OK);
        return;
    }
    const gpmpi_status status = gpmpi_source_start_ring(&message->source);
    if (status > GPMPI_PENDING)
        finish(message, status);
    if (status != GPMPI_OK)
        return;
    enter(message, FILLING_RING, &busy);
    gpmpi_record_enter(message->source.record, GPMPI_RECORD_PIECES);
}

static void fill_ring(gpmpi_outgoing *message)
{
    gpmpi_source *source = &message->source;
    const bool done = is_done(message);
    const gpmpi_status status = gpmpi_source_fill_ring(source, done);
    if (!gpmpi_pieces_in_flight(source->pieces) && (done || status > GPMPI_PENDING))
        finish(message, done ? GPMPI_OK : status);
}

/* The receiver relies on getting its rings in the order of its requests. */
static void collect_requests(void)
{
    gpmpi_record *record =
        gpmpi_record_reverse(gpmpi_record_stack_take(&gpmpi_messages.mailbox->requests));
    for (; record; record = gpmpi_record_at(record->next)) {
        gpmpi_outgoing *message = record->outgoing;
        const gpmpi_reason reason =
            (gpmpi_reason)atomic_load_explicit(&record->reason, memory_order_relaxed);
        if (gpmpi_reason_lasts(reason))
            peer_of(message)->unreachable = reason;
        if (message->stage == FILLING_RING)
            LIST_INSERT_HEAD(&with_old_ring, message, old_ring_link);
        if (message->stage == OFFERING || message->stage == FILLING_RING)
            enter(message, AWAITING_RING, &awaiting_ring);
    }
}

static void recycle_if_done(gpmpi_outgoing *message)
{
    if (!message->released || !is_done(message))
        return;
    collect_requests(); /* after a failure, the record may still be on that list */
    gpmpi_source_release(&message->source);
    gpmpi_prefetch_for_writing(message->source.record);
    move_to(message, &spare);
}

static void advance(gpmpi_outgoing *message)
{
    if (message->stage == AWAITING_STREAM)
        await_stream(message);
    if (message->stage == COPYING)
        await_copy(message);
    if (message->stage == OFFERING)
        await_receiver(message);
    if (message->stage == FILLING_RING)
        fill_ring(message);
    if (message->stage == FINISHED)
        recycle_if_done(message);
}

/* Advances the first messages of a list, and sends them to its end. */
static void rotate(struct message_list *list, uint32_t budget)
{
    const gpmpi_outgoing *last = TAILQ_LAST(list, message_list);
    for (gpmpi_outgoing *message; budget-- > 0 && (message = TAILQ_FIRST(list));) {
        move_to(message, list);
        advance(message);
        if (message == last)
            return;
    }
}

void gpmpi_outgoing_progress(void)
{
    collect_requests();
    drop_old_rings();
    for (gpmpi_outgoing *message; (message = TAILQ_FIRST(&awaiting_ring));) {
        await_ring(message);
        if (message->stage == AWAITING_RING)
            break;
    }
    rotate(&busy, BUSY_BUDGET);
    rotate(&parked, PARKED_BUDGET);
}

static bool add_spares(void)
{
    chunk *added = calloc(1, sizeof *added);
    const uint64_t offset =
        added ? gpmpi_arena_share(RECORDS_AT_ONCE * sizeof(gpmpi_record), 1) : 0;
    if (offset == 0) {
        free(added);
        return false;
    }
    added->next = chunks;
    chunks = added;
    for (uint32_t i = RECORDS_AT_ONCE; i-- > 0;) {
        added->messages[i].source.record = gpmpi_record_at(offset) + i;
        move_to(&added->messages[i], &spare);
    }
    return true;
}

static gpmpi_outgoing *create(const gpmpi_envelope *envelope, uint64_t bytes)
{
    if (TAILQ_EMPTY(&spare))
        rotate(&parked, BUSY_BUDGET);
    if (TAILQ_EMPTY(&spare) && !add_spares())
        return NULL;
    gpmpi_outgoing *message = TAILQ_FIRST(&spare);
    gpmpi_record *record = message->source.record;
    memset(&message->stage, 0, offsetof(gpmpi_outgoing, source) - offsetof(gpmpi_outgoing, stage));
    memset(record, 0, offsetof(gpmpi_record, wanted));
    record->comm_id = envelope->comm_id;
    record->bytes = bytes;
    record->source = envelope->source;
    record->tag = envelope->tag;
    record->sender = (uint16_t)gpmpi_host.rank;
    record->receiver = (uint16_t)envelope->receiver;
    if (record->outgoing != message)
        record->outgoing = message;
    return message;
}

static void deliver(gpmpi_record *record)
{
    gpmpi_record_stack_push(&gpmpi_mailbox_of(record->receiver)->inbox, record, record);
}

gpmpi_outgoing *gpmpi_outgoing_start(const gpmpi_outgoing_setup *setup)
{
    gpmpi_outgoing *message = create(&setup->envelope, setup->block->bytes);
    if (!message)
        return NULL;
    message->state.status = GPMPI_PENDING;
    message->mark = setup->mark;
    message->exports = setup->exports;
    message->must_copy = setup->must_copy;
    message->source.block = *setup->block;
    gpmpi_link_offer(setup->block->memory.gpu);
    message->source.record->gpu = gpmpi_jobs_use(setup->block->memory.gpu);
    set_reason(message, setup->reason);
    unfinished++;
    incomplete++;
    if (message->mark.queue)
        enter(message, AWAITING_STREAM, &busy);
    else
        choose_way(message);
    deliver(message->source.record);
    return message;
}

gpmpi_outgoing *gpmpi_outgoing_log_empty(const gpmpi_envelope *envelope)
{
    gpmpi_outgoing *message = create(envelope, 0);
    if (!message)
        return NULL;
    message->released = true;
    enter(message, FINISHED, &parked);
    deliver(message->source.record);
    return message;
}

void gpmpi_outgoing_refused(gpmpi_outgoing *message)
{
    atomic_store_explicit(&message->source.record->placeholder, GPMPI_PLACEHOLDER_REFUSED,
                          memory_order_release);
}

const gpmpi_outgoing_state *gpmpi_outgoing_state_of(const gpmpi_outgoing *message)
{
    return &message->state;
}

const gpmpi_gpu *gpmpi_outgoing_gpu(const gpmpi_record *record)
{
    const gpmpi_outgoing *message = record->outgoing;
    return message->source.block.memory.gpu;
}

void gpmpi_outgoing_advance(gpmpi_outgoing *message)
{
    advance(message);
}

gpmpi_need gpmpi_outgoing_need(const gpmpi_outgoing *message)
{
    const gpmpi_record_state state = gpmpi_record_state_of(message->source.record);
    if (message->stage == AWAITING_STREAM)
        return GPMPI_NEEDS_RECEIVER;
    return state == GPMPI_RECORD_OFFERED || state == GPMPI_RECORD_HELD ? GPMPI_NEEDS_BUFFER
                                                                       : GPMPI_NEEDS_COPY;
}

bool gpmpi_outgoing_announce_match(gpmpi_outgoing *message)
{
    gpmpi_record *record = message->source.record;
    if (atomic_load_explicit(&record->bound, memory_order_relaxed))
        return true;
    if (gpmpi_record_placeholder(record) == GPMPI_PLACEHOLDER_SENT) {
        atomic_store_explicit(&record->placeholder, GPMPI_PLACEHOLDER_MATCHED,
                              memory_order_release);
        atomic_fetch_add_explicit(&gpmpi_mailbox_of(record->receiver)->matches, 1,
                                  memory_order_release);
    }
    return false;
}

void gpmpi_outgoing_buffer(gpmpi_outgoing *message)
{
    message->to_host = true;
    advance(message);
}

bool gpmpi_outgoing_abandon(gpmpi_outgoing *message, gpmpi_status status)
{
    advance(message);
    if (message->stage == COPYING || message->state.status != GPMPI_PENDING ||
        has_old_ring(message) || gpmpi_pieces_in_flight(message->source.pieces))
        return false;
    gpmpi_mark_drop(&message->mark);
    finish(message, status);
    return true;
}

void gpmpi_outgoing_release(gpmpi_outgoing *message)
{
    message->released = true;
    if (message->stage == FINISHED)
        recycle_if_done(message);
}

bool gpmpi_outgoing_pending(void)
{
    return unfinished > 0;
}

bool gpmpi_outgoing_in_use(void)
{
    return incomplete > 0;
}

void gpmpi_outgoing_finish(void)
{
    while (chunks) {
        chunk *freed = chunks;
        chunks = freed->next;
        for (uint32_t i = 0; i < RECORDS_AT_ONCE; i++)
            gpmpi_source_release(&freed->messages[i].source);
        free(freed);
    }
    TAILQ_INIT(&busy);
    TAILQ_INIT(&parked);
    TAILQ_INIT(&awaiting_ring);
    TAILQ_INIT(&spare);
    LIST_INIT(&with_old_ring);
    unfinished = incomplete = 0;
}
