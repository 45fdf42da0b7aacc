/* Runs this rank's steps of a drawn program, and hands each result to the oracle. */
#include "program.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct early_receive {
    test_buffer buffer;
    MPI_Request request;
} early_receive;

struct runner {
    MPI_Comm comms[COMMS], reversed, control;
    bool has_early, alone_in_process;
    early_receive early[1 + MAX_RANKS][1 + TAGS]; /* by source and tag; the wildcards come first */
    test_buffer kept[MAX_OPERATIONS][MEM_KINDS];  /* allocations that programs reuse */
    uint64_t uncounted; /* freed requests of the last pass, which gpmpi may count in this one */

    /* The program that is running. */
    const program *p;
    const char *label;
    int pass, position;
    bool cold;
    count_bounds bounds;
    result results[MAX_OPERATIONS];
    MPI_Request requests[MAX_OPERATIONS];
    MPI_Datatype types[MAX_OPERATIONS];
    MPI_Message matched[MAX_OPERATIONS];
    test_buffer unmatched;
    MPI_Request unmatched_request;
};

/* Takes a number below `bound` from a step's random bits. */
static int choose(uint32_t *choice, uint32_t bound)
{
    const uint32_t value = *choice % bound;
    *choice /= bound;
    return (int)value;
}

static void set_context(const runner *r, int id)
{
    char text[400] = "";
    if (id != NONE)
        describe_operation(r->p, id, text, sizeof text);
    test_context("%s, pass %d, step %d: %s", r->label, r->pass, r->position, text);
}

static bool is_mine(const runner *r, int id)
{
    return r->p->operations[id].rank == test_rank;
}

/* ---- Arguments ---- */

typedef struct arguments {
    void *data;
    int count, peer, tag;
    MPI_Datatype type;
    MPI_Comm comm;
} arguments;

static arguments arguments_of(const runner *r, int id)
{
    const message *m = &r->p->messages[MESSAGE_OF(id)];
    const int peer = rank_in(r->p, m->comm, r->p->operations[id ^ 1].rank);
    return (arguments){.data = r->results[id].buffer->data,
                       .count = r->p->operations[id].shape.count,
                       .peer = IS_RECEIVE(id) && m->any_source ? MPI_ANY_SOURCE : peer,
                       .tag = IS_RECEIVE(id) && m->any_tag ? MPI_ANY_TAG : m->tag,
                       .type = r->types[id],
                       .comm = r->comms[m->comm]};
}

static early_receive *early_of(runner *r, int id)
{
    const message *m = &r->p->messages[MESSAGE_OF(id)];
    return &r->early[m->any_source ? 0 : 1 + r->p->operations[id ^ 1].rank]
                    [m->any_tag ? 0 : 1 + m->tag];
}

/* ---- Results ---- */

static void check_results(runner *r, int id, int index)
{
    set_context(r, id);
    if (IS_RECEIVE(id))
        check_receive(r->p, r->pass, id, index, &r->results[id]);
    check_route(r->p, id, index, &r->results[id], r->cold, &r->bounds);
}

/* A sender may reuse its buffer at once. A receiver that still reads it then gets wrong bytes. */
static void reuse_send_buffer(const runner *r, int id)
{
    const test_buffer *buffer = r->results[id].buffer;
    if (r->p->operations[id].replaces)
        return;
    if (MESSAGE_OF(id) % 4 == 0) {
        uint8_t *image = initial_image(r->p, r->pass, id);
        buffer_expect(buffer, image, "the send buffer");
        free(image);
    }
    buffer_fill(buffer, SCRIBBLE);
}

