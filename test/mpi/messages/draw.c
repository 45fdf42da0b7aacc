/* Draws a program. It starts from nonblocking calls alone, which cannot deadlock. It then tries
 * changes at random, and keeps each one after which the model still finishes. */
#include "program.h"

#include <string.h>

typedef struct drawing {
    program *p;
    rng *r;
    draw_limits limits;
    uint64_t awaited; /* the operations that a step of completion names */
} drawing;

/* ---- Messages ---- */

static int draw_bytes(rng *r, bool racing)
{
    static const struct {
        int per_mille, least, most;
    } ranges[] = {{170, 0, 0},         {50, 1, 1},
                  {300, 2, 64},        {250, 65, 4096},
                  {130, 4097, 65535},  {40, BUFFERED_LIMIT - 1, BUFFERED_LIMIT + 1},
                  {55, 65538, 400000}, {5, 1 << 20, 5 << 20}};
    int left = rng_below(r, racing ? 940 : 1000), i = 0;
    while (left >= ranges[i].per_mille)
        left -= ranges[i++].per_mille;
    return rng_between(r, ranges[i].least, ranges[i].most);
}

static operation draw_operation(rng *r, int rank, shape s)
{
    static const mem_kind kinds[] = {MEM_DEVICE,         MEM_DEVICE,       MEM_DEVICE, MEM_DEVICE,
                                     MEM_DEVICE,         MEM_DEVICE,       MEM_DEVICE, MEM_DEVICE,
                                     MEM_POOL,           MEM_POOL,         MEM_VMM,    MEM_MANAGED,
                                     MEM_PINNED,         MEM_HOST,         MEM_HOST,   MEM_HOST,
                                     MEM_SHAREABLE_POOL, MEM_SHAREABLE_VMM};
    operation op = {.rank = rank, .shape = s, .form = FORM_NONBLOCKING, .partner = NONE};
    op.kind = kinds[rng_below(r, COUNT_OF(kinds))];
    if (op.kind == MEM_MANAGED && shape_span(&s) > 100 * KIB)
        op.kind = MEM_POOL;
    if (!test_lists("memory", mem_name(op.kind)))
        op.kind = MEM_DEVICE;
    if (!rank_has_gpu(rank))
        op.kind = MEM_HOST;
    op.offset = rng_percent(r, 50) ? 0 : s.unit * rng_below(r, 20);
    op.frees_type = rng_percent(r, 50);
    op.new_buffer = rng_percent(r, 4);
    return op;
}

static shape draw_receive_shape(const drawing *d, const shape *sent, bool to_self)
{
    const int elements = shape_elements(sent);
    if (d->p->racing)
        return shape_draw(d->r, sent->unit, 2 * BUFFERED_LIMIT / sent->unit + 1000);
    /* Open MPI 4.1 does not notice the truncation of a rank's message to itself. */
    if (elements > 0 && rng_percent(d->r, 5) && !(to_self && mpi_is("Open MPI"))) {
        const int room = rng_percent(d->r, 20) ? 0 : rng_below(d->r, elements);
        if (room > 0 || !mpi_is(INTEL_MPI)) /* which does not notice it in an empty buffer */
            return shape_draw(d->r, sent->unit, room);
    }
    const int spare = rng_percent(d->r, 55) ? 0 : rng_percent(d->r, 90) ? 300 : 100000 / sent->unit;
    return shape_draw(d->r, sent->unit, elements + rng_below(d->r, spare));
}

static void draw_messages(const drawing *d)
{
    static const int units[] = {1, 1, 4, 8};
    program *p = d->p;
    rng *r = d->r;
    const int unit = units[rng_below(r, COUNT_OF(units))], tags = rng_between(r, 1, TAGS);
    const int busy[] = {rng_below(r, test_size), rng_below(r, test_size)};
    const int busy_percent = rng_below(r, 100);
    for (int i = 0; i < p->count; i++) {
        int from = rng_below(r, test_size),
            to = (from + rng_between(r, 1, test_size - 1)) % test_size;
        if (rng_percent(r, 8)) {
            to = from;
        } else if (p->racing && rng_percent(r, busy_percent)) {
            to = busy[0];
        } else if (busy[0] != busy[1] && rng_percent(r, busy_percent)) {
            const bool back = rng_percent(r, 25);
            from = busy[back];
            to = busy[!back];
        }
        const shape sent = shape_draw(r, unit, (draw_bytes(r, p->racing) + unit - 1) / unit);
        message *m = &p->messages[i];
        m->comm = rng_percent(r, 70) ? COMM_MAIN : COMM_OTHER;
        if (from == to && rng_percent(r, 30))
            m->comm = COMM_SELF;
        m->tag = rng_below(r, tags);
        m->mode = rng_percent(r, 60) ? STANDARD : SYNCHRONOUS;
        if (rng_percent(r, 12) && shape_bytes(&sent) < MIB)
            m->mode = BUFFERED;
        p->operations[SEND_OF(i)] = draw_operation(r, from, sent);
        p->operations[RECEIVE_OF(i)] =
            draw_operation(r, to, draw_receive_shape(d, &sent, from == to));
    }
}

