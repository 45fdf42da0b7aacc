#include "backend/staged/staging.h"

#include <limits.h>
#include <stdlib.h>

#include "cuda/retry.h"
#include "runtime/error.h"
#include "util/arith.h"

static bool is_whole(const gpmpi_staging *staging)
{
    return staging->chunk == GPMPI_WHOLE;
}

static bool reduces(const gpmpi_staging *staging)
{
    return gpmpi_coll_reduces(staging->operands->coll);
}

/* Returns how many blocks the side's copy holds. A neighbourhood allgather sends the same block to
 * every neighbour, so it needs only one. */
static uint32_t count_blocks(const gpmpi_staging *staging, gpmpi_direction dir)
{
    const uint32_t blocks = staging->operands->side[dir].blocks;
    return staging->operands->coll->split[dir] == GPMPI_SPLIT_ONE && blocks > 1 ? 1 : blocks;
}

static gpmpi_block block_at(const gpmpi_staging *staging, gpmpi_direction dir, uint32_t index)
{
    const gpmpi_side *side = &staging->operands->side[dir];
    return staging->operands->coll->split[dir] == GPMPI_SPLIT_ONE ? side->first
                                                                  : gpmpi_side_block(side, index);
}

/* Returns the bytes that a block takes in the copy. A block takes room even if it does not move. */
static uint64_t room(const gpmpi_staging *staging, const gpmpi_block *block)
{
    return block->count > 0
               ? gpmpi_clip(block->count * block->layout->size, staging->from, staging->chunk)
               : 0;
}

static uint64_t room_before(const gpmpi_staging *staging, gpmpi_direction dir, uint32_t end)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < end; i++) {
        const gpmpi_block block = block_at(staging, dir, i);
        bytes += room(staging, &block);
    }
    return bytes;
}

static uint64_t room_of(const gpmpi_staging *staging, gpmpi_direction dir)
{
    return room_before(staging, dir, count_blocks(staging, dir));
}

/* Returns which argument of the host call holds a side's blocks. The host call keeps MPI_IN_PLACE,
 * since all ranks must use it alike. MPI_Reduce is the exception: there it concerns only the root,
 * and MPICH 4.0 crashes on it. */
static gpmpi_direction argument_of(const gpmpi_operands *operands, gpmpi_direction dir)
{
    const gpmpi_pattern pattern = operands->coll->pattern;
    const bool in_place =
        operands->in_place && pattern != GPMPI_PATTERN_SCATTER && pattern != GPMPI_PATTERN_REDUCE;
    return in_place || pattern == GPMPI_PATTERN_BCAST ? GPMPI_DIR_RECV : dir;
}

static void put_count(const gpmpi_staging *staging, void *counts, uint32_t index, uint64_t count)
{
    if (staging->call.wide)
        ((MPI_Count *)counts)[index] = (MPI_Count)count;
    else
        ((int *)counts)[index] = (int)count;
}

static void put_displ(const gpmpi_staging *staging, void *displs, uint32_t index, int64_t displ)
{
    if (gpmpi_call_wide_displs(&staging->call))
        ((MPI_Aint *)displs)[index] = (MPI_Aint)displ;
    else
        ((int *)displs)[index] = (int)displ;
}

/* Returns the size of the datatype that the host call uses for a block. */
static uint64_t unit_of(const gpmpi_staging *staging, const gpmpi_block *block)
{
    return (is_whole(staging) || reduces(staging)) && block->layout && block->layout->size > 0
               ? block->layout->size
               : 1;
}

static uint64_t count_of(const gpmpi_staging *staging, const gpmpi_block *block)
{
    return is_whole(staging) ? block->count : room(staging, block) / unit_of(staging, block);
}

/* Sets the counts and displacements of a v or w call, and adjusts `buffer` to match. Packed
 * displacements may exceed INT_MAX even if the program's own did not. The buffer address then moves
 * forward and the first displacements become negative, which doubles their range. */
static gpmpi_status set_counts_and_displs(gpmpi_staging *staging, gpmpi_direction dir,
                                          gpmpi_direction argument, uint64_t *buffer)
{
    gpmpi_copy *copy = &staging->copy[argument];
    const gpmpi_side *side = &staging->operands->side[dir];
    const bool typed = staging->operands->coll->split[dir] == GPMPI_SPLIT_TYPED;
    const uint64_t unit = typed ? 1 : unit_of(staging, &side->list[0]);
    const uint64_t total = room_of(staging, dir) / unit;
    const bool narrow = !gpmpi_call_wide_displs(&staging->call) && !reduces(staging);
    const uint64_t bias = narrow && total > INT_MAX && !copy->own_types ? total - INT_MAX : 0;
    uint64_t offset = 0;
    for (uint32_t i = 0; i < side->blocks; i++) {
        put_count(staging, copy->counts, i,
                  copy->own_types ? side->list[i].count > 0 : count_of(staging, &side->list[i]));
        put_displ(staging, copy->displs, i,
                  copy->own_types ? 0 : (int64_t)(offset / unit) - (int64_t)bias);
        offset += room(staging, &side->list[i]);
    }
    *buffer += bias * unit;
    return bias <= INT_MAX ? GPMPI_OK : GPMPI_ERR_LIMIT;
}

