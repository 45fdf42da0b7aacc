/* The communicators that draws choose among. They do not depend on the seed, so that one draw can
 * be replayed alone. */
#include "draw.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DIMS = 3
};

static void world(communicator *c)
{
    c->comm = MPI_COMM_WORLD;
}

static void duplicate(communicator *c)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &c->comm);
}

static void reordered(communicator *c)
{
    MPI_Comm_split(MPI_COMM_WORLD, 0, (test_rank % 2) * test_size - test_rank, &c->comm);
}

static void split(communicator *c)
{
    MPI_Comm_split(MPI_COMM_WORLD, test_rank % 3 == 1, test_rank, &c->comm);
}

static void self(communicator *c)
{
    c->comm = MPI_COMM_SELF;
}

/* A block sent downwards arrives from above, even where both neighbours are one rank. */
static void cartesian(communicator *c, int count, const int *dims, const int *periodic)
{
    MPI_Cart_create(MPI_COMM_WORLD, count, dims, periodic, 0, &c->comm);
    c->mine.ins = c->mine.outs = 2 * count;
    for (int d = 0; d < count; d++) {
        MPI_Cart_shift(c->comm, d, 1, &c->mine.in[2 * d], &c->mine.in[2 * d + 1]);
        c->wraps |= periodic[d] && dims[d] <= 2;
    }
    for (int i = 0; i < 2 * count; i++) {
        c->mine.out[i] = c->mine.in[i];
        c->mine.sent_as[i] = i ^ 1;
    }
}

static void line(communicator *c)
{
    cartesian(c, 1, &test_size, (int[]){0});
}

static void ring(communicator *c)
{
    cartesian(c, 1, &test_size, (int[]){1});
}

static void torus(communicator *c)
{
    int dims[MAX_DIMS] = {0, 0, 1};
    MPI_Dims_create(test_size, MAX_DIMS, dims);
    cartesian(c, MAX_DIMS, dims, (int[]){1, 0, 1});
}

/* Every rank's edges, loops among them. The k-th edge from A to B is B's k-th from A. */
static neighbours *draw_graph(communicator *c, bool symmetric, bool repeats)
{
    neighbours *all = test_alloc((size_t)test_size * sizeof *all);
    rng r = {rng_mix(symmetric, repeats)};
    for (int edge = 0; edge < 2 * test_size; edge++) {
        int ends[2] = {rng_below(&r, test_size), rng_below(&r, test_size)};
        bool known = false;
        for (int j = 0; j < all[ends[0]].outs; j++)
            known |= all[ends[0]].out[j] == ends[1];
        if ((known && !repeats) || all[ends[0]].outs + 4 > MAX_DEGREE ||
            all[ends[1]].ins + 4 > MAX_DEGREE)
            continue;
        int ways = symmetric && ends[0] != ends[1] ? 2 : 1, copies = repeats && edge == 0 ? 2 : 1;
        for (int k = 0; k < ways * copies; k++) {
            int source = ends[k % ways], target = ends[1 - k % ways];
            neighbours *from = &all[source], *to = &all[target];
            to->sent_as[to->ins] = from->outs;
            to->in[to->ins++] = source;
            from->out[from->outs++] = target;
        }
    }
    c->mine = all[test_rank];
    c->repeats = repeats;
    c->directed = !symmetric;
    return all;
}

static void graph(communicator *c)
{
    neighbours *all = draw_graph(c, true, false);
    int index[MAX_RANKS], edges[MAX_RANKS * MAX_DEGREE], count = 0;
    for (int rank = 0; rank < test_size; rank++) {
        for (int j = 0; j < all[rank].outs; j++)
            edges[count++] = all[rank].out[j];
        index[rank] = count;
    }
    MPI_Graph_create(MPI_COMM_WORLD, test_size, index, edges, 0, &c->comm);
    free(all);
}

static void distributed_graph(communicator *c, bool repeats)
{
    static const int weights[MAX_DEGREE];
    free(draw_graph(c, false, repeats));
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, c->mine.ins, c->mine.in, weights, c->mine.outs,
                                   c->mine.out, weights, MPI_INFO_NULL, 0, &c->comm);
}

static void digraph(communicator *c)
{
    distributed_graph(c, false);
}

static void multigraph(communicator *c)
{
    distributed_graph(c, true);
}

static const struct {
    const char *name;
    void (*create)(communicator *);
} recipes[] = {
    {"world", world},
    {"dup", duplicate},
    {"reordered", reordered},
    {"split", split},
    {"self", self},
    {"line", line},
    {"ring", ring},
    {"torus", torus},
    {"graph", graph},
    {"digraph", digraph},
    {"multigraph", multigraph},
};

static communicator comms[COUNT_OF(recipes)];
static int comm_count;

/* All but "dup" start warm, so that short runs get beyond staging. */
static void warm(const communicator *c)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, 4, 0);
    test_routed_sum(c->comm, NULL, &buffer, 0);
    buffer_free(&buffer);
}

void comms_create(void)
{
    if (test_size > MAX_RANKS)
        test_abort("this test takes at most %d ranks", MAX_RANKS);
    for (size_t i = 0; i < COUNT_OF(recipes); i++) {
        if (!test_lists("comms", recipes[i].name))
            continue;
        communicator *c = &comms[comm_count++];
        int topology;
        c->name = recipes[i].name;
        recipes[i].create(c);
        MPI_Comm_rank(c->comm, &c->rank);
        MPI_Comm_size(c->comm, &c->size);
        MPI_Topo_test(c->comm, &topology);
        c->has_topology = topology != MPI_UNDEFINED;
        c->where = test_placement_of(c->comm);
        test_context("the first call on %s", c->name);
        if (recipes[i].create != duplicate)
            warm(c);
        MPI_Comm_set_errhandler(c->comm, MPI_ERRORS_RETURN);
    }
}

void comms_free(void)
{
    for (communicator *c = comms; c < comms + comm_count; c++)
        if (c->comm != MPI_COMM_WORLD && c->comm != MPI_COMM_SELF)
            MPI_Comm_free(&c->comm);
}

const communicator *comms_draw(rng *r, bool needs_topology)
{
    for (int attempt = 0; comm_count && attempt < 100; attempt++) {
        const communicator *c = &comms[rng_below(r, comm_count)];
        if (c->has_topology || !needs_topology)
            return c;
    }
    return NULL;
}
