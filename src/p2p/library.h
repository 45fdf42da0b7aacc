/* The MPI library's own point-to-point calls, on one side of a gpmpi_p2p_call. Each returns the
 * library's code. */
#ifndef GPMPI_P2P_LIBRARY_H
#define GPMPI_P2P_LIBRARY_H

#include "p2p/message.h"

/* MPI_Isend or one of its other modes; with `persistent`, MPI_Send_init likewise. */
int gpmpi_library_send(const gpmpi_p2p_side *side, gpmpi_send_mode mode, bool persistent,
                       MPI_Comm comm, MPI_Request *request);

/* MPI_Irecv, or with `persistent` MPI_Recv_init. */
int gpmpi_library_post_receive(const gpmpi_p2p_side *side, bool persistent, MPI_Comm comm,
                               MPI_Request *request);

int gpmpi_library_receive(const gpmpi_p2p_side *side, MPI_Comm comm, MPI_Status *status);

/* MPI_Sendrecv on the call's two sides, even if the call is MPI_Sendrecv_replace. */
int gpmpi_library_sendrecv(const gpmpi_p2p_call *call);

typedef enum gpmpi_probe_result {
    GPMPI_PROBE_NONE,
    GPMPI_PROBE_FOUND,
    GPMPI_PROBE_FAILED
} gpmpi_probe_result;

/* MPI_Iprobe. It may fail and still return MPI_SUCCESS: see gpmpi_error_may_hide. */
int gpmpi_library_probe(int peer, int tag, MPI_Comm comm, gpmpi_probe_result *result,
                        MPI_Status *status);

/* A derived type that gpmpi has looked at carries an attribute. MPICH lets go of its global lock to
 * delete one, even from within its network's progress, which another thread then enters too. So if
 * the program frees the type early, a pending call must not hold the last reference to it. The
 * first function says whether that can happen to a side that the library is given as it is. The
 * second then returns another reference, which the caller must free; otherwise MPI_DATATYPE_NULL.
 */
bool gpmpi_library_needs_type_reference(const gpmpi_p2p_side *side);
MPI_Datatype gpmpi_library_type_reference(const gpmpi_p2p_side *side);
void gpmpi_library_free_type_reference(MPI_Datatype reference);

#endif
