/* Builds batches from the caller's copies and reductions, sizes their grids, and launches them. */
#include "cuda/launch.h"

#include <stddef.h>
#include <string.h>

#include "cuda/reduce.h"
#include "util/arith.h"
#include "util/clock.h"

/* Up to this size only latency counts, so a copy gives each thread one unit and uses more thread
 * blocks. */
#define SMALL_BYTES GPMPI_MIB

/* Up to this size of all its outputs, a gather is fastest with a thread for each unit of output. */
#define GATHER_BYTES (512 * GPMPI_KIB)

/* From this size, a reduction with GPMPI_VARIANT_DEEP still has a tile for every multiprocessor. */
#define DEEP_BYTES (4 * GPMPI_MIB)

/* From this size, a copy to this many outputs also gives each thread one unit. In
 * measurements, that is faster with 7 or 8 outputs, and not with 3 or 4. */
#define MANY_OUTPUTS_BYTES (32 * GPMPI_MIB)
#define MANY_OUTPUTS 6

/* The most thread blocks that a copy launches for each multiprocessor. In measurements, copies are
 * fastest with several waves of blocks. Reductions are fastest when all their blocks are resident
 * at once, so they use GPMPI_BLOCKS_PER_SM. */
#define COPY_BLOCKS 128

/* The time that a GPU takes to switch from one process to another. */
#define CONTEXT_SWITCH_NS (140 * GPMPI_US)

/* The last launch id given out. All contexts share one series, so ids keep rising when a completion
 * flag passes from one context to another. */
static _Atomic uint64_t launch_ids;

void gpmpi_launch_begin(gpmpi_launch *launch, gpmpi_gpu *gpu, CUstream stream)
{
    memset(launch, 0, offsetof(gpmpi_launch, segment));
    launch->gpu = gpu;
    launch->stream = stream;
    if (!gpu)
        return;
    if (stream != gpu->stream)
        launch->stream_kind =
            stream == gpu->blocking_stream ? GPMPI_STREAM_BLOCKING : GPMPI_STREAM_EVENT;
    launch->flag = gpmpi_launch_flag(gpu->flag, launch->stream_kind);
}

/* How many blocks of `bytes` bytes a segment works through: 1, unless it has rows. */
static uint64_t blocks_of(const gpmpi_launch *launch, const gpmpi_segment *segment)
{
    if (launch->variant == GPMPI_VARIANT_TRANSPOSE || launch->variant == GPMPI_VARIANT_GATHER)
        return (uint64_t)segment->inputs * segment->inputs;
    return launch->variant == GPMPI_VARIANT_BROADCAST || launch->variant == GPMPI_VARIANT_SCATTER
               ? segment->inputs
               : 1;
}

static uint64_t tiles_of(const gpmpi_launch *launch, const gpmpi_segment *segment, uint32_t depth)
{
    const uint64_t threads = GPMPI_THREADS, value = gpmpi_gapped_value(launch->kernel);
    const uint64_t blocks = blocks_of(launch, segment);
    if (launch->kernel == GPMPI_KERNEL_strided)
        return gpmpi_divide_up(segment->bytes, threads * depth * segment->width);
    if (launch->variant == GPMPI_VARIANT_DEEP)
        return gpmpi_divide_up(segment->bytes, threads * GPMPI_DEPTH * GPMPI_UNIT);
    if (launch->kernel != GPMPI_KERNEL_copy)
        return gpmpi_divide_up(
            blocks * gpmpi_divide_up(segment->bytes, value ? value + 4 : GPMPI_UNIT), threads);
    const uint64_t units = gpmpi_copy_units(*segment);
    return depth == 1 ? gpmpi_divide_up(blocks * units, threads)
                      : blocks * gpmpi_divide_up(units, threads * depth);
}

static uint8_t depth_of(const gpmpi_launch *launch, uint64_t bytes)
{
    const bool has_many_outputs =
        bytes >= MANY_OUTPUTS_BYTES && launch->kernel == GPMPI_KERNEL_copy &&
        launch->segment[0].inputs == 1 && launch->segment[0].outputs >= MANY_OUTPUTS;
    return bytes <= SMALL_BYTES || has_many_outputs ? 1 : GPMPI_DEPTH;
}