/* Outside a race, a receive takes MPI_ANY_SOURCE only when one sender has a message left for it. So
 * the order of the receives determines what each one matches. */
static void draw_receive_order(const drawing *d)
{
    program *p = d->p;
    const int wildcard_percent = rng_below(d->r, 80);
    const bool race_any_tag = rng_percent(d->r, 50);
    uint64_t taken = 0;
    for (int place = 0; place < p->count;) {
        const int candidate = rng_below(d->r, p->count);
        if (taken & BIT(candidate))
            continue;
        const int from = p->operations[SEND_OF(candidate)].rank;
        const bool any_tag = p->racing ? race_any_tag : rng_percent(d->r, wildcard_percent);
        p->messages[candidate].any_tag = any_tag;
        const int index = first_match(p, candidate, from, taken);
        message *m = &p->messages[index];
        m->any_tag = any_tag;
        m->any_source = p->racing || rng_percent(d->r, wildcard_percent + 20);
        for (int other = 0; other < test_size && !p->racing; other++)
            m->any_source &= other == from || first_match(p, index, other, taken) == NONE;
        /* From 4.3, MPICH does not notice the truncation of a message that awaits such a receive.
         */
        m->any_source &= !(is_truncated(p, index) && mpi_is_mpich_from(4, 3));
        taken |= BIT(index);
        p->receive_order[place++] = index;
    }
}

/* ---- Steps ---- */

static void insert(const drawing *d, int rank, int position, step_kind kind, uint64_t set)
{
    rank_program *own = &d->p->ranks[rank];
    if (own->length == MAX_STEPS)
        test_abort("a program has too many steps");
    memmove(&own->steps[position + 1], &own->steps[position],
            (size_t)(own->length++ - position) * sizeof(step));
    own->steps[position] = (step){kind, (uint32_t)rng_next(d->r), set};
}

static void remove_step(rank_program *own, int position)
{
    memmove(&own->steps[position], &own->steps[position + 1],
            (size_t)(--own->length - position) * sizeof(step));
}

static int any_position(const drawing *d, int rank, int least)
{
    return rng_between(d->r, least, d->p->ranks[rank].length);
}

static void draw_posts(const drawing *d)
{
    static const int send_percents[] = {5, 50, 50, 50, 95};
    const program *p = d->p;
    const int send_percent = send_percents[rng_below(d->r, COUNT_OF(send_percents))];
    for (int sent = 0, received = 0; sent < p->count || received < p->count;) {
        const bool sends =
            received == p->count || (sent < p->count && rng_percent(d->r, send_percent));
        const int id = sends ? SEND_OF(sent++) : RECEIVE_OF(p->receive_order[received++]);
        const int rank = p->operations[id].rank;
        insert(d, rank, p->ranks[rank].length, STEP_POST, BIT(id));
    }
}

/* ---- Changes. Each returns false if it does not apply. ---- */

static bool is_unchanged(const operation *op)
{
    return op->form == FORM_NONBLOCKING && op->partner == NONE && !op->freed;
}

static bool make_blocking(drawing *d, int id)
{
    d->p->operations[id].form = FORM_BLOCKING;
    return true;
}

static bool make_persistent(drawing *d, int id)
{
    operation *op = &d->p->operations[id];
    op->form = FORM_PERSISTENT;
    if (!mpi_is("Open MPI"))
        return !op->matched_probe;
    /* Open MPI 4.1 frees a persistent request that fails, and garbles a large buffered send at its
     * second start. */
    if (IS_RECEIVE(id))
        return !op->matched_probe && !is_truncated(d->p, MESSAGE_OF(id));
    return d->p->messages[MESSAGE_OF(id)].mode != BUFFERED || shape_bytes(&op->shape) < 200;
}

