#include "routing_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SMALL_BYTES (32 * KIB)  /* below this, one GPU stages what it has not mapped */
#define LARGE_BYTES (256 * KIB) /* from this, a blocking call votes, and several hosts use NCCL */
#define RING_BYTES (8 * MIB)    /* from this, the GPUs of a host use NCCL for rings and trees */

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

/* What the ranks know when they choose a route. */
typedef struct knowledge {
    const rank_facts *buffers; /* all ranks' after a vote; otherwise one rank's own */
    bool voted, many_gpus;
    bool registers;
    const char *link_fault;
} knowledge;

static const route host_route = {"host", "host-memory"};

static bool same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void add_gpu(known_gpus *gpus, const rank_facts *rank)
{
    if (!rank->device)
        return;
    if (gpus->count == 0)
        *gpus = (known_gpus){1, rank->gpu, gpus->from_all_ranks};
    else if (!test_same_gpu(&gpus->first, &rank->gpu))
        gpus->count = 2;
}

static known_gpus with_all_ranks(known_gpus gpus, const call_facts *f)
{
    for (int rank = 0; rank < f->size; rank++)
        add_gpu(&gpus, &f->ranks[rank]);
    gpus.from_all_ranks = true;
    return gpus;
}

call_facts model_facts(const test_call *call, const rank_facts *ranks, int size,
                       test_placement where)
{
    call_facts f = {call, ranks, size, .where = where, .many_hosts = where.hosts > 1};
    for (const rank_facts *rank = ranks; rank < ranks + size; rank++) {
        f.any.bytes = rank->bytes > f.any.bytes ? rank->bytes : f.any.bytes;
        f.any.device |= rank->device;
        f.any.host |= rank->host;
        f.any.unmappable |= rank->unmappable;
        f.any.new_buffer |= rank->new_buffer;
        f.any.gaps |= rank->gaps;
        f.any.not_for_library |= rank->not_for_library;
        f.any.mps |= rank->mps;
        f.any.first |= rank->first;
        f.rank_without_gpu |= !rank->has_gpu;
        for (const rank_facts *peer = ranks; peer < ranks + size && !f.link_fault; peer++)
            if (rank->device && peer->device && !f.many_hosts)
                f.link_fault = test_link_fault(&rank->gpu, &peer->gpu);
    }
    f.many_gpus = with_all_ranks((known_gpus){0}, &f).count > 1;
    return f;
}

bool model_same_state(const comm_state *a, const comm_state *b)
{
    return a->calls == b->calls && a->host_only_until == b->host_only_until &&
           a->cooled_at == b->cooled_at && a->device_seen == b->device_seen && a->warm == b->warm &&
           a->useless_votes == b->useless_votes && a->probes == b->probes &&
           a->voted_between_gpus == b->voted_between_gpus &&
           same(a->fault_in_votes, b->fault_in_votes) && same(a->fault_seen, b->fault_seen) &&
           a->gpus.count == b->gpus.count && a->gpus.from_all_ranks == b->gpus.from_all_ranks &&
           test_same_gpu(&a->gpus.first, &b->gpus.first);
}

/* ---- What rules a backend out. Each returns the reason, or NULL. ---- */

static bool reduces(const test_call *call)
{
    return call->pattern <= PATTERN_SCAN;
}

static const char *native_obstacle(const call_facts *f, const knowledge *k)
{
    const test_call *call = f->call;
    if (test_library() == LIBRARY_HOST_ONLY)
        return "mpi-not-cuda-aware";
    if (test_library() == LIBRARY_LIES)
        return "trial-failed";
    if (call->host_op)
        return "host-op";
    const bool plain_reduction = call->pattern == PATTERN_REDUCE && call->form == FORM_BLOCKING &&
                                 call->comm != MPI_COMM_NULL && !call->gpu_op && !call->half_floats;
    if (k->buffers->not_for_library || k->buffers->gaps || (reduces(call) && !plain_reduction) ||
        (call->pattern == PATTERN_ALL_TO_ALL && call->in_place))
        return "mpi-limit";
    if (test_library() != LIBRARY_UCC)
        return NULL;
    return !k->voted || k->buffers->host ? "ucc" : k->buffers->unmappable ? "mpi-limit" : NULL;
}

