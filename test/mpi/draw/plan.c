/* Draws a call, and lays out this rank's blocks. */
#include "draw.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    WIDEST_COLUMN = 20000,
    SPARSEST = 6
};

static bool has(const draw *d, unsigned traits)
{
    return (d->coll->traits & traits) != 0;
}

static bool suits(const draw *d, const element *e)
{
    if (has(d, REDUCES))
        return op_takes(d->op, e);
    if (e->group == PAIR && test_option("count-links", NULL))
        return false;
    if (d->derived && mpi_cannot_derive(e))
        return false;
    /* A copy of a long double need not carry its padding, so its bytes cannot be compared. */
    return e->first.kind != LONG_DOUBLE;
}

static void draw_unit(draw *d, rng *r)
{
    d->unit.count = !has(d, REDUCES) && d->derived && rng_percent(r, 20) ? rng_between(r, 2, 3) : 1;
    for (int i = 0; i < d->unit.count; i++) {
        do
            d->unit.parts[i] = element_at(rng_below(r, element_count()));
        while (!suits(d, d->unit.parts[i]));
        d->unit.size += element_size(d->unit.parts[i]);
    }
}

/* Mostly small; now and then enough for bounce buffers and chunks to take several rounds. */
static void draw_sizes(draw *d, rng *r)
{
    static const int granules[] = {1, 2, 3, 4, 6, 8, 12, 30, 64, 105, 512};
    int most = (int)test_number("most", 6 * MIB), large = (int)test_number("large", 3);
    int dice = rng_below(r, 100), bytes = rng_between(r, 1, 200);
    int blocks = d->coll->send == ONE_BLOCK && d->coll->recv == ONE_BLOCK ? 1
                 : has(d, NEIGHBOURLY)                                    ? 4
                                                                          : d->on->size;
    if (dice < large)
        bytes = rng_between(r, most / 4, most) / blocks;
    else if (dice < 5 * large)
        bytes = rng_between(r, most / 256, most / 8) / blocks;
    else if (dice < 50)
        bytes = rng_between(r, 200, 5000);
    d->granule = d->derived ? granules[rng_below(r, COUNT_OF(granules))] : 1;
    d->granules = dice >= 97 ? 0 : bytes / d->granule / (int)d->unit.size + 1;
}

static size_t units_in(const draw *d, origin from)
{
    if (!has(d, SIZED_BY_SOURCE | SIZED_BY_BLOCK))
        return (size_t)d->granules * (size_t)d->granule;
    uint64_t a = has(d, SIZED_BY_SOURCE) ? (uint64_t)from.rank : 0;
    uint64_t b = has(d, SIZED_BY_BLOCK) ? (uint64_t)from.block : 0;
    /* An exchange in place sends a peer as much as it receives from it. */
    rng r = {d->in_place ? rng_mix(d->seed + a * b, a + b) : rng_mix(d->seed + 1000 * a, b)};
    return rng_percent(&r, 25) ? 0 : (size_t)rng_between(&r, 0, d->granules) * (size_t)d->granule;
}

origin plan_origin(const draw *d, int recv_block)
{
    const neighbours *mine = &d->on->mine;
    bool whole = d->coll->send == ONE_BLOCK;
    if (has(d, NEIGHBOURLY))
        return (origin){mine->in[recv_block], whole ? 0 : mine->sent_as[recv_block]};
    return (origin){has(d, ROOT_SENDS) ? d->root : recv_block, whole ? 0 : d->on->rank};
}

bool plan_is_in_place_here(const draw *d)
{
    return d->in_place && (!has(d, ROOT_SENDS | ROOT_RECEIVES) || d->on->rank == d->root);
}

/* Two faults of Open MPI over UCC, on host memory too, would excuse too many draws. It leaves UCC
 * out on each rank that has a derived type, and so hangs if another rank has none. And it crashes
 * on a negative displacement. */
static bool avoids_faults_of_ucc(void)
{
    return test_on_open_mpi() && test_uses_ucc() && !test_option("no-excuses", NULL);
}