static bool same_envelope(const program *p, int a, int b)
{
    const message *x = &p->messages[a], *y = &p->messages[b];
    return x->any_source == y->any_source && x->any_tag == y->any_tag &&
           (x->any_tag || x->tag == y->tag) &&
           (x->any_source || p->operations[SEND_OF(a)].rank == p->operations[SEND_OF(b)].rank);
}

/* A rank has one early receive for each envelope. */
static bool make_early(drawing *d, int id)
{
    program *p = d->p;
    operation *op = &p->operations[id |= 1];
    if (!d->limits.early_receives || !is_unchanged(op) || op->matched_probe || p->racing ||
        p->messages[MESSAGE_OF(id)].comm != COMM_MAIN || op->shape.unit != 1 ||
        shape_bytes(&p->operations[id ^ 1].shape) > EARLY_BYTES)
        return false;
    for (int i = 0; i < p->count; i++) {
        const operation *other = &p->operations[RECEIVE_OF(i)];
        if (other->early && other->rank == op->rank && same_envelope(p, i, MESSAGE_OF(id)))
            return false;
    }
    *op = (operation){.rank = op->rank,
                      .shape = shape_plain(1, EARLY_BYTES),
                      .kind = MEM_HOST,
                      .form = FORM_PERSISTENT,
                      .partner = NONE,
                      .early = true};
    return true;
}

/* Only the buffer shows that a freed receive has completed, so its message must be long enough. */
static bool make_freed(drawing *d, int id)
{
    program *p = d->p;
    p->operations[id].freed = true;
    /* Open MPI over UCX may crash if another thread completes a request while it is being freed. */
    if (test_number("threads", 0) > 0 && test_on_open_mpi() &&
        test_is_set_to("OMPI_MCA_pml", "ucx"))
        return false;
    /* On a communicator of one rank, MPICH 4.0 reuses a freed request that is still pending. */
    if (p->messages[MESSAGE_OF(id)].comm == COMM_SELF && mpi_is("MPICH 4.0"))
        return false;
    return rng_percent(d->r, 50) &&
           (!IS_RECEIVE(id) || (!p->racing && !is_truncated(p, MESSAGE_OF(id)) &&
                                shape_bytes(&p->operations[id ^ 1].shape) >= 8));
}

/* MPICH 4.0's own MPI_Isendrecv releases a derived datatype twice, and later versions'
 * MPI_Isendrecv_replace sends wrong bytes with one. gpmpi must not hand them one when both buffers
 * are device memory, and not both empty. */
static bool isendrecv_works(const operation *send, const operation *receive)
{
    const bool plain = send->shape.kind == SHAPE_PLAIN && receive->shape.kind == SHAPE_PLAIN;
    const bool on_device = mem_is_device(send->kind) && mem_is_device(receive->kind) &&
                           shape_bytes(&send->shape) + shape_bytes(&receive->shape) > 0;
    const bool breaks = mpi_is("MPICH 4.0") || (send->replaces && mpi_is("MPICH"));
    return HAVE_ISENDRECV && (plain || !breaks || (on_device && routes_are_checked()));
}

/* Joins the operation with the one that its rank posts next. */
static bool make_sendrecv(drawing *d, int id)
{
    program *p = d->p;
    rank_program *own = &p->ranks[p->operations[id].rank];
    const int position = position_of(p, id);
    if (position + 1 == own->length || own->steps[position + 1].kind != STEP_POST)
        return false;
    const int other = __builtin_ctzll(own->steps[position + 1].set);
    const int send_id = IS_RECEIVE(id) ? other : id, receive_id = IS_RECEIVE(id) ? id : other;
    operation *send = &p->operations[send_id], *receive = &p->operations[receive_id];
    message *sent = &p->messages[MESSAGE_OF(send_id)];
    if (IS_RECEIVE(id) == IS_RECEIVE(other) || !is_unchanged(&p->operations[other]) ||
        receive->matched_probe || sent->comm != p->messages[MESSAGE_OF(receive_id)].comm)
        return false;
    sent->mode = STANDARD;
    send->partner = receive_id;
    receive->partner = send_id;
    own->steps[position].set |= BIT(other);
    remove_step(own, position + 1);
    if (!p->racing && rng_percent(d->r, 60) &&
        shape_bytes(&send->shape) >= shape_bytes(&p->operations[receive_id ^ 1].shape)) {
        receive->shape = send->shape;
        receive->kind = send->kind;
        send->replaces = receive->replaces = true;
    }
    const bool nonblocking = rng_percent(d->r, 50) && isendrecv_works(send, receive) &&
                             !p->racing && !is_truncated(p, MESSAGE_OF(receive_id));
    send->form = receive->form = nonblocking ? FORM_NONBLOCKING : FORM_BLOCKING;
    return true;
}

