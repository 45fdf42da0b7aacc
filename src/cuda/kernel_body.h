/* The work of one thread of each kernel. cuda/kernel.h defines batch, segment, operand, tile and
 * unit. Start reading at gpmpi_kernel_tile, at the bottom.
 *
 * The code is plain C and uses no shared memory or barrier, so the host can run it too. To do so,
 * call gpmpi_kernel_tile for every tile and thread, in any order, and then signal completion as
 * gpmpi_batch describes. To translate or check addresses, define GPMPI_AT and GPMPI_ALIGNED
 * (cuda/unit.h) before including this file. */
#ifndef GPMPI_CUDA_KERNEL_BODY_H
#define GPMPI_CUDA_KERNEL_BODY_H

#include "cuda/reduce.h"

/* A thread of a reduction loads this many inputs before it uses the first, so that their memory
 * latencies overlap. */
#define GPMPI_REDUCE_DEPTH 8

/* Returns the segment that `tile` belongs to: the last one that begins at or before it. */
GPMPI_INLINE gpmpi_segment gpmpi_segment_of(const gpmpi_batch *batch, uint32_t segments,
                                            uint32_t tile)
{
    gpmpi_segment segment;
    uint32_t low = 0, high = segments;
    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;
        memcpy(&segment, &batch->word[middle * GPMPI_SEGMENT_WORDS], sizeof segment);
        if (segment.first_tile <= tile)
            low = middle;
        else
            high = middle;
    }
    memcpy(&segment, &batch->word[low * GPMPI_SEGMENT_WORDS], sizeof segment);
    return segment;
}

/* The fast path of a copy: one thread's part of a full tile, with one input and all operands
 * aligned. */
GPMPI_INLINE void gpmpi_copy_aligned(const uint64_t *operand, uint32_t outputs, uint64_t at,
                                     uint32_t depth)
{
    const uint64_t step = (uint64_t)GPMPI_THREADS * GPMPI_UNIT;
    gpmpi_unit unit[GPMPI_DEPTH];
    GPMPI_UNROLL
    for (uint32_t i = 0; i < depth; i++)
        unit[i] = gpmpi_load_word(operand[0] + at + i * step, GPMPI_UNIT);
    GPMPI_NO_UNROLL
    for (uint32_t out = 1; out <= outputs; out++) {
        GPMPI_UNROLL
        for (uint32_t i = 0; i < depth; i++)
            gpmpi_store_streaming(operand[out] + at + i * step, unit[i]);
    }
}

/* One thread's part of a tile of a contiguous copy. Units start at the 16-byte boundaries of the
 * first output, because misaligned stores cost more than misaligned loads. At depth 1,
 * gpmpi_rows_tile passes tile 0 and a unit's number as `thread`, which may exceed GPMPI_THREADS. */
GPMPI_INLINE void gpmpi_copy_tile(gpmpi_segment segment, const uint64_t *operand, uint64_t tile,
                                  uint32_t thread, uint32_t depth)
{
    const uint64_t step = (uint64_t)GPMPI_THREADS * GPMPI_UNIT, base = tile * step * depth;
    const uint64_t shift = operand[segment.inputs] % GPMPI_UNIT, limit = segment.bytes + shift;
    if (segment.width == GPMPI_UNIT && segment.inputs == 1 && base + step * depth <= limit &&
        thread < GPMPI_THREADS) {
        const uint64_t at = base + (uint64_t)thread * GPMPI_UNIT;
        if (depth == 1) /* a constant depth keeps the units in registers */
            gpmpi_copy_aligned(operand, segment.outputs, at, 1);
        else
            gpmpi_copy_aligned(operand, segment.outputs, at, GPMPI_DEPTH);
        return;
    }
    GPMPI_NO_UNROLL
    for (uint32_t i = 0; i < depth; i++) {
        const uint64_t boundary = base + i * step + (uint64_t)thread * GPMPI_UNIT;
        const uint64_t from = boundary > shift ? boundary : shift;
        const uint64_t to = boundary + GPMPI_UNIT < limit ? boundary + GPMPI_UNIT : limit;
        if (from >= to)
            return;
        const uint64_t at = from - shift;
        const uint32_t bytes = (uint32_t)(to - from);
        const gpmpi_unit unit = gpmpi_load(operand[0] + at, bytes);
        if (segment.inputs == 2) {
            gpmpi_store(operand[3] + at, bytes, gpmpi_load(operand[1] + at, bytes));
            gpmpi_store(operand[2] + at, bytes, unit);
            continue;
        }
        GPMPI_NO_UNROLL
        for (uint32_t out = 1; out <= segment.outputs; out++)
            gpmpi_store(operand[out] + at, bytes, unit);
    }
}

