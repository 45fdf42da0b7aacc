/* Checks a collective's route on every rank against the model in routing_model.c.
 *
 * A test cannot always see which rank reached a call first, and that can change the communicator's
 * state. So the harness keeps every state that the routes seen so far allow; mostly there is one.
 * It applies the model to each, for each order of arrival, and keeps the states that predicted the
 * routes taken. */
#include "routing_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_STATES = 64,
    HOST_BYTES = 64,
    LIST_BYTES = 600
};

/* Kept as an attribute of the communicator. */
typedef struct state_set {
    int count;
    comm_state states[MOST_STATES];
} state_set;

typedef struct place {
    char host[HOST_BYTES];
    test_gpu gpu;
    bool has_gpu;
} place;

static place *places; /* by rank in MPI_COMM_WORLD */
static int states_key;

static int free_states(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key, (void)extra;
    free(value);
    return MPI_SUCCESS;
}

void test_learn_placement(void)
{
    const char *host = getenv("NCCL_HOSTID"), *ordinal = getenv("TEST_DEVICE");
    place mine = {.gpu = test_own_gpu(), .has_gpu = !ordinal || strcmp(ordinal, "none") != 0};
    snprintf(mine.host, sizeof mine.host, "%s", host ? host : "");
    places = test_alloc((size_t)test_size * sizeof *places);
    test_allgather(MPI_COMM_WORLD, &mine, places, sizeof mine);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_states, &states_key, NULL);
}

