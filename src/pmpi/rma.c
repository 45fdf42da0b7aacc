/* The entry points of one-sided communication. */
#include "rma/rma.h"

#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"

#define LIST(...) __VA_ARGS__

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists. */

/* Defines MPI_name. It describes its arguments in a `Call` with the initialisers `fields`, and
 * gives that to `serve`. `issued` are the library's arguments, in terms of `call`. */
#define DESCRIBED(Call, serve, function, parameters, arguments, issued, fields)                    \
    static int issue_##function(const Call *call)                                                  \
    {                                                                                              \
        return GPMPI_REAL(function) issued;                                                        \
    }                                                                                              \
    GPMPI_ENTRY(function, parameters, arguments)                                                   \
    {                                                                                              \
        Call call = {.name = "MPI_" #function, .issue = issue_##function, LIST fields};            \
        return serve(&call);                                                                       \
    }

#define OPERATION(function, parameters, arguments, issued, fields)                                 \
    DESCRIBED(gpmpi_rma_call, gpmpi_rma_run, function, (LIST parameters, MPI_Win win),             \
              (LIST arguments, win), (LIST issued, call->win), (LIST fields, .win = win))

/* An operation, and its form with a request. */
#define OPERATIONS(function, request_function, parameters, arguments, issued, fields)              \
    OPERATION(function, parameters, arguments, issued, fields)                                     \
    DESCRIBED(gpmpi_rma_call, gpmpi_rma_run, request_function,                                     \
              (LIST parameters, MPI_Win win, MPI_Request * request),                               \
              (LIST arguments, win, request), (LIST issued, call->win, call->request),             \
              (LIST fields, .win = win, .has_request = true, .request = request))

/* `N` is the type of counts. _P gives parameters, _A arguments, _I issued arguments and _F fields.
 */
#define TARGET_P(N) int target, MPI_Aint offset, N target_count, MPI_Datatype target_type
#define TARGET_A target, offset, target_count, target_type
#define TARGET_I(N) call->target, call->offset, (N)call->target_count, call->target_type
#define TARGET_F(count, type)                                                                      \
    .target = target, .offset = offset, .target_count = count, .target_type = type
#define ADDRESS_I(role) call->buffer[GPMPI_RMA_##role].address
#define BUFFER_I(role, N)                                                                          \
    ADDRESS_I(role), (N)call->buffer[GPMPI_RMA_##role].count, call->buffer[GPMPI_RMA_##role].type
#define BUFFER_F(role, address, count, type)                                                       \
    .buffer[GPMPI_RMA_##role] = {(void *)address, count, type}

/* MPI_NO_OP ignores the origin's buffer. */
#define ORIGIN_F(count, type) BUFFER_F(ORIGIN, origin, op == MPI_NO_OP ? 0 : count, type)

#define SIZED(c, N, Unit)                                                                          \
    DESCRIBED(gpmpi_rma_creation, create, Win_create##c,                                           \
              (void *base, MPI_Aint size, Unit unit, MPI_Info info, MPI_Comm comm, MPI_Win *win),  \
              (base, size, unit, info, comm, win),                                                 \
              (call->base, call->size, (Unit)call->unit, call->info, call->comm, call->win),       \
              (.base = base, .size = size, .unit = unit, .info = info, .comm = comm, .win = win))  \
    OPERATIONS(Put##c, Rput##c, (const void *origin, N count, MPI_Datatype type, TARGET_P(N)),     \
               (origin, count, type, TARGET_A), (BUFFER_I(ORIGIN, N), TARGET_I(N)),                \
               (.kind = GPMPI_PUT, .op = MPI_REPLACE, BUFFER_F(ORIGIN, origin, count, type),       \
                TARGET_F(target_count, target_type)))                                              \
    OPERATIONS(Get##c, Rget##c, (void *origin, N count, MPI_Datatype type, TARGET_P(N)),           \
               (origin, count, type, TARGET_A), (BUFFER_I(RESULT, N), TARGET_I(N)),                \
               (.kind = GPMPI_GET, .op = MPI_REPLACE, .has_result = true,                          \
                BUFFER_F(RESULT, origin, count, type), TARGET_F(target_count, target_type)))       \
    OPERATIONS(Accumulate##c, Raccumulate##c,                                                      \
               (const void *origin, N count, MPI_Datatype type, TARGET_P(N), MPI_Op op),           \
               (origin, count, type, TARGET_A, op), (BUFFER_I(ORIGIN, N), TARGET_I(N), call->op),  \
               (.kind = GPMPI_ACCUMULATE, .op = op, ORIGIN_F(count, type),                         \
                TARGET_F(target_count, target_type)))                                              \
    OPERATIONS(Get_accumulate##c, Rget_accumulate##c,                                              \
               (const void *origin, N count, MPI_Datatype type, void *result, N result_count,      \
                MPI_Datatype result_type, TARGET_P(N), MPI_Op op),                                 \
               (origin, count, type, result, result_count, result_type, TARGET_A, op),             \
               (BUFFER_I(ORIGIN, N), BUFFER_I(RESULT, N), TARGET_I(N), call->op),                  \
               (.kind = GPMPI_ACCUMULATE, .op = op, .has_result = true, ORIGIN_F(count, type),     \
                BUFFER_F(RESULT, result, result_count, result_type),                               \
                TARGET_F(target_count, target_type)))

#define SYNC(function, kind, parameters, arguments, issued, fields)                                \
    DESCRIBED(gpmpi_rma_sync, synchronise, function, parameters, arguments, issued,                \
              (.step = GPMPI_RMA_##kind, .win = win, LIST fields))
#define SYNC_ALL(function, kind)                                                                   \
    SYNC(function, kind, (MPI_Win win), (win), (call->win), (.rank = GPMPI_RMA_ALL))
#define SYNC_RANK(function, kind)                                                                  \
    SYNC(function, kind, (int rank, MPI_Win win), (rank, win), (call->rank, call->win),            \
         (.rank = rank))
#define SYNC_GROUP(function, kind)                                                                 \
    SYNC(function, kind, (MPI_Group group, int assertion, MPI_Win win), (group, assertion, win),   \
         (call->group, call->assertion, call->win), (.group = group, .assertion = assertion))
/* NOLINTEND(bugprone-macro-parentheses) */

/* These two may synchronise ranks, like the calls of pmpi/synchronise.c. */
static int create(gpmpi_rma_creation *creation)
{
    gpmpi_p2p_notice_cuda();
    return gpmpi_request_reaped(gpmpi_rma_create(creation));
}

static int synchronise(const gpmpi_rma_sync *sync)
{
    gpmpi_p2p_notice_cuda();
    return gpmpi_request_reaped(gpmpi_rma_synchronise(sync));
}

SIZED(, int, int)
#if MPI_VERSION >= 4
SIZED(_c, MPI_Count, MPI_Aint)
#endif

OPERATION(Fetch_and_op,
          (const void *origin, void *result, MPI_Datatype type, int target, MPI_Aint offset,
           MPI_Op op),
          (origin, result, type, target, offset, op),
          (ADDRESS_I(ORIGIN), ADDRESS_I(RESULT), call->target_type, call->target, call->offset,
           call->op),
          (.kind = GPMPI_ACCUMULATE, .op = op, .has_result = true, ORIGIN_F(1, type),
           BUFFER_F(RESULT, result, 1, type), TARGET_F(1, type)))
OPERATION(Compare_and_swap,
          (const void *origin, const void *compare, void *result, MPI_Datatype type, int target,
           MPI_Aint offset),
          (origin, compare, result, type, target, offset),
          (ADDRESS_I(ORIGIN), ADDRESS_I(COMPARE), ADDRESS_I(RESULT), call->target_type,
           call->target, call->offset),
          (.kind = GPMPI_ACCUMULATE, .op = MPI_REPLACE, .has_result = true,
           BUFFER_F(ORIGIN, origin, 1, type), BUFFER_F(COMPARE, compare, 1, type),
           BUFFER_F(RESULT, result, 1, type), TARGET_F(1, type)))

DESCRIBED(gpmpi_rma_creation, create, Win_create_dynamic,
          (MPI_Info info, MPI_Comm comm, MPI_Win *win), (info, comm, win),
          (call->info, call->comm, call->win),
          (.dynamic = true, .unit = 1, .info = info, .comm = comm, .win = win))

SYNC(Win_fence, FENCE, (int assertion, MPI_Win win), (assertion, win), (call->assertion, call->win),
     (.rank = GPMPI_RMA_ALL, .assertion = assertion))
SYNC_GROUP(Win_post, POST)
SYNC_GROUP(Win_start, START)
SYNC_ALL(Win_complete, COMPLETE)
SYNC_ALL(Win_wait, WAIT)
SYNC(Win_test, WAIT, (MPI_Win win, int *flag), (win, flag), (call->win, call->flag),
     (.tests = true, .flag = flag))
SYNC(Win_lock, LOCK, (int type, int rank, int assertion, MPI_Win win), (type, rank, assertion, win),
     (call->lock_type, call->rank, call->assertion, call->win),
     (.lock_type = type, .rank = rank, .assertion = assertion))
SYNC(Win_lock_all, LOCK, (int assertion, MPI_Win win), (assertion, win),
     (call->assertion, call->win),
     (.lock_type = MPI_LOCK_SHARED, .rank = GPMPI_RMA_ALL, .assertion = assertion))
SYNC_RANK(Win_unlock, UNLOCK)
SYNC_ALL(Win_unlock_all, UNLOCK)
SYNC_RANK(Win_flush, FLUSH)
SYNC_RANK(Win_flush_local, FLUSH)
SYNC_ALL(Win_flush_all, FLUSH)
SYNC_ALL(Win_flush_local_all, FLUSH)
SYNC_ALL(Win_sync, SYNC)

GPMPI_ENTRY(Win_free, (MPI_Win * win), (win))
{
    gpmpi_p2p_notice_cuda();
    return gpmpi_request_reaped(gpmpi_rma_free(win));
}

GPMPI_ENTRY(Win_attach, (MPI_Win win, void *base, MPI_Aint size), (win, base, size))
{
    return gpmpi_rma_attach(win, base, size);
}

GPMPI_ENTRY(Win_detach, (MPI_Win win, const void *base), (win, base))
{
    return gpmpi_rma_detach(win, base);
}

GPMPI_ENTRY(Win_get_attr, (MPI_Win win, int key, void *value, int *found), (win, key, value, found))
{
    return gpmpi_rma_get_attribute(win, key, value, found);
}
