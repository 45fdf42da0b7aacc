/* MPI-IO on buffers that may be device memory. The MPI library reads and writes the file, and gpmpi
 * passes the data through host memory. Each function returns an MPI error code, already raised. */
#ifndef GPMPI_IO_IO_H
#define GPMPI_IO_IO_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

/* What says where in the file a call starts: an explicit offset, or one of MPI's file pointers. */
typedef enum gpmpi_io_position {
    GPMPI_IO_EXPLICIT,
    GPMPI_IO_INDIVIDUAL,
    GPMPI_IO_SHARED,
    GPMPI_IO_POSITIONS
} gpmpi_io_position;

typedef enum gpmpi_io_form {
    GPMPI_IO_BLOCKING,
    GPMPI_IO_NONBLOCKING,
    GPMPI_IO_BEGIN, /* the two calls of a split collective */
    GPMPI_IO_END,
    GPMPI_IO_FORMS
} gpmpi_io_form;

/* MPI's data access routines, as X(prefix, suffix, position, is collective, form, ...). A row
 * stands for two functions, whose names have "read" or "write" between the prefix and the suffix.
 */
#define GPMPI_IO_ACCESSES(X, ...)                                                                  \
    X(, _at, EXPLICIT, false, BLOCKING, __VA_ARGS__)                                               \
    X(i, _at, EXPLICIT, false, NONBLOCKING, __VA_ARGS__)                                           \
    X(, _at_all, EXPLICIT, true, BLOCKING, __VA_ARGS__)                                            \
    X(i, _at_all, EXPLICIT, true, NONBLOCKING, __VA_ARGS__)                                        \
    X(, _at_all_begin, EXPLICIT, true, BEGIN, __VA_ARGS__)                                         \
    X(, , INDIVIDUAL, false, BLOCKING, __VA_ARGS__)                                                \
    X(i, , INDIVIDUAL, false, NONBLOCKING, __VA_ARGS__)                                            \
    X(, _all, INDIVIDUAL, true, BLOCKING, __VA_ARGS__)                                             \
    X(i, _all, INDIVIDUAL, true, NONBLOCKING, __VA_ARGS__)                                         \
    X(, _all_begin, INDIVIDUAL, true, BEGIN, __VA_ARGS__)                                          \
    X(, _shared, SHARED, false, BLOCKING, __VA_ARGS__)                                             \
    X(i, _shared, SHARED, false, NONBLOCKING, __VA_ARGS__)                                         \
    X(, _ordered, SHARED, true, BLOCKING, __VA_ARGS__)                                             \
    X(, _ordered_begin, SHARED, true, BEGIN, __VA_ARGS__)

/* The ends of the split collectives, as X(suffix, position). */
#define GPMPI_IO_ENDS(X) X(_at_all_end, EXPLICIT) X(_all_end, INDIVIDUAL) X(_ordered_end, SHARED)

/* One call of those functions. Arguments that it lacks are zero. */
typedef struct gpmpi_io_call {
    const char *name;
    gpmpi_io_position position;
    gpmpi_io_form form;
    bool writes, collective;
    bool wide; /* a large-count form */
    MPI_File file;
    MPI_Offset offset;
    void *buffer;
    int64_t count;
    MPI_Datatype type;
    MPI_Status *status;
    MPI_Request *request;
} gpmpi_io_call;

/* Serves a call of any form but GPMPI_IO_END, and of that form. */
int gpmpi_io_run(const gpmpi_io_call *call);
int gpmpi_io_end(const gpmpi_io_call *call);

/* Makes the call in the MPI library, as it is. */
int gpmpi_io_issue(const gpmpi_io_call *call);

/* MPI_File_open, MPI_File_close and MPI_File_set_view. */
int gpmpi_io_open(MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *handle);
int gpmpi_io_close(MPI_File *handle);
int gpmpi_io_set_view(MPI_File handle, MPI_Offset displacement, MPI_Datatype etype,
                      MPI_Datatype filetype, const char *representation, MPI_Info info);

/* MPI_File_seek and MPI_File_get_position. */
int gpmpi_io_seek(MPI_File handle, MPI_Offset offset, int whence);
int gpmpi_io_get_position(MPI_File handle, MPI_Offset *offset);

#endif
