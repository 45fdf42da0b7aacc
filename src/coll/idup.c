/* Gives a communicator from MPI_Comm_idup its team, without waiting for another rank. */
#include <stdlib.h>

#include "coll/dispatch.h"
#include "cuda/retry.h"
#include "shm/team.h"

static gpmpi_status allocate(gpmpi_idup *idup)
{
    idup->team = gpmpi_team_allocate_like(idup->parent);
    idup->attribute = calloc(1, sizeof *idup->attribute);
    if (idup->team && idup->attribute)
        return GPMPI_OK;
    gpmpi_team_destroy(idup->team);
    free(idup->attribute);
    return GPMPI_ERR_MEMORY;
}

/* A parent has a team on all its ranks or on none. A single rank can make its team at any time. */
gpmpi_status gpmpi_coll_begin_idup(MPI_Comm parent, gpmpi_idup *idup)
{
    gpmpi_comm *comm = NULL;
    gpmpi_status status = gpmpi_comm_find(parent, &comm);
    idup->parent = status == GPMPI_OK && comm->size > 1 ? comm->team : NULL;
    if (!idup->parent)
        return status == GPMPI_ERR_INVALID ? GPMPI_OK : status;
    status = GPMPI_RETRY(allocate(idup));
    if (status == GPMPI_OK)
        gpmpi_idup_team_begin(parent, idup->attribute);
    return status;
}

void gpmpi_coll_end_idup(const gpmpi_idup *idup, bool succeeded)
{
    if (!idup->parent)
        return;
    const bool taken = gpmpi_idup_team_end();
    if (taken && succeeded && gpmpi_team_duplicate(idup->parent, idup->team))
        idup->attribute->team = &idup->team->part;
    else
        gpmpi_team_destroy(idup->team);
    if (!taken)
        free(idup->attribute);
}
