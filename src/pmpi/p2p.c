/* Sends, receives and probes. Each macro defines one shape of call:
 * its entry point, and how the backend makes the same call on other buffers. `N` is the type of its
 * counts. */
#include "p2p/fast_path.h"
#include "pmpi/entry.h"
#include "request/request.h"
#include "runtime/runtime.h"

/* Whether a send goes straight to the library: it has host memory, and is not empty. */
static inline __attribute__((always_inline)) bool is_plain_send(const void *buffer, int64_t count,
                                                                MPI_Datatype type)
{
    return !gpmpi_runtime_active() || gpmpi_p2p_is_plain_host(buffer, count, type) ||
           (!gpmpi_driver_started() && !gpmpi_p2p_has_no_bytes(count, type));
}

/* Ends such a send. Asking the driver comes last, so that the message does not wait for it. */
static inline int sent_plainly(int code)
{
    gpmpi_p2p_notice_cuda();
    return code;
}

static inline int run(gpmpi_p2p_call *call)
{
    if (!gpmpi_runtime_active())
        return call->issue(call);
    gpmpi_p2p_notice_cuda();
    gpmpi_host_receives_convert_tracked();
    return call->message ? gpmpi_p2p_receive_matched(call) : gpmpi_p2p_run(call);
}

/* A call that waits for a message may tell the program that a receive which it has freed is
 * complete. */
static inline int ended(gpmpi_form form, int code)
{
    return form == GPMPI_BLOCKING ? gpmpi_request_reaped(code) : code;
}

