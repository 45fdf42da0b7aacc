/* The routing rules, stated a second time and apart from the library, as what a test may expect.
 * Where a rule leaves the library a choice (a measured threshold, the call at which a communicator
 * warms, which rank came first), every answer that it permits is allowed. */
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALWAYS_STAGED (32 * KIB)
#define ALWAYS_VOTES (256 * KIB)
#define ALWAYS_DIRECT (4 * MIB)
enum {
    EPOCH = 16,
    ROUTE_BYTES = 40,
    ALLOWED_BYTES = 256
};

typedef struct place {
    char host[64];
    CUuuid gpu;
    bool has_gpu;
} place;

/* What one rank brought to a call; merged, what any rank did. */
typedef struct share {
    size_t bytes;
    bool device, host, unmappable;
    bool unused, unvoted; /* an allocation that is surely new to gpmpi; one that may be */
    bool no_device, idle_buffer;
    CUuuid gpu;        /* of the device memory */
    bool several_gpus; /* merged only */
    char route[ROUTE_BYTES];
} share;

/* A communicator's past, kept as an attribute. */
typedef struct past {
    int calls;
    int since_device; /* calls since device memory showed, or 0 */
    int host_streak;
} past;

typedef struct facts {
    const test_call *call;
    share mine, any;
    test_placement where;
    int ranks;
    bool warm;
} facts;

static place *places; /* by rank in MPI_COMM_WORLD */
static int past_key;

static int free_past(MPI_Comm comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)state;
    free(value);
    return MPI_SUCCESS;
}

void test_learn_placement(void)
{
    const char *host = getenv("NCCL_HOSTID"), *ordinal = getenv("TEST_DEVICE");
    place mine = {.has_gpu = !ordinal || strcmp(ordinal, "none") != 0};
    snprintf(mine.host, sizeof mine.host, "%s", host ? host : "");
    if (test_has_gpu()) {
        CUdevice device;
        CU(cuCtxGetDevice(&device));
        CU(cuDeviceGetUuid(&mine.gpu, device));
    }
    places = test_alloc((size_t)test_size * sizeof *places);
    test_allgather(MPI_COMM_WORLD, &mine, places, sizeof mine);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_past, &past_key, NULL);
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
            new_gpu &= !q->has_gpu || memcmp(&p->gpu, &q->gpu, sizeof p->gpu) != 0;
        }
        where.hosts += new_host;
        where.gpus += new_gpu;
        where.rank_without_gpu |= !p->has_gpu;
    }
    free(members);
    return where;
}

static void add_buffer(share *s, const test_buffer *buffer, size_t bytes)
{
    if (!buffer || bytes == 0)
        return;
    bool device = mem_is_device(buffer->kind);
    s->bytes = bytes > s->bytes ? bytes : s->bytes;
    s->device |= device;
    s->host |= !device;
    s->unmappable |= device && buffer->kind != MEM_DEVICE;
    s->unused |= buffer->kind == MEM_DEVICE && buffer->history == MEM_UNUSED;
    s->unvoted |= buffer->kind == MEM_DEVICE && buffer->history != MEM_VOTED;
}

static void merge(share *any, const share *s)
{
    any->bytes = s->bytes > any->bytes ? s->bytes : any->bytes;
    if (s->device) {
        any->several_gpus |= any->device && memcmp(&any->gpu, &s->gpu, sizeof s->gpu) != 0;
        any->gpu = s->gpu;
    }
    any->device |= s->device;
    any->host |= s->host;
    any->unmappable |= s->unmappable;
    any->unused |= s->unused;
    any->unvoted |= s->unvoted;
    any->idle_buffer |= s->idle_buffer;
    any->no_device |= s->no_device;
}

/* Records the call, and says whether the communicator was sure to be warm for it. */
static bool advance_past(MPI_Comm comm, const facts *f)
{
    past *p;
    int found;
    MPI_Comm_get_attr(comm, past_key, &p, &found);
    if (!found) {
        p = test_alloc(sizeof *p);
        MPI_Comm_set_attr(comm, past_key, p);
    }
    bool blocking = f->call->form == FORM_BLOCKING;
    if (p->calls++ == 0 && !f->any.no_device && blocking)
        p->since_device = EPOCH + 1;
    bool warm = p->since_device > EPOCH;
    p->host_streak = f->any.device ? 0 : p->host_streak + 1;
    if (p->host_streak >= EPOCH)
        p->since_device = 0;
    else if (p->since_device || f->any.device)
        p->since_device++;
    return warm && f->where.hosts == 1;
}

static bool surely_votes(const facts *f)
{
    if (f->call->form != FORM_BLOCKING || test_backend_is("staged"))
        return false;
    return f->warm || !test_backend_is("auto") ||
           (f->any.bytes >= ALWAYS_VOTES && !f->call->local_sizes);
}

bool test_direct_is_forced(test_placement where, call_form form)
{
    const char *peers = getenv("EMU_PEER_ACCESS");
    bool spans = form == FORM_BLOCKING && (!peers || strcmp(peers, "0") != 0);
    return test_backend_is("direct") && where.hosts == 1 && (where.gpus == 1 || spans);
}

static bool direct_is_forced(const facts *f)
{
    return test_direct_is_forced(f->where, f->call->form);
}