/* One thread's part of a tile of a copy with rows (see gpmpi_variant). It finds the block of the
 * rows that the thread works on, and copies it as a plain segment. At depth 1, one tile may cover
 * several such blocks. */
GPMPI_INLINE void gpmpi_rows_tile(const gpmpi_batch *batch, gpmpi_segment segment,
                                  const uint64_t *operand, uint32_t tile, uint32_t thread,
                                  uint32_t depth)
{
    const uint32_t rows = segment.inputs, index = depth == 1 ? tile * GPMPI_THREADS + thread : tile;
    const uint64_t bytes = segment.bytes;
    const uint32_t each =
        depth == 1 ? (uint32_t)gpmpi_copy_units(segment) : batch->tiles / (rows * rows);
    const uint32_t block = index / each, own = index % each, from = block / rows, to = block % rows;
    if (from >= rows)
        return;
    const uint64_t pair[4] = {operand[from] +
                                  (batch->variant == GPMPI_VARIANT_GATHER ? 0 : to * bytes),
                              operand[rows + to] + from * bytes};
    segment.inputs = segment.outputs = 1;
    gpmpi_copy_tile(segment, pair, depth == 1 ? 0 : own, depth == 1 ? own : thread, depth);
}

/* Copies unit number `index` of all the inputs of GPMPI_VARIANT_BROADCAST. */
GPMPI_INLINE void gpmpi_broadcast_unit(gpmpi_segment segment, const uint64_t *operand,
                                       uint32_t index)
{
    const uint32_t rows = segment.inputs, bytes = (uint32_t)segment.bytes;
    const uint32_t each = (uint32_t)gpmpi_copy_units(segment);
    const uint32_t from = index / each, at = index % each * GPMPI_UNIT;
    if (from >= rows)
        return;
    const uint64_t offset = (uint64_t)from * bytes + at;
    const gpmpi_unit unit = gpmpi_load_word(operand[from] + at, GPMPI_UNIT);
    GPMPI_NO_UNROLL
    for (uint32_t row = 0; row < rows; row++)
        gpmpi_store_streaming(operand[rows + row] + offset, unit);
}

/* Returns the address of the segment's packed byte `at` in the gpmpi_strided_operand at `words`. */
GPMPI_INLINE uint64_t gpmpi_locate(const uint64_t *words, uint64_t at)
{
    const gpmpi_strided_operand *operand = (const gpmpi_strided_operand *)words;
    const gpmpi_shape *shape = &operand->shape;
    uint64_t address = operand->address, within = operand->from + at;
    if (shape->dims > 0) {
        uint64_t leaf = within / shape->leaf;
        within -= leaf * shape->leaf;
        GPMPI_NO_UNROLL
        for (uint32_t d = 0; d + 1 < shape->dims; d++) {
            const uint64_t outer = leaf / shape->dim[d].count;
            address += (leaf - outer * shape->dim[d].count) * (uint64_t)shape->dim[d].stride;
            leaf = outer;
        }
        address += leaf * (uint64_t)shape->dim[shape->dims - 1].stride;
    }
    if (shape->runs == 0)
        return address + within;
    const gpmpi_run *table =
        (const gpmpi_run *)GPMPI_AT(shape->table, shape->runs * sizeof(gpmpi_run));
    uint32_t low = 0, high = shape->runs;
    while (high - low > 1) {
        const uint32_t middle = low + (high - low) / 2;
        if (table[middle].packed <= within)
            low = middle;
        else
            high = middle;
    }
    return address + (uint64_t)table[low].offset + (within - table[low].packed);
}

