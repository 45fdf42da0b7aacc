/* Passes a team to a communicator from MPI_Comm_idup. That communicator cannot be used when the
 * call returns, so it has no state yet. The team waits for it in an attribute, which the MPI
 * library copies during the call. */
#ifndef GPMPI_RUNTIME_IDUP_TEAM_H
#define GPMPI_RUNTIME_IDUP_TEAM_H

#include "runtime/comm.h"

/* The attribute's value. It comes from malloc, and is freed with the communicator. */
typedef struct gpmpi_idup_team {
    gpmpi_comm_part *team; /* NULL if there is none, or once the state has taken it */
} gpmpi_idup_team;

gpmpi_status gpmpi_idup_team_start(void);
void gpmpi_idup_team_finish(void);

/* These go around the MPI library's call. The second returns whether the new communicator has taken
 * `value`, whose team the caller may then still set. If not, `value` remains the caller's. */
void gpmpi_idup_team_begin(MPI_Comm parent, gpmpi_idup_team *value);
bool gpmpi_idup_team_end(void);

/* Returns the team that waits for `handle`, or NULL. The caller then owns it. */
gpmpi_comm_part *gpmpi_idup_team_take(MPI_Comm handle);

#endif
