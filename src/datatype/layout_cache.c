/* The cache that finds a datatype's layout from its handle.
 *
 * Layouts are kept in a hash table. gpmpi sets an attribute on each cached type, whose delete
 * callback removes the entry before MPI can reuse the handle. The layout is not stored in the
 * attribute itself, for two reasons. Racing threads would need to set an attribute only if it is
 * absent, which MPI cannot do. And reading an attribute of a bad handle calls the program's error
 * handler.
 *
 * The delete callback may run inside the MPI library's progress engine, with the library's locks
 * held, or in MPI_Finalize. So the callback makes no MPI call, and no thread holds `lock` across
 * one. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "datatype/layout_private.h"
#include "util/log.h"

enum {
    FIRST_BUCKETS = 64
};

typedef struct entry {
    struct entry *next;
    MPI_Datatype type;
    gpmpi_layout *layout; /* one reference; NULL for a type that is past the limits */
    bool attached;        /* the attribute is set; until then the entry may be removed again */
    bool committed;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry **bucket;
static size_t buckets, entries;
static int keyval = MPI_KEYVAL_INVALID;
static MPI_Comm quiet_comm;

/* The link that points to the entry for `type`, or the null link where it belongs. */
static entry **link_to(MPI_Datatype type)
{
    entry **link = &bucket[gpmpi_layout_hash(type) & (buckets - 1)];
    while (*link && (*link)->type != type)
        link = &(*link)->next;
    return link;
}

/* Doubles the table. If memory runs out, it stays as it is, and the chains just get longer. */
static void grow(void)
{
    entry **old = bucket;
    entry **larger = calloc(2 * buckets, sizeof(entry *));
    if (!larger)
        return;
    bucket = larger;
    buckets *= 2;
    for (size_t i = 0; i < buckets / 2; i++) {
        while (old[i]) {
            entry *moved = old[i];
            old[i] = moved->next;
            moved->next = NULL;
            *link_to(moved->type) = moved;
        }
    }
    free(old);
}

static void free_entry(entry *gone)
{
    if (gone)
        gpmpi_layout_drop(gone->layout);
    free(gone);
}

static void forget(MPI_Datatype type)
{
    pthread_mutex_lock(&lock);
    entry **link = bucket ? link_to(type) : NULL;
    entry *gone = link ? *link : NULL;
    if (gone) {
        *link = gone->next;
        entries--;
    }
    pthread_mutex_unlock(&lock);
    free_entry(gone);
}

static int on_type_deleted(MPI_Datatype type, int key, void *value, void *state)
{
    (void)key, (void)value, (void)state;
    forget(type);
    return MPI_SUCCESS;
}

/* Copies the entry for `type`, and returns whether there is one. With `committed`, it first marks
 * the entry as committed. If another thread is still attaching the entry, it waits for that. */
static bool find(MPI_Datatype type, bool committed, entry *copy)
{
    for (;;) {
        pthread_mutex_lock(&lock);
        entry *found = bucket ? *link_to(type) : NULL;
        if (found) {
            found->committed |= committed;
            *copy = *found;
        }
        pthread_mutex_unlock(&lock);
        if (!found || copy->attached)
            return found != NULL;
        sched_yield();
    }
}

/* Adds an entry, which takes over the reference to `layout`. It drops the layout on failure, or if
 * another thread has added the type first. */
static gpmpi_status remember(MPI_Datatype type, gpmpi_layout *layout)
{
    entry *fresh = malloc(sizeof *fresh);
    if (!fresh) {
        gpmpi_layout_drop(layout);
        return GPMPI_ERR_MEMORY;
    }
    *fresh = (entry){.type = type, .layout = layout};

    pthread_mutex_lock(&lock);
    entry **link = link_to(type);
    bool first = *link == NULL;
    if (first) {
        *link = fresh;
        if (++entries > buckets)
            grow();
    }
    pthread_mutex_unlock(&lock);
    if (!first) {
        free_entry(fresh);
        return GPMPI_OK;
    }

    if (PMPI_Type_set_attr(type, keyval, NULL) != MPI_SUCCESS) {
        forget(type);
        return GPMPI_ERR_MPI;
    }
    pthread_mutex_lock(&lock);
    fresh->attached = true;
    pthread_mutex_unlock(&lock);
    return GPMPI_OK;
}

