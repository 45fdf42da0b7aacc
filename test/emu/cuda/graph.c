/* Graphs of one kernel node, which is all that gpmpi makes. */
#include "driver.h"

/* The node is the graph's only one, so it needs no memory of its own. */
struct CUgraphNode_st {
    emu_queued_launch *launch; /* NULL until the node is added */
};

struct CUgraph_st {
    struct CUgraphNode_st node;
};

struct CUgraphExec_st {
    emu_handle handle;
    CUgraphNode node;
    emu_queued_launch *launch;
    CUstream stream; /* of its last launch, which the next one follows */
    uint64_t ticket;
};

CUgraph emu_graph_new(void)
{
    emu_count.graphs++;
    return emu_record_keep(emu_new(sizeof(struct CUgraph_st)));
}

static CUresult destroy(CUgraph graph)
{
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    emu_count.graphs--;
    emu_record_free(graph->node.launch);
    emu_record_free(graph);
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, size_t dependencies,
                         const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    if (!node || !graph || !kernel)
        return CUDA_ERROR_INVALID_VALUE;
    if (graph->node.launch || dependencies > 0)
        emu_die("a graph can have only one node");
    *node = &graph->node;
    const CUresult result = emu_launch_freeze(kernel, &graph->node.launch);
    if (result == CUDA_SUCCESS)
        emu_record_keep(graph->node.launch);
    return result;
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    if (!exec || !graph)
        return CUDA_ERROR_INVALID_VALUE;
    if (!graph->node.launch || flags != 0)
        emu_die("only a graph with a kernel node can be instantiated, and with no flags");
    *exec = emu_handle_new(sizeof **exec, "executable graph", &emu_count.graphs);
    (*exec)->node = &graph->node;
    (*exec)->launch = emu_record_keep(emu_launch_copy(graph->node.launch));
    return CUDA_SUCCESS;
}

static bool is_usable(CUgraphExec exec)
{
    return emu_handle_check(exec) && exec->handle.context == emu_context_current();
}

static CUresult set_kernel(CUgraphExec exec, CUgraphNode node,
                           const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    emu_queued_launch *launch = NULL;
    if (!is_usable(exec) || node != exec->node || !kernel)
        return CUDA_ERROR_INVALID_VALUE;
    const CUresult result = emu_launch_freeze(kernel, &launch);
    if (result == CUDA_SUCCESS) {
        emu_record_free(exec->launch);
        exec->launch = emu_record_keep(launch);
    }
    return result;
}

static CUresult start(CUgraphExec exec, CUstream stream)
{
    CUresult result = is_usable(exec) ? emu_stream_use(&stream) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS)
        return result;
    if (exec->stream && exec->stream != stream)
        emu_queue_order(stream, exec->stream, exec->ticket);
    result = emu_launch_submit(emu_launch_copy(exec->launch), stream);
    exec->stream = stream;
    exec->ticket = stream->issued;
    return result;
}

static CUresult destroy_exec(CUgraphExec exec)
{
    if (!emu_handle_check(exec))
        return CUDA_ERROR_INVALID_VALUE;
    emu_record_free(exec->launch);
    exec->launch = NULL;
    emu_handle_kill(&exec->handle);
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    (void)flags;
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(EMU_GIVE(graph, emu_graph_new())) : emu_refusal();
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(destroy(graph)) : emu_refusal();
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    (void)dependencies;
    return EMU_ENTER(EMU_WORK) ? emu_leave(add_node(node, graph, count, kernel)) : emu_refusal();
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    return EMU_ENTER(EMU_ACQUIRE) ? emu_leave(instantiate(exec, graph, flags)) : emu_refusal();
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(set_kernel(exec, node, kernel)) : emu_refusal();
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(start(exec, stream)) : emu_refusal();
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(destroy_exec(exec)) : emu_refusal();
}