static bool has_probe(const program *p, int id)
{
    const rank_program *own = &p->ranks[p->operations[id].rank];
    for (int i = 0; i < own->length; i++) {
        if (own->steps[i].kind != STEP_POST && own->steps[i].set == BIT(id))
            return true;
    }
    return false;
}

static bool add_probe(drawing *d, int id)
{
    if (!IS_RECEIVE(id) || d->p->racing || has_probe(d->p, id))
        return false;
    insert(d, d->p->operations[id].rank, position_of(d->p, id), STEP_PROBE, BIT(id));
    return true;
}

/* The probe takes the receive's place in the order of matching, and the receive may come later. */
static bool add_matched_probe(drawing *d, int id)
{
    operation *op = &d->p->operations[id];
    if (!IS_RECEIVE(id) || op->matched_probe)
        return false;
    const int position = position_of(d->p, id);
    op->matched_probe = true;
    d->p->ranks[op->rank].steps[position].kind = STEP_MPROBE;
    insert(d, op->rank,
           rng_percent(d->r, 50) ? position + 1 : any_position(d, op->rank, position + 1),
           STEP_POST, BIT(id));
    return true;
}

static uint64_t requests_before(const drawing *d, int rank, int position)
{
    uint64_t set = 0;
    for (int id = 0; id < 2 * d->p->count; id++) {
        const operation *op = &d->p->operations[id];
        if (op->rank == rank && op->form != FORM_BLOCKING && !op->freed &&
            position_of(d->p, id) < position)
            set |= BIT(id);
    }
    return set & ~d->awaited;
}

static bool complete_at(drawing *d, int rank, int position, uint64_t wanted)
{
    uint64_t set = requests_before(d, rank, position) & wanted;
    for (int id = 0; id < 2 * d->p->count; id++) {
        if (set & BIT(id) && d->p->operations[id].partner != NONE)
            set |= BIT(d->p->operations[id].partner);
    }
    if (set)
        insert(d, rank, position, STEP_COMPLETE, set);
    d->awaited |= set;
    return set != 0;
}

static bool add_completion(drawing *d, int id)
{
    const int rank = d->p->operations[id].rank;
    return complete_at(d, rank, any_position(d, rank, position_of(d->p, id) + 1),
                       BIT(id) | (rng_percent(d->r, 50) ? rng_next(d->r) : 0));
}

static bool add_barrier(drawing *d, int unused)
{
    (void)unused;
    for (int rank = 0; rank < test_size; rank++)
        insert(d, rank, any_position(d, rank, 0), STEP_BARRIER, 0);
    return true;
}

static bool free_comm_early(drawing *d, int unused)
{
    const program *p = d->p;
    (void)unused;
    for (int rank = 0; rank < test_size; rank++) {
        int position = 0;
        for (int id = 0; id < 2 * p->count; id++) {
            if (p->operations[id].rank == rank && p->messages[MESSAGE_OF(id)].comm == COMM_OTHER &&
                position_of(p, id) >= position)
                position = position_of(p, id) + 1;
        }
        insert(d, rank, position, STEP_FREE_COMM, 0);
    }
    return true;
}

static void try_change(drawing *d, bool (*change)(drawing *, int), int id)
{
    const program before = *d->p;
    const uint64_t awaited = d->awaited;
    if (change(d, id) && program_finishes(d->p))
        return;
    *d->p = before;
    d->awaited = awaited;
}

