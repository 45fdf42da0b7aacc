/* The limits of the process, as `ulimit` sets them. */
#ifndef GPMPI_UTIL_ULIMIT_H
#define GPMPI_UTIL_ULIMIT_H

#include <stdint.h>

/* Returns the address space that is left under `ulimit -v`, or UINT64_MAX if there is no limit. */
uint64_t gpmpi_ulimit_address_space(void);

/* Returns the size of the largest file under `ulimit -f`, or UINT64_MAX if there is no limit. Linux
 * kills a process that makes a larger one, even in memory. */
uint64_t gpmpi_ulimit_file_size(void);

#endif
