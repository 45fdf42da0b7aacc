/* Random datatypes. Each is built twice, as an MPI type and as a list of runs of bytes; only its
 * extent, whose padding is the library's choice, is asked of MPI. Every type keeps its bytes within
 * its bounds, so that copies of it in different places never overlap. */
#include "draw.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PIECES = 24
};

/* Makes t->handle, of n children, and adds their runs. Returns the combiner's name. */
typedef const char *combiner(rng *r, datatype *t, const datatype *child, int n);

static void add_run(datatype *t, MPI_Aint at, MPI_Aint bytes)
{
    t->low = !t->run_count || at < t->low ? at : t->low;
    t->high = !t->run_count || at + bytes > t->high ? at + bytes : t->high;
    if (t->run_count && t->runs[t->run_count - 1].at + t->runs[t->run_count - 1].bytes == at) {
        t->runs[t->run_count - 1].bytes += bytes;
        return;
    }
    if (t->run_count == t->run_room) {
        t->run_room = 2 * t->run_room + 4;
        run *more = realloc(t->runs, t->run_room * sizeof *more);
        if (!more)
            test_abort("no host memory for a type");
        t->runs = more;
    }
    t->runs[t->run_count++] = (run){at, bytes};
}

static void add_children(datatype *t, const datatype *child, MPI_Aint at, int count)
{
    for (int i = 0; i < count; i++)
        for (size_t k = 0; k < child->run_count; k++)
            add_run(t, at + i * child->extent + child->runs[k].at, child->runs[k].bytes);
    t->units += count * child->units;
}

static void resize(datatype *t, MPI_Aint lb, MPI_Aint extent)
{
    MPI_Datatype old = t->handle;
    MPI_Type_create_resized(old, lb, extent, &t->handle);
    MPI_Type_free(&old);
    t->lb = lb;
    t->extent = extent;
}

static void finish(datatype *t, const char *name, const char *inner, const char *second)
{
    t->derived = true;
    MPI_Type_get_extent(t->handle, &t->lb, &t->extent);
    if (t->low < t->lb || t->high > t->lb + t->extent)
        resize(t, t->low, t->high - t->low);
    snprintf(t->text, sizeof t->text, "%.24s(%.110s%s%.60s)", name, inner, *second ? "," : "",
             second);
}

void type_free(datatype *t)
{
    if (t->derived)
        MPI_Type_free(&t->handle);
    free(t->runs);
    *t = (datatype){0};
}

static int draw_divisor(rng *r, int n)
{
    int divisor = rng_percent(r, 50) ? rng_between(r, 1, n) : rng_between(r, 1, n < 4 ? n : 4);
    while (n % divisor)
        divisor--;
    return divisor;
}

/* Open MPI 5 moves wrong bytes if a stride is not a multiple of the size of its elements, which is
 * at most 32. */
static MPI_Aint draw_gap(rng *r)
{
    const MPI_Aint gap = rng_percent(r, 15) ? rng_between(r, 1, 7) : 8 * rng_below(r, 4);
    return mpi_is("Open MPI 5") ? 32 * (gap % 3) : gap;
}

static const char *contiguous(rng *r, datatype *t, const datatype *child, int n)
{
    add_children(t, child, 0, n);
    if (n == 1 && rng_percent(r, 70)) {
        MPI_Type_dup(child->handle, &t->handle);
        return "dup";
    }
#if HAVE_LARGE_COUNTS
    if (rng_percent(r, 30)) {
        MPI_Type_contiguous_c(n, child->handle, &t->handle);
        return "contiguous_c";
    }
#endif
    MPI_Type_contiguous(n, child->handle, &t->handle);
    return "contiguous";
}

static const char *vector(rng *r, datatype *t, const datatype *child, int n)
{
    int length = draw_divisor(r, n), sign = rng_percent(r, 25) ? -1 : 1;
    int stride = sign * (length + rng_below(r, 3));
    bool in_bytes = rng_percent(r, 40);
    MPI_Aint step = stride * child->extent + (in_bytes ? sign * draw_gap(r) : 0);
    if (step == -1 && mpi_is("Open MPI")) /* it takes -1 to mean "the extent" */
        step = stride = 1;
    for (int i = 0; i < n / length; i++)
        add_children(t, child, i * step, length);
    if (in_bytes)
        MPI_Type_create_hvector(n / length, length, step, child->handle, &t->handle);
    else
        MPI_Type_vector(n / length, length, stride, child->handle, &t->handle);
    return in_bytes ? "hvector" : "vector";
}

/* Splits n into lengths, all equal or some even empty, and returns how many there are. */
static int draw_lengths(rng *r, int n, bool equal, int lengths[MAX_PIECES])
{
    int pieces = rng_between(r, 1, MAX_PIECES), left = n;
    while (equal && n % pieces)
        pieces--;
    for (int i = 0; i < pieces; i++) {
        lengths[i] = equal ? n / pieces : rng_between(r, 0, (2 * left + 1) / (pieces - i + 1));
        lengths[i] = i == pieces - 1 || lengths[i] > left ? left : lengths[i];
        left -= lengths[i];
    }
    return pieces;
}

