/* The entry points of MPI-IO. Any of them may synchronise ranks, like the calls of
 * pmpi/synchronise.c. */
#include "io/io.h"

#include "p2p/message.h"
#include "pmpi/entry.h"
#include "request/request.h"

#define SERVE(step) (gpmpi_p2p_notice_cuda(), gpmpi_request_reaped(step))

/* What comes before the buffer, by position, and after it, by form. _P gives parameters, _A
 * arguments and _F the fields of a gpmpi_io_call. */
#define EXPLICIT_P MPI_File file, MPI_Offset offset
#define EXPLICIT_A file, offset
#define EXPLICIT_F .file = file, .offset = offset
#define INDIVIDUAL_P MPI_File file
#define INDIVIDUAL_A file
#define INDIVIDUAL_F .file = file
#define SHARED_P INDIVIDUAL_P
#define SHARED_A INDIVIDUAL_A
#define SHARED_F INDIVIDUAL_F
#define BLOCKING_P , MPI_Status *status
#define BLOCKING_A , status
#define BLOCKING_F .status = status
#define NONBLOCKING_P , MPI_Request *request
#define NONBLOCKING_A , request
#define NONBLOCKING_F .request = request
#define BEGIN_P
#define BEGIN_A
#define BEGIN_F

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define ACCESS(function, Buffer, is_write, where, is_collective, shape, is_wide, N)                \
    GPMPI_ENTRY(function, (where##_P, Buffer * buffer, N count, MPI_Datatype type shape##_P),      \
                (where##_A, buffer, count, type shape##_A))                                        \
    {                                                                                              \
        const gpmpi_io_call call = {"MPI_" #function, GPMPI_IO_##where, GPMPI_IO_##shape,          \
                                    is_write,         is_collective,    is_wide,                   \
                                    where##_F,        .count = count,   .buffer = (void *)buffer,  \
                                    .type = type,     shape##_F};                                  \
        return SERVE(gpmpi_io_run(&call));                                                         \
    }
#define ACCESSES(prefix, suffix, where, is_collective, shape, c, ...)                              \
    ACCESS(File_##prefix##read##suffix##c, void, false, where, is_collective, shape, __VA_ARGS__)  \
    ACCESS(File_##prefix##write##suffix##c, const void, true, where, is_collective, shape,         \
           __VA_ARGS__)

#define END(function, Buffer, is_write, where)                                                     \
    GPMPI_ENTRY(function, (MPI_File file, Buffer * buffer, MPI_Status * status),                   \
                (file, buffer, status))                                                            \
    {                                                                                              \
        const gpmpi_io_call call = {"MPI_" #function, GPMPI_IO_##where,        GPMPI_IO_END,       \
                                    is_write,         .collective = true,      .file = file,       \
                                    .status = status, .buffer = (void *)buffer};                   \
        return SERVE(gpmpi_io_end(&call));                                                         \
    }
#define ENDS(suffix, where)                                                                        \
    END(File_read##suffix, void, false, where) END(File_write##suffix, const void, true, where)
/* NOLINTEND(bugprone-macro-parentheses) */

GPMPI_IO_ACCESSES(ACCESSES, , false, int)
#if MPI_VERSION >= 4
GPMPI_IO_ACCESSES(ACCESSES, _c, true, MPI_Count)
#endif
GPMPI_IO_ENDS(ENDS)

GPMPI_ENTRY(File_open, (MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *file),
            (comm, name, mode, info, file))
{
    return SERVE(gpmpi_io_open(comm, name, mode, info, file));
}

GPMPI_ENTRY(File_close, (MPI_File * file), (file))
{
    return SERVE(gpmpi_io_close(file));
}

GPMPI_ENTRY(File_set_view,
            (MPI_File file, MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype,
             const char *representation, MPI_Info info),
            (file, displacement, etype, filetype, representation, info))
{
    return SERVE(gpmpi_io_set_view(file, displacement, etype, filetype, representation, info));
}

GPMPI_ENTRY(File_seek, (MPI_File file, MPI_Offset offset, int whence), (file, offset, whence))
{
    return SERVE(gpmpi_io_seek(file, offset, whence));
}

GPMPI_ENTRY(File_get_position, (MPI_File file, MPI_Offset *offset), (file, offset))
{
    return gpmpi_io_get_position(file, offset);
}
