/* The blocking constructors of intracommunicators. They are collective and may block anyway, so
 * gpmpi uses them to set up the new communicator's shared memory. */
#include "coll/dispatch.h"
#include "pmpi/entry.h"
#include "runtime/comm.h"
#include "runtime/error.h"
#include "runtime/runtime.h"

/* `parent` is MPI_COMM_NULL for a communicator that is made from a session's group. */
static int adopt(int code, const char *call, MPI_Comm parent, MPI_Info info, const MPI_Comm *made)
{
    if (code != MPI_SUCCESS || !gpmpi_runtime_active())
        return code;
    const bool outside = parent == MPI_COMM_NULL || gpmpi_comm_is_outside(parent);
    return gpmpi_error_raise(parent, call, gpmpi_coll_adopt(*made, outside, info));
}

#define CONSTRUCTOR(name, parent, info, parameters, arguments)                                     \
    GPMPI_ENTRY(name, parameters, arguments)                                                       \
    {                                                                                              \
        return adopt(GPMPI_REAL(name) arguments, "MPI_" #name, parent, info, made);                \
    }

CONSTRUCTOR(Comm_dup, comm, MPI_INFO_NULL, (MPI_Comm comm, MPI_Comm *made), (comm, made))
CONSTRUCTOR(Comm_dup_with_info, comm, info, (MPI_Comm comm, MPI_Info info, MPI_Comm *made),
            (comm, info, made))
CONSTRUCTOR(Comm_create, comm, MPI_INFO_NULL, (MPI_Comm comm, MPI_Group group, MPI_Comm *made),
            (comm, group, made))
CONSTRUCTOR(Comm_create_group, comm, MPI_INFO_NULL,
            (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made), (comm, group, tag, made))
CONSTRUCTOR(Comm_split, comm, MPI_INFO_NULL, (MPI_Comm comm, int color, int key, MPI_Comm *made),
            (comm, color, key, made))
CONSTRUCTOR(Comm_split_type, comm, MPI_INFO_NULL,
            (MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *made),
            (comm, type, key, info, made))
CONSTRUCTOR(Intercomm_merge, comm, MPI_INFO_NULL, (MPI_Comm comm, int high, MPI_Comm *made),
            (comm, high, made))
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
CONSTRUCTOR(Comm_create_from_group, MPI_COMM_NULL, MPI_INFO_NULL,
            (MPI_Group group, const char *tag, MPI_Info info, MPI_Errhandler handler,
             MPI_Comm *made),
            (group, tag, info, handler, made))
#endif
