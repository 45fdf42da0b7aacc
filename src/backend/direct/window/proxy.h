/* A rank without a CUDA context cannot map device memory. So the target copies for it, between that
 * memory and shared host memory. This "proxy" is a task of the target's progress thread, and so
 * works while the target is outside MPI. */
#ifndef GPMPI_BACKEND_DIRECT_WINDOW_PROXY_H
#define GPMPI_BACKEND_DIRECT_WINDOW_PROXY_H

#include "backend/direct/window/access.h"

/* The target's side. */
typedef struct gpmpi_proxy gpmpi_proxy;

/* The window must have room for proxies. Returns NULL if memory is short. */
gpmpi_proxy *gpmpi_proxy_start(const gpmpi_shared_window *shared, gpmpi_gpu *gpu);
void gpmpi_proxy_stop(gpmpi_proxy *proxy); /* which may be NULL */

/* The origin's side. Copies the packed bytes [from, from + bytes) of the access's `remote` to
 * `packed`, or if it `writes`, from there. The caller holds the target's `accumulating` lock. */
gpmpi_status gpmpi_proxy_copy(const gpmpi_access_context *context, const gpmpi_access *access,
                              uint64_t from, uint64_t bytes, void *packed, bool writes);

#endif
