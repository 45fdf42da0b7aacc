/* Small arithmetic on byte counts and addresses. */
#ifndef GPMPI_UTIL_ARITH_H
#define GPMPI_UTIL_ARITH_H

#include <stdint.h>

#define GPMPI_KIB UINT64_C(1024)
#define GPMPI_MIB (1024 * GPMPI_KIB)

static inline uint64_t gpmpi_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t gpmpi_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t gpmpi_divide_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit;
}

static inline uint64_t gpmpi_round_up(uint64_t value, uint64_t unit)
{
    return gpmpi_divide_up(value, unit) * unit;
}

/* Returns how many bytes of [from, from + most) lie within [0, total). */
static inline uint64_t gpmpi_clip(uint64_t total, uint64_t from, uint64_t most)
{
    return from < total ? gpmpi_min(total - from, most) : 0;
}

/* gpmpi computes with addresses as integers, because offsets from MPI_BOTTOM and into device memory
 * break C's rules for pointer arithmetic. */
static inline uint64_t gpmpi_address(const void *pointer)
{
    return (uint64_t)(uintptr_t)pointer;
}

static inline void *gpmpi_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
