/* Host versions of the library's kernels, compiled from the kernels' own code. */
#include "host_kernel.h"

#include <string.h>

/* The kernels write through gpmpi_store alone. The compiler decides this comparison. */
#define GPMPI_AT(address, bytes)                                                                   \
    emu_at(address, bytes, strcmp(__func__, "gpmpi_store") == 0 ? EMU_WRITE : EMU_READ)
#define GPMPI_ALIGNED(address, width) emu_aligned(address, width)
#include "cuda/kernel_body.h"

static void announce(const gpmpi_batch *batch, uint64_t blocks)
{
    if (batch->flag == 0)
        return;
    emu_host_kernel_refresh();
    emu_aligned(batch->counter, sizeof(uint64_t));
    gpmpi_counter *counter = emu_at(batch->counter, sizeof *counter, EMU_WRITE);
    if (blocks > 1 && counter->blocks != 0)
        emu_die("a kernel's block counter is not 0: its flag would come early, or never");
    counter->launch_id += batch->id_step;
    emu_aligned(batch->flag, sizeof(uint64_t));
    _Atomic uint64_t *flag = emu_at(batch->flag, sizeof(uint64_t), EMU_WRITE);
    emu_host_kernel_charge();
    atomic_store_explicit(flag, counter->launch_id, memory_order_release);
}

/* A GPU promises no order among tiles. Going both ways shows work that counts on one. */
static uint32_t tile_at(uint32_t step, uint32_t tiles)
{
    return step % 2 ? step / 2 : tiles - 1 - step / 2;
}

#define CUT_BYTES(words) (offsetof(gpmpi_batch, word) + (words) * sizeof(uint64_t))

static void run(const emu_launch *launch)
{
    /* What a short entry point was not given must not look like part of the batch. */
    gpmpi_batch whole;
    memset(&whole, 0x7f, sizeof whole);
    const gpmpi_batch *batch = memcpy(&whole, launch->parameter[0], launch->kernel->sizes[0]);
    gpmpi_kernel kernel = (gpmpi_kernel)launch->kernel->variant;
    if (launch->threads != GPMPI_THREADS)
        emu_die("%s needs blocks of %d threads", launch->kernel->name, GPMPI_THREADS);
    const bool single = launch->kernel->sizes[0] == CUT_BYTES(GPMPI_SINGLE_WORDS);
    const uint32_t tiles = single ? (uint32_t)launch->blocks : batch->tiles;
    for (uint32_t step = 0; step < tiles; step++) {
        emu_host_kernel_refresh();
        gpmpi_kernel_tile(kernel, batch, single, tile_at(step, tiles), 0, GPMPI_THREADS);
    }
    announce(batch, launch->blocks);
}

#define FULL(name, element, rule) {"gpmpi_" #name, run, {sizeof(gpmpi_batch)}, GPMPI_KERNEL_##name},
#define SHORT(name)                                                                                \
    {"gpmpi_" #name "_short", run, {CUT_BYTES(GPMPI_SHORT_WORDS)}, GPMPI_KERNEL_##name},           \
        {"gpmpi_" #name "_single", run, {CUT_BYTES(GPMPI_SINGLE_WORDS)}, GPMPI_KERNEL_##name},

const emu_host_kernel emu_gpmpi_host_kernels[] = {GPMPI_KERNEL_LIST(FULL)
                                                      GPMPI_SHORT_LIST(SHORT){0}};
