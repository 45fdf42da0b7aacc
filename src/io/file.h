/* What gpmpi keeps for each open file. */
#ifndef GPMPI_IO_FILE_H
#define GPMPI_IO_FILE_H

#include <pthread.h>
#include <stdatomic.h>

#include "io/io.h"
#include "util/status.h"

typedef struct gpmpi_file {
    MPI_File handle;
    /* A private communicator of the ranks that opened the file. It is MPI_COMM_NULL if they have
     * nothing to agree on: there is one rank, or none has a CUDA driver. */
    MPI_Comm comm;
    bool sequential;     /* MPI_MODE_SEQUENTIAL */
    bool converts;       /* the view's data representation is not that of memory */
    bool empty_view;     /* its filetype has no data */
    uint64_t etype_size; /* of the view's elementary type, in which offsets count */
    /* A call holds this while it uses the individual file pointer, so that another thread's call
     * does not come between its pieces. It is recursive, since an error handler may use the file.
     */
    pthread_mutex_t pointer_mutex;
    bool has_saved_pointer; /* see io/file_pointer.h; the mutex guards both */
    MPI_Offset saved_pointer;
    atomic_uint references;        /* one while it is open, and one for each pending collective */
    struct gpmpi_io_access *split; /* the split collective that gpmpi must end, or NULL */
    bool split_made_explicit;      /* the program began an ordered call, and the library another */
} gpmpi_file;

/* Returns NULL for a handle that is invalid, or if gpmpi is disabled. */
gpmpi_file *gpmpi_file_find(MPI_File handle);

/* The request of a nonblocking collective holds its file's record, which thus outlives a file that
 * the program closes too early. */
gpmpi_file *gpmpi_file_hold(gpmpi_file *file);
void gpmpi_file_release(gpmpi_file *file);

static inline bool gpmpi_file_has_pending(const gpmpi_file *file)
{
    return atomic_load(&file->references) > 1;
}

/* Collective. Returns whether `mine` is true on any rank that opened the file. */
bool gpmpi_file_any(const gpmpi_file *file, bool mine);

/* Collective. Moves the shared file pointer as an ordered call would, in which this rank accesses
 * `bytes`. Sets `offset` to where this rank's part starts. If it fails, it does so on all ranks. */
gpmpi_status gpmpi_file_take_ordered(const gpmpi_file *file, uint64_t bytes, MPI_Offset *offset);

/* `*bytes` of data start at `offset` in the view. This lowers `*bytes` to those that lie before the
 * end of the file. */
gpmpi_status gpmpi_file_clip(const gpmpi_file *file, MPI_Offset offset, uint64_t *bytes);

/* Frees a split collective that the program has not ended. It is in io/access.c. */
void gpmpi_io_release(struct gpmpi_io_access *access);

#endif
