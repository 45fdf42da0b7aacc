/* The monotonic clock, which all processes of a host share. */
#ifndef GPMPI_UTIL_CLOCK_H
#define GPMPI_UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

/* In nanoseconds. */
#define GPMPI_US UINT64_C(1000)
#define GPMPI_MS UINT64_C(1000000)
#define GPMPI_SECOND UINT64_C(1000000000)

static inline uint64_t gpmpi_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * GPMPI_SECOND + (uint64_t)now.tv_nsec;
}

#endif
