#include "backend/direct/messages/source.h"

#include <stdlib.h>

#include "backend/direct/messages/jobs.h"

/* Dividing a message of this size costs more in driver calls than the overlap saves. */
#define ONE_PIECE_BYTES (256 * GPMPI_KIB)

static gpmpi_space *next_space(gpmpi_source *source)
{
    return &source->space[!source->current];
}

/* The GPU on which a bounce buffer for `bytes` bytes should lie, or NULL for the host. */
static gpmpi_gpu *bounce_gpu(const gpmpi_source *source, uint64_t bytes)
{
    const gpmpi_thresholds *thresholds = gpmpi_messages.thresholds;
    const uint32_t receiver = source->record->receiver;
    gpmpi_gpu *gpu = source->block.memory.gpu;
    if (!gpu || gpmpi_messages.peers[receiver].unreachable != GPMPI_WHY_NONE)
        return NULL;
    if (gpmpi_jobs_time_sliced(gpu, receiver))
        return bytes >= thresholds->device_bounce_bytes ? gpu : NULL;
    const uint64_t least =
        source->alone ? thresholds->lone_host_bounce_bytes : thresholds->host_bounce_bytes;
    return bytes >= least ? gpu : NULL;
}

bool gpmpi_source_prefers_ring(const gpmpi_source *source)
{
    const uint64_t bytes = source->record->bytes;
    return source->alone && bytes >= gpmpi_messages.thresholds->lone_ring_bytes &&
           !bounce_gpu(source, bytes);
}

static bool is_visible(const gpmpi_source *source, const gpmpi_space *space)
{
    gpmpi_gpu *gpu = source->block.memory.gpu;
    return space->kind == GPMPI_SPACE_DEVICE ||
           (space->kind == GPMPI_SPACE_HOST_HEAP && gpu &&
            gpmpi_space_pin(gpmpi_host.rank, space->location.index, gpu));
}

static bool start_pieces(gpmpi_source *source, uint64_t bytes, uint64_t piece_bytes)
{
    const gpmpi_space *space = next_space(source);
    source->pieces =
        gpmpi_pieces_create(&(gpmpi_pieces){.block = &source->block,
                                            .ring = {space->address, is_visible(source, space)},
                                            .bytes = bytes,
                                            .piece_bytes = piece_bytes,
                                            .pack = true});
    return source->pieces != NULL;
}

static void end_pieces(gpmpi_source *source)
{
    free(source->pieces);
    source->pieces = NULL;
}

static bool add_to_batch(gpmpi_source *source)
{
    const gpmpi_space *space = next_space(source);
    gpmpi_record *record = source->record;
    gpmpi_copy *copy = &source->copy;
    gpmpi_gpu *gpu = source->block.memory.gpu;
    gpmpi_export_holds none = {0};
    if (!is_visible(source, space) ||
        gpmpi_location_describe(record, GPMPI_SOURCE, &source->block, GPMPI_EXPORT_NEVER, &none) ==
            GPMPI_WHY_NO_RESOURCES ||
        (record->location[GPMPI_SOURCE].shaped &&
         gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE) != GPMPI_WHY_NONE))
        return false;
    *copy = (gpmpi_copy){.gpu = gpu, .bytes = record->bytes, .urgent = true};
    (void)gpmpi_location_map_buffer(&copy->from, gpu, record, GPMPI_SOURCE); /* it is private */
    copy->to.view.address = space->address;
    copy->to.on_host = space->kind == GPMPI_SPACE_HOST_HEAP;
    copy->may_switch = gpmpi_jobs_time_sliced(gpu, record->receiver);
    gpmpi_batch_add(copy);
    return true;
}

bool gpmpi_source_start_copy(gpmpi_source *source, bool to_host, bool or_private)
{
    const uint64_t bytes = source->record->bytes;
    gpmpi_space *space = next_space(source);
    gpmpi_gpu *gpu = to_host ? NULL : bounce_gpu(source, bytes);
    if (!gpmpi_space_take_whole(space, gpu, bytes) &&
        !(or_private && gpmpi_space_take_private(space, bytes)))
        return false;
    if (!add_to_batch(source))
        source->copy.status = GPMPI_ERR_CUDA; /* gpmpi_source_test_copy goes on from there */
    return true;
}

static void adopt_copy(gpmpi_source *source)
{
    const gpmpi_space *space = next_space(source);
    const uint64_t bytes = source->record->bytes;
    gpmpi_location_release(&source->holds);
    gpmpi_space_give(&source->space[source->current]);
    source->current = !source->current;
    source->block = (gpmpi_block){.buffer = space->address,
                                  .count = bytes,
                                  .bytes = bytes,
                                  .layout = gpmpi_layout_predefined(MPI_BYTE)};
    if (space->kind == GPMPI_SPACE_DEVICE)
        source->block.memory = (gpmpi_memory){.kind = GPMPI_MEMORY_DEVICE,
                                              .gpu = space->scratch.gpu,
                                              .base = space->address,
                                              .size = bytes};
    source->record->location[GPMPI_SOURCE] = space->location;
}

gpmpi_status gpmpi_source_test_copy(gpmpi_source *source)
{
    const uint64_t bytes = source->record->bytes;
    gpmpi_status status = source->copy.status;
    if (status > GPMPI_PENDING)
        status = source->pieces || start_pieces(source, bytes, bytes)
                     ? gpmpi_pieces_advance(source->pieces, 1)
                     : GPMPI_ERR_MEMORY;
    if (status != GPMPI_PENDING)
        end_pieces(source);
    if (status == GPMPI_OK)
        adopt_copy(source);
    return status;
}

gpmpi_status gpmpi_source_start_ring(gpmpi_source *source)
{
    gpmpi_record *record = source->record;
    gpmpi_space *ring = next_space(source);
    const uint64_t bytes = record->wanted;
    const gpmpi_status status = gpmpi_space_take_ring(
        ring, record->wants_host_ring ? NULL : bounce_gpu(source, bytes), bytes);
    if (status != GPMPI_OK)
        return status;
    record->ring = ring->location;
    record->piece_bytes =
        bytes <= gpmpi_min(ring->bytes, ONE_PIECE_BYTES) ? bytes : ring->bytes / GPMPI_RING_PIECES;
    atomic_store_explicit(&record->produced, 0, memory_order_relaxed);
    atomic_store_explicit(&record->consumed, 0, memory_order_relaxed);
    return start_pieces(source, bytes, record->piece_bytes) ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

gpmpi_status gpmpi_source_fill_ring(gpmpi_source *source, bool stop)
{
    gpmpi_record *record = source->record;
    gpmpi_pieces *pieces = source->pieces;
    const uint64_t before = pieces->copied;
    const uint64_t emptied = atomic_load_explicit(&record->consumed, memory_order_acquire);
    const gpmpi_status status =
        gpmpi_pieces_advance(pieces, stop ? 0 : emptied + GPMPI_RING_PIECES);
    if (pieces->copied != before)
        atomic_store_explicit(&record->produced, pieces->copied, memory_order_release);
    return status;
}

void gpmpi_source_drop_ring(gpmpi_source *source)
{
    end_pieces(source);
    gpmpi_space_give(next_space(source));
}

void gpmpi_source_release(gpmpi_source *source)
{
    gpmpi_source_drop_ring(source);
    gpmpi_space_give(&source->space[source->current]);
    gpmpi_location_release(&source->holds);
}
