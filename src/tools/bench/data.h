/* Fills inputs and checks outputs, in host memory. An input is a function of the seed, the rank and
 * the index, so each rank can work out its own result. It repeats with a prime period, so filling
 * and checking run at the speed of memcpy and memcmp. */
#ifndef BENCH_DATA_H
#define BENCH_DATA_H

#include "ops.h"
#include "pattern.h"

/* The output is filled with this byte before the checked call. No right element consists of it. */
#define BENCH_POISON 0xC3

/* A buffer is `rows` rows. A row holds `width` elements of each block, then `gap` unused ones. */
typedef struct bench_matrix {
    size_t rows, width, gap;
} bench_matrix;

typedef struct bench_data_spec {
    const bench_pattern *pattern;
    const bench_type *type;
    const bench_op *op; /* NULL unless the call is a reduction */
    bench_matrix matrix;
    uint32_t seed;
} bench_data_spec;

/* The bytes from the start to the end of this rank's buffer; 0 if it has none. */
size_t bench_data_span(const bench_data_spec *spec, bench_blocks held);

/* Writes the first `bytes` bytes of the input of `rank`. */
void bench_data_fill(const bench_data_spec *spec, int rank, char *data, size_t bytes);

/* Whether `data` is this rank's result, with poison in its gaps. If not, `*wrong` becomes the index
 * of a wrong element. */
bool bench_data_check(const bench_data_spec *spec, const char *data, size_t *wrong);

#endif
