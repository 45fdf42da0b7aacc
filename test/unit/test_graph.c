/* Launching by graph, on a driver that only notes what each launch would run. */
#include "cuda/graph.h"
#include "util_support.h"

typedef struct kernel {
    CUfunction function;
    unsigned blocks;
    uint64_t argument; /* the batch's last word in use */
} kernel;

struct CUgraph_st {
    kernel kernel;
};

struct CUgraphExec_st {
    kernel kernel;
};

static struct CUgraph_st made[GPMPI_GRAPHS + 1];
static struct CUgraphExec_st executable[GPMPI_GRAPHS + 1];
static int created, live, updates, changes_of_shape, graph_launches;
static uint32_t words = 3;
static CUresult instantiate_result, update_result, launch_result;
static kernel launched;
static gpmpi_graphs graphs;

static uint64_t argument_of(void *const *parameters)
{
    return ((const gpmpi_batch *)parameters[0])->word[words - 1];
}

static kernel kernel_of(const CUDA_KERNEL_NODE_PARAMS *node)
{
    return (kernel){node->func, node->gridDimX, argument_of(node->kernelParams)};
}

static CUresult create(CUgraph *graph, unsigned flags)
{
    (void)flags;
    ck_assert_int_le(created, GPMPI_GRAPHS);
    *graph = &made[created++];
    live++;
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                         size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    (void)dependencies;
    (void)count;
    *node = (CUgraphNode)graph;
    graph->kernel = kernel_of(parameters);
    return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    (void)flags;
    *exec = &executable[graph - made];
    (*exec)->kernel = graph->kernel;
    live += instantiate_result == CUDA_SUCCESS;
    return instantiate_result;
}

static CUresult update(CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *wanted)
{
    ck_assert_ptr_eq(node, &made[exec - executable]);
    if (update_result != CUDA_SUCCESS)
        return update_result;
    updates++;
    changes_of_shape +=
        exec->kernel.function != wanted->func || exec->kernel.blocks != wanted->gridDimX;
    exec->kernel = kernel_of(wanted);
    return CUDA_SUCCESS;
}

static CUresult launch_graph(CUgraphExec exec, CUstream stream)
{
    (void)stream;
    if (launch_result != CUDA_SUCCESS)
        return launch_result;
    graph_launches++;
    launched = exec->kernel;
    return CUDA_SUCCESS;
}

static CUresult launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, CUstream stream, void **parameters,
                              void **extra)
{
    (void)grid_y, (void)grid_z, (void)block_x, (void)block_y, (void)block_z;
    (void)shared_bytes, (void)stream, (void)extra;
    launched = (kernel){function, grid_x, argument_of(parameters)};
    return CUDA_SUCCESS;
}

static CUresult destroy(CUgraph graph)
{
    (void)graph;
    live--;
    return CUDA_SUCCESS;
}

static CUresult destroy_exec(CUgraphExec exec)
{
    (void)exec;
    live--;
    return CUDA_SUCCESS;
}

static void set_up(void)
{
    gpmpi_cu = (gpmpi_driver){.cuGraphCreate = create,
                              .cuGraphAddKernelNode = add_node,
                              .cuGraphInstantiateWithFlags = instantiate,
                              .cuGraphExecKernelNodeSetParams = update,
                              .cuGraphLaunch = launch_graph,
                              .cuLaunchKernel = launch_kernel,
                              .cuGraphDestroy = destroy,
                              .cuGraphExecDestroy = destroy_exec};
}

static void tear_down(void)
{
    gpmpi_graphs_destroy(&graphs);
    ck_assert_int_eq(live, 0);
}

/* By either way, the driver must get this very kernel and argument. */
static void launch(int which, uint32_t blocks, uint64_t argument)
{
    static char functions[2];
    static gpmpi_batch batch;
    const gpmpi_kernel_launch wanted = {(CUfunction)&functions[which], blocks, &batch, words};
    batch.word[words - 1] = argument;
    batch.word[words]++; /* not in use */
    ck_assert_int_eq(gpmpi_graphs_launch(&graphs, &wanted, NULL), GPMPI_OK);
    ck_assert_ptr_eq(launched.function, wanted.function);
    ck_assert_uint_eq(launched.blocks, blocks);
    ck_assert_uint_eq(launched.argument, argument);
}

/* Graph i gets 1 + i % 2 thread blocks and the argument i. */
static void fill(void)
{
    for (uint32_t i = 0; i < GPMPI_GRAPHS; i++)
        launch(0, 1 + i % 2, i);
}

START_TEST(a_repeated_launch_changes_no_graph)
{
    for (uint32_t i = 0; i < 60; i++)
        launch((int)i % 2, 1 + i % 3, i % 5);
    ck_assert_int_eq(created, 30);
    ck_assert_int_eq(updates, 0);
    ck_assert_int_eq(graph_launches, 60);
}
END_TEST

START_TEST(a_new_argument_takes_the_oldest_graph_of_its_grid_size)
{
    fill();
    launch(0, 2, 1);
    launch(0, 2, 100);
    for (uint32_t i = 0; i < GPMPI_GRAPHS; i++)
        launch(0, 1 + i % 2, i == 3 ? 100 : i);
    ck_assert_int_eq(updates, 1);
    ck_assert_int_eq(changes_of_shape, 0);
}
END_TEST

START_TEST(a_new_kernel_takes_the_oldest_graph)
{
    fill();
    launch(1, 1, 0);
    for (uint32_t i = 0; i < GPMPI_GRAPHS; i++)
        launch(i == 0, 1 + i % 2, i);
    ck_assert_int_eq(created, GPMPI_GRAPHS);
    ck_assert_int_eq(updates, 1);
    ck_assert_int_eq(graph_launches, 2 * GPMPI_GRAPHS + 1);
}
END_TEST

START_TEST(a_long_batch_is_never_taken_for_an_earlier_one)
{
    words = GPMPI_SHORT_WORDS + 1;
    fill();
    fill();
    ck_assert_int_eq(updates, GPMPI_GRAPHS);
}
END_TEST

START_TEST(after_a_refusal_no_further_graph_is_made)
{
    instantiate_result = CUDA_ERROR_OUT_OF_MEMORY;
    launch(0, 1, 1);
    launch(0, 1, 2);
    ck_assert_int_eq(created, 1);
    ck_assert_int_eq(graph_launches, 0);
}
END_TEST

START_TEST(a_failed_update_or_launch_loses_nothing)
{
    CUresult *result = _i ? &launch_result : &update_result;
    fill();
    *result = CUDA_ERROR_OUT_OF_MEMORY;
    launch(0, 1, 100);
    ck_assert_int_eq(graph_launches, GPMPI_GRAPHS);
    *result = CUDA_SUCCESS;
    launch(0, 1, 100);
    launch(0, 1, 0);
    ck_assert_int_eq(graph_launches, GPMPI_GRAPHS + 2);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("graph");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_repeated_launch_changes_no_graph);
    tcase_add_test(tests, a_new_argument_takes_the_oldest_graph_of_its_grid_size);
    tcase_add_test(tests, a_new_kernel_takes_the_oldest_graph);
    tcase_add_test(tests, a_long_batch_is_never_taken_for_an_earlier_one);
    tcase_add_test(tests, after_a_refusal_no_further_graph_is_made);
    tcase_add_loop_test(tests, a_failed_update_or_launch_loses_nothing, 0, 2);
    return run_case("graph", tests);
}
