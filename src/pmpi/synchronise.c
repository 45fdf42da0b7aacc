/* Calls that gpmpi leaves to the MPI library, but that may synchronise a rank with others. After
 * one, the program may know that a receive which it has freed is complete, and a peer may know that
 * this rank has started CUDA. Before one, the peer may be waiting for a deferred post. */
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

#define SYNCHRONISES(name, parameters, arguments) SYNCHRONISES_IN(MPI_, name, parameters, arguments)

#define SYNCHRONISES_IN(prefix, name, parameters, arguments)                                       \
    GPMPI_ENTRY_IN(prefix, name, parameters, arguments)                                            \
    {                                                                                              \
        gpmpi_p2p_notice_cuda();                                                                   \
        return gpmpi_request_reaped(GPMPI_REAL_IN(prefix, name) arguments);                        \
    }

/* This one only flushes. Finishing a freed receive may wait for the application's GPU work, which a
 * nonblocking call must not. */
GPMPI_ENTRY(Ibarrier, (MPI_Comm comm, MPI_Request *request), (comm, request))
{
    return GPMPI_REAL(Ibarrier)(comm, request);
}

SYNCHRONISES(Barrier, (MPI_Comm comm), (comm))
SYNCHRONISES(Intercomm_create,
             (MPI_Comm local, int leader, MPI_Comm peer, int remote_leader, int tag,
              MPI_Comm *made),
             (local, leader, peer, remote_leader, tag, made))
SYNCHRONISES(Comm_set_info, (MPI_Comm comm, MPI_Info info), (comm, info))
#if GPMPI_HAVE_MPI4_CALLS
SYNCHRONISES(Intercomm_create_from_groups,
             (MPI_Group local, int leader, MPI_Group remote, int remote_leader, const char *tag,
              MPI_Info info, MPI_Errhandler handler, MPI_Comm *made),
             (local, leader, remote, remote_leader, tag, info, handler, made))
SYNCHRONISES(Barrier_init, (MPI_Comm comm, MPI_Info info, MPI_Request *request),
             (comm, info, request))
#endif
#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
SYNCHRONISES(Buffer_flush, (void), ())
SYNCHRONISES(Comm_flush_buffer, (MPI_Comm comm), (comm))
SYNCHRONISES(Session_flush_buffer, (MPI_Session session), (session))
#endif
#ifdef MPIX_ERR_PROC_FAILED /* the extension for fault tolerance */
SYNCHRONISES_IN(MPIX_, Comm_agree, (MPI_Comm comm, int *flag), (comm, flag))
SYNCHRONISES_IN(MPIX_, Comm_shrink, (MPI_Comm comm, MPI_Comm *made), (comm, made))
#endif

SYNCHRONISES(Comm_accept,
             (const char *port, MPI_Info info, int root, MPI_Comm comm, MPI_Comm *made),
             (port, info, root, comm, made))
SYNCHRONISES(Comm_connect,
             (const char *port, MPI_Info info, int root, MPI_Comm comm, MPI_Comm *made),
             (port, info, root, comm, made))
SYNCHRONISES(Comm_join, (int socket, MPI_Comm *made), (socket, made))
SYNCHRONISES(Comm_spawn,
             (const char *command, char *arguments[], int ranks, MPI_Info info, int root,
              MPI_Comm comm, MPI_Comm *made, int codes[]),
             (command, arguments, ranks, info, root, comm, made, codes))
SYNCHRONISES(Comm_spawn_multiple,
             (int count, char *commands[], char **arguments[], const int ranks[],
              const MPI_Info infos[], int root, MPI_Comm comm, MPI_Comm *made, int codes[]),
             (count, commands, arguments, ranks, infos, root, comm, made, codes))
SYNCHRONISES(Lookup_name, (const char *service, MPI_Info info, char *port), (service, info, port))

SYNCHRONISES(Win_allocate,
             (MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win),
             (size, unit, info, comm, base, win))
SYNCHRONISES(Win_allocate_shared,
             (MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win),
             (size, unit, info, comm, base, win))
#if MPI_VERSION >= 4
SYNCHRONISES(Win_allocate_c,
             (MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win),
             (size, unit, info, comm, base, win))
SYNCHRONISES(Win_allocate_shared_c,
             (MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win),
             (size, unit, info, comm, base, win))
#endif
SYNCHRONISES(Win_set_info, (MPI_Win win, MPI_Info info), (win, info))

SYNCHRONISES(File_delete, (const char *name, MPI_Info info), (name, info))
SYNCHRONISES(File_preallocate, (MPI_File file, MPI_Offset size), (file, size))
SYNCHRONISES(File_set_info, (MPI_File file, MPI_Info info), (file, info))
SYNCHRONISES(File_set_atomicity, (MPI_File file, int flag), (file, flag))
SYNCHRONISES(File_seek_shared, (MPI_File file, MPI_Offset offset, int whence),
             (file, offset, whence))
SYNCHRONISES(File_get_position_shared, (MPI_File file, MPI_Offset *offset), (file, offset))
SYNCHRONISES(File_sync, (MPI_File file), (file))
SYNCHRONISES(File_set_size, (MPI_File file, MPI_Offset size), (file, size))
SYNCHRONISES(File_get_size, (MPI_File file, MPI_Offset *size), (file, size))
