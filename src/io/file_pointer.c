#include "io/file_pointer.h"

#include "runtime/real.h"
#include "runtime/runtime.h"

bool gpmpi_file_restore_pointer(gpmpi_file *file)
{
    gpmpi_runtime_lock(&file->pointer_mutex);
    const bool pending = gpmpi_file_has_pending(file);
    if (file->has_saved_pointer)
        GPMPI_REAL(File_seek)(file->handle, file->saved_pointer, MPI_SEEK_SET);
    file->has_saved_pointer &= pending; /* otherwise nothing is left that could set it back */
    gpmpi_runtime_unlock(&file->pointer_mutex);
    return pending;
}

/* Whether the call moves the pointer by the size of its buffer. A blocking read may stop at the end
 * of the file. */
static bool moves_by_size(const gpmpi_file *file, const gpmpi_io_call *call)
{
    return call && !file->converts && !file->empty_view &&
           (call->writes || call->form == GPMPI_IO_NONBLOCKING);
}

/* It computes the position where it can. ROMIO's MPI_File_get_position takes longer the further the
 * pointer is into a view with holes. */
void gpmpi_file_save_pointer(gpmpi_file *file, const gpmpi_io_call *call)
{
    MPI_Count size = 0;
    gpmpi_runtime_lock(&file->pointer_mutex);
    if (file->has_saved_pointer && moves_by_size(file, call)) {
        if (call->count > 0)
            PMPI_Type_size_x(call->type, &size);
        file->saved_pointer += size * call->count / (MPI_Offset)file->etype_size;
    } else {
        file->has_saved_pointer =
            !file->sequential &&
            GPMPI_REAL(File_get_position)(file->handle, &file->saved_pointer) == MPI_SUCCESS;
    }
    gpmpi_runtime_unlock(&file->pointer_mutex);
}

int gpmpi_io_seek(MPI_File handle, MPI_Offset offset, int whence)
{
    gpmpi_file *file = gpmpi_file_find(handle);
    const bool saves = file && gpmpi_file_restore_pointer(file);
    const int code = GPMPI_REAL(File_seek)(handle, offset, whence);
    if (saves)
        gpmpi_file_save_pointer(file, NULL);
    return code;
}

int gpmpi_io_get_position(MPI_File handle, MPI_Offset *offset)
{
    gpmpi_file *file = gpmpi_file_find(handle);
    if (file)
        (void)gpmpi_file_restore_pointer(file);
    return GPMPI_REAL(File_get_position)(handle, offset);
}