/* One thread's part of a tile of a strided copy. The thread moves `width` bytes at a time. The host
 * chose `width` to divide every run, so no access crosses from one run into another. */
GPMPI_INLINE void gpmpi_strided_tile(gpmpi_segment segment, const uint64_t *operand, uint64_t tile,
                                     uint32_t thread, uint32_t depth)
{
    const uint32_t width = segment.width;
    const uint64_t *out = operand + segment.inputs * GPMPI_STRIDED_WORDS;
    GPMPI_NO_UNROLL
    for (uint32_t i = 0; i < depth; i++) {
        const uint64_t at = ((tile * depth + i) * GPMPI_THREADS + thread) * width;
        if (at >= segment.bytes)
            return;
        const gpmpi_unit word = gpmpi_load_word(gpmpi_locate(operand, at), width);
        if (segment.inputs == 2)
            gpmpi_store_word(
                gpmpi_locate(out + GPMPI_STRIDED_WORDS, at), width,
                gpmpi_load_word(gpmpi_locate(operand + GPMPI_STRIDED_WORDS, at), width));
        gpmpi_store_word(gpmpi_locate(out, at), width, word);
    }
}

/* The part of each operand that one thread of a reduction handles: `bytes` bytes at offset `at`.
 * For pairs with gaps it is instead the one pair numbered `at`. */
typedef struct gpmpi_share {
    uint64_t at;
    uint32_t bytes;
    uint32_t value; /* gpmpi_gapped_value of the kernel: 0 unless it reduces pairs with gaps */
    bool aligned;   /* `bytes` is a power of two that divides the part's address in every operand */
} gpmpi_share;

/* These two return the addresses of the value and the index of a thread's pair with gaps. */
GPMPI_INLINE uint64_t gpmpi_pair_value(gpmpi_share share, uint64_t operand)
{
    const uint64_t extent = gpmpi_gapped_extent(share.value);
    return (operand & ~GPMPI_OPERAND_PACKED) +
           share.at * (operand & GPMPI_OPERAND_PACKED ? share.value + 4 : extent);
}

GPMPI_INLINE uint64_t gpmpi_pair_index(gpmpi_share share, uint64_t operand)
{
    const bool padded = share.value == 2 && !(operand & GPMPI_OPERAND_PACKED);
    return gpmpi_pair_value(share, operand) + (padded ? 4 : share.value);
}

GPMPI_INLINE gpmpi_unit gpmpi_load_share(gpmpi_share share, uint64_t operand)
{
    if (share.value == 0)
        return share.aligned ? gpmpi_load_word(operand + share.at, share.bytes)
                             : gpmpi_load(operand + share.at, share.bytes);
    gpmpi_unit unit = gpmpi_load(gpmpi_pair_value(share, operand), share.value);
    unit.u32[2] = gpmpi_load(gpmpi_pair_index(share, operand), 4).u32[0];
    return unit;
}

GPMPI_INLINE void gpmpi_store_share(gpmpi_share share, uint64_t operand, gpmpi_unit unit)
{
    if (share.aligned) {
        gpmpi_store_word(operand + share.at, share.bytes, unit);
    } else if (share.value == 0) {
        gpmpi_store(operand + share.at, share.bytes, unit);
    } else {
        gpmpi_store(gpmpi_pair_value(share, operand), share.value, unit);
        unit.u32[0] = unit.u32[2];
        gpmpi_store(gpmpi_pair_index(share, operand), 4, unit);
    }
}

/* Combines one thread's share of all inputs, in order, and stores the result in the outputs. With
 * `prefix`, it stores output k only after it has loaded input k + 1, because in an in-place
 * MPI_Exscan those are the same buffer. */
