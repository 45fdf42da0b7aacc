#include "backend/direct/window/accumulate.h"

#include <stdlib.h>
#include <string.h>

#include "backend/direct/window/proxy.h"
#include "cuda/retry.h"
#include "datatype/copier.h"
#include "runtime/real.h"

/* For the types that have no kernel, such as long double. The library needs their gaps back. */
static gpmpi_status reduce_in_library(const gpmpi_access *access, const gpmpi_layout *element,
                                      const char *origin, char *target, uint64_t bytes)
{
    const uint64_t count = bytes / element->size, span = count * (uint64_t)element->extent;
    gpmpi_shape shape;
    char *spread = calloc(2, span);
    if (!spread)
        return GPMPI_ERR_MEMORY;
    gpmpi_layout_shape(element, count, &shape);
    gpmpi_shape_unpack(&shape, spread, 0, bytes, origin);
    gpmpi_shape_unpack(&shape, spread + span, 0, bytes, target);
    const int code =
        GPMPI_REAL(Reduce_local)(spread, spread + span, (int)count, access->type, access->op);
    gpmpi_shape_pack(&shape, spread + span, 0, bytes, target);
    free(spread);
    return code == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_MPI;
}

/* Both buffers hold packed bytes. */
static gpmpi_status reduce_on_host(const gpmpi_access *access, const char *origin, char *target,
                                   uint64_t bytes)
{
    gpmpi_layout *element = NULL;
    gpmpi_launch launch;
    const gpmpi_status status = gpmpi_layout_get(access->type, &element);
    if (status != GPMPI_OK)
        return status;
    const gpmpi_kernel kernel = gpmpi_op_kernel(gpmpi_op_of(access->op), element);
    if (kernel == GPMPI_NO_KERNEL)
        return reduce_in_library(access, element, origin, target, bytes);
    const gpmpi_view views[] = {{.address = gpmpi_address(target)},
                                {.address = gpmpi_address(origin)},
                                {.address = gpmpi_address(target)}};
    gpmpi_launch_begin(&launch, NULL, NULL);
    gpmpi_launch_reduce(&launch, kernel, false, bytes, views, 2, 1);
    return gpmpi_launch_end(&launch, NULL);
}

/* One piece of an access. `host` has `room` bytes for each of the target's data, the origin's, and
 * the value to compare with, in that order. */
typedef struct piece {
    const gpmpi_access_context *context;
    const gpmpi_access *access;
    gpmpi_buffer host;
    uint64_t room, done, bytes;
} piece;

/* This and `store` change nothing that they read, and so can be repeated. */
static gpmpi_status load(const piece *work)
{
    const gpmpi_access *access = work->access;
    const bool reads = access->result.bytes > 0 || access->op != MPI_REPLACE;
    gpmpi_copier copier = {0};
    if (reads && access->by_proxy)
        copier.status = gpmpi_proxy_copy(work->context, access, work->done, work->bytes,
                                         work->host.data, false);
    else if (reads)
        gpmpi_copier_pack(&copier, &access->remote, work->done, work->bytes,
                          gpmpi_packed_address_in(&work->host, 0));
    if (access->origin.bytes > 0)
        gpmpi_copier_pack(&copier, &access->origin, access->from + work->done, work->bytes,
                          gpmpi_packed_address_in(&work->host, work->room));
    gpmpi_copier_pack(&copier, &access->compare, 0, access->compare.bytes,
                      gpmpi_packed_address_in(&work->host, 2 * work->room));
    return gpmpi_copier_wait(&copier);
}

static gpmpi_status store(const piece *work, bool writes)
{
    const gpmpi_access *access = work->access;
    gpmpi_copier copier = {0};
    if (writes && access->by_proxy)
        copier.status = gpmpi_proxy_copy(work->context, access, work->done, work->bytes,
                                         (char *)work->host.data + work->room, true);
    else if (writes)
        gpmpi_copier_unpack(&copier, &access->remote, work->done, work->bytes,
                            gpmpi_packed_address_in(&work->host, work->room));
    if (access->result.bytes > 0)
        gpmpi_copier_unpack(&copier, &access->result, access->from + work->done, work->bytes,
                            gpmpi_packed_address_in(&work->host, 0));
    return gpmpi_copier_wait(&copier);
}

