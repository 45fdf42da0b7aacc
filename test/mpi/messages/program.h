/* A drawn program of point-to-point calls. Every rank draws the whole program from the seed, and
 * runs its own steps. */
#ifndef TEST_MESSAGES_PROGRAM_H
#define TEST_MESSAGES_PROGRAM_H

#include "messages.h"

enum {
    MAX_MESSAGES = 24,
    MAX_OPERATIONS = 2 * MAX_MESSAGES,
    MAX_STEPS = 160,
    TAGS = 3,
    EARLY_BYTES = 4096, /* of a persistent receive that was made before CUDA started */
    NONE = -1
};

/* ---- Datatypes (shape.c) ---- */

typedef enum shape_kind {
    SHAPE_PLAIN,
    SHAPE_CONTIGUOUS,
    SHAPE_VECTOR,
    SHAPE_INDEXED /* unevenly spaced, and from the highest address down */
} shape_kind;

/* `count` items, each of `blocks` blocks of `block` elements of `unit` bytes. */
typedef struct shape {
    shape_kind kind;
    int unit, block, blocks, gap, count;
} shape;

/* It holds at least `elements`, and less than one item more. */
shape shape_draw(rng *r, int unit, int elements);
shape shape_plain(int unit, int elements);
int shape_elements(const shape *s);
size_t shape_bytes(const shape *s); /* packed */
size_t shape_span(const shape *s);  /* in memory */
bool shape_has_gaps(const shape *s);
MPI_Datatype shape_type(const shape *s);
void shape_free_type(const shape *s, MPI_Datatype type);

/* Each copies the first `bytes` of the packed form. */
void shape_unpack(const shape *s, void *spread, const void *packed, size_t bytes);
void shape_pack(const shape *s, void *packed, const void *spread, size_t bytes);

/* ---- Programs (draw.c) ---- */

typedef enum send_mode {
    STANDARD,
    BUFFERED,
    SYNCHRONOUS,
    READY
} send_mode;

typedef enum comm_id {
    COMM_MAIN,
    COMM_OTHER, /* of a drawn kind; a program may free it with messages pending */
    COMM_SELF,
    COMMS
} comm_id;

typedef enum comm_kind {
    KEPT_REVERSED, /* the only kind that outlives a program */
    NEW_DUP,
    NEW_IDUP,
    NEW_REVERSED,
    NEW_GROUP,
    NEW_CART,
    COMM_KINDS
} comm_kind;

/* One end of a message. Message i is sent by operation 2i, and received by operation 2i + 1. */
typedef struct operation {
    int rank; /* in MPI_COMM_WORLD */
    shape shape;
    mem_kind kind;
    int offset;
    call_form form;
    int partner;        /* the other half of an MPI_Sendrecv, or NONE */
    bool replaces;      /* the two halves share a buffer */
    bool freed;         /* by MPI_Request_free, straight after the call */
    bool frees_type;    /* straight after the call */
    bool new_buffer;    /* it does not reuse an earlier program's allocation */
    bool early;         /* a persistent receive that was made before CUDA started */
    bool matched_probe; /* a receive by MPI_Mrecv or MPI_Imrecv */
} operation;

typedef struct message {
    comm_id comm;
    int tag;
    send_mode mode;
    bool any_source, any_tag; /* of its receive */
} message;

typedef enum step_kind {
    STEP_POST, /* one operation, or the two halves of an MPI_Sendrecv */
    STEP_PROBE,
    STEP_MPROBE,
    STEP_COMPLETE,
    STEP_BARRIER,
    STEP_FREE_COMM,
    STEP_SLEEP,
    STEP_START_GPU,
    STEP_POST_UNMATCHED, /* a receive that no message can match before it is cancelled */
    STEP_CANCEL,
    STEP_KINDS
} step_kind;

typedef struct step {
    step_kind kind;
    uint32_t choice; /* random bits, which choose among calls that have the same effect */
    uint64_t set;    /* a bit for each operation */
} step;

typedef struct rank_program {
    step steps[MAX_STEPS];
    int length;
    int unmatched_source, unmatched_tag; /* either may be NONE, for a wildcard */
} rank_program;

typedef struct program {
    uint64_t seed;
    int count, passes; /* each pass sends other bytes, and restarts the persistent requests */
    comm_kind other_comm;
    bool racing; /* every receive takes MPI_ANY_SOURCE, and senders compete for it */
    message messages[MAX_MESSAGES];
    operation operations[MAX_OPERATIONS];
    int receive_order[MAX_MESSAGES]; /* messages, in the order in which their receives match */
    rank_program ranks[MAX_RANKS];
} program;

#define SEND_OF(index) (2 * (index))
#define RECEIVE_OF(index) (2 * (index) + 1)
#define MESSAGE_OF(id) ((id) / 2)
#define IS_RECEIVE(id) ((id) % 2 == 1)
#define BIT(id) (UINT64_C(1) << (id))

typedef struct draw_limits {
    int starting_rank; /* it starts CUDA in the middle of the program; or NONE */
    bool early_receives;
} draw_limits;

void program_draw(program *p, uint64_t seed, draw_limits limits);

/* ---- What MPI says of a program (model.c) ---- */

/* The first message of `from` that the receive of message `index` can match and that is not among
 * `taken`, which has a bit for each message; or NONE. */
int first_match(const program *p, int index, int from, uint64_t taken);
bool is_truncated(const program *p, int index);

/* Whether every rank reaches its end, if no send but a buffered one completes before its receive
 * is posted. */
bool program_finishes(const program *p);

/* The position of the step that posts the operation. */
int position_of(const program *p, int id);
int barriers_before(const program *p, int rank, int position);

/* ---- Running (run.c) ---- */

/* What one thread keeps from program to program. */
typedef struct runner runner;

/* Collective. With `early_receives`, call it before CUDA starts. */
runner *runner_new(bool early_receives, bool alone_in_process);
void runner_free(runner *r);

/* Collective. Returns whether no rank has failed. `cold` allows the routes of ranks that have not
 * switched to direct messages yet. `label` goes into failures. */
bool runner_run(runner *r, const program *p, bool cold, const char *label);

/* ---- Checking (check.c) ---- */

/* What an operation gave back. */
typedef struct result {
    test_buffer *buffer;
    int error;
    bool has_status;
    MPI_Status status;
    char route[64];  /* empty if the call completed several requests */
    char posted[64]; /* the route after the request was made */
} result;

/* The least and the most that gpmpi's counts of calls may grow by. */
typedef struct count_bounds {
    uint64_t least_direct, least_staged, most;
} count_bounds;

/* The buffer of an operation before the call. The caller frees it. */
uint8_t *initial_image(const program *p, int pass, int id);

/* The buffer of receive `id` after message `index`. The caller frees it. */
uint8_t *final_image(const program *p, int pass, int id, int index);

void check_probe(const program *p, int index, const MPI_Status *status);
void check_bytes(const program *p, int pass, int id, int index, const test_buffer *buffer);
void check_receive(const program *p, int pass, int id, int index, const result *got);

/* `index` is the message that the operation moved. */
void check_route(const program *p, int id, int index, const result *got, bool cold,
                 count_bounds *bounds);

int rank_in(const program *p, comm_id comm, int world_rank);

/* ---- Describing (describe.c) ---- */

void describe_operation(const program *p, int id, char *text, size_t size);
void print_steps(const program *p);

#endif
