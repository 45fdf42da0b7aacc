/* Finds the layout of a buffer argument, and asks the driver what kind of memory it lies in. */
#include "datatype/block.h"

#include "cuda/driver.h"
#include "cuda/managed.h"
#include "datatype/outline.h"
#include "runtime/aware.h"
#include "runtime/wait.h"
#include "util/arith.h"

bool gpmpi_block_may_be_device(const void *buffer, int64_t count, MPI_Datatype type)
{
    if (count <= 0)
        return false;
    return gpmpi_layout_predefined(type) ? gpmpi_pointer_may_be_device(gpmpi_address(buffer))
                                         : gpmpi_driver_started();
}

/* A datatype past the limits has no layout. This classifies only the first and last byte of one
 * element, to tell host memory from the rest, and returns GPMPI_ERR_LIMIT. */
static gpmpi_status guess_memory(gpmpi_block *block, MPI_Datatype type)
{
    MPI_Count low = 0, span = 0;
    gpmpi_memory last = {0};
    PMPI_Type_get_true_extent_x(type, &low, &span);
    if (gpmpi_driver_started() && span > 0 &&
        (gpmpi_pointer_classify(block->buffer + (uint64_t)low, &block->memory) != GPMPI_OK ||
         gpmpi_pointer_classify(block->buffer + (uint64_t)(low + span - 1), &last) != GPMPI_OK ||
         last.kind != GPMPI_MEMORY_HOST))
        block->memory.kind = GPMPI_MEMORY_MIXED;
    return GPMPI_ERR_LIMIT;
}

gpmpi_status gpmpi_block_describe(gpmpi_block *block, uint64_t buffer, int64_t count,
                                  MPI_Datatype type)
{
    *block = (gpmpi_block){
        .buffer = buffer, .count = (uint64_t)count, .layout = gpmpi_layout_predefined(type)};
    if (count < 0)
        return GPMPI_ERR_INVALID;
    if (!block->layout) {
        const gpmpi_status status = gpmpi_layout_get(type, &block->layout);
        if (status != GPMPI_OK)
            block->layout = NULL;
        /* MPI libraries do not look at the type of an empty block. */
        if (status != GPMPI_OK && count > 0)
            return status == GPMPI_ERR_LIMIT ? guess_memory(block, type) : status;
    }
    if (count > 0 && __builtin_mul_overflow(block->count, block->layout->size, &block->bytes))
        return GPMPI_ERR_BUFFER;
    return GPMPI_OK;
}

void gpmpi_block_span(const gpmpi_layout *layout, uint64_t count, int64_t *low, int64_t *high)
{
    const int64_t last = (int64_t)((count - 1) * (uint64_t)layout->extent);
    *low = layout->true_lb + (last < 0 ? last : 0);
    *high = layout->true_ub + (last > 0 ? last : 0);
}

bool gpmpi_block_shape(const gpmpi_block *block, gpmpi_shape *shape)
{
    if (block->layout->dense)
        return false;
    gpmpi_layout_shape(block->layout, block->count, shape);
    return shape->dims > 0 || shape->runs > 0;
}

static bool covers(const gpmpi_memory *memory, uint64_t low, uint64_t high)
{
    return low >= memory->base && high <= memory->base + memory->size;
}

static bool may_be_chunk(const gpmpi_memory *memory)
{
    return memory->kind == GPMPI_MEMORY_VMM || memory->kind == GPMPI_MEMORY_DEVICE;
}

/* Checks that the device range [low, high) stays within the allocation `first`, where it starts.
 * Memory from cuMemCreate may span several chunks, so there the last byte need only be in one. */
static gpmpi_status check_run(const gpmpi_memory *first, uint64_t low, uint64_t high)
{
    if (first->kind == GPMPI_MEMORY_HOST ||
        (first->kind != GPMPI_MEMORY_DEVICE && covers(first, low, high)))
        return GPMPI_OK;
    if (!may_be_chunk(first))
        return GPMPI_ERR_BUFFER;
    gpmpi_memory last;
    const gpmpi_status status = gpmpi_pointer_classify(high - 1, &last);
    return status == GPMPI_OK && !may_be_chunk(&last) ? GPMPI_ERR_BUFFER : status;
}

/* A derived type may name several allocations that happen to lie end to end, as those of cudaMalloc
 * often do. Its blocks have then merged into one run. Returns whether a run that starts in
 * `first` and ends at `high` is such a one. */
static bool spans_neighbours(const gpmpi_memory *first, uint64_t high)
{
    gpmpi_memory last = *first;
    if (!first->gpu || covers(first, first->base, high) ||
        (may_be_chunk(first) && !gpmpi_pointer_pool(first->base)))
        return false;
    for (uint64_t end; (end = last.base + last.size) < high;)
        if (gpmpi_pointer_classify(end, &last) != GPMPI_OK || last.gpu != first->gpu ||
            last.base != end || last.size == 0)
            return false;
    return true;
}

/* The state of classify_runs. `recent` is the allocation of the last run that was looked up, and
 * `whole` is the result so far. */
typedef struct run_scan {
    uint64_t start;
    gpmpi_memory recent, whole;
} run_scan;

static gpmpi_status classify_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    run_scan *found = context;
    const uint64_t low = found->start + (uint64_t)offset;
    (void)done;
    if (covers(&found->recent, low, low + bytes))
        return GPMPI_OK;
    gpmpi_status status = gpmpi_pointer_classify(low, &found->recent);
    if (status != GPMPI_OK)
        return status;
    if (found->recent.gpu != found->whole.gpu) {
        found->whole.kind = GPMPI_MEMORY_MIXED;
        found->whole.gpu = found->whole.gpu ? found->whole.gpu : found->recent.gpu;
    }
    /* A block names one GPU, whose work its call will follow. Any other is awaited here. */
    if (found->recent.gpu != found->whole.gpu)
        status = gpmpi_wait_application(found->recent.gpu);
    if (status != GPMPI_OK)
        return status;
    if (!spans_neighbours(&found->recent, low + bytes))
        return check_run(&found->recent, low, low + bytes);
    found->whole.kind = GPMPI_MEMORY_MIXED;
    return GPMPI_OK;
}

