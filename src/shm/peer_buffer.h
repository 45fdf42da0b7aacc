/* Reading the buffer descriptors that the ranks of a team have published with their votes. */
#ifndef GPMPI_SHM_PEER_BUFFER_H
#define GPMPI_SHM_PEER_BUFFER_H

#include "shm/team.h"

/* One side of one rank, as the launcher reaches it. */
typedef struct gpmpi_peer_buffer {
    gpmpi_side_desc side;
    const gpmpi_block_desc *blocks;
    const gpmpi_shape_desc *shapes;
    uint64_t bounce;     /* the rank's bounce buffer, or 0 if this side is reached in place */
    uint64_t first_slot; /* where its first block is in the bounce buffer, in chunks */
    uint64_t *addresses; /* in place: for each posted block its start, then its table */
} gpmpi_peer_buffer;

/* One side of `rank`, as it has described it. The launcher's addresses are not filled in. */
gpmpi_peer_buffer gpmpi_peer_buffer_of(const gpmpi_team *team, uint32_t rank, gpmpi_direction dir);

/* The packed size of a block; 0 for one that the side lacks or that stays where it is. */
uint64_t gpmpi_peer_buffer_bytes(const gpmpi_peer_buffer *peer, uint32_t block);

/* Which block ends up in block `block` of `receiver`: returns its index, and sets `sender`. */
uint32_t gpmpi_peer_buffer_source(const gpmpi_team *team, gpmpi_pattern pattern, int root,
                                  uint32_t receiver, uint32_t block, uint32_t *sender);

/* gpmpi_team_collect, and then gpmpi_vote_check. Where two ranks disagree on the size of a block,
 * it logs which. */
gpmpi_status gpmpi_team_collect_checked(gpmpi_team *team, const gpmpi_vote *own,
                                        gpmpi_vote_result *result);

#endif
