/* What the ranks of a host need in order to name a communicator and each other in shared memory.
 *
 * A communicator's "id" is a number on which all its ranks agree, and which no other communicator
 * of any of them has. It is 0 where they have none: for intercommunicators, and outside
 * MPI_COMM_WORLD. */
#ifndef GPMPI_RUNTIME_COMM_ID_H
#define GPMPI_RUNTIME_COMM_ID_H

#include "runtime/comm.h"

gpmpi_status gpmpi_comm_id_start(void);
void gpmpi_comm_id_finish(void);

/* For a new state: sets its id, if it is known by now. */
void gpmpi_comm_id_init(gpmpi_comm *comm, MPI_Comm handle);

/* After a constructor that all ranks of `parent` have called. They count those calls alike, so the
 * id needs no communication. `made` may be MPI_COMM_NULL. */
void gpmpi_comm_id_derive(MPI_Comm parent, MPI_Comm made);

/* After any other blocking constructor. It is collective over `made`. */
void gpmpi_comm_id_broadcast(MPI_Comm made);

/* These go around MPI_Comm_idup. Its new communicator cannot be used yet, so its id and its members
 * reach it as copied attributes. */
void gpmpi_comm_id_begin_idup(MPI_Comm parent);
void gpmpi_comm_id_end_idup(void);

/* The rank on this host of `rank` of the communicator, or -1 if it is elsewhere, or is no rank. */
static inline int32_t gpmpi_comm_host_rank(const gpmpi_comm *comm, int rank)
{
    const gpmpi_host_rank *ranks = comm->members->host_ranks;
    uint32_t low = 0, high = comm->members->host_rank_count;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        if (ranks[middle].rank == rank)
            return ranks[middle].on_host;
        if (ranks[middle].rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

/* Whether a receive from `source` could get its message from this host. */
static inline bool gpmpi_comm_may_be_on_host(const gpmpi_comm *comm, int source)
{
    return source == MPI_ANY_SOURCE || gpmpi_comm_host_rank(comm, source) >= 0;
}

#endif
