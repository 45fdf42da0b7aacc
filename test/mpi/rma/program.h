/* A drawn epoch of one-sided operations. draw.c draws it, and works out what it must do. property.c
 * runs it. Every rank draws all ranks' operations, from the same random numbers, and keeps its own.
 */
#ifndef TEST_RMA_PROGRAM_H
#define TEST_RMA_PROGRAM_H

#include "rma.h"

/* A window is divided into slots. In an epoch, a slot gets one put, one get, or a chain of atomic
 * operations whose outcome MPI defines. */
enum {
    SLOTS = 6,
    SLOT_BYTES = 8192,
    WINDOW_BYTES = SLOTS * SLOT_BYTES,
    LONGEST_CHAIN = 3,
    MOST_OPERATIONS = MAX_RANKS * SLOTS * LONGEST_CHAIN
};

typedef enum verb {
    PUT,
    GET,
    ACCUMULATE,
    GET_ACCUMULATE,
    FETCH_AND_OP,
    COMPARE_AND_SWAP,
    VERBS
} verb;

/* `bytes` bytes from byte `at` of a window, or of the origin's area of that `kind`. The type of a
 * buffer that the call lacks is MPI_DATATYPE_NULL. */
typedef struct operand {
    mem_kind kind;
    size_t at, bytes;
    int count;
    MPI_Datatype type;
    bool derived; /* the type must be freed */
} operand;

typedef struct operation {
    verb verb;
    int target;
    MPI_Op op;
    bool wants_request; /* where the epoch and the verb allow one */
    operand origin, result, compare, remote;
    char text[96];
} operation;

/* The first `used` bytes of some memory, before and after the epoch. */
typedef struct image {
    uint8_t *before, *after;
    uint8_t *padding; /* nonzero for the bytes of a long double that hold no value */
    size_t used;
} image;

typedef struct epoch {
    image window, area[MEM_KINDS];
    operation operations[MOST_OPERATIONS];
    int count;
} epoch;

/* The size of each of the areas in which a rank has its buffers. */
size_t area_bytes(void);

void epoch_draw(epoch *drawn, rng *r, const test_window *window);
void epoch_free(epoch *drawn);

#endif
