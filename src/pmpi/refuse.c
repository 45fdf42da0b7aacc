/* Calls for which gpmpi does not handle device memory: I/O and partitioned. If the MPI
 * library would crash on the buffer, they fail with MPI_ERR_BUFFER instead. */
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"
#include "runtime/runtime.h"
#include "util/log.h"

static void explain(const char *call)
{
    GPMPI_ERROR("%s: neither gpmpi nor this MPI library takes device memory in this call; "
                "use host or managed memory",
                call);
}

static int refuse_comm(const char *call, MPI_Comm comm)
{
    explain(call);
    if (comm != MPI_COMM_NULL)
        PMPI_Comm_call_errhandler(comm, MPI_ERR_BUFFER);
    return MPI_ERR_BUFFER;
}

static int refuse_file(const char *call, MPI_File file)
{
    explain(call);
    PMPI_File_call_errhandler(file, MPI_ERR_BUFFER);
    return MPI_ERR_BUFFER;
}

static bool bad_for(int target, const void *buffer, int64_t count, MPI_Datatype type)
{
    return target != MPI_PROC_NULL && gpmpi_p2p_unreachable(buffer, count, type);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists. */
/* `refusal` may use `call`, the function's name. */
#define GUARD(name, parameters, arguments, is_bad, refusal)                                        \
    GPMPI_ENTRY(name, parameters, arguments)                                                       \
    {                                                                                              \
        const char *call = "MPI_" #name;                                                           \
        return (is_bad) ? (refusal) : gpmpi_request_reaped(GPMPI_REAL(name) arguments);            \
    }

#define LIST(...) __VA_ARGS__

/* I/O. Errors on files return by default, and many programs carry on after one. So gpmpi still
 * makes the call, with a count of 0. Then the other ranks of a collective are not left waiting, and
 * the program gets a request that it can complete. */
#define FILE_CALL(name, parameters, arguments)                                                     \
    GPMPI_ENTRY(name, parameters, arguments)                                                       \
    {                                                                                              \
        const bool refused = gpmpi_p2p_unreachable(buffer, count, type);                           \
        count = refused ? 0 : count;                                                               \
        const int code = gpmpi_request_reaped(GPMPI_REAL(name) arguments);                         \
        return refused && code == MPI_SUCCESS ? refuse_file("MPI_" #name, file) : code;            \
    }

/* Defines a read and a write function. `before` and `after` surround "read" or "write" in their
 * names. `place` is their first parameters, and `last` their final one. */
#define FILE_PAIR(before, after, N, place, place_arguments, last, last_argument)                   \
    FILE_CALL(File_##before##read##after,                                                          \
              (LIST place, void *buffer, N count, MPI_Datatype type LIST last),                    \
              (LIST place_arguments, buffer, count, type LIST last_argument))                      \
    FILE_CALL(File_##before##write##after,                                                         \
              (LIST place, const void *buffer, N count, MPI_Datatype type LIST last),              \
              (LIST place_arguments, buffer, count, type LIST last_argument))
#define FILE_HERE(before, after, N, last)                                                          \
    FILE_PAIR_OF(before, after, N, (MPI_File file), (file), last)
#define FILE_AT(before, after, N, last)                                                            \
    FILE_PAIR_OF(before, after, N, (MPI_File file, MPI_Offset offset), (file, offset), last)
#define FILE_PAIR_OF(before, after, N, place, place_arguments, last)                               \
    FILE_PAIR(before, after, N, place, place_arguments, last##_PARAMETER, last##_ARGUMENT)
#define STATUS_PARAMETER (, MPI_Status * status)
#define STATUS_ARGUMENT (, status)
#define REQUEST_PARAMETER (, MPI_Request * request)
#define REQUEST_ARGUMENT (, request)
#define SPLIT_PARAMETER ()
#define SPLIT_ARGUMENT ()

#define FILES(c, N)                                                                                \
    FILE_HERE(, c, N, STATUS)                                                                      \
    FILE_HERE(, _all##c, N, STATUS)                                                                \
    FILE_HERE(, _shared##c, N, STATUS)                                                             \
    FILE_HERE(, _ordered##c, N, STATUS)                                                            \
    FILE_HERE(i, c, N, REQUEST)                                                                    \
    FILE_HERE(i, _all##c, N, REQUEST)                                                              \
    FILE_HERE(i, _shared##c, N, REQUEST)                                                           \
    FILE_HERE(, _all_begin##c, N, SPLIT)                                                           \
    FILE_HERE(, _ordered_begin##c, N, SPLIT)                                                       \
    FILE_AT(, _at##c, N, STATUS)                                                                   \
    FILE_AT(, _at_all##c, N, STATUS)                                                               \
    FILE_AT(i, _at##c, N, REQUEST)                                                                 \
    FILE_AT(i, _at_all##c, N, REQUEST)                                                             \
    FILE_AT(, _at_all_begin##c, N, SPLIT)

#define PARTITIONED(name, Buffer)                                                                  \
    GUARD(name,                                                                                    \
          (Buffer * buffer, int partitions, MPI_Count count, MPI_Datatype type, int peer, int tag, \
           MPI_Comm comm, MPI_Info info, MPI_Request *request),                                    \
          (buffer, partitions, count, type, peer, tag, comm, info, request),                       \
          request &&partitions > 0 && bad_for(peer, buffer, count, type),                          \
          (*request = MPI_REQUEST_NULL, refuse_comm(call, comm)))
/* NOLINTEND(bugprone-macro-parentheses) */

FILES(, int)

#if MPI_VERSION >= 4
FILES(_c, MPI_Count)
#endif

#if GPMPI_HAVE_MPI4_CALLS
PARTITIONED(Psend_init, const void)
PARTITIONED(Precv_init, void)
#endif
