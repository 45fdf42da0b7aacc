/* What the tests of MPI-IO share: one way to make any of MPI's reads and writes, and access to a
 * file that bypasses MPI. */
#ifndef TEST_FILES_H
#define TEST_FILES_H

#include "../harness/harness.h"

typedef enum io_position {
    AT_OFFSET,
    AT_OWN_POINTER,
    AT_SHARED_POINTER
} io_position;

typedef enum io_form {
    IO_BLOCKING,
    IO_NONBLOCKING,
    IO_SPLIT
} io_form;

typedef struct io_routine {
    const char *name; /* of the read */
    io_position position;
    bool collective;
    io_form form;
} io_routine;

#define IO_ROUTINES 14
extern const io_routine io_routines[IO_ROUTINES];

/* Finds a routine by its name, such as "iread_at". */
const io_routine *io_routine_named(const char *name);

typedef struct io_call {
    const io_routine *routine;
    bool writes;
    bool wide; /* the large-count form, where the library has one */
    MPI_File file;
    MPI_Offset offset;
    void *buffer;
    int count;
    MPI_Datatype type;
    MPI_Request request; /* set by io_start */
    MPI_Status status;
} io_call;

/* io_start makes the call, and io_complete waits for it or ends it. io_run does both, and returns
 * the first error. */
int io_start(io_call *call);
int io_complete(io_call *call);
int io_run(io_call *call);

/* The bytes that the call's status counts. */
size_t io_counted(const io_call *call);

/* GPMPI_FILE_BUFFER, which the jobs give in bytes. If it is `inf`, this is a small size. */
size_t io_piece_bytes(void);

/* Collective. Makes the job's file anew with these contents, which matter on rank 0, and opens it.
 */
MPI_File io_open(const void *contents, size_t bytes, int mode);

/* Collective. Opens the job's file as it is. */
MPI_File io_reopen(int mode);

/* Collective. Opens a new file, which closing deletes. With `exchanges`, ROMIO's ranks exchange
 * data in every collective call. */
MPI_File io_open_empty(const char *name, bool exchanges);

/* Between these two, this rank cannot write a file's bytes from `place` on. The limit on the size
 * of files stands in for a disk that fills. */
void io_fill_disk_at(size_t place);
void io_free_disk(void);

/* Collective. Closes the file, and checks that it has exactly these contents, unless they are NULL.
 */
void io_close(MPI_File *file, const void *contents, size_t bytes);

#endif
