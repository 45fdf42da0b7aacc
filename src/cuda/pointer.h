/* Finds out what kind of memory an address is in. Everything here is thread-safe. */
#ifndef GPMPI_CUDA_POINTER_H
#define GPMPI_CUDA_POINTER_H

#include <stdbool.h>
#include <stdint.h>

#include "util/status.h"

typedef enum gpmpi_memory_kind {
    GPMPI_MEMORY_HOST, /* pageable or pinned */
    GPMPI_MEMORY_IPC,  /* within one allocation that other processes can map */
    /* Device memory of one context that other processes cannot map: from a pool or cuMemCreate,
     * managed, or spread over several allocations. */
    GPMPI_MEMORY_DEVICE,
    GPMPI_MEMORY_MIXED /* a datatype that spans host and device, or several contexts */
} gpmpi_memory_kind;

typedef struct gpmpi_memory {
    gpmpi_memory_kind kind;
    struct gpmpi_gpu *gpu; /* NULL for host memory */
    uint64_t id;           /* the allocation's buffer id, which the process never reuses */
    uint64_t base, size;   /* a range known to be of this kind; for a device, the allocation */
} gpmpi_memory;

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

/* For an address in GPMPI_MEMORY_DEVICE: whether it is managed memory, and whether it comes from a
 * memory pool. */
bool gpmpi_pointer_is_managed(uint64_t address);
bool gpmpi_pointer_is_from_pool(uint64_t address);

/* The buffer id of the allocation or registration at `address`, or 0. */
uint64_t gpmpi_pointer_id(uint64_t address);

#endif
