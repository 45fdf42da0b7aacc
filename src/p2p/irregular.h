/* Messages whose datatype is past gpmpi's limits (datatype/layout.h), in memory that the MPI
 * library can use. Where gpmpi needs their bytes, it has the library pack or unpack them. */
#ifndef GPMPI_P2P_IRREGULAR_H
#define GPMPI_P2P_IRREGULAR_H

#include "datatype/block.h"
#include "p2p/message.h"

typedef struct gpmpi_irregular {
    gpmpi_p2p_side side; /* the program's buffer, with a reference of gpmpi's own to its type */
    uint64_t capacity;   /* of that buffer, in packed bytes */
    gpmpi_block packed;  /* in host memory */
} gpmpi_irregular;

/* Whether a described buffer is of this kind. */
static inline bool gpmpi_irregular_is(const gpmpi_block *block)
{
    return !block->layout && block->count > 0;
}

/* Returns NULL if there is no memory. */
gpmpi_irregular *gpmpi_irregular_create(const gpmpi_p2p_side *side);
void gpmpi_irregular_destroy(gpmpi_irregular *irregular); /* which may be NULL */

/* Gives `packed` room for as much of a message of `bytes` bytes as the buffer can hold. It makes no
 * MPI call, so the progress thread may call it. */
gpmpi_status gpmpi_irregular_reserve(gpmpi_irregular *irregular, uint64_t bytes);

/* Copies all of `packed` from, or to, the program's buffer. */
gpmpi_status gpmpi_irregular_pack(const gpmpi_irregular *irregular);
gpmpi_status gpmpi_irregular_unpack(const gpmpi_irregular *irregular);

/* `packed` as an argument for the library, with the peer and tag of the program's call. */
gpmpi_p2p_side gpmpi_irregular_packed_side(const gpmpi_irregular *irregular);

#endif
