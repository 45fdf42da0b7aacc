/* Calls that take no device memory fail through the right handler, and still take other memory. The
 * suite checks that the messages name them. Also the queries by which programs find gpmpi. */
#include "p2p_ring.h"

#include <dlfcn.h>

enum {
    COUNT = 4,
    BYTES = 4 * COUNT
};

static void count_file_error(MPI_File *file, int *code, ...)
{
    (void)file;
    count_error(NULL, code);
}

static void expect_refused(int code, const char *call)
{
    test_context("%s", call);
    expect_class(code, MPI_ERR_BUFFER);
    expect_handled(1);
}
#define REFUSED(call) expect_refused((call), #call)

static void refuse_io(void *device, MPI_File file)
{
    MPI_Request request;
    MPI_Status status;
    REFUSED(MPI_File_write(file, device, COUNT, MPI_INT, &status));
    REFUSED(MPI_File_read_at(file, 0, device, COUNT, MPI_INT, &status));
    REFUSED(MPI_File_write_shared(file, device, COUNT, MPI_INT, &status));
    REFUSED(MPI_File_write_ordered(file, device, COUNT, MPI_INT, &status));
    REFUSED(MPI_File_iread(file, device, COUNT, MPI_INT, &request));
    MPI_Wait(&request, &status);
    REFUSED(MPI_File_read_all_begin(file, device, COUNT, MPI_INT));
    MPI_File_read_all_end(file, device, &status);
#if MPI_VERSION >= 4
    REFUSED(MPI_File_write_at_c(file, 0, device, COUNT, MPI_INT, &status));
#endif
}

/* In the collective write only rank 0 is refused, and the others' data gets there. */
static void files(void)
{
    test_buffer device = incoming(MEM_DEVICE, COUNT), host = outgoing(MEM_HOST, COUNT, 2);
    const MPI_Offset place = (MPI_Offset)test_rank * BYTES;
    MPI_File file;
    MPI_Errhandler handler;
    MPI_File_open(WORLD, "refused", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    MPI_File_create_errhandler(count_file_error, &handler);
    MPI_File_set_errhandler(file, handler);
    refuse_io(device.data, file);
    if (test_rank == 0) {
        REFUSED(MPI_File_write_at_all(file, place, device.data, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    } else {
        MPI_File_write_at_all(file, place, host.data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        buffer_fill(&host, 0);
    }
    test_all(true);
    if (test_rank > 0) {
        MPI_File_read_at(file, place, host.data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        buffer_expect_ints(&host, first_of(test_rank, 2), 1, "the file");
    }
    MPI_File_close(&file);
    MPI_Errhandler_free(&handler);
    buffer_free(&device);
    buffer_free(&host);
}

static void partitions(void)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Comm comm = counting_comm();
    test_buffer device = incoming(MEM_POOL, COUNT);
    MPI_Request request;
    REFUSED(MPI_Psend_init(device.data, 2, 2, MPI_INT, 0, 0, comm, MPI_INFO_NULL, &request));
    REFUSED(MPI_Precv_init(device.data, 2, 2, MPI_INT, 0, 0, comm, MPI_INFO_NULL, &request));
    buffer_free(&device);
    MPI_Comm_free(&comm);
#else
    test_skip("this MPI has no partitioned calls");
#endif
}

/* With --absent, gpmpi is disabled. Type 0 is CUDA, and 1 is Level Zero. */
static void queries(void)
{
    const int expected = !test_option("absent", NULL);
    int (*cuda)(void) = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    int (*gpu)(int, int *) = dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support");
    int answer = -1;
    if (!cuda || !gpu)
        test_abort("a query is not exported");
    CHECK(cuda() == expected, "MPIX_Query_cuda_support gave %d", cuda());
    expect_class(gpu(0, &answer), MPI_SUCCESS);
    CHECK(answer == expected, "the answer for CUDA is %d", answer);
    expect_class(gpu(1, &answer), MPI_SUCCESS);
    CHECK(answer == 0, "the answer for Level Zero is %d", answer);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"files", files}, {"partitions", partitions}, {"queries", queries}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
