#include "runtime/comm_id.h"

#include "runtime/runtime.h"
#include "util/arith.h"
#include "util/hash.h"

enum {
    WORLD_ID = 1,
    SELF_ID
};

static int keyval = MPI_KEYVAL_INVALID;
static _Thread_local uint64_t idup_id; /* set only while this thread is in MPI_Comm_idup */

static int copy_id(MPI_Comm parent, int key, void *extra, void *value, void *copy, int *copied)
{
    (void)parent;
    (void)key;
    (void)extra;
    (void)value;
    *(void **)copy = gpmpi_pointer(idup_id);
    *copied = idup_id != 0;
    return MPI_SUCCESS;
}

gpmpi_status gpmpi_comm_id_start(void)
{
    return PMPI_Comm_create_keyval(copy_id, MPI_COMM_NULL_DELETE_FN, &keyval, NULL) == MPI_SUCCESS
               ? GPMPI_OK
               : GPMPI_ERR_MPI;
}

void gpmpi_comm_id_finish(void)
{
    PMPI_Comm_free_keyval(&keyval);
}

void gpmpi_comm_id_init(gpmpi_comm *comm, MPI_Comm handle)
{
    void *value = NULL;
    int found = 0;
    if (comm->no_vote_reason != GPMPI_WHY_NONE)
        return;
    PMPI_Comm_get_attr(handle, keyval, &value, &found);
    if (handle == MPI_COMM_WORLD || handle == MPI_COMM_SELF)
        comm->id = handle == MPI_COMM_WORLD ? WORLD_ID : SELF_ID;
    else if (found)
        comm->id = gpmpi_address(value);
}

/* The communicators of one MPI_Comm_split get the same id, but have no rank in common. */
static uint64_t next_child_id(MPI_Comm parent)
{
    gpmpi_comm *comm = NULL;
    if (gpmpi_comm_find(parent, &comm) != GPMPI_OK || comm->id == 0)
        return 0;
    return gpmpi_hash(comm->id, ++comm->children) | 4;
}

/* The state of a new communicator that can have an id, or NULL. Its ranks agree on that. */
static gpmpi_comm *find_new(MPI_Comm made)
{
    gpmpi_comm *comm = NULL;
    return gpmpi_comm_find(made, &comm) == GPMPI_OK && comm->no_vote_reason == GPMPI_WHY_NONE
               ? comm
               : NULL;
}

void gpmpi_comm_id_derive(MPI_Comm parent, MPI_Comm made)
{
    const uint64_t id = next_child_id(parent);
    gpmpi_comm *comm = find_new(made);
    if (comm)
        comm->id = id;
}

void gpmpi_comm_id_broadcast(MPI_Comm made)
{
    static _Atomic uint64_t count;
    gpmpi_comm *comm = find_new(made);
    int world_rank = 0;
    if (!comm)
        return;
    PMPI_Comm_rank(gpmpi_process.world, &world_rank);
    uint64_t id = gpmpi_hash(~(uint64_t)world_rank, atomic_fetch_add(&count, 1)) | 4;
    if (GPMPI_REAL(Bcast)(&id, 1, MPI_UINT64_T, 0, made) == MPI_SUCCESS)
        comm->id = id;
}

/* MPI calls the copy function only for an attribute that the parent has. */
void gpmpi_comm_id_begin_idup(MPI_Comm parent)
{
    gpmpi_comm *comm = NULL;
    if (gpmpi_comm_find(parent, &comm) == GPMPI_OK)
        gpmpi_members_begin_idup(parent, comm->members);
    idup_id = next_child_id(parent);
    if (idup_id != 0)
        PMPI_Comm_set_attr(parent, keyval, NULL);
}

void gpmpi_comm_id_end_idup(void)
{
    idup_id = 0;
    gpmpi_members_end_idup();
}
