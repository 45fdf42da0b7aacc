/* MPI's functions with and without gpmpi, and gpmpi's API if the process has it. */
#ifndef BENCH_LIBRARY_H
#define BENCH_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>

#define BENCH_MPI_LIST(X)                                                                          \
    X(Bcast)                                                                                       \
    X(Reduce)                                                                                      \
    X(Allreduce)                                                                                   \
    X(Gather)                                                                                      \
    X(Gatherv)                                                                                     \
    X(Scatter)                                                                                     \
    X(Scatterv)                                                                                    \
    X(Allgather)                                                                                   \
    X(Allgatherv)                                                                                  \
    X(Alltoall)                                                                                    \
    X(Alltoallv)                                                                                   \
    X(Alltoallw)                                                                                   \
    X(Reduce_scatter)                                                                              \
    X(Reduce_scatter_block)                                                                        \
    X(Scan)                                                                                        \
    X(Exscan)                                                                                      \
    X(Neighbor_allgather)                                                                          \
    X(Neighbor_allgatherv)                                                                         \
    X(Neighbor_alltoall)                                                                           \
    X(Neighbor_alltoallv)                                                                          \
    X(Neighbor_alltoallw)                                                                          \
    X(Reduce_local)                                                                                \
    X(Barrier)                                                                                     \
    X(Send)                                                                                        \
    X(Recv)                                                                                        \
    X(Isend)                                                                                       \
    X(Irecv)                                                                                       \
    X(Iprobe)                                                                                      \
    X(Waitall)                                                                                     \
    X(Wait)                                                                                        \
    X(Comm_split_type)                                                                             \
    X(Comm_free)

typedef struct bench_mpi {
#define X(name) __typeof__(MPI_##name) *(name);
    BENCH_MPI_LIST(X)
#undef X
} bench_mpi;

/* What a program calls: gpmpi's functions where it is loaded. */
extern const bench_mpi bench_public;

/* The MPI library's own functions, which bypass gpmpi. Baselines use them to carry none of gpmpi's
 * cost. The benchmark's bookkeeping uses them so that it cannot change gpmpi's routes. Valid after
 * bench_library_load. */
extern bench_mpi bench_pmpi;

typedef struct bench_route {
    const char *backend, *reason; /* both NULL if gpmpi had no part in the call */
} bench_route;

void bench_library_load(void);

/* The MPI library's name and version, as "MPICH 4.0.2". */
const char *bench_library_name(void);

/* NULL if gpmpi is not loaded. */
const char *bench_library_gpmpi_version(void);

/* How many calls gpmpi has counted so far. */
uint64_t bench_library_calls(void);

/* The route of the last call, if gpmpi has counted more than `calls`. */
bench_route bench_library_route_since(uint64_t calls);

#endif
