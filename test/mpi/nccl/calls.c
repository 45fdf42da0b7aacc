/* Collectives with device buffers on every rank, against the MPI library's own on host copies. It
 * reaches what random draws seldom do: NCCL's calls on whole buffers, rounds that scratch forces,
 * and GPMPI_NCCL_NONBLOCKING.
 *
 *   calls [blocking] [nonblocking] [persistent] [--count=INTS] [--colls=A,B] [--variants=A,B]
 *         [--route=ROUTE] */
#include "../harness/harness.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_RANKS = 16
};

typedef enum coll {
    BCAST,
    GATHER,
    SCATTER,
    ALLGATHER,
    ALLTOALL,
    ALLTOALLV,
    REDUCE, /* this and the rest reduce */
    ALLREDUCE,
    REDUCE_SCATTER_BLOCK,
    REDUCE_SCATTER,
    SCAN,
    COLLS
} coll;

static const char *const names[COLLS] = {"bcast",          "gather",    "scatter",
                                         "allgather",      "alltoall",  "alltoallv",
                                         "reduce",         "allreduce", "reduce_scatter_block",
                                         "reduce_scatter", "scan"};

static const char *const variants[] = {"plain", "in-place", "hard", "hard-in-place"};

typedef struct trial {
    coll id;
    bool in_place;
    bool hard; /* a type with gaps, or an op that NCCL lacks */
    MPI_Datatype type;
    MPI_Op op;
    int count, root;
    int counts[MOST_RANKS], displs[MOST_RANKS];
} trial;

#if MPI_VERSION >= 4
#define PERSISTENT(Name, ...) MPI_##Name##_init(__VA_ARGS__, MPI_COMM_WORLD, MPI_INFO_NULL, request)
#else
#define PERSISTENT(Name, ...) MPI_ERR_OTHER
#endif
#define IN_FORM(Name, name, ...)                                                                   \
    (form == FORM_BLOCKING      ? MPI_##Name(__VA_ARGS__, MPI_COMM_WORLD)                          \
     : form == FORM_NONBLOCKING ? MPI_I##name(__VA_ARGS__, MPI_COMM_WORLD, request)                \
                                : PERSISTENT(Name, __VA_ARGS__))

static int move(const trial *t, call_form form, const void *send, void *recv, MPI_Request *request)
{
    switch (t->id) {
    case BCAST:
        return IN_FORM(Bcast, bcast, recv, t->count, t->type, t->root);
    case GATHER:
        return IN_FORM(Gather, gather, send, t->count, t->type, recv, t->count, t->type, t->root);
    case SCATTER:
        return IN_FORM(Scatter, scatter, send, t->count, t->type, recv, t->count, t->type, t->root);
    case ALLGATHER:
        return IN_FORM(Allgather, allgather, send, t->count, t->type, recv, t->count, t->type);
    case ALLTOALL:
        return IN_FORM(Alltoall, alltoall, send, t->count, t->type, recv, t->count, t->type);
    default:
        return IN_FORM(Alltoallv, alltoallv, send, t->counts, t->displs, t->type, recv, t->counts,
                       t->displs, t->type);
    }
}

static int reduce(const trial *t, call_form form, const void *send, void *recv,
                  MPI_Request *request)
{
    switch (t->id) {
    case REDUCE:
        return IN_FORM(Reduce, reduce, send, recv, t->count, MPI_INT, t->op, t->root);
    case ALLREDUCE:
        return IN_FORM(Allreduce, allreduce, send, recv, t->count, MPI_INT, t->op);
    case REDUCE_SCATTER_BLOCK:
        return IN_FORM(Reduce_scatter_block, reduce_scatter_block, send, recv, t->count, MPI_INT,
                       t->op);
    case REDUCE_SCATTER:
        return IN_FORM(Reduce_scatter, reduce_scatter, send, recv, t->counts, MPI_INT, t->op);
    default:
        return IN_FORM(Scan, scan, send, recv, t->count, MPI_INT, t->op);
    }
}

static void call(const trial *t, call_form form, void *send, void *recv)
{
    MPI_Request request = MPI_REQUEST_NULL;
    const bool rooted = t->id == GATHER || t->id == SCATTER || t->id == REDUCE;
    if (t->in_place && (!rooted || test_rank == t->root))
        *(t->id == SCATTER ? &recv : &send) = MPI_IN_PLACE;
    CHECK((t->id < REDUCE ? move : reduce)(t, form, send, recv, &request) == MPI_SUCCESS,
          "the call failed");
    if (form == FORM_PERSISTENT)
        MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    if (form == FORM_PERSISTENT)
        MPI_Request_free(&request);
}

static uint32_t *make_words(size_t count, uint32_t salt)
{
    uint32_t *words = test_alloc(count * sizeof *words);
    for (size_t i = 0; i < count; i++)
        words[i] = ((uint32_t)i + salt * 7919U + (uint32_t)test_rank * 104729U) * 2654435761U >> 8;
    return words;
}

