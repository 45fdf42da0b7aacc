#include "backend/direct/messages/pieces.h"

#include <stdlib.h>

#include "backend/direct/messages/messages.h"
#include "util/arith.h"

gpmpi_pieces *gpmpi_pieces_create(const gpmpi_pieces *setup)
{
    gpmpi_pieces *pieces = malloc(sizeof *pieces);
    if (pieces)
        *pieces = *setup;
    return pieces;
}

/* The first test marks the stream, so it must come before the next piece is started. */
static void start_piece(gpmpi_pieces *pieces, uint64_t number)
{
    const uint64_t slot = number % GPMPI_RING_PIECES, from = number * pieces->piece_bytes;
    const gpmpi_packed_address place = {pieces->ring.address + slot * pieces->piece_bytes,
                                        pieces->ring.visible};
    gpmpi_copier *copier = &pieces->copiers[slot];
    gpmpi_messages.copies++;
    (pieces->pack ? gpmpi_copier_pack : gpmpi_copier_unpack)(
        copier, pieces->block, from, gpmpi_clip(pieces->bytes, from, pieces->piece_bytes), place);
    pieces->outcomes[slot] = gpmpi_copier_test(copier);
}

/* Returns whether the oldest piece in flight has ended. */
static bool test_oldest(gpmpi_pieces *pieces)
{
    const uint64_t slot = pieces->ended % GPMPI_RING_PIECES;
    gpmpi_status *outcome = &pieces->outcomes[slot];
    if (*outcome == GPMPI_PENDING)
        *outcome = gpmpi_copier_test(&pieces->copiers[slot]);
    if (*outcome > GPMPI_PENDING && !pieces->retried) {
        pieces->retried = true;
        start_piece(pieces, pieces->ended);
    }
    if (*outcome == GPMPI_PENDING)
        return false;
    if (pieces->status == GPMPI_OK)
        pieces->status = *outcome;
    pieces->copied += pieces->status == GPMPI_OK;
    pieces->retried = false;
    pieces->ended++;
    return true;
}

gpmpi_status gpmpi_pieces_advance(gpmpi_pieces *pieces, uint64_t allowed)
{
    const uint64_t total = gpmpi_divide_up(pieces->bytes, pieces->piece_bytes);
    const uint64_t limit = gpmpi_min(gpmpi_min(total, allowed), pieces->ended + GPMPI_RING_PIECES);
    while (pieces->status == GPMPI_OK && pieces->started < limit) {
        start_piece(pieces, pieces->started++);
        /* The CPU's copies end at once. The other rank should hear of each without delay. */
        if (pieces->block->memory.kind == GPMPI_MEMORY_HOST)
            break;
    }
    while (gpmpi_pieces_in_flight(pieces))
        if (!test_oldest(pieces))
            return GPMPI_PENDING;
    return pieces->status == GPMPI_OK && pieces->copied < total ? GPMPI_PENDING : pieces->status;
}