/* Turns the collected segments into the kernel's parameter, and numbers their tiles. */
static void assemble(gpmpi_launch *launch, gpmpi_batch *batch)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < launch->segments; i++)
        bytes += launch->segment[i].bytes * blocks_of(launch, &launch->segment[i]);
    batch->flag = batch->id_step = batch->counter = 0;
    batch->tiles = 0;
    batch->segments = (uint16_t)launch->segments;
    batch->variant = (uint8_t)launch->variant;
    batch->depth = depth_of(launch, bytes);
    for (uint32_t i = 0; i < launch->segments; i++) {
        launch->segment[i].first_tile = batch->tiles;
        batch->tiles += (uint32_t)tiles_of(launch, &launch->segment[i], batch->depth);
    }
    memcpy(batch->word, launch->segment, launch->segments * sizeof(gpmpi_segment));
    memcpy(batch->word + launch->segments * GPMPI_SEGMENT_WORDS, launch->operand,
           launch->words * sizeof(uint64_t));
}

static uint32_t used_words(const gpmpi_launch *launch)
{
    return launch->segments * (uint32_t)GPMPI_SEGMENT_WORDS + launch->words;
}

/* Chooses the entry point with the smallest parameter that holds the batch. */
static gpmpi_entry entry_for(const gpmpi_launch *launch, const gpmpi_batch *batch)
{
    const uint32_t words = used_words(launch);
    if (!launch->gpu->functions[launch->kernel][GPMPI_ENTRY_SHORT] || words > GPMPI_SHORT_WORDS)
        return GPMPI_ENTRY_FULL;
    return launch->segments == 1 && batch->depth == 1 && words <= GPMPI_SINGLE_WORDS
               ? GPMPI_ENTRY_SINGLE
               : GPMPI_ENTRY_SHORT;
}

/* Where ranks take turns on the GPU, a graph that follows another rank's kernels tends to cost one
 * context switch more than cuLaunchKernel. So there a graph is used only if no switch fits between
 * the last launch and this one. The caller must hold the GPU's lock. */
static bool prefers_graph(gpmpi_gpu *gpu)
{
    if (!gpmpi_gpu_is_time_sliced(gpu))
        return true;
    const uint64_t before_ns = gpu->last_launch_ns;
    gpu->last_launch_ns = gpmpi_now_ns();
    return gpu->last_launch_ns - before_ns < CONTEXT_SWITCH_NS;
}

