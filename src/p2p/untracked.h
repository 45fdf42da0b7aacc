/* Receives that the MPI library makes on host memory as it would without gpmpi. All that gpmpi
 * needs from them is to hear of the empty messages that they match (p2p/pair.h), and to keep
 * placeholders away from those that it could not handle. */
#ifndef GPMPI_P2P_UNTRACKED_H
#define GPMPI_P2P_UNTRACKED_H

#include "p2p/engine.h"

/* Counts a receive or matched probe with this tag in the mailbox, so that no placeholder that it
 * could match is sent. Returns the count, to be passed to gpmpi_untracked_end; or NULL, with
 * nothing counted, if the process tracks its receives. */
_Atomic uint32_t *gpmpi_untracked_begin(const gpmpi_comm *comm, int tag);
void gpmpi_untracked_end(_Atomic uint32_t *count);

/* After a blocking receive or matched probe that no posted receive comes before: returns the record
 * if `status` is that of a placeholder, and NULL otherwise. */
gpmpi_record *gpmpi_untracked_claim(const gpmpi_comm *comm, const MPI_Status *status);

/* After an MPI_Irecv has succeeded, and before gpmpi_untracked_end: accounts for its message, if
 * that is empty. */
void gpmpi_untracked_note(const gpmpi_comm *comm, const MPI_Status *status);

/* Makes an MPI_Irecv. Its request takes over `count`. */
int gpmpi_untracked_post(const gpmpi_p2p_call *call, gpmpi_comm *comm, _Atomic uint32_t *count);

/* The same for one that the library has already. Returns false, with nothing done, if there is no
 * memory. */
bool gpmpi_untracked_wrap(MPI_Request handle, gpmpi_comm *comm, _Atomic uint32_t *count);

#endif
