/* The entry points of the collectives. Each puts its arguments in a gpmpi_call. A host call that is
 * known to need no vote goes straight to the MPI library (coll/fast_path.h), and any other goes to
 * gpmpi_dispatch.
 *
 * Each COLLECTIVE row near the end of this file defines all forms of one collective: blocking,
 * nonblocking, persistent and large-count. ENTRY_IN holds the body that they share. */
#include "coll/dispatch.h"
#include "coll/fast_path.h"
#include "p2p/message.h"
#include "pmpi/entry.h"

/* Collectives are built from groups of arguments. Each group has three macros:
 * - _P lists it as parameters, with counts of type N and displacements of type D.
 * - _A lists it as the arguments of a call.
 * - _F lists it as the fields of a gpmpi_call. */
#define BOTH(...)                                                                                  \
    .side[GPMPI_DIR_SEND] = {sendbuf, __VA_ARGS__}, .side[GPMPI_DIR_RECV] = {recvbuf, __VA_ARGS__}

#define BUFFER_P(N, D) void *buffer, N count, MPI_Datatype type
#define BUFFER_A buffer, count, type
#define BUFFER_F                                                                                   \
    .side[GPMPI_DIR_SEND] = {buffer, .count = count, .type = type},                                \
    .side[GPMPI_DIR_RECV] = {buffer, .count = count, .type = type}

#define SEND_P(N, D) const void *sendbuf, N sendcount, MPI_Datatype sendtype
#define SEND_A sendbuf, sendcount, sendtype
#define SEND_F .side[GPMPI_DIR_SEND] = {sendbuf, .count = sendcount, .type = sendtype}

#define RECV_P(N, D) void *recvbuf, N recvcount, MPI_Datatype recvtype
#define RECV_A recvbuf, recvcount, recvtype
#define RECV_F .side[GPMPI_DIR_RECV] = {recvbuf, .count = recvcount, .type = recvtype}

#define SENDV_P(N, D)                                                                              \
    const void *sendbuf, const N sendcounts[], const D sdispls[], MPI_Datatype sendtype
#define SENDV_A sendbuf, sendcounts, sdispls, sendtype
#define SENDV_F                                                                                    \
    .side[GPMPI_DIR_SEND] = {sendbuf, .type = sendtype, .counts = sendcounts, .displs = sdispls}

#define RECVV_P(N, D) void *recvbuf, const N recvcounts[], const D rdispls[], MPI_Datatype recvtype
#define RECVV_A recvbuf, recvcounts, rdispls, recvtype
#define RECVV_F                                                                                    \
    .side[GPMPI_DIR_RECV] = {recvbuf, .type = recvtype, .counts = recvcounts, .displs = rdispls}

#define SENDW_P(N, D)                                                                              \
    const void *sendbuf, const N sendcounts[], const D sdispls[], const MPI_Datatype sendtypes[]
#define SENDW_A sendbuf, sendcounts, sdispls, sendtypes
#define SENDW_F                                                                                    \
    .side[GPMPI_DIR_SEND] = {sendbuf, .counts = sendcounts, .displs = sdispls, .types = sendtypes}

#define RECVW_P(N, D)                                                                              \
    void *recvbuf, const N recvcounts[], const D rdispls[], const MPI_Datatype recvtypes[]
#define RECVW_A recvbuf, recvcounts, rdispls, recvtypes
#define RECVW_F                                                                                    \
    .side[GPMPI_DIR_RECV] = {recvbuf, .counts = recvcounts, .displs = rdispls, .types = recvtypes}

#define REDUCTION_P(N, D) const void *sendbuf, void *recvbuf, N count, MPI_Datatype type
#define REDUCTION_A sendbuf, recvbuf, count, type
#define REDUCTION_F BOTH(.count = count, .type = type)

#define REDUCTIONV_P(N, D) const void *sendbuf, void *recvbuf, const N counts[], MPI_Datatype type
#define REDUCTIONV_A sendbuf, recvbuf, counts, type
#define REDUCTIONV_F BOTH(.type = type, .counts = counts)

#define OP_P(N, D) MPI_Op op
#define OP_A op
#define OP_F .op = op

#define ROOT_P(N, D) int root
#define ROOT_A root
#define ROOT_F .root = root

/* The last group of arguments, which depends on the form. */
#define BLOCKING_P MPI_Comm comm
#define BLOCKING_A comm
#define BLOCKING_F .comm = comm
#define NONBLOCKING_P MPI_Comm comm, MPI_Request *request
#define NONBLOCKING_A comm, request
#define NONBLOCKING_F .comm = comm, .request = request
#define PERSISTENT_P MPI_Comm comm, MPI_Info info, MPI_Request *request
#define PERSISTENT_A comm, info, request
#define PERSISTENT_F .comm = comm, .info = info, .request = request

#define TWO(a, b, spelling) a##spelling, b##spelling
#define THREE(a, b, c, spelling) a##spelling, b##spelling, c##spelling

/* LIST is TWO or THREE. `LIST(groups..., spelling)` expands each of a collective's groups with the
 * suffix _P, _A or _F. */