/* `id` is the receive of an MPI_Sendrecv. `alone` says that the call completed nothing else. */
static void finish(runner *r, int id, int error, const MPI_Status *status, bool alone)
{
    result *got = &r->results[id];
    const int send = IS_RECEIVE(id) ? r->p->operations[id].partner : id;
    snprintf(got->route, sizeof got->route, "%s", alone ? test_route() : "");
    got->error = error;
    got->has_status = status != NULL;
    if (status)
        got->status = *status;
    set_context(r, id);
    CHECK(IS_RECEIVE(id) || error == MPI_SUCCESS, "the send gave error %d", error);
    CHECK((r->requests[id] != MPI_REQUEST_NULL) == (r->p->operations[id].form == FORM_PERSISTENT),
          "only a persistent request must be left");
    if (send != NONE)
        reuse_send_buffer(r, send);
    if (!IS_RECEIVE(id) || !r->p->racing)
        check_results(r, id, MESSAGE_OF(id));
}

/* In a race, the source in each status says whose next message the receive must hold. */
static void check_race(runner *r)
{
    const program *p = r->p;
    uint64_t taken = 0;
    for (int place = 0; place < p->count; place++) {
        const int id = RECEIVE_OF(p->receive_order[place]);
        const comm_id comm = p->messages[MESSAGE_OF(id)].comm;
        if (!is_mine(r, id))
            continue;
        const int source = r->results[id].status.MPI_SOURCE;
        const int index = first_match(
            p, MESSAGE_OF(id), comm == COMM_SELF ? test_rank : rank_in(p, comm, source), taken);
        set_context(r, id);
        if (index == NONE) {
            test_fail("source %d has no message left for this receive", source);
            return;
        }
        taken |= BIT(index);
        check_results(r, id, index);
    }
}

static void await_freed_receive(const runner *r, int id)
{
    const test_buffer *buffer = r->results[id].buffer;
    uint8_t *image = final_image(r->p, r->pass, id, MESSAGE_OF(id)),
            *got = test_alloc(buffer->size);
    const double end = seconds_now() + PATIENCE_SECONDS;
    set_context(r, id);
    do {
        progress_for_ms(0);
        buffer_get(buffer, got);
    } while (memcmp(got, image, buffer->size) != 0 && seconds_now() < end);
    buffer_expect(buffer, image, "the freed receive");
    free(got);
    free(image);
}

/* The oracle needs the status of a racing receive, and the error of a truncated one. */
static bool needs_status(const runner *r, int id)
{
    return IS_RECEIVE(id) && (r->p->racing || is_truncated(r->p, MESSAGE_OF(id)));
}

static MPI_Status *or_ignore(MPI_Status *status)
{
    return status ? status : MPI_STATUS_IGNORE;
}

/* ---- Posting ---- */

static int post_send(runner *r, int id)
{
    typedef int (*blocking)(const void *, int, MPI_Datatype, int, int, MPI_Comm);
    typedef int (*requesting)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    static const blocking sends[] = {MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend};
    static const requesting isends[] = {MPI_Isend, MPI_Ibsend, MPI_Issend, MPI_Irsend};
    static const requesting inits[] = {MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init,
                                       MPI_Rsend_init};
    const arguments a = arguments_of(r, id);
    const send_mode mode = r->p->messages[MESSAGE_OF(id)].mode;
    const call_form form = r->p->operations[id].form;
    if (form == FORM_BLOCKING)
        return sends[mode](a.data, a.count, a.type, a.peer, a.tag, a.comm);
    return (form == FORM_PERSISTENT ? inits : isends)[mode](a.data, a.count, a.type, a.peer, a.tag,
                                                            a.comm, &r->requests[id]);
}

static int post_receive(runner *r, int id, MPI_Status *status)
{
    const operation *op = &r->p->operations[id];
    const arguments a = arguments_of(r, id);
    if (op->matched_probe && op->form == FORM_BLOCKING)
        return MPI_Mrecv(a.data, a.count, a.type, &r->matched[id], status);
    if (op->matched_probe)
        return MPI_Imrecv(a.data, a.count, a.type, &r->matched[id], &r->requests[id]);
    if (op->form == FORM_BLOCKING)
        return MPI_Recv(a.data, a.count, a.type, a.peer, a.tag, a.comm, status);
    return (op->form == FORM_PERSISTENT ? MPI_Recv_init : MPI_Irecv)(
        a.data, a.count, a.type, a.peer, a.tag, a.comm, &r->requests[id]);
}

