/* Tests the library's request behind an own request that gpmpi_request_wrap_polled has made.
 *
 * Each time that ROMIO's nonblocking collective is tested, it may start a further collective on the
 * file's communicator. If the ranks tested several in turn, those would start in different orders,
 * and hang. So only a file's oldest collective is ever tested. */
#include <pthread.h>

#include "request/private.h"
#include "runtime/real.h"
#include "runtime/runtime.h"

/* Guards the queue, and every polled request's `library_state` and `collective`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The collectives of all files that the library has yet to complete, oldest first. */
static gpmpi_request *queue, **queue_end = &queue;

/* Without a handle to spare, the request can still be wrapped as any other. */
gpmpi_status gpmpi_request_wrap_polled(gpmpi_request *request, MPI_Request *handle)
{
    MPI_Request own = MPI_REQUEST_NULL;
    if (gpmpi_request_get_handle(&own) != GPMPI_OK)
        return gpmpi_request_wrap(request, handle);
    request->in_library = *handle;
    request->polled = true;
    request->result = &request->library_status;
    if (request->collective) {
        gpmpi_runtime_lock(&lock);
        *queue_end = request;
        queue_end = &request->later;
        gpmpi_runtime_unlock(&lock);
    }
    gpmpi_request_own_handle(request, *handle = own);
    return GPMPI_OK;
}

static gpmpi_request *find_oldest(MPI_File file)
{
    gpmpi_request *request = queue;
    while (request && request->file != file)
        request = request->later;
    return request;
}

static void dequeue(gpmpi_request *request)
{
    gpmpi_request **link = &queue;
    while (*link != request)
        link = &(*link)->later;
    *link = request->later;
    if (!*link)
        queue_end = link;
    request->collective = false;
}

void gpmpi_request_forget_file(MPI_File file)
{
    gpmpi_runtime_lock(&lock);
    for (gpmpi_request *request; (request = find_oldest(file));)
        dequeue(request);
    gpmpi_runtime_unlock(&lock);
}

/* Returns whether the request has now completed. The lock is released during the library's call,
 * since an error handler may call MPI. */
static bool test_in_library(gpmpi_request *request)
{
    if (request->library_state == GPMPI_LIBRARY_TESTING)
        return false;
    request->library_state = GPMPI_LIBRARY_TESTING;
    gpmpi_runtime_unlock(&lock);
    int complete = 0;
    const int code = GPMPI_REAL(Test)(&request->in_library, &complete, &request->library_status);
    request->library_status.MPI_ERROR = code;
    gpmpi_runtime_lock(&lock);
    const bool over = complete || code != MPI_SUCCESS;
    request->library_state = over ? GPMPI_LIBRARY_OVER : GPMPI_LIBRARY_PENDING;
    if (over && request->collective)
        dequeue(request);
    return over;
}

bool gpmpi_request_test_polled(gpmpi_request *request)
{
    gpmpi_runtime_lock(&lock);
    while (request->library_state != GPMPI_LIBRARY_OVER &&
           test_in_library(request->collective ? find_oldest(request->file) : request))
        continue;
    const bool over = request->library_state == GPMPI_LIBRARY_OVER;
    gpmpi_runtime_unlock(&lock);
    return over;
}
