/* Sends, receives, and other calls that bring news of them. Each macro defines one shape of call:
 * its entry point, and how the backend makes the same call on other buffers. `N` is the type of its
 * counts. */
#include "datatype/block.h"
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"
#include "runtime/runtime.h"

static inline bool may_be_device(const void *buffer, int64_t count, MPI_Datatype type)
{
    return gpmpi_runtime_active() && gpmpi_block_may_be_device(buffer, count, type);
}

/* Any message may tell the program that a receive which it has freed is complete. */
static inline int reaped(int code)
{
    gpmpi_request_reap();
    return code;
}

static int peer_of(const MPI_Message *message)
{
    const bool empty = !message || *message == MPI_MESSAGE_NO_PROC || *message == MPI_MESSAGE_NULL;
    return empty ? MPI_PROC_NULL : MPI_ANY_SOURCE;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */
#define SIDE(side, N) (side).buffer, (N)(side).count, (side).type, (side).peer, (side).tag
#define RUN(call, ...)                                                                             \
    reaped(gpmpi_p2p_run(                                                                          \
        &(gpmpi_p2p_call){.name = "MPI_" #call, .issue = issue_##call, __VA_ARGS__}))

#define SEND(name, N)                                                                              \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->send, N), call->comm);                                  \
    }                                                                                              \
    GPMPI_ENTRY(                                                                                   \
        name, (const void *buffer, N count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),  \
        (buffer, count, type, peer, tag, comm))                                                    \
    {                                                                                              \
        if (!may_be_device(buffer, count, type))                                                   \
            return reaped(GPMPI_REAL(name)(buffer, count, type, peer, tag, comm));                 \
        return RUN(name, .kind = GPMPI_SEND, .form = GPMPI_BLOCKING,                               \
                   .send = {(void *)buffer, count, type, peer, tag}, .comm = comm);                \
    }

/* A call in one direction, `side`, whose last argument is `Last *last`. */
#define ONE_WAY(name, N, Buffer, side, KIND, FORM, Last, last)                                     \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->side, N), call->comm, call->last);                      \
    }                                                                                              \
    GPMPI_ENTRY(name,                                                                              \
                (Buffer * buffer, N count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,    \
                 Last *last),                                                                      \
                (buffer, count, type, peer, tag, comm, last))                                      \
    {                                                                                              \
        if (!may_be_device(buffer, count, type))                                                   \
            return reaped(GPMPI_REAL(name)(buffer, count, type, peer, tag, comm, last));           \
        return RUN(name, .kind = KIND, .form = FORM,                                               \
                   .side = {(void *)buffer, count, type, peer, tag}, .comm = comm, .last = last);  \
    }
#define ISEND(name, N, FORM)                                                                       \
    ONE_WAY(name, N, const void, send, GPMPI_SEND, FORM, MPI_Request, request)
#define RECV(name, N, FORM, Last, last) ONE_WAY(name, N, void, recv, GPMPI_RECV, FORM, Last, last)

/* A message does not say which communicator it is from, so gpmpi's own errors go to the default
 * handler. */
#define MRECV(name, N, FORM, Last, last)                                                           \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(call->recv.buffer, (N)call->recv.count, call->recv.type,           \
                                call->message, call->last);                                        \
    }                                                                                              \
    GPMPI_ENTRY(name,                                                                              \
                (void *buffer, N count, MPI_Datatype type, MPI_Message *message, Last *last),      \
                (buffer, count, type, message, last))                                              \
    {                                                                                              \
        if (!may_be_device(buffer, count, type))                                                   \
            return reaped(GPMPI_REAL(name)(buffer, count, type, message, last));                   \
        return RUN(name, .kind = GPMPI_RECV, .form = FORM,                                         \
                   .recv = {buffer, count, type, peer_of(message), MPI_ANY_TAG},                   \
                   .comm = MPI_COMM_NULL, .message = message, .last = last);                       \
    }

#define SENDRECV(name, N, FORM, Last, last)                                                        \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->send, N), SIDE(call->recv, N), call->comm, call->last); \
    }                                                                                              \
    GPMPI_ENTRY(                                                                                   \
        name,                                                                                      \
        (const void *out, N out_count, MPI_Datatype out_type, int to, int out_tag, void *in,       \
         N in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, Last *last),       \
        (out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag, comm, last))  \
    {                                                                                              \
        if (!may_be_device(out, out_count, out_type) && !may_be_device(in, in_count, in_type))     \
            return reaped(GPMPI_REAL(name)(out, out_count, out_type, to, out_tag, in, in_count,    \
                                           in_type, from, in_tag, comm, last));                    \
        return RUN(name, .kind = GPMPI_SENDRECV, .form = FORM,                                     \
                   .send = {(void *)out, out_count, out_type, to, out_tag},                        \
                   .recv = {in, in_count, in_type, from, in_tag}, .comm = comm, .last = last);     \
    }