static gpmpi_status run_piece(const piece *work)
{
    const gpmpi_access *access = work->access;
    char *target = work->host.data, *origin = target + work->room, *compare = origin + work->room;
    gpmpi_status status = GPMPI_RETRY(load(work));
    /* The new value takes the place of the origin's, so the old one stays for the result. Every
     * predefined op is commutative. */
    if (status == GPMPI_OK && access->op != MPI_REPLACE)
        status = reduce_on_host(access, target, origin, work->bytes);
    if (status != GPMPI_OK)
        return status;
    const bool writes = access->origin.bytes > 0 &&
                        (access->compare.bytes == 0 || memcmp(compare, target, work->bytes) == 0);
    return GPMPI_RETRY(store(work, writes));
}

gpmpi_status gpmpi_window_run_on_host(const gpmpi_access_context *context,
                                      const gpmpi_access *access)
{
    const uint64_t bytes = access->remote.bytes;
    piece work = {.context = context,
                  .access = access,
                  .room = gpmpi_round_up(gpmpi_min(bytes, GPMPI_WINDOW_PIECE_BYTES), 64)};
    gpmpi_status status = gpmpi_pool_get(&work.host, 3 * work.room, context->gpu);
    for (; status == GPMPI_OK && work.done < bytes; work.done += GPMPI_WINDOW_PIECE_BYTES) {
        work.bytes = gpmpi_clip(bytes, work.done, GPMPI_WINDOW_PIECE_BYTES);
        status = run_piece(&work);
    }
    gpmpi_pool_put(&work.host);
    return status;
}

/* Returns the kernel that can do a reduction where its data lies, or GPMPI_NO_KERNEL. The reducing
 * kernels take only contiguous data. */
static gpmpi_kernel kernel_in_place(const gpmpi_window_batch *batch, const gpmpi_access *access)
{
    gpmpi_shape shape;
    const gpmpi_layout *element = gpmpi_layout_predefined(access->type);
    if (!batch->has_kernels || !element || !element->dense || access->compare.bytes > 0 ||
        !gpmpi_window_batch_reaches(batch, &access->origin) ||
        gpmpi_block_shape(&access->origin, &shape) || gpmpi_block_shape(&access->remote, &shape))
        return GPMPI_NO_KERNEL;
    return gpmpi_op_kernel(gpmpi_op_of(access->op), element);
}

void gpmpi_window_accumulate(const gpmpi_access_context *context, gpmpi_window_batch *batch,
                             const gpmpi_access *access)
{
    const uint64_t bytes = access->remote.bytes;
    const bool only_copies = access->op == MPI_REPLACE && access->compare.bytes == 0;
    const gpmpi_kernel kernel = only_copies ? GPMPI_KERNEL_copy : kernel_in_place(batch, access);
    if (kernel == GPMPI_NO_KERNEL) {
        gpmpi_window_batch_wait(batch);
        if (batch->status == GPMPI_OK)
            batch->status = gpmpi_window_run_on_host(context, access);
        return;
    }
    gpmpi_launch_flush(&batch->launch);
    if (access->result.bytes > 0) {
        gpmpi_window_batch_copy(batch, &access->result, access->from, &access->remote, 0, bytes);
        gpmpi_launch_flush(&batch->launch);
    }
    if (access->origin.bytes == 0 || batch->status != GPMPI_OK)
        return;
    const gpmpi_view remote = {.address = gpmpi_block_start(&access->remote)};
    const gpmpi_view views[] = {
        remote, {gpmpi_block_start(&access->origin), access->from, NULL, 0}, remote};
    if (only_copies)
        gpmpi_window_batch_copy(batch, &access->remote, 0, &access->origin, access->from, bytes);
    else
        gpmpi_launch_reduce(&batch->launch, kernel, false, bytes, views, 2, 1);
}
