#include "files.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PATH "data"

#define ROUTINES(X)                                                                                \
    X(, _at, AT_OFFSET, false, IO_BLOCKING)                                                        \
    X(i, _at, AT_OFFSET, false, IO_NONBLOCKING)                                                    \
    X(, _at_all, AT_OFFSET, true, IO_BLOCKING)                                                     \
    X(i, _at_all, AT_OFFSET, true, IO_NONBLOCKING)                                                 \
    X(, _at_all_begin, AT_OFFSET, true, IO_SPLIT)                                                  \
    X(, , AT_OWN_POINTER, false, IO_BLOCKING)                                                      \
    X(i, , AT_OWN_POINTER, false, IO_NONBLOCKING)                                                  \
    X(, _all, AT_OWN_POINTER, true, IO_BLOCKING)                                                   \
    X(i, _all, AT_OWN_POINTER, true, IO_NONBLOCKING)                                               \
    X(, _all_begin, AT_OWN_POINTER, true, IO_SPLIT)                                                \
    X(, _shared, AT_SHARED_POINTER, false, IO_BLOCKING)                                            \
    X(i, _shared, AT_SHARED_POINTER, false, IO_NONBLOCKING)                                        \
    X(, _ordered, AT_SHARED_POINTER, true, IO_BLOCKING)                                            \
    X(, _ordered_begin, AT_SHARED_POINTER, true, IO_SPLIT)

#define ROW(prefix, suffix, ...) {#prefix "read" #suffix, __VA_ARGS__},
const io_routine io_routines[IO_ROUTINES] = {ROUTINES(ROW)};

const io_routine *io_routine_named(const char *name)
{
    for (const io_routine *routine = io_routines; routine < io_routines + IO_ROUTINES; routine++)
        if (strcmp(routine->name, name) == 0)
            return routine;
    test_abort("no routine is named %s", name);
}

#define AT_OFFSET_A call->file, call->offset
#define AT_OWN_POINTER_A call->file
#define AT_SHARED_POINTER_A call->file
#define IO_BLOCKING_A , &call->status
#define IO_NONBLOCKING_A , &call->request
#define IO_SPLIT_A
#define ARGUMENTS(position, form) (position##_A, call->buffer, call->count, call->type form##_A)
#if MPI_VERSION >= 4
#define CALL(function, arguments) (call->wide ? function##_c arguments : function arguments)
#else
#define CALL(function, arguments) function arguments
#endif

#define STARTER(prefix, suffix, position, collective, form)                                        \
    static int start_##prefix##access##suffix(io_call *call)                                       \
    {                                                                                              \
        return call->writes ? CALL(MPI_File_##prefix##write##suffix, ARGUMENTS(position, form))    \
                            : CALL(MPI_File_##prefix##read##suffix, ARGUMENTS(position, form));    \
    }
ROUTINES(STARTER)

int io_start(io_call *call)
{
#define NAME(prefix, suffix, ...) start_##prefix##access##suffix,
    static int (*const starters[])(io_call *) = {ROUTINES(NAME)};
    call->request = MPI_REQUEST_NULL;
    return starters[call->routine - io_routines](call);
}

#define END(suffix)                                                                                \
    (call->writes ? MPI_File_write##suffix(call->file, call->buffer, &call->status)                \
                  : MPI_File_read##suffix(call->file, call->buffer, &call->status))

int io_complete(io_call *call)
{
    if (call->routine->form == IO_BLOCKING)
        return MPI_SUCCESS;
    if (call->routine->form == IO_NONBLOCKING)
        return MPI_Wait(&call->request, &call->status);
    if (call->routine->position == AT_OFFSET)
        return END(_at_all_end);
    return call->routine->position == AT_OWN_POINTER ? END(_all_end) : END(_ordered_end);
}

int io_run(io_call *call)
{
    const int started = io_start(call), completed = io_complete(call);
    return started != MPI_SUCCESS ? started : completed;
}

size_t io_counted(const io_call *call)
{
    MPI_Count bytes = 0;
    MPI_Get_elements_x(&call->status, MPI_BYTE, &bytes);
    return (size_t)bytes;
}

size_t io_piece_bytes(void)
{
    const char *setting = getenv("GPMPI_FILE_BUFFER");
    if (setting && strcmp(setting, "inf") == 0)
        return 8192;
    return setting ? strtoull(setting, NULL, 10) : 16 * MIB;
}

MPI_File io_open(const void *contents, size_t bytes, int mode)
{
    FILE *stream = test_rank == 0 ? fopen(PATH, "we") : NULL;
    if (test_rank == 0 &&
        (!stream || (bytes > 0 && fwrite(contents, bytes, 1, stream) != 1) || fclose(stream) != 0))
        test_abort("cannot make the file");
    return io_reopen(mode);
}

MPI_File io_reopen(int mode)
{
    MPI_File file = MPI_FILE_NULL;
    test_all(true);
    if (MPI_File_open(MPI_COMM_WORLD, PATH, mode, MPI_INFO_NULL, &file) != MPI_SUCCESS)
        test_abort("cannot open the file");
    return file;
}

MPI_File io_open_empty(const char *name, bool exchanges)
{
    MPI_File file = MPI_FILE_NULL;
    MPI_Info info;
    MPI_Info_create(&info);
    if (exchanges) {
        MPI_Info_set(info, "romio_cb_write", "enable");
        MPI_Info_set(info, "romio_cb_read", "enable");
        MPI_Info_set(info, "cb_nodes", "1");
    }
    test_all(true);
    if (MPI_File_open(MPI_COMM_WORLD, name,
                      MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info,
                      &file) != MPI_SUCCESS)
        test_abort("cannot open an empty file");
    MPI_Info_free(&info);
    return file;
}

static struct rlimit usual_limit;

void io_fill_disk_at(size_t place)
{
    (void)signal(SIGXFSZ, SIG_IGN);
    if (getrlimit(RLIMIT_FSIZE, &usual_limit) != 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){place, usual_limit.rlim_max}) != 0)
        test_abort("cannot limit the size of files");
}

void io_free_disk(void)
{
    if (setrlimit(RLIMIT_FSIZE, &usual_limit) != 0)
        test_abort("cannot restore the limit on the size of files");
}

void io_close(MPI_File *file, const void *contents, size_t bytes)
{
    CHECK(MPI_File_close(file) == MPI_SUCCESS, "the file did not close");
    test_all(true);
    if (test_rank > 0 || !contents)
        return;
    unsigned char *found = test_alloc(bytes + 1);
    FILE *stream = fopen(PATH, "re");
    if (!stream)
        test_abort("the file is gone");
    const size_t length = fread(found, 1, bytes + 1, stream);
    size_t same = 0;
    while (same < bytes && found[same] == ((const unsigned char *)contents)[same])
        same++;
    CHECK(length == bytes, "the file has %zu bytes, expected %zu", length, bytes);
    CHECK(same == bytes, "byte %zu of the file is wrong", same);
    (void)fclose(stream);
    free(found);
}
