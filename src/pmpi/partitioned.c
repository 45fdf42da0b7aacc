/* The entry points of partitioned communication. */
#include "config.h"

#include "p2p/partitioned.h"

#include "pmpi/entry.h"
#include "request/request.h"

#if GPMPI_HAVE_MPI4_CALLS
/* NOLINTBEGIN(bugprone-macro-parentheses): an argument is a type. */
#define INIT(function, id, Buffer)                                                                 \
    static int issue_##function(const gpmpi_partitioned_call *call)                                \
    {                                                                                              \
        const gpmpi_p2p_side *side = &call->side;                                                  \
        return GPMPI_REAL(function)(side->buffer, call->partitions, side->count, side->type,       \
                                    side->peer, side->tag, call->comm, call->info, call->request); \
    }                                                                                              \
    GPMPI_ENTRY(function,                                                                          \
                (Buffer * buffer, int partitions, MPI_Count count, MPI_Datatype type, int peer,    \
                 int tag, MPI_Comm comm, MPI_Info info, MPI_Request *request),                     \
                (buffer, partitions, count, type, peer, tag, comm, info, request))                 \
    {                                                                                              \
        const gpmpi_p2p_side side = {(void *)buffer, count, type, peer, tag};                      \
        return gpmpi_partitioned_init(&(gpmpi_partitioned_call){                                   \
            "MPI_" #function, issue_##function, id, side, partitions, comm, info, request});       \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

INIT(Psend_init, GPMPI_PSEND, const void)
INIT(Precv_init, GPMPI_PRECV, void)

static int issue_one(const gpmpi_ready_call *call, MPI_Request request)
{
    return GPMPI_REAL(Pready)(call->first, request);
}

static int issue_range(const gpmpi_ready_call *call, MPI_Request request)
{
    return GPMPI_REAL(Pready_range)(call->first, call->last, request);
}

static int issue_list(const gpmpi_ready_call *call, MPI_Request request)
{
    return GPMPI_REAL(Pready_list)(call->last + 1, call->list, request);
}

GPMPI_ENTRY(Pready, (int partition, MPI_Request request), (partition, request))
{
    const gpmpi_ready_call call = {"MPI_Pready", issue_one, NULL, partition, partition};
    return gpmpi_partitioned_ready(&call, request);
}

GPMPI_ENTRY(Pready_range, (int first, int last, MPI_Request request), (first, last, request))
{
    const gpmpi_ready_call call = {"MPI_Pready_range", issue_range, NULL, first, last};
    return gpmpi_partitioned_ready(&call, request);
}

GPMPI_ENTRY(Pready_list, (int length, GPMPI_CONST_PREADY_LIST int list[], MPI_Request request),
            (length, list, request))
{
    if (length < 0 || (length > 0 && !list)) /* the library will reject it */
        return GPMPI_REAL(Pready_list)(length, list, request);
    const gpmpi_ready_call call = {"MPI_Pready_list", issue_list, (int *)list, 0, length - 1};
    return gpmpi_partitioned_ready(&call, request);
}

GPMPI_ENTRY(Parrived, (MPI_Request request, int partition, int *flag), (request, partition, flag))
{
    gpmpi_p2p_notice_cuda();
    int code = GPMPI_REAL(Parrived)(request, partition, flag);
    if (code == MPI_SUCCESS && flag && *flag)
        code = gpmpi_partitioned_deliver(request, partition, flag);
    return gpmpi_request_reaped(code);
}
#endif
