/* A communicator's neighbours, in the order of the neighbourhood collectives' blocks. */
#include <stdlib.h>

#include "runtime/call.h"
#include "runtime/comm.h"

static void count_neighbors(MPI_Comm handle, int topology, int rank, int degree[2])
{
    int weighted = 0;
    if (topology == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors_count(handle, &degree[GPMPI_DIR_RECV], &degree[GPMPI_DIR_SEND],
                                        &weighted);
        return;
    }
    if (topology == MPI_CART) {
        PMPI_Cartdim_get(handle, &degree[GPMPI_DIR_RECV]);
        degree[GPMPI_DIR_RECV] *= 2;
    } else {
        PMPI_Graph_neighbors_count(handle, rank, &degree[GPMPI_DIR_RECV]);
    }
    degree[GPMPI_DIR_SEND] = degree[GPMPI_DIR_RECV];
}

/* `unused` receives the edge weights, and must have room for those of both directions. */
static void list_neighbors(MPI_Comm handle, int topology, int rank, const int degree[2],
                           int *const peers[2], int *unused)
{
    if (topology == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors(handle, degree[GPMPI_DIR_RECV], peers[GPMPI_DIR_RECV], unused,
                                  degree[GPMPI_DIR_SEND], peers[GPMPI_DIR_SEND],
                                  unused + degree[GPMPI_DIR_RECV]);
        return;
    }
    for (int dir = 0; dir < 2; dir++) {
        if (topology == MPI_GRAPH)
            PMPI_Graph_neighbors(handle, rank, degree[dir], peers[dir]);
        for (int i = 0; topology == MPI_CART && i < degree[dir]; i += 2)
            PMPI_Cart_shift(handle, i / 2, 1, &peers[dir][i], &peers[dir][i + 1]);
    }
}

/* Gives each neighbour the tag that matches a send block with a receive block. In a Cartesian
 * topology, the block sent to the lower neighbour is the one that it receives from its upper
 * neighbour, even if both neighbours are the same rank (MPI 4.0, section 8.6). In a graph, repeated
 * edges match in their order. */
static void link_up(gpmpi_neighbor *links, const int *peers, int degree, int topology,
                    gpmpi_direction dir, int *edges_to)
{
    for (int i = 0; i < degree; i++) {
        if (peers[i] == MPI_PROC_NULL)
            links[i] = (gpmpi_neighbor){-1, 0};
        else if (topology == MPI_CART)
            links[i] = (gpmpi_neighbor){peers[i], dir == GPMPI_DIR_SEND ? i ^ 1 : i};
        else
            links[i] = (gpmpi_neighbor){peers[i], edges_to[peers[i]]++};
    }
}

gpmpi_status gpmpi_comm_read_topology(gpmpi_comm *comm, MPI_Comm handle)
{
    int topology = MPI_UNDEFINED, degree[2] = {0, 0};
    PMPI_Topo_test(handle, &topology);
    if (topology == MPI_UNDEFINED)
        return GPMPI_OK;
    count_neighbors(handle, topology, (int)comm->rank, degree);
    const size_t edges = (size_t)degree[0] + (size_t)degree[1];
    int *numbers = calloc(2 * (edges + comm->size), sizeof *numbers);
    for (int dir = 0; dir < 2; dir++) {
        comm->degree[dir] = (uint32_t)degree[dir];
        comm->links[dir] = malloc(((size_t)degree[dir] + 1) * sizeof(gpmpi_neighbor));
    }
    comm->has_topology = numbers && comm->links[0] && comm->links[1];
    if (comm->has_topology) {
        int *const peers[2] = {numbers, numbers + degree[0]};
        list_neighbors(handle, topology, (int)comm->rank, degree, peers, numbers + edges);
        for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++)
            link_up(comm->links[dir], peers[dir], degree[dir], topology, dir,
                    numbers + 2 * edges + (size_t)dir * comm->size);
    }
    free(numbers);
    return comm->has_topology ? GPMPI_OK : GPMPI_ERR_MEMORY;
}
