#include "routing_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SMALL_BYTES (32 * KIB)  /* below this, one GPU stages what it has not mapped */
#define LARGE_BYTES (256 * KIB) /* from this, a blocking call votes, and several GPUs use NCCL */

enum {
    EPOCH = 16, /* the most calls that a host rank declares cold at once */
    LONG_EPOCH = 128,
    LONG_EPOCH_AFTER = 1024, /* cold calls, in a process that has not started CUDA */
    COOLING_VOTES = 16,
    PROBE_PERIOD = 256
};

typedef struct route {
    const char *backend, *reason;
} route;

static const route host_route = {"host", "host-memory"};

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static bool is_set_to(const char *variable, const char *value)
{
    const char *setting = getenv(variable);
    return setting && same(setting, value);
}

bool model_has_peer_access(void)
{
    return !is_set_to("EMU_PEER_ACCESS", "0");
}

static void add_gpu(known_gpus *gpus, const rank_facts *rank)
{
    if (!rank->device)
        return;
    if (gpus->count == 0)
        *gpus = (known_gpus){1, rank->gpu, gpus->from_all_ranks};
    else if (memcmp(&gpus->first, &rank->gpu, sizeof rank->gpu) != 0)
        gpus->count = 2;
}

static known_gpus with_all_ranks(known_gpus gpus, const call_facts *f)
{
    for (int rank = 0; rank < f->size; rank++)
        add_gpu(&gpus, &f->ranks[rank]);
    gpus.from_all_ranks = true;
    return gpus;
}

call_facts model_facts(const test_call *call, const rank_facts *ranks, int size, bool many_hosts)
{
    call_facts f = {call, ranks, size, .all_device = true, .many_hosts = many_hosts};
    for (const rank_facts *rank = ranks; rank < ranks + size; rank++) {
        f.any.bytes = rank->bytes > f.any.bytes ? rank->bytes : f.any.bytes;
        f.any.device |= rank->device;
        f.any.host |= rank->host;
        f.any.unmappable |= rank->unmappable;
        f.any.new_buffer |= rank->new_buffer;
        f.any.mps |= rank->mps;
        f.any.first |= rank->first;
        f.all_device &= rank->device;
        f.rank_without_gpu |= !rank->has_gpu;
    }
    f.many_gpus = with_all_ranks((known_gpus){0}, &f).count > 1;
    return f;
}

bool model_same_state(const comm_state *a, const comm_state *b)
{
    return a->calls == b->calls && a->host_only_until == b->host_only_until &&
           a->cooled_at == b->cooled_at && a->device_seen == b->device_seen && a->warm == b->warm &&
           a->useless_votes == b->useless_votes && a->probes == b->probes &&
           a->many_gpus == b->many_gpus && a->gpus.count == b->gpus.count &&
           a->gpus.from_all_ranks == b->gpus.from_all_ranks &&
           memcmp(&a->gpus.first, &b->gpus.first, sizeof a->gpus.first) == 0;
}

/* ---- The backend for a call with device memory ---- */

/* The reason that rules a backend out, or NULL. */
static const char *obstacle(const call_facts *f, const char *backend, bool many_gpus)
{
    const bool blocking = f->call->form == FORM_BLOCKING;
    if (same(backend, "direct")) {
        if (f->many_hosts)
            return "many-hosts";
        if (many_gpus && !blocking)
            return "not-blocking";
        return many_gpus && !model_has_peer_access() ? "no-peer-access" : NULL;
    }
    if (same(backend, "nccl")) {
        if (!many_gpus && !f->many_hosts)
            return "one-gpu";
        if (!blocking)
            return "not-blocking";
        return f->rank_without_gpu ? "no-gpu" : NULL;
    }
    return NULL;
}

