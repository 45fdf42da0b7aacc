/* The MPI calls that can be timed: the collectives, in each of their forms. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "library.h"
#include "pattern.h"

typedef enum bench_form {
    BENCH_BLOCKING,
    BENCH_NONBLOCKING,
    BENCH_PERSISTENT,
    BENCH_FORMS
} bench_form;

/* Every argument that any collective takes. Both sides of a call share counts and types. */
typedef struct bench_args {
    void *send, *recv;
    int count;
    size_t block_bytes; /* the extent of `count` elements */
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm comm;
    int *counts, *displacements, *byte_displacements;
    MPI_Aint *wide_displacements;
    MPI_Datatype *types;
    MPI_Request requests[2 * BENCH_FACES];
    int request_count; /* 1 for a collective */
    /* Always MPI_STATUSES_IGNORE. GCC warns if MPI_Waitall is given MPICH's constant itself. */
    MPI_Status *statuses;
} bench_args;

/* A collective, or an exchange of point-to-point messages. */
typedef struct bench_operation {
    const char *names[BENCH_FORMS]; /* "allreduce", "iallreduce", "allreduce_init"; or NULL */
    bench_pattern pattern;
    /* Makes the MPI call. The nonblocking and persistent forms leave their requests in `args`. */
    void (*issue)(const bench_mpi *mpi, bench_form form, bench_args *args);
    bool point_to_point;
} bench_operation;

extern const bench_operation bench_collectives[];
extern const size_t bench_collective_count;

/* The collective whose blocking form is `name`, or NULL. */
const bench_operation *bench_calls_find(const char *name);

#endif
