/* Draws an epoch, and applies it to copies of the memory. */
#include "program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ELEMENTS = 64,
    WIDEST_ELEMENT = 32,
    PACKED_BYTES = MOST_ELEMENTS * WIDEST_ELEMENT,
    SPREAD = 3 /* a datatype reaches over this many times its elements, at most */
};

typedef enum arrangement {
    PLAIN,
    VECTOR,
    RESIZED,
    SHUFFLED,
    ARRANGEMENTS
} arrangement;

/* What the operations on one slot have in common. */
typedef struct chain {
    epoch *drawn;
    rng *r;
    int target;
    bool in_library; /* the MPI library serves the target's memory */
    const element *e;
    op_id op;
    int count;
    uint8_t value[PACKED_BYTES]; /* the target's data, as the operations so far leave it */
} chain;

/* Where the elements of an operand lie. */
typedef struct placement {
    arrangement how;
    int block;
    int index[SPREAD * MOST_ELEMENTS];
} placement;

size_t area_bytes(void)
{
    return (size_t)test_size * SLOTS * LONGEST_CHAIN * 2 * SLOT_BYTES;
}

static size_t extent_of(const element *e)
{
    MPI_Aint low = 0, extent = 0;
    MPI_Type_get_extent(e->type, &low, &extent);
    return (size_t)extent;
}

static placement draw_placement(const chain *c, bool plain)
{
    placement p = {
        .how = plain || rng_percent(c->r, 40) ? PLAIN : (arrangement)rng_below(c->r, ARRANGEMENTS),
        .block = c->count % 2 == 0 ? 2 : 1};
    for (int i = 0; i < SPREAD * c->count; i++)
        p.index[i] = p.how == VECTOR    ? i / p.block * (p.block + 1) + i % p.block
                     : p.how == RESIZED ? SPREAD * i
                                        : i;
    if (p.how == SHUFFLED)
        rng_shuffle(c->r, p.index, SPREAD * c->count);
    return p;
}

static operand operand_of(const chain *c, const placement *p, size_t at)
{
    const size_t extent = extent_of(c->e);
    operand made = {.at = at,
                    .bytes = SPREAD * (size_t)c->count * extent,
                    .count = p->how == PLAIN || p->how == RESIZED ? c->count : 1,
                    .type = c->e->type,
                    .derived = p->how != PLAIN};
    if (p->how == VECTOR)
        MPI_Type_vector(c->count / p->block, p->block, p->block + 1, c->e->type, &made.type);
    else if (p->how == RESIZED)
        MPI_Type_create_resized(c->e->type, 0, (MPI_Aint)(SPREAD * extent), &made.type);
    else if (p->how == SHUFFLED)
        MPI_Type_create_indexed_block(c->count, 1, p->index, c->e->type, &made.type);
    if (made.derived)
        MPI_Type_commit(&made.type);
    return made;
}

static void unpack(const chain *c, const placement *p, uint8_t *to, const uint8_t *packed)
{
    const size_t extent = extent_of(c->e);
    for (int i = 0; i < c->count; i++, packed += element_size(c->e)) {
        uint8_t *place = to + (size_t)p->index[i] * extent;
        memcpy(place, packed, c->e->first.size);
        memcpy(place + c->e->second_at, packed + c->e->first.size, c->e->second.size);
    }
}

/* Sets what an operand at byte `at` must hold after the epoch. */
static void set_outcome(const chain *c, const placement *p, const image *memory, size_t at,
                        const uint8_t *values)
{
    uint8_t ones[PACKED_BYTES], padding[PACKED_BYTES] = {0};
    memset(ones, 1, sizeof ones);
    values_adopt_padding(c->e, padding, ones, (size_t)c->count);
    unpack(c, p, memory->padding + at, padding);
    unpack(c, p, memory->after + at, values);
}

static void draw_values(const chain *c, int rank, uint8_t *values)
{
    values_draw(c->r, c->e, c->op, rank, false, values, (size_t)c->count);
}

/* Draws a buffer of the origin's, which holds `values` after the epoch, and before it too unless it
 * is a result. Only the origin keeps it. */
static operand draw_buffer(const chain *c, int origin, bool plain, bool is_result,
                           const uint8_t *values)
{
    const placement p = draw_placement(c, plain);
    mem_kind kind = rng_percent(c->r, 50) ? MEM_DEVICE : (mem_kind)rng_below(c->r, MEM_KINDS);
    if (origin != test_rank)
        return (operand){.type = MPI_DATATYPE_NULL};
    kind = test_has_gpu() ? kind : MEM_HOST;
    image *area = &c->drawn->area[kind];
    operand made = operand_of(c, &p, area->used);
    made.kind = kind;
    area->used += (made.bytes + WIDEST_ELEMENT - 1) / WIDEST_ELEMENT * WIDEST_ELEMENT;
    memset(area->before + made.at, BLANK, area->used - made.at);
    memset(area->after + made.at, BLANK, area->used - made.at);
    set_outcome(c, &p, area, made.at, values);
    if (!is_result)
        unpack(c, &p, area->before + made.at, values);
    return made;
}

static bool has_one_element(verb action)
{
    return action == FETCH_AND_OP || action == COMPARE_AND_SWAP;
}