static int peer_of(const MPI_Message *message)
{
    const bool empty = !message || *message == MPI_MESSAGE_NO_PROC || *message == MPI_MESSAGE_NULL;
    return empty ? MPI_PROC_NULL : MPI_ANY_SOURCE;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */
#define SIDE(side, N) (side).buffer, (N)(side).count, (side).type, (side).peer, (side).tag
#define CALL(call, FORM, ...)                                                                      \
    (&(gpmpi_p2p_call){.name = "MPI_" #call, .issue = issue_##call, .form = FORM, __VA_ARGS__})
#define RUN(call, FORM, ...) ended(FORM, run(CALL(call, FORM, __VA_ARGS__)))

#define SEND(name, N, MODE)                                                                        \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->send, N), call->comm);                                  \
    }                                                                                              \
    GPMPI_ENTRY(                                                                                   \
        name, (const void *buffer, N count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),  \
        (buffer, count, type, peer, tag, comm))                                                    \
    {                                                                                              \
        if (is_plain_send(buffer, count, type))                                                    \
            return gpmpi_request_reaped(                                                           \
                sent_plainly(GPMPI_REAL(name)(buffer, count, type, peer, tag, comm)));             \
        return RUN(name, GPMPI_BLOCKING, .kind = GPMPI_SEND, .mode = GPMPI_SEND_##MODE,            \
                   .send = {(void *)buffer, count, type, peer, tag}, .comm = comm);                \
    }

#define ISEND(name, N, MODE, FORM)                                                                 \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->send, N), call->comm, call->request);                   \
    }                                                                                              \
    GPMPI_ENTRY_NO_FLUSH(name,                                                                     \
                         (const void *buffer, N count, MPI_Datatype type, int peer, int tag,       \
                          MPI_Comm comm, MPI_Request *request),                                    \
                         (buffer, count, type, peer, tag, comm, request))                          \
    {                                                                                              \
        if (!gpmpi_deferred_any() && is_plain_send(buffer, count, type))                           \
            return sent_plainly(GPMPI_REAL(name)(buffer, count, type, peer, tag, comm, request));  \
        return RUN(name, FORM, .kind = GPMPI_SEND, .mode = GPMPI_SEND_##MODE,                      \
                   .send = {(void *)buffer, count, type, peer, tag}, .comm = comm,                 \
                   .request = request);                                                            \
    }

#define RECV(name, N)                                                                              \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->recv, N), call->comm, call->status);                    \
    }                                                                                              \
    /* `seen` is the library's status if it has made the receive, and otherwise NULL. */           \
    __attribute__((noinline)) static int run_##name(void *buffer, N count, MPI_Datatype type,      \
                                                    int peer, int tag, MPI_Comm comm,              \
                                                    MPI_Status *status, const MPI_Status *seen)    \
    {                                                                                              \
        gpmpi_p2p_call *call =                                                                     \
            CALL(name, GPMPI_BLOCKING, .kind = GPMPI_RECV,                                         \
                 .recv = {buffer, count, type, peer, tag}, .comm = comm, .status = status);        \
        return seen ? gpmpi_p2p_end_plain_receive(call, seen) : run(call);                         \
    }                                                                                              \
    GPMPI_ENTRY(name,                                                                              \
                (void *buffer, N count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,       \
                 MPI_Status *status),                                                              \
                (buffer, count, type, peer, tag, comm, status))                                    \
    {                                                                                              \
        MPI_Status ignored, *seen = status == MPI_STATUS_IGNORE ? &ignored : status;               \
        if (!seen || !gpmpi_p2p_may_receive_plainly(buffer, count, type))                          \
            return gpmpi_request_reaped(                                                           \
                run_##name(buffer, count, type, peer, tag, comm, status, NULL));                   \
        int code = GPMPI_REAL(name)(buffer, count, type, peer, tag, comm, seen);                   \
        if (code == MPI_SUCCESS && gpmpi_p2p_may_be_empty(seen))                                   \
            code = run_##name(buffer, count, type, peer, tag, comm, status, seen);                 \
        return gpmpi_request_reaped(code);                                                         \
    }

#define IRECV(name, N, FORM)                                                                       \
    static int issue_##name(const gpmpi_p2p_call *call)                                            \
    {                                                                                              \
        return GPMPI_REAL(name)(SIDE(call->recv, N), call->comm, call->request);                   \
    }                                                                                              \
    GPMPI_ENTRY_NO_FLUSH(name,                                                                     \
                         (void *buffer, N count, MPI_Datatype type, int peer, int tag,             \
                          MPI_Comm comm, MPI_Request *request),                                    \
                         (buffer, count, type, peer, tag, comm, request))                          \
    {                                                                                              \
        int code = MPI_SUCCESS;                                                                    \
        if (FORM == GPMPI_NONBLOCKING && count == (int)count && !gpmpi_deferred_any() &&           \
            gpmpi_host_receives_post(buffer, (int)count, type, peer, tag, comm, request, &code))   \
            return code;                                                                           \
        return RUN(name, FORM, .kind = GPMPI_RECV, .recv = {buffer, count, type, peer, tag},       \
                   .comm = comm, .request = request);                                              \
    }

/* In the following, the call's last argument is `Last *last`. */

/* An MPI_Message does not say which communicator it is from. Only a record does (p2p/probe.c). */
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
        return RUN(name, FORM, .kind = GPMPI_RECV,                                                 \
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
        return RUN(name, FORM, .kind = GPMPI_SENDRECV,                                             \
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
        return RUN(name, FORM, .kind = GPMPI_SENDRECV, .send = {buffer, count, type, to, out_tag}, \
                   .recv = {buffer, count, type, from, in_tag}, .replace = true, .comm = comm,     \
                   .last = last);                                                                  \
    }

/* All the calls that MPI has for one type of count; their names end in `c`. */
#define FAMILY(c, N)                                                                               \
    SEND(Send##c, N, STANDARD)                                                                     \
    SEND(Bsend##c, N, BUFFERED)                                                                    \
    SEND(Ssend##c, N, SYNCHRONOUS)                                                                 \
    SEND(Rsend##c, N, READY)                                                                       \
    ISEND(Isend##c, N, STANDARD, GPMPI_NONBLOCKING)                                                \
    ISEND(Ibsend##c, N, BUFFERED, GPMPI_NONBLOCKING)                                               \
    ISEND(Issend##c, N, SYNCHRONOUS, GPMPI_NONBLOCKING)                                            \
    ISEND(Irsend##c, N, READY, GPMPI_NONBLOCKING)                                                  \
    ISEND(Send_init##c, N, STANDARD, GPMPI_PERSISTENT)                                             \
    ISEND(Bsend_init##c, N, BUFFERED, GPMPI_PERSISTENT)                                            \
    ISEND(Ssend_init##c, N, SYNCHRONOUS, GPMPI_PERSISTENT)                                         \
    ISEND(Rsend_init##c, N, READY, GPMPI_PERSISTENT)                                               \
    RECV(Recv##c, N)                                                                               \
    IRECV(Irecv##c, N, GPMPI_NONBLOCKING)                                                          \
    IRECV(Recv_init##c, N, GPMPI_PERSISTENT)                                                       \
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
    return gpmpi_request_reaped(
        gpmpi_p2p_probe(&(gpmpi_probe_call){true, false, peer, tag, comm, NULL, NULL, status}));
}

GPMPI_ENTRY(Iprobe, (int peer, int tag, MPI_Comm comm, int *flag, MPI_Status *status),
            (peer, tag, comm, flag, status))
{
    return gpmpi_request_reaped(
        gpmpi_p2p_probe(&(gpmpi_probe_call){false, false, peer, tag, comm, flag, NULL, status}));
}

GPMPI_ENTRY(Mprobe, (int peer, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status),
            (peer, tag, comm, message, status))
{
    return gpmpi_request_reaped(
        gpmpi_p2p_probe(&(gpmpi_probe_call){true, true, peer, tag, comm, NULL, message, status}));
}

GPMPI_ENTRY(Improbe,
            (int peer, int tag, MPI_Comm comm, int *flag, MPI_Message *message, MPI_Status *status),
            (peer, tag, comm, flag, message, status))
{
    return gpmpi_request_reaped(
        gpmpi_p2p_probe(&(gpmpi_probe_call){false, true, peer, tag, comm, flag, message, status}));
}
