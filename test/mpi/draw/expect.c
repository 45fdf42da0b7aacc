/* The oracle. Every block that any rank sends follows from the seed, so each rank works out by
 * itself what it must receive. */
#include "draw.h"

#include <stdlib.h>

enum {
    REDUCE_PERIOD = 1009
}; /* elements; a prime */

static rng stream_of(const draw *d, int round, origin from)
{
    uint64_t which = ((uint64_t)round * MAX_RANKS + (uint64_t)from.rank) * MAX_RANKS;
    return (rng){rng_mix(~d->seed, which + (uint64_t)from.block)};
}

/* Packed: ranks first to last, reduced in that order. For other collectives, first is last. */
static char *contents(const draw *d, int round, origin first, int last, size_t units)
{
    size_t bytes = units * d->unit.size, period = units < REDUCE_PERIOD ? units : REDUCE_PERIOD;
    char *packed = test_alloc(bytes);
    rng r = stream_of(d, round, first);
    if (!(d->coll->traits & REDUCES)) {
        rng_bytes(&r, packed, bytes);
        return packed;
    }
    const element *e = d->unit.parts[0];
    char *next = test_alloc(period * d->unit.size);
    values_draw(&r, e, d->op, first.rank, d->rough, packed, period);
    for (int rank = first.rank + 1; rank <= last; rank++) {
        r = stream_of(d, round, (origin){rank, first.block});
        values_draw(&r, e, d->op, rank, d->rough, next, period);
        values_reduce(e, d->op, packed, next, period);
    }
    tile(packed, period * d->unit.size, bytes);
    free(next);
    return packed;
}

static char *address_of(const side *s, char *image, const block *b)
{
    return image + (b->at - s->low);
}

static void put_block(const draw *d, int round, const side *s, char *image, int index, origin from)
{
    const block *b = &s->blocks[index];
    char *packed = contents(d, round, from, from.rank, b->units);
    type_unpack(b->type, b->count, packed, address_of(s, image, b));
    free(packed);
}

/* Noise, different on each rank, so that a gap that is carried along shows. */
static char *noise(const draw *d, int round, const side *s, int which)
{
    size_t size = (size_t)(s->high - s->low);
    char *image = test_alloc(size);
    rng r = {rng_mix(d->own.state, 2 * (uint64_t)round + (uint64_t)which)};
    rng_bytes(&r, image, size);
    return image;
}

images expect_fill(const draw *d, int round)
{
    images image = {noise(d, round, &d->send, 0), noise(d, round, &d->recv, 1)};
    int me = d->id == REDUCE_LOCAL ? 0 : d->on->rank;
    for (int i = 0; i < d->send.block_count; i++)
        put_block(d, round, &d->send, image.send, i, (origin){me, i});
    bool gathers = d->coll->send == ONE_BLOCK && d->coll->recv != ONE_BLOCK;
    if (d->id == REDUCE_LOCAL)
        put_block(d, round, &d->recv, image.recv, 0, (origin){1, 0});
    else if (plan_is_in_place_here(d) && gathers)
        put_block(d, round, &d->recv, image.recv, me, (origin){me, 0});
    else if (plan_is_in_place_here(d))
        for (int i = 0; i < d->recv.block_count; i++)
            put_block(d, round, &d->recv, image.recv, i, (origin){me, i});

    if (d->send.significant)
        buffer_put(d->send.buffer, image.send);
    if (d->recv.significant)
        buffer_put(d->recv.buffer, image.recv);
    return image;
}

/* Accepts whatever the blocks now hold. The gaps between them are still compared. */
static void accept_blocks(const draw *d, char *image)
{
    const side *s = &d->recv;
    char *got = test_alloc(s->buffer->size), *packed = test_alloc(s->bytes);
    buffer_get(s->buffer, got);
    for (const block *b = s->blocks; b < s->blocks + s->block_count; b++) {
        type_pack(b->type, b->count, address_of(s, got, b), packed);
        type_unpack(b->type, b->count, packed, address_of(s, image, b));
    }
    free(got);
    free(packed);
}

static void put_reduction(const draw *d, int round, char *image)
{
    const side *s = &d->recv;
    int me = d->on->rank, last = d->on->size - 1;
    if (d->id == SCAN || d->id == EXSCAN)
        last = d->id == SCAN ? me : me - 1;
    if (d->id == REDUCE_LOCAL)
        last = 1;
    if (last < 0)
        return;
    block result = s->blocks[s->block_count > 1 ? me : 0];
    result.at = 0;
    char *packed = contents(d, round, (origin){0, plan_origin(d, 0).block}, last, result.units);

    /* Undefined: the rest of an in-place reduce-scatter's input, and a long double's padding. */
    bool padded = d->unit.parts[0]->first.kind == LONG_DOUBLE;
    if (s->block_count > 1 || padded)
        accept_blocks(d, image);
    if (padded) {
        char *got = test_alloc(s->bytes);
        type_pack(result.type, result.count, address_of(s, image, &result), got);
        values_adopt_padding(d->unit.parts[0], packed, got, result.units);
        free(got);
    }
    type_unpack(result.type, result.count, packed, address_of(s, image, &result));
    free(packed);
}

static void put_results(const draw *d, int round, char *image)
{
    if (d->coll->traits & REDUCES) {
        put_reduction(d, round, image);
        return;
    }
    for (int i = 0; i < d->recv.block_count; i++)
        if (plan_origin(d, i).rank != MPI_PROC_NULL)
            put_block(d, round, &d->recv, image, i, plan_origin(d, i));
}

void expect_check(const draw *d, int round, images *before, bool values)
{
    if (d->send.significant)
        buffer_expect(d->send.buffer, before->send, "the send buffer");
    if (d->recv.significant) {
        if (values)
            put_results(d, round, before->recv);
        else
            accept_blocks(d, before->recv);
        buffer_expect(d->recv.buffer, before->recv, "the receive buffer");
    }
    free(before->send);
    free(before->recv);
}
