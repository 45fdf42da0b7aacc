/* Launches a kernel as a CUDA graph of one node, which takes less time than cuLaunchKernel (see
 * docs/performance.md). That holds while only the node's arguments change. So a stream keeps a
 * graph for each of the kernels and grid sizes that it has launched lately.
 *
 * The caller must have entered the stream's context. Making a graph waits for no running kernel. */
#ifndef GPMPI_CUDA_GRAPH_H
#define GPMPI_CUDA_GRAPH_H

#include <stdint.h>

#include "cuda/driver.h"

#define GPMPI_GRAPHS 32

typedef struct gpmpi_graph {
    CUfunction function;
    uint32_t blocks;
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec exec;
} gpmpi_graph;

/* The graphs of one stream. Zero it first. One thread at a time may use it. */
typedef struct gpmpi_graphs {
    uint32_t count;
    uint32_t oldest; /* the one that a new kernel or grid size takes over, once `is_full` */
    bool is_full;    /* there are GPMPI_GRAPHS, or the driver has refused to make another */
    gpmpi_graph graph[GPMPI_GRAPHS];
} gpmpi_graphs;

/* Launches `blocks` thread blocks of one of gpmpi's kernels, whose parameter is `batch`. It uses
 * cuLaunchKernel if `graphs` is NULL, or if the driver refuses the graph. */
gpmpi_status gpmpi_graphs_launch(gpmpi_graphs *graphs, CUfunction function, uint32_t blocks,
                                 void *batch, CUstream stream);

void gpmpi_graphs_destroy(gpmpi_graphs *graphs);

#endif