static int post_sendrecv(runner *r, int id, MPI_Status *status)
{
    const operation *op = &r->p->operations[id];
    const arguments in = arguments_of(r, id), out = arguments_of(r, op->partner);
#if HAVE_ISENDRECV
    if (op->form == FORM_NONBLOCKING && op->replaces)
        return MPI_Isendrecv_replace(in.data, in.count, in.type, out.peer, out.tag, in.peer, in.tag,
                                     in.comm, &r->requests[id]);
    if (op->form == FORM_NONBLOCKING)
        return MPI_Isendrecv(out.data, out.count, out.type, out.peer, out.tag, in.data, in.count,
                             in.type, in.peer, in.tag, in.comm, &r->requests[id]);
#endif
    if (op->replaces)
        return MPI_Sendrecv_replace(in.data, in.count, in.type, out.peer, out.tag, in.peer, in.tag,
                                    in.comm, status);
    return MPI_Sendrecv(out.data, out.count, out.type, out.peer, out.tag, in.data, in.count,
                        in.type, in.peer, in.tag, in.comm, status);
}

/* The operation that holds the request: of an MPI_Sendrecv, the receive. */
static int holder_of(const runner *r, int id)
{
    const int partner = r->p->operations[id].partner;
    return partner != NONE && !IS_RECEIVE(id) ? partner : id;
}

static void free_type(runner *r, int id)
{
    if (r->types[id] != MPI_DATATYPE_NULL)
        shape_free_type(&r->p->operations[id].shape, r->types[id]);
    r->types[id] = MPI_DATATYPE_NULL;
}

static int call_with_types(runner *r, int id, MPI_Status *status)
{
    const operation *op = &r->p->operations[id];
    const int halves[] = {id, op->partner == NONE ? id : op->partner};
    for (int i = 0; i < 2; i++) {
        if (r->types[halves[i]] == MPI_DATATYPE_NULL)
            r->types[halves[i]] = shape_type(&r->p->operations[halves[i]].shape);
    }
    const int error = op->partner != NONE ? post_sendrecv(r, id, status)
                      : IS_RECEIVE(id)    ? post_receive(r, id, status)
                                          : post_send(r, id);
    for (int i = 0; i < 2; i++) {
        if (r->p->operations[halves[i]].frees_type)
            free_type(r, halves[i]);
    }
    return error;
}

static void post(runner *r, const step *s)
{
    const int id = holder_of(r, __builtin_ctzll(s->set));
    const operation *op = &r->p->operations[id];
    uint32_t choice = s->choice;
    MPI_Status kept = {0};
    MPI_Status *status =
        IS_RECEIVE(id) && (choose(&choice, 4) || needs_status(r, id)) ? &kept : NULL;
    int error = MPI_SUCCESS;
    set_context(r, id);
    if (r->requests[id] == MPI_REQUEST_NULL)
        error = call_with_types(r, id, or_ignore(status));
    if (op->form == FORM_BLOCKING) {
        finish(r, id, error, status, true);
        return;
    }
    if (error == MPI_SUCCESS && op->form == FORM_PERSISTENT)
        error =
            choose(&choice, 2) ? MPI_Start(&r->requests[id]) : MPI_Startall(1, &r->requests[id]);
    if (op->form == FORM_NONBLOCKING)
        snprintf(r->results[id].posted, sizeof r->results[id].posted, "%s", test_route());
    if (error == MPI_SUCCESS && op->freed)
        error = MPI_Request_free(&r->requests[id]);
    if (error != MPI_SUCCESS)
        test_abort("the call gave error %d", error);
}

