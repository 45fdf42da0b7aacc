/* Device memory of gpmpi's own, on which it tries a route before it trusts it with the program's
 * data. Thread-safe. */
#ifndef GPMPI_CUDA_TRIAL_H
#define GPMPI_CUDA_TRIAL_H

#include "cuda/gpu.h"
#include "util/arith.h"

/* The parts of a context's trial memory, as offsets. It is one whole block of the driver's
 * allocator, so a process that maps it maps nothing of the application's. */
#define GPMPI_TRIAL_SOURCE_BYTES (768 * GPMPI_KIB)
#define GPMPI_TRIAL_SOURCE 0                     /* other GPUs read this */
#define GPMPI_TRIAL_TARGET (768 * GPMPI_KIB)     /* this GPU copies their sources to here */
#define GPMPI_TRIAL_SLOTS (1536 * GPMPI_KIB)     /* other GPUs write here, each rank in its slot */
#define GPMPI_TRIAL_MPI_PAGES (1792 * GPMPI_KIB) /* for the test of the MPI library */
#define GPMPI_TRIAL_MEMORY_BYTES (2 * GPMPI_MIB)

/* Sets `address` to the context's trial memory, which is made on first use and kept until
 * gpmpi_gpu_finish. The caller must have entered `gpu`. */
gpmpi_status gpmpi_trial_memory(gpmpi_gpu *gpu, uint64_t *address);

/* Copies between any two kinds of memory, and waits for the copy. It launches no kernel, and waits
 * for none of the application's. The caller must have entered `gpu`. */
gpmpi_status gpmpi_trial_copy(const gpmpi_gpu *gpu, uint64_t to, uint64_t from, uint64_t bytes);

/* Fills `words` with numbers that depend on `seed` and on their place, or checks that it holds
 * them. */
void gpmpi_trial_fill(uint64_t *words, uint64_t bytes, uint64_t seed);
bool gpmpi_trial_check(const uint64_t *words, uint64_t bytes, uint64_t seed);

#endif
