/* Copies between a buffer and a bounce buffer in pieces, several at a time. It serves any memory
 * and layout, so it is also what whole messages fall back on, as one piece. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_PIECES_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_PIECES_H

#include "datatype/copier.h"
#include "shm/mailbox.h"

typedef struct gpmpi_pieces {
    /* Set by the caller, who zeroes the rest. */
    const gpmpi_block *block;
    gpmpi_packed_address ring;
    uint64_t bytes, piece_bytes;
    bool pack; /* into the ring, as a sender does */

    uint64_t copied; /* the pieces that are finished and right */
    uint64_t started, ended;
    bool retried;
    gpmpi_status status;
    gpmpi_status outcomes[GPMPI_RING_PIECES];
    gpmpi_copier copiers[GPMPI_RING_PIECES];
} gpmpi_pieces;

/* Returns a copy of `setup` that the caller must free, or NULL. */
gpmpi_pieces *gpmpi_pieces_create(const gpmpi_pieces *setup);

/* Starts the pieces below number `allowed`, and notes those that have ended. Returns GPMPI_PENDING,
 * or the outcome once all are copied, or once one has failed twice and the others have ended. */
gpmpi_status gpmpi_pieces_advance(gpmpi_pieces *pieces, uint64_t allowed);

static inline bool gpmpi_pieces_in_flight(const gpmpi_pieces *pieces)
{
    return pieces && pieces->ended < pieces->started;
}

#endif
