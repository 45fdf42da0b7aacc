/* The collectives. Each row at the end of this file defines all forms of one. */
#include "aware.h"

/* How many blocks of each buffer MPI reads or writes on this rank. Where it is none, the buffer's
 * other arguments may hold anything. */
typedef struct blocks {
    int send, recv;
} blocks;

static bool is_inter(MPI_Comm comm)
{
    int inter = 0;
    AWARE_REAL(Comm_test_inter)(comm, &inter);
    return inter;
}

static int rank_in(MPI_Comm comm)
{
    int rank = 0;
    AWARE_REAL(Comm_rank)(comm, &rank);
    return rank;
}

static int group_size(MPI_Comm comm)
{
    int size = 0;
    AWARE_REAL(Comm_size)(comm, &size);
    return size;
}

static int peers(MPI_Comm comm)
{
    int size = 0;
    if (!is_inter(comm))
        return group_size(comm);
    AWARE_REAL(Comm_remote_size)(comm, &size);
    return size;
}

static blocks everyone(MPI_Comm comm)
{
    return (blocks){peers(comm), peers(comm)};
}

static blocks own_group(MPI_Comm comm)
{
    return (blocks){group_size(comm), 1};
}

/* MPI_Exscan has no result on rank 0. There its receive buffer is used only in place. */
static blocks lower_ranks(MPI_Comm comm, const void *send)
{
    return (blocks){1, rank_in(comm) > 0 || send == MPI_IN_PLACE};
}

static blocks to_root(MPI_Comm comm, int root)
{
    const bool is_root = is_inter(comm) ? root == MPI_ROOT : root == rank_in(comm);
    return (blocks){root != MPI_ROOT && root != MPI_PROC_NULL, is_root ? peers(comm) : 0};
}

static blocks from_root(MPI_Comm comm, int root)
{
    const blocks reverse = to_root(comm, root);
    return (blocks){reverse.recv, reverse.send};
}

