/* Turns a gpmpi_io_call back into a call to the MPI library's function. */
#include "io/io.h"
#include "runtime/real.h"

#define KEY(position, form, collective, writes, wide)                                              \
    (((int)(position)*GPMPI_IO_FORMS + (int)(form)) * 8 + (collective)*4 + (writes)*2 + (wide))

/* The arguments that come before and after the buffer's. */
#define EXPLICIT_A call->file, call->offset
#define INDIVIDUAL_A call->file
#define SHARED_A call->file
#define BLOCKING_A , call->status
#define NONBLOCKING_A , call->request
#define BEGIN_A

#define CASE(function, position, form, collective, writes, wide, N)                                \
    case KEY(GPMPI_IO_##position, GPMPI_IO_##form, collective, writes, wide):                      \
        return GPMPI_REAL(function)(position##_A, call->buffer, (N)call->count,                    \
                                    call->type form##_A);
#define CASES(prefix, suffix, position, collective, form, c, wide, N)                              \
    CASE(File_##prefix##read##suffix##c, position, form, collective, 0, wide, N)                   \
    CASE(File_##prefix##write##suffix##c, position, form, collective, 1, wide, N)

#define END_CASE(function, position, writes)                                                       \
    case KEY(GPMPI_IO_##position, GPMPI_IO_END, 1, writes, 0):                                     \
        return GPMPI_REAL(function)(call->file, call->buffer, call->status);
#define END_CASES(suffix, position)                                                                \
    END_CASE(File_read##suffix, position, 0) END_CASE(File_write##suffix, position, 1)

/* NOLINTNEXTLINE(readability-function-size,readability-function-cognitive-complexity): a table */
int gpmpi_io_issue(const gpmpi_io_call *call)
{
    switch (KEY(call->position, call->form, call->collective, call->writes, call->wide)) {
        GPMPI_IO_ACCESSES(CASES, , 0, int)
        GPMPI_IO_ENDS(END_CASES)
#if MPI_VERSION >= 4
        GPMPI_IO_ACCESSES(CASES, _c, 1, MPI_Count)
#endif
    default:
        return MPI_ERR_INTERN;
    }
}
