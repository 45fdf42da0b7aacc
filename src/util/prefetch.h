/* Hides the time that a cache line takes to come from another core. */
#ifndef GPMPI_UTIL_PREFETCH_H
#define GPMPI_UTIL_PREFETCH_H

static inline void gpmpi_prefetch_for_writing(const void *address)
{
#ifdef __x86_64__ /* compilers emit this instruction only with -mprfchw */
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
