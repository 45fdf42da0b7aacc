/* The process's unified address space. Device addresses lie in a range that the host cannot
 * touch; their bytes are mapped at a fixed distance above it, where only the stand-in looks. */
#ifndef EMU_CUDA_SPACE_H
#define EMU_CUDA_SPACE_H

#include <stdatomic.h>

#include "driver.h"
#include "job.h"
#include "link.h"

#pragma GCC visibility push(hidden)

typedef enum emu_kind {
    EMU_DEVICE,
    EMU_POOL,
    EMU_MANAGED,
    EMU_IMPORTED,
    EMU_VMM,
    EMU_PINNED,
    EMU_REGISTERED,
} emu_kind;

typedef struct emu_range {
    uint64_t base, bytes;
    emu_kind kind;
    CUcontext context; /* NULL for pool and VMM memory */
    CUdevice device;
    int gpu; /* that holds the bytes; not `device`'s if they were imported from a hidden GPU */
    uint64_t id;
    emu_block block;
    uint64_t access; /* VMM, imported pool: the devices that may reach it, as bits */
    uint64_t reserved_base, reserved_bytes; /* VMM: the reservation around it */
    uint64_t handle_types;                  /* VMM, pool: what it was created with */
    long owner, opens;                      /* imported: the exporting process, and the count */
    uint64_t owner_base;
    CUmemoryPool pool;         /* pool: NULL for the default one */
    bool on_host, open_to_cpu; /* VMM: located on the host; and the CPU has access */
    bool prefers_gpu;          /* managed: it has been advised so */
    bool freeing;              /* pool: cuMemFreeAsync is queued */
} emu_range;

/* Addresses that follow one another without a gap, and how far above them their bytes lie. */
typedef struct emu_span {
    uint64_t base, bytes, shift;
    emu_link link; /* from the context that the span was found for */
} emu_span;

/* Rises whenever a range goes, so that kernels know when to forget their spans. */
extern _Atomic uint64_t emu_space_epoch;

void emu_space_reserve(void);
bool emu_space_is_device(uint64_t address);

/* The lowest free address for a new range of `kind`; 0 if there is none. */
uint64_t emu_space_place(emu_kind kind, uint64_t bytes);

/* The part of the device range that VMM reservations share out. */
emu_span emu_space_vmm_zone(void);

/* Maps a range, which takes over one hold of its block, even if this fails. */
CUresult emu_space_add(emu_range range);
void emu_space_remove(emu_range *range);
void emu_space_remove_all(CUcontext context);

/* Pointers to ranges last until the next addition or removal, or until the lock is dropped. */
emu_range *emu_space_find(uint64_t address);
emu_range *emu_space_overlap(uint64_t address, uint64_t bytes);
size_t emu_space_count(void);
emu_range *emu_space_at(size_t index);

/* The span that holds all of these bytes. With a context, its kernels must be able to reach it. */
bool emu_space_span(CUcontext context, uint64_t address, uint64_t bytes, emu_span *span);

/* The link that a copy or a fill in `context` crosses to reach `address`. There is none to memory
 * that the context has not mapped, since CUDA then goes through the host. Takes the lock itself. */
emu_link emu_space_link(CUcontext context, uint64_t address);

/* Lets the CPU touch a VMM range at its own address. */
void emu_space_open_to_cpu(emu_range *range);

static inline bool emu_kind_is_host(emu_kind kind)
{
    return kind == EMU_PINNED || kind == EMU_REGISTERED;
}

static inline bool emu_kind_is_hidden(emu_kind kind)
{
    return !emu_kind_is_host(kind) && kind != EMU_MANAGED;
}

#pragma GCC visibility pop

#endif
