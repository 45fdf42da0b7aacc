/* Turns a gpmpi_call back into a call to the MPI library's function. */
#include "runtime/call.h"
#include "runtime/real.h"

/* Each collective's arguments before the communicator, with counts cast to type N. */
#define SENT(N) out->buffer, (N)out->count, out->type
#define RECEIVED(N) buffer, (N)in->count, in->type
#define SENT_V(types) out->buffer, out->counts, out->displs, out->types
#define RECEIVED_V(types) buffer, in->counts, in->displs, in->types
#define REDUCED(N) out->buffer, buffer, (N)in->count, in->type, call->op

#define COLLECTIVES(X, N)                                                                          \
    X(BCAST, Bcast, Ibcast, RECEIVED(N), call->root)                                               \
    X(REDUCE, Reduce, Ireduce, REDUCED(N), call->root)                                             \
    X(ALLREDUCE, Allreduce, Iallreduce, REDUCED(N))                                                \
    X(GATHER, Gather, Igather, SENT(N), RECEIVED(N), call->root)                                   \
    X(GATHERV, Gatherv, Igatherv, SENT(N), RECEIVED_V(type), call->root)                           \
    X(SCATTER, Scatter, Iscatter, SENT(N), RECEIVED(N), call->root)                                \
    X(SCATTERV, Scatterv, Iscatterv, SENT_V(type), RECEIVED(N), call->root)                        \
    X(ALLGATHER, Allgather, Iallgather, SENT(N), RECEIVED(N))                                      \
    X(ALLGATHERV, Allgatherv, Iallgatherv, SENT(N), RECEIVED_V(type))                              \
    X(ALLTOALL, Alltoall, Ialltoall, SENT(N), RECEIVED(N))                                         \
    X(ALLTOALLV, Alltoallv, Ialltoallv, SENT_V(type), RECEIVED_V(type))                            \
    X(ALLTOALLW, Alltoallw, Ialltoallw, SENT_V(types), RECEIVED_V(types))                          \
    X(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, out->buffer, buffer, in->counts, in->type,  \
      call->op)                                                                                    \
    X(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, Ireduce_scatter_block, REDUCED(N))               \
    X(SCAN, Scan, Iscan, REDUCED(N))                                                               \
    X(EXSCAN, Exscan, Iexscan, REDUCED(N))                                                         \
    X(NEIGHBOR_ALLGATHER, Neighbor_allgather, Ineighbor_allgather, SENT(N), RECEIVED(N))           \
    X(NEIGHBOR_ALLGATHERV, Neighbor_allgatherv, Ineighbor_allgatherv, SENT(N), RECEIVED_V(type))   \
    X(NEIGHBOR_ALLTOALL, Neighbor_alltoall, Ineighbor_alltoall, SENT(N), RECEIVED(N))              \
    X(NEIGHBOR_ALLTOALLV, Neighbor_alltoallv, Ineighbor_alltoallv, SENT_V(type), RECEIVED_V(type)) \
    X(NEIGHBOR_ALLTOALLW, Neighbor_alltoallw, Ineighbor_alltoallw, SENT_V(types), RECEIVED_V(types))

#define KEY(kind, form, wide) (((int)(kind)*GPMPI_FORMS + (int)(form)) * 2 + (wide))

#define CASE(kind, form, wide, function, ...)                                                      \
    case KEY(GPMPI_##kind, GPMPI_##form, wide):                                                    \
        return GPMPI_REAL(function)(__VA_ARGS__);

#define MPI3_CASES(kind, Name, Iname, ...)                                                         \
    CASE(kind, BLOCKING, 0, Name, __VA_ARGS__, call->comm)                                         \
    CASE(kind, NONBLOCKING, 0, Iname, __VA_ARGS__, call->comm, call->request)
#define PERSISTENT_CASE(kind, Name, Iname, ...)                                                    \
    case KEY(GPMPI_##kind, GPMPI_PERSISTENT, 0):                                                   \
        return GPMPI_REAL_IN(GPMPI_PERSISTENT_PREFIX, Name##_init)(__VA_ARGS__, call->comm,        \
                                                                   call->info, call->request);
#define WIDE_CASES(kind, Name, Iname, ...)                                                         \
    CASE(kind, BLOCKING, 1, Name##_c, __VA_ARGS__, call->comm)                                     \
    CASE(kind, NONBLOCKING, 1, Iname##_c, __VA_ARGS__, call->comm, call->request)                  \
    CASE(kind, PERSISTENT, 1, Name##_init_c, __VA_ARGS__, call->comm, call->info, call->request)

/* NOLINTNEXTLINE(readability-function-size,readability-function-cognitive-complexity): a table */
int gpmpi_call_issue(const gpmpi_call *call)
{
    const gpmpi_arguments *out = &call->side[GPMPI_DIR_SEND], *in = &call->side[GPMPI_DIR_RECV];
    void *buffer = (void *)in->buffer;
    switch (KEY(call->kind, call->form, call->wide)) {
        COLLECTIVES(MPI3_CASES, int)
        CASE(REDUCE_LOCAL, BLOCKING, 0, Reduce_local, REDUCED(int))
#ifdef GPMPI_PERSISTENT_PREFIX
        COLLECTIVES(PERSISTENT_CASE, int)
#endif
#if MPI_VERSION >= 4
        COLLECTIVES(WIDE_CASES, MPI_Count)
        CASE(REDUCE_LOCAL, BLOCKING, 1, Reduce_local_c, REDUCED(MPI_Count))
#endif
    default:
        return MPI_ERR_INTERN;
    }
}
