/* Opens and closes files, keeps their records, and lets their ranks agree. */
#include "io/file.h"

#include <search.h>
#include <stdlib.h>
#include <strings.h>

#include "runtime/error.h"
#include "runtime/runtime.h"
#include "util/arith.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *files; /* a tree of <search.h> */

static int compare(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const gpmpi_file *)left)->handle;
    const uintptr_t b = (uintptr_t)((const gpmpi_file *)right)->handle;
    return (a > b) - (a < b);
}

gpmpi_file *gpmpi_file_find(MPI_File handle)
{
    gpmpi_runtime_lock(&lock);
    gpmpi_file *const *node = tfind(&(gpmpi_file){.handle = handle}, &files, compare);
    gpmpi_file *file = node ? *node : NULL;
    gpmpi_runtime_unlock(&lock);
    return file;
}

static bool insert(gpmpi_file *file)
{
    gpmpi_runtime_lock(&lock);
    const bool inserted = tsearch(file, &files, compare) != NULL;
    gpmpi_runtime_unlock(&lock);
    return inserted;
}

static void erase(const gpmpi_file *file)
{
    gpmpi_runtime_lock(&lock);
    tdelete(file, &files, compare);
    gpmpi_runtime_unlock(&lock);
}

static gpmpi_file *create(int mode)
{
    gpmpi_file *file = malloc(sizeof *file);
    if (file)
        *file = (gpmpi_file){.comm = MPI_COMM_NULL,
                             .sequential = (mode & MPI_MODE_SEQUENTIAL) != 0,
                             .etype_size = 1,
                             .references = 1,
                             .pointer_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    return file;
}

gpmpi_file *gpmpi_file_hold(gpmpi_file *file)
{
    atomic_fetch_add(&file->references, 1);
    return file;
}

void gpmpi_file_release(gpmpi_file *file)
{
    if (file && atomic_fetch_sub(&file->references, 1) == 1)
        free(file);
}

static void destroy(gpmpi_file *file)
{
    if (file && file->split)
        gpmpi_io_release(file->split);
    if (file && file->comm != MPI_COMM_NULL)
        GPMPI_REAL(Comm_free)(&file->comm);
    gpmpi_file_release(file);
}

/* Collective. `file` is NULL on a rank that has run out of memory, and the call then fails on all.
 * A split, unlike a duplicate, runs none of the program's attribute callbacks. */
static int make_comm(gpmpi_file *file, MPI_Comm comm)
{
    int size = 0;
    const int mine[2] = {file == NULL, gpmpi_available()};
    int any[2] = {0};
    PMPI_Comm_size(comm, &size);
    int code = GPMPI_REAL(Allreduce)(mine, any, 2, MPI_INT, MPI_MAX, comm);
    if (code == MPI_SUCCESS && (any[0] || !file))
        return gpmpi_error_raise_on_file(MPI_FILE_NULL, "MPI_File_open", GPMPI_ERR_MEMORY);
    if (code != MPI_SUCCESS || size == 1 || !any[1])
        return code;
    code = GPMPI_REAL(Comm_split)(comm, 0, 0, &file->comm);
    /* Ranks that failed to agree would go on to make different collective calls. */
    if (code == MPI_SUCCESS)
        PMPI_Comm_set_errhandler(file->comm, MPI_ERRORS_ARE_FATAL);
    return code;
}

static bool is_intracommunicator(MPI_Comm comm)
{
    int inter = 0;
    return comm != MPI_COMM_NULL && PMPI_Comm_test_inter(comm, &inter) == MPI_SUCCESS && !inter;
}

int gpmpi_io_open(MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *handle)
{
    if (!gpmpi_runtime_active() || !handle || !is_intracommunicator(comm))
        return GPMPI_REAL(File_open)(comm, name, mode, info, handle);
    gpmpi_file *file = create(mode);
    *handle = MPI_FILE_NULL;
    int code = make_comm(file, comm);
    if (code == MPI_SUCCESS)
        code = GPMPI_REAL(File_open)(comm, name, mode, info, handle);
    if (file && code == MPI_SUCCESS && *handle != MPI_FILE_NULL) {
        file->handle = *handle;
        if (insert(file))
            return MPI_SUCCESS;
        code = gpmpi_error_raise_on_file(MPI_FILE_NULL, "MPI_File_open", GPMPI_ERR_MEMORY);
    }
    destroy(file);
    return code;
}

/* The record goes first, since another thread may get the handle as soon as it is closed. */
int gpmpi_io_close(MPI_File *handle)
{
    gpmpi_file *file = handle ? gpmpi_file_find(*handle) : NULL;
    if (!file)
        return GPMPI_REAL(File_close)(handle);
    erase(file);
    const int code = GPMPI_REAL(File_close)(handle);
    destroy(file);
    return code;
}

int gpmpi_io_set_view(MPI_File handle, MPI_Offset displacement, MPI_Datatype etype,
                      MPI_Datatype filetype, const char *representation, MPI_Info info)
{
    const int code =
        GPMPI_REAL(File_set_view)(handle, displacement, etype, filetype, representation, info);
    gpmpi_file *file = code == MPI_SUCCESS ? gpmpi_file_find(handle) : NULL;
    MPI_Count size = 0, view_size = 0;
    if (file) {
        PMPI_Type_size_x(etype, &size);
        PMPI_Type_size_x(filetype, &view_size);
        file->has_saved_pointer = false;
        file->empty_view = view_size == 0;
        file->etype_size = size > 0 ? (uint64_t)size : 1;
        /* In ROMIO and OMPIO, "internal" is another name for "native". */
        file->converts = representation && strcasecmp(representation, "native") != 0 &&
                         strcasecmp(representation, "internal") != 0;
    }
    return code;
}

/* The etypes of a view lie in the order of the file, so this bisects for the last that starts
 * before its end. It tries the final one first. */
gpmpi_status gpmpi_file_clip(const gpmpi_file *file, MPI_Offset offset, uint64_t *bytes)
{
    MPI_Offset size = 0, place = 0;
    uint64_t low = 0, high = file->empty_view ? 0 : gpmpi_divide_up(*bytes, file->etype_size);
    uint64_t present = 0;
    if (GPMPI_REAL(File_get_size)(file->handle, &size) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    for (uint64_t etype = high - 1; low < high; etype = low + (high - low) / 2) {
        if (PMPI_File_get_byte_offset(file->handle, offset + (MPI_Offset)etype, &place) !=
            MPI_SUCCESS)
            return GPMPI_ERR_MPI;
        if (place < size) {
            present =
                etype * file->etype_size + gpmpi_min(file->etype_size, (uint64_t)(size - place));
            low = etype + 1;
        } else {
            high = etype;
        }
    }
    *bytes = gpmpi_min(*bytes, present);
    return GPMPI_OK;
}

bool gpmpi_file_any(const gpmpi_file *file, bool mine)
{
    int any = mine;
    if (file->comm != MPI_COMM_NULL)
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, file->comm);
    return any;
}

/* The first rank adds the pointer's position to its own length. A scan then gives each rank its
 * end, and a sum gives the pointer's next position. */
gpmpi_status gpmpi_file_take_ordered(const gpmpi_file *file, uint64_t bytes, MPI_Offset *offset)
{
    int rank = 0;
    MPI_Offset start = 0;
    if (file->comm != MPI_COMM_NULL)
        PMPI_Comm_rank(file->comm, &rank);
    if (gpmpi_file_any(file, rank == 0 && PMPI_File_get_position_shared(file->handle, &start) !=
                                              MPI_SUCCESS))
        return GPMPI_ERR_MPI;
    const int64_t length = (int64_t)(bytes / file->etype_size), mine = start + length;
    int64_t end = mine, next = mine;
    if (file->comm != MPI_COMM_NULL) {
        GPMPI_REAL(Scan)(&mine, &end, 1, MPI_INT64_T, MPI_SUM, file->comm);
        GPMPI_REAL(Allreduce)(&mine, &next, 1, MPI_INT64_T, MPI_SUM, file->comm);
    }
    *offset = end - length;
    const int code = PMPI_File_seek_shared(file->handle, next, MPI_SEEK_SET);
    return gpmpi_file_any(file, code != MPI_SUCCESS) ? GPMPI_ERR_MPI : GPMPI_OK;
}
