/* Sends, receives, packing and MPI_Reduce_local. */
#include "aware.h"

/* `count` elements at `buffer`. A message to or from MPI_PROC_NULL touches none of them. */
static void *message(aware_call *call, const void *buffer, MPI_Count count, MPI_Datatype type,
                     int peer)
{
    return aware_reach(
        call, buffer,
        &(aware_layout){.blocks = peer != MPI_PROC_NULL, .count = count, .type = type});
}

static void *elements(aware_call *call, const void *buffer, MPI_Count count, MPI_Datatype type)
{
    return message(call, buffer, count, type, MPI_ANY_SOURCE);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators. */
#define UNWRAP(...) __VA_ARGS__

/* `reach` replaces the buffers among the parameters. */
#define ENTRY(function, parameters, reach, arguments)                                              \
    AWARE_ENTRY(function, UNWRAP parameters)                                                       \
    {                                                                                              \
        aware_call call = {.name = "MPI_" #function};                                              \
        UNWRAP reach;                                                                              \
        aware_admit(&call);                                                                        \
        return AWARE_REAL(function) arguments;                                                     \
    }

/* In all of these, N is the type of counts, and Last that of the last parameter. */
#define SEND(name, N)                                                                              \
    ENTRY(name,                                                                                    \
          (const void *buffer, N count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),      \
          (buffer = message(&call, buffer, count, type, peer)),                                    \
          (buffer, count, type, peer, tag, comm))

#define TRANSFER(name, N, Buffer, Last)                                                            \
    ENTRY(                                                                                         \
        name,                                                                                      \
        (Buffer buffer, N count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, Last last),  \
        (buffer = message(&call, buffer, count, type, peer)),                                      \
        (buffer, count, type, peer, tag, comm, last))

#define MRECV(name, N, Last)                                                                       \
    ENTRY(name, (void *buffer, N count, MPI_Datatype type, MPI_Message *matched, Last last),       \
          (buffer = elements(&call, buffer, count, type)), (buffer, count, type, matched, last))

#define SENDRECV(name, N, Last)                                                                    \
    ENTRY(                                                                                         \
        name,                                                                                      \
        (const void *out, N out_count, MPI_Datatype out_type, int to, int out_tag, void *in,       \
         N in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, Last last),        \
        (out = message(&call, out, out_count, out_type, to),                                       \
         in = message(&call, in, in_count, in_type, from)),                                        \
        (out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag, comm, last))

#define REPLACE(name, N, Last)                                                                     \
    ENTRY(name,                                                                                    \
          (void *buffer, N count, MPI_Datatype type, int to, int out_tag, int from, int in_tag,    \
           MPI_Comm comm, Last last),                                                              \
          (buffer = elements(&call, buffer, count, type)),                                         \
          (buffer, count, type, to, out_tag, from, in_tag, comm, last))

#define SENDS(Name, Iname, c, N)                                                                   \
    SEND(Name##c, N)                                                                               \
    TRANSFER(Iname##c, N, const void *, MPI_Request *)                                             \
    TRANSFER(Name##_init##c, N, const void *, MPI_Request *)

#define LOCAL_CALLS(c, N)                                                                          \
    ENTRY(Pack##c,                                                                                 \
          (const void *in, N count, MPI_Datatype type, void *out, N size, N *position,             \
           MPI_Comm comm),                                                                         \
          (in = elements(&call, in, count, type), out = elements(&call, out, size, MPI_BYTE)),     \
          (in, count, type, out, size, position, comm))                                            \
    ENTRY(Unpack##c,                                                                               \
          (const void *in, N size, N *position, void *out, N count, MPI_Datatype type,             \
           MPI_Comm comm),                                                                         \
          (in = elements(&call, in, size, MPI_BYTE), out = elements(&call, out, count, type)),     \
          (in, size, position, out, count, type, comm))                                            \
    ENTRY(Reduce_local##c, (const void *in, void *out, N count, MPI_Datatype type, MPI_Op op),     \
          (in = elements(&call, in, count, type), out = elements(&call, out, count, type)),        \
          (in, out, count, type, op))

/* All the calls for one type of count; their names end in `c`. */
#define CALLS(c, N)                                                                                \
    SENDS(Send, Isend, c, N)                                                                       \
    SENDS(Bsend, Ibsend, c, N)                                                                     \
    SENDS(Ssend, Issend, c, N)                                                                     \
    SENDS(Rsend, Irsend, c, N)                                                                     \
    TRANSFER(Recv##c, N, void *, MPI_Status *)                                                     \
    TRANSFER(Irecv##c, N, void *, MPI_Request *)                                                   \
    TRANSFER(Recv_init##c, N, void *, MPI_Request *)                                               \
    MRECV(Mrecv##c, N, MPI_Status *)                                                               \
    MRECV(Imrecv##c, N, MPI_Request *)                                                             \
    SENDRECV(Sendrecv##c, N, MPI_Status *)                                                         \
    REPLACE(Sendrecv_replace##c, N, MPI_Status *)                                                  \
    LOCAL_CALLS(c, N)
/* NOLINTEND(bugprone-macro-parentheses) */

CALLS(, int)
#if AWARE_HAVE_MPI4_CALLS
SENDRECV(Isendrecv, int, MPI_Request *)
REPLACE(Isendrecv_replace, int, MPI_Request *)
#endif
#if MPI_VERSION >= 4
CALLS(_c, MPI_Count)
SENDRECV(Isendrecv_c, MPI_Count, MPI_Request *)
REPLACE(Isendrecv_replace_c, MPI_Count, MPI_Request *)
#endif