/* Rewrites the argument that holds side `dir`. */
static gpmpi_status set_argument(gpmpi_staging *staging, gpmpi_direction dir)
{
    const gpmpi_direction argument = argument_of(staging->operands, dir);
    const gpmpi_side *side = &staging->operands->side[dir];
    const gpmpi_copy *copy = &staging->copy[argument];
    gpmpi_arguments *host_args = &staging->call.side[argument];
    gpmpi_status status = GPMPI_OK;
    uint64_t buffer = gpmpi_address(copy->packed.data);
    if (reduces(staging) && staging->operands->reduced_type)
        buffer = copy->unpacked ? copy->unpacked_buffer
                                : buffer - (uint64_t)staging->operands->reduced_type->origin;
    if (side->list)
        status = set_counts_and_displs(staging, dir, argument, &buffer);
    else if (side->first.layout)
        host_args->count = (int64_t)count_of(staging, &side->first);
    host_args->buffer = gpmpi_pointer(buffer);
    if (side->list) {
        host_args->counts = copy->counts;
        host_args->displs = copy->displs;
    }
    return status;
}

/* Rewrites the arguments for the current chunk. A reduction has only one count, which
 * gpmpi_call_issue takes from the receive side. */
static gpmpi_status set_arguments(gpmpi_staging *staging)
{
    const gpmpi_operands *operands = staging->operands;
    gpmpi_arguments *host_args = staging->call.side;
    gpmpi_status status = GPMPI_OK;
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV && status == GPMPI_OK; dir++)
        if (staging->defines_argument[dir])
            status = set_argument(staging, dir);
    if (reduces(staging) && !is_whole(staging)) {
        host_args[GPMPI_DIR_RECV].count = host_args[argument_of(operands, GPMPI_DIR_SEND)].count;
        host_args[GPMPI_DIR_RECV].counts = host_args[argument_of(operands, GPMPI_DIR_SEND)].counts;
    }
    /* Aliased buffers stay aliased, in the copy that is large enough for both. */
    if (operands->aliased && staging->of[GPMPI_DIR_SEND]) {
        const gpmpi_direction larger =
            operands->side[GPMPI_DIR_RECV].bytes > operands->side[GPMPI_DIR_SEND].bytes
                ? GPMPI_DIR_RECV
                : GPMPI_DIR_SEND;
        staging->of[GPMPI_DIR_RECV] = staging->of[GPMPI_DIR_SEND] = &staging->copy[larger];
        host_args[GPMPI_DIR_RECV].buffer = host_args[GPMPI_DIR_SEND].buffer =
            host_args[larger].buffer;
    }
    return status;
}

void gpmpi_staging_set_chunk(gpmpi_staging *staging, uint64_t from)
{
    staging->from = from;
    (void)set_arguments(staging); /* cannot fail: no chunk is larger than the first */
}

static gpmpi_status host_type(const gpmpi_staging *staging, const gpmpi_block *block,
                              MPI_Datatype *type)
{
    if (is_whole(staging))
        return block->layout ? gpmpi_layout_packed_type(block->layout, *type, type) : GPMPI_OK;
    *type = MPI_BYTE;
    return GPMPI_OK;
}

/* MPI_Alltoallw's displacements are ints, and count bytes. If they would overflow, this builds each
 * displacement into its block's datatype instead. */
static gpmpi_status displace_types(const gpmpi_staging *staging, gpmpi_direction dir,
                                   gpmpi_copy *copy)
{
    const gpmpi_side *side = &staging->operands->side[dir];
    gpmpi_status status = GPMPI_OK;
    MPI_Aint offset = 0;
    copy->own_types = true;
    for (uint32_t i = 0; i < side->blocks; i++) {
        MPI_Datatype element = side->list[i].count > 0 ? copy->types[i] : MPI_BYTE;
        copy->types[i] = MPI_DATATYPE_NULL;
        if (PMPI_Type_create_hindexed_block(1, (int)side->list[i].count, &offset, element,
                                            &copy->types[i]) != MPI_SUCCESS ||
            PMPI_Type_commit(&copy->types[i]) != MPI_SUCCESS)
            status = GPMPI_ERR_MPI;
        offset += (MPI_Aint)room(staging, &side->list[i]);
    }
    return status;
}

