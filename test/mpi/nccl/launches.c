/* Which thread launches NCCL's work: the caller, unless the launch could wait for other ranks.
 * Two ranks, on the stand-in, which counts. */
#include "../harness/harness.h"

enum {
    SMALL = 4096,
    LARGE = 2 << 20, /* the stand-in needs other connections for this */
    EDGES = 200
};

/* Of the call that has just returned. */
static void expect_launcher(bool caller)
{
    static long before;
    const long now = test_nccl_count("emu_nccl_thread_launches");
    expect_route(test_many_gpus_route());
    CHECK(now - before == caller, "the caller made %ld launches, not %d", now - before, caller);
    CHECK(test_nccl_count("emu_nccl_thread_waits") == 0, "the caller has waited in NCCL");
    before = now;
}

static void sum(MPI_Comm comm, size_t bytes, bool by_caller)
{
    test_buffer send = buffer_new(MEM_DEVICE, bytes, 0), recv = buffer_new(MEM_DEVICE, bytes, 0);
    test_sum(comm, &send, &recv, 5);
    expect_launcher(by_caller);
    buffer_free(&send);
    buffer_free(&recv);
}

static void sizes(void)
{
    MPI_Comm duplicate;
    MPI_Comm_dup(MPI_COMM_WORLD, &duplicate);
    sum(MPI_COMM_WORLD, SMALL, false);
    sum(MPI_COMM_WORLD, SMALL, true);
    sum(MPI_COMM_WORLD, LARGE, false);
    sum(duplicate, LARGE, true);
    sum(duplicate, SMALL, true);
    MPI_Comm_free(&duplicate);
}

/* Over `edges` edges each way, of `count` ints each. */
static void exchange(int edges, int count, bool by_caller)
{
    const size_t bytes = sizeof(int) * edges * count;
    test_buffer send = buffer_new(MEM_DEVICE, bytes, 0), recv = buffer_new(MEM_DEVICE, bytes, 0);
    int peers[EDGES], weights[EDGES] = {0};
    MPI_Comm graph;
    for (int i = 0; i < edges; i++)
        peers[i] = 1 - test_rank;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, edges, peers, weights, edges, peers, weights,
                                   MPI_INFO_NULL, 0, &graph);
    buffer_put_ints(&send, count + test_rank, 1);
    MPI_Neighbor_alltoall(send.data, count, MPI_INT, recv.data, count, MPI_INT, graph);
    expect_launcher(by_caller);
    buffer_expect_ints(&recv, count + 1 - test_rank, 1, "the neighbour's blocks");
    MPI_Comm_free(&graph);
    buffer_free(&send);
    buffer_free(&recv);
}

/* Their connections do not depend on their sizes. */
static void messages(void)
{
    exchange(2, 100, false);
    exchange(2, 300000, true);
}

/* A group that could fill NCCL's queue is never the caller's, and does not count for later ones. */
static void long_groups(void)
{
    exchange(3, 10, false);
    exchange(EDGES, 10, false);
    exchange(EDGES, 10, false);
    exchange(3, 10, true);
}

/* Under a setting that makes every launch wait. */
static void never(void)
{
    sum(MPI_COMM_WORLD, SMALL, false);
    sum(MPI_COMM_WORLD, SMALL, false);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"sizes", sizes}, {"messages", messages}, {"long-groups", long_groups}, {"never", never}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
