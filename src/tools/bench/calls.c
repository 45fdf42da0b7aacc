#include "calls.h"

#include <string.h>

#include "fail.h"
#include "world.h"

#if BENCH_HAS_INIT
#define INIT(Name, ...) mpi->Name##_init(__VA_ARGS__)
#define INIT_NAME(name) #name "_init"
#else
#define INIT(Name, ...) bench_fail("this MPI has no persistent collectives")
#define INIT_NAME(name) NULL
#endif

/* Defines issue_NAME from the arguments that come before the communicator. */
#define ISSUE(Name, name, ...)                                                                     \
    static void issue_##name(const bench_mpi *mpi, bench_form form, bench_args *a)                 \
    {                                                                                              \
        if (form == BENCH_BLOCKING)                                                                \
            mpi->Name(__VA_ARGS__, a->comm);                                                       \
        else if (form == BENCH_NONBLOCKING)                                                        \
            mpi->I##name(__VA_ARGS__, a->comm, a->requests);                                       \
        else                                                                                       \
            INIT(Name, __VA_ARGS__, a->comm, MPI_INFO_NULL, a->requests);                          \
    }

#define REDUCTION a->send, a->recv, a->count, a->type, a->op
#define PLAIN(buffer) a->buffer, a->count, a->type
#define V(buffer) a->buffer, a->counts, a->displacements, a->type
#define W(buffer) a->buffer, a->counts, a->byte_displacements, a->types
#define WIDE_W(buffer) a->buffer, a->counts, a->wide_displacements, a->types

ISSUE(Bcast, bcast, bench_world.rank == BENCH_ROOT ? a->send : a->recv, a->count, a->type,
      BENCH_ROOT)
ISSUE(Reduce, reduce, REDUCTION, BENCH_ROOT)
ISSUE(Allreduce, allreduce, REDUCTION)
ISSUE(Gather, gather, PLAIN(send), PLAIN(recv), BENCH_ROOT)
ISSUE(Gatherv, gatherv, PLAIN(send), V(recv), BENCH_ROOT)
ISSUE(Scatter, scatter, PLAIN(send), PLAIN(recv), BENCH_ROOT)
ISSUE(Scatterv, scatterv, V(send), PLAIN(recv), BENCH_ROOT)
ISSUE(Allgather, allgather, PLAIN(send), PLAIN(recv))
ISSUE(Allgatherv, allgatherv, PLAIN(send), V(recv))
ISSUE(Alltoall, alltoall, PLAIN(send), PLAIN(recv))
ISSUE(Alltoallv, alltoallv, V(send), V(recv))
ISSUE(Alltoallw, alltoallw, W(send), W(recv))
ISSUE(Reduce_scatter, reduce_scatter, a->send, a->recv, a->counts, a->type, a->op)
ISSUE(Reduce_scatter_block, reduce_scatter_block, REDUCTION)
ISSUE(Scan, scan, REDUCTION)
ISSUE(Exscan, exscan, REDUCTION)
ISSUE(Neighbor_allgather, neighbor_allgather, PLAIN(send), PLAIN(recv))
ISSUE(Neighbor_allgatherv, neighbor_allgatherv, PLAIN(send), V(recv))
ISSUE(Neighbor_alltoall, neighbor_alltoall, PLAIN(send), PLAIN(recv))
ISSUE(Neighbor_alltoallv, neighbor_alltoallv, V(send), V(recv))
ISSUE(Neighbor_alltoallw, neighbor_alltoallw, WIDE_W(send), WIDE_W(recv))

static void issue_reduce_local(const bench_mpi *mpi, bench_form form, bench_args *a)
{
    (void)form;
    mpi->Reduce_local(REDUCTION);
}

#define ROW(name, send, recv, source)                                                              \
    {#name, "i" #name, INIT_NAME(name)}, {send, recv, source}, issue_##name, false

const bench_operation bench_collectives[] = {
    {ROW(bcast, BENCH_ONE_AT_ROOT, BENCH_ONE_OFF_ROOT, BENCH_FROM_ROOT)},
    {ROW(reduce, BENCH_ONE_BLOCK, BENCH_ONE_AT_ROOT, BENCH_REDUCE_ALL)},
    {ROW(allreduce, BENCH_ONE_BLOCK, BENCH_ONE_BLOCK, BENCH_REDUCE_ALL)},
    {ROW(gather, BENCH_ONE_BLOCK, BENCH_EACH_AT_ROOT, BENCH_FROM_EACH)},
    {ROW(gatherv, BENCH_ONE_BLOCK, BENCH_EACH_AT_ROOT, BENCH_FROM_EACH)},
    {ROW(scatter, BENCH_EACH_AT_ROOT, BENCH_ONE_BLOCK, BENCH_FROM_ROOT)},
    {ROW(scatterv, BENCH_EACH_AT_ROOT, BENCH_ONE_BLOCK, BENCH_FROM_ROOT)},
    {ROW(allgather, BENCH_ONE_BLOCK, BENCH_EACH_RANK, BENCH_FROM_EACH)},
    {ROW(allgatherv, BENCH_ONE_BLOCK, BENCH_EACH_RANK, BENCH_FROM_EACH)},
    {ROW(alltoall, BENCH_EACH_RANK, BENCH_EACH_RANK, BENCH_FROM_EACH)},
    {ROW(alltoallv, BENCH_EACH_RANK, BENCH_EACH_RANK, BENCH_FROM_EACH)},
    {ROW(alltoallw, BENCH_EACH_RANK, BENCH_EACH_RANK, BENCH_FROM_EACH)},
    {ROW(reduce_scatter, BENCH_EACH_RANK, BENCH_ONE_BLOCK, BENCH_REDUCE_ALL)},
    {ROW(reduce_scatter_block, BENCH_EACH_RANK, BENCH_ONE_BLOCK, BENCH_REDUCE_ALL)},
    {ROW(scan, BENCH_ONE_BLOCK, BENCH_ONE_BLOCK, BENCH_INCLUSIVE_SCAN)},
    {ROW(exscan, BENCH_ONE_OFF_LAST, BENCH_ONE_OFF_ROOT, BENCH_EXCLUSIVE_SCAN)},
    {ROW(neighbor_allgather, BENCH_ONE_BLOCK, BENCH_EACH_NEIGHBOR, BENCH_FROM_NEIGHBOR)},
    {ROW(neighbor_allgatherv, BENCH_ONE_BLOCK, BENCH_EACH_NEIGHBOR, BENCH_FROM_NEIGHBOR)},
    {ROW(neighbor_alltoall, BENCH_EACH_NEIGHBOR, BENCH_EACH_NEIGHBOR, BENCH_FROM_NEIGHBOR)},
    {ROW(neighbor_alltoallv, BENCH_EACH_NEIGHBOR, BENCH_EACH_NEIGHBOR, BENCH_FROM_NEIGHBOR)},
    {ROW(neighbor_alltoallw, BENCH_EACH_NEIGHBOR, BENCH_EACH_NEIGHBOR, BENCH_FROM_NEIGHBOR)},
    {{"reduce_local"},
     {BENCH_ONE_BLOCK, BENCH_ONE_BLOCK, BENCH_REDUCE_LOCAL},
     issue_reduce_local,
     false},
};

const size_t bench_collective_count = BENCH_COUNT(bench_collectives);

const bench_operation *bench_calls_find(const char *name)
{
    for (size_t i = 0; i < bench_collective_count; i++)
        if (strcmp(bench_collectives[i].names[BENCH_BLOCKING], name) == 0)
            return &bench_collectives[i];
    return NULL;
}
