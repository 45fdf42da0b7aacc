/* Reading the buffer descriptors that the ranks of a team have published with their votes. */
#ifndef GPMPI_SHM_PEER_BUFFER_H
#define GPMPI_SHM_PEER_BUFFER_H

#include "shm/team.h"

/* One rank's send or receive buffer, as the launcher sees it. */
typedef struct gpmpi_peer_buffer {
    gpmpi_side_desc side;
    const gpmpi_block_desc *blocks;
    const gpmpi_shape_desc *shapes;
    uint64_t bounce;     /* the rank's bounce buffer, or 0 if kernels access this side directly */
    uint64_t first_slot; /* where its first block is in the bounce buffer, in chunks */
    uint64_t *addresses; /* if accessed directly: each described block's start, then its table */
} gpmpi_peer_buffer;

/* Returns the send or receive buffer that `rank` has described. The last three fields are left
 * zero, for the launcher to fill in. */
gpmpi_peer_buffer gpmpi_peer_buffer_of(const gpmpi_team *team, uint32_t rank, gpmpi_direction dir);

/* Returns the packed size of a block, or 0 if the side has no such block or does not move it. */
uint64_t gpmpi_peer_buffer_bytes(const gpmpi_peer_buffer *peer, uint32_t block);

/* Finds the send block whose data goes to block `block` of `receiver`. Returns its index, and sets
 * `sender` to its rank. */
uint32_t gpmpi_peer_buffer_source(const gpmpi_team *team, gpmpi_pattern pattern, int root,
                                  uint32_t receiver, uint32_t block, uint32_t *sender);

/* Calls gpmpi_team_collect, and then gpmpi_vote_check. If two ranks disagree on the size of a
 * block, it logs which ranks they are. */
gpmpi_status gpmpi_team_collect_checked(gpmpi_team *team, const gpmpi_vote *own,
                                        gpmpi_vote_result *result);

#endif