/* `op` is the chain's, MPI_REPLACE or MPI_NO_OP. */
static void add_operation(chain *c, verb action, MPI_Op op, int origin, int step,
                          const placement *remote, size_t at)
{
    const operand absent = {.type = MPI_DATATYPE_NULL};
    const size_t bytes = (size_t)c->count * element_size(c->e);
    const bool plain = has_one_element(action);
    uint8_t values[PACKED_BYTES], compared[PACKED_BYTES];
    operation made = {action, c->target, op, rng_percent(c->r, 50), absent, absent,
                      absent, absent,    ""};
    draw_values(c, step + 1, values);
    draw_values(c, step + 1, compared);
    if (rng_percent(c->r, 50))
        memcpy(compared, c->value, bytes);
    if (action != GET && op != MPI_NO_OP)
        made.origin = draw_buffer(c, origin, plain, false, values);
    if (action != PUT && action != ACCUMULATE)
        made.result = draw_buffer(c, origin, plain, true, c->value);
    if (action == COMPARE_AND_SWAP)
        made.compare = draw_buffer(c, origin, true, false, compared);

    if (op == op_handle(c->op)) {
        values_reduce(c->e, c->op, c->value, values, (size_t)c->count);
    } else if (op == MPI_REPLACE && action != GET &&
               (action != COMPARE_AND_SWAP || memcmp(compared, c->value, bytes) == 0)) {
        memcpy(c->value, values, bytes);
    }
    if (origin != test_rank)
        return;
    made.remote = operand_of(c, remote, at);
    /* MPICH over UCX completes the request of a noncontiguous put or get too early. */
    const mem_kind kind = action == PUT ? made.origin.kind : made.result.kind;
    if (action <= GET && c->in_library && !mem_is_device(kind) && mpi_is("MPICH"))
        made.wants_request &= !made.remote.derived && !made.origin.derived &&
                              !made.result.derived && extent_of(c->e) == element_size(c->e);
    snprintf(made.text, sizeof made.text, "verb %d, %d of %s, %s, to rank %d at %zu, arranged %d",
             action, c->count, c->e->name, op == op_handle(c->op) ? op_name(c->op) : "no reduction",
             c->target, at, remote->how);
    c->drawn->operations[c->drawn->count++] = made;
}

static bool suits(const chain *c, verb action)
{
    if (action == COMPARE_AND_SWAP && c->e->group != C_INTEGER)
        return false;
    if (mpi_cannot_derive(c->e))
        return false;
    /* Intel MPI's atomic operations misplace the values of pairs that have padding. */
    if (c->in_library && action > GET && extent_of(c->e) != element_size(c->e) && mpi_is(INTEL_MPI))
        return false;
    return op_takes(c->op, c->e) &&
           !(c->in_library && mpi_fault_in_reduction(c->e, c->op) != MPI_IS_RIGHT);
}

static void draw_slot(epoch *drawn, rng *r, const test_window *window, int target, size_t at)
{
    const bool in_library = !needs_gpu(window->part[target].kind);
    verb action = rng_percent(r, 25) ? PUT : (verb)rng_below(r, VERBS);
    /* Open MPI's own atomic operations give wrong results: `--plain --no-excuses` shows it. */
    if (in_library && action > GET && mpi_is("Open MPI"))
        action = action % 2 ? PUT : GET;
    chain c = {.drawn = drawn, .r = r, .target = target, .in_library = in_library};
    c.count = has_one_element(action) ? 1 : rng_between(r, 1, MOST_ELEMENTS);
    do {
        c.op = (op_id)rng_below(r, PREDEFINED_OPS);
        c.e = element_at(rng_below(r, element_count()));
    } while (!suits(&c, action));
    const placement remote = draw_placement(&c, has_one_element(action));
    /* gpmpi takes data at any address. */
    at +=
        (size_t)rng_below(r, 8) * (size_t)(in_library ? WIDEST_ELEMENT : window->part[target].unit);
    draw_values(&c, 0, c.value);
    if (target == test_rank)
        unpack(&c, &remote, drawn->window.before + at, c.value);

    /* MPI orders the atomic operations of one origin. Reductions of several may come in any order.
     */
    const bool replaces = action <= GET || action == COMPARE_AND_SWAP || rng_percent(r, 20);
    const bool shared = action == ACCUMULATE && !replaces;
    const int length = action <= GET ? 1 : rng_between(r, 1, LONGEST_CHAIN);
    int origin = rng_below(r, test_size);
    for (int step = 0; step < length; step++) {
        MPI_Op op = replaces ? MPI_REPLACE : op_handle(c.op);
        if ((action == GET_ACCUMULATE || action == FETCH_AND_OP) && rng_percent(r, 20))
            op = MPI_NO_OP;
        add_operation(&c, action, op, origin, step, &remote, at);
        origin = shared ? rng_below(r, test_size) : origin;
    }
    if (target == test_rank)
        set_outcome(&c, &remote, &drawn->window, at, c.value);
}

static image image_new(size_t bytes)
{
    return (image){test_alloc(bytes), test_alloc(bytes), test_alloc(bytes), 0};
}

void epoch_draw(epoch *drawn, rng *r, const test_window *window)
{
    drawn->count = 0;
    drawn->window = image_new(WINDOW_BYTES);
    drawn->window.used = WINDOW_BYTES;
    rng_bytes(r, drawn->window.before, WINDOW_BYTES);
    memcpy(drawn->window.after, drawn->window.before, WINDOW_BYTES);
    for (int kind = 0; kind < MEM_KINDS; kind++)
        drawn->area[kind] = image_new(area_bytes());
    for (size_t slot = 0; slot < SLOTS; slot++)
        for (int target = 0; target < test_size; target++)
            if (rng_percent(r, 80))
                draw_slot(drawn, r, window, target, slot * SLOT_BYTES);
}

static void image_free(const image *contents)
{
    free(contents->before);
    free(contents->after);
    free(contents->padding);
}

void epoch_free(epoch *drawn)
{
    image_free(&drawn->window);
    for (int kind = 0; kind < MEM_KINDS; kind++)
        image_free(&drawn->area[kind]);
}
