#include "datatype/outline.h"

#include <stdlib.h>

#include "cuda/pointer.h"
#include "util/hash.h"

/* The first and the last run that start within one GPMPI_HOST_SPAN of an element, as distances from
 * its lowest byte. In an unused entry, `last` is less than `first`. */
typedef struct span {
    uint64_t first, last;
} span;

typedef struct gpmpi_outline {
    uint64_t count;
    span spans[];
} gpmpi_outline;

/* A hash table of spans, whose size is a power of two. */
typedef struct builder {
    gpmpi_outline *table;
    uint64_t used;
    int64_t start; /* of the shape, from the element's lowest byte */
} builder;

static gpmpi_outline *allocate(uint64_t count)
{
    gpmpi_outline *outline = malloc(sizeof *outline + count * sizeof(span));
    for (uint64_t i = 0; outline && i < count; i++)
        outline->spans[i] = (span){UINT64_MAX, 0};
    if (outline)
        outline->count = count;
    return outline;
}

static bool is_used(const span *entry)
{
    return entry->first <= entry->last;
}

static span *entry_for(gpmpi_outline *table, uint64_t offset)
{
    const uint64_t number = offset / GPMPI_HOST_SPAN;
    for (uint64_t i = gpmpi_hash_to_bits(number, 32);; i++) {
        span *entry = &table->spans[i & (table->count - 1)];
        if (!is_used(entry) || entry->first / GPMPI_HOST_SPAN == number)
            return entry;
    }
}

static gpmpi_status grow(builder *work)
{
    gpmpi_outline *old = work->table, *larger = allocate(4 * old->count);
    if (!larger)
        return GPMPI_ERR_MEMORY;
    for (const span *entry = old->spans; entry < old->spans + old->count; entry++)
        if (is_used(entry))
            *entry_for(larger, entry->first) = *entry;
    work->table = larger;
    free(old);
    return GPMPI_OK;
}

static gpmpi_status add_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    builder *work = context;
    const uint64_t at = (uint64_t)(work->start + offset);
    span *entry = entry_for(work->table, at);
    (void)done, (void)bytes;
    work->used += !is_used(entry);
    *entry = (span){gpmpi_min(entry->first, at), gpmpi_max(entry->last, at)};
    return 2 * work->used > work->table->count ? grow(work) : GPMPI_OK;
}

/* Returns NULL if memory is short. */
static gpmpi_outline *build(const gpmpi_layout *layout)
{
    builder work = {allocate(4), 0, layout->origin - layout->true_lb};
    if (!work.table ||
        gpmpi_shape_walk(&layout->shape, 0, layout->size, add_run, &work) != GPMPI_OK) {
        free(work.table);
        return NULL;
    }
    gpmpi_outline *outline = work.table;
    const uint64_t size = outline->count;
    outline->count = 0;
    for (uint64_t i = 0; i < size; i++)
        if (is_used(&outline->spans[i]))
            outline->spans[outline->count++] = outline->spans[i];
    return outline;
}

static const gpmpi_outline *outline_of(gpmpi_layout *layout)
{
    gpmpi_outline *known = atomic_load(&layout->outline);
    gpmpi_outline *made = known ? NULL : build(layout);
    if (made && atomic_compare_exchange_strong(&layout->outline, &known, made))
        return made;
    free(made);
    return known;
}

static bool is_on_host(uint64_t address)
{
    gpmpi_memory memory;
    return gpmpi_pointer_classify(address, &memory) == GPMPI_OK && memory.kind == GPMPI_MEMORY_HOST;
}

/* If a byte is host memory in two elements that are closer than GPMPI_HOST_SPAN, it is in all the
 * elements between them. */
bool gpmpi_outline_is_on_host(gpmpi_layout *layout, uint64_t buffer, uint64_t count)
{
    const gpmpi_outline *outline = outline_of(layout);
    const uint64_t step =
        gpmpi_max((GPMPI_HOST_SPAN - 1) / gpmpi_max((uint64_t)llabs(layout->extent), 1), 1);
    if (!outline)
        return false;
    for (uint64_t element = 0;; element = gpmpi_min(element + step, count - 1)) {
        const uint64_t low =
            buffer + (uint64_t)layout->true_lb + element * (uint64_t)layout->extent;
        for (const span *entry = outline->spans; entry < outline->spans + outline->count; entry++)
            if (!is_on_host(low + entry->first) ||
                (entry->last != entry->first && !is_on_host(low + entry->last)))
                return false;
        if (element == count - 1)
            return true;
    }
}