static const char *obstacle(const call_facts *f, const knowledge *k, const char *backend)
{
    if (same(backend, "staged"))
        return NULL;
    if (same(backend, "native"))
        return native_obstacle(f, k);
    if (f->call->host_op)
        return "host-op";
    if (same(backend, "direct"))
        return f->many_hosts ? "many-hosts" : k->many_gpus ? k->link_fault : NULL;
    if ((!k->many_gpus && !f->many_hosts) || test_poses_gpu())
        return "one-gpu";
    if (f->call->form != FORM_BLOCKING)
        return "not-blocking";
    return f->rank_without_gpu ? "no-gpu" : NULL;
}

/* NCCL over TCP is no default if the MPI library can take the buffers. NCCL's trial shows that. */
static const char *obstacle_to_default(const call_facts *f, const knowledge *k, const char *backend)
{
    const char *reason = obstacle(f, k, backend);
    if (reason || !same(backend, "nccl") || !f->many_hosts || !test_nccl_uses_tcp() ||
        native_obstacle(f, k))
        return reason;
    if (test_is_set_to("GPMPI_TRIAL", "off"))
        test_abort("the model does not cover NCCL over TCP under GPMPI_TRIAL=off");
    return "nccl-tcp";
}

/* ---- The backend for a call with device memory ---- */

/* Best first. Here "staged" stands for the MPI library's own call, on whichever memory. */
typedef struct defaults {
    route first;
    const char *second;
} defaults;

static defaults between_gpus(const call_facts *f, bool small)
{
    const bool blocking = f->call->form == FORM_BLOCKING;
    const call_pattern pattern = f->call->pattern;
    if (f->many_hosts)
        return (defaults){small ? (route){"staged", "small"} : (route){"nccl", "many-gpus"}, NULL};
    if (blocking && f->any.bytes >= RING_BYTES && !f->any.host && !f->any.gaps &&
        !test_poses_gpu() &&
        (pattern == PATTERN_REDUCE || pattern == PATTERN_REDUCE_SCATTER ||
         pattern == PATTERN_BROADCAST))
        return (defaults){{"nccl", "many-gpus"}, "direct"};
    return (defaults){{"direct", "many-gpus"}, blocking && !small ? "nccl" : NULL};
}

static defaults by_default(const call_facts *f, const knowledge *k)
{
    const bool may_stage = f->call->form == FORM_BLOCKING && !f->call->gpu_op;
    if (k->many_gpus || f->many_hosts)
        return between_gpus(f, may_stage && f->any.bytes < LARGE_BYTES);
    if (may_stage && f->size > 1 && f->any.bytes < SMALL_BYTES && !f->any.mps) {
        if (f->any.host)
            return (defaults){{"staged", "host-peer"}, NULL};
        if (f->any.unmappable)
            return (defaults){{"staged", "unmappable"}, NULL};
        if (f->any.new_buffer && k->registers)
            return (defaults){{"staged", "new-buffer"}, NULL};
    }
    return (defaults){{"direct", "shared-gpu"}, NULL};
}

/* The obstacle to the first choice becomes the reason for any later one. */
static route choose_backend(const call_facts *f, const knowledge *k)
{
    const char *first = NULL;
    if (!test_backend_is("auto")) {
        const char *asked = getenv("GPMPI_BACKEND");
        first = obstacle(f, k, asked);
        if (!first)
            return (route){same(asked, "native") ? "staged" : asked, "setting"};
    }
    if (f->call->host_op)
        return (route){"staged", "host-op"};
    const defaults usual = by_default(f, k);
    const char *second = obstacle_to_default(f, k, usual.first.backend);
    if (!second)
        return (route){usual.first.backend, first ? first : usual.first.reason};
    const bool has_next = usual.second && !obstacle_to_default(f, k, usual.second);
    return (route){has_next ? usual.second : "staged", first ? first : second};
}