static blocks neighbors(aware_call *call, MPI_Comm comm)
{
    blocks degree = {0, 0};
    int topology = MPI_UNDEFINED, number = 0;
    AWARE_REAL(Topo_test)(comm, &topology);
    if (topology == MPI_DIST_GRAPH) {
        AWARE_REAL(Dist_graph_neighbors_count)(comm, &degree.recv, &degree.send, &number);
    } else if (topology == MPI_GRAPH) {
        AWARE_REAL(Graph_neighbors_count)(comm, rank_in(comm), &number);
        degree = (blocks){number, number};
    } else if (topology == MPI_CART) {
        AWARE_REAL(Cartdim_get)(comm, &number);
        degree = (blocks){2 * number, 2 * number};
        for (int block = 0; block < 2 * number && block < 64; block++) {
            int peers[2];
            AWARE_REAL(Cart_shift)(comm, block / 2, 1, &peers[0], &peers[1]);
            call->null_peers |= (uint64_t)(peers[block % 2] == MPI_PROC_NULL) << block;
        }
    }
    return degree;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */

/* A collective is a list of groups of arguments. Each group has three macros:
 * - _P lists it as parameters, with counts of type N and displacements of type D.
 * - _A lists it as the arguments of a call.
 * - _R replaces its buffers by what the real library can reach. */
#define REACH(buffer, used, ...)                                                                   \
    buffer = aware_reach(&call, buffer, &(aware_layout){.blocks = used, __VA_ARGS__})

#define ONE_P(side, Buffer, N) Buffer side, N side##_count, MPI_Datatype side##_type
#define ONE_A(side) side, side##_count, side##_type
#define ONE_R(side) REACH(side, used.side > 0, .count = side##_count, .type = side##_type)

#define V_P(side, Buffer, N, D, Type)                                                              \
    Buffer side, const N side##_counts[], const D side##_displs[], Type side##_type
#define V_A(side) side, side##_counts, side##_displs, side##_type
#define V_R(side, field)                                                                           \
    REACH(side, used.side, .counts = AWARE_NUMBERS(side##_counts),                                 \
          .displs = AWARE_NUMBERS(side##_displs), .field = side##_type)

#define BUFFER_P(N, D) ONE_P(recv, void *, N)
#define BUFFER_A ONE_A(recv)
#define BUFFER_R REACH(recv, used.send + used.recv > 0, .count = recv_count, .type = recv_type)

#define SEND_P(N, D) ONE_P(send, const void *, N)
#define SEND_A ONE_A(send)
#define SEND_R ONE_R(send)

#define RECV_P(N, D) ONE_P(recv, void *, N)
#define RECV_A ONE_A(recv)
#define RECV_R ONE_R(recv)

#define SENDV_P(N, D) V_P(send, const void *, N, D, MPI_Datatype)
#define SENDV_A V_A(send)
#define SENDV_R V_R(send, type)

#define RECVV_P(N, D) V_P(recv, void *, N, D, MPI_Datatype)
#define RECVV_A V_A(recv)
#define RECVV_R V_R(recv, type)

#define SENDW_P(N, D) V_P(send, const void *, N, D, const MPI_Datatype *)
#define SENDW_A V_A(send)
#define SENDW_R V_R(send, types)

#define RECVW_P(N, D) V_P(recv, void *, N, D, const MPI_Datatype *)
#define RECVW_A V_A(recv)
#define RECVW_R V_R(recv, types)

#define REDUCTION_P(N, D) const void *send, void *recv, N count, MPI_Datatype type
#define REDUCTION_A send, recv, count, type
#define REDUCTION_R                                                                                \
    REACH(send, used.send > 0, .count = count, .type = type),                                      \
        REACH(recv, used.recv > 0, .count = count, .type = type)

/* In place, the receive buffer holds every rank's block. Otherwise it holds this rank's. */
#define REDUCTIONV_P(N, D) const void *send, void *recv, const N counts[], MPI_Datatype type
#define REDUCTIONV_A send, recv, counts, type
#define REDUCTIONV_R                                                                               \
    REACH(recv, send == MPI_IN_PLACE ? used.send : used.recv, .type = type,                        \
          .counts = AWARE_NUMBERS(                                                                 \
              counts && send != MPI_IN_PLACE && used.recv ? &counts[rank_in(comm)] : counts)),     \
        REACH(send, used.send, .counts = AWARE_NUMBERS(counts), .type = type)

#define OP_P(N, D) MPI_Op op
#define OP_A op
#define OP_R call.reduces = true

#define ROOT_P(N, D) int root
#define ROOT_A root
#define ROOT_R (void)root

/* What follows the communicator in each form. */
#define BLOCKING_P
#define BLOCKING_A
#define BLOCKING_EARLY false
#define NONBLOCKING_P , MPI_Request *request
#define NONBLOCKING_A , request
#define NONBLOCKING_EARLY true
#define PERSISTENT_P , MPI_Info info, MPI_Request *request
#define PERSISTENT_A , info, request
#define PERSISTENT_EARLY true

/* LIST is one of these two. It expands each of a collective's groups with a suffix. */
#define TWO(suffix, a, b) a##suffix, b##suffix
#define THREE(suffix, a, b, c) a##suffix, b##suffix, c##suffix

#define ENTRY(...) ENTRY_IN(MPI_, __VA_ARGS__)
#define ENTRY_IN(prefix, function, FORM, N, D, pattern, LIST, ...)                                 \
    AWARE_ENTRY_IN(prefix, function, LIST(_P(N, D), __VA_ARGS__), MPI_Comm comm FORM##_P)          \
    {                                                                                              \
        aware_call call = {.name = "MPI_" #function, .returns_early = FORM##_EARLY};               \
        const blocks used = comm == MPI_COMM_NULL ? (blocks){0, 0} : pattern;                      \
        LIST(_R, __VA_ARGS__);                                                                     \
        aware_admit(&call);                                                                        \
        aware_compare_kinds(&call, comm);                                                          \
        return AWARE_REAL_IN(prefix, function)(LIST(_A, __VA_ARGS__), comm FORM##_A);              \
    }

#if AWARE_HAVE_MPI4_CALLS
#define PERSISTENT_ENTRY(function, ...) ENTRY(function, PERSISTENT, __VA_ARGS__)
#elif defined(OMPI_HAVE_MPI_EXT_PCOLLREQ)
#define PERSISTENT_ENTRY(function, ...) ENTRY_IN(MPIX_, function, PERSISTENT, __VA_ARGS__)
#else
#define PERSISTENT_ENTRY(...)
#endif

/* The forms for one type of count; their names end in `c`. */
#define FORMS(Name, Iname, c, ...)                                                                 \
    ENTRY(Name##c, BLOCKING, __VA_ARGS__)                                                          \
    ENTRY(Iname##c, NONBLOCKING, __VA_ARGS__)                                                      \
    PERSISTENT_ENTRY(Name##_init##c, __VA_ARGS__)

#if MPI_VERSION >= 4
#define LARGE_COUNT_FORMS(Name, Iname, ...) FORMS(Name, Iname, _c, MPI_Count, MPI_Aint, __VA_ARGS__)
#else
#define LARGE_COUNT_FORMS(...)
#endif

#define COLLECTIVE(Name, Iname, D, ...)                                                            \
    FORMS(Name, Iname, , int, D, __VA_ARGS__)                                                      \
    LARGE_COUNT_FORMS(Name, Iname, __VA_ARGS__)
/* NOLINTEND(bugprone-macro-parentheses) */

COLLECTIVE(Bcast, Ibcast, int, from_root(comm, root), TWO, BUFFER, ROOT)
COLLECTIVE(Reduce, Ireduce, int, to_root(comm, root), THREE, REDUCTION, OP, ROOT)
COLLECTIVE(Gather, Igather, int, to_root(comm, root), THREE, SEND, RECV, ROOT)
COLLECTIVE(Gatherv, Igatherv, int, to_root(comm, root), THREE, SEND, RECVV, ROOT)
COLLECTIVE(Scatter, Iscatter, int, from_root(comm, root), THREE, SEND, RECV, ROOT)
COLLECTIVE(Scatterv, Iscatterv, int, from_root(comm, root), THREE, SENDV, RECV, ROOT)
COLLECTIVE(Allreduce, Iallreduce, int, everyone(comm), TWO, REDUCTION, OP)
COLLECTIVE(Scan, Iscan, int, everyone(comm), TWO, REDUCTION, OP)
COLLECTIVE(Exscan, Iexscan, int, lower_ranks(comm, send), TWO, REDUCTION, OP)
COLLECTIVE(Allgather, Iallgather, int, everyone(comm), TWO, SEND, RECV)
COLLECTIVE(Allgatherv, Iallgatherv, int, everyone(comm), TWO, SEND, RECVV)
COLLECTIVE(Alltoall, Ialltoall, int, everyone(comm), TWO, SEND, RECV)
COLLECTIVE(Alltoallv, Ialltoallv, int, everyone(comm), TWO, SENDV, RECVV)
COLLECTIVE(Alltoallw, Ialltoallw, int, everyone(comm), TWO, SENDW, RECVW)
COLLECTIVE(Reduce_scatter, Ireduce_scatter, int, own_group(comm), TWO, REDUCTIONV, OP)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, int, own_group(comm), TWO, REDUCTION, OP)
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, int, neighbors(&call, comm), TWO, SEND, RECV)
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, int, neighbors(&call, comm), TWO, SEND, RECVV)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, int, neighbors(&call, comm), TWO, SEND, RECV)
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, int, neighbors(&call, comm), TWO, SENDV, RECVV)
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, MPI_Aint, neighbors(&call, comm), TWO, SENDW,
           RECVW)
