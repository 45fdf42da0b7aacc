/* One random collective call: what is drawn, and what must come of it. */
#ifndef TEST_DRAW_H
#define TEST_DRAW_H

#include "../oracle/oracle.h"

#define HAVE_LARGE_COUNTS (MPI_VERSION >= 4)
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define HAVE_PERSISTENT 1
#define INIT_OF(Name) MPI_##Name##_init
#elif defined(OPEN_MPI)
#include <mpi-ext.h>
#define HAVE_PERSISTENT 1
#define INIT_OF(Name) MPIX_##Name##_init
#else
#define HAVE_PERSISTENT 0
#endif

enum {
    MAX_RANKS = 128,
    MAX_DEGREE = 16,
    MAX_PARTS = 3,
    TYPE_TEXT = 200
};

/* ---- Datatypes, each with its own list of bytes (types.c) ---- */

/* The signature of a call is a whole number of these. */
typedef struct unit {
    const element *parts[MAX_PARTS];
    int count;
    size_t size;
} unit;

typedef struct run {
    MPI_Aint at, bytes;
} run;

typedef struct datatype {
    MPI_Datatype handle;
    bool derived;
    int units;
    run *runs; /* in the order of the type map */
    size_t run_count, run_room;
    MPI_Aint lb, extent;
    MPI_Aint low, high; /* the bytes that the runs span */
    char text[TYPE_TEXT];
} datatype;

/* A committed type of `units` units, whose consecutive items do not overlap. */
datatype type_draw(rng *r, const unit *u, int units, int depth);

/* One column of a matrix whose `columns` columns are consecutive items. It consumes `cell`. */
datatype type_column(datatype cell, int rows, int columns);

/* The same bytes, at `address` from MPI_BOTTOM. */
MPI_Datatype type_at_address(const datatype *t, const void *address);

void type_free(datatype *t);

/* Whether any number of items is contiguous and in order. */
bool type_is_dense(const datatype *t);

/* Between `count` items at `memory` and their packed bytes. */
void type_pack(const datatype *t, size_t count, const char *memory, char *packed);
void type_unpack(const datatype *t, size_t count, const char *packed, char *memory);

/* ---- Communicators (comms.c) ---- */

typedef struct neighbours {
    int ins, outs;
    int in[MAX_DEGREE], out[MAX_DEGREE];
    int sent_as[MAX_DEGREE]; /* which of its source's blocks each incoming block is */
} neighbours;

typedef struct communicator {
    const char *name;
    MPI_Comm comm;
    int rank, size;
    test_placement where;
    bool has_topology;
    bool wraps;   /* Cartesian, with a periodic dimension of 1 or 2 */
    bool repeats; /* a graph with a repeated edge */
    bool directed;
    neighbours mine;
} communicator;

/* Collective over MPI_COMM_WORLD. --comms=A,B keeps only those. */
void comms_create(void);
void comms_free(void);
const communicator *comms_draw(rng *r, bool needs_topology); /* NULL if there is none */

/* ---- Collectives (colls.c) ---- */

typedef enum coll_id {
    BCAST,
    REDUCE,
    ALLREDUCE,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    ALLTOALLW,
    REDUCE_SCATTER,
    REDUCE_SCATTER_BLOCK,
    SCAN,
    EXSCAN,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLGATHERV,
    NEIGHBOR_ALLTOALL,
    NEIGHBOR_ALLTOALLV,
    NEIGHBOR_ALLTOALLW,
    REDUCE_LOCAL,
    COLLS
} coll_id;

/* How a buffer is divided. */
typedef enum shape {
    ONE_BLOCK,
    IN_A_ROW, /* a block for each peer, one after another */
    PLACED,   /* with displacements */
    TYPED     /* with displacements and a type each */
} shape;

enum {
    REDUCES = 1 << 0,
    ROOT_SENDS = 1 << 1,
    ROOT_RECEIVES = 1 << 2,
    NEIGHBOURLY = 1 << 3,
    NEVER_IN_PLACE = 1 << 4,
    SIZED_BY_SOURCE = 1 << 5, /* what the size of a block may depend on */
    SIZED_BY_BLOCK = 1 << 6
};

typedef struct collective {
    const char *name;
    shape send, recv;
    unsigned traits;
} collective;

extern const collective collectives[COLLS];

/* ---- A draw ---- */

/* Block `block` of the send buffer of rank `rank`. */
typedef struct origin {
    int rank, block;
} origin;

typedef struct block {
    size_t units;
    const datatype *type;
    size_t count; /* items of the type */
    MPI_Aint at;  /* bytes from the buffer argument */
} block;

typedef struct side {
    bool significant;
    shape shape;
    int block_count, type_count;
    block blocks[MAX_RANKS];
    datatype types[MAX_RANKS];
    MPI_Aint low, high; /* the bytes that the blocks span */
    size_t bytes;       /* packed */
    size_t moved;       /* those of them that the call reads or writes */
    test_buffer *buffer;
    size_t offset;
    bool from_bottom;
    bool null; /* it is empty, and passed as NULL */
} side;

typedef struct draw {
    /* The same on every rank of the communicator. */
    uint64_t seed;
    coll_id id;
    const collective *coll;
    call_form form;
    const communicator *on;
    int root;
    bool in_place;
    op_id op;
    unit unit;
    int granule;  /* every block has a multiple of this many units */
    int granules; /* in each block, or at most */
    bool derived; /* whether types other than the unit may be drawn */
    bool rough;   /* inputs whose result depends on the order of the operands */
    int mix;      /* how memory kinds are dealt out */
    /* This rank's own. */
    rng own;
    bool large_counts;
    side send, recv;
} draw;

/* plan.c: draws the call and lays out this rank's part. False if these options allow no call. */
bool plan_draw(draw *d, uint64_t seed, call_form form);
void plan_free(draw *d);
void plan_describe(const draw *d, uint64_t seed); /* as the context of failures */
bool plan_is_in_place_here(const draw *d);
origin plan_origin(const draw *d, int recv_block); /* the rank may be MPI_PROC_NULL */

/* memory.c: gives each side a buffer, often one that an earlier draw used. */
void memory_assign(draw *d);
void memory_free(void);

/* expect.c: what this rank's buffers hold before the call, and must hold after. */
typedef struct images {
    char *send, *recv;
} images;

images expect_fill(const draw *d, int round);
void expect_check(const draw *d, int round, images *before, bool values);

/* call.c: makes the call, or for a persistent one its *_init. Its arguments stay alive until
 * call_release. */
int call_start(const draw *d, MPI_Request *request);
void call_release(void);

/* links.c: for a `direct` call on device memory. The second is collective, and takes what the first
 * gave before the call. */
uint64_t links_bytes_moved(void);
void links_check(const draw *d, uint64_t moved_before);
void links_check_coverage(void); /* that every collective has been checked */

/* excuses.c */
mpi_fault mpi_fault_in_draw(const draw *d);

#endif