static gpmpi_status make_types(gpmpi_staging *staging, gpmpi_direction dir,
                               gpmpi_direction argument)
{
    const gpmpi_side *side = &staging->operands->side[dir];
    gpmpi_arguments *host_args = &staging->call.side[argument];
    gpmpi_copy *copy = &staging->copy[argument];
    gpmpi_status status = GPMPI_OK;
    if (staging->operands->coll->split[dir] != GPMPI_SPLIT_TYPED)
        return host_type(staging, side->list ? &side->list[0] : &side->first, &host_args->type);
    copy->types = calloc(side->blocks + 1, sizeof(MPI_Datatype));
    if (!copy->types)
        return GPMPI_ERR_MEMORY;
    for (uint32_t i = 0; i < side->blocks && status == GPMPI_OK; i++) {
        copy->types[i] = host_args->types[i];
        status = host_type(staging, &side->list[i], &copy->types[i]);
    }
    host_args->types = copy->types;
    if (status == GPMPI_OK && !gpmpi_call_wide_displs(&staging->call) &&
        room_of(staging, dir) > INT_MAX)
        status = displace_types(staging, dir, copy);
    return status;
}

static gpmpi_status make_unpacked(const gpmpi_staging *staging, gpmpi_copy *copy, uint64_t bytes)
{
    const gpmpi_layout *layout = staging->operands->reduced_type;
    int64_t low = 0, high = 0;
    if (!layout || layout->dense || bytes == 0)
        return GPMPI_OK;
    gpmpi_block_span(layout, bytes / layout->size, &low, &high);
    /* A user op may assign whole structs, including their trailing padding, and expects them to be
     * aligned. */
    const uint64_t shift = (uint64_t)low % 16;
    copy->unpacked = calloc(1, shift + (uint64_t)(high - low) + (uint64_t)llabs(layout->extent));
    copy->unpacked_buffer = gpmpi_address(copy->unpacked) + shift - (uint64_t)low;
    return copy->unpacked ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

/* Allocates the copy for the argument that side `dir` defines. With MPI_IN_PLACE, the other side
 * fits within it. */
static gpmpi_status make_copy(gpmpi_staging *staging, gpmpi_direction dir)
{
    const gpmpi_operands *operands = staging->operands;
    const gpmpi_direction argument = argument_of(operands, dir);
    const uint32_t blocks = operands->side[dir].blocks;
    const uint64_t bytes = room_of(staging, dir);
    gpmpi_copy *copy = &staging->copy[argument];
    gpmpi_status status = gpmpi_pool_get(&copy->packed, bytes, operands->gpu);
    if (status == GPMPI_OK && operands->side[dir].list) {
        copy->counts = calloc(2 * (size_t)blocks, sizeof(int64_t));
        copy->displs = copy->counts ? (int64_t *)copy->counts + blocks : NULL;
        status = copy->counts ? GPMPI_OK : GPMPI_ERR_MEMORY;
    }
    if (status != GPMPI_OK)
        return status;
    return reduces(staging) ? make_unpacked(staging, copy, bytes)
                            : make_types(staging, dir, argument);
}

/* Returns whether the receive buffer must be copied to the host before the call. MPI_Reduce_local
 * reads it. Also, if the MPI library may reject a call yet return MPI_SUCCESS, the copy back must
 * leave the buffer as it was. */
static bool needs_preload(const gpmpi_staging *staging)
{
    if (!staging->of[GPMPI_DIR_RECV] ||
        (reduces(staging) && staging->of[GPMPI_DIR_RECV] == staging->of[GPMPI_DIR_SEND]))
        return false;
    return staging->call.kind == GPMPI_REDUCE_LOCAL || gpmpi_error_may_hide(staging->call.comm);
}

gpmpi_status gpmpi_staging_make(gpmpi_staging *staging, const gpmpi_call *call,
                                const gpmpi_operands *operands, uint64_t chunk)
{
    const gpmpi_side *side = operands->side;
    const bool shared = argument_of(operands, GPMPI_DIR_SEND) == GPMPI_DIR_RECV;
    /* If both sides are in one buffer, this is the side whose blocks span all of it. */
    const gpmpi_direction larger =
        side[GPMPI_DIR_RECV].blocks == 0 || gpmpi_coll_reduces(operands->coll) ? GPMPI_DIR_SEND
                                                                               : GPMPI_DIR_RECV;
    gpmpi_status status = GPMPI_OK;
    *staging = (gpmpi_staging){.call = *call, .operands = operands, .chunk = chunk};
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV && status == GPMPI_OK; dir++) {
        const bool device =
            shared ? side[GPMPI_DIR_SEND].device || side[GPMPI_DIR_RECV].device : side[dir].device;
        if (!(device || chunk != GPMPI_WHOLE) || (side[dir].blocks == 0 && !side[dir].links))
            continue;
        staging->of[dir] = &staging->copy[argument_of(operands, dir)];
        staging->defines_argument[dir] = !shared || dir == larger;
        if (staging->defines_argument[dir])
            status = make_copy(staging, dir);
    }
    if (status == GPMPI_OK)
        status = set_arguments(staging);
    staging->preload = needs_preload(staging);
    return status;
}