static datatype draw_type(const draw *d, rng *r)
{
    const bool may_be_predefined = !d->derived || !avoids_faults_of_ucc();
    if (!d->derived || (rng_percent(r, 25) && may_be_predefined))
        return type_draw(r, &d->unit, 1, 0);
    for (;;) {
        int units = rng_between(r, 1, 2 * d->granule);
        while (d->granule % units)
            units--;
        datatype t = type_draw(r, &d->unit, units, rng_below(r, 4));
        size_t packed = (size_t)units * d->unit.size;
        /* A sparse type would make a large buffer far larger. */
        const bool fits =
            (size_t)t.extent <= SPARSEST * packed || d->granules * d->granule < 2000 || units == 1;
        if (fits && (t.derived || may_be_predefined))
            return t;
        type_free(&t);
    }
}

/* The classic transposing type: one item for each block, interleaved with the others. */
static void draw_column(const draw *d, rng *r, side *s)
{
    if (!d->derived || has(d, REDUCES) || s->shape > IN_A_ROW || s->block_count == 0)
        return;
    size_t rows = s->blocks[0].units / (size_t)s->types[0].units;
    if (!rng_percent(r, 15) || rows == 0 || rows > WIDEST_COLUMN)
        return;
    s->types[0] = type_column(s->types[0], (int)rows, s->block_count + rng_below(r, 2));
}

static void place_blocks(rng *r, side *s)
{
    int order[MAX_RANKS] = {0};
    for (int i = 0; i < s->block_count; i++)
        order[i] = i;
    bool free_order = s->shape >= PLACED && rng_percent(r, 70);
    if (free_order)
        rng_shuffle(r, order, s->block_count);
    const int least = avoids_faults_of_ucc() ? 0 : -3;
    MPI_Aint next = free_order ? rng_between(r, least, 3) * s->types[0].extent : 0;
    for (int i = 0; i < s->block_count; i++) {
        block *b = &s->blocks[order[i]];
        b->at = s->shape == TYPED ? next - b->type->lb : next;
        next += ((MPI_Aint)b->count + (free_order && rng_percent(r, 40))) * b->type->extent;
    }
}

static void measure(const draw *d, side *s)
{
    for (const block *b = s->blocks; b < s->blocks + s->block_count; b++) {
        if (b->count == 0)
            continue;
        MPI_Aint low = b->at + b->type->low;
        MPI_Aint high = b->at + (MPI_Aint)(b->count - 1) * b->type->extent + b->type->high;
        /* Reductions are free to read the padding at the end of an item. */
        if (has(d, REDUCES) && !b->type->derived)
            high = b->at + (MPI_Aint)b->count * b->type->extent;
        s->low = !s->bytes || low < s->low ? low : s->low;
        s->high = !s->bytes || high > s->high ? high : s->high;
        s->bytes += b->units * d->unit.size;
    }
}

static size_t bytes_moved(const draw *d, const side *s, bool as_sender)
{
    if (d->id == EXSCAN && d->on->rank == 0 && !as_sender)
        return 0;
    if (!has(d, NEIGHBOURLY))
        return s->bytes;
    const neighbours *mine = &d->on->mine;
    size_t bytes = 0;
    for (int i = 0; i < (as_sender ? mine->outs : mine->ins); i++) {
        if ((as_sender ? mine->out : mine->in)[i] == MPI_PROC_NULL)
            continue;
        if (s->shape == ONE_BLOCK)
            return s->bytes;
        bytes += s->blocks[i].units * d->unit.size;
    }
    return bytes;
}

static void lay_out(draw *d, side *s, bool as_sender)
{
    const neighbours *mine = &d->on->mine;
    int peers = !has(d, NEIGHBOURLY) ? d->on->size : as_sender ? mine->outs : mine->ins;
    s->significant = true;
    s->shape = as_sender ? d->coll->send : d->coll->recv;
    s->block_count = s->shape == ONE_BLOCK ? 1 : peers;
    for (int i = 0; i < s->block_count; i++)
        s->blocks[i].units = units_in(d, as_sender ? (origin){d->on->rank, i} : plan_origin(d, i));

    rng same_everywhere = {rng_mix(d->seed, 1)}; /* a reduction has one type */
    rng *r = has(d, REDUCES) ? &same_everywhere : &d->own;
    s->type_count = s->shape == TYPED && peers ? peers : 1;
    for (int i = 0; i < s->type_count; i++)
        s->types[i] = draw_type(d, r);
    draw_column(d, r, s);
    for (int i = 0; i < s->block_count; i++) {
        block *b = &s->blocks[i];
        b->type = &s->types[s->shape == TYPED ? i : 0];
        b->count = b->units / (size_t)b->type->units;
    }
    place_blocks(&d->own, s);
    measure(d, s);
    s->moved = bytes_moved(d, s, as_sender);
    s->null = s->bytes == 0 && rng_percent(&d->own, 50) && !test_option("no-null", NULL);
}

