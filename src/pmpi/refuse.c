/* Calls for which gpmpi does not handle device memory: one-sided, I/O and partitioned. If the MPI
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

static int refuse_win(const char *call, MPI_Win win, MPI_Request *request)
{
    explain(call);
    if (request)
        *request = MPI_REQUEST_NULL;
    PMPI_Win_call_errhandler(win, MPI_ERR_BUFFER);
    return MPI_ERR_BUFFER;
}

static int refuse_file(const char *call, MPI_File file)
{
    explain(call);
    PMPI_File_call_errhandler(file, MPI_ERR_BUFFER);
    return MPI_ERR_BUFFER;
}

static bool bad_bytes(const void *base, int64_t bytes)
{
    return gpmpi_p2p_unreachable(base, bytes, MPI_BYTE);
}

static bool bad_for(int target, const void *buffer, int64_t count, MPI_Datatype type)
{
    return target != MPI_PROC_NULL && gpmpi_p2p_unreachable(buffer, count, type);
}

/* Making a window is collective, so all ranks fail or none does. */
static bool bad_on_any_rank(const void *base, int64_t bytes, MPI_Comm comm)
{
    const int here = bad_bytes(base, bytes);
    int anywhere = here;
    if (gpmpi_runtime_active() && comm != MPI_COMM_NULL)
        GPMPI_REAL(Allreduce)(&here, &anywhere, 1, MPI_INT, MPI_LOR, comm);
    return anywhere;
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

/* One-sided. `N` is the type of counts. Each operation has a second form, with a request. */
#define TARGET(N) int target, MPI_Aint offset, N target_count, MPI_Datatype target_type
#define TARGET_ARGUMENTS target, offset, target_count, target_type
#define BAD_ORIGIN bad_for(target, origin, count, type)

#define ACCESS(name, request_name, parameters, arguments, is_bad)                                  \
    GUARD(name, (LIST parameters, MPI_Win win), (LIST arguments, win), is_bad,                     \
          refuse_win(call, win, NULL))                                                             \
    GUARD(request_name, (LIST parameters, MPI_Win win, MPI_Request * request),                     \
          (LIST arguments, win, request), is_bad, refuse_win(call, win, request))

#define ONE_SIDED(c, N, Unit)                                                                      \
    GUARD(Win_create##c,                                                                           \
          (void *base, MPI_Aint size, Unit unit, MPI_Info info, MPI_Comm comm, MPI_Win *win),      \
          (base, size, unit, info, comm, win), win &&bad_on_any_rank(base, size, comm),            \
          (*win = MPI_WIN_NULL, refuse_comm(call, comm)))                                          \
    ACCESS(Put##c, Rput##c, (const void *origin, N count, MPI_Datatype type, TARGET(N)),           \
           (origin, count, type, TARGET_ARGUMENTS), BAD_ORIGIN)                                    \
    ACCESS(Get##c, Rget##c, (void *origin, N count, MPI_Datatype type, TARGET(N)),                 \
           (origin, count, type, TARGET_ARGUMENTS), BAD_ORIGIN)                                    \
    ACCESS(Accumulate##c, Raccumulate##c,                                                          \
           (const void *origin, N count, MPI_Datatype type, TARGET(N), MPI_Op op),                 \
           (origin, count, type, TARGET_ARGUMENTS, op), BAD_ORIGIN)                                \
    ACCESS(Get_accumulate##c, Rget_accumulate##c,                                                  \
           (const void *origin, N count, MPI_Datatype type, void *result, N result_count,          \
            MPI_Datatype result_type, TARGET(N), MPI_Op op),                                       \
           (origin, count, type, result, result_count, result_type, TARGET_ARGUMENTS, op),         \
           (op != MPI_NO_OP && BAD_ORIGIN) || bad_for(target, result, result_count, result_type))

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

GUARD(Win_attach, (MPI_Win win, void *base, MPI_Aint size), (win, base, size),
      bad_bytes(base, size), refuse_win(call, win, NULL))
GUARD(Fetch_and_op,
      (const void *origin, void *result, MPI_Datatype type, int target, MPI_Aint offset, MPI_Op op,
       MPI_Win win),
      (origin, result, type, target, offset, op, win),
      (op != MPI_NO_OP && bad_for(target, origin, 1, type)) || bad_for(target, result, 1, type),
      refuse_win(call, win, NULL))
GUARD(Compare_and_swap,
      (const void *origin, const void *compare, void *result, MPI_Datatype type, int target,
       MPI_Aint offset, MPI_Win win),
      (origin, compare, result, type, target, offset, win),
      bad_for(target, origin, 1, type) || bad_for(target, compare, 1, type) ||
          bad_for(target, result, 1, type),
      refuse_win(call, win, NULL))
ONE_SIDED(, int, int)
FILES(, int)

#if MPI_VERSION >= 4
ONE_SIDED(_c, MPI_Count, MPI_Aint)
FILES(_c, MPI_Count)
#endif

#if GPMPI_HAVE_MPI4_CALLS
PARTITIONED(Psend_init, const void)
PARTITIONED(Precv_init, void)
#endif
