/* The links between the GPUs of a host: their faults, their speed, and the bytes that cross them.
 * Nothing here needs the driver's lock. */
#ifndef EMU_CUDA_LINK_H
#define EMU_CUDA_LINK_H

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Every byte that is read over a broken link has this value, as after a failed PCIe read. */
#define EMU_BROKEN_BYTE 0xFF

/* What lies between a GPU and some memory. */
typedef enum emu_link {
    EMU_LINK_NONE, /* the GPU's own memory, or the host's */
    EMU_LINK_GOOD,
    EMU_LINK_BROKEN,
} emu_link;

/* Reads the switches, for a host with this many GPUs. cuInit calls it. */
void emu_link_discover(int gpus);

emu_link emu_link_between(int gpu, int other);

/* Whether EMU_IPC_FAIL lets `gpu` open a handle of `other`'s memory. */
bool emu_link_opens_handles(int gpu, int other);

/* Whether a handle of a GPU that CUDA_VISIBLE_DEVICES hides can be opened. */
bool emu_link_reaches_hidden(void);

/* Counts bytes that have crossed links, and sleeps for the time that they take. */
void emu_link_charge(uint64_t read, uint64_t written);

#pragma GCC visibility pop

#endif