GPMPI_INLINE void gpmpi_reduce_share(gpmpi_kernel kernel, gpmpi_segment segment,
                                     const uint64_t *operand, const uint64_t *out, bool prefix,
                                     gpmpi_share share, uint32_t depth)
{
    gpmpi_unit sum = {{0}};
    GPMPI_NO_UNROLL
    for (uint32_t first = 0; first < segment.inputs; first += depth) {
        gpmpi_unit unit[GPMPI_REDUCE_DEPTH];
        GPMPI_UNROLL
        for (uint32_t i = 0; i < depth; i++)
            if (first + i < segment.inputs)
                unit[i] = gpmpi_load_share(share, operand[first + i]);
        GPMPI_UNROLL
        for (uint32_t i = 0; i < depth; i++) {
            if (first + i >= segment.inputs)
                break;
            if (prefix && first + i > 0)
                gpmpi_store_share(share, out[first + i - 1], sum);
            sum = first + i == 0 ? unit[i] : gpmpi_reduce_unit(kernel, sum, unit[i]);
        }
    }
    GPMPI_NO_UNROLL
    for (uint32_t i = prefix ? segment.inputs - 1U : 0; i < segment.outputs; i++)
        gpmpi_store_share(share, out[i], sum);
}

/* One thread's part of a tile of a reduction: one unit, or one pair with gaps. Loads overlap only
 * if their size is a constant. So a `single` kernel also has code for the size of one or two
 * values. */
GPMPI_INLINE void gpmpi_reduce_tile(gpmpi_kernel kernel, gpmpi_segment segment,
                                    const uint64_t *operand, uint8_t variant, bool single,
                                    uint64_t tile, uint32_t thread)
{
    const uint32_t value = gpmpi_gapped_value(kernel);
    const bool prefix = variant == GPMPI_VARIANT_PREFIX;
    const uint64_t *out = operand + segment.inputs;
    uint64_t index = tile * GPMPI_THREADS + thread, start = 0;
    if (value == 0 && variant == GPMPI_VARIANT_SCATTER) {
        const uint32_t each = (uint32_t)((segment.bytes + GPMPI_UNIT - 1) / GPMPI_UNIT);
        const uint32_t block = (uint32_t)index / each;
        if (block >= segment.outputs)
            return;
        index -= block * each;
        start = (uint64_t)block * segment.bytes;
        out += block;
        segment.outputs = 1;
    }
    uint64_t at = index * (value ? value + 4 : GPMPI_UNIT);
    if (at >= segment.bytes)
        return;
    const uint64_t left = segment.bytes - at;
    const uint32_t bytes = left < GPMPI_UNIT ? (uint32_t)left : GPMPI_UNIT;
    const uint32_t aligned_bytes = value == 0 && segment.width >= bytes ? bytes : 0;
    at += start;
    if (aligned_bytes == GPMPI_UNIT)
        gpmpi_reduce_share(kernel, segment, operand, out, prefix,
                           (gpmpi_share){at, GPMPI_UNIT, 0, true}, GPMPI_REDUCE_DEPTH);
    else if (single && aligned_bytes == 8)
        gpmpi_reduce_share(kernel, segment, operand, out, prefix, (gpmpi_share){at, 8, 0, true},
                           GPMPI_REDUCE_DEPTH);
    else if (single && aligned_bytes == 4)
        gpmpi_reduce_share(kernel, segment, operand, out, prefix, (gpmpi_share){at, 4, 0, true},
                           GPMPI_REDUCE_DEPTH);
    else
        gpmpi_reduce_share(kernel, segment, operand, out, prefix,
                           (gpmpi_share){value ? index : at, bytes, value, false},
                           GPMPI_REDUCE_DEPTH / 4);
}

/* The tests of `kernel` are constant, and keep this variant's code out of the other kernels. */
GPMPI_INLINE bool gpmpi_is_deep(gpmpi_kernel kernel, const gpmpi_batch *batch)
{
    return kernel > GPMPI_KERNEL_strided && gpmpi_gapped_value(kernel) == 0 &&
           batch->variant == GPMPI_VARIANT_DEEP;
}

