/* Ranks that pass different things, intercommunicators, and invalid arguments. */
#include "harness/harness.h"

enum {
    INTS = 16,
    MOST_RANKS = 16
};

static test_buffer in, out;
static int handler_calls, handled_code;

static void shape(size_t in_ints, size_t out_ints)
{
    buffer_reshape(&in, in_ints * sizeof(int32_t), 0);
    buffer_reshape(&out, out_ints * sizeof(int32_t), 0);
    buffer_put_ints(&in, test_rank * INTS, 1);
    buffer_put_ints(&out, -1, 0);
}

static void root_alone_has_a_derived_type(void)
{
    MPI_Datatype column, spaced;
    MPI_Type_vector(INTS, 1, test_size + 1, MPI_INT32_T, &spaced);
    MPI_Type_create_resized(spaced, 0, sizeof(int32_t), &column);
    MPI_Type_commit(&column);
    int32_t want[INTS * (MOST_RANKS + 1)];
    int width = test_size + 1;
    for (int i = 0; i < INTS * width; i++)
        want[i] = test_rank == 0 && i % width < test_size ? i % width * INTS + i / width : -1;
    shape(INTS, INTS * (size_t)width);
    MPI_Gather(in.data, INTS, MPI_INT32_T, out.data, 1, column, 0, MPI_COMM_WORLD);
    buffer_expect(&out, want, "the matrix");
    expect_route(test_one_gpu_route());
    MPI_Type_free(&column);
    MPI_Type_free(&spaced);
}

static void one_rank_has_nothing(void)
{
    int counts[MOST_RANKS], again[MOST_RANKS], places[MOST_RANKS], last = test_size - 1;
    int32_t want[MOST_RANKS];
    bool idle = test_rank == last;
    for (int peer = 0; peer < test_size; peer++) {
        counts[peer] = again[peer] = !idle && peer != last;
        places[peer] = peer;
        want[peer] = counts[peer] ? peer * INTS + test_rank : -1;
    }
    shape((size_t)test_size, (size_t)test_size);
    MPI_Alltoallv(idle ? NULL : in.data, counts, places, MPI_INT32_T, idle ? NULL : out.data, again,
                  places, MPI_INT32_T, MPI_COMM_WORLD);
    buffer_expect(&out, want, "the exchange");
    if (test_size == 1)
        expect_route("host/host-memory");
    else
        expect_route(test_one_gpu_route());
}

static void root_only_arguments_are_ignored(void)
{
    void *garbage = (void *)(uintptr_t)0x10;
    int counts[MOST_RANKS], places[MOST_RANKS];
    for (int peer = 0; peer < test_size; peer++) {
        counts[peer] = INTS;
        places[peer] = peer * INTS;
    }
    bool root = test_rank == 0;
    for (int way = 0; way < 3; way++) {
        shape(INTS, INTS * (size_t)test_size);
        void *all = root || way == 0 ? out.data : way == 1 ? NULL : garbage;
        MPI_Datatype type = root ? MPI_INT32_T : MPI_DATATYPE_NULL;
        MPI_Gather(in.data, INTS, MPI_INT32_T, all, root ? INTS : -7, type, 0, MPI_COMM_WORLD);
        expect_route(test_one_gpu_route());
        buffer_expect_ints(&out, root ? 0 : -1, root, "what was gathered");
        buffer_fill(&in, 0);
        MPI_Scatterv(all, root ? counts : NULL, root ? places : NULL, type, in.data, INTS,
                     MPI_INT32_T, 0, MPI_COMM_WORLD);
        expect_route(test_one_gpu_route());
        buffer_expect_ints(&in, test_rank * INTS, 1, "what was scattered");
        shape(INTS, INTS);
        MPI_Reduce(in.data, all, INTS, MPI_INT32_T, MPI_MAX, 0, MPI_COMM_WORLD);
        expect_route(test_one_gpu_route());
        buffer_expect_ints(&out, root ? (test_size - 1) * INTS : -1, root, "what was reduced");
    }
}

/* Rank 0 is one group, and the rest are the other. */
static void intercommunicator(void)
{
    if (test_size < 2) {
        test_skip("needs 2 ranks");
        return;
    }
    MPI_Comm group, inter;
    bool alone = test_rank == 0;
    int others = test_size - 1;
    const char *route = test_backend_is("staged") ? "staged/setting" : "staged/intercomm";
    const bool native = test_library() == LIBRARY_AWARE && !test_backend_is("staged");
    const char *copy_route = native ? "native/intercomm" : route;
    route = test_on_open_mpi() ? route : copy_route; /* of a reduction */
    MPI_Comm_split(MPI_COMM_WORLD, alone, 0, &group);
    MPI_Intercomm_create(group, 0, MPI_COMM_WORLD, alone, 1, &inter);

    shape(INTS, INTS);
    MPI_Allreduce(in.data, out.data, INTS, MPI_INT32_T, MPI_MAX, inter);
    buffer_expect_ints(&out, alone ? others * INTS : 0, 1, "the other group's maximum");
    expect_route(route);

    shape(INTS, (size_t)(alone ? others * INTS : INTS));
    MPI_Allgather(in.data, INTS, MPI_INT32_T, out.data, INTS, MPI_INT32_T, inter);
    buffer_expect_ints(&out, alone ? INTS : 0, 1, "the other group's blocks");
    expect_route(copy_route);

    shape(INTS, INTS);
    int root = alone ? 0 : test_rank == 1 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Bcast(test_rank == 1 ? in.data : out.data, INTS, MPI_INT32_T, root, inter);
    buffer_expect_ints(&out, alone ? INTS : -1, alone, "the broadcast");
    expect_route(root == MPI_PROC_NULL ? "host/host-memory" : copy_route);

    shape(INTS, (size_t)others * INTS);
    MPI_Gather(in.data, INTS, MPI_INT32_T, out.data, INTS, MPI_INT32_T, alone ? MPI_ROOT : 0,
               inter);
    buffer_expect_ints(&out, alone ? INTS : -1, alone, "what was gathered");
    expect_route(copy_route);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&group);
}

