#include "runtime/members.h"

#include <stdlib.h>

#include "runtime/runtime.h"
#include "util/arith.h"

static int keyval = MPI_KEYVAL_INVALID;

/* Set only while this thread is in MPI_Comm_idup. The attribute is copied at no other time, because
 * Open MPI also copies attributes in MPI_Comm_create_group, to a communicator of other ranks. */
static _Thread_local gpmpi_members *idup_members;

gpmpi_members *gpmpi_members_hold(gpmpi_members *members)
{
    atomic_fetch_add(&members->references, 1);
    return members;
}

void gpmpi_members_release(gpmpi_members *members)
{
    if (members && atomic_fetch_sub(&members->references, 1) == 1)
        free(members);
}

static int copy_attribute(MPI_Comm parent, int key, void *extra, void *value, void *copy,
                          int *copied)
{
    (void)parent, (void)key, (void)extra, (void)value;
    *copied = idup_members != NULL;
    if (idup_members)
        *(void **)copy = gpmpi_members_hold(idup_members);
    return MPI_SUCCESS;
}

static int delete_attribute(MPI_Comm handle, int key, void *value, void *extra)
{
    (void)handle, (void)key, (void)extra;
    gpmpi_members_release(value);
    return MPI_SUCCESS;
}

gpmpi_status gpmpi_members_start(void)
{
    return PMPI_Comm_create_keyval(copy_attribute, delete_attribute, &keyval, NULL) == MPI_SUCCESS
               ? GPMPI_OK
               : GPMPI_ERR_MPI;
}

void gpmpi_members_finish(void)
{
    PMPI_Comm_free_keyval(&keyval);
}

/* MPI calls the copy function only for an attribute that the parent has. */
void gpmpi_members_begin_idup(MPI_Comm parent, gpmpi_members *members)
{
    idup_members = members;
    PMPI_Comm_set_attr(parent, keyval, NULL);
}

void gpmpi_members_end_idup(void)
{
    idup_members = NULL;
}

static bool may_be_in_world(MPI_Comm handle)
{
    int inter = 0;
    PMPI_Comm_test_inter(handle, &inter);
    return !inter && gpmpi_process.world != MPI_COMM_NULL;
}

/* Returns whether all ranks of `made` are in MPI_COMM_WORLD. In round k each rank looks up the two
 * ranks at distance 2^k, and passes on what it knows, as in a dissemination barrier. A rank of
 * another job may not have gpmpi, so no message goes to it. The program cannot have posted a
 * receive on `made` yet, and its own sends come after these. */
static bool agree_all_in_world(MPI_Comm made)
{
    MPI_Group group = MPI_GROUP_NULL;
    int rank = 0, size = 0, all = 1;
    PMPI_Comm_rank(made, &rank);
    PMPI_Comm_size(made, &size);
    PMPI_Comm_group(made, &group);
    for (int64_t distance = 1; distance < size; distance *= 2) {
        const int peers[2] = {(int)((rank + distance) % size),
                              (int)((rank - distance + size) % size)};
        int in_world[2] = {MPI_UNDEFINED, MPI_UNDEFINED}, theirs = 0;
        PMPI_Group_translate_ranks(group, 2, peers, gpmpi_process.world_group, in_world);
        GPMPI_REAL(Sendrecv)
        (&all, 1, MPI_INT, in_world[0] == MPI_UNDEFINED ? MPI_PROC_NULL : peers[0], 0, &theirs, 1,
         MPI_INT, in_world[1] == MPI_UNDEFINED ? MPI_PROC_NULL : peers[1], 0, made,
         MPI_STATUS_IGNORE);
        all = all && theirs;
    }
    PMPI_Group_free(&group);
    return all;
}

gpmpi_scope gpmpi_members_scope(gpmpi_scope parent, MPI_Comm made)
{
    if (parent == GPMPI_SCOPE_WORLD || parent == GPMPI_SCOPE_SESSION)
        return parent;
    return may_be_in_world(made) && agree_all_in_world(made) ? GPMPI_SCOPE_WORLD
                                                             : GPMPI_SCOPE_OTHER;
}

/* For a communicator whose constructor gpmpi has not seen. Apart from the two predefined ones and
 * intercommunicators, that is one which the MPI library has made by an extension of its own. Only
 * that rare case compares whole groups. */
static gpmpi_scope look_up_scope(MPI_Comm handle)
{
    MPI_Group group = MPI_GROUP_NULL, rest = MPI_GROUP_EMPTY;
    int left = 1;
    if (!may_be_in_world(handle))
        return GPMPI_SCOPE_OTHER;
    if (handle == MPI_COMM_WORLD || handle == MPI_COMM_SELF)
        return GPMPI_SCOPE_WORLD;
    PMPI_Comm_group(handle, &group);
    if (PMPI_Group_difference(group, gpmpi_process.world_group, &rest) == MPI_SUCCESS)
        PMPI_Group_size(rest, &left);
    if (rest != MPI_GROUP_EMPTY)
        PMPI_Group_free(&rest);
    PMPI_Group_free(&group);
    return left == 0 ? GPMPI_SCOPE_WORLD : GPMPI_SCOPE_OTHER;
}

static int compare_ranks(const void *left, const void *right)
{
    return ((const gpmpi_host_rank *)left)->rank - ((const gpmpi_host_rank *)right)->rank;
}

/* It translates the host's ranks, not the communicator's, which may be far more. */
static bool list_host_ranks(gpmpi_members *members, MPI_Comm handle)
{
    const uint32_t count = gpmpi_process.host_size;
    int *on_host = malloc(2 * sizeof *on_host * count);
    MPI_Group group = MPI_GROUP_NULL;
    if (!on_host)
        return false;
    int *ranks = on_host + count;
    for (uint32_t i = 0; i < count; i++)
        on_host[i] = (int)i;
    PMPI_Comm_group(handle, &group);
    PMPI_Group_translate_ranks(gpmpi_process.host_group, (int)count, on_host, group, ranks);
    PMPI_Group_free(&group);
    for (uint32_t i = 0; i < count; i++)
        if (ranks[i] != MPI_UNDEFINED)
            members->host_ranks[members->host_rank_count++] =
                (gpmpi_host_rank){ranks[i], (int32_t)i};
    free(on_host);
    qsort(members->host_ranks, members->host_rank_count, sizeof *members->host_ranks,
          compare_ranks);
    return true;
}

gpmpi_members *gpmpi_members_find(MPI_Comm handle, gpmpi_scope scope)
{
    gpmpi_members *members = NULL;
    int found = 0, size = 0;
    PMPI_Comm_get_attr(handle, keyval, &members, &found);
    if (found && members)
        return gpmpi_members_hold(members);
    if (scope == GPMPI_SCOPE_UNKNOWN)
        scope = look_up_scope(handle);
    if (scope == GPMPI_SCOPE_WORLD)
        PMPI_Comm_size(handle, &size);
    members = malloc(sizeof *members + sizeof *members->host_ranks *
                                           gpmpi_min(gpmpi_process.host_size, (uint64_t)size));
    if (!members)
        return NULL;
    *members = (gpmpi_members){.references = 1, .scope = scope};
    if (scope != GPMPI_SCOPE_WORLD || list_host_ranks(members, handle))
        return members;
    free(members);
    return NULL;
}