static void lay_out_sides(draw *d)
{
    bool root = d->on->rank == d->root, in_place = plan_is_in_place_here(d);
    bool sends = root || !has(d, ROOT_SENDS), receives = root || !has(d, ROOT_RECEIVES);
    if (has(d, ROOT_SENDS))
        receives = !root || (d->id != BCAST && !in_place);
    else
        sends = !in_place;
    if (sends)
        lay_out(d, &d->send, true);
    if (receives) /* in place, a reduction's receive buffer holds all its input */
        lay_out(d, &d->recv, in_place && has(d, REDUCES));

    /* MPI libraries take two equal buffer arguments for aliases, whatever the types say. */
    d->send.null &= !d->recv.null && (receives || d->id == BCAST);
    side *s = rng_percent(&d->own, 50) ? &d->send : &d->recv;
    s->from_bottom = d->derived && !has(d, REDUCES) && s->bytes && !d->send.null && !d->recv.null &&
                     rng_percent(&d->own, 20);
}

bool plan_draw(draw *d, uint64_t seed, call_form form)
{
    rng r = {rng_mix(seed, form)};
    *d = (draw){.seed = rng_next(&r), .form = form};
    d->own.state = rng_mix(d->seed, 2 + (uint64_t)test_rank);
    d->id = (coll_id)rng_below(&r, form == FORM_BLOCKING ? COLLS : REDUCE_LOCAL);
    d->coll = &collectives[d->id];
    d->on = comms_draw(&r, has(d, NEIGHBOURLY));
    if (!d->on || !test_lists("colls", d->coll->name) ||
        (has(d, REDUCES) && test_option("no-reductions", NULL)))
        return false;
    d->root = rng_below(&r, d->on->size);
    d->in_place = rng_percent(&r, 30) && !has(d, NEVER_IN_PLACE);
    d->op = (op_id)rng_below(&r, OPS);
    d->derived = rng_percent(&r, 60) && (!has(d, REDUCES) || d->op >= PREDEFINED_OPS);
    d->derived &= !test_option("count-links", NULL);
    d->mix = rng_below(&r, 100);
    d->large_counts = rng_percent(&d->own, 30) && HAVE_LARGE_COUNTS;
    draw_unit(d, &r);
    draw_sizes(d, &r);
    lay_out_sides(d);
    return true;
}

void plan_free(draw *d)
{
    for (int i = 0; i < d->send.type_count; i++)
        type_free(&d->send.types[i]);
    for (int i = 0; i < d->recv.type_count; i++)
        type_free(&d->recv.types[i]);
}

static void describe_side(const side *s, char *text, size_t size)
{
    if (!s->significant) {
        snprintf(text, size, "none");
        return;
    }
    snprintf(text, size, "%zu bytes in %d blocks, first %zu x %s; %s+%zu%s%s", s->bytes,
             s->block_count, s->blocks[0].count, s->types[0].text, mem_name(s->buffer->kind),
             s->offset, s->from_bottom ? ", from MPI_BOTTOM" : "", s->null ? ", NULL" : "");
}

void plan_describe(const draw *d, uint64_t seed)
{
    char send[2 * TYPE_TEXT], recv[2 * TYPE_TEXT];
    describe_side(&d->send, send, sizeof send);
    describe_side(&d->recv, recv, sizeof recv);
    test_context("--seed=%" PRIu64 " --draws=1: %s%s%s on %s (rank %d of %d), root %d%s%s\n"
                 "      send: %s\n      recv: %s",
                 seed, d->coll->name, d->large_counts ? "_c" : "", d->in_place ? " in place" : "",
                 d->on->name, d->on->rank, d->on->size, d->root, has(d, REDUCES) ? ", " : "",
                 has(d, REDUCES) ? op_name(d->op) : "", send, recv);
}
