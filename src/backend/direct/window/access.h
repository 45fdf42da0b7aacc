/* One-sided operations on device memory, among the ranks of a host. The origin maps the target's
 * memory and does all the work, so the target need not be in an MPI call. An "access" is one such
 * operation. Accesses are collected until a synchronisation call, and then share kernel launches.
 */
#ifndef GPMPI_BACKEND_DIRECT_WINDOW_ACCESS_H
#define GPMPI_BACKEND_DIRECT_WINDOW_ACCESS_H

#include <sys/queue.h>

#include "backend/thresholds.h"
#include "datatype/block.h"
#include "datatype/op.h"
#include "shm/window.h"

/* A buffer that the operation lacks has 0 bytes. So a put has only `origin`, and a get only
 * `result`. */
typedef struct gpmpi_access {
    TAILQ_ENTRY(gpmpi_access) link;
    uint64_t number; /* counts the window's operations on this rank */
    uint32_t target;
    gpmpi_block origin, result, compare;
    uint64_t from; /* the first packed byte of those three that belongs to this access */
    /* The target's data, at its address in this rank's mapping. Its `bytes` are those to move. */
    gpmpi_block remote;
    gpmpi_ipc_ref ref;    /* of the start of `remote`, for other ranks */
    gpmpi_import *import; /* the hold on the mapping, or NULL for this rank's own memory */
    bool by_proxy;        /* see proxy.h; `remote` then has its address in the target */
    bool atomic;          /* it belongs to the accumulate family */
    /* For a reduction: its op, and its predefined type. Otherwise `op` is MPI_REPLACE. */
    MPI_Op op;
    MPI_Datatype type;
    /* Under GPMPI_SYNC=per-thread: the earlier work of the thread that made the call, since another
     * thread may complete it. */
    gpmpi_event event;
    /* These two are gpmpi_access_fence's. */
    bool skipped;    /* gpmpi_access_run leaves it out */
    uint16_t export; /* the entry of the origin's buffer, while another rank may use that */
} gpmpi_access;

TAILQ_HEAD(gpmpi_access_list, gpmpi_access);
typedef struct gpmpi_access_list gpmpi_access_list;

/* What the functions below work in. The application's work on the buffers must be over. */
typedef struct gpmpi_access_context {
    gpmpi_shared_window *shared;
    gpmpi_gpu *gpu; /* into which this rank maps; NULL if it has none */
    const gpmpi_thresholds *thresholds;
    const char *call;
} gpmpi_access_context;

/* Finds the address in `context->gpu` of exported memory of the window's rank `owner`. It sets
 * `import` to the hold on the mapping, for gpmpi_access_unmap. GPMPI_PENDING means what it does
 * for gpmpi_import_hold. */
gpmpi_status gpmpi_access_map(const gpmpi_access_context *context, uint32_t owner,
                              gpmpi_ipc_ref ref, gpmpi_import **import, uint64_t *address);
void gpmpi_access_unmap(gpmpi_import *import); /* which may be NULL */

/* Carries out the accesses that are not skipped, and waits for them. Atomic ones keep their order.
 */
gpmpi_status gpmpi_access_run(const gpmpi_access_context *context, const gpmpi_access_list *list);

/* Collective: carries out all ranks' accesses, and returns once they are all over. The ranks that
 * set `can_launch` share one GPU without MPS, and one of them launches the puts and gets of all.
 */
gpmpi_status gpmpi_access_fence(const gpmpi_access_context *context, gpmpi_access_list *list,
                                bool can_launch);

#endif
