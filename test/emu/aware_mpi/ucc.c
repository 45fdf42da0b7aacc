/* UCC hangs in a collective whose buffers are not all in one kind of memory. In the mode `ucc`, the
 * ranks compare their kinds before each collective, and abort with a message in its place. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "../env.h"
#include "aware.h"

typedef struct comparison {
    struct comparison *next;
    const char *name;
    MPI_Comm comm;
    MPI_Request request;
    unsigned mine, all;
} comparison;

/* A call that returns early must not wait for its peers, so its comparison waits here. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static comparison *pending;

__attribute__((constructor)) static void load_transport(void)
{
    if (aware_get_mode() == AWARE_UCC && !dlopen("libucc_tl_stand_in.so", RTLD_NOW))
        emu_die("EMU_AWARE_MPI=ucc: %s", dlerror());
}

/* Over an intercommunicator, `all` holds only the other group's kinds. */
static void judge(comparison *done)
{
    if ((done->mine | done->all) == (AWARE_HOST | AWARE_DEVICE))
        emu_die("%s got both host and device memory: UCC hangs if the kinds differ", done->name);
    free(done);
}

/* Judges the comparisons that have ended. Returns whether any is left on `comm`, or, for
 * MPI_COMM_NULL, at all. */
static bool poll_pending(MPI_Comm comm)
{
    bool left = false;
    pthread_mutex_lock(&lock);
    for (comparison **link = &pending; *link;) {
        comparison *one = *link;
        int done = 0;
        AWARE_REAL(Test)(&one->request, &done, MPI_STATUS_IGNORE);
        if (done) {
            *link = one->next;
            judge(one);
        } else {
            left = left || comm == MPI_COMM_NULL || comm == one->comm;
            link = &one->next;
        }
    }
    pthread_mutex_unlock(&lock);
    return left;
}

static void await_pending(MPI_Comm comm)
{
    while (poll_pending(comm))
        continue;
}

/* UCC skips a call of one size that has no data. In these calls it asks for the kind of each buffer
 * that is significant, even an empty one. */
static bool looks_at_empty_buffers(const char *name)
{
    return !strstr(name, "eighbor") && !strstr(name, "_block") &&
           (strstr(name, "erv") || strstr(name, "allv") || strstr(name, "educe_scatter"));
}

void aware_compare_kinds(const aware_call *call, MPI_Comm comm)
{
    if (aware_get_mode() != AWARE_UCC || comm == MPI_COMM_NULL)
        return;
    (void)poll_pending(comm);
    comparison *one = emu_new(sizeof *one);
    *one = (comparison){.name = call->name, .comm = comm, .mine = call->kinds};
    if (looks_at_empty_buffers(call->name))
        one->mine |= call->empty_kinds;
    AWARE_REAL(Iallreduce)(&one->mine, &one->all, 1, MPI_UNSIGNED, MPI_BOR, comm, &one->request);
    if (!call->returns_early) {
        AWARE_REAL(Wait)(&one->request, MPI_STATUS_IGNORE);
        judge(one);
        return;
    }
    pthread_mutex_lock(&lock);
    one->next = pending;
    pending = one;
    pthread_mutex_unlock(&lock);
}

#define FREE(name)                                                                                 \
    AWARE_ENTRY(name, MPI_Comm *comm)                                                              \
    {                                                                                              \
        if (comm && *comm != MPI_COMM_NULL)                                                        \
            await_pending(*comm);                                                                  \
        return AWARE_REAL(name)(comm);                                                             \
    }

FREE(Comm_free)
FREE(Comm_disconnect)

AWARE_ENTRY(Finalize, void)
{
    await_pending(MPI_COMM_NULL);
    return AWARE_REAL(Finalize)();
}