static const char *on_one_gpu(const facts *f)
{
    const share *any = &f->any;
    if (test_backend_is("nccl"))
        return "direct/one-gpu|staged";
    if (f->ranks == 1 || f->call->gpu_op || any->bytes >= ALWAYS_DIRECT)
        return "direct/shared-gpu";
    if (any->host)
        return "direct/shared-gpu|staged/host-peer";
    if (any->unmappable)
        return "direct/shared-gpu|staged/unmappable";
    /* Under MPS, which a real GPU may have, mapping always pays. */
    if (any->unused && any->bytes < ALWAYS_STAGED && test_on_stand_in() && !getenv("EMU_MPS"))
        return "staged/new-buffer";
    return any->unvoted ? "direct/shared-gpu|staged/new-buffer" : "direct/shared-gpu";
}

static const char *across_gpus(const facts *f)
{
    bool large = f->any.bytes >= ALWAYS_VOTES || f->call->gpu_op;
    if (test_backend_is("nccl"))
        return "nccl/setting";
    if (test_backend_is("direct") && f->where.hosts == 1)
        return large ? "nccl/no-peer-access" : "staged/no-peer-access";
    if (test_backend_is("direct"))
        return large ? "nccl/many-hosts" : "staged/many-hosts";
    return large ? "nccl/many-gpus" : "staged/small";
}

/* What every rank says once they have voted on a call with device memory in it. */
static const char *after_vote(const facts *f)
{
    bool one_gpu = f->where.hosts == 1 && f->where.gpus == 1;
    if (f->call->host_op)
        return "staged/host-op";
    if (direct_is_forced(f))
        return "direct/setting";
    if (f->where.rank_without_gpu && !one_gpu)
        return f->any.bytes >= ALWAYS_VOTES && test_backend_is("auto") ? "staged/no-gpu" : "staged";
    return one_gpu ? on_one_gpu(f) : across_gpus(f);
}

static const char *without_waiting(const facts *f)
{
    const char *promise = getenv("GPMPI_NCCL_NONBLOCKING");
    const char *library = f->mine.device ? "staged" : "staged|host";
    if (f->call->host_op)
        return library;
    if (f->where.hosts > 1 || f->where.gpus > 1) {
        if (promise && strcmp(promise, "1") == 0)
            return "nccl|staged|host";
        return library;
    }
    if (direct_is_forced(f))
        return "direct/setting";
    if (f->warm && !f->any.no_device && f->call->form == FORM_NONBLOCKING)
        return "direct";
    return f->mine.device ? "direct|staged" : "direct|staged|host";
}

static void allowed_routes(const facts *f, char allowed[ALLOWED_BYTES])
{
    const char *routes, *unvoted = "";
    if (!f->any.device && f->call->form == FORM_NONBLOCKING && direct_is_forced(f))
        routes = "direct/setting|host"; /* no rank can know that the others hold host memory */
    else if (!f->any.device)
        routes = f->any.bytes ? "host/host-memory" : "host";
    else if (test_backend_is("staged"))
        routes = f->mine.device ? "staged" : "staged|host";
    else if (f->call->form != FORM_BLOCKING)
        routes = without_waiting(f);
    else {
        routes = after_vote(f);
        if (!surely_votes(f))
            unvoted = !f->mine.device      ? "|host"
                      : f->where.hosts > 1 ? "|staged/cold|staged/small|staged/many-hosts"
                                           : "|staged/cold";
    }
    /* A GPU that holds none of the call's bytes need not count. */
    bool may_be_one_gpu = f->where.hosts == 1 && f->where.gpus > 1 && f->any.device &&
                          !f->any.several_gpus && !test_backend_is("staged");
    snprintf(allowed, ALLOWED_BYTES, "%s%s%s", routes, unvoted,
             may_be_one_gpu ? "|direct|staged" : "");
}

static bool ranks_agree(const facts *f, const share *all)
{
    for (int rank = 0; rank < f->ranks; rank++) {
        bool binding = surely_votes(f) || route_is(all[rank].route, "direct|nccl");
        if (binding && f->any.device && strcmp(all[rank].route, f->mine.route) != 0) {
            test_fail("the route was %s, but %s on rank %d of the communicator", f->mine.route,
                      all[rank].route, rank);
            return false;
        }
    }
    return true;
}

static void remember(test_buffer *buffer, size_t bytes, bool voted)
{
    if (buffer && buffer->history != MEM_VOTED)
        buffer->history = voted && bytes ? MEM_VOTED : MEM_USED;
}

bool expect_routed(const test_call *call)
{
    if (test_plain)
        return true;
    bool local = call->comm == MPI_COMM_NULL;
    MPI_Comm comm = local ? MPI_COMM_SELF : call->comm;
    facts f = {.call = call, .where = test_placement_of(comm)};
    add_buffer(&f.mine, call->send, call->send_bytes);
    add_buffer(&f.mine, call->recv, call->recv_bytes);
    f.mine.idle_buffer = call->idle_buffer;
    f.mine.gpu = places[test_rank].gpu;
    f.mine.no_device = !f.mine.device;
    snprintf(f.mine.route, sizeof f.mine.route, "%s", test_route());

    MPI_Comm_size(comm, &f.ranks);
    share *all = test_alloc((size_t)f.ranks * sizeof *all);
    test_allgather(comm, &f.mine, all, sizeof f.mine);
    for (int rank = 0; rank < f.ranks; rank++)
        merge(&f.any, &all[rank]);
    f.warm = local || advance_past(comm, &f);

    char allowed[ALLOWED_BYTES];
    allowed_routes(&f, allowed);
    bool right = (f.any.idle_buffer || expect_route(allowed)) && ranks_agree(&f, all);
    bool voted = surely_votes(&f) && f.ranks > 1 && f.where.hosts == 1 && !call->host_op;
    remember(call->send, call->send_bytes, voted);
    remember(call->recv, call->recv_bytes, voted);
    free(all);
    return right;
}