/* Whether the MPI library's own call gets the device buffers or host copies. */
static route in_library(const call_facts *f, const knowledge *k, const char *reason)
{
    const char *why_not = native_obstacle(f, k);
    if (test_backend_is("staged"))
        return (route){"staged", "setting"};
    if (test_backend_is("native"))
        return why_not ? (route){"staged", why_not} : (route){"native", "setting"};
    /* Without UCC, Open MPI reduces device memory more slowly than staging does. */
    const bool reduces_slowly = test_on_open_mpi() && test_library() != LIBRARY_UCC &&
                                reduces(f->call) && f->call->comm != MPI_COMM_NULL;
    if (test_library() == LIBRARY_HOST_ONLY || reduces_slowly)
        return (route){"staged", reason};
    if (same(reason, "small") || same(reason, "not-blocking"))
        reason = why_not ? why_not : "mpi-is-cuda-aware";
    return (route){why_not ? "staged" : "native", reason};
}

static route choose(const call_facts *f, const knowledge *k)
{
    const route chosen = choose_backend(f, k);
    return same(chosen.backend, "staged") ? in_library(f, k, chosen.reason) : chosen;
}

void model_route(const call_facts *f, const prediction *p, const rank_facts *rank,
                 char text[ROUTE_BYTES])
{
    route taken = {p->backend, p->reason};
    if (!p->backend)
        taken = rank->device ? in_library(f, &(knowledge){.buffers = rank}, p->reason) : host_route;
    snprintf(text, ROUTE_BYTES, "%s/%s", taken.backend, taken.reason);
}

/* ---- Whether the ranks agree on a route ---- */

static void agree_on(prediction *p, route agreed)
{
    p->backend = agreed.backend;
    p->reason = agreed.reason;
}

/* Each rank makes the MPI library's own call, and staging is its private affair. */
static void without_agreement(prediction *p, const char *reason)
{
    agree_on(p, (route){NULL, reason});
}

static bool would_register(const call_facts *f, const comm_state *s)
{
    if (f->size == 1 || f->many_hosts || test_backend_is("staged"))
        return false;
    return test_backend_is("direct") || (!f->call->host_op && !s->fault_seen);
}

/* Whether no rank may make the MPI library's call without knowing what the others hold. */
static bool needs_all_votes(const call_facts *f)
{
    return test_backend_is("direct") || test_backend_is("nccl") || f->call->half_floats ||
           (test_backend_is("native") && test_library() == LIBRARY_UCC);
}

/* Whether the call needs agreement even on a cold communicator. */
static bool always_agrees(const call_facts *f)
{
    const test_call *call = f->call;
    return needs_all_votes(f) ||
           (call->form == FORM_BLOCKING && !call->local_sizes && f->any.bytes >= LARGE_BYTES);
}

static void become_warm(comm_state *s)
{
    s->warm = s->device_seen = true;
    s->host_only_until = s->cooled_at = 0;
}

/* A vote between GPUs tries `direct` before it takes it, on the GPUs of all ranks, even of those
 * that have host buffers in this call. Without that trial, only the call itself finds a bad link,
 * and a persistent one does so too late to take another route. */
static void try_links(const call_facts *f, const knowledge *k, comm_state *s)
{
    const bool has_trial = !f->rank_without_gpu && !test_is_set_to("GPMPI_TRIAL", "off");
    const char *fault = has_trial ? f->where.link_fault : f->link_fault;
    if (!fault || !same(choose_backend(f, k).backend, "direct"))
        return;
    s->fault_seen = fault;
    if (has_trial || f->call->form == FORM_BLOCKING)
        s->fault_in_votes = fault;
}