static gpmpi_status submit(const gpmpi_launch *launch, gpmpi_batch *batch, uint64_t *launch_id)
{
    gpmpi_gpu *gpu = launch->gpu;
    if (!atomic_load_explicit(&gpu->kernels_ready, memory_order_acquire))
        return gpmpi_driver_check(CUDA_ERROR_NOT_FOUND, "gpmpi's kernels");
    const gpmpi_entry entry = entry_for(launch, batch);
    CUfunction function = gpu->functions[launch->kernel][entry];
    const uint64_t most =
        (uint64_t)gpu->processors *
        (launch->kernel <= GPMPI_KERNEL_strided ? COPY_BLOCKS : GPMPI_BLOCKS_PER_SM);
    const unsigned blocks = entry == GPMPI_ENTRY_SINGLE
                                ? batch->tiles
                                : (unsigned)gpmpi_max(gpmpi_min(batch->tiles, most), 1);
    const gpmpi_kernel_launch kernel = {function, blocks, batch, used_words(launch)};
    if (!launch_id) /* nobody polls for this batch's end, so a microsecond matters less */
        return gpmpi_graphs_launch(NULL, &kernel, launch->stream);
    const gpmpi_stream_kind kind = launch->stream_kind;
    pthread_mutex_lock(&gpu->lock); /* launch ids must reach the stream in increasing order */
    *launch_id = atomic_fetch_add_explicit(&launch_ids, 1, memory_order_relaxed) + 1;
    batch->flag = gpmpi_address((const void *)launch->flag);
    batch->counter = gpu->counter + kind * sizeof(gpmpi_counter);
    batch->id_step = *launch_id - gpu->last_launch_id[kind];
    const gpmpi_status status = gpmpi_graphs_launch(prefers_graph(gpu) ? &gpu->graphs[kind] : NULL,
                                                    &kernel, launch->stream);
    if (status == GPMPI_OK)
        gpu->last_launch_id[kind] = *launch_id;
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

static void run(gpmpi_launch *launch, uint64_t *launch_id)
{
    gpmpi_batch batch;
    if (launch->status == GPMPI_OK) {
        assemble(launch, &batch);
        if (launch->gpu)
            launch->status = submit(launch, &batch, launch_id);
        else
            gpmpi_launch_on_host(launch->kernel, &batch);
        launch->has_launched |= launch->status == GPMPI_OK;
    }
    launch->segments = launch->words = 0;
}

void gpmpi_launch_flush(gpmpi_launch *launch)
{
    if (launch->segments > 0)
        run(launch, NULL);
}

gpmpi_status gpmpi_launch_end(gpmpi_launch *launch, uint64_t *launch_id)
{
    if (launch_id)
        *launch_id = 0;
    /* If no work is left to launch, an empty batch sets the flag. */
    if (launch->segments > 0 || (launch_id && (launch->has_launched || launch->needs_launch_id)))
        run(launch, launch_id);
    return launch->status;
}

/* The largest power of two, up to a unit, that divides everything OR-ed into `bits`. */
static uint8_t width_of(uint64_t bits)
{
    bits |= GPMPI_UNIT;
    return (uint8_t)(bits & (~bits + 1));
}

/* Appends a segment, and returns where the caller must write its `words` words of operands. It
 * first launches the current batch if that is full, or is for another kernel or variant. */
static uint64_t *add_segment(gpmpi_launch *launch, gpmpi_kernel kernel, gpmpi_variant variant,
                             uint64_t bytes, uint32_t inputs, uint32_t outputs, uint32_t words)
{
    if (kernel != launch->kernel || variant != launch->variant ||
        (launch->segments + 1) * GPMPI_SEGMENT_WORDS + launch->words + words > GPMPI_BATCH_WORDS)
        gpmpi_launch_flush(launch);
    launch->kernel = kernel;
    launch->variant = variant;
    launch->segment[launch->segments++] =
        (gpmpi_segment){.bytes = bytes & ((UINT64_C(1) << 56) - 1),
                        .first_operand = (uint16_t)launch->words,
                        .inputs = (uint8_t)inputs,
                        .outputs = (uint8_t)outputs};
    launch->words += words;
    return &launch->operand[launch->words - words];
}

static void set_width(gpmpi_launch *launch, uint64_t bits)
{
    launch->segment[launch->segments - 1].width = width_of(bits);
}

/* `views` holds `pairs` inputs, then as many outputs. */
static void add_strided(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view *views,
                        uint32_t pairs)
{
    uint64_t *words = add_segment(launch, GPMPI_KERNEL_strided, GPMPI_VARIANT_PLAIN, bytes, pairs,
                                  pairs, 2 * pairs * (uint32_t)GPMPI_STRIDED_WORDS);
    uint64_t bits = bytes;
    for (uint32_t i = 0; i < 2 * pairs; i++) {
        gpmpi_strided_operand operand = {.address = views[i].address, .from = views[i].from};
        if (views[i].shape) {
            operand.shape = *views[i].shape;
            operand.shape.table = views[i].table;
        }
        bits |= operand.address | operand.from | operand.shape.align;
        memcpy(words + i * GPMPI_STRIDED_WORDS, &operand, sizeof operand);
    }
    set_width(launch, bits);
}

void gpmpi_launch_copy(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view *input,
                       const gpmpi_view *outputs, uint32_t count)
{
    uint32_t plain = 0;
    if (bytes == 0)
        return;
    for (uint32_t i = 0; i < count; i++) {
        if (input->shape || outputs[i].shape)
            add_strided(launch, bytes, (const gpmpi_view[]){*input, outputs[i]}, 1);
        else
            plain++;
    }
    if (plain == 0)
        return;
    uint64_t *operand =
        add_segment(launch, GPMPI_KERNEL_copy, GPMPI_VARIANT_PLAIN, bytes, 1, plain, 1 + plain);
    uint64_t bits = *operand++ = input->address + input->from;
    for (uint32_t i = 0; i < count; i++)
        if (!outputs[i].shape)
            bits |= *operand++ = outputs[i].address + outputs[i].from;
    set_width(launch, bits);
}

/* Returns the fastest variant that does what `variant` does, or GPMPI_VARIANT_PLAIN for separate
 * segments. Up to SMALL_BYTES, a batch has the depth 1 that GPMPI_VARIANT_BROADCAST needs. */
static gpmpi_variant fastest_variant(gpmpi_variant variant, uint64_t bytes, uint32_t rows,
                                     uint32_t width)
{
    if (variant == GPMPI_VARIANT_SCATTER && bytes >= DEEP_BYTES)
        return GPMPI_VARIANT_PLAIN;
    if (variant != GPMPI_VARIANT_GATHER || bytes * rows * rows <= GATHER_BYTES)
        return variant;
    return bytes * rows <= SMALL_BYTES && width == GPMPI_UNIT ? GPMPI_VARIANT_BROADCAST
                                                              : GPMPI_VARIANT_PLAIN;
}

bool gpmpi_launch_rows(gpmpi_launch *launch, gpmpi_kernel kernel, gpmpi_variant variant,
                       uint64_t bytes, const uint64_t *addresses, uint32_t rows)
{
    uint64_t bits = bytes;
    for (uint32_t i = 0; i < 2 * rows; i++)
        bits |= addresses[i];
    variant = fastest_variant(variant, bytes, rows, width_of(bits));
    if (gpmpi_gapped_value(kernel) != 0 || variant == GPMPI_VARIANT_PLAIN)
        return false;
    if (bytes == 0)
        return true;
    gpmpi_launch_flush(launch);
    uint64_t *operand = add_segment(launch, kernel, variant, bytes, rows, rows, 2 * rows);
    memcpy(operand, addresses, sizeof *operand * 2 * rows);
    for (uint32_t i = 0; variant == GPMPI_VARIANT_SCATTER && i < rows; i++)
        operand[rows + i] -= i * bytes;
    set_width(launch, bits);
    return true;
}

void gpmpi_launch_swap(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view views[4])
{
    if (bytes == 0)
        return;
    if (views[0].shape || views[1].shape || views[2].shape || views[3].shape) {
        add_strided(launch, bytes, views, 2);
        return;
    }
    uint64_t *operand = add_segment(launch, GPMPI_KERNEL_copy, GPMPI_VARIANT_PLAIN, bytes, 2, 2, 4);
    uint64_t bits = 0;
    for (uint32_t i = 0; i < 4; i++)
        bits |= operand[i] = views[i].address + views[i].from;
    set_width(launch, bits);
}

static bool are_aligned(const gpmpi_view *views, uint32_t count)
{
    uint64_t bits = 0;
    for (uint32_t i = 0; i < count; i++)
        bits |= views[i].address + views[i].from;
    return width_of(bits) == GPMPI_UNIT;
}

void gpmpi_launch_reduce(gpmpi_launch *launch, gpmpi_kernel kernel, bool prefix, uint64_t bytes,
                         const gpmpi_view *views, uint32_t inputs, uint32_t outputs)
{
    if (bytes == 0 || inputs == 0 || outputs == 0)
        return;
    const uint64_t value = gpmpi_gapped_value(kernel);
    const bool is_deep =
        inputs == 2 && value == 0 && bytes >= DEEP_BYTES && are_aligned(views, inputs + outputs);
    const gpmpi_variant variant = prefix    ? GPMPI_VARIANT_PREFIX
                                  : is_deep ? GPMPI_VARIANT_DEEP
                                            : GPMPI_VARIANT_PLAIN;
    uint64_t *operand =
        add_segment(launch, kernel, variant, bytes, inputs, outputs, inputs + outputs);
    uint64_t bits = 0;
    for (uint32_t i = 0; i < inputs + outputs; i++) {
        if (value == 0)
            operand[i] = views[i].address + views[i].from;
        else if (views[i].shape)
            operand[i] =
                views[i].address + views[i].from / (value + 4) * gpmpi_gapped_extent(value);
        else
            operand[i] = (views[i].address + views[i].from) | GPMPI_OPERAND_PACKED;
        bits |= operand[i];
    }
    set_width(launch, bits);
}
