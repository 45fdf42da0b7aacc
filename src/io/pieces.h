/* Passes the device buffer of one file call through a host buffer, a piece at a time. A piece is a
 * range of the device buffer's packed bytes, and holds whole etypes of the file's view. */
#ifndef GPMPI_IO_PIECES_H
#define GPMPI_IO_PIECES_H

#include "cuda/event.h"
#include "datatype/copier.h"
#include "io/file.h"

typedef struct gpmpi_pieces {
    gpmpi_block block; /* the caller fills this in, and zeroes the rest */
    gpmpi_buffer host;
    gpmpi_event event; /* the application's work from before the call, which every copy follows */
    bool writes;
    MPI_File file;
    MPI_Offset start; /* where in the view a read starts, or -1 if that is not known */
    /* The library gets a piece as an array of `type`. An element has `size` bytes in `host`, and
     * `stored_size` in the file. */
    MPI_Datatype type;
    uint64_t size, stored_size;
    uint64_t piece_bytes; /* of every piece but the last */
    uint64_t from, bytes; /* the current piece */
    uint64_t moved;       /* the bytes that the library has counted so far */
    bool past_end;        /* a read has reached the end of the file */
} gpmpi_pieces;

/* Chooses the pieces, and gets the host buffer. With `whole` there is one piece. Whatever the
 * outcome, the pieces must be closed. */
gpmpi_status gpmpi_pieces_open(gpmpi_pieces *pieces, const gpmpi_file *file,
                               const gpmpi_io_call *call, bool whole);
void gpmpi_pieces_close(gpmpi_pieces *pieces);

/* Whether the next piece is the last. */
static inline bool gpmpi_pieces_at_last(const gpmpi_pieces *pieces)
{
    return pieces->block.bytes - pieces->from <= pieces->piece_bytes;
}

/* Gets the next piece ready, and puts it in the place of the buffer of `call`. */
gpmpi_status gpmpi_pieces_load(gpmpi_pieces *pieces, const gpmpi_file *file, gpmpi_io_call *call);

/* Takes note that the library has read or written the loaded piece, with this status. It copies
 * what was read to the device. A write of fewer bytes than the piece has is an error. */
gpmpi_status gpmpi_pieces_finish(gpmpi_pieces *pieces, const MPI_Status *status);

#endif
