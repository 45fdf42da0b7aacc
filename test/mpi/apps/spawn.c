/* Parents with gpmpi and device buffers spawn a child that has neither. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>

/* Of the parts of a communicator that spans jobs, only one that has just this job's ranks votes. */
static void split(MPI_Comm merged, bool child, test_buffer *buffer)
{
    MPI_Comm part;
    MPI_Comm_split(merged, child, 0, &part);
    test_sum(part, NULL, buffer, 2);
    expect_route("direct/shared-gpu");
    MPI_Comm_free(&part);
    MPI_Comm_split(merged, 0, child ? 1 : 3 * test_rank, &part);
    test_sum(part, NULL, buffer, 3);
    expect_route("staged/outside-world");
    MPI_Comm_free(&part);
}

static void meet(MPI_Comm inter, bool child)
{
    MPI_Comm merged;
    test_buffer buffer = buffer_new(MEM_DEVICE, MIB, 0);
    const int root = child ? 0 : (test_rank == 0 ? MPI_ROOT : MPI_PROC_NULL);
    buffer_put_ints(&buffer, child ? -1 : 7, !child);
    MPI_Bcast(buffer.data, (int)buffer.size, MPI_BYTE, root, inter);
    buffer_expect_ints(&buffer, 7, 1, "the broadcast");
    if (root == MPI_ROOT)
        expect_route("staged/intercomm");

    MPI_Intercomm_merge(inter, child, &merged);
    test_sum(merged, NULL, &buffer, 1);
    expect_route("staged/outside-world");
    split(merged, child, &buffer);
    int failed = test_failed();
    MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, merged);
    CHECK(!failed, "a parent or the child failed");
    MPI_Comm_free(&merged);
    buffer_free(&buffer);
}

static MPI_Comm spawn_child(char *program)
{
    char *arguments[] = {"-u", "LD_PRELOAD", program, "--plain", NULL};
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const int code = MPI_Comm_spawn("/usr/bin/env", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                                    &inter, MPI_ERRCODES_IGNORE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    return code == MPI_SUCCESS ? inter : MPI_COMM_NULL;
}

int main(int argc, char **argv)
{
    MPI_Comm inter;
    test_plain = argc > 1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &test_rank);
    MPI_Comm_get_parent(&inter);
    const bool child = inter != MPI_COMM_NULL;
    if (!child && (inter = spawn_child(argv[0])) == MPI_COMM_NULL) {
        if (test_rank == 0)
            puts("SKIP this MPI library cannot spawn here");
        MPI_Finalize();
        return 77;
    }
    test_start_gpu();
    meet(inter, child);
    MPI_Comm_disconnect(&inter);
    MPI_Finalize();
    return test_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}