static route by_default(const call_facts *f, bool many_gpus, bool registers)
{
    const bool may_stage = f->call->form == FORM_BLOCKING && !f->call->gpu_op;
    if (many_gpus || f->many_hosts)
        return may_stage && f->any.bytes < LARGE_BYTES ? (route){"staged", "small"}
                                                       : (route){"nccl", "many-gpus"};
    if (may_stage && f->size > 1 && f->any.bytes < SMALL_BYTES && !f->any.mps) {
        if (f->any.host)
            return (route){"staged", "host-peer"};
        if (f->any.unmappable)
            return (route){"staged", "unmappable"};
        if (f->any.new_buffer && registers)
            return (route){"staged", "new-buffer"};
    }
    return (route){"direct", "shared-gpu"};
}

/* If GPMPI_BACKEND's choice cannot serve, its obstacle becomes the reason for the next choice. */
static route choose(const call_facts *f, bool many_gpus, bool registers)
{
    if (test_backend_is("staged"))
        return (route){"staged", "setting"};
    if (f->call->host_op)
        return (route){"staged", "host-op"};
    const char *first = NULL;
    if (!test_backend_is("auto")) {
        const char *asked = test_backend_is("direct") ? "direct" : "nccl";
        first = obstacle(f, asked, many_gpus);
        if (!first)
            return (route){asked, "setting"};
    }
    const route usual = by_default(f, many_gpus, registers);
    const char *second = obstacle(f, usual.backend, many_gpus);
    if (second)
        return (route){"staged", first ? first : second};
    return (route){usual.backend, first ? first : usual.reason};
}

/* ---- Whether the ranks agree on a route ---- */

static void set_routes(prediction *p, route with_device, route without_device)
{
    snprintf(p->with_device, ROUTE_BYTES, "%s/%s", with_device.backend, with_device.reason);
    snprintf(p->without_device, ROUTE_BYTES, "%s/%s", without_device.backend,
             without_device.reason);
}

/* Each rank makes the MPI library's own call, and staging is its private affair. */
static void without_agreement(prediction *p, const char *reason)
{
    set_routes(p, (route){"staged", test_backend_is("staged") ? "setting" : reason}, host_route);
}

static bool would_register(const call_facts *f, const comm_state *s)
{
    if (f->size == 1 || f->many_hosts || test_backend_is("staged"))
        return false;
    return test_backend_is("direct") || (!f->call->host_op && !s->many_gpus);
}

/* Whether the call needs agreement even on a cold communicator. */
static bool always_agrees(const call_facts *f)
{
    const test_call *call = f->call;
    return test_backend_is("direct") || test_backend_is("nccl") || call->half_floats ||
           (call->form == FORM_BLOCKING && !call->local_sizes && f->any.bytes >= LARGE_BYTES);
}

static void become_warm(comm_state *s)
{
    s->warm = s->device_seen = true;
    s->host_only_until = s->cooled_at = 0;
}

static void vote(const call_facts *f, prediction *p)
{
    comm_state *s = &p->after;
    p->registers = would_register(f, s);
    const route agreed = f->any.device ? choose(f, f->many_gpus, p->registers) : host_route;
    set_routes(p, agreed, agreed);
    s->gpus = with_all_ranks(s->gpus, f);
    if (f->any.device)
        s->many_gpus = f->many_gpus;
    if (f->call->form == FORM_PERSISTENT) {
        p->registers |= same(agreed.backend, "direct") && would_register(f, s); /* in MPI_Start */
    } else if (f->any.device && (!f->many_hosts || f->any.bytes >= LARGE_BYTES)) {
        become_warm(s);
        s->useless_votes = 0;
    } else if (s->warm && ++s->useless_votes == COOLING_VOTES) {
        s->warm = s->device_seen = false;
        s->host_only_until = s->cooled_at = s->calls;
        s->useless_votes = 0;
    }
}