static void vote(const call_facts *f, prediction *p)
{
    comm_state *s = &p->after;
    p->registers = would_register(f, s);
    knowledge k = {&f->any, true, f->many_gpus, p->registers, s->fault_in_votes};
    if (f->many_gpus && !f->many_hosts) {
        if (!s->voted_between_gpus) /* what nonblocking calls found before is tried again */
            s->fault_seen = NULL;
        s->voted_between_gpus = true;
        try_links(f, &k, s);
        k.link_fault = s->fault_in_votes;
    }
    agree_on(p, f->any.device ? choose(f, &k) : host_route);
    s->gpus = with_all_ranks(s->gpus, f);
    if (f->call->form == FORM_PERSISTENT)
        return;
    const bool needless = same(p->backend, "native") && test_library() != LIBRARY_UCC;
    if (f->any.device && (!f->many_hosts || (f->any.bytes >= LARGE_BYTES && !needless))) {
        become_warm(s);
        s->useless_votes = 0;
    } else if (s->warm && ++s->useless_votes == COOLING_VOTES) {
        s->warm = s->device_seen = false;
        s->host_only_until = s->cooled_at = s->calls;
        s->useless_votes = 0;
    }
}

/* Whether some rank with host buffers leaves a call without voting. */
static bool is_skipped(const call_facts *f)
{
    const test_call *call = f->call;
    if (!call->leaves_early || call->gpu_op || needs_all_votes(f))
        return false;
    for (const rank_facts *rank = f->ranks; rank < f->ranks + f->size; rank++)
        if (!rank->device && (rank->host || !call->local_sizes) &&
            (call->local_sizes ? rank->bytes : f->any.bytes) <= 8 * MIB)
            return true;
    return false;
}

static void skip_vote(const call_facts *f, prediction *p)
{
    without_agreement(p, f->call->host_op ? "host-op" : "host-peer");
    p->registers = would_register(f, &p->after);
    p->after.gpus = with_all_ranks(p->after.gpus, f);
}

/* A nonblocking call takes the route that its first rank proposes, from the GPUs known to it. One
 * that then finds a bad link goes through host memory, but is still `direct`. */
static void decide(const call_facts *f, const rank_facts *first, known_gpus gpus, prediction *p)
{
    const knowledge k = {first, .many_gpus = gpus.count > 1, .link_fault = p->after.fault_seen};
    route proposal = {"staged", "host-peer"};
    if (!first->device && test_backend_is("direct") && !obstacle(f, &k, "direct"))
        proposal = (route){"direct", "setting"}; /* another rank may hold device memory */
    else if (first->device && !k.many_gpus && !gpus.from_all_ranks && !test_backend_is("direct") &&
             !f->call->half_floats)
        proposal = (route){"staged", "cold"};
    else if (first->device)
        proposal = choose_backend(f, &k);
    if (same(proposal.backend, "direct")) {
        agree_on(p, proposal);
        p->registers = would_register(f, &p->after);
        p->after.fault_seen = f->link_fault ? f->link_fault : p->after.fault_seen;
    } else {
        without_agreement(p, f->call->host_op ? "host-op" : proposal.reason);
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
             (call->local_sizes &&
              (p->after.warm || (call->pattern == PATTERN_ALL_TO_ALL && probes(&p->after)))))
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
        (is_skipped(f) ? skip_vote : vote)(f, &p);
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
    if (f->call->form != FORM_BLOCKING && test_is_set_to("GPMPI_NCCL_NONBLOCKING", "1"))
        test_abort("the model does not cover GPMPI_NCCL_NONBLOCKING=1: use expect_route");
    if (f->size == 1) {
        const knowledge k = {&f->any, .voted = f->call->form != FORM_NONBLOCKING};
        agree_on(&p, f->any.device ? choose(f, &k) : host_route);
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
