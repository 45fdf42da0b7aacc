#include "runtime/error.h"

#include "cuda/driver.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "util/log.h"

static const struct {
    int class;
    const char *text;
} errors[] = {
    [GPMPI_OK] = {MPI_SUCCESS, "no error"},
    [GPMPI_PENDING] = {MPI_ERR_PENDING, "it has not finished"},
    [GPMPI_ERR_INVALID] = {MPI_ERR_ARG, "an argument is invalid"},
    [GPMPI_ERR_MEMORY] = {MPI_ERR_NO_MEM, "out of host memory"},
    [GPMPI_ERR_CUDA] = {MPI_ERR_OTHER, "CUDA failed"},
    [GPMPI_ERR_NCCL] = {MPI_ERR_OTHER, "NCCL failed; NCCL_DEBUG=WARN shows its errors"},
    [GPMPI_ERR_MPI] = {MPI_ERR_OTHER, "a call from gpmpi to the MPI library failed"},
    [GPMPI_ERR_LIMIT] = {MPI_ERR_TYPE,
                         "a datatype is past gpmpi's limits; use host memory and a blocking call"},
    [GPMPI_ERR_BUFFER] = {MPI_ERR_BUFFER,
                          "a device buffer reaches outside its allocation, or cannot be used here"},
    [GPMPI_ERR_TRUNCATE] = {MPI_ERR_TRUNCATE, "the message is longer than the receive buffer"},
    [GPMPI_ERR_SHORT_WRITE] = {MPI_ERR_IO,
                               "only part of the data was written; the disk may be full"},
    [GPMPI_ERR_CALLS_DIFFER] = {MPI_ERR_OTHER, "the ranks made different calls"},
    [GPMPI_ERR_OPS_DIFFER] = {MPI_ERR_OP, "the ranks passed different ops"},
    [GPMPI_ERR_TYPES_DIFFER] = {MPI_ERR_TYPE, "the ranks reduce different types"},
    [GPMPI_ERR_ROOTS_DIFFER] = {MPI_ERR_ROOT, "the ranks passed different roots"},
    [GPMPI_ERR_SIZES_DIFFER] = {MPI_ERR_COUNT, "the ranks passed different sizes"},
    [GPMPI_ERR_TIMEOUT] = {MPI_ERR_OTHER, "GPMPI_TIMEOUT has passed"},
    [GPMPI_ERR_PEER] = {MPI_ERR_OTHER,
                        "another rank has failed, given up or died; see its messages"},
};

int gpmpi_error_class(gpmpi_status status)
{
    return errors[status].class;
}

const char *gpmpi_error_text(gpmpi_status status)
{
    return errors[status].text;
}

void gpmpi_error_log(const char *call, gpmpi_status status)
{
    if (status == GPMPI_ERR_CUDA)
        GPMPI_ERROR("%s: %s (%s)", call, errors[status].text, gpmpi_driver_last_error());
    else
        GPMPI_ERROR("%s: %s", call, errors[status].text);
}

int gpmpi_error_raise(MPI_Comm comm, const char *call, gpmpi_status status)
{
    if (status == GPMPI_OK)
        return MPI_SUCCESS;
    gpmpi_error_log(call, status);
    if (comm == MPI_COMM_NULL && gpmpi_process.world != MPI_COMM_NULL)
        comm = MPI_COMM_WORLD;
    if (comm != MPI_COMM_NULL)
        PMPI_Comm_call_errhandler(comm, errors[status].class);
    return errors[status].class;
}

int gpmpi_error_raise_on_file(MPI_File file, const char *call, gpmpi_status status)
{
    if (status == GPMPI_OK)
        return MPI_SUCCESS;
    gpmpi_error_log(call, status);
    PMPI_File_call_errhandler(file, errors[status].class);
    return errors[status].class;
}

static bool library_hides_errors(void)
{
    int major = 0, minor = 0; /* of the library that is loaded, which may be newer than mpi.h */
    PMPI_Get_version(&major, &minor);
    return GPMPI_MAY_BE_MPICH && 10 * major + minor >= 41;
}

/* Frees the handle. */
static bool is_programs_own(MPI_Errhandler handler)
{
    const bool own = handler != MPI_ERRORS_ARE_FATAL && handler != MPI_ERRORS_RETURN;
    PMPI_Errhandler_free(&handler);
    return own;
}

bool gpmpi_error_may_hide(MPI_Comm comm)
{
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    return library_hides_errors() && PMPI_Comm_get_errhandler(comm, &handler) == MPI_SUCCESS &&
           is_programs_own(handler);
}

bool gpmpi_error_may_hide_on_file(MPI_File file)
{
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    return library_hides_errors() && PMPI_File_get_errhandler(file, &handler) == MPI_SUCCESS &&
           is_programs_own(handler);
}