static void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    handled_code = *code;
    handler_calls++;
}

enum {
    BAD_CALLS = 14
};

/* Every rank can see what is wrong with each, so none is left waiting. */
static int bad_call(int which, void *a, void *b, MPI_Datatype uncommitted, MPI_Comm comm)
{
    int negative[MOST_RANKS], zeros[MOST_RANKS] = {0};
    for (int peer = 0; peer < test_size; peer++)
        negative[peer] = -1;
    switch (which) {
    case 0:
        return MPI_Bcast(a, -1, MPI_INT, 0, comm);
    case 1:
        return MPI_Allreduce(a, b, 2, MPI_INT, MPI_OP_NULL, comm);
    case 2:
        return MPI_Allreduce(a, b, 2, MPI_FLOAT, MPI_BAND, comm);
    case 3:
        return MPI_Allreduce(a, b, 2, MPI_INT, MPI_MAXLOC, comm);
    case 4:
        return MPI_Allreduce(a, a, 2, MPI_INT, MPI_SUM, comm);
    case 5:
        return MPI_Allreduce(a, MPI_IN_PLACE, 2, MPI_INT, MPI_SUM, comm);
    case 6:
        return MPI_Bcast(a, 2, MPI_INT, test_size, comm);
    case 7:
        return MPI_Reduce(a, b, 2, MPI_INT, MPI_SUM, -5, comm);
    case 8:
        return MPI_Bcast(a, 2, MPI_DATATYPE_NULL, 0, comm);
    case 9:
        return MPI_Bcast(a, 1, uncommitted, 0, comm);
    case 10:
        return MPI_Alltoallv(a, negative, zeros, MPI_INT, b, zeros, zeros, MPI_INT, comm);
    case 11:
        return MPI_Scan(a, b, 2, MPI_INT, MPI_REPLACE, comm);
    case 12: {
        MPI_Request request = MPI_REQUEST_NULL;
        int code = MPI_Iallreduce(a, b, 2, MPI_FLOAT, MPI_BAND, comm, &request);
        return code == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : code;
    }
    default:
        return MPI_Allgather(a, -1, MPI_INT, b, 1, MPI_INT, comm);
    }
}

static int class_of_bad_call(int which, void *a, void *b, MPI_Comm comm)
{
    MPI_Datatype uncommitted;
    int class;
    MPI_Type_vector(2, 1, 2, MPI_INT, &uncommitted);
    handler_calls = 0;
    int code = bad_call(which, a, b, uncommitted, comm);
    /* Once a program's own handler has seen the code, MPICH 5 returns MPI_SUCCESS. */
    MPI_Error_class(code == MPI_SUCCESS && handler_calls > 0 ? handled_code : code, &class);
    MPI_Type_free(&uncommitted);
    return class;
}

static void invalid_arguments(void)
{
    MPI_Comm on_host, on_device;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_error, &handler);
    /* Open MPI raises some errors of buffers on MPI_COMM_WORLD. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &on_host);
    MPI_Comm_dup(MPI_COMM_WORLD, &on_device);
    for (int which = 0; which < BAD_CALLS; which++) {
        int32_t a[INTS] = {0}, b[INTS] = {0};
        test_context("bad call %d", which);
        shape(INTS, INTS);
        test_routed_sum(on_device, &in, &out, which); /* it also shows that all is still well */
        shape(INTS, INTS);
        int want = class_of_bad_call(which, a, b, on_host), want_calls = handler_calls;
        int got = class_of_bad_call(which, in.data, out.data, on_device);
        CHECK(want != MPI_SUCCESS && want_calls == 1, "host buffers gave class %d, and %d errors",
              want, want_calls);
        CHECK(got == want, "device buffers gave class %d, and host buffers %d", got, want);
        CHECK(handler_calls == 1, "the handler ran %d times", handler_calls);
        buffer_expect_ints(&out, -1, 0, "the output");
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&on_host);
    MPI_Comm_free(&on_device);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    if (test_size > MOST_RANKS)
        test_abort("this test takes at most %d ranks", MOST_RANKS);
    in = buffer_new(MEM_DEVICE, 4 * KIB, 0);
    out = buffer_new(MEM_DEVICE, 4 * KIB, 0);
    test_routed_sum(MPI_COMM_WORLD, &in, &out, 0); /* from here on gpmpi knows both buffers */
    test_run("root-alone-has-a-derived-type", root_alone_has_a_derived_type);
    test_run("one-rank-has-nothing", one_rank_has_nothing);
    test_run("root-only-arguments-are-ignored", root_only_arguments_are_ignored);
    test_run("intercommunicator", intercommunicator);
    test_run("invalid-arguments", invalid_arguments);
    buffer_free(&in);
    buffer_free(&out);
    return test_finish();
}
