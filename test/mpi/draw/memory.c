/* Chooses each buffer's kind of memory and alignment. Allocations mostly outlive a draw, as a
 * program's do, since by default gpmpi maps only those that it has seen before. */
#include "draw.h"

#define LEAST_ALLOCATION (128 * KIB)
#define MOST_MANAGED (64 * KIB)

static test_buffer kept[2][MEM_KINDS];

static mem_kind draw_kind(draw *d)
{
    mem_kind any = (mem_kind)rng_below(&d->own, MEM_KINDS);
    if (d->mix < 55)
        return MEM_DEVICE;
    if (d->mix < 70) /* one kind everywhere */
        return (mem_kind)(d->seed % MEM_KINDS);
    if (d->mix < 80) /* one rank differs */
        return d->seed % (uint64_t)d->on->size == (uint64_t)d->on->rank ? any : MEM_DEVICE;
    return any;
}

/* The MPI library's reductions may count on aligned elements; a copy may not. */
static size_t draw_offset(draw *d, mem_kind kind)
{
    bool any_byte =
        rng_percent(&d->own, 25) && (mem_is_device(kind) || !(d->coll->traits & REDUCES));
    size_t step = any_byte ? 1 : d->unit.parts[0]->first.size;
    if (!any_byte && d->unit.parts[0]->group == PAIR && step < sizeof(int))
        step = sizeof(int);
    return rng_percent(&d->own, 40) ? 0 : step * (size_t)rng_below(&d->own, 17);
}

static void assign(draw *d, side *s, test_buffer *choices)
{
    if (!s->significant)
        return;
    size_t size = (size_t)(s->high - s->low);
    mem_kind kind = draw_kind(d);
    if (kind == MEM_MANAGED && size > MOST_MANAGED)
        kind = MEM_POOL;
    if (!test_lists("memory", mem_name(kind)))
        kind = MEM_DEVICE;
    s->offset = draw_offset(d, test_has_gpu() ? kind : MEM_HOST);
    s->buffer = &choices[kind];
    if (rng_percent(&d->own, 3) || !buffer_reshape(s->buffer, size, s->offset)) {
        buffer_free(s->buffer);
        *s->buffer =
            buffer_new(kind, size + (kind == MEM_MANAGED ? 0 : LEAST_ALLOCATION), s->offset);
        buffer_reshape(s->buffer, size, s->offset);
    }
}

void memory_assign(draw *d)
{
    assign(d, &d->send, kept[0]);
    assign(d, &d->recv, kept[1]);
}

void memory_free(void)
{
    for (int kind = 0; kind < MEM_KINDS; kind++) {
        buffer_free(&kept[0][kind]);
        buffer_free(&kept[1][kind]);
    }
}
