/* The benchmark's two kernels. Each function launches on bench_gpu.stream and does not wait. */
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H

#include <stdint.h>

void bench_kernels_empty(void);

/* Keeps the GPU busy for `ns` nanoseconds, then writes `value` to `count` words. */
void bench_kernels_slow_fill(void *words, uint64_t count, uint32_t value, uint64_t ns);

#endif
