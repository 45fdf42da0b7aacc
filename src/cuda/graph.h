/* Launches a kernel as a CUDA graph of one node, which takes less time than cuLaunchKernel (see
 * docs/performance.md). An unchanged node needs no update first, whereas changing its kernel or
 * grid size loses the gain. So a stream keeps graphs of its latest launches.
 *
 * The caller must have entered the stream's context. Making a graph waits for no running kernel. */
#ifndef GPMPI_CUDA_GRAPH_H
#define GPMPI_CUDA_GRAPH_H

#include <stddef.h>
#include <stdint.h>

#include "cuda/driver.h"
#include "cuda/kernel.h"

#define GPMPI_GRAPHS 32

/* One launch of one of gpmpi's kernels. */
typedef struct gpmpi_kernel_launch {
    CUfunction function;
    uint32_t blocks;
    gpmpi_batch *batch;
    uint32_t words; /* how many of the batch's are in use */
} gpmpi_kernel_launch;

typedef struct gpmpi_graph {
    CUfunction function;
    uint32_t blocks;
    uint32_t bytes;    /* of the node's batch, as copied to `batches`; 0 if it was not */
    uint64_t last_use; /* a value of `uses` */
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec exec;
} gpmpi_graph;

/* The graphs of one stream. Zero it first. One thread at a time may use it. */
typedef struct gpmpi_graphs {
    uint32_t count;
    bool is_full; /* there are GPMPI_GRAPHS, or the driver has refused to make another */
    uint64_t uses;
    gpmpi_graph graph[GPMPI_GRAPHS];
    uint8_t batches[GPMPI_GRAPHS]
                   [offsetof(gpmpi_batch, word) + GPMPI_SHORT_WORDS * sizeof(uint64_t)];
} gpmpi_graphs;

/* Uses cuLaunchKernel if `graphs` is NULL, or if the driver refuses the graph. */
gpmpi_status gpmpi_graphs_launch(gpmpi_graphs *graphs, const gpmpi_kernel_launch *launch,
                                 CUstream stream);

void gpmpi_graphs_destroy(gpmpi_graphs *graphs);

#endif