static size_t count_words(const trial *t)
{
    const bool single = t->id == BCAST || t->id == REDUCE || t->id == ALLREDUCE || t->id == SCAN;
    return (size_t)t->count * (single ? 1U : (size_t)test_size) * (t->type == MPI_INT ? 1U : 2U);
}

/* In place, a reduce-scatter leaves what follows its result undefined. */
static void check_result(const trial *t, const test_buffer *recv, uint32_t *expected)
{
    if (t->in_place && (t->id == REDUCE_SCATTER || t->id == REDUCE_SCATTER_BLOCK)) {
        const size_t kept = (size_t)(t->id == REDUCE_SCATTER ? t->counts[test_rank] : t->count);
        buffer_read(recv, 4 * kept, expected + kept, recv->size - 4 * kept);
    }
    buffer_expect(recv, expected, "the result");
}

/* MPICH 4.0 gets some in-place reductions wrong, so its own call has a send buffer. */
static void call_on_host(const trial *t, uint32_t *out, uint32_t *in, size_t words)
{
    trial plain = *t;
    if (t->in_place && t->id >= REDUCE) {
        if (t->id != REDUCE || test_rank == t->root)
            memcpy(out, in, 4 * words);
        plain.in_place = false;
    }
    call(&plain, FORM_BLOCKING, out, in);
}

/* A large call votes. Then the communicator is warm, and the ranks know each other's GPUs. */
static void warm(void)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, 256 * KIB, 0);
    test_sum(MPI_COMM_WORLD, NULL, &buffer, 0);
    buffer_free(&buffer);
}

static void try(const trial *t, call_form form)
{
    const size_t words = count_words(t);
    uint32_t *out = make_words(words, 1), *in = make_words(words, 2);
    test_buffer send = buffer_new(MEM_DEVICE, 4 * words, 0);
    test_buffer recv = buffer_new(MEM_DEVICE, 4 * words, 0);
    test_context("%s, in place %d, hard %d", names[t->id], t->in_place, t->hard);
    buffer_put(&send, out);
    buffer_put(&recv, in);
    /* A rank of an MPI_Ialltoallv may have no bytes, so it cannot count on the others' memory. */
    const bool not_promised = form == FORM_NONBLOCKING && t->id == ALLTOALLV;
    if (not_promised)
        warm();
    call(t, form, send.data, recv.data);
    const char *route = test_option("route", test_many_gpus_route());
    if (form == FORM_PERSISTENT)
        route = test_option("persistent-route", route);
    if (not_promised)
        route = test_placement_of(MPI_COMM_WORLD).hosts > 1 ? "staged/not-blocking"
                                                            : "direct/not-blocking";
    expect_route(route);
    buffer_expect(&send, out, "the input");
    call_on_host(t, out, in, words);
    check_result(t, &recv, in);
    buffer_free(&send);
    buffer_free(&recv);
    free(out);
    free(in);
}

static trial make_trial(coll id, int variant, MPI_Datatype gapped)
{
    trial t = {.id = id,
               .in_place = variant & 1,
               .hard = variant & 2,
               .count = (int)test_number("count", 1001),
               .root = (variant + 1) % test_size};
    t.type = t.hard && id < REDUCE ? gapped : MPI_INT;
    t.op = t.hard ? MPI_BXOR : MPI_SUM;
    for (int rank = 0; rank < test_size; rank++) { /* in an alltoallv, alike for both of a pair */
        t.counts[rank] = t.count / (id == ALLTOALLV ? 1 + rank + test_rank : test_size - rank);
        t.displs[rank] = rank * t.count;
    }
    return t;
}

static void try_all(call_form form)
{
    MPI_Datatype gapped;
    if (test_size > MOST_RANKS)
        test_abort("at most %d ranks", MOST_RANKS);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &gapped);
    MPI_Type_commit(&gapped);
    for (coll id = 0; id < COLLS; id++) {
        for (int variant = 0; variant < 4 && test_lists("colls", names[id]); variant++) {
            const trial t = make_trial(id, variant, gapped);
            if (test_lists("variants", variants[variant]))
                try(&t, form);
        }
    }
    MPI_Type_free(&gapped);
    if (test_on_stand_in())
        CHECK(test_nccl_count("emu_nccl_thread_waits") == 0, "the caller has waited in NCCL");
}

static void blocking(void)
{
    try_all(FORM_BLOCKING);
}

static void nonblocking(void)
{
    try_all(FORM_NONBLOCKING);
}

static void persistent(void)
{
    if (MPI_VERSION >= 4)
        try_all(FORM_PERSISTENT);
    else
        test_skip("persistent collectives need MPI 4");
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"blocking", blocking}, {"nonblocking", nonblocking}, {"persistent", persistent}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
