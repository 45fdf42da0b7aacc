/* The entry points of MPI's calls on requests. While gpmpi has no wrapped or own request
 * (request/request.h) and no listed receive (p2p/host_receives.h), each entry point reads two
 * counters and then calls the MPI library. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "p2p/complete.h"
#include "p2p/host_receives.h"
#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"
#include "runtime/error.h"

/* Whether every handle that the program holds is the library's alone. */
static inline bool all_are_plain(void)
{
    return !gpmpi_request_any() && !gpmpi_host_receives_any();
}

GPMPI_ENTRY(Wait, (MPI_Request * request, MPI_Status *status), (request, status))
{
    if (all_are_plain())
        return GPMPI_REAL(Wait)(request, status);
    int flag;
    return gpmpi_p2p_complete_one(GPMPI_COMPLETE_WAIT, request, &flag, status);
}

GPMPI_ENTRY(Test, (MPI_Request * request, int *flag, MPI_Status *status), (request, flag, status))
{
    if (all_are_plain())
        return GPMPI_REAL(Test)(request, flag, status);
    return gpmpi_p2p_complete_one(GPMPI_COMPLETE_TEST, request, flag, status);
}

GPMPI_ENTRY(Request_get_status, (MPI_Request request, int *flag, MPI_Status *status),
            (request, flag, status))
{
    if (all_are_plain())
        return GPMPI_REAL(Request_get_status)(request, flag, status);
    return gpmpi_p2p_complete_one(GPMPI_COMPLETE_PEEK, &request, flag, status);
}

GPMPI_ENTRY(Waitall, (int count, MPI_Request requests[], MPI_Status *statuses),
            (count, requests, statuses))
{
    if (all_are_plain())
        return GPMPI_REAL(Waitall)(count, requests, statuses);
    int flag;
    return gpmpi_p2p_complete_all(GPMPI_COMPLETE_WAIT, count, requests, &flag, statuses);
}

GPMPI_ENTRY(Testall, (int count, MPI_Request requests[], int *flag, MPI_Status *statuses),
            (count, requests, flag, statuses))
{
    if (all_are_plain())
        return GPMPI_REAL(Testall)(count, requests, flag, statuses);
    return gpmpi_p2p_complete_all(GPMPI_COMPLETE_TEST, count, requests, flag, statuses);
}

GPMPI_ENTRY(Waitany, (int count, MPI_Request requests[], int *index, MPI_Status *status),
            (count, requests, index, status))
{
    if (all_are_plain())
        return GPMPI_REAL(Waitany)(count, requests, index, status);
    int flag;
    return gpmpi_p2p_complete_any(GPMPI_COMPLETE_WAIT, count, requests, index, &flag, status);
}

GPMPI_ENTRY(Testany, (int count, MPI_Request requests[], int *index, int *flag, MPI_Status *status),
            (count, requests, index, flag, status))
{
    if (all_are_plain())
        return GPMPI_REAL(Testany)(count, requests, index, flag, status);
    return gpmpi_p2p_complete_any(GPMPI_COMPLETE_TEST, count, requests, index, flag, status);
}

GPMPI_ENTRY(Waitsome,
            (int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses),
            (count, requests, done, indices, statuses))
{
    if (all_are_plain())
        return GPMPI_REAL(Waitsome)(count, requests, done, indices, statuses);
    return gpmpi_p2p_complete_some(GPMPI_COMPLETE_WAIT, count, requests, done, indices, statuses);
}

GPMPI_ENTRY(Testsome,
            (int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses),
            (count, requests, done, indices, statuses))
{
    if (all_are_plain())
        return GPMPI_REAL(Testsome)(count, requests, done, indices, statuses);
    return gpmpi_p2p_complete_some(GPMPI_COMPLETE_TEST, count, requests, done, indices, statuses);
}

GPMPI_ENTRY(Start, (MPI_Request * request), (request))
{
    if (all_are_plain())
        return GPMPI_REAL(Start)(request);
    gpmpi_host_receives_convert_tracked();
    return gpmpi_request_start(request);
}

GPMPI_ENTRY(Startall, (int count, MPI_Request requests[]), (count, requests))
{
    if (all_are_plain())
        return GPMPI_REAL(Startall)(count, requests);
    gpmpi_host_receives_convert_tracked();
    gpmpi_p2p_begin_posts();
    const int code = gpmpi_request_start_all(count, requests);
    gpmpi_p2p_end_posts();
    return code;
}

