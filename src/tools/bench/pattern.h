/* The data in the buffers, in host memory. An input is a function of the seed, the rank and the
 * index, so each rank can work out its own result. It repeats with a prime period, so filling and
 * checking run at the speed of memcpy and memcmp. */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include "flow.h"
#include "ops.h"

/* No element that the patterns make is made of this byte. */
#define BENCH_POISON 0xC3

/* A buffer is `rows` rows. A row holds `width` elements of each block, then `gap` unused ones. */
typedef struct bench_grid {
    size_t rows, width, gap;
} bench_grid;

typedef struct bench_pattern {
    const bench_flow *flow;
    const bench_type *type;
    const bench_op *op; /* NULL if nothing is folded */
    bench_grid grid;
    uint32_t seed;
} bench_pattern;

/* The bytes from the start to the end of this rank's buffer; 0 if it has none. */
size_t bench_pattern_span(const bench_pattern *pattern, bench_share share);

/* Writes the first `bytes` bytes of the input of `rank`. */
void bench_pattern_fill(const bench_pattern *pattern, int rank, char *data, size_t bytes);

/* Whether `data` is this rank's result, with poison in its gaps. If not, `*wrong` becomes the index
 * of a wrong element. */
bool bench_pattern_check(const bench_pattern *pattern, const char *data, size_t *wrong);

#endif
