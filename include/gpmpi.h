/* gpmpi's public API. No program needs it: it only tells what gpmpi did, and frees its caches.
 * Every function may be called from any thread, before MPI_Init and after MPI_Finalize. */
#ifndef GPMPI_H
#define GPMPI_H

#include <stdint.h>

#define GPMPI_VERSION_MAJOR 0
#define GPMPI_VERSION_MINOR 2
#define GPMPI_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

/* Who served a call. Later releases may add values; these keep theirs. */
typedef enum gpmpi_backend {
    GPMPI_BACKEND_HOST = 0,   /* the MPI library, on the caller's own host buffers */
    GPMPI_BACKEND_DIRECT = 1, /* gpmpi's kernels */
    GPMPI_BACKEND_NCCL = 2,   /* NCCL */
    GPMPI_BACKEND_STAGED = 3, /* the MPI library, on host copies of device buffers */
    GPMPI_BACKEND_NATIVE = 4  /* a CUDA-aware MPI library, on device memory */
} gpmpi_backend;

/* The loaded library's version, as "MAJOR.MINOR.PATCH". */
const char *gpmpi_version(void);

/* 1 if MPI calls take CUDA buffers (gpmpi is enabled and a CUDA driver is installed), else 0.
 * It does not initialise CUDA. */
int gpmpi_available(void);

/* "host", "direct", "nccl", "staged" or "native"; NULL for any other value. */
const char *gpmpi_backend_name(gpmpi_backend backend);

/* How many calls of this process `backend` has served: collectives, and point-to-point calls on
 * device buffers. Each start of a persistent request counts as a call. */
uint64_t gpmpi_call_count(gpmpi_backend backend);

/* The route of the calling thread's last counted call. `*reason` becomes a static, stable name such
 * as "shared-gpu". Either pointer may be NULL. Returns 1, or 0 with nothing written if the thread
 * has made no such call. */
int gpmpi_last_route(gpmpi_backend *backend, const char **reason);

/* Gives back what this process has cached and no call is using: mappings of other ranks' memory,
 * GPU scratch and pinned memory. It is local, and waits for the process's running kernels. Later
 * calls build the caches again. */
void gpmpi_release_caches(void);

#ifdef __cplusplus
}
#endif

#endif
