/* What the host hands to a kernel. Shared by host and device code. */
#ifndef GPMPI_CUDA_KERNEL_H
#define GPMPI_CUDA_KERNEL_H

#include <stdint.h>

#include "cuda/shape.h"

/* X(name, lane type, rule): one kernel "gpmpi_NAME" for each way to fold. A rule is one of the
 * GPMPI_RULE_* macros of cuda/reduce.h. Wrapping sums and products do not depend on the sign, nor
 * bitwise ops on the width. */
/* clang-format off */
#define GPMPI_FOLDS_UNSIGNED(X, t)                                                                 \
    X(sum_##t, t, SUM) X(prod_##t, t, PROD) X(min_##t, t, MIN) X(max_##t, t, MAX)                  \
    X(land_##t, t, LAND) X(lor_##t, t, LOR) X(lxor_##t, t, LXOR)
#define GPMPI_FOLDS_SIGNED(X, t) X(min_##t, t, MIN) X(max_##t, t, MAX)
#define GPMPI_FOLDS_FLOAT(X, t)                                                                    \
    X(sum_##t, t, FSUM) X(prod_##t, t, FPROD) X(min_##t, t, FMIN) X(max_##t, t, FMAX)
#define GPMPI_FOLDS_PAIR(X, t) X(minloc_##t, t, MINLOC) X(maxloc_##t, t, MAXLOC)

/* The pairs with gaps come last, as gpmpi_gapped_value expects. */
#define GPMPI_FOLD_LIST(X)                                                                         \
    GPMPI_FOLDS_UNSIGNED(X, u8) GPMPI_FOLDS_UNSIGNED(X, u16)                                       \
    GPMPI_FOLDS_UNSIGNED(X, u32) GPMPI_FOLDS_UNSIGNED(X, u64)                                      \
    GPMPI_FOLDS_SIGNED(X, i8) GPMPI_FOLDS_SIGNED(X, i16)                                           \
    GPMPI_FOLDS_SIGNED(X, i32) GPMPI_FOLDS_SIGNED(X, i64)                                          \
    X(band, u32, BAND) X(bor, u32, BOR) X(bxor, u32, BXOR)                                         \
    GPMPI_FOLDS_FLOAT(X, f16) GPMPI_FOLDS_FLOAT(X, bf16)                                           \
    GPMPI_FOLDS_FLOAT(X, f32) GPMPI_FOLDS_FLOAT(X, f64)                                            \
    X(prod_c32, c32, CPROD) X(prod_c64, c64, CPROD)                                                \
    GPMPI_FOLDS_PAIR(X, float_int) GPMPI_FOLDS_PAIR(X, int_int)                                    \
    GPMPI_FOLDS_PAIR(X, float_float) GPMPI_FOLDS_PAIR(X, double_double)                            \
    GPMPI_FOLDS_PAIR(X, double_int) GPMPI_FOLDS_PAIR(X, long_int) GPMPI_FOLDS_PAIR(X, short_int)
/* clang-format on */

#define GPMPI_KERNEL_LIST(X) X(copy, , ) X(strided, , ) GPMPI_FOLD_LIST(X)

typedef enum gpmpi_kernel {
#define X(name, lane, rule) GPMPI_KERNEL_##name,
    GPMPI_KERNEL_LIST(X)
#undef X
    GPMPI_KERNELS
} gpmpi_kernel;

#define GPMPI_THREADS 256     /* in a block */
#define GPMPI_BLOCKS_PER_SM 4 /* resident at once, at least */
#define GPMPI_UNIT 16         /* the bytes that a thread loads at once */
#define GPMPI_DEPTH 4         /* the units that a thread of a copy has in flight */

/* A piece of work over `bytes` packed bytes. Its ends are its inputs, then its outputs.
 *
 * A copy takes one input to every output; or two inputs to two outputs, pairwise, each unit loaded
 * from both before it is stored, so that buffers may trade places. An end is an address.
 *
 * A strided copy is the same, with one output for each input. An end is a gpmpi_strided_end.
 *
 * A fold takes the inputs, left to right, to every output. An end is an address. */
typedef struct gpmpi_segment {
    uint64_t bytes : 56;
    uint64_t width : 8;  /* the alignment that all ends share, up to GPMPI_UNIT */
    uint32_t first_tile; /* a tile is one step of one block; a segment's tiles are consecutive */
    uint16_t first_end;  /* in words, from the end of the segments */
    uint8_t inputs, outputs;
} gpmpi_segment;

/* Other things that a batch's segments may do. A row is an end with a block of `bytes` for each
 * input; a segment with rows has as many outputs as inputs, and its batch to itself. */
typedef enum gpmpi_variant {
    GPMPI_VARIANT_PLAIN,
    GPMPI_VARIANT_PREFIX,    /* fold: output k gets inputs 0 to k, and may be input k or k + 1 */
    GPMPI_VARIANT_TRANSPOSE, /* copy: block j of row i goes to block i of output row j */
    GPMPI_VARIANT_GATHER,    /* copy: input i goes to block i of every output row */
    /* fold: output j gets block j of the rows; its end is its address less j blocks */
    GPMPI_VARIANT_SCATTER
} gpmpi_variant;

typedef struct gpmpi_strided_end {
    uint64_t address; /* of the shape's start */
    uint64_t from;    /* the packed byte at which the segment begins */
    gpmpi_shape shape;
} gpmpi_strided_end;

/* On an end of a fold over pairs with gaps: its elements are packed, not as C lays them out. */
#define GPMPI_END_PACKED (UINT64_C(1) << 63)

#define GPMPI_SEGMENT_WORDS (sizeof(gpmpi_segment) / sizeof(uint64_t))
#define GPMPI_STRIDED_WORDS (sizeof(gpmpi_strided_end) / sizeof(uint64_t))
#define GPMPI_BATCH_WORDS 500 /* kernel parameters may take 4 KiB */

/* A launch takes about 1 us longer with 4 KiB of parameters. So the busiest kernels have two more
 * entry points, whose batches end after this many words: "gpmpi_NAME_short", and
 * "gpmpi_NAME_single", which saves another 0.6 us. That takes one segment at depth 1, and a block
 * for each tile. */
#define GPMPI_SHORT_WORDS 92
#define GPMPI_SINGLE_WORDS 18
typedef enum gpmpi_entry {
    GPMPI_ENTRY_FULL,
    GPMPI_ENTRY_SHORT,
    GPMPI_ENTRY_SINGLE,
    GPMPI_ENTRIES
} gpmpi_entry;
#define GPMPI_SHORT_LIST(X)                                                                        \
    X(copy) X(sum_f32) X(sum_f64) X(sum_u32) X(sum_u64) X(max_f32) X(max_f64)

/* Every kernel's one parameter, passed by value. */
typedef struct gpmpi_batch {
    /* If `flag` is not 0, the last block to finish stores `ticket` at that address, in host memory,
     * after all the kernel's other writes. It counts blocks in the uint32_t at `counter`, in device
     * memory, which is 0 before and after. */
    uint64_t flag, launch_id, counter;
    uint32_t tiles;
    uint16_t segments;
    uint8_t variant; /* a gpmpi_variant */
    uint8_t depth; /* units for each thread in a tile of a copy: GPMPI_DEPTH, or 1 to spread out */
    uint64_t word[GPMPI_BATCH_WORDS]; /* the segments, then their ends */
} gpmpi_batch;

#endif
