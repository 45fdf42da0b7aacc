/* Where the data of an outgoing message lies: in the program's buffer at first, and perhaps in a
 * bounce buffer later. For outgoing.c alone. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_SOURCE_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_SOURCE_H

#include "backend/direct/messages/batch.h"
#include "backend/direct/messages/pieces.h"
#include "backend/direct/messages/space.h"

typedef struct gpmpi_source {
    gpmpi_record *record;
    gpmpi_block block;        /* the data */
    gpmpi_export_holds holds; /* while the program's buffer is offered in place */
    /* `space[current]` holds the data, if that has been copied. The other is being filled: it is
     * the next home of the data, or the ring. */
    gpmpi_space space[2];
    uint8_t current;
    bool alone; /* the rank had no other send to complete when the data was ready */
    gpmpi_copy copy;
    gpmpi_pieces *pieces;
} gpmpi_source;

/* The kind of bounce buffer that holds the data, or GPMPI_SPACE_NONE for the program's buffer. */
static inline gpmpi_space_kind gpmpi_source_kind(const gpmpi_source *source)
{
    return source->space[source->current].kind;
}

/* Whether pieces would be faster than a copy of the whole message. */
bool gpmpi_source_prefers_ring(const gpmpi_source *source);

/* Starts to copy the whole message to the bounce buffer that suits its receiver, or with `to_host`
 * to a host heap. Without room there, `or_private` allows private memory. Returns false, with
 * nothing changed, if there is no room. The record must be POSTED. */
bool gpmpi_source_start_copy(gpmpi_source *source, bool to_host, bool or_private);

/* GPMPI_PENDING, or the copy's outcome. After a success the copy is the source, and unless it is
 * private, the record has its location. */
gpmpi_status gpmpi_source_test_copy(gpmpi_source *source);

/* Takes the ring that the receiver has requested, and describes it in the record. Returns
 * GPMPI_PENDING if there is no room yet. */
gpmpi_status gpmpi_source_start_ring(gpmpi_source *source);

/* Fills the slots of the ring that the receiver has emptied; with `stop`, only finishes those
 * begun. Returns GPMPI_PENDING, or the outcome once the last piece is in the ring. */
gpmpi_status gpmpi_source_fill_ring(gpmpi_source *source, bool stop);

/* These two free the ring, or everything. No copy may be in flight. */
void gpmpi_source_drop_ring(gpmpi_source *source);
void gpmpi_source_release(gpmpi_source *source);

#endif
