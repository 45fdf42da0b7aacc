/* Calls that gpmpi leaves to the MPI library, but that may synchronise a rank with others. After
 * one, the program may know that a receive which it has freed is complete, and a peer may know that
 * this rank has started CUDA. */
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"

#define SYNCHRONISES(name, parameters, arguments)                                                  \
    GPMPI_ENTRY(name, parameters, arguments)                                                       \
    {                                                                                              \
        gpmpi_p2p_notice_cuda();                                                                   \
        return gpmpi_request_reaped(GPMPI_REAL(name) arguments);                                   \
    }

SYNCHRONISES(Barrier, (MPI_Comm comm), (comm))
SYNCHRONISES(Intercomm_create,
             (MPI_Comm local, int leader, MPI_Comm peer, int remote_leader, int tag,
              MPI_Comm *made),
             (local, leader, peer, remote_leader, tag, made))

SYNCHRONISES(Win_allocate,
             (MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win),
             (size, unit, info, comm, base, win))
SYNCHRONISES(Win_allocate_shared,
             (MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win),
             (size, unit, info, comm, base, win))

SYNCHRONISES(File_open, (MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *file),
             (comm, name, mode, info, file))
SYNCHRONISES(File_close, (MPI_File * file), (file))
SYNCHRONISES(File_sync, (MPI_File file), (file))
SYNCHRONISES(File_set_size, (MPI_File file, MPI_Offset size), (file, size))
SYNCHRONISES(File_get_size, (MPI_File file, MPI_Offset *size), (file, size))
SYNCHRONISES(File_set_view,
             (MPI_File file, MPI_Offset offset, MPI_Datatype element, MPI_Datatype type,
              const char *representation, MPI_Info info),
             (file, offset, element, type, representation, info))
SYNCHRONISES(File_read_all_end, (MPI_File file, void *buffer, MPI_Status *status),
             (file, buffer, status))
SYNCHRONISES(File_read_at_all_end, (MPI_File file, void *buffer, MPI_Status *status),
             (file, buffer, status))
SYNCHRONISES(File_read_ordered_end, (MPI_File file, void *buffer, MPI_Status *status),
             (file, buffer, status))
