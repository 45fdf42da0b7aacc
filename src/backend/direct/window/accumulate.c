#include "backend/direct/window/accumulate.h"

#include <stdlib.h>
#include <string.h>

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

/* Takes one piece of the access through `host`, which has room for three pieces of `room` bytes. */
static gpmpi_status run_piece(const gpmpi_access *access, uint64_t done, uint64_t bytes,
                              const gpmpi_buffer *host, uint64_t room)
{
    const uint64_t from = access->from + done;
    char *target = host->data, *origin = target + room, *compare = origin + room;
    gpmpi_copier copier = {0};
    gpmpi_copier_pack(&copier, &access->remote, done, bytes, gpmpi_packed_address_in(host, 0));
    gpmpi_copier_pack(&copier, &access->origin, from, bytes, gpmpi_packed_address_in(host, room));
    gpmpi_copier_pack(&copier, &access->compare, 0, access->compare.bytes,
                      gpmpi_packed_address_in(host, 2 * room));
    gpmpi_status status = gpmpi_copier_wait(&copier);
    if (status != GPMPI_OK)
        return status;
    /* The new value takes the place of the origin's, so the old one stays for the result. Every
     * predefined op is commutative. */
    if (access->compare.bytes == 0)
        status = reduce_on_host(access, target, origin, bytes);
    if (status != GPMPI_OK)
        return status;
    if (access->compare.bytes == 0 || memcmp(compare, target, bytes) == 0)
        gpmpi_copier_unpack(&copier, &access->remote, done, bytes,
                            gpmpi_packed_address_in(host, room));
    if (access->result.bytes > 0)
        gpmpi_copier_unpack(&copier, &access->result, from, bytes,
                            gpmpi_packed_address_in(host, 0));
    return gpmpi_copier_wait(&copier);
}

static gpmpi_status run_on_host(gpmpi_gpu *gpu, const gpmpi_access *access)
{
    const uint64_t bytes = access->remote.bytes;
    const uint64_t room = gpmpi_round_up(gpmpi_min(bytes, GPMPI_WINDOW_PIECE_BYTES), 64);
    gpmpi_buffer host = {0};
    gpmpi_status status = gpmpi_pool_get(&host, 3 * room, gpu);
    for (uint64_t done = 0; status == GPMPI_OK && done < bytes; done += GPMPI_WINDOW_PIECE_BYTES)
        status =
            run_piece(access, done, gpmpi_clip(bytes, done, GPMPI_WINDOW_PIECE_BYTES), &host, room);
    gpmpi_pool_put(&host);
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

void gpmpi_window_accumulate(gpmpi_window_batch *batch, const gpmpi_access *access)
{
    const uint64_t bytes = access->remote.bytes;
    const bool only_copies = access->op == MPI_REPLACE && access->compare.bytes == 0;
    const gpmpi_kernel kernel = only_copies ? GPMPI_KERNEL_copy : kernel_in_place(batch, access);
    if (kernel == GPMPI_NO_KERNEL) {
        gpmpi_window_batch_wait(batch);
        if (batch->status == GPMPI_OK)
            batch->status = run_on_host(batch->gpu, access);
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
