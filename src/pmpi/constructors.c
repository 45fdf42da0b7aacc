/* The constructors of intracommunicators. Each gives the new communicator its id, and on one host
 * its team. */
#include "coll/dispatch.h"
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"
#include "runtime/comm.h"
#include "runtime/comm_id.h"
#include "runtime/error.h"
#include "runtime/runtime.h"

/* Who calls a constructor: all ranks of its parent, or only those of the new communicator. */
typedef enum callers {
    PARENT,
    DUPLICATE, /* as PARENT, and all of them are in the new communicator, in the same order */
    MEMBERS
} callers;

/* `parent` is MPI_COMM_NULL for a communicator that is made from a session's group. */
static int adopt(int code, const char *call, callers who, MPI_Comm parent, MPI_Info info,
                 const MPI_Comm *made)
{
    if (code != MPI_SUCCESS || !gpmpi_runtime_active())
        return code;
    gpmpi_p2p_notice_cuda();
    const gpmpi_status status =
        gpmpi_coll_adopt(*made, &(gpmpi_origin){parent, who == DUPLICATE, info});
    if (who != MEMBERS)
        gpmpi_comm_id_derive(parent, *made);
    else
        gpmpi_comm_id_broadcast(*made);
    gpmpi_request_reap();
    return gpmpi_error_raise(parent, call, status);
}

#define CONSTRUCTOR_OF(who, name, parent, info, parameters, arguments)                             \
    GPMPI_ENTRY(name, parameters, arguments)                                                       \
    {                                                                                              \
        return adopt(GPMPI_REAL(name) arguments, "MPI_" #name, who, parent, info, made);           \
    }
#define CONSTRUCTOR(...) CONSTRUCTOR_OF(PARENT, __VA_ARGS__)

#define IDUP(name, parameters, arguments)                                                          \
    GPMPI_ENTRY(name, parameters, arguments)                                                       \
    {                                                                                              \
        gpmpi_idup idup;                                                                           \
        if (!gpmpi_runtime_active())                                                               \
            return GPMPI_REAL(name) arguments;                                                     \
        const gpmpi_status status = gpmpi_coll_begin_idup(comm, &idup);                            \
        if (status != GPMPI_OK)                                                                    \
            return gpmpi_error_raise(comm, "MPI_" #name, status);                                  \
        gpmpi_comm_id_begin_idup(comm);                                                            \
        const int code = GPMPI_REAL(name) arguments;                                               \
        gpmpi_comm_id_end_idup();                                                                  \
        gpmpi_coll_end_idup(&idup, code == MPI_SUCCESS);                                           \
        return code;                                                                               \
    }

IDUP(Comm_idup, (MPI_Comm comm, MPI_Comm *made, MPI_Request *request), (comm, made, request))
#if GPMPI_HAVE_MPI4_CALLS
IDUP(Comm_idup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *made, MPI_Request *request),
     (comm, info, made, request))
#endif

CONSTRUCTOR_OF(DUPLICATE, Comm_dup, comm, MPI_INFO_NULL, (MPI_Comm comm, MPI_Comm *made),
               (comm, made))
CONSTRUCTOR_OF(DUPLICATE, Comm_dup_with_info, comm, info,
               (MPI_Comm comm, MPI_Info info, MPI_Comm *made), (comm, info, made))
CONSTRUCTOR(Comm_create, comm, MPI_INFO_NULL, (MPI_Comm comm, MPI_Group group, MPI_Comm *made),
            (comm, group, made))
CONSTRUCTOR_OF(MEMBERS, Comm_create_group, comm, MPI_INFO_NULL,
               (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made), (comm, group, tag, made))
CONSTRUCTOR(Comm_split, comm, MPI_INFO_NULL, (MPI_Comm comm, int color, int key, MPI_Comm *made),
            (comm, color, key, made))
CONSTRUCTOR(Comm_split_type, comm, MPI_INFO_NULL,
            (MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *made),
            (comm, type, key, info, made))
CONSTRUCTOR_OF(MEMBERS, Intercomm_merge, comm, MPI_INFO_NULL,
               (MPI_Comm comm, int high, MPI_Comm *made), (comm, high, made))
CONSTRUCTOR(Cart_create, comm, MPI_INFO_NULL,
            (MPI_Comm comm, int ndims, const int dims[], const int periods[], int reorder,
             MPI_Comm *made),
            (comm, ndims, dims, periods, reorder, made))
CONSTRUCTOR(Cart_sub, comm, MPI_INFO_NULL, (MPI_Comm comm, const int remain[], MPI_Comm *made),
            (comm, remain, made))
CONSTRUCTOR(Graph_create, comm, MPI_INFO_NULL,
            (MPI_Comm comm, int nodes, const int index[], const int edges[], int reorder,
             MPI_Comm *made),
            (comm, nodes, index, edges, reorder, made))
CONSTRUCTOR(Dist_graph_create, comm, MPI_INFO_NULL,
            (MPI_Comm comm, int n, const int sources[], const int degrees[], const int targets[],
             const int weights[], MPI_Info info, int reorder, MPI_Comm *made),
            (comm, n, sources, degrees, targets, weights, info, reorder, made))
CONSTRUCTOR(Dist_graph_create_adjacent, comm, MPI_INFO_NULL,
            (MPI_Comm comm, int indegree, const int sources[], const int source_weights[],
             int outdegree, const int targets[], const int target_weights[], MPI_Info info,
             int reorder, MPI_Comm *made),
            (comm, indegree, sources, source_weights, outdegree, targets, target_weights, info,
             reorder, made))
#if GPMPI_HAVE_MPI4_CALLS
CONSTRUCTOR_OF(MEMBERS, Comm_create_from_group, MPI_COMM_NULL, MPI_INFO_NULL,
               (MPI_Group group, const char *tag, MPI_Info info, MPI_Errhandler handler,
                MPI_Comm *made),
               (group, tag, info, handler, made))
#endif