/* The fast path of GPMPI_VARIANT_DEEP: one thread's part of a full tile. */
GPMPI_INLINE void gpmpi_reduce_deep(gpmpi_kernel kernel, const uint64_t *operand, uint32_t outputs,
                                    uint64_t at)
{
    const uint64_t step = (uint64_t)GPMPI_THREADS * GPMPI_UNIT;
    gpmpi_unit left[GPMPI_DEPTH], right[GPMPI_DEPTH];
    GPMPI_UNROLL
    for (uint32_t i = 0; i < GPMPI_DEPTH; i++) {
        left[i] = gpmpi_load_word(operand[0] + at + i * step, GPMPI_UNIT);
        right[i] = gpmpi_load_word(operand[1] + at + i * step, GPMPI_UNIT);
    }
    GPMPI_UNROLL
    for (uint32_t i = 0; i < GPMPI_DEPTH; i++)
        left[i] = gpmpi_reduce_unit(kernel, left[i], right[i]);
    GPMPI_NO_UNROLL
    for (uint32_t out = 0; out < outputs; out++) {
        GPMPI_UNROLL
        for (uint32_t i = 0; i < GPMPI_DEPTH; i++)
            gpmpi_store_word(operand[2 + out] + at + i * step, GPMPI_UNIT, left[i]);
    }
}

/* One thread's part of a tile of GPMPI_VARIANT_DEEP. */
GPMPI_INLINE void gpmpi_deep_tile(gpmpi_kernel kernel, const gpmpi_batch *batch, uint32_t tile,
                                  uint32_t thread)
{
    const gpmpi_segment segment = gpmpi_segment_of(batch, batch->segments, tile);
    const uint64_t *operand =
        &batch->word[batch->segments * GPMPI_SEGMENT_WORDS + segment.first_operand];
    const uint64_t step = (uint64_t)GPMPI_THREADS * GPMPI_UNIT;
    const uint64_t start = (uint64_t)(tile - segment.first_tile) * GPMPI_DEPTH * step;
    const uint64_t end = start + GPMPI_DEPTH * step;
    uint64_t at = start + (uint64_t)thread * GPMPI_UNIT;
    if (end <= segment.bytes) {
        gpmpi_reduce_deep(kernel, operand, segment.outputs, at);
        return;
    }
    GPMPI_NO_UNROLL
    for (; at < segment.bytes; at += step) {
        const uint64_t left = segment.bytes - at;
        const gpmpi_share share = {at, left < GPMPI_UNIT ? (uint32_t)left : GPMPI_UNIT, 0, false};
        gpmpi_reduce_share(kernel, segment, operand, operand + 2, false, share, 1);
    }
}

/* Does the work of threads `first` to `last` - 1 in tile `tile`. A GPU thread passes a range that
 * holds only itself. With `single`, the caller promises that the batch has one segment and depth 1,
 * which saves searching for the segment. */
GPMPI_INLINE void gpmpi_kernel_tile(gpmpi_kernel kernel, const gpmpi_batch *batch, bool single,
                                    uint32_t tile, uint32_t first, uint32_t last)
{
    const uint32_t segments = single ? 1 : batch->segments, depth = single ? 1 : batch->depth;
    const gpmpi_segment segment = gpmpi_segment_of(batch, segments, tile);
    const uint64_t *operand =
        &batch->word[segments * GPMPI_SEGMENT_WORDS + (single ? 0 : segment.first_operand)];
    const uint32_t own = single ? tile : tile - segment.first_tile;
    for (uint32_t thread = first; thread < last; thread++) {
        if (kernel == GPMPI_KERNEL_copy && batch->variant == GPMPI_VARIANT_BROADCAST)
            gpmpi_broadcast_unit(segment, operand, own * GPMPI_THREADS + thread);
        else if (kernel == GPMPI_KERNEL_copy && batch->variant != GPMPI_VARIANT_PLAIN)
            gpmpi_rows_tile(batch, segment, operand, own, thread, depth);
        else if (kernel == GPMPI_KERNEL_copy)
            gpmpi_copy_tile(segment, operand, own, thread, depth);
        else if (kernel == GPMPI_KERNEL_strided)
            gpmpi_strided_tile(segment, operand, own, thread, depth);
        else if (!single && gpmpi_is_deep(kernel, batch))
            gpmpi_deep_tile(kernel, batch, tile, thread);
        else
            gpmpi_reduce_tile(kernel, segment, operand, batch->variant, single, own, thread);
    }
}

#endif
