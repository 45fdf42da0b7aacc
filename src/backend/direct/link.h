/* Tries the link from this rank's GPU to another GPU of the host, before `direct` first uses it.
 *
 * The driver's word on peer access is not enough. Access that it reports may deliver wrong bytes or
 * be very slow, and a GPU that CUDA_VISIBLE_DEVICES hides may still be mapped. So each rank offers
 * some memory of known contents, and a rank that wants to use a link reads and writes that memory.
 * The other rank takes no part, so a nonblocking call can try a link too. Each process tries each
 * link once. Thread-safe. */
#ifndef GPMPI_BACKEND_DIRECT_LINK_H
#define GPMPI_BACKEND_DIRECT_LINK_H

#include "backend/thresholds.h"
#include "cuda/gpu.h"
#include "util/names.h"

/* Offers this rank's trial memory on `gpu`, unless that has been done. It must come before the rank
 * tells another of a buffer on `gpu`. After a failure, some later calls try again. */
void gpmpi_link_offer(gpmpi_gpu *gpu);

/* Returns why `gpu` must not access the memory that rank `peer` of this host has on the GPU with
 * queue number `queue` (shm/mailbox.h), or GPMPI_WHY_NONE. The first call for a link takes some
 * milliseconds. It waits for nothing but its own copies. */
gpmpi_reason gpmpi_link_obstacle(gpmpi_gpu *gpu, uint32_t peer, uint8_t queue,
                                 const gpmpi_thresholds *thresholds);

/* Withdraws the offers, and forgets the verdicts. No call may be in flight. */
void gpmpi_link_finish(void);

#endif
