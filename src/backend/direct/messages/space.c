#include "backend/direct/messages/space.h"

#include <stdlib.h>

#include "cuda/pin.h"

#define ALIGNMENT (GPMPI_RING_PIECES * 256)
#define PAGE (64 * GPMPI_KIB)                 /* a whole page on any processor */
#define SMALL_MESSAGE_BYTES (128 * GPMPI_KIB) /* the largest that the small heap serves */
#define LEAST_RING_BYTES GPMPI_MIB            /* unless the message is smaller */
#define DEVICE_RING_BYTES (16 * GPMPI_MIB)
#define HOST_RING_BYTES (4 * GPMPI_MIB)

/* Finding room walks a list of what is taken, so that list must stay short. */
#define MOST_BUFFERS 128

/* What is taken of one kind of memory. */
typedef struct usage {
    uint64_t whole_bytes;
    uint32_t wholes, rings;
} usage;

static const uint64_t heap_bytes[GPMPI_HOST_HEAPS] = {2 * GPMPI_MIB, 16 * GPMPI_MIB};

static gpmpi_extents heaps[GPMPI_HOST_HEAPS];
static usage heap_usage[GPMPI_HOST_HEAPS], device_usage;
static gpmpi_pin (*pins)[GPMPI_HOST_HEAPS]; /* by rank */

gpmpi_status gpmpi_space_start(void)
{
    pins = calloc(gpmpi_host.size, sizeof *pins);
    return pins ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

void gpmpi_space_unpin(void)
{
    for (uint32_t rank = 0; pins && rank < gpmpi_host.size; rank++)
        for (uint32_t heap = 0; heap < GPMPI_HOST_HEAPS; heap++)
            (void)gpmpi_pin_drop(&pins[rank][heap]);
}

void gpmpi_space_finish(void)
{
    gpmpi_space_unpin();
    free(pins);
    pins = NULL;
}

bool gpmpi_space_pin(uint32_t owner, uint32_t heap, gpmpi_gpu *gpu)
{
    gpmpi_pin *pin = &pins[owner][heap];
    if (!pin->pages)
        *pin = (gpmpi_pin){gpmpi_host.base + gpmpi_mailbox_of(owner)->heaps[heap], heap_bytes[heap],
                           NULL};
    return gpmpi_pin_ensure(pin, gpu);
}

static uint32_t heap_for(uint64_t bytes)
{
    return bytes > SMALL_MESSAGE_BYTES;
}

static bool make_heap(uint32_t heap)
{
    uint64_t *offset = &gpmpi_messages.mailbox->heaps[heap];
    if (*offset == 0) {
        *offset = gpmpi_round_up(gpmpi_arena_share(heap_bytes[heap] + PAGE, 1), PAGE);
        heaps[heap] = (gpmpi_extents){.bytes = heap_bytes[heap]};
    }
    return *offset != 0;
}

static bool take_from_heap(gpmpi_space *space, uint32_t heap, uint64_t least, uint64_t most)
{
    if (!make_heap(heap) || !gpmpi_extents_take(&heaps[heap], least, most, &space->extent))
        return false;
    const uint64_t offset = gpmpi_messages.mailbox->heaps[heap] + space->extent.offset;
    space->kind = GPMPI_SPACE_HOST_HEAP;
    space->address = gpmpi_address(gpmpi_host.base + offset);
    space->bytes = space->extent.bytes;
    space->location = (gpmpi_location){.offset = offset & ((UINT64_C(1) << 48) - 1),
                                       .index = heap & 1,
                                       .place = GPMPI_PLACE_ARENA};
    return true;
}

static bool take_from_gpu(gpmpi_space *space, gpmpi_gpu *gpu, uint64_t least, uint64_t most)
{
    if (!gpmpi_scratch_get(&space->scratch, gpu, least, most))
        return false;
    if (!gpmpi_location_export(space->scratch.address, &space->location, &space->holds)) {
        gpmpi_scratch_put(&space->scratch);
        return false;
    }
    space->kind = GPMPI_SPACE_DEVICE;
    space->address = space->scratch.address;
    space->bytes = space->scratch.extent.bytes;
    return true;
}

bool gpmpi_space_take_whole(gpmpi_space *space, gpmpi_gpu *gpu, uint64_t bytes)
{
    const uint32_t heap = heap_for(bytes);
    usage *used = gpu ? &device_usage : &heap_usage[heap];
    const uint64_t size = gpmpi_round_up(bytes, ALIGNMENT);
    const uint64_t limit = (gpu ? GPMPI_SCRATCH_BYTES : heap_bytes[heap]) / 2;
    if (used->wholes == MOST_BUFFERS || used->whole_bytes + size > limit ||
        !(gpu ? take_from_gpu(space, gpu, size, size) : take_from_heap(space, heap, size, size)))
        return false;
    used->wholes++;
    used->whole_bytes += space->bytes;
    return true;
}

bool gpmpi_space_take_private(gpmpi_space *space, uint64_t bytes)
{
    void *memory = malloc(bytes);
    if (memory)
        *space = (gpmpi_space){
            .kind = GPMPI_SPACE_PRIVATE, .address = gpmpi_address(memory), .bytes = bytes};
    return memory != NULL;
}

/* Takes a ring from one kind of memory. If no other ring is there to wait for, any size will do. */
static gpmpi_status take_ring(gpmpi_space *space, gpmpi_gpu *gpu, uint64_t bytes)
{
    const uint32_t heap = heap_for(bytes);
    usage *used = gpu ? &device_usage : &heap_usage[heap];
    const uint64_t most =
        gpmpi_min(gpmpi_round_up(bytes, ALIGNMENT), gpu ? DEVICE_RING_BYTES : HOST_RING_BYTES);
    const uint64_t least = used->rings > 0 || gpu ? gpmpi_min(most, LEAST_RING_BYTES) : ALIGNMENT;
    if (used->rings == MOST_BUFFERS ||
        !(gpu ? take_from_gpu(space, gpu, least, most) : take_from_heap(space, heap, least, most)))
        return used->rings > 0 ? GPMPI_PENDING : GPMPI_ERR_MEMORY;
    space->is_ring = true;
    used->rings++;
    return GPMPI_OK;
}

gpmpi_status gpmpi_space_take_ring(gpmpi_space *space, gpmpi_gpu *gpu, uint64_t bytes)
{
    const gpmpi_status status = gpu ? take_ring(space, gpu, bytes) : GPMPI_ERR_MEMORY;
    return status == GPMPI_ERR_MEMORY ? take_ring(space, NULL, bytes) : status;
}

static void count_out(const gpmpi_space *space, usage *used)
{
    if (space->is_ring) {
        used->rings--;
    } else {
        used->wholes--;
        used->whole_bytes -= space->bytes;
    }
}

void gpmpi_space_give(gpmpi_space *space)
{
    switch (space->kind) {
    case GPMPI_SPACE_NONE:
        return;
    case GPMPI_SPACE_DEVICE:
        count_out(space, &device_usage);
        gpmpi_location_release(&space->holds);
        gpmpi_scratch_put(&space->scratch);
        break;
    case GPMPI_SPACE_HOST_HEAP:
        count_out(space, &heap_usage[space->location.index]);
        gpmpi_extents_give(&heaps[space->location.index], &space->extent);
        break;
    case GPMPI_SPACE_PRIVATE:
        free(gpmpi_pointer(space->address));
        break;
    }
    *space = (gpmpi_space){0};
}
