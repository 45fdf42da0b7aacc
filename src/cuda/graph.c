#include "cuda/graph.h"

#include "cuda/kernel.h"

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
    return GPMPI_CU(cuGraphExecKernelNodeSetParams, graph->exec, graph->node, kernel) == GPMPI_OK
               ? graph
               : NULL;
}

/* Returns a graph that is ready to launch `kernel`, or NULL. */
static gpmpi_graph *find(gpmpi_graphs *graphs, const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    for (gpmpi_graph *graph = graphs->graph; graph < graphs->graph + graphs->count; graph++)
        if (graph->function == kernel->func && graph->blocks == kernel->gridDimX)
            return update(graph, kernel);
    if (!graphs->is_full)
        return add(graphs, kernel);
    return graphs->count > 0 ? update(&graphs->graph[graphs->oldest++ % graphs->count], kernel)
                             : NULL;
}

gpmpi_status gpmpi_graphs_launch(gpmpi_graphs *graphs, CUfunction function, uint32_t blocks,
                                 void *batch, CUstream stream)
{
    void *parameters[] = {batch};
    const CUDA_KERNEL_NODE_PARAMS kernel = {.func = function,
                                            .gridDimX = blocks,
                                            .gridDimY = 1,
                                            .gridDimZ = 1,
                                            .blockDimX = GPMPI_THREADS,
                                            .blockDimY = 1,
                                            .blockDimZ = 1,
                                            .kernelParams = parameters};
    gpmpi_graph *graph = graphs ? find(graphs, &kernel) : NULL;
    if (graph) {
        graph->function = function;
        graph->blocks = blocks;
        if (GPMPI_CU(cuGraphLaunch, graph->exec, stream) == GPMPI_OK)
            return GPMPI_OK;
    }
    return GPMPI_CU(cuLaunchKernel, function, blocks, 1, 1, GPMPI_THREADS, 1, 1, 0, stream,
                    parameters, NULL);
}

void gpmpi_graphs_destroy(gpmpi_graphs *graphs)
{
    for (uint32_t i = 0; i < graphs->count; i++) {
        (void)GPMPI_CU(cuGraphExecDestroy, graphs->graph[i].exec);
        (void)GPMPI_CU(cuGraphDestroy, graphs->graph[i].graph);
    }
    *graphs = (gpmpi_graphs){0};
}