static void explain_limits(void)
{
    GPMPI_ERROR("a datatype is too complex for device memory: the limits are %d levels of nesting, "
                "%d irregular blocks, %d steps to flatten it (one a block, %d a nested type) and "
                "2^61 bytes; build it from vectors or subarrays, or split the call",
                GPMPI_LAYOUT_MAX_DEPTH, GPMPI_LAYOUT_MAX_RUNS, GPMPI_LAYOUT_MAX_STEPS,
                GPMPI_LAYOUT_TYPE_STEPS);
}

static gpmpi_status find_or_flatten(MPI_Datatype type, bool outermost, gpmpi_effort *effort,
                                    gpmpi_layout **layout)
{
    entry found;
    while (!find(type, outermost, &found)) {
        gpmpi_layout *made = NULL;
        gpmpi_status status = gpmpi_layout_flatten(type, effort, &made);
        /* Cache a refusal only for the outermost type. A nested type may have hit a limit just
         * because of the work spent on the types around it. */
        bool refused = outermost && status == GPMPI_ERR_LIMIT;
        if (refused)
            explain_limits();
        if (status == GPMPI_OK || refused)
            status = remember(type, made);
        if (status != GPMPI_OK)
            return status;
    }
    *layout = found.layout;
    return found.layout ? GPMPI_OK : GPMPI_ERR_LIMIT;
}

gpmpi_status gpmpi_layout_get_nested(MPI_Datatype type, gpmpi_effort *effort, gpmpi_layout **layout)
{
    *layout = gpmpi_layout_predefined(type);
    return *layout ? GPMPI_OK : find_or_flatten(type, false, effort, layout);
}

/* MPI has no query for this. A send to MPI_PROC_NULL checks the type and reads no data, and on this
 * communicator an error is returned instead of raised. */
static bool is_committed(MPI_Datatype type)
{
    static const char unread = 0;
    return PMPI_Send(&unread, 1, type, MPI_PROC_NULL, 0, quiet_comm) == MPI_SUCCESS;
}

gpmpi_status gpmpi_layout_get(MPI_Datatype type, gpmpi_layout **layout)
{
    *layout = gpmpi_layout_predefined(type);
    if (*layout)
        return GPMPI_OK;
    entry found;
    if (find(type, false, &found) && found.committed && found.layout) {
        *layout = found.layout;
        return GPMPI_OK;
    }
    if (keyval == MPI_KEYVAL_INVALID || type == MPI_DATATYPE_NULL || !is_committed(type))
        return GPMPI_ERR_INVALID;
    gpmpi_effort effort = {0};
    return find_or_flatten(type, true, &effort, layout);
}

gpmpi_status gpmpi_layout_cache_start(MPI_Comm self)
{
    entry **empty = calloc(FIRST_BUCKETS, sizeof(entry *));
    if (!empty)
        return GPMPI_ERR_MEMORY;
    if (PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, on_type_deleted, &keyval, NULL) !=
        MPI_SUCCESS) {
        free(empty);
        return GPMPI_ERR_MPI;
    }
    quiet_comm = self;
    pthread_mutex_lock(&lock);
    bucket = empty;
    buckets = FIRST_BUCKETS;
    pthread_mutex_unlock(&lock);
    return GPMPI_OK;
}

/* The attributes stay on the types that are still alive. Their delete callbacks will find no
 * entry. */
void gpmpi_layout_cache_finish(void)
{
    pthread_mutex_lock(&lock);
    entry **old = bucket;
    size_t count = buckets;
    bucket = NULL;
    buckets = entries = 0;
    pthread_mutex_unlock(&lock);

    for (size_t i = 0; i < count; i++) {
        while (old[i]) {
            entry *gone = old[i];
            old[i] = gone->next;
            free_entry(gone);
        }
    }
    free(old);
    if (keyval != MPI_KEYVAL_INVALID)
        PMPI_Type_free_keyval(&keyval);
}
