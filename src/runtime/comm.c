#include "runtime/comm.h"

#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cuda/retry.h"
#include "runtime/comm_id.h"
#include "runtime/idup_team.h"
#include "runtime/runtime.h"
#include "util/settings.h"

static int keyval = MPI_KEYVAL_INVALID;
static bool library_frees_early; /* see gpmpi_comm_defer_free */

/* A cache of states, indexed by a hash of the handle. An attribute lookup would cost half of the
 * time that gpmpi may add to a host call. A stale entry is harmless: while MPI runs, states are
 * reused but never freed, and a reader compares the state's handle with its own. */
gpmpi_comm *_Atomic gpmpi_comm_slots[1 << GPMPI_COMM_SLOT_BITS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards both lists */
static gpmpi_comm *live, *spare;

static _Thread_local gpmpi_comm_freeing *innermost_freeing;

static void destroy_part(gpmpi_comm_part *part)
{
    if (part)
        part->destroy(part);
}

/* The backends' parts may refer to the team, so it goes last. */
static void disconnect(gpmpi_comm *comm)
{
    for (int backend = 0; backend < GPMPI_BACKENDS; backend++) {
        destroy_part(comm->parts[backend]);
        comm->parts[backend] = NULL;
    }
    destroy_part((gpmpi_comm_part *)comm->team);
    comm->team = NULL;
}

/* Returns the new count. Only the program's threads come here. */
static unsigned add_references(gpmpi_comm *comm, int change)
{
    if (!gpmpi_runtime_is_serial())
        return atomic_fetch_add(&comm->references, (unsigned)change) + (unsigned)change;
    const unsigned count =
        atomic_load_explicit(&comm->references, memory_order_relaxed) + (unsigned)change;
    atomic_store_explicit(&comm->references, count, memory_order_relaxed);
    return count;
}

void gpmpi_comm_hold(gpmpi_comm *comm)
{
    (void)add_references(comm, 1);
}

/* The library may free the communicator here, and then deletes its attribute. */
static void free_reference_in_library(gpmpi_comm *comm)
{
    MPI_Request request = atomic_exchange(&comm->reference_in_library, MPI_REQUEST_NULL);
    if (request != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&request);
}

void gpmpi_comm_release(gpmpi_comm *comm)
{
    const unsigned references = add_references(comm, -1);
    if (references == 1 && library_frees_early) /* the last one is the attribute's */
        free_reference_in_library(comm);
    if (references > 0)
        return;
    disconnect(comm);
    gpmpi_members_release(comm->members);
    free(comm->links[0]);
    free(comm->links[1]);
    pthread_mutex_lock(&lock);
    comm->next = spare;
    spare = comm;
    pthread_mutex_unlock(&lock);
}

static void forget(gpmpi_comm *comm)
{
    atomic_store(&comm->handle, MPI_COMM_NULL);
    pthread_mutex_lock(&lock);
    *comm->previous = comm->next;
    if (comm->next)
        comm->next->previous = comm->previous;
    pthread_mutex_unlock(&lock);
    gpmpi_comm_release(comm);
}

static gpmpi_comm_freeing *find_freeing(MPI_Comm handle)
{
    gpmpi_comm_freeing *freeing = innermost_freeing;
    while (freeing && !(freeing->comm && freeing->comm->handle == handle))
        freeing = freeing->outer;
    return freeing;
}

/* MPI calls this when the communicator is freed. Its handle may then go to another thread's new
 * communicator, so a state that lasts any longer must leave the cache. */
static int delete_attribute(MPI_Comm handle, int key, void *value, void *extra)
{
    gpmpi_comm *comm = value;
    gpmpi_comm_freeing *freeing = find_freeing(handle);
    (void)key;
    (void)extra;
    if (freeing) {
        freeing->deleted = true;
        (void)atomic_compare_exchange_strong(gpmpi_comm_slot(handle), &comm, NULL);
    } else {
        forget(comm);
    }
    return MPI_SUCCESS;
}

/* A state that is missing is made now, since no attribute can be set once their deletion has begun.
 */
void gpmpi_comm_begin_free(gpmpi_comm_freeing *freeing, MPI_Comm handle)
{
    gpmpi_comm *comm = NULL;
    const bool found = gpmpi_runtime_active() && gpmpi_comm_find(handle, &comm) == GPMPI_OK;
    *freeing = (gpmpi_comm_freeing){.comm = found ? comm : NULL, .outer = innermost_freeing};
    if (found)
        gpmpi_comm_hold(comm);
    innermost_freeing = freeing;
}

void gpmpi_comm_end_free(const gpmpi_comm_freeing *freeing)
{
    innermost_freeing = freeing->outer;
    if (freeing->deleted)
        forget(freeing->comm);
    if (freeing->comm)
        gpmpi_comm_release(freeing->comm);
}

bool gpmpi_comm_any_freeing(void)
{
    return innermost_freeing != NULL;
}

/* Two of the references are the attribute's and `freeing`'s own. */
void gpmpi_comm_defer_free(const gpmpi_comm_freeing *freeing)
{
    gpmpi_comm *comm = freeing->comm;
    MPI_Request request = MPI_REQUEST_NULL;
    if (library_frees_early && comm && atomic_load(&comm->references) > 2 &&
        GPMPI_REAL(Recv_init)(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm->handle, &request) ==
            MPI_SUCCESS)
        atomic_store(&comm->reference_in_library, request);
}

gpmpi_status gpmpi_comm_start(void)
{
    /* A build for MPICH also serves Intel MPI, so only the loaded library can tell. */
    library_frees_early = gpmpi_real_version_has("Intel(R) MPI");
    if (PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &keyval, NULL) !=
        MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    gpmpi_status status = gpmpi_members_start();
    if (status == GPMPI_OK)
        status = gpmpi_idup_team_start();
    return status == GPMPI_OK ? gpmpi_comm_id_start() : status;
}

static gpmpi_comm *first_voting(void)
{
    pthread_mutex_lock(&lock);
    gpmpi_comm *comm = live;
    while (comm && comm->no_vote_reason != GPMPI_WHY_NONE)
        comm = comm->next;
    pthread_mutex_unlock(&lock);
    return comm;
}

/* The attributes are not deleted. The program may already have freed a handle, which the MPI
 * library then keeps only for pending requests. The states are just marked as never voting. */
void gpmpi_comm_finish(bool all)
{
    for (gpmpi_comm *comm; (comm = first_voting());) {
        comm->no_vote_reason = GPMPI_WHY_OUTSIDE_WORLD;
        disconnect(comm);
    }
    if (all) {
        PMPI_Comm_free_keyval(&keyval);
        gpmpi_members_finish();
        gpmpi_idup_team_finish();
        gpmpi_comm_id_finish();
    }
}

/* Finds out whether the communicator is on one host, and whether it can vote. All its ranks get the
 * same answers. */
static void locate(gpmpi_comm *comm)
{
    comm->no_vote_reason = comm->inter ? GPMPI_WHY_INTERCOMM : GPMPI_WHY_OUTSIDE_WORLD;
    if (comm->members->scope != GPMPI_SCOPE_WORLD || gpmpi_process.world == MPI_COMM_NULL)
        return;
    comm->no_vote_reason = GPMPI_WHY_NONE;
    comm->one_host = comm->members->host_rank_count == comm->size;
}

static gpmpi_comm *allocate(void)
{
    pthread_mutex_lock(&lock);
    gpmpi_comm *comm = spare;
    if (comm)
        spare = comm->next;
    pthread_mutex_unlock(&lock);
    if (!comm) {
        if (!(comm = malloc(sizeof *comm)))
            return NULL;
        atomic_init(&comm->handle, MPI_COMM_NULL);
    }
    /* `handle` is not cleared, since other threads may be reading it through a stale cache
     * entry. */
    memset(&comm->rank, 0, sizeof *comm - offsetof(gpmpi_comm, rank));
    atomic_store(&comm->references, 1);
    atomic_store(&comm->reference_in_library, MPI_REQUEST_NULL);
    return comm;
}

/* `original` is the communicator that `handle` duplicates, or NULL. Without one, `scope` says what
 * is known about its ranks. */
static gpmpi_status create(MPI_Comm handle, const gpmpi_comm *original, gpmpi_scope scope,
                           gpmpi_comm **created)
{
    int rank = 0, size = 0, peers = 0, inter = 0;
    gpmpi_members *members =
        original ? gpmpi_members_hold(original->members) : gpmpi_members_find(handle, scope);
    gpmpi_comm *comm = members ? allocate() : NULL;
    if (!comm) {
        gpmpi_members_release(members);
        return GPMPI_ERR_MEMORY;
    }
    comm->members = members;
    comm->nccl_over_tcp = original && original->nccl_over_tcp;
    PMPI_Comm_rank(handle, &rank);
    PMPI_Comm_size(handle, &size);
    PMPI_Comm_test_inter(handle, &inter);
    if (inter)
        PMPI_Comm_remote_size(handle, &peers);
    comm->rank = (uint32_t)rank;
    comm->size = (uint32_t)size;
    comm->peers = (uint32_t)(inter ? peers : size);
    comm->inter = inter;
    comm->policy = gpmpi_config.policy;
    locate(comm);
    if (!comm->one_host || size == 1) /* it shares no vote mode with other ranks */
        comm->vote_mode.host_only_until = UINT64_MAX;
    gpmpi_status status = inter ? GPMPI_OK : gpmpi_comm_read_topology(comm, handle);
    gpmpi_comm_id_init(comm, handle);
    pthread_mutex_lock(&lock);
    comm->next = live;
    comm->previous = &live;
    if (live)
        live->previous = &comm->next;
    live = comm;
    pthread_mutex_unlock(&lock);
    if (status == GPMPI_OK && PMPI_Comm_set_attr(handle, keyval, comm) != MPI_SUCCESS)
        status = GPMPI_ERR_MPI;
    if (status != GPMPI_OK) {
        forget(comm);
        return status;
    }
    if (comm->no_vote_reason == GPMPI_WHY_NONE)
        comm->team = (struct gpmpi_team *)gpmpi_idup_team_take(handle);
    comm->team_tried = comm->team != NULL;
    atomic_store(&comm->handle, handle); /* last, since other threads may then use the state */
    *created = comm;
    return GPMPI_OK;
}

/* Threads that send on a new communicator at the same time must not each make a state. */
static gpmpi_status create_once(MPI_Comm handle, const gpmpi_comm *original, gpmpi_scope scope,
                                gpmpi_comm **comm)
{
    static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
    int found = 0;
    pthread_mutex_lock(&creation);
    PMPI_Comm_get_attr(handle, keyval, comm, &found);
    const gpmpi_status status = found ? GPMPI_OK : create(handle, original, scope, comm);
    pthread_mutex_unlock(&creation);
    return status;
}

static gpmpi_status find(MPI_Comm handle, const gpmpi_comm *original, gpmpi_scope scope,
                         gpmpi_comm **comm)
{
    int found = 0;
    if (PMPI_Comm_get_attr(handle, keyval, comm, &found) != MPI_SUCCESS)
        return GPMPI_ERR_INVALID;
    const bool complete = found && atomic_load(&(*comm)->handle) == handle;
    const gpmpi_status status = complete ? GPMPI_OK : create_once(handle, original, scope, comm);
    if (status == GPMPI_OK)
        atomic_store_explicit(gpmpi_comm_slot(handle), *comm, memory_order_release);
    return status;
}

gpmpi_status gpmpi_comm_find(MPI_Comm handle, gpmpi_comm **comm)
{
    *comm = gpmpi_comm_recent(handle);
    if (*comm)
        return GPMPI_OK;
    if (handle == MPI_COMM_NULL)
        return GPMPI_ERR_INVALID;
    const gpmpi_comm_freeing *freeing = find_freeing(handle);
    *comm = freeing ? freeing->comm : NULL;
    return *comm ? GPMPI_OK : GPMPI_RETRY(find(handle, NULL, GPMPI_SCOPE_UNKNOWN, comm));
}

static void read_backend(gpmpi_comm *comm, MPI_Info info)
{
    char value[16] = "";
    int found = 0;
#if MPI_VERSION >= 4
    int size = sizeof value;
    PMPI_Info_get_string(info, "gpmpi_backend", &size, value, &found);
#else
    PMPI_Info_get(info, "gpmpi_backend", sizeof value - 1, value, &found);
#endif
    if (!found)
        return;
    for (gpmpi_backend backend = GPMPI_BACKEND_HOST; backend < GPMPI_BACKENDS; backend++) {
        if (strcasecmp(value,
                       backend == GPMPI_BACKEND_HOST ? "auto" : gpmpi_backend_name(backend)) == 0) {
            comm->policy.backend = backend;
            return;
        }
    }
    GPMPI_WARN(
        "ignoring the info key gpmpi_backend=%s: it takes auto, direct, nccl, native or staged",
        value);
}

gpmpi_status gpmpi_comm_adopt(MPI_Comm handle, const gpmpi_origin *origin, gpmpi_comm **adopted)
{
    gpmpi_comm *parent = NULL;
    if (!origin)
        return gpmpi_comm_find(handle, adopted);
    gpmpi_status status =
        origin->parent == MPI_COMM_NULL ? GPMPI_OK : gpmpi_comm_find(origin->parent, &parent);
    if (status != GPMPI_OK)
        return status;
    const gpmpi_comm *original = origin->duplicate ? parent : NULL;
    const gpmpi_scope inherited = parent ? parent->members->scope : GPMPI_SCOPE_SESSION;
    const gpmpi_scope scope = original ? inherited : gpmpi_members_scope(inherited, handle);
    status = GPMPI_RETRY(find(handle, original, scope, adopted));
    if (status == GPMPI_OK && origin->info != MPI_INFO_NULL)
        read_backend(*adopted, origin->info);
    return status;
}