#define CALL(id, shape, is_wide, LIST, ...)                                                        \
    (&(const gpmpi_call){GPMPI_##id, GPMPI_##shape, is_wide, LIST(__VA_ARGS__, _F), shape##_F})
#define ENTRY(...) ENTRY_IN(MPI_, __VA_ARGS__)
#define ENTRY_IN(prefix, name, id, shape, is_wide, N, D, LIST, ...)                                \
    GPMPI_ENTRY_IN(prefix, name, (LIST(__VA_ARGS__, _P(N, D)), shape##_P),                         \
                   (LIST(__VA_ARGS__, _A), shape##_A))                                             \
    {                                                                                              \
        gpmpi_comm *cold = gpmpi_fast_path_take(CALL(id, shape, is_wide, LIST, __VA_ARGS__));      \
        if (cold)                                                                                  \
            return gpmpi_fast_path_end(                                                            \
                cold, GPMPI_REAL_IN(prefix, name)(LIST(__VA_ARGS__, _A), shape##_A));              \
        gpmpi_p2p_notice_cuda();                                                                   \
        return gpmpi_dispatch(CALL(id, shape, is_wide, LIST, __VA_ARGS__));                        \
    }

#ifdef GPMPI_PERSISTENT_PREFIX
#define PERSISTENT_FORM(Name, id, D, ...)                                                          \
    ENTRY_IN(GPMPI_PERSISTENT_PREFIX, Name##_init, id, PERSISTENT, false, int, D, __VA_ARGS__)
#else
#define PERSISTENT_FORM(...)
#endif

#if MPI_VERSION >= 4
#define WIDE_FORMS(Name, Iname, id, ...)                                                           \
    ENTRY(Name##_c, id, BLOCKING, true, MPI_Count, MPI_Aint, __VA_ARGS__)                          \
    ENTRY(Iname##_c, id, NONBLOCKING, true, MPI_Count, MPI_Aint, __VA_ARGS__)                      \
    ENTRY(Name##_init_c, id, PERSISTENT, true, MPI_Count, MPI_Aint, __VA_ARGS__)
#else
#define WIDE_FORMS(...)
#endif

/* D is the type of displacements in the forms whose counts are ints. */
#define COLLECTIVE(Name, Iname, id, D, ...)                                                        \
    ENTRY(Name, id, BLOCKING, false, int, D, __VA_ARGS__)                                          \
    ENTRY(Iname, id, NONBLOCKING, false, int, D, __VA_ARGS__)                                      \
    PERSISTENT_FORM(Name, id, D, __VA_ARGS__)                                                      \
    WIDE_FORMS(Name, Iname, id, __VA_ARGS__)

COLLECTIVE(Bcast, Ibcast, BCAST, int, TWO, BUFFER, ROOT)
COLLECTIVE(Reduce, Ireduce, REDUCE, int, THREE, REDUCTION, OP, ROOT)
COLLECTIVE(Allreduce, Iallreduce, ALLREDUCE, int, TWO, REDUCTION, OP)
COLLECTIVE(Gather, Igather, GATHER, int, THREE, SEND, RECV, ROOT)
COLLECTIVE(Gatherv, Igatherv, GATHERV, int, THREE, SEND, RECVV, ROOT)
COLLECTIVE(Scatter, Iscatter, SCATTER, int, THREE, SEND, RECV, ROOT)
COLLECTIVE(Scatterv, Iscatterv, SCATTERV, int, THREE, SENDV, RECV, ROOT)
COLLECTIVE(Allgather, Iallgather, ALLGATHER, int, TWO, SEND, RECV)
COLLECTIVE(Allgatherv, Iallgatherv, ALLGATHERV, int, TWO, SEND, RECVV)
COLLECTIVE(Alltoall, Ialltoall, ALLTOALL, int, TWO, SEND, RECV)
COLLECTIVE(Alltoallv, Ialltoallv, ALLTOALLV, int, TWO, SENDV, RECVV)
COLLECTIVE(Alltoallw, Ialltoallw, ALLTOALLW, int, TWO, SENDW, RECVW)
COLLECTIVE(Reduce_scatter, Ireduce_scatter, REDUCE_SCATTER, int, TWO, REDUCTIONV, OP)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, REDUCE_SCATTER_BLOCK, int, TWO, REDUCTION,
           OP)
COLLECTIVE(Scan, Iscan, SCAN, int, TWO, REDUCTION, OP)
COLLECTIVE(Exscan, Iexscan, EXSCAN, int, TWO, REDUCTION, OP)
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, NEIGHBOR_ALLGATHER, int, TWO, SEND, RECV)
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, NEIGHBOR_ALLGATHERV, int, TWO, SEND, RECVV)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, NEIGHBOR_ALLTOALL, int, TWO, SEND, RECV)
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, NEIGHBOR_ALLTOALLV, int, TWO, SENDV, RECVV)
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, NEIGHBOR_ALLTOALLW, MPI_Aint, TWO, SENDW, RECVW)

#define LOCAL(name, is_wide, N)                                                                    \
    GPMPI_ENTRY(name, (REDUCTION_P(N, int), MPI_Op op), (REDUCTION_A, op))                         \
    {                                                                                              \
        const gpmpi_call call = {GPMPI_REDUCE_LOCAL, GPMPI_BLOCKING, is_wide, REDUCTION_F, OP_F};  \
        return gpmpi_dispatch_local(&call);                                                        \
    }

LOCAL(Reduce_local, false, int)
#if MPI_VERSION >= 4
LOCAL(Reduce_local_c, true, MPI_Count)
#endif
