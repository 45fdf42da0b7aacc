/* MPI_Buffer_attach and its relatives. Only the MPI library uses the contents of an attached
 * buffer, and even a CUDA-aware one writes its headers there with the CPU. So if the program
 * attaches device memory, gpmpi attaches host memory instead, and gives the program its own address
 * back at the detach. */
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>

#include "datatype/block.h"
#include "pmpi/entry.h"
#include "request/request.h"
#include "runtime/error.h"
#include "runtime/runtime.h"

typedef struct substitute {
    struct substitute *next;
    void *original;
    max_align_t space[];
} substitute;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list */
static substitute *attached;

/* Returns whether the CPU would fault on these bytes. It can touch managed memory. */
static bool is_device_only(const void *buffer, int64_t bytes)
{
    gpmpi_block block;
    if (!gpmpi_runtime_active() || !gpmpi_block_may_be_device(buffer, bytes, MPI_BYTE) ||
        gpmpi_block_make(&block, buffer, bytes, MPI_BYTE) == GPMPI_ERR_INVALID ||
        block.memory.kind == GPMPI_MEMORY_HOST)
        return false;
    return !gpmpi_block_is_managed(&block);
}

/* Replaces `*buffer` by host memory if the MPI library cannot access it. Returns false if that
 * memory cannot be allocated. */
static bool replace(void **buffer, int64_t bytes)
{
    if (!is_device_only(*buffer, bytes))
        return true;
    substitute *made = malloc(sizeof *made + (size_t)bytes);
    if (!made)
        return false;
    made->original = *buffer;
    *buffer = made->space;
    pthread_mutex_lock(&lock);
    made->next = attached;
    attached = made;
    pthread_mutex_unlock(&lock);
    return true;
}

/* Undoes `replace`, and returns the program's own buffer. The MPI library must not have `buffer`
 * attached. */
static void *restore(void *buffer)
{
    pthread_mutex_lock(&lock);
    substitute **link = &attached;
    while (*link && (void *)(*link)->space != buffer)
        link = &(*link)->next;
    substitute *found = *link;
    if (found) {
        *link = found->next;
        buffer = found->original;
    }
    pthread_mutex_unlock(&lock);
    free(found);
    return buffer;
}

static int after_attach(int code, void *given, const void *original)
{
    if (code != MPI_SUCCESS && given != original)
        (void)restore(given);
    return code;
}

static int after_detach(int code, void **buffer)
{
    if (code == MPI_SUCCESS && buffer)
        *buffer = restore(*buffer);
    return gpmpi_request_reaped(code); /* the buffered sends may have been received */
}

#define LIST(...) __VA_ARGS__

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists. */
/* Defines an attach and a detach function. `owner` is the argument before the buffer, if any.
 * Errors are raised on `comm`. */
#define PAIR(attach, detach, N, owner_parameter, owner, comm)                                      \
    GPMPI_ENTRY(attach, (LIST owner_parameter void *buffer, N size), (LIST owner buffer, size))    \
    {                                                                                              \
        void *given = buffer;                                                                      \
        if (!replace(&given, size))                                                                \
            return gpmpi_error_raise(comm, "MPI_" #attach, GPMPI_ERR_MEMORY);                      \
        return after_attach(GPMPI_REAL(attach)(LIST owner given, size), given, buffer);            \
    }                                                                                              \
    GPMPI_ENTRY(detach, (LIST owner_parameter void *buffer, N *size), (LIST owner buffer, size))   \
    {                                                                                              \
        return after_detach(GPMPI_REAL(detach)(LIST owner buffer, size), buffer);                  \
    }

#define FOR_PROCESS(c, N) PAIR(Buffer_attach##c, Buffer_detach##c, N, (), (), MPI_COMM_NULL)
#define FOR_OBJECTS(c, N)                                                                          \
    PAIR(Comm_attach_buffer##c, Comm_detach_buffer##c, N, (MPI_Comm comm, ), (comm, ), comm)       \
    PAIR(Session_attach_buffer##c, Session_detach_buffer##c, N, (MPI_Session session, ),           \
         (session, ), MPI_COMM_NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

FOR_PROCESS(, int)

#if MPI_VERSION >= 4
FOR_PROCESS(_c, MPI_Count)
#endif

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
FOR_OBJECTS(, int)
FOR_OBJECTS(_c, MPI_Count)
#endif