static const char *indexed(rng *r, datatype *t, const datatype *child, int n)
{
    int lengths[MAX_PIECES], order[MAX_PIECES], slots[MAX_PIECES] = {0};
    MPI_Aint places[MAX_PIECES] = {0}, slack = 0;
    bool equal = rng_percent(r, 40), in_bytes = rng_percent(r, 50);
    int pieces = draw_lengths(r, n, equal, lengths), next = rng_between(r, -n - 2, 2);
    for (int i = 0; i < pieces; i++)
        order[i] = i;
    if (rng_percent(r, 60))
        rng_shuffle(r, order, pieces);
    for (int i = 0; i < pieces; i++) {
        slack += in_bytes ? draw_gap(r) : 0;
        slots[order[i]] = next;
        places[order[i]] = next * child->extent + slack;
        next += lengths[order[i]] + rng_percent(r, 40);
    }
    for (int i = 0; i < pieces; i++)
        add_children(t, child, places[i], lengths[i]);

    if (equal && in_bytes)
        MPI_Type_create_hindexed_block(pieces, n / pieces, places, child->handle, &t->handle);
    else if (equal)
        MPI_Type_create_indexed_block(pieces, n / pieces, slots, child->handle, &t->handle);
    else if (in_bytes)
        MPI_Type_create_hindexed(pieces, lengths, places, child->handle, &t->handle);
    else
        MPI_Type_indexed(pieces, lengths, slots, child->handle, &t->handle);
    static const char *const names[] = {"indexed", "hindexed", "indexed_block", "hindexed_block"};
    return names[2 * equal + in_bytes];
}

static void reverse3(int values[3])
{
    int first = values[0];
    values[0] = values[2];
    values[2] = first;
}

static const char *subarray(rng *r, datatype *t, const datatype *child, int n)
{
    int sizes[3], parts[3], starts[3]; /* slowest first */
    parts[0] = draw_divisor(r, n);
    parts[1] = draw_divisor(r, n / parts[0]);
    parts[2] = n / parts[0] / parts[1];
    for (int d = 0; d < 3; d++) {
        starts[d] = rng_percent(r, 30);
        sizes[d] = starts[d] + parts[d] + rng_percent(r, 30);
    }
    for (int i = starts[0]; i < starts[0] + parts[0]; i++)
        for (int j = starts[1]; j < starts[1] + parts[1]; j++)
            add_children(t, child, ((i * sizes[1] + j) * sizes[2] + starts[2]) * child->extent,
                         parts[2]);
    bool fortran = rng_percent(r, 50);
    if (fortran) {
        reverse3(sizes);
        reverse3(parts);
        reverse3(starts);
    }
    MPI_Type_create_subarray(3, sizes, parts, starts, fortran ? MPI_ORDER_FORTRAN : MPI_ORDER_C,
                             child->handle, &t->handle);
    return "subarray";
}

static const char *darray(rng *r, datatype *t, const datatype *child, int n)
{
    int local[2], sizes[2], ways[2], arguments[2], grid[2], place[2], cycle[2];
    local[0] = draw_divisor(r, n);
    local[1] = n / local[0];
    for (int d = 0; d < 2; d++) {
        bool cyclic = rng_percent(r, 50);
        grid[d] = rng_between(r, 1, 2);
        place[d] = rng_below(r, grid[d]);
        sizes[d] = local[d] * grid[d];
        cycle[d] = cyclic ? draw_divisor(r, local[d]) : local[d];
        ways[d] = cyclic ? MPI_DISTRIBUTE_CYCLIC : MPI_DISTRIBUTE_BLOCK;
        arguments[d] = cyclic ? cycle[d] : MPI_DISTRIBUTE_DFLT_DARG;
    }
    int slow = rng_below(r, 2), fast = 1 - slow;
    for (int i = 0; i < sizes[slow]; i++)
        for (int j = 0; j < sizes[fast]; j++)
            if (i / cycle[slow] % grid[slow] == place[slow] &&
                j / cycle[fast] % grid[fast] == place[fast])
                add_children(t, child, (i * sizes[fast] + j) * child->extent, 1);
    MPI_Type_create_darray(grid[0] * grid[1], place[0] * grid[1] + place[1], 2, sizes, ways,
                           arguments, grid, slow ? MPI_ORDER_FORTRAN : MPI_ORDER_C, child->handle,
                           &t->handle);
    return "darray";
}

static const char *resized(rng *r, datatype *t, const datatype *child, int n)
{
    add_children(t, child, 0, n);
    MPI_Type_contiguous(n, child->handle, &t->handle);
    MPI_Aint before = draw_gap(r), after = draw_gap(r);
    resize(t, t->low - before, before + t->high - t->low + after);
    return "resized";
}

