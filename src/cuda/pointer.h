/* Finds out what kind of memory an address is in. Everything here is thread-safe. */
#ifndef GPMPI_CUDA_POINTER_H
#define GPMPI_CUDA_POINTER_H

#include <stdbool.h>
#include <stdint.h>

#include "util/hash.h"
#include "util/status.h"

typedef enum gpmpi_memory_kind {
    GPMPI_MEMORY_HOST, /* pageable or pinned */
    /* Other processes can map these three. */
    GPMPI_MEMORY_IPC,  /* within one allocation that has a legacy IPC handle */
    GPMPI_MEMORY_VMM,  /* consecutive cuMemCreate chunks that each have a file descriptor */
    GPMPI_MEMORY_POOL, /* within one allocation, from a pool that has a file descriptor */
    GPMPI_MEMORY_MANAGED,
    /* Any other memory that only one context's GPU can access: from other pools or chunks, located
     * on the host but closed to the CPU, or spread over several allocations. */
    GPMPI_MEMORY_DEVICE,
    /* A datatype that spans host and device, or several contexts, or has a run that spans several
     * allocations. */
    GPMPI_MEMORY_MIXED
} gpmpi_memory_kind;

typedef struct gpmpi_memory {
    gpmpi_memory_kind kind;
    struct gpmpi_gpu *gpu; /* NULL for host memory */
    /* The allocation's buffer id, which the process never reuses; or gpmpi_chunks_id. */
    uint64_t id;
    /* A range known to be of this kind; for a device, the allocation or the chunks. */
    uint64_t base, size;
    uint64_t reservation; /* for chunks: a hash of the address reservations that they lie in */
} gpmpi_memory;

static inline bool gpmpi_memory_is_mappable(const gpmpi_memory *memory)
{
    return memory->kind >= GPMPI_MEMORY_IPC && memory->kind <= GPMPI_MEMORY_POOL;
}

/* One cuMemMap of device memory that has a file descriptor. Each such call gives a new buffer id,
 * even for memory that was mapped at that address before. */
typedef struct gpmpi_chunk {
    uint64_t id, base, bytes;
    uint64_t reserved_base, reserved_bytes; /* the address reservation around it */
    int ordinal;
} gpmpi_chunk;

/* Returns an id for consecutive chunks, from the last one and the id of those before it, or 0. The
 * top bit sets it apart from buffer ids. */
static inline uint64_t gpmpi_chunks_id(uint64_t before, const gpmpi_chunk *last)
{
    return gpmpi_hash(before, last->id) | UINT64_C(1) << 63;
}

/* Records where the main thread's stack and the heap are, so that addresses in them need no driver
 * query. */
void gpmpi_pointer_start(void);

typedef struct gpmpi_host_bounds {
    uint64_t stack_low, stack_high, heap_low;
} gpmpi_host_bounds;
extern gpmpi_host_bounds gpmpi_pointer_bounds;

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C library's name */
extern void *__curbrk;

/* Returns whether the address is in the main thread's stack or the heap. This saves the 170 ns that
 * the driver takes to say that it does not know an address. */
static inline bool gpmpi_pointer_surely_host(uint64_t address)
{
    const gpmpi_host_bounds *bounds = &gpmpi_pointer_bounds;
    return (address >= bounds->stack_low && address < bounds->stack_high) ||
           (address >= bounds->heap_low &&
            address < (uintptr_t)__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
}

/* Returns false only if the address is certainly in host memory. */
bool gpmpi_pointer_may_be_device(uint64_t address);

/* Describes the memory at `address`. The kind is never GPMPI_MEMORY_MIXED. The application must
 * have initialised CUDA. */
gpmpi_status gpmpi_pointer_classify(uint64_t address, gpmpi_memory *memory);

/* Extends GPMPI_MEMORY_VMM, which must be one chunk, over the chunks that follow, up to the address
 * `end`. That takes one query for each. Returns false, with no change, if it meets a gap, another
 * kind of memory or another GPU. */
bool gpmpi_pointer_extend(gpmpi_memory *memory, uint64_t end);

/* Returns whether `address` is in such a chunk, and then describes it. */
bool gpmpi_pointer_chunk(uint64_t address, gpmpi_chunk *chunk);

/* The memory pool that `address` comes from, or NULL. */
struct CUmemPoolHandle_st *gpmpi_pointer_pool(uint64_t address);

/* Returns true only if the driver says that `address` no longer has this buffer id. */
bool gpmpi_pointer_is_freed(uint64_t address, uint64_t id);

/* The buffer id of the allocation or registration at `address`, or 0. */
uint64_t gpmpi_pointer_id(uint64_t address);

#endif
