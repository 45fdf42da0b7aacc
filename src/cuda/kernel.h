/* The list of kernels, and the parameter that the host passes to each. Host and device code both
 * include this file.
 *
 * There is a kernel for contiguous copies, one for strided copies, and one for each reduction op
 * and element type. All of them divide their work in the same way:
 * - A "batch" is the work of one kernel launch: a list of segments.
 * - A "segment" is one copy or reduction. Its "operands" are its inputs, then its outputs.
 * - A "tile" is the part of a segment that one thread block handles in one pass of its loop.
 * - A "unit" is the 16 bytes that one thread loads or stores at once. */
#ifndef GPMPI_CUDA_KERNEL_H
#define GPMPI_CUDA_KERNEL_H

#include <stdint.h>

#include "cuda/shape.h"

/* X(name, lane type, rule) gives one reduction kernel, "gpmpi_NAME". The lane type is the member of
 * gpmpi_unit (cuda/unit.h) that holds its elements. The rule names a GPMPI_RULE_* macro of
 * cuda/reduce.h. Signed integers use the unsigned kernels for sums and products, which wrap to the
 * same bits. One kernel for each bitwise op serves every width. */
/* clang-format off */
#define GPMPI_REDUCTIONS_UNSIGNED(X, t)                                                            \
    X(sum_##t, t, SUM) X(prod_##t, t, PROD) X(min_##t, t, MIN) X(max_##t, t, MAX)                  \
    X(land_##t, t, LAND) X(lor_##t, t, LOR) X(lxor_##t, t, LXOR)
#define GPMPI_REDUCTIONS_SIGNED(X, t) X(min_##t, t, MIN) X(max_##t, t, MAX)
#define GPMPI_REDUCTIONS_FLOAT(X, t)                                                               \
    X(sum_##t, t, FSUM) X(prod_##t, t, FPROD) X(min_##t, t, FMIN) X(max_##t, t, FMAX)
#define GPMPI_REDUCTIONS_PAIR(X, t) X(minloc_##t, t, MINLOC) X(maxloc_##t, t, MAXLOC)

/* A "pair with gaps" is a type of MPI_MINLOC and MPI_MAXLOC whose C struct has padding, such as
 * MPI_DOUBLE_INT. These must come last in the list, because gpmpi_gapped_value relies on the
 * order. */
#define GPMPI_REDUCTION_LIST(X)                                                                    \
    GPMPI_REDUCTIONS_UNSIGNED(X, u8) GPMPI_REDUCTIONS_UNSIGNED(X, u16)                             \
    GPMPI_REDUCTIONS_UNSIGNED(X, u32) GPMPI_REDUCTIONS_UNSIGNED(X, u64)                            \
    GPMPI_REDUCTIONS_SIGNED(X, i8) GPMPI_REDUCTIONS_SIGNED(X, i16)                                 \
    GPMPI_REDUCTIONS_SIGNED(X, i32) GPMPI_REDUCTIONS_SIGNED(X, i64)                                \
    X(band, u32, BAND) X(bor, u32, BOR) X(bxor, u32, BXOR)                                         \
    GPMPI_REDUCTIONS_FLOAT(X, f16) GPMPI_REDUCTIONS_FLOAT(X, bf16)                                 \
    GPMPI_REDUCTIONS_FLOAT(X, f32) GPMPI_REDUCTIONS_FLOAT(X, f64)                                  \
    X(prod_c32, c32, CPROD) X(prod_c64, c64, CPROD)                                                \
    GPMPI_REDUCTIONS_PAIR(X, float_int) GPMPI_REDUCTIONS_PAIR(X, int_int)                          \
    GPMPI_REDUCTIONS_PAIR(X, float_float) GPMPI_REDUCTIONS_PAIR(X, double_double)                  \
    GPMPI_REDUCTIONS_PAIR(X, double_int) GPMPI_REDUCTIONS_PAIR(X, long_int)                        \
    GPMPI_REDUCTIONS_PAIR(X, short_int)
/* clang-format on */

#define GPMPI_KERNEL_LIST(X) X(copy, , ) X(strided, , ) GPMPI_REDUCTION_LIST(X)

typedef enum gpmpi_kernel {
#define X(name, lane, rule) GPMPI_KERNEL_##name,
    GPMPI_KERNEL_LIST(X)
#undef X
    GPMPI_KERNELS
} gpmpi_kernel;

#define GPMPI_THREADS 256     /* threads in a thread block */
#define GPMPI_BLOCKS_PER_SM 4 /* thread blocks that must fit on a multiprocessor at once */
#define GPMPI_UNIT 16         /* bytes in a unit */
#define GPMPI_DEPTH 4         /* units that a thread of a copy loads before it stores any */

/* One copy or reduction of `bytes` packed bytes (see cuda/shape.h).
 *
 * The copy kernel copies one input to every output. Given two inputs, it instead copies the first
 * to the first output and the second to the second. It then loads a unit from both inputs before it
 * stores either, so it can swap two buffers. Each operand is an address.
 *
 * The strided kernel does the same, but has exactly one output for each input. Each operand is a
 * gpmpi_strided_operand.
 *
 * A reduction kernel combines the inputs from left to right, and writes the result to every output.
 * Each operand is an address. */
typedef struct gpmpi_segment {
    uint64_t bytes : 56;
    uint64_t width : 8;     /* the alignment that all operands share, up to GPMPI_UNIT */
    uint32_t first_tile;    /* a segment's tiles are numbered consecutively from this one */
    uint16_t first_operand; /* in 8-byte words, counted from the end of the batch's segments */
    uint8_t inputs, outputs;
} gpmpi_segment;

/* Changes what all the segments of a batch do. The last four variants work on "rows". A row is an
 * operand that holds one block of `bytes` bytes for each input, like a buffer of MPI_Alltoall. A
 * segment with rows has as many outputs as inputs, and must be alone in its batch. */
typedef enum gpmpi_variant {
    GPMPI_VARIANT_PLAIN,
    /* reduction: output k combines inputs 0 to k, and may be the same buffer as input k or k + 1 */
    GPMPI_VARIANT_PREFIX,
    /* reduction of two inputs, with all operands aligned and no pairs with gaps: a thread takes
     * GPMPI_DEPTH units of each, since two loads at a time are too few for the GPU's memory */
    GPMPI_VARIANT_DEEP,
    GPMPI_VARIANT_TRANSPOSE, /* copy: block j of row i goes to block i of output row j */
    GPMPI_VARIANT_GATHER,    /* copy: input i goes to block i of every output row */
    /* copy: the same, but one thread stores a unit to all the rows, so the inputs are read once. It
     * needs depth 1, and aligned blocks. */
    GPMPI_VARIANT_BROADCAST,
    /* reduction: output j combines block j of all input rows. The operand for output j is its
     * address minus j blocks. */
    GPMPI_VARIANT_SCATTER
} gpmpi_variant;

/* An operand of the strided kernel. */
typedef struct gpmpi_strided_operand {
    uint64_t address; /* of the shape's start */
    uint64_t from;    /* the packed byte at which the segment begins */
    gpmpi_shape shape;
} gpmpi_strided_operand;

/* The host sets this bit in an operand of a reduction over pairs with gaps if that operand's
 * elements are packed. Without it, they are padded as in a C array. */
#define GPMPI_OPERAND_PACKED (UINT64_C(1) << 63)

#define GPMPI_SEGMENT_WORDS (sizeof(gpmpi_segment) / sizeof(uint64_t))
#define GPMPI_STRIDED_WORDS (sizeof(gpmpi_strided_operand) / sizeof(uint64_t))
#define GPMPI_BATCH_WORDS 500 /* kernel parameters may take 4 KiB */

/* A launch takes about 1 us longer with 4 KiB of parameters. So the most used kernels, those of
 * GPMPI_SHORT_LIST, have two more entry points that take a truncated batch:
 * - "gpmpi_NAME_short" takes GPMPI_SHORT_WORDS words.
 * - "gpmpi_NAME_single" takes GPMPI_SINGLE_WORDS, and saves another 0.6 us. It needs a batch of one
 *   segment at depth 1, and a thread block for each tile. */
#define GPMPI_SHORT_WORDS 100
#define GPMPI_SINGLE_WORDS 18
typedef enum gpmpi_entry {
    GPMPI_ENTRY_FULL,
    GPMPI_ENTRY_SHORT,
    GPMPI_ENTRY_SINGLE,
    GPMPI_ENTRIES
} gpmpi_entry;
#define GPMPI_SHORT_LIST(X)                                                                        \
    X(copy) X(sum_f32) X(sum_f64) X(sum_u32) X(sum_u64) X(max_f32) X(max_f64)

/* What the kernels of one stream keep in device memory, to signal their completion. */
typedef struct gpmpi_counter {
    uint64_t launch_id; /* of the last kernel that has set a completion flag, or 0 */
    uint32_t blocks;    /* the thread blocks that have finished; 0 before and after each kernel */
} gpmpi_counter;

/* Every kernel's one parameter, passed by value. */
typedef struct gpmpi_batch {
    /* `flag` is 0 or the address of a completion flag in host memory. The last thread block to
     * finish stores the launch id there, with release order, after all the kernel's other writes.
     * The host polls it with acquire order. `counter` is the address of the stream's gpmpi_counter.
     *
     * The launch id is the counter's plus `id_step`. A repeated call thus has the very same batch,
     * which cuda/graph.h can launch more quickly. */
    uint64_t flag, id_step, counter;
    uint32_t tiles;
    uint16_t segments;
    uint8_t variant; /* a gpmpi_variant */
    /* Units that each thread of a copy handles in a tile. It is GPMPI_DEPTH, or 1 to spread a small
     * copy over more thread blocks. */
    uint8_t depth;
    uint64_t word[GPMPI_BATCH_WORDS]; /* the segments, then their operands */
} gpmpi_batch;

#endif