static datatype leaf(const element *e)
{
    datatype t = {.handle = e->type};
    add_run(&t, 0, (MPI_Aint)e->first.size);
    if (e->second.size)
        add_run(&t, (MPI_Aint)e->second_at, (MPI_Aint)e->second.size);
    MPI_Type_get_extent(e->type, &t.lb, &t.extent);
    snprintf(t.text, sizeof t.text, "%s", e->name + strlen("MPI_"));
    return t;
}

/* It consumes the members. */
static datatype structure(rng *r, datatype *members, int count)
{
    datatype t = {0};
    int lengths[MAX_PARTS], order[MAX_PARTS] = {0, 1, 2};
    MPI_Aint places[MAX_PARTS] = {0}, next = 8 * rng_between(r, -3, 1);
    MPI_Datatype handles[MAX_PARTS];
    rng_shuffle(r, order, count);
    for (int i = 0; i < count; i++) {
        places[order[i]] = next - members[order[i]].lb;
        next += members[order[i]].extent + draw_gap(r);
    }
    for (int i = 0; i < count; i++) {
        lengths[i] = 1;
        handles[i] = members[i].handle;
        add_children(&t, &members[i], places[i], 1);
    }
    MPI_Type_create_struct(count, lengths, places, handles, &t.handle);
    finish(&t, "struct", members[0].text, members[count - 1].text);
    for (int i = 0; i < count; i++)
        type_free(&members[i]);
    return t;
}

static datatype one_unit(rng *r, const unit *u)
{
    datatype members[MAX_PARTS] = {leaf(u->parts[0])};
    for (int i = 1; i < u->count; i++)
        members[i] = leaf(u->parts[i]);
    datatype t = u->count > 1 ? structure(r, members, u->count) : members[0];
    t.units = 1;
    return t;
}

static datatype build(rng *r, const unit *u, int units, int depth)
{
    static combiner *const combiners[] = {contiguous, vector,   vector, indexed,
                                          indexed,    subarray, darray, resized};
    if (depth <= 0 && units == 1)
        return one_unit(r, u);
    if (depth > 0 && units > 1 && rng_percent(r, 15)) {
        int first = rng_between(r, 1, units - 1);
        datatype members[MAX_PARTS];
        members[0] = build(r, u, first, depth - 1);
        members[1] = build(r, u, units - first, depth - 1);
        return structure(r, members, 2);
    }
    datatype t = {0}, child = build(r, u, depth > 1 ? draw_divisor(r, units) : 1, depth - 1);
    combiner *combine = depth > 0 ? combiners[rng_below(r, COUNT_OF(combiners))] : contiguous;
    finish(&t, combine(r, &t, &child, units / child.units), child.text, "");
    type_free(&child);
    return t;
}

datatype type_draw(rng *r, const unit *u, int units, int depth)
{
    datatype t = build(r, u, units, depth);
    if (t.derived)
        MPI_Type_commit(&t.handle);
    return t;
}

datatype type_column(datatype cell, int rows, int columns)
{
    datatype t = {0};
    for (int i = 0; i < rows; i++)
        add_children(&t, &cell, (MPI_Aint)i * columns * cell.extent, 1);
    MPI_Type_vector(rows, 1, columns, cell.handle, &t.handle);
    finish(&t, "column", cell.text, "");
    resize(&t, cell.lb, cell.extent);
    MPI_Type_commit(&t.handle);
    type_free(&cell);
    return t;
}

MPI_Datatype type_at_address(const datatype *t, const void *address)
{
    datatype moved = {0};
    MPI_Aint at;
    MPI_Get_address(address, &at);
    MPI_Type_create_hindexed_block(1, 1, &at, t->handle, &moved.handle);
    resize(&moved, at + t->lb, t->extent);
    MPI_Type_commit(&moved.handle);
    return moved.handle;
}

bool type_is_dense(const datatype *t)
{
    return t->run_count == 1 && t->runs[0].bytes == t->extent;
}

void type_pack(const datatype *t, size_t count, const char *memory, char *packed)
{
    size_t together = type_is_dense(t) ? count : 1;
    for (size_t i = 0; i < count; i += together, memory += t->extent) {
        for (const run *k = t->runs; k < t->runs + t->run_count; k++) {
            memcpy(packed, memory + k->at, together * (size_t)k->bytes);
            packed += k->bytes;
        }
    }
}

void type_unpack(const datatype *t, size_t count, const char *packed, char *memory)
{
    size_t together = type_is_dense(t) ? count : 1;
    for (size_t i = 0; i < count; i += together, memory += t->extent) {
        for (const run *k = t->runs; k < t->runs + t->run_count; k++) {
            memcpy(memory + k->at, packed, together * (size_t)k->bytes);
            packed += k->bytes;
        }
    }
}