static void probe(runner *r, const step *s)
{
    const int id = __builtin_ctzll(s->set);
    const arguments a = arguments_of(r, id);
    uint32_t choice = s->choice;
    const bool polls = choose(&choice, 2), ignores = r->p->racing || choose(&choice, 5) == 0;
    MPI_Status kept = {0}, *status = ignores ? MPI_STATUS_IGNORE : &kept;
    int found = !polls, error = MPI_SUCCESS;
    set_context(r, id);
    if (!polls)
        error = s->kind == STEP_PROBE ? MPI_Probe(a.peer, a.tag, a.comm, status)
                                      : MPI_Mprobe(a.peer, a.tag, a.comm, &r->matched[id], status);
    for (; !found && error == MPI_SUCCESS; sched_yield())
        error = s->kind == STEP_PROBE
                    ? MPI_Iprobe(a.peer, a.tag, a.comm, &found, status)
                    : MPI_Improbe(a.peer, a.tag, a.comm, &found, &r->matched[id], status);
    if (error != MPI_SUCCESS)
        test_abort("the probe gave error %d", error);
    if (!ignores)
        check_probe(r->p, MESSAGE_OF(id), status);
}

/* ---- Completing ---- */

typedef enum completion {
    BY_WAIT,
    BY_TEST,
    BY_GET_STATUS,
    BY_WAITANY,
    BY_TESTANY,
    BY_WAITSOME,
    BY_TESTSOME,
    BY_WAITALL,
    BY_TESTALL,
    COMPLETIONS
} completion;

static void complete_one(runner *r, int id, completion how, MPI_Status *status)
{
    int done = 0, error = MPI_SUCCESS;
    set_context(r, id);
    /* From 4.2, MPICH's MPI_Request_get_status also deactivates a persistent request. */
    const bool may_peek = r->p->operations[id].form != FORM_PERSISTENT || !mpi_is_mpich_from(4, 2);
    if (how == BY_GET_STATUS && may_peek && !needs_status(r, id)) {
        result seen = {.buffer = r->results[id].buffer, .has_status = true};
        for (; !done && seen.error == MPI_SUCCESS; sched_yield())
            seen.error = MPI_Request_get_status(r->requests[id], &done, &seen.status);
        if (IS_RECEIVE(id))
            check_receive(r->p, r->pass, id, MESSAGE_OF(id), &seen);
    }
    for (; how == BY_TEST && !done && error == MPI_SUCCESS; sched_yield())
        error = MPI_Test(&r->requests[id], &done, or_ignore(status));
    if (how != BY_TEST)
        error = MPI_Wait(&r->requests[id], or_ignore(status));
    finish(r, id, error, status, true);
}

/* One call on an array. It gives the indices of the requests that completed, and their number. */
static int call_on_array(completion how, int count, MPI_Request *requests, MPI_Status *statuses,
                         int *indices, int *completed)
{
    int done = 1, error;
    if (how == BY_WAITSOME || how == BY_TESTSOME)
        return (how == BY_WAITSOME ? MPI_Waitsome : MPI_Testsome)(count, requests, completed,
                                                                  indices, statuses);
    if (how == BY_WAITANY || how == BY_TESTANY) {
        error = how == BY_WAITANY ? MPI_Waitany(count, requests, indices, statuses)
                                  : MPI_Testany(count, requests, indices, &done, statuses);
        *completed = done;
        return error;
    }
    error = how == BY_WAITALL ? MPI_Waitall(count, requests, statuses)
                              : MPI_Testall(count, requests, &done, statuses);
    *completed = done || error != MPI_SUCCESS ? count : 0;
    for (int i = 0; i < count; i++)
        indices[i] = i;
    return error;
}

