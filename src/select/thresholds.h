/* Every size, time and count at which gpmpi changes a route or a strategy, with its reason.
 *
 * To add one that a backend reads, also give it a field in backend/thresholds.h and a line in
 * thresholds.c. */
#ifndef GPMPI_SELECT_THRESHOLDS_H
#define GPMPI_SELECT_THRESHOLDS_H

#include "backend/thresholds.h"
#include "util/arith.h"
#include "util/clock.h"

/* Which calls vote. */

/* From this size a blocking call always votes, and NCCL is the default between GPUs. */
#define GPMPI_LARGE_BYTES (256 * GPMPI_KIB)

/* A host rank declares up to this many calls cold at once, and touches no shared memory in them. */
#define GPMPI_COLD_CALLS 16

/* It declares this many, once it has made GPMPI_NO_CUDA_CALLS calls without starting CUDA. */
#define GPMPI_COLD_CALLS_WITHOUT_CUDA 128
#define GPMPI_NO_CUDA_CALLS 1024

/* After this many votes in a row that were of no use, a communicator turns cold. */
#define GPMPI_USELESS_VOTES 16

/* Without a team, one in this many cold calls whose size no rank knows votes all the same. */
#define GPMPI_PROBE_PERIOD 256

/* `direct`. */

/* Below this size, memory that cannot be mapped is staged. On a GPU without MPS every rank's copy
 * to the GPU then costs a context switch by any route, and `direct` would only add its launch. */
#define GPMPI_BOUNCE_FROM_BYTES (32 * GPMPI_KIB)

/* A copy within the GPU costs its rank a context switch, and a copy to or from the host does not.
 * From this size the host link costs more, so bounce buffers are in device memory. */
#define GPMPI_DEVICE_BOUNCE_BYTES (4 * GPMPI_MIB)

/* Mapping and unmapping an allocation can take a millisecond or two, on each rank in turn. From
 * this size, that pays even if the allocation is never used again. */
#define GPMPI_MAP_AT_ONCE_BYTES (32 * GPMPI_MIB)

/* Handing the GPU from one process to the next takes twice this time. So a rank that arrives this
 * much after the last launcher has probably been computing, and its context is the one loaded. */
#define GPMPI_LATE_NS (70 * GPMPI_US)

/* After this many calls with no rank late, one late rank has more probably just lost its core. */
#define GPMPI_STEADY_CALLS 32

/* See gpmpi_team_delay_polling. */
#define GPMPI_POLL_DELAY_NS (2 * GPMPI_US)

/* `nccl`. */

/* With less scratch memory than this, a call would take so many rounds that staging is faster. */
#define GPMPI_NCCL_LEAST_SCRATCH_BYTES GPMPI_MIB

/* `staged`. */

/* A chunk has about this many bytes on each side. A call of over twice as many goes in chunks. */
#define GPMPI_CHUNK_SIDE_BYTES (4 * GPMPI_MIB)

/* A chunk has at least this much of each block, since smaller messages waste the network. */
#define GPMPI_CHUNK_BLOCK_BYTES (48 * GPMPI_KIB)

/* The number of neighbours that a chunk is sized for. Ranks do not know each other's. */
#define GPMPI_CHUNK_NEIGHBORS 6

/* The values that backends read. */
extern const gpmpi_thresholds gpmpi_select_thresholds;

#endif
