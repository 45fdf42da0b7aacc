/* The kinds of memory that a buffer can be. */
#ifndef BENCH_MEMORY_H
#define BENCH_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* All zeros is an empty buffer. */
typedef struct bench_buffer {
    const struct bench_memory *memory;
    void *data;
    size_t bytes;
} bench_buffer;

typedef struct bench_memory {
    const char *name;
    bool on_gpu; /* the benchmark reaches it only through the driver */
    bool needs_cuda;
    void *(*allocate)(size_t bytes);
    void (*release)(const bench_buffer *buffer);
} bench_memory;

enum {
    BENCH_DEVICE,
    BENCH_POOL,
    BENCH_VMM,
    BENCH_POOL_FD,
    BENCH_VMM_FD,
    BENCH_MANAGED,
    BENCH_PINNED,
    BENCH_HOST,
    BENCH_MEMORIES
};

extern const bench_memory bench_memories[BENCH_MEMORIES];

/* Makes `buffer` at least `bytes` of `memory`, reallocating only if it is not; gives its data. */
void *bench_memory_reserve(bench_buffer *buffer, const bench_memory *memory, size_t bytes);

void bench_memory_release(bench_buffer *buffer);

#endif
