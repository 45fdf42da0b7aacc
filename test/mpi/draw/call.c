/* Turns a draw into MPI's arguments, and makes the call. */
#include "draw.h"

#include <stdlib.h>

/* One side. Arguments that are not significant stay NULL, 0 or MPI_DATATYPE_NULL. */
typedef struct arguments {
    void *buffer;
    int narrow_counts[MAX_RANKS], narrow_places[MAX_RANKS];
    MPI_Count wide_counts[MAX_RANKS];
    MPI_Aint wide_places[MAX_RANKS];
    MPI_Datatype types[MAX_RANKS];
    int own_types;
    bool significant;
} arguments;

static arguments send_side, recv_side;
static const draw *reducing;
static MPI_Op user_op = MPI_OP_NULL;

/* It would fault on a device pointer. */
static void user_reduce(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const datatype *t = reducing->send.significant ? reducing->send.types : reducing->recv.types;
    size_t items = (size_t)*count, units = items * (size_t)t->units;
    char *left = test_alloc(units * reducing->unit.size),
         *right = test_alloc(units * reducing->unit.size);
    CHECK(*type == t->handle, "the user op was given another datatype");
    type_pack(t, items, in, left);
    type_pack(t, items, inout, right);
    values_reduce(reducing->unit.parts[0], reducing->op, left, right, units);
    type_unpack(t, items, left, inout);
    free(left);
    free(right);
}

static MPI_Op make_op(const draw *d)
{
    if (!(d->coll->traits & REDUCES) || d->op < PREDEFINED_OPS)
        return op_handle(d->op);
    reducing = d;
    MPI_Op_create(user_reduce, d->op == OP_USER_ADD, &user_op);
    return user_op;
}

static void describe(arguments *a, const side *s)
{
    *a = (arguments){.types = {MPI_DATATYPE_NULL}, .significant = s->significant};
    if (!s->significant)
        return;
    char *start = (char *)s->buffer->data - s->low;
    a->buffer = s->null ? NULL : s->from_bottom ? MPI_BOTTOM : start;
    a->own_types = s->from_bottom ? s->type_count : 0;
    for (int i = 0; i < s->type_count; i++)
        a->types[i] = s->from_bottom ? type_at_address(&s->types[i], start) : s->types[i].handle;
    for (int i = 0; i < s->block_count; i++) {
        const block *b = &s->blocks[i];
        a->wide_counts[i] = a->narrow_counts[i] = (int)b->count;
        a->wide_places[i] = s->shape == TYPED ? b->at : b->at / b->type->extent;
        a->narrow_places[i] = (int)a->wide_places[i];
    }
}

#define PASTE(a, b) PASTE_NOW(a, b)
#define PASTE_NOW(a, b) a##b

#if HAVE_PERSISTENT
#define INIT(Name, ...) PASTE(INIT_OF(Name), SUFFIX)(__VA_ARGS__, MPI_INFO_NULL, request)
#else
#define INIT(Name, ...) MPI_ERR_OTHER
#endif

#define IN_FORM(Name, name, ...)                                                                   \
    (d->form == FORM_BLOCKING      ? PASTE(MPI_##Name, SUFFIX)(__VA_ARGS__, d->on->comm)           \
     : d->form == FORM_NONBLOCKING ? PASTE(MPI_I##name, SUFFIX)(__VA_ARGS__, d->on->comm, request) \
                                   : INIT(Name, __VA_ARGS__, d->on->comm))

#define COUNTS(a) ((a)->significant ? (a)->PASTE(WIDTH, _counts) : NULL)
#define PLACES(a) ((a)->significant ? (a)->PASTE(WIDTH, _places) : NULL)
#define COUNT(a) (a)->PASTE(WIDTH, _counts)[0]
#define PLAIN(a) (a)->buffer, COUNT(a), (a)->types[0]
#define V(a) (a)->buffer, COUNTS(a), PLACES(a), (a)->types[0]
#define W(a) (a)->buffer, COUNTS(a), PLACES(a), (a)->significant ? (a)->types : NULL
#define NEIGHBOR_W(a) (a)->buffer, COUNTS(a), (a)->wide_places, (a)->types
#define REDUCTION s->buffer, r->buffer, COUNT(either), either->types[0], op

#define WIDTH narrow
#define SUFFIX
#include "call_body.h"
#undef WIDTH
#undef SUFFIX

#if HAVE_LARGE_COUNTS
#define WIDTH wide
#define SUFFIX _c
#include "call_body.h" /* NOLINT(readability-duplicate-include) */
#endif

int call_start(const draw *d, MPI_Request *request)
{
    describe(&send_side, &d->send);
    describe(&recv_side, &d->recv);
    if (plan_is_in_place_here(d))
        (d->send.significant ? &recv_side : &send_side)->buffer = MPI_IN_PLACE;
#if HAVE_LARGE_COUNTS
    if (d->large_counts)
        return call_wide(d, &send_side, &recv_side, make_op(d), request);
#endif
    return call_narrow(d, &send_side, &recv_side, make_op(d), request);
}

void call_release(void)
{
    for (int i = 0; i < send_side.own_types; i++)
        MPI_Type_free(&send_side.types[i]);
    for (int i = 0; i < recv_side.own_types; i++)
        MPI_Type_free(&recv_side.types[i]);
    if (user_op != MPI_OP_NULL)
        MPI_Op_free(&user_op);
}
