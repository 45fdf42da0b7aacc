#include "comms.h"

#include "pattern.h"

/* By whether it has the ring topology, and by backend. */
static struct {
    bool made;
    MPI_Comm comm;
} cache[2][BENCH_BACKENDS];

static MPI_Comm cached_ring(void)
{
    int neighbors[2];
    const int weights[2] = {1, 1};
    const int degree = bench_pattern_neighbors(neighbors);
    if (!cache[true][BENCH_AUTO].made)
        MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, degree, neighbors, weights, degree,
                                       neighbors, weights, MPI_INFO_NULL, 0,
                                       &cache[true][BENCH_AUTO].comm);
    cache[true][BENCH_AUTO].made = true;
    return cache[true][BENCH_AUTO].comm;
}

static MPI_Comm dup_with_backend(MPI_Comm parent, bench_backend backend)
{
    MPI_Info info = MPI_INFO_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "gpmpi_backend", bench_backend_names[backend]);
    MPI_Comm_dup_with_info(parent, info, &comm);
    MPI_Info_free(&info);
    return comm;
}

MPI_Comm bench_comms_get(bench_backend backend, bool ring)
{
    MPI_Comm parent = ring ? cached_ring() : MPI_COMM_WORLD;
    if (backend == BENCH_AUTO)
        return parent;
    if (!cache[ring][backend].made)
        cache[ring][backend].comm = dup_with_backend(parent, backend);
    cache[ring][backend].made = true;
    return cache[ring][backend].comm;
}

void bench_comms_release(void)
{
    for (int ring = 0; ring < 2; ring++)
        for (int backend = 0; backend < BENCH_BACKENDS; backend++)
            if (cache[ring][backend].made)
                MPI_Comm_free(&cache[ring][backend].comm);
}