#define REPLACE(name, N, FORM, Last, last)                                                         \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->send, N), call->recv.peer, call->recv.tag, call->comm,  \
                                call->last);                                                       \
    }                                                                                              \
    GPMPI_ENTRY(name,                                                                              \
                (void *buffer, N count, MPI_Datatype type, int to, int out_tag, int from,          \
                 int in_tag, MPI_Comm comm, Last *last),                                           \
                (buffer, count, type, to, out_tag, from, in_tag, comm, last))                      \
    {                                                                                              \
        if (!may_be_device(buffer, count, type))                                                   \
            return reaped(                                                                         \
                GPMPI_REAL(name)(buffer, count, type, to, out_tag, from, in_tag, comm, last));     \
        return RUN(name, .kind = GPMPI_SENDRECV, .form = FORM,                                     \
                   .send = {buffer, count, type, to, out_tag},                                     \
                   .recv = {buffer, count, type, from, in_tag}, .replace = true, .comm = comm,     \
                   .last = last);                                                                  \
    }

/* All the calls that MPI has for one type of count; their names end in `c`. */
#define FAMILY(c, N)                                                                               \
    SEND(Send##c, N)                                                                               \
    SEND(Bsend##c, N)                                                                              \
    SEND(Ssend##c, N)                                                                              \
    SEND(Rsend##c, N)                                                                              \
    ISEND(Isend##c, N, GPMPI_NONBLOCKING)                                                          \
    ISEND(Ibsend##c, N, GPMPI_NONBLOCKING)                                                         \
    ISEND(Issend##c, N, GPMPI_NONBLOCKING)                                                         \
    ISEND(Irsend##c, N, GPMPI_NONBLOCKING)                                                         \
    ISEND(Send_init##c, N, GPMPI_PERSISTENT)                                                       \
    ISEND(Bsend_init##c, N, GPMPI_PERSISTENT)                                                      \
    ISEND(Ssend_init##c, N, GPMPI_PERSISTENT)                                                      \
    ISEND(Rsend_init##c, N, GPMPI_PERSISTENT)                                                      \
    RECV(Recv##c, N, GPMPI_BLOCKING, MPI_Status, status)                                           \
    RECV(Irecv##c, N, GPMPI_NONBLOCKING, MPI_Request, request)                                     \
    RECV(Recv_init##c, N, GPMPI_PERSISTENT, MPI_Request, request)                                  \
    MRECV(Mrecv##c, N, GPMPI_BLOCKING, MPI_Status, status)                                         \
    MRECV(Imrecv##c, N, GPMPI_NONBLOCKING, MPI_Request, request)                                   \
    SENDRECV(Sendrecv##c, N, GPMPI_BLOCKING, MPI_Status, status)                                   \
    REPLACE(Sendrecv_replace##c, N, GPMPI_BLOCKING, MPI_Status, status)
/* NOLINTEND(bugprone-macro-parentheses) */

FAMILY(, int)
#if GPMPI_HAVE_MPI4_CALLS
SENDRECV(Isendrecv, int, GPMPI_NONBLOCKING, MPI_Request, request)
REPLACE(Isendrecv_replace, int, GPMPI_NONBLOCKING, MPI_Request, request)
#endif
#if MPI_VERSION >= 4
FAMILY(_c, MPI_Count)
SENDRECV(Isendrecv_c, MPI_Count, GPMPI_NONBLOCKING, MPI_Request, request)
REPLACE(Isendrecv_replace_c, MPI_Count, GPMPI_NONBLOCKING, MPI_Request, request)
#endif

GPMPI_ENTRY(Probe, (int peer, int tag, MPI_Comm comm, MPI_Status *status),
            (peer, tag, comm, status))
{
    return reaped(GPMPI_REAL(Probe)(peer, tag, comm, status));
}

GPMPI_ENTRY(Iprobe, (int peer, int tag, MPI_Comm comm, int *flag, MPI_Status *status),
            (peer, tag, comm, flag, status))
{
    return reaped(GPMPI_REAL(Iprobe)(peer, tag, comm, flag, status));
}

GPMPI_ENTRY(Mprobe, (int peer, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status),
            (peer, tag, comm, message, status))
{
    return reaped(GPMPI_REAL(Mprobe)(peer, tag, comm, message, status));
}

GPMPI_ENTRY(Improbe,
            (int peer, int tag, MPI_Comm comm, int *flag, MPI_Message *message, MPI_Status *status),
            (peer, tag, comm, flag, message, status))
{
    return reaped(GPMPI_REAL(Improbe)(peer, tag, comm, flag, message, status));
}

GPMPI_ENTRY(Barrier, (MPI_Comm comm), (comm))
{
    return reaped(GPMPI_REAL(Barrier)(comm));
}