/* A nonblocking call takes the route that its first rank proposes, from the GPUs known to it. */
static void decide(const call_facts *f, const rank_facts *first, known_gpus gpus, prediction *p)
{
    const bool many_gpus = gpus.count > 1, host_op = f->call->host_op;
    route proposal = {"staged", "host-peer"};
    if (!first->device && test_backend_is("direct") && !host_op && !many_gpus)
        proposal = (route){"direct", "setting"}; /* another rank may hold device memory */
    else if (first->device && !many_gpus && !gpus.from_all_ranks && !test_backend_is("direct") &&
             !f->call->half_floats)
        proposal = (route){"staged", "cold"};
    else if (first->device)
        proposal = choose(f, many_gpus, false);
    if (same(proposal.backend, "direct")) {
        set_routes(p, proposal, proposal);
        p->registers = would_register(f, &p->after);
    } else {
        without_agreement(p, host_op ? "host-op" : proposal.reason);
    }
    p->after.gpus = with_all_ranks(p->after.gpus, f);
}

/* On one host. A host rank that is first to reach host_only_until moves it on; a rank with device
 * memory stops it from moving. */
static void count_call(const call_facts *f, const rank_facts *first, comm_state *s)
{
    const int call = s->calls++, cold_calls = call - s->cooled_at;
    if (!first->device && !s->device_seen && call >= s->host_only_until) {
        const int epoch = 1 + cold_calls / 4 < EPOCH ? 1 + cold_calls / 4 : EPOCH;
        const bool long_epoch = cold_calls >= LONG_EPOCH_AFTER && !first->has_gpu;
        s->host_only_until = call + (long_epoch ? LONG_EPOCH : epoch);
    }
    s->device_seen |= f->any.device;
    if (call >= s->host_only_until)
        become_warm(s);
}

/* Calls 1, 2, 4 and so on vote, and then one in each period. */
static bool probes(comm_state *s)
{
    const int nth = ++s->probes;
    return (nth & (nth - 1)) == 0 || nth % PROBE_PERIOD == 0;
}

static void across_hosts(const call_facts *f, prediction *p)
{
    const test_call *call = f->call;
    if (call->form != FORM_BLOCKING)
        without_agreement(p, "not-blocking");
    else if (always_agrees(f) ||
             (call->local_sizes && (p->after.warm || (call->all_to_all && probes(&p->after)))))
        vote(f, p);
    else
        without_agreement(p, call->local_sizes ? "cold" : "small");
}

static bool may_be_first(const call_facts *f, const rank_facts *rank)
{
    return rank->first || !f->any.first;
}

/* The rank that moves host_only_until need not be the one that decides a nonblocking call. By then
 * the deciding rank knows its own GPU, and may know those of the ranks just behind it. */
static void on_one_host(const call_facts *f, const rank_facts *first, prediction p,
                        void (*each)(const prediction *, void *), void *argument)
{
    count_call(f, first, &p.after);
    if (!p.after.warm && !always_agrees(f)) {
        without_agreement(&p, "cold");
        each(&p, argument);
        return;
    }
    if (f->call->form == FORM_BLOCKING) {
        vote(f, &p);
        each(&p, argument);
        return;
    }
    for (const rank_facts *rank = f->ranks; rank < f->ranks + f->size; rank++) {
        known_gpus views[] = {p.after.gpus, with_all_ranks(p.after.gpus, f)};
        add_gpu(&views[0], rank);
        for (int view = 0; may_be_first(f, rank) && view < (rank->first ? 1 : 2); view++) {
            prediction decided = p;
            decide(f, rank, views[view], &decided);
            each(&decided, argument);
        }
    }
}

void model_predict(const call_facts *f, const comm_state *before,
                   void (*each)(const prediction *, void *), void *argument)
{
    prediction p = {.after = *before};
    if (f->call->form != FORM_BLOCKING && is_set_to("GPMPI_NCCL_NONBLOCKING", "1"))
        test_abort("the model does not cover GPMPI_NCCL_NONBLOCKING=1: use expect_route");
    if (f->size == 1) {
        set_routes(&p, choose(f, false, false), host_route);
    } else if (f->many_hosts) {
        across_hosts(f, &p);
    } else if (f->call->form == FORM_PERSISTENT) {
        vote(f, &p);
    } else {
        for (const rank_facts *rank = f->ranks; rank < f->ranks + f->size; rank++)
            if (may_be_first(f, rank))
                on_one_host(f, rank, p, each, argument);
        return;
    }
    each(&p, argument);
}
