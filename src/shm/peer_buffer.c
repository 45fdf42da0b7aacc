#include "shm/peer_buffer.h"

gpmpi_peer_buffer gpmpi_peer_buffer_of(const gpmpi_team *team, uint32_t rank, gpmpi_direction dir)
{
    const gpmpi_buffer_desc *buffers = gpmpi_team_buffers(team, rank);
    const gpmpi_side_desc *out = &buffers->side[GPMPI_DIR_SEND];
    const uint32_t before = out->regular && out->blocks > 0 ? 1 : out->blocks;
    const uint32_t first = dir == GPMPI_DIR_RECV ? before : 0;
    return (gpmpi_peer_buffer){.side = buffers->side[dir],
                               .blocks = &buffers->block[first],
                               .shapes = &gpmpi_team_shapes(team, rank)[first]};
}

uint64_t gpmpi_peer_buffer_bytes(const gpmpi_peer_buffer *peer, uint32_t block)
{
    if (block >= peer->side.blocks || (int32_t)block == peer->side.skip)
        return 0;
    return peer->blocks[peer->side.regular ? 0 : block].bytes;
}

uint32_t gpmpi_peer_buffer_source(const gpmpi_team *team, gpmpi_pattern pattern, int root,
                                  uint32_t receiver, uint32_t block, uint32_t *sender)
{
    *sender = pattern == GPMPI_PATTERN_SCATTER ? (uint32_t)root : block;
    if (pattern != GPMPI_PATTERN_NEIGHBORS)
        return pattern == GPMPI_PATTERN_GATHER || pattern == GPMPI_PATTERN_ALLGATHER ? 0 : receiver;
    const gpmpi_block_desc *in =
        &gpmpi_peer_buffer_of(team, receiver, GPMPI_DIR_RECV).blocks[block];
    *sender = in->peer < 0 ? receiver : (uint32_t)in->peer;
    const gpmpi_peer_buffer out = gpmpi_peer_buffer_of(team, *sender, GPMPI_DIR_SEND);
    for (uint32_t i = 0; in->peer >= 0 && i < out.side.blocks; i++)
        if (out.blocks[i].peer == (int32_t)receiver && out.blocks[i].tag == in->tag)
            return i;
    return UINT32_MAX - 1; /* no side has this block, so its size counts as 0 */
}

static void log_unequal_sizes(const gpmpi_team *team, const gpmpi_vote *own)
{
    const gpmpi_pattern pattern = gpmpi_collectives[own->kind].pattern;
    const bool reduces = pattern == GPMPI_PATTERN_REDUCE_SCATTER;
    for (uint32_t receiver = 0; receiver < team->size; receiver++) {
        const gpmpi_peer_buffer in = gpmpi_peer_buffer_of(team, receiver, GPMPI_DIR_RECV);
        for (uint32_t block = 0; block < (reduces ? team->size : in.side.blocks); block++) {
            uint32_t sender = 0;
            const uint32_t source =
                gpmpi_peer_buffer_source(team, pattern, own->root, receiver, block, &sender);
            const gpmpi_peer_buffer out = gpmpi_peer_buffer_of(team, sender, GPMPI_DIR_SEND);
            const uint64_t sent = gpmpi_peer_buffer_bytes(&out, source),
                           expected = gpmpi_peer_buffer_bytes(&in, reduces ? 0 : block);
            if (sent != expected && (int32_t)block != in.side.skip) {
                gpmpi_vote_log_sizes(own, sender, sent, receiver, expected);
                return;
            }
        }
    }
}

gpmpi_status gpmpi_team_collect_checked(gpmpi_team *team, const gpmpi_vote *own,
                                        gpmpi_vote_result *result)
{
    gpmpi_status status = gpmpi_team_collect(team, result);
    if (status != GPMPI_OK)
        return status;
    status = gpmpi_vote_check(result, own);
    if (status == GPMPI_ERR_SIZES_DIFFER && gpmpi_vote_unbalanced(result))
        log_unequal_sizes(team, own);
    return status;
}