/* Completed requests stay in the array, as null or inactive ones. */
static void complete_array(runner *r, const int *ids, int count, completion how, bool with_statuses)
{
    const bool takes_all = how == BY_WAITALL || how == BY_TESTALL;
    MPI_Request requests[MAX_OPERATIONS];
    MPI_Status statuses[MAX_OPERATIONS];
    uint64_t finished = 0;
    for (int i = 0; i < count; i++)
        requests[i] = r->requests[ids[i]];
    for (; finished != BIT(count) - 1; sched_yield()) {
        int indices[MAX_OPERATIONS] = {0}, completed = 0, class;
        memset(statuses, 0, sizeof statuses);
        const int code =
            call_on_array(how, count, requests, with_statuses ? statuses : MPI_STATUSES_IGNORE,
                          indices, &completed);
        MPI_Error_class(code, &class);
        if (completed == MPI_UNDEFINED)
            test_abort("completion call %d found no active request", how);
        for (int k = 0; k < completed; k++) {
            const int i = indices[k];
            const int error =
                class == MPI_ERR_IN_STATUS && with_statuses ? statuses[k].MPI_ERROR : code;
            if (takes_all && (finished & BIT(i) || error == MPI_ERR_PENDING))
                continue;
            if (i < 0 || i >= count || finished & BIT(i))
                test_abort("completion call %d gave index %d", how, i);
            finished |= BIT(i);
            r->requests[ids[i]] = requests[i];
            finish(r, ids[i], error, with_statuses ? &statuses[k] : NULL, false);
        }
    }
}

static void complete(runner *r, const step *s)
{
    uint32_t choice = s->choice;
    const completion how = (completion)choose(&choice, COMPLETIONS);
    bool with_statuses = choose(&choice, 3), one_fails = false;
    int ids[MAX_OPERATIONS], count = 0;
    for (uint64_t left = s->set; left; left &= left - 1) {
        const int id = __builtin_ctzll(left);
        if (holder_of(r, id) == id)
            ids[count++] = id;
        with_statuses |= needs_status(r, id);
        one_fails |= IS_RECEIVE(id) && is_truncated(r->p, MESSAGE_OF(id));
    }
    rng_shuffle(&(rng){choice}, ids, count);
    /* When Open MPI reports a failed request of an array, it may free others that are pending.
     * MPICH from 4.2 loses the error, or leaves handles that it has freed. */
    if (how >= BY_WAITANY && !(one_fails && (mpi_is("Open MPI") || mpi_is_mpich_from(4, 2)))) {
        complete_array(r, ids, count, how, with_statuses);
        return;
    }
    for (int i = 0; i < count; i++) {
        MPI_Status status = {0};
        complete_one(r, ids[i], how, with_statuses ? &status : NULL);
    }
}

/* ---- The other steps ---- */

static void post_unmatched(runner *r, uint32_t choice)
{
    const rank_program *own = &r->p->ranks[test_rank];
    r->unmatched = new_blank(choose(&choice, 3) ? MEM_DEVICE : MEM_HOST, SMALL);
    r->bounds.most++;
    r->unmatched_request = irecv_all(
        &r->unmatched, own->unmatched_source == NONE ? MPI_ANY_SOURCE : own->unmatched_source,
        own->unmatched_tag == NONE ? MPI_ANY_TAG : own->unmatched_tag, r->comms[COMM_MAIN]);
}

static void cancel_unmatched(runner *r)
{
    MPI_Status status;
    int cancelled = 0;
    CHECK(MPI_Cancel(&r->unmatched_request) == MPI_SUCCESS, "MPI_Cancel failed");
    CHECK(MPI_Wait(&r->unmatched_request, &status) == MPI_SUCCESS, "MPI_Wait failed");
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled, "a receive that no message can match was not cancelled");
    expect_blank(&r->unmatched);
    buffer_free(&r->unmatched);
}