void gpmpi_staging_free(gpmpi_staging *staging)
{
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++) {
        gpmpi_copy *copy = &staging->copy[dir];
        for (uint32_t i = 0; copy->own_types && i < staging->operands->side[dir].blocks; i++)
            if (copy->types[i] != MPI_DATATYPE_NULL)
                PMPI_Type_free(&copy->types[i]);
        gpmpi_pool_put(&copy->packed);
        free(copy->unpacked);
        free(copy->counts);
        free(copy->types);
    }
}

/* Unpacks a side's packed copy into `unpacked`, or packs it back. It does nothing for a copy that
 * has no `unpacked`. */
static void convert(const gpmpi_staging *staging, gpmpi_direction dir, bool unpack)
{
    const gpmpi_copy *copy = staging->of[dir];
    const gpmpi_layout *layout = staging->operands->reduced_type;
    const uint64_t bytes = copy && copy->unpacked ? room_of(staging, dir) : 0;
    gpmpi_shape shape;
    if (bytes == 0)
        return;
    void *start = gpmpi_pointer(copy->unpacked_buffer + (uint64_t)layout->origin);
    gpmpi_layout_shape(layout, bytes / layout->size, &shape);
    if (unpack)
        gpmpi_shape_unpack(&shape, start, 0, bytes, copy->packed.data);
    else
        gpmpi_shape_pack(&shape, start, 0, bytes, copy->packed.data);
}

static void start_side(gpmpi_staging *staging, gpmpi_direction dir, bool to_copy)
{
    const gpmpi_operands *operands = staging->operands;
    uint64_t offset = 0;
    if (!staging->of[dir])
        return;
    if (dir == GPMPI_DIR_SEND && operands->in_place &&
        operands->coll->pattern == GPMPI_PATTERN_ALLGATHER)
        offset = room_before(staging, GPMPI_DIR_RECV, operands->comm->rank);
    for (uint32_t i = 0; i < count_blocks(staging, dir); i++) {
        const gpmpi_block block = block_at(staging, dir, i);
        (to_copy ? gpmpi_copier_pack
                 : gpmpi_copier_unpack)(&staging->copier, &block, staging->from,
                                        gpmpi_clip(block.bytes, staging->from, staging->chunk),
                                        gpmpi_packed_address_in(&staging->of[dir]->packed, offset));
        offset += room(staging, &block);
    }
}

void gpmpi_staging_start(gpmpi_staging *staging, gpmpi_direction dir)
{
    if (dir == GPMPI_DIR_RECV)
        convert(staging, GPMPI_DIR_RECV, false);
    else if (staging->preload)
        start_side(staging, GPMPI_DIR_RECV, true);
    start_side(staging, dir, dir == GPMPI_DIR_SEND);
    /* Start the copies now, so that they overlap the MPI call of another chunk. */
    if (!is_whole(staging))
        gpmpi_copier_flush(&staging->copier);
}

/* The first attempt waits for the copies in flight. A second attempt first starts them again. */
static gpmpi_status finish_copies(gpmpi_staging *staging, gpmpi_direction dir, bool *tried)
{
    if (*tried)
        gpmpi_staging_start(staging, dir);
    *tried = true;
    return gpmpi_copier_wait(&staging->copier);
}

gpmpi_status gpmpi_staging_finish(gpmpi_staging *staging, gpmpi_direction dir)
{
    bool tried = false;
    const gpmpi_status status = GPMPI_RETRY(finish_copies(staging, dir, &tried));
    if (status != GPMPI_OK || dir == GPMPI_DIR_RECV)
        return status;
    if (staging->preload)
        convert(staging, GPMPI_DIR_RECV, true);
    convert(staging, GPMPI_DIR_SEND, true);
    return GPMPI_OK;
}
