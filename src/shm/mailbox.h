/* The shared memory through which the ranks of a host pass messages of device memory.
 *
 * The MPI library still does the matching. In place of the data, the sender gives it an empty
 * message, the "placeholder", and describes the data in a "record". Each rank has a "mailbox" in
 * which its records arrive. docs/architecture.md explains the whole protocol, and
 * test/model/message.pml is its model. */
#ifndef GPMPI_SHM_MAILBOX_H
#define GPMPI_SHM_MAILBOX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cuda/shape.h"
#include "shm/arena.h"

/* How the `offset` and `index` of a gpmpi_location are to be read. */
typedef enum gpmpi_place {
    GPMPI_PLACE_PRIVATE,  /* `offset` is a device address that only its owner can use */
    GPMPI_PLACE_EXPORTED, /* `offset` bytes into entry `index` of its owner's export table */
    GPMPI_PLACE_ARENA     /* `offset` bytes into the arena, in its owner's host heap `index` */
} gpmpi_place;

/* An address in one rank's memory, in the form in which ranks pass it to each other. */
typedef struct gpmpi_location {
    uint64_t offset : 48;
    uint64_t index : 12;
    uint64_t place : 2;      /* a gpmpi_place */
    uint64_t long_index : 1; /* the top 4 bits of `offset` are the high bits of an export's index */
    uint64_t shaped : 1;     /* the bytes are not contiguous, and the record has their shape */
} gpmpi_location;

/* The two buffers of a record. */
typedef enum gpmpi_buffer_role {
    GPMPI_SOURCE,
    GPMPI_TARGET
} gpmpi_buffer_role;

/* Each comment names who enters that state. */
typedef enum gpmpi_record_state {
    /* Sender. The data cannot be read yet. The sender returns here from the next two states, by a
     * compare-and-swap, in order to move the data to a bounce buffer. */
    GPMPI_RECORD_POSTED,
    GPMPI_RECORD_OFFERED, /* Sender. The receiver can read the data at the source location. */
    GPMPI_RECORD_HELD,    /* Sender. The data is ready, but the receiver must request pieces. */
    /* Receiver, by a compare-and-swap from OFFERED or HELD. From here on the source stays as it is.
     * The receiver copies the data, queues the record as a job, or requests pieces. */
    GPMPI_RECORD_TAKEN,
    GPMPI_RECORD_COPIED,   /* Launcher. The job is finished. */
    GPMPI_RECORD_RETURNED, /* Launcher. It could not do the job, so the receiver must. */
    /* Sender, after a request. The data passes through `ring`. A receiver that cannot map the ring
     * goes back to TAKEN, and requests one in host memory. */
    GPMPI_RECORD_PIECES,
    GPMPI_RECORD_FAILED /* Sender. The data will never come. */
} gpmpi_record_state;

/* What the sender knows about a record's empty message. */
typedef enum gpmpi_placeholder_state {
    GPMPI_PLACEHOLDER_SENT,
    GPMPI_PLACEHOLDER_MATCHED, /* the MPI library has said that a receive has matched it */
    GPMPI_PLACEHOLDER_REFUSED  /* the library has not sent it, so the receiver must skip the record
                                */
} gpmpi_placeholder_state;

#define GPMPI_RING_PIECES 4
#define GPMPI_NO_GPU UINT8_MAX

/* One message. It lies in the sender's part of the arena. A contiguous message that is copied in
 * place uses only the first cache line. */
typedef struct gpmpi_record {
    /* The arena offset of the next record in whichever list holds this one, or 0. Whoever adds the
     * record to a list writes it. */
    _Alignas(128) uint64_t next;
    /* The sender writes these before it delivers the record, and never again. */
    uint64_t comm_id;
    uint64_t bytes; /* 0 for a message of the program's that really is empty */
    int32_t source, tag;
    uint16_t sender, receiver; /* ranks on the host */
    /* The sender writes the source while the state is POSTED, and the receiver writes the target
     * before it queues a job. */
    gpmpi_location location[2];
    /* A gpmpi_record_state. Every change has release order, and is read with acquire order. */
    _Atomic uint8_t state;
    uint8_t gpu; /* the gpmpi_gpu_queue of the source's GPU; written with the source */
    /* A gpmpi_reason for the report: why the data takes the way that it does. The sender writes it
     * with the source, and the receiver may replace it once it has taken the record. */
    _Atomic uint8_t reason;
    /* A gpmpi_placeholder_state, which the sender stores with release order. A refusal is stored
     * before any later message is sent. */
    _Atomic uint8_t placeholder;
    /* The receiver sets this once it knows the receive. It takes the data as soon as its earlier
     * GPU work has ended. Relaxed. */
    atomic_bool bound;
    /* The receiver sets this last, with release order. It never touches the record again. */
    atomic_bool done;
    _Atomic uint16_t launcher; /* one more than the rank that has taken the job, or 0; relaxed */

    /* The receiver writes these two before it requests pieces. */
    _Alignas(64) uint64_t wanted; /* fewer bytes than the message has, if it is truncated */
    bool wants_host_ring;
    /* The sender writes these two before it enters PIECES. Piece n lies in slot n %
     * GPMPI_RING_PIECES of the ring. */
    gpmpi_location ring;
    uint64_t piece_bytes;
    /* Pieces that the sender has written, and that the receiver has read. Each stores its count
     * with release order. */
    _Atomic uint64_t produced, consumed;

    void *outgoing; /* the sender's private state of the message */
    /* The receiver's private state of the communicator, from a matched probe until its receive. */
    struct gpmpi_comm *probed_on;

    /* Written with the location of the same role, if that is `shaped`. */
    struct gpmpi_shared_shape {
        gpmpi_shape shape;
        gpmpi_location table; /* of the shape's runs, if it has any */
    } shapes[2];
} gpmpi_record;

