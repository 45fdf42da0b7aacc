/* MPI_Pack and MPI_Unpack. `N` is the type of the count, and `P` that of sizes and positions. */
#include <stddef.h>

#include "datatype/block.h"
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "runtime/runtime.h"

static bool may_be_device(const void *buffer, int64_t count, MPI_Datatype type, const void *packed,
                          int64_t size)
{
    return gpmpi_runtime_active() && (gpmpi_block_may_be_device(buffer, count, type) ||
                                      gpmpi_block_may_be_device(packed, size, MPI_BYTE));
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists. */
/* Defines an entry point, and a function issue_NAME that makes the same call to the MPI library.
 * `arguments` is used in both, so issue_NAME has local variables named like the parameters. */
#define PACKING(function, KIND, N, P, datarep, communicator, parameters, arguments)                \
    static int issue_##function(gpmpi_pack_call *call)                                             \
    {                                                                                              \
        __attribute__((unused)) const char *representation = call->representation;                 \
        __attribute__((unused)) MPI_Comm comm = call->comm;                                        \
        void *buffer = call->buffer, *packed = call->packed;                                       \
        MPI_Datatype type = call->type;                                                            \
        const N count = (N)call->count;                                                            \
        P size = (P)call->size, at = (P)call->position, *position = &at;                           \
        const int code = GPMPI_REAL(function) arguments;                                           \
        call->position = at;                                                                       \
        return code;                                                                               \
    }                                                                                              \
    GPMPI_ENTRY(function, parameters, arguments)                                                   \
    {                                                                                              \
        if (!position || !may_be_device(buffer, count, type, packed, size))                        \
            return GPMPI_REAL(function) arguments;                                                 \
        gpmpi_pack_call call = {"MPI_" #function,                                                  \
                                issue_##function,                                                  \
                                KIND,                                                              \
                                datarep,                                                           \
                                (void *)buffer,                                                    \
                                count,                                                             \
                                type,                                                              \
                                (void *)packed,                                                    \
                                size,                                                              \
                                *position,                                                         \
                                communicator};                                                     \
        const int code = gpmpi_p2p_pack(&call);                                                    \
        *position = (P)call.position;                                                              \
        return code;                                                                               \
    }

#define FAMILY(c, N, P)                                                                            \
    PACKING(Pack##c, GPMPI_PACK, N, N, NULL, comm,                                                 \
            (const void *buffer, N count, MPI_Datatype type, void *packed, N size, N *position,    \
             MPI_Comm comm),                                                                       \
            (buffer, count, type, packed, size, position, comm))                                   \
    PACKING(Unpack##c, GPMPI_UNPACK, N, N, NULL, comm,                                             \
            (const void *packed, N size, N *position, void *buffer, N count, MPI_Datatype type,    \
             MPI_Comm comm),                                                                       \
            (packed, size, position, buffer, count, type, comm))                                   \
    PACKING(Pack_external##c, GPMPI_PACK, N, P, representation, MPI_COMM_NULL,                     \
            (const char *representation, const void *buffer, N count, MPI_Datatype type,           \
             void *packed, P size, P *position),                                                   \
            (representation, buffer, count, type, packed, size, position))                         \
    PACKING(Unpack_external##c, GPMPI_UNPACK, N, P, representation, MPI_COMM_NULL,                 \
            (const char *representation, const void *packed, P size, P *position, void *buffer,    \
             N count, MPI_Datatype type),                                                          \
            (representation, packed, size, position, buffer, count, type))
/* NOLINTEND(bugprone-macro-parentheses) */

FAMILY(, int, MPI_Aint)
#if MPI_VERSION >= 4
FAMILY(_c, MPI_Count, MPI_Count)
#endif
