/* MPI's predefined types and ops, worked out from the standard alone: no code of gpmpi's, and no
 * reduction of the MPI library's. Values are packed: a pair is its two parts with no gap. */
#ifndef TEST_ORACLE_H
#define TEST_ORACLE_H

#include "../harness/harness.h"

/* ---- Random numbers (random.c) ---- */

typedef struct rng {
    uint64_t state;
} rng;

uint64_t rng_mix(uint64_t a, uint64_t b);
uint64_t rng_next(rng *r);
int rng_below(rng *r, int bound);
int rng_between(rng *r, int least, int most);
bool rng_percent(rng *r, int percent);
void rng_shuffle(rng *r, int *values, int count);
void rng_bytes(rng *r, void *to, size_t bytes);

/* Repeats the first `period` bytes until `bytes` are filled. */
void tile(void *data, size_t period, size_t bytes);

/* ---- Types and ops (elements.c) ---- */

typedef enum number_kind {
    NO_NUMBER,
    SIGNED,
    UNSIGNED,
    REAL,
    BFLOAT,
    LONG_DOUBLE
} number_kind;

typedef struct number {
    number_kind kind;
    size_t size;
} number;

/* The standard's groups of types. */
enum {
    C_INTEGER = 1 << 0,
    OTHER_INTEGER = 1 << 1, /* Fortran's, and the multi-language types */
    FLOATING = 1 << 2,
    LOGICAL = 1 << 3,
    COMPLEX = 1 << 4,
    BYTE = 1 << 5,
    PAIR = 1 << 6,
    TEXT = 1 << 7
};

typedef struct element {
    const char *name;
    MPI_Datatype type;
    unsigned group;
    number first, second; /* the second is an imaginary part or an index */
    size_t second_at;     /* in memory */
} element;

typedef enum op_id {
    OP_SUM,
    OP_PROD,
    OP_MIN,
    OP_MAX,
    OP_LAND,
    OP_LOR,
    OP_LXOR,
    OP_BAND,
    OP_BOR,
    OP_BXOR,
    OP_MINLOC,
    OP_MAXLOC,
    PREDEFINED_OPS,
    /* User ops on MPI_UINT32_T. */
    OP_USER_ADD = PREDEFINED_OPS,
    OP_USER_COMPOSE, /* not commutative */
    OPS
} op_id;

/* The types that this MPI library has. */
int element_count(void);
const element *element_at(int index);
const element *element_of(MPI_Datatype type);
size_t element_size(const element *e); /* packed */

const char *op_name(op_id op);
MPI_Op op_handle(op_id op); /* predefined ops only */
bool op_takes(op_id op, const element *e);

/* Whether gpmpi leaves this reduction to the host. */
bool op_is_host_only(op_id op, const element *e);

/* Whether gpmpi keeps it from the MPI library, which may get it wrong. */
bool op_is_kept_on_gpu(op_id op, const element *e);

/* ---- Values (values.c) ---- */

long double number_get(number n, const void *from);
void number_set(number n, void *to, long double value);

/* One rank's input. Unless `rough`, the result does not depend on the order of the operands. */
void values_draw(rng *r, const element *e, op_id op, int rank, bool rough, void *to, size_t count);

/* left = left op right, rounded to the element's type at each step. */
void values_reduce(const element *e, op_id op, void *left, const void *right, size_t count);

/* Copies the bytes of a long double that hold no value. */
void values_adopt_padding(const element *e, void *to, const void *from, size_t count);

/* ---- Faults of the MPI libraries, seen with --plain (faults.c) ---- */

typedef enum mpi_fault {
    MPI_IS_RIGHT,
    MPI_IS_WRONG, /* it completes with wrong values */
    MPI_BREAKS    /* it refuses, crashes, hangs or writes where it must not */
} mpi_fault;

bool mpi_is(const char *version_prefix); /* such as "MPICH 4.0" or "Open MPI 4" */
#define INTEL_MPI "MPICH 4.0, as Intel MPI"
bool mpi_is_mpich_from(int major, int minor);

/* Whether the library gives the types derived from this element a wrong size. MPICH 4 does so for
 * halves, and for the complex types of C++ if it was built without C++. */
bool mpi_cannot_derive(const element *e);
mpi_fault mpi_fault_in_reduction(const element *e, op_id op);

#endif
