#include "cuda/graph.h"

#include <string.h>

static uint32_t bytes_of(const gpmpi_kernel_launch *launch)
{
    return (uint32_t)(offsetof(gpmpi_batch, word) + launch->words * sizeof(uint64_t));
}

static bool has_shape(const gpmpi_graph *graph, const gpmpi_kernel_launch *launch)
{
    return graph->function == launch->function && graph->blocks == launch->blocks;
}

static gpmpi_graph *find_equal(gpmpi_graphs *graphs, const gpmpi_kernel_launch *launch)
{
    for (uint32_t i = 0; i < graphs->count; i++) {
        gpmpi_graph *graph = &graphs->graph[i];
        if (has_shape(graph, launch) && graph->bytes == bytes_of(launch) &&
            memcmp(graphs->batches[i], launch->batch, graph->bytes) == 0)
            return graph;
    }
    return NULL;
}

/* Returns the least recently used graph, of those with this kernel and grid size if there are any.
 */
static gpmpi_graph *find_oldest(gpmpi_graphs *graphs, const gpmpi_kernel_launch *launch)
{
    gpmpi_graph *best = graphs->count > 0 ? graphs->graph : NULL;
    for (gpmpi_graph *graph = graphs->graph; graph < graphs->graph + graphs->count; graph++) {
        const bool fits = has_shape(graph, launch);
        if (fits == has_shape(best, launch) ? graph->last_use < best->last_use : fits)
            best = graph;
    }
    return best;
}

static bool make(gpmpi_graph *graph, const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    if (GPMPI_CU(cuGraphCreate, &graph->graph, 0) != GPMPI_OK)
        return false;
    if (GPMPI_CU(cuGraphAddKernelNode, &graph->node, graph->graph, NULL, 0, kernel) == GPMPI_OK &&
        GPMPI_CU(cuGraphInstantiateWithFlags, &graph->exec, graph->graph, 0) == GPMPI_OK)
        return true;
    (void)GPMPI_CU(cuGraphDestroy, graph->graph);
    return false;
}

static gpmpi_graph *add(gpmpi_graphs *graphs, const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    gpmpi_graph *graph = &graphs->graph[graphs->count];
    const bool made = make(graph, kernel);
    graphs->count += made;
    graphs->is_full = !made || graphs->count == GPMPI_GRAPHS;
    return made ? graph : NULL;
}

/* Launches that are still queued keep the parameters that they had. */
static gpmpi_graph *update(gpmpi_graph *graph, const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    if (!graph)
        return NULL;
    graph->bytes = 0;
    return GPMPI_CU(cuGraphExecKernelNodeSetParams, graph->exec, graph->node, kernel) == GPMPI_OK
               ? graph
               : NULL;
}

/* Makes or changes a graph for a launch that none has. Returns NULL if the driver refuses. */
static gpmpi_graph *store(gpmpi_graphs *graphs, const gpmpi_kernel_launch *launch)
{
    void *parameters[] = {launch->batch};
    const CUDA_KERNEL_NODE_PARAMS kernel = {.func = launch->function,
                                            .gridDimX = launch->blocks,
                                            .gridDimY = 1,
                                            .gridDimZ = 1,
                                            .blockDimX = GPMPI_THREADS,
                                            .blockDimY = 1,
                                            .blockDimZ = 1,
                                            .kernelParams = parameters};
    gpmpi_graph *graph =
        graphs->is_full ? update(find_oldest(graphs, launch), &kernel) : add(graphs, &kernel);
    if (!graph)
        return NULL;
    graph->function = launch->function;
    graph->blocks = launch->blocks;
    graph->bytes = launch->words <= GPMPI_SHORT_WORDS ? bytes_of(launch) : 0;
    memcpy(graphs->batches[graph - graphs->graph], launch->batch, graph->bytes);
    return graph;
}

gpmpi_status gpmpi_graphs_launch(gpmpi_graphs *graphs, const gpmpi_kernel_launch *launch,
                                 CUstream stream)
{
    gpmpi_graph *graph = graphs ? find_equal(graphs, launch) : NULL;
    if (graphs && !graph)
        graph = store(graphs, launch);
    if (graph) {
        graph->last_use = ++graphs->uses;
        if (GPMPI_CU(cuGraphLaunch, graph->exec, stream) == GPMPI_OK)
            return GPMPI_OK;
    }
    void *parameters[] = {launch->batch};
    return GPMPI_CU(cuLaunchKernel, launch->function, launch->blocks, 1, 1, GPMPI_THREADS, 1, 1, 0,
                    stream, parameters, NULL);
}

void gpmpi_graphs_destroy(gpmpi_graphs *graphs)
{
    for (uint32_t i = 0; i < graphs->count; i++) {
        (void)GPMPI_CU(cuGraphExecDestroy, graphs->graph[i].exec);
        (void)GPMPI_CU(cuGraphDestroy, graphs->graph[i].graph);
    }
    graphs->count = 0;
    graphs->is_full = false;
}