static void take_step(runner *r, const step *s)
{
    set_context(r, NONE);
    switch (s->kind) {
    case STEP_POST:
        post(r, s);
        break;
    case STEP_PROBE:
    case STEP_MPROBE:
        probe(r, s);
        break;
    case STEP_COMPLETE:
        complete(r, s);
        break;
    case STEP_BARRIER:
        MPI_Barrier(r->comms[COMM_MAIN]);
        break;
    case STEP_FREE_COMM:
        if (r->pass == r->p->passes - 1)
            MPI_Comm_free(&r->comms[COMM_OTHER]);
        break;
    case STEP_SLEEP:
        sleep_ms(s->choice % 8 ? 0.2 : 5);
        break;
    case STEP_START_GPU:
        if (r->pass == 0)
            test_start_gpu();
        break;
    case STEP_POST_UNMATCHED:
        post_unmatched(r, s->choice);
        break;
    default:
        cancel_unmatched(r);
    }
}

/* ---- A whole program ---- */

static MPI_Comm make_other_comm(const runner *r, comm_kind kind)
{
    MPI_Comm parent = r->comms[COMM_MAIN], comm = r->reversed;
    MPI_Request request;
    MPI_Group group;
    if (kind == KEPT_REVERSED)
        return comm;
    if (kind == NEW_DUP) {
        MPI_Comm_dup(parent, &comm);
    } else if (kind == NEW_IDUP) {
        MPI_Comm_idup(parent, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (kind == NEW_REVERSED) {
        MPI_Comm_split(parent, 0, -test_rank, &comm);
    } else if (kind == NEW_GROUP) {
        MPI_Comm_group(parent, &group);
        MPI_Comm_create_group(parent, group, TAGS, &comm);
        MPI_Group_free(&group);
    } else {
        MPI_Cart_create(parent, 1, &test_size, (int[]){1}, 0, &comm);
    }
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

static test_buffer *take_buffer(runner *r, int slot, const operation *op)
{
    test_buffer *buffer = &r->kept[slot][op->kind];
    const size_t span = shape_span(&op->shape);
    if (op->new_buffer || buffer->capacity > MIB + 4 * buffer->chunk ||
        !buffer_reshape(buffer, span, (size_t)op->offset)) {
        buffer_free(buffer);
        *buffer = buffer_new(op->kind, span, (size_t)op->offset);
    }
    return buffer;
}

static void set_up(runner *r)
{
    const program *p = r->p;
    r->comms[COMM_OTHER] = make_other_comm(r, p->other_comm);
    for (int id = 0, slot = 0; id < 2 * p->count; id++) {
        const operation *op = &p->operations[id];
        r->requests[id] = MPI_REQUEST_NULL;
        r->types[id] = MPI_DATATYPE_NULL;
        if (!is_mine(r, id) || (IS_RECEIVE(id) && op->replaces))
            continue;
        r->results[id].buffer = op->early ? &early_of(r, id)->buffer : take_buffer(r, slot++, op);
        if (op->early)
            r->requests[id] = early_of(r, id)->request;
        if (op->replaces)
            r->results[op->partner].buffer = r->results[id].buffer;
    }
}

static void tear_down(runner *r)
{
    for (int id = 0; id < 2 * r->p->count; id++) {
        if (r->requests[id] != MPI_REQUEST_NULL && !r->p->operations[id].early)
            MPI_Request_free(&r->requests[id]);
        free_type(r, id);
    }
    if (r->p->other_comm != KEPT_REVERSED && r->comms[COMM_OTHER] != MPI_COMM_NULL)
        MPI_Comm_free(&r->comms[COMM_OTHER]);
}

static void check_counts(const runner *r, call_counts before)
{
    const call_counts now = counts_now();
    const uint64_t direct = now.direct - before.direct, staged = now.staged - before.staged;
    if (!routes_are_checked() || !r->alone_in_process)
        return;
    CHECK(direct >= r->bounds.least_direct && staged >= r->bounds.least_staged &&
              direct + staged <= r->bounds.most,
          "%d calls were direct and %d staged, not at least %d and %d, and at most %d in all",
          (int)direct, (int)staged, (int)r->bounds.least_direct, (int)r->bounds.least_staged,
          (int)r->bounds.most);
}

/* No rank leaves before all have come, so the messages of two passes never meet. */
static bool nobody_has_failed(const runner *r)
{
    bool failed[MAX_RANKS] = {false};
    test_allgather(r->control, &(bool){test_failed()}, failed, sizeof failed[0]);
    return memchr(failed, true, sizeof failed) == NULL;
}

static bool run_pass(runner *r)
{
    const program *p = r->p;
    for (int id = 0; id < 2 * p->count; id++) {
        if (!is_mine(r, id))
            continue;
        uint8_t *image = initial_image(p, r->pass, id);
        buffer_put(r->results[id].buffer, image);
        free(image);
    }
    if (!nobody_has_failed(r))
        return false;
    const call_counts before = counts_now();
    r->bounds = (count_bounds){.most = r->uncounted};
    r->uncounted = 0;
    for (r->position = 0; r->position < p->ranks[test_rank].length; r->position++)
        take_step(r, &p->ranks[test_rank].steps[r->position]);
    for (int id = 0; id < 2 * p->count; id++) {
        if (!is_mine(r, id) || !p->operations[id].freed)
            continue;
        if (IS_RECEIVE(id))
            await_freed_receive(r, id);
        r->uncounted++;
        r->bounds.most++;
    }
    if (p->racing)
        check_race(r);
    set_context(r, NONE);
    check_counts(r, before);
    return nobody_has_failed(r);
}

bool runner_run(runner *r, const program *p, bool cold, const char *label)
{
    bool right = true;
    r->p = p;
    r->cold = cold;
    r->label = label;
    r->pass = r->position = 0;
    set_context(r, NONE);
    set_up(r);
    for (; right && r->pass < p->passes; r->pass++)
        right = run_pass(r);
    tear_down(r);
    return right;
}

runner *runner_new(bool early_receives, bool alone_in_process)
{
    runner *r = test_alloc(sizeof *r);
    r->has_early = early_receives;
    r->alone_in_process = alone_in_process;
    MPI_Comm_dup(WORLD, &r->control);
    MPI_Comm_dup(WORLD, &r->comms[COMM_MAIN]);
    MPI_Comm_split(WORLD, 0, -test_rank, &r->reversed);
    r->comms[COMM_SELF] = MPI_COMM_SELF;
    if (!alone_in_process)
        MPI_Comm_dup(MPI_COMM_SELF, &r->comms[COMM_SELF]);
    for (int source = 0; early_receives && source <= test_size; source++) {
        for (int tag = 0; tag <= TAGS; tag++) {
            early_receive *early = &r->early[source][tag];
            early->buffer = buffer_new(MEM_HOST, EARLY_BYTES, 0);
            MPI_Recv_init(early->buffer.data, EARLY_BYTES, MPI_BYTE,
                          source ? source - 1 : MPI_ANY_SOURCE, tag ? tag - 1 : MPI_ANY_TAG,
                          r->comms[COMM_MAIN], &early->request);
        }
    }
    return r;
}

void runner_free(runner *r)
{
    for (int source = 0; r->has_early && source <= test_size; source++) {
        for (int tag = 0; tag <= TAGS; tag++) {
            MPI_Request_free(&r->early[source][tag].request);
            buffer_free(&r->early[source][tag].buffer);
        }
    }
    for (int slot = 0; slot < MAX_OPERATIONS; slot++) {
        for (int kind = 0; kind < MEM_KINDS; kind++)
            buffer_free(&r->kept[slot][kind]);
    }
    if (!r->alone_in_process)
        MPI_Comm_free(&r->comms[COMM_SELF]);
    MPI_Comm_free(&r->comms[COMM_MAIN]);
    MPI_Comm_free(&r->reversed);
    MPI_Comm_free(&r->control);
    free(r);
}
