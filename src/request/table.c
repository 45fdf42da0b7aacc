/* A hash table from MPI handles to gpmpi's requests. A thread holds a lock of the table only for a
 * few loads and stores, and never across a call. */
#include <pthread.h>
#include <stdint.h>

#include "request/private.h"
#include "runtime/runtime.h"
#include "util/hash.h"

#define BUCKETS 65536
#define LOCKS 64

/* A thread writes a bucket only under that bucket's lock. A thread that has a request's handle has
 * also seen the request's insertion. So if it finds the bucket empty, it knows without the lock
 * that the handle is plain. */
static gpmpi_request *_Atomic buckets[BUCKETS];

static struct {
    _Alignas(64) pthread_mutex_t mutex;
} locks[LOCKS] = {[0 ... LOCKS - 1] = {PTHREAD_MUTEX_INITIALIZER}};

/* A handle is an integer or a pointer, depending on the library. */
static size_t bucket_of(MPI_Request handle)
{
    return gpmpi_hash(0, (uintptr_t)handle) % BUCKETS;
}

static gpmpi_request *first(size_t bucket)
{
    return atomic_load_explicit(&buckets[bucket], memory_order_relaxed);
}

static void lock(size_t bucket)
{
    gpmpi_runtime_lock(&locks[bucket % LOCKS].mutex);
}

static void unlock(size_t bucket)
{
    gpmpi_runtime_unlock(&locks[bucket % LOCKS].mutex);
}

void gpmpi_request_insert(gpmpi_request *request)
{
    const size_t bucket = bucket_of(request->handle);
    lock(bucket);
    request->next = first(bucket);
    atomic_store_explicit(&buckets[bucket], request, memory_order_relaxed);
    unlock(bucket);
}

gpmpi_request *gpmpi_request_claim(MPI_Request handle)
{
    const size_t bucket = bucket_of(handle);
    if (!first(bucket))
        return NULL;
    lock(bucket);
    gpmpi_request *request = first(bucket);
    while (request && (request->handle != handle ||
                       atomic_load_explicit(&request->claimed, memory_order_acquire)))
        request = request->next;
    if (request)
        atomic_store_explicit(&request->claimed, true, memory_order_relaxed);
    unlock(bucket);
    return request;
}

void gpmpi_request_unclaim(gpmpi_request *request)
{
    atomic_store_explicit(&request->claimed, false, memory_order_release);
}

void gpmpi_request_remove(gpmpi_request *request)
{
    const size_t bucket = bucket_of(request->handle);
    lock(bucket);
    gpmpi_request *before = first(bucket);
    if (before == request) {
        atomic_store_explicit(&buckets[bucket], request->next, memory_order_relaxed);
    } else {
        while (before->next != request)
            before = before->next;
        before->next = request->next;
    }
    unlock(bucket);
}

/* Without `ops`, this finds an own or a polled request. */
gpmpi_request *gpmpi_request_find(MPI_Request handle, const gpmpi_request_ops *ops)
{
    const size_t bucket = bucket_of(handle);
    lock(bucket);
    gpmpi_request *request = first(bucket);
    while (request &&
           (request->handle != handle ||
            !(ops ? request->ops == ops : request->polled || gpmpi_request_is_own(request))))
        request = request->next;
    unlock(bucket);
    return request;
}

gpmpi_request *gpmpi_request_find_own(MPI_Request handle)
{
    return gpmpi_request_find(handle, NULL);
}

/* The lock keeps a thread that is completing the request from freeing it meanwhile. */
MPI_Request gpmpi_request_note_cancel(MPI_Request handle)
{
    const size_t bucket = bucket_of(handle);
    MPI_Request in_library = handle;
    lock(bucket);
    for (gpmpi_request *request = first(bucket); request; request = request->next) {
        if (request->handle != handle)
            continue;
        atomic_store_explicit(&request->cancelled, true, memory_order_relaxed);
        if (request->has_own_handle)
            in_library = request->in_library;
    }
    unlock(bucket);
    return in_library;
}

/* This skips a request that is marked already. Such a request belongs to an earlier, freed
 * communicator that had the same handle. */
void gpmpi_request_mark(MPI_Comm comm, gpmpi_on_error on_error)
{
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        if (!first(bucket))
            continue;
        lock(bucket);
        for (gpmpi_request *request = first(bucket); request; request = request->next)
            if (request->comm == comm && atomic_load(&request->on_error) == GPMPI_ON_ERROR_HANDLER)
                atomic_store(&request->on_error, on_error);
        unlock(bucket);
    }
}