static const place *place_of(MPI_Comm comm, int rank)
{
    MPI_Group group, world;
    int world_rank;
    MPI_Comm_group(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(group, 1, &rank, world, &world_rank);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return &places[world_rank];
}

test_placement test_placement_of(MPI_Comm comm)
{
    test_placement where = {0};
    int size;
    MPI_Comm_size(comm, &size);
    place *members = test_alloc((size_t)size * sizeof *members);
    for (int rank = 0; rank < size; rank++) {
        const place *p = &members[rank];
        members[rank] = *place_of(comm, rank);
        bool new_host = true, new_gpu = p->has_gpu;
        for (const place *q = members; q < p; q++) {
            if (strcmp(p->host, q->host) != 0)
                continue;
            new_host = false;
            new_gpu &= !q->has_gpu || !test_same_gpu(&p->gpu, &q->gpu);
            if (p->has_gpu && q->has_gpu && !where.link_fault)
                where.link_fault = test_link_fault(&p->gpu, &q->gpu);
        }
        where.hosts += new_host;
        where.gpus += new_gpu;
        where.rank_without_gpu |= !p->has_gpu;
    }
    free(members);
    return where;
}

bool test_direct_is_forced(test_placement where)
{
    return test_backend_is("direct") && where.hosts == 1 && !where.link_fault;
}

static void add_buffer(rank_facts *mine, const test_buffer *buffer, size_t bytes, bool shared)
{
    if (!buffer || bytes == 0)
        return;
    bool device = mem_is_device(buffer->kind);
    mine->bytes = bytes > mine->bytes ? bytes : mine->bytes;
    mine->device |= device;
    mine->host |= !device;
    mine->unmappable |= device && !mem_is_mappable(buffer->kind);
    mine->not_for_library |= device && !test_library_may_get(buffer->kind);
    mine->new_buffer |= shared && mem_is_mappable(buffer->kind) && !buffer->known;
}

static bool is_misaligned(const test_call *call, const test_buffer *buffer, size_t bytes)
{
    return buffer && bytes > 0 && mem_is_device(buffer->kind) && call->element > 0 &&
           (uintptr_t)buffer->data % call->element != 0;
}

static rank_facts own_facts(const test_call *call)
{
    rank_facts mine = {.has_gpu = test_has_gpu(), .gpu = test_own_gpu(), .first = call->first};
    add_buffer(&mine, call->send, call->send_bytes, !call->only_own_block);
    add_buffer(&mine, call->recv, call->recv_bytes, !call->only_own_block);
    mine.gaps = call->gaps;
    mine.not_for_library |= call->displaced || is_misaligned(call, call->send, call->send_bytes) ||
                            is_misaligned(call, call->recv, call->recv_bytes);
    mine.not_for_library |= call->has_empty_buffer && test_library() == LIBRARY_UCC;
    mine.mps = mine.device && test_under_mps();
    snprintf(mine.route, sizeof mine.route, "%s", test_route());
    return mine;
}

static state_set *states_of(MPI_Comm comm)
{
    state_set *set;
    int found;
    MPI_Comm_get_attr(comm, states_key, &set, &found);
    if (!found) {
        set = test_alloc(sizeof *set);
        set->count = 1;
        MPI_Comm_set_attr(comm, states_key, set);
    }
    return set;
}

static void add_state(state_set *set, const comm_state *state)
{
    for (int i = 0; i < set->count; i++)
        if (model_same_state(&set->states[i], state))
            return;
    if (set->count == MOST_STATES)
        test_abort("the routes so far leave over %d states of the communicator open", MOST_STATES);
    set->states[set->count++] = *state;
}

/* What the model's predictions for one call come to. */
typedef struct comparison {
    const call_facts *facts;
    int predictions; /* that differ in some rank's route */
    char predicted[LIST_BYTES];
    state_set next, unmatched; /* after the predictions that came true, and after the others */
    bool registers;
} comparison;

static void compare(const prediction *p, void *argument)
{
    comparison *c = argument;
    const call_facts *f = c->facts;
    bool matches = true;
    char text[LIST_BYTES] = " [", routes[2][ROUTE_BYTES] = {""};
    for (int rank = 0; rank < f->size; rank++) {
        char *route = routes[rank % 2];
        const size_t used = strlen(text);
        model_route(f, p, &f->ranks[rank], route);
        matches &= strcmp(f->ranks[rank].route, route) == 0;
        if (rank == 0)
            snprintf(text + used, sizeof text - used, "%s", route);
        else if (strcmp(routes[0], routes[1]) != 0)
            snprintf(text + used, sizeof text - used, "; from rank %d, %s", rank, route);
    }
    snprintf(text + strlen(text), sizeof text - strlen(text), "]");
    add_state(matches ? &c->next : &c->unmatched, &p->after);
    c->registers |= matches && p->registers;
    if (strstr(c->predicted, text))
        return;
    size_t used = strlen(c->predicted);
    snprintf(c->predicted + used, sizeof c->predicted - used, "%s", text);
    c->predictions++;
}

static void remember(test_buffer *buffer, size_t bytes)
{
    if (buffer && bytes)
        buffer->known = true;
}

bool expect_routed(const test_call *call)
{
    if (test_plain)
        return true;
    MPI_Comm comm = call->comm == MPI_COMM_NULL ? MPI_COMM_SELF : call->comm;
    int size;
    MPI_Comm_size(comm, &size);
    rank_facts mine = own_facts(call), *all = test_alloc((size_t)size * sizeof *all);
    test_allgather(comm, &mine, all, sizeof mine);
    const call_facts facts = model_facts(call, all, size, test_placement_of(comm));

    state_set *set = states_of(comm);
    comparison c = {.facts = &facts};
    for (int i = 0; i < set->count; i++)
        model_predict(&facts, &set->states[i], compare, &c);
    const bool right = c.next.count > 0;
    *set = right ? c.next : c.unmatched;
    if (!right)
        test_fail("the route was %s here, but the ranks should have taken%s%s", mine.route,
                  c.predictions > 1 ? " one of" : "", c.predicted);
    test_count_route(c.predictions > 1);
    if (c.registers && !call->only_own_block) {
        remember(call->send, call->send_bytes);
        remember(call->recv, call->recv_bytes);
    }
    free(all);
    return right;
}