/* Classifies a block run by run. In a datatype built from absolute addresses, each run may lie in a
 * different allocation. */
static gpmpi_status classify_runs(gpmpi_block *block, const gpmpi_shape *shape)
{
    run_scan found = {gpmpi_block_start(block),
                      block->memory,
                      {.kind = block->memory.gpu ? GPMPI_MEMORY_DEVICE : GPMPI_MEMORY_HOST,
                       .gpu = block->memory.gpu}};
    const gpmpi_status status = gpmpi_shape_walk(shape, 0, block->bytes, classify_run, &found);
    block->memory = found.whole;
    return status;
}

gpmpi_status gpmpi_block_classify(gpmpi_block *block, const gpmpi_memory *hint)
{
    int64_t lowest = 0, highest = 0;
    gpmpi_shape shape;
    block->memory = (gpmpi_memory){0};
    if (!block->layout || block->bytes == 0)
        return GPMPI_OK;
    gpmpi_block_span(block->layout, block->count, &lowest, &highest);
    const uint64_t low = block->buffer + (uint64_t)lowest, high = block->buffer + (uint64_t)highest;
    if (low == 0)
        return GPMPI_ERR_INVALID;
    if (!gpmpi_driver_started())
        return GPMPI_OK;
    if (hint && hint->kind != GPMPI_MEMORY_DEVICE && covers(hint, low, high)) {
        block->memory = *hint;
        return GPMPI_OK;
    }
    gpmpi_status status = gpmpi_pointer_classify(low, &block->memory);
    if (status != GPMPI_OK)
        return status;
    if (block->memory.kind == GPMPI_MEMORY_VMM && !gpmpi_pointer_extend(&block->memory, high))
        block->memory.kind = GPMPI_MEMORY_DEVICE;
    const bool shaped = gpmpi_block_shape(block, &shape);
    if (!shaped && !block->layout->predefined && spans_neighbours(&block->memory, high)) {
        block->memory = (gpmpi_memory){.kind = GPMPI_MEMORY_MIXED, .gpu = block->memory.gpu};
        return GPMPI_OK;
    }
    if (!shaped || (block->memory.gpu && covers(&block->memory, low, high)))
        return check_run(&block->memory, low, high);
    if (block->memory.kind == GPMPI_MEMORY_HOST) {
        gpmpi_memory last;
        status = gpmpi_pointer_classify(high - 1, &last);
        const bool may_scatter =
            high - low >= GPMPI_HOST_SPAN && (shape.runs > 0 || block->buffer == 0);
        if (status != GPMPI_OK || (last.kind == GPMPI_MEMORY_HOST && !may_scatter))
            return status;
        if (last.kind == GPMPI_MEMORY_HOST &&
            gpmpi_outline_is_on_host(block->layout, block->buffer, block->count)) {
            block->memory = (gpmpi_memory){.kind = GPMPI_MEMORY_HOST};
            return GPMPI_OK;
        }
    }
    return classify_runs(block, &shape);
}

gpmpi_status gpmpi_block_make(gpmpi_block *block, const void *buffer, int64_t count,
                              MPI_Datatype type)
{
    const gpmpi_status status = gpmpi_block_describe(block, gpmpi_address(buffer), count, type);
    if (buffer == MPI_IN_PLACE)
        return GPMPI_ERR_INVALID;
    return status == GPMPI_OK ? gpmpi_block_classify(block, NULL) : status;
}

bool gpmpi_block_is_managed(const gpmpi_block *block)
{
    gpmpi_memory first = block->memory;
    if (first.kind == GPMPI_MEMORY_DEVICE && block->layout)
        (void)gpmpi_pointer_classify(gpmpi_block_start(block), &first);
    return first.kind == GPMPI_MEMORY_MANAGED;
}

void gpmpi_block_leave_on_cpu(gpmpi_block *block, uint64_t most_bytes)
{
    int64_t lowest = 0, highest = 0;
    if (block->memory.kind != GPMPI_MEMORY_MANAGED || !block->layout)
        return;
    gpmpi_block_span(block->layout, block->count, &lowest, &highest);
    const uint64_t low = block->buffer + (uint64_t)lowest, high = block->buffer + (uint64_t)highest;
    if (high - low <= most_bytes && gpmpi_managed_is_on_cpu(block->memory.gpu, low, high))
        block->memory = (gpmpi_memory){.kind = GPMPI_MEMORY_HOST, .base = low, .size = high - low};
}

/* CUDA-aware libraries copy a strided type piece by piece. Open MPI also takes the buffer
 * argument's kind of memory for the data's, and crashes if a type leads from MPI_BOTTOM to device
 * memory. */
gpmpi_reason gpmpi_block_native_obstacle(const gpmpi_block *block)
{
    /* gpmpi cannot copy a datatype that is past its limits, or tell its kind of memory. */
    if (!block->layout)
        return gpmpi_aware_gpu_obstacle(block->memory.gpu);
    const gpmpi_reason obstacle = gpmpi_aware_obstacle(&block->memory);
    return obstacle == GPMPI_WHY_NONE && (!block->layout->dense || block->layout->origin != 0)
               ? GPMPI_WHY_MPI_LIMIT
               : obstacle;
}