GPMPI_ENTRY(Request_free, (MPI_Request * request), (request))
{
    if (all_are_plain())
        return GPMPI_REAL(Request_free)(request);
    if (request && gpmpi_host_receives_find(*request) >= 0)
        gpmpi_host_receives_convert();
    return gpmpi_request_free(request);
}

GPMPI_ENTRY(Cancel, (MPI_Request * request), (request))
{
    if (all_are_plain())
        return GPMPI_REAL(Cancel)(request);
    gpmpi_host_receives_convert_tracked();
    return gpmpi_request_cancel(request);
}

static int free_comm(int (*library_call)(MPI_Comm *), MPI_Comm *comm)
{
    gpmpi_comm_freeing freeing;
    if (!comm)
        return library_call(comm);
    gpmpi_host_receives_convert(); /* only a request can remember the error handler */
    /* MPI_Comm_disconnect waits for the communicator's requests, the freed ones too. */
    const bool disconnects = library_call != GPMPI_REAL(Comm_free);
    if (disconnects)
        gpmpi_request_await_orphans(*comm);
    gpmpi_request_forget(*comm);
    gpmpi_comm_begin_free(&freeing, *comm);
    if (!disconnects)
        gpmpi_comm_defer_free(&freeing);
    const int code = library_call(comm);
    gpmpi_comm_end_free(&freeing);
    return gpmpi_request_reaped(code);
}

GPMPI_ENTRY(Comm_free, (MPI_Comm * comm), (comm))
{
    return free_comm(GPMPI_REAL(Comm_free), comm);
}

GPMPI_ENTRY(Comm_disconnect, (MPI_Comm * comm), (comm))
{
    return free_comm(GPMPI_REAL(Comm_disconnect), comm);
}

#if GPMPI_HAVE_ARRAY_STATUS
/* Returns a copy of the program's handles, or NULL if memory ran out. The request layer writes to
 * the array that it is given, and MPI_Request_get_status_* must not change the program's array. */
static MPI_Request *copy_of(int count, const MPI_Request requests[])
{
    const size_t bytes = (size_t)count * sizeof(MPI_Request);
    MPI_Request *copy = malloc(bytes);
    return copy ? memcpy(copy, requests, bytes) : NULL;
}

GPMPI_ENTRY(Request_get_status_all,
            (int count, GPMPI_CONST_STATUS_ALL MPI_Request requests[], int *flag,
             MPI_Status *statuses),
            (count, requests, flag, statuses))
{
    if (all_are_plain() || count <= 0 || !requests)
        return GPMPI_REAL(Request_get_status_all)(count, requests, flag, statuses);
    MPI_Request *copy = copy_of(count, requests);
    if (!copy)
        return gpmpi_error_raise(MPI_COMM_NULL, "MPI_Request_get_status_all", GPMPI_ERR_MEMORY);
    const int code = gpmpi_p2p_complete_all(GPMPI_COMPLETE_PEEK, count, copy, flag, statuses);
    free(copy);
    return code;
}

GPMPI_ENTRY(Request_get_status_any,
            (int count, GPMPI_CONST_STATUS_ANY MPI_Request requests[], int *index, int *flag,
             MPI_Status *status),
            (count, requests, index, flag, status))
{
    if (all_are_plain() || count <= 0 || !requests)
        return GPMPI_REAL(Request_get_status_any)(count, requests, index, flag, status);
    MPI_Request *copy = copy_of(count, requests);
    if (!copy)
        return gpmpi_error_raise(MPI_COMM_NULL, "MPI_Request_get_status_any", GPMPI_ERR_MEMORY);
    const int code = gpmpi_p2p_complete_any(GPMPI_COMPLETE_PEEK, count, copy, index, flag, status);
    free(copy);
    return code;
}

GPMPI_ENTRY(Request_get_status_some,
            (int count, GPMPI_CONST_STATUS_SOME MPI_Request requests[], int *done, int indices[],
             MPI_Status *statuses),
            (count, requests, done, indices, statuses))
{
    if (all_are_plain() || count <= 0 || !requests)
        return GPMPI_REAL(Request_get_status_some)(count, requests, done, indices, statuses);
    MPI_Request *copy = copy_of(count, requests);
    if (!copy)
        return gpmpi_error_raise(MPI_COMM_NULL, "MPI_Request_get_status_some", GPMPI_ERR_MEMORY);
    const int code =
        gpmpi_p2p_complete_some(GPMPI_COMPLETE_PEEK, count, copy, done, indices, statuses);
    free(copy);
    return code;
}
#endif
