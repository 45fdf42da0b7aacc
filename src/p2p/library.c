#include "p2p/library.h"

#include "datatype/layout.h"
#include "runtime/real.h"

/* The widest form of a call that the library has, and a side as its arguments. */
#if MPI_VERSION >= 4
#define WIDE(name) GPMPI_REAL(name##_c)
#define SIDE(side) (side)->buffer, (side)->count, (side)->type, (side)->peer, (side)->tag
#else
#define WIDE(name) GPMPI_REAL(name)
#define SIDE(side) (side)->buffer, (int)(side)->count, (side)->type, (side)->peer, (side)->tag
#endif

int gpmpi_library_send(const gpmpi_p2p_side *side, gpmpi_send_mode mode, bool persistent,
                       MPI_Comm comm, MPI_Request *request)
{
    switch (mode) {
    case GPMPI_SEND_BUFFERED:
        return (persistent ? WIDE(Bsend_init) : WIDE(Ibsend))(SIDE(side), comm, request);
    case GPMPI_SEND_SYNCHRONOUS:
        return (persistent ? WIDE(Ssend_init) : WIDE(Issend))(SIDE(side), comm, request);
    case GPMPI_SEND_READY:
        return (persistent ? WIDE(Rsend_init) : WIDE(Irsend))(SIDE(side), comm, request);
    default:
        return (persistent ? WIDE(Send_init) : WIDE(Isend))(SIDE(side), comm, request);
    }
}

int gpmpi_library_post_receive(const gpmpi_p2p_side *side, bool persistent, MPI_Comm comm,
                               MPI_Request *request)
{
    return (persistent ? WIDE(Recv_init) : WIDE(Irecv))(SIDE(side), comm, request);
}

int gpmpi_library_receive(const gpmpi_p2p_side *side, MPI_Comm comm, MPI_Status *status)
{
    return WIDE(Recv)(SIDE(side), comm, status);
}

/* A call that fails leaves its flag alone. */
int gpmpi_library_probe(int peer, int tag, MPI_Comm comm, gpmpi_probe_result *result,
                        MPI_Status *status)
{
    int found = -1;
    const int code = GPMPI_REAL(Iprobe)(peer, tag, comm, &found, status);
    *result = code != MPI_SUCCESS || found < 0 ? GPMPI_PROBE_FAILED
              : found                          ? GPMPI_PROBE_FOUND
                                               : GPMPI_PROBE_NONE;
    return code;
}

int gpmpi_library_sendrecv(const gpmpi_p2p_call *call)
{
    return WIDE(Sendrecv)(SIDE(&call->send), SIDE(&call->recv), call->comm, call->status);
}

bool gpmpi_library_needs_type_reference(const gpmpi_p2p_side *side)
{
    int level = MPI_THREAD_SINGLE;
    if (side->count == 0 || side->peer == MPI_PROC_NULL || gpmpi_layout_predefined(side->type))
        return false;
    if (GPMPI_MAY_BE_MPICH)
        PMPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
}

MPI_Datatype gpmpi_library_type_reference(const gpmpi_p2p_side *side)
{
    MPI_Datatype reference = MPI_DATATYPE_NULL;
    return gpmpi_library_needs_type_reference(side) &&
                   PMPI_Type_contiguous(1, side->type, &reference) == MPI_SUCCESS
               ? reference
               : MPI_DATATYPE_NULL;
}

void gpmpi_library_free_type_reference(MPI_Datatype reference)
{
    if (reference != MPI_DATATYPE_NULL)
        PMPI_Type_free(&reference);
}