static void draw_calls(drawing *d)
{
    static bool (*const changes[])(drawing *, int) = {
        make_blocking, make_blocking, make_blocking, make_persistent, make_early,
        make_freed,    make_sendrecv, make_sendrecv, add_probe,       add_matched_probe};
    const int operations = 2 * d->p->count;
    for (int left = rng_below(d->r, 3); left > 0; left--)
        try_change(d, add_barrier, 0);
    for (int left = rng_below(d->r, 3 * operations); left > 0; left--) {
        const int id = rng_below(d->r, operations);
        if (is_unchanged(&d->p->operations[id]))
            try_change(d, changes[rng_below(d->r, COUNT_OF(changes))], id);
    }
    for (int left = rng_below(d->r, operations); left > 0; left--)
        try_change(d, add_completion, rng_below(d->r, operations));
    for (int rank = 0; rank < test_size; rank++) {
        complete_at(d, rank, d->p->ranks[rank].length, rng_next(d->r));
        complete_at(d, rank, d->p->ranks[rank].length, UINT64_MAX);
    }
    if (d->p->other_comm != KEPT_REVERSED)
        try_change(d, free_comm_early, 0);
}

/* ---- What depends on the barriers ---- */

static int barriers_before_post(const program *p, int id)
{
    return barriers_before(p, p->operations[id].rank, position_of(p, id));
}

static void draw_ready_sends(const drawing *d)
{
    program *p = d->p;
    for (int i = 0; i < p->count && !p->racing; i++) {
        if (p->messages[i].mode != BUFFERED && p->operations[SEND_OF(i)].partner == NONE &&
            barriers_before_post(p, RECEIVE_OF(i)) < barriers_before_post(p, SEND_OF(i)) &&
            rng_percent(d->r, 50))
            p->messages[i].mode = READY;
    }
}

/* Each message that fits the envelope has an earlier receive, or is sent after the cancel. */
static bool stays_unmatched(const program *p, int rank, int posted_at, int cancelled_at)
{
    const rank_program *own = &p->ranks[rank];
    for (int i = 0; i < p->count; i++) {
        const bool fits =
            p->messages[i].comm == COMM_MAIN && p->operations[RECEIVE_OF(i)].rank == rank &&
            (own->unmatched_tag == NONE || own->unmatched_tag == p->messages[i].tag) &&
            (own->unmatched_source == NONE ||
             own->unmatched_source == p->operations[SEND_OF(i)].rank);
        if (fits && position_of(p, RECEIVE_OF(i)) >= posted_at &&
            barriers_before_post(p, SEND_OF(i)) <= barriers_before(p, rank, cancelled_at))
            return false;
    }
    return true;
}

static void draw_cancelled_receive(const drawing *d, int rank)
{
    rank_program *own = &d->p->ranks[rank];
    const int posted_at = any_position(d, rank, 0), cancelled_at = any_position(d, rank, posted_at);
    own->unmatched_source = rng_between(d->r, NONE, test_size - 1);
    own->unmatched_tag = rng_between(d->r, NONE, TAGS - 1);
    if (d->p->racing || !stays_unmatched(d->p, rank, posted_at, cancelled_at))
        return;
    insert(d, rank, cancelled_at, STEP_CANCEL, 0);
    insert(d, rank, posted_at, STEP_POST_UNMATCHED, 0);
}

void program_draw(program *p, uint64_t seed, draw_limits limits)
{
    rng r = {seed};
    drawing d = {p, &r, limits, 0};
    *p = (program){.seed = seed};
    p->count = rng_between(&r, limits.starting_rank == NONE ? 1 : MAX_MESSAGES, MAX_MESSAGES);
    p->passes = rng_percent(&r, 70) ? 1 : rng_between(&r, 2, 3);
    p->other_comm = rng_percent(&r, 70) ? KEPT_REVERSED : (comm_kind)rng_below(&r, COMM_KINDS);
    p->racing = rng_percent(&r, 15);
    draw_messages(&d);
    draw_receive_order(&d);
    draw_posts(&d);
    draw_calls(&d);
    draw_ready_sends(&d);
    for (int rank = 0; rank < test_size; rank++) {
        if (rng_percent(&r, 50))
            draw_cancelled_receive(&d, rank);
        if (rng_percent(&r, 25))
            insert(&d, rank, any_position(&d, rank, 0), STEP_SLEEP, 0);
        if (rank == limits.starting_rank)
            insert(&d, rank, any_position(&d, rank, 0), STEP_START_GPU, 0);
    }
}
