#include "comms.h"

#include "flow.h"

static struct {
    bool made;
    MPI_Comm comm;
} cache[2][BENCH_BACKENDS];

static MPI_Comm make_ring(void)
{
    int neighbors[2];
    const int weights[2] = {1, 1};
    const int degree = bench_flow_neighbors(neighbors);
    MPI_Comm ring = MPI_COMM_NULL;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, degree, neighbors, weights, degree, neighbors,
                                   weights, MPI_INFO_NULL, 0, &ring);
    return ring;
}

static MPI_Comm hold_to_backend(MPI_Comm parent, bench_backend backend)
{
    MPI_Info info = MPI_INFO_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "gpmpi_backend", bench_backend_names[backend]);
    MPI_Comm_dup_with_info(parent, info, &comm);
    MPI_Info_free(&info);
    return comm;
}

static MPI_Comm get_auto(bool ring)
{
    if (!ring)
        return MPI_COMM_WORLD;
    if (!cache[ring][BENCH_AUTO].made)
        cache[ring][BENCH_AUTO].comm = make_ring();
    cache[ring][BENCH_AUTO].made = true;
    return cache[ring][BENCH_AUTO].comm;
}

MPI_Comm bench_comms_get(bench_backend backend, bool ring)
{
    if (backend == BENCH_AUTO)
        return get_auto(ring);
    if (!cache[ring][backend].made)
        cache[ring][backend].comm = hold_to_backend(get_auto(ring), backend);
    cache[ring][backend].made = true;
    return cache[ring][backend].comm;
}

void bench_comms_release(void)
{
    for (int ring = 0; ring < 2; ring++) {
        for (int backend = 0; backend < BENCH_BACKENDS; backend++) {
            if (cache[ring][backend].made)
                MPI_Comm_free(&cache[ring][backend].comm);
            cache[ring][backend].made = false;
        }
    }
}
