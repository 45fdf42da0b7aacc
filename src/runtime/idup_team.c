#include "runtime/idup_team.h"

#include <stdlib.h>

static int keyval = MPI_KEYVAL_INVALID;
static _Thread_local gpmpi_idup_team *offered; /* set only while this thread is in MPI_Comm_idup */

static int copy_attribute(MPI_Comm parent, int key, void *extra, void *value, void *copy,
                          int *copied)
{
    (void)parent, (void)key, (void)extra, (void)value;
    *(void **)copy = offered;
    *copied = offered != NULL;
    offered = NULL;
    return MPI_SUCCESS;
}

static int delete_attribute(MPI_Comm handle, int key, void *value, void *extra)
{
    gpmpi_idup_team *waiting = value;
    (void)handle, (void)key, (void)extra;
    if (waiting && waiting->team)
        waiting->team->destroy(waiting->team);
    free(waiting);
    return MPI_SUCCESS;
}

gpmpi_status gpmpi_idup_team_start(void)
{
    return PMPI_Comm_create_keyval(copy_attribute, delete_attribute, &keyval, NULL) == MPI_SUCCESS
               ? GPMPI_OK
               : GPMPI_ERR_MPI;
}

void gpmpi_idup_team_finish(void)
{
    PMPI_Comm_free_keyval(&keyval);
}

/* MPI calls the copy function only for an attribute that the parent has. */
void gpmpi_idup_team_begin(MPI_Comm parent, gpmpi_idup_team *value)
{
    PMPI_Comm_set_attr(parent, keyval, NULL);
    offered = value;
}

bool gpmpi_idup_team_end(void)
{
    const bool taken = offered == NULL;
    offered = NULL;
    return taken;
}

gpmpi_comm_part *gpmpi_idup_team_take(MPI_Comm handle)
{
    gpmpi_idup_team *waiting = NULL;
    int found = 0;
    PMPI_Comm_get_attr(handle, keyval, &waiting, &found);
    if (!found || !waiting)
        return NULL;
    gpmpi_comm_part *team = waiting->team;
    waiting->team = NULL;
    return team;
}