/* A list of records to which any rank can add, and which one rank at a time takes whole. */
typedef struct gpmpi_record_stack {
    _Atomic uint64_t top;
} gpmpi_record_stack;

#define GPMPI_GPU_QUEUES 128 /* the most GPUs of one host that gpmpi tells apart */
#define GPMPI_HOST_HEAPS 2
#define GPMPI_UNTRACKED_SLOTS 1024

typedef struct gpmpi_mailbox {
    _Alignas(128) gpmpi_record_stack inbox;    /* new records, for this rank as their receiver */
    _Alignas(128) gpmpi_record_stack requests; /* this rank's records whose pieces are wanted */
    /* Senders increment this, with release order, after they set a record's `placeholder` to
     * MATCHED. */
    _Atomic uint64_t matches;

    /* The mailbox's own rank writes all the rest. */

    /* Set, for good, once this rank can tell a placeholder from an empty message in every receive
     * that `untracked` does not count. Sequentially consistent. */
    _Alignas(128) atomic_bool listening;
    _Atomic uint8_t gpu; /* one more than the gpmpi_gpu_queue of its last device buffer; relaxed */
    /* The arena offsets of its host heaps, or 0. Each is written once, before a location names it.
     */
    uint64_t heaps[GPMPI_HOST_HEAPS];
    /* By gpmpi_gpu_queue: one more than the export entry of its trial memory on that GPU, or 0 (see
     * backend/direct/link.h). Release order. */
    _Atomic uint32_t trial_exports[GPMPI_GPU_QUEUES];
    /* Its receives from before it began to listen, counted by a hash of communicator and tag. They
     * must not match a placeholder. Decremented with release order. */
    _Alignas(128) _Atomic uint32_t untracked[GPMPI_UNTRACKED_SLOTS];
    /* By sender: the empty messages without a record that this rank has received. Release order. */
    _Atomic uint64_t plain_empties[];
} gpmpi_mailbox;

#define GPMPI_JOB_HINTS 64

/* The copies that wait for a launch on one GPU that several ranks share by time slicing. */
typedef struct gpmpi_gpu_queue {
    /* The GPU's key, or 0 for an unused queue. The first rank to need it sets it, by a
     * compare-and-swap. */
    _Alignas(128) _Atomic uint64_t key;
    _Alignas(128) gpmpi_record_stack jobs;
    /* The launcher increments `launches` each time that it takes the jobs. A rank that waits for a
     * job stores `launches` + 1 in `wanted`. Both are hints, and relaxed. */
    _Atomic uint64_t launches, wanted;
    /* The rest are hints too. `expecting` counts the ranks that know of a message for which they
     * cannot queue the job yet. */
    _Atomic uint32_t expecting;
    /* Job n, counted by `queued`, has its record's offset in `recent` at n % GPMPI_JOB_HINTS. The
     * launcher can so fetch many records at once, where the list gives it one after another. */
    _Atomic uint32_t queued;
    _Alignas(64) _Atomic uint64_t recent[GPMPI_JOB_HINTS];
} gpmpi_gpu_queue;

gpmpi_mailbox *gpmpi_mailbox_of(uint32_t rank);

/* Returns the number of the queue of the GPU with this key, or GPMPI_NO_GPU if the host has too
 * many GPUs. */
uint8_t gpmpi_gpu_queue_find(uint64_t key);
gpmpi_gpu_queue *gpmpi_gpu_queue_at(uint8_t number);

static inline gpmpi_record *gpmpi_record_at(uint64_t offset)
{
    return offset ? (gpmpi_record *)(gpmpi_host.base + offset) : NULL;
}

static inline uint64_t gpmpi_record_offset(const gpmpi_record *record)
{
    return record ? (uint64_t)((const char *)record - gpmpi_host.base) : 0;
}

static inline gpmpi_record_state gpmpi_record_state_of(const gpmpi_record *record)
{
    return (gpmpi_record_state)atomic_load_explicit(&record->state, memory_order_acquire);
}

static inline gpmpi_placeholder_state gpmpi_record_placeholder(const gpmpi_record *record)
{
    return (gpmpi_placeholder_state)atomic_load_explicit(&record->placeholder,
                                                         memory_order_acquire);
}

/* The receiver's last use of a record. */
static inline void gpmpi_record_set_done(gpmpi_record *record)
{
    atomic_store_explicit(&record->done, true, memory_order_release);
}

static inline void gpmpi_record_enter(gpmpi_record *record, gpmpi_record_state state)
{
    atomic_store_explicit(&record->state, (uint8_t)state, memory_order_release);
}

/* Changes the state from `from` to `to`. Returns false if another rank has changed it first. */
static inline bool gpmpi_record_move(gpmpi_record *record, gpmpi_record_state from,
                                     gpmpi_record_state to)
{
    uint8_t expected = (uint8_t)from;
    return atomic_compare_exchange_strong(&record->state, &expected, (uint8_t)to);
}

static inline bool gpmpi_record_stack_is_empty(const gpmpi_record_stack *stack)
{
    return atomic_load_explicit(&stack->top, memory_order_relaxed) == 0;
}

/* Adds the records from `newest` to `oldest`, which are already linked in that order. */
void gpmpi_record_stack_push(gpmpi_record_stack *stack, gpmpi_record *newest, gpmpi_record *oldest);

/* Empties the stack, and returns the newest of its records, or NULL. */
gpmpi_record *gpmpi_record_stack_take(gpmpi_record_stack *stack);

/* Reverses a list, and returns its new first record. */
gpmpi_record *gpmpi_record_reverse(gpmpi_record *first);

#endif
