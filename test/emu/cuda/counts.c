/* The counts that tests ask for. */
#include <fnmatch.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "space.h"

emu_counts emu_count;

/* A hash table, keyed by the address of each entry point's __func__. */
#define CALL_SLOTS 509
static struct {
    const char *function;
    long count;
} calls[CALL_SLOTS];

void emu_count_call(const char *function)
{
    size_t slot = (uintptr_t)function % CALL_SLOTS;
    while (calls[slot].function && calls[slot].function != function)
        slot = (slot + 1) % CALL_SLOTS;
    calls[slot].function = function;
    calls[slot].count++;
}

void *emu_record_keep(void *block)
{
    emu_count.record_bytes += (long)malloc_usable_size(block);
    return block;
}

void emu_record_free(void *block)
{
    emu_count.record_bytes -= (long)malloc_usable_size(block);
    free(block);
}

bool emu_name_matches(const char *pattern, const char *function)
{
    char stem[64];
    (void)snprintf(stem, sizeof stem, "%.*s", (int)strcspn(function, "_"), function);
    return fnmatch(pattern, stem, 0) == 0;
}

long emu_calls(const char *function)
{
    long value = 0;
    pthread_mutex_lock(&emu_lock);
    for (size_t slot = 0; slot < CALL_SLOTS; slot++) {
        const char *name = calls[slot].function;
        if (name && emu_name_matches(function, name))
            value += calls[slot].count;
    }
    pthread_mutex_unlock(&emu_lock);
    return value;
}

static long read_count(const long *count)
{
    pthread_mutex_lock(&emu_lock);
    long value = *count;
    pthread_mutex_unlock(&emu_lock);
    return value;
}

static long count_ranges(emu_kind kind)
{
    pthread_mutex_lock(&emu_lock);
    long value = 0;
    for (size_t i = 0; i < emu_space_count(); i++)
        value += (emu_space_at(i)->owner ? EMU_IMPORTED : emu_space_at(i)->kind) == kind;
    pthread_mutex_unlock(&emu_lock);
    return value;
}

long emu_init_called(void)
{
    return read_count(&emu_count.init_called);
}

long emu_contexts_created(void)
{
    return read_count(&emu_count.contexts_created);
}

long emu_live_contexts(void)
{
    return read_count(&emu_count.contexts);
}

long emu_live_streams(void)
{
    return read_count(&emu_count.streams);
}

long emu_live_events(void)
{
    return read_count(&emu_count.events);
}

long emu_live_modules(void)
{
    return read_count(&emu_count.modules);
}

long emu_live_graphs(void)
{
    return read_count(&emu_count.graphs);
}

long emu_record_bytes(void)
{
    return read_count(&emu_count.record_bytes);
}

long emu_kernels_launched(void)
{
    return read_count(&emu_count.kernels);
}

long emu_live_allocations(void)
{
    return count_ranges(EMU_DEVICE) + count_ranges(EMU_POOL) + count_ranges(EMU_MANAGED) +
           count_ranges(EMU_VMM);
}

long emu_live_pinned(void)
{
    return count_ranges(EMU_PINNED);
}

long emu_live_registrations(void)
{
    return count_ranges(EMU_REGISTERED);
}

long emu_live_mappings(void)
{
    return count_ranges(EMU_IMPORTED);
}

long emu_live_imported_pools(void)
{
    return read_count(&emu_count.imported_pools);
}

long emu_live_reservations(void)
{
    return read_count(&emu_count.reservations);
}
