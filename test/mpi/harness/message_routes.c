/* States, apart from gpmpi's own code, which route each end of a message must report. A job
 * describes its machine and rules by these options:
 *   --rule-below=N  a rule stages the messages of fewer bytes
 *   --map-fails     no rank can open an IPC handle; with =some, only some ranks cannot
 *   --full-gpu      gpmpi can allocate nothing on the GPU */
#include "message_routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GPU_COPY_BYTES (64 * KIB) /* from this, a CUDA-aware library may get a copy on the GPU */

typedef struct place {
    bool lacks_gpu;
    char host[32];
    test_gpu gpu;
} place;

static place places[MAX_RANKS];

void learn_places(void)
{
    const char *host = getenv("NCCL_HOSTID");
    place mine = {.lacks_gpu = !test_has_gpu(), .gpu = test_own_gpu()};
    if (test_size > MAX_RANKS)
        test_abort("these tests take at most %d ranks", MAX_RANKS);
    snprintf(mine.host, sizeof mine.host, "%s", host ? host : "");
    test_allgather(MPI_COMM_WORLD, &mine, places, sizeof mine);
}

bool rank_has_gpu(int rank)
{
    return !places[rank].lacks_gpu;
}

void routes_add(route_list *list, const char *routes)
{
    const size_t used = strlen(list->text);
    const int length = snprintf(list->text + used, sizeof list->text - used, "%s%s",
                                used && *routes ? "|" : "", routes);
    if ((size_t)length >= sizeof list->text - used)
        test_abort("too many routes: %s", list->text);
}

/* ---- Direct messages: both ends report the same route ---- */

static bool is_unmappable(mem_kind kind)
{
    return mem_is_device(kind) && !mem_is_mappable(kind);
}

static bool on_one_gpu(message_facts message)
{
    if (test_poses_gpu())
        return message.from == message.to;
    return test_same_gpu(&places[message.from].gpu, &places[message.to].gpu);
}

static void add_route(route_list *list, const char *backend, const char *reason)
{
    char route[64];
    snprintf(route, sizeof route, "%s/%s", backend, reason);
    if (!route_is(route, list->text))
        routes_add(list, route);
}

/* The routes of two ranks that cannot map each other's cudaMalloc memory; none if they can. */
static route_list obstacle_between(message_facts message)
{
    const char *map_fails = test_option("map-fails", NULL);
    const char *fault = test_link_fault(&places[message.to].gpu, &places[message.from].gpu);
    /* The option says that IPC handles fail, and these kinds need none. */
    const bool by_descriptor = (mem_is_mappable(message.source) && message.source != MEM_DEVICE) ||
                               (mem_is_mappable(message.target) && message.target != MEM_DEVICE);
    route_list list = {""};
    if (fault)
        add_route(&list, "direct", fault);
    else if (map_fails && message.from != message.to)
        routes_add(&list, *map_fails || by_descriptor ? "direct/map-failed|direct/shared-gpu"
                                                      : "direct/map-failed");
    return list;
}

static const char *route_of_one_copy(message_facts message)
{
    if (test_backend_is("direct"))
        return "direct/setting";
    return on_one_gpu(message) ? "direct/shared-gpu" : "direct/many-gpus";
}

static route_list direct_routes(message_facts message)
{
    const route_list obstacle = obstacle_between(message);
    const bool to_self = message.from == message.to;
    const certainty is_new = test_backend_is("direct") ? NEVER : message.is_new;
    const bool needs_no_copy = mem_is_mappable(message.source) && is_new != SURELY;
    route_list list = {""};
    if (test_option("full-gpu", NULL))
        return (route_list){"direct|staged/no-resources"};
    if (!mem_is_device(message.target) || message.target_is_unknown)
        routes_add(&list, "direct/host-peer");
    if (*obstacle.text)
        routes_add(&list, obstacle.text);
    else if (mem_is_device(message.target) && message.buffered != SURELY &&
             (needs_no_copy || to_self))
        routes_add(&list, route_of_one_copy(message));
    if (mem_is_mappable(message.source) && is_new != NEVER)
        routes_add(&list, "direct/new-buffer");
    if (is_unmappable(message.source) || is_unmappable(message.target))
        routes_add(&list, "direct/unmappable");
    if (message.buffered != NEVER)
        routes_add(&list, "direct/buffered");
    return list;
}

bool route_is_buffered(const char *route)
{
    return route_is(route, "direct/buffered");
}

/* ---- Messages that the MPI library carries: each end has its own route ---- */

typedef struct end_facts {
    mem_kind kind;
    buffer_use use;
    size_t bytes; /* of the buffer */
    bool receives;
    bool other_host;
} end_facts;

/* Why the library must not get this end's buffer, or NULL. */
static const char *native_obstacle(const end_facts *end)
{
    if (test_library() == LIBRARY_HOST_ONLY)
        return "mpi-not-cuda-aware";
    if (test_library() == LIBRARY_LIES)
        return "trial-failed";
    return end->use.gaps || !test_library_may_get(end->kind) ? "mpi-limit" : NULL;
}

/* Adds the routes of an end that is not `direct` for `reason`.
 *
 * Where the peer is surely on another host, gpmpi leaves the call to the library, and can give it a
 * copy on the GPU. Otherwise gpmpi may have to complete the call itself, and then any copy is in
 * host memory. A buffer that is still in use when its receive starts needs a copy too. */
static void add_library_routes(route_list *list, const end_facts *end, const char *reason)
{
    const char *obstacle = native_obstacle(end);
    const bool asked = test_backend_is("native");
    if (test_library() < LIBRARY_AWARE) {
        add_route(list, "staged", asked || test_library() == LIBRARY_LIES ? obstacle : reason);
        return;
    }
    const bool surely_left = end->other_host && !end->use.may_involve_own_host;
    const bool gpu_copy = end->bytes >= GPU_COPY_BYTES && !end->use.persistent;
    if (obstacle) {
        if (gpu_copy)
            add_route(list, "native", "gpu-copy");
        if (!gpu_copy || !surely_left)
            add_route(list, "staged", obstacle);
        return;
    }
    add_route(list, "native", asked ? "setting" : "mpi-is-cuda-aware");
    if (end->use.replaces)
        add_route(list, "staged", "mpi-limit");
    if (end->receives &&
        (end->use.may_be_busy || (!surely_left && (end->use.persistent || end->use.replaces))))
        add_route(list, "staged", reason);
    if (gpu_copy && (end->receives ? end->use.may_be_busy : end->use.replaces))
        add_route(list, "native", "gpu-copy");
}

/* ---- Each end ---- */

static end_facts end_of(message_facts message, bool receives)
{
    const buffer_use use = receives ? message.receive : message.send;
    return (end_facts){.kind = receives ? message.target : message.source,
                       .use = use,
                       .bytes = use.capacity ? use.capacity : message.bytes,
                       .receives = receives,
                       .other_host =
                           strcmp(places[message.from].host, places[message.to].host) != 0};
}

/* The reasons against `direct` that both ends know. If several hold, gpmpi may report any. */
static route_list shared_library_routes(message_facts message, const end_facts *end)
{
    route_list list = {""};
    if (test_backend_is("staged"))
        return (route_list){"staged/setting"};
    if (end->other_host)
        add_library_routes(&list, end, "point-to-point");
    if (message.intercomm)
        add_library_routes(&list, end, "intercomm");
    return list;
}

static bool rule_stages(message_facts message)
{
    return message.bytes < test_number("rule-below", 0);
}

/* Whether the sender leaves the message to the library although `direct` could take it. */
static bool sender_takes_native(message_facts message)
{
    const end_facts end = end_of(message, false);
    return test_backend_is("native") && !native_obstacle(&end) && !end.use.replaces;
}

route_list sender_routes(message_facts message)
{
    const end_facts end = end_of(message, false);
    route_list list = shared_library_routes(message, &end);
    if (!mem_is_device(message.source))
        return (route_list){""};
    if (rule_stages(message))
        routes_add(&list, "staged/rule");
    if (*list.text)
        return list;
    if (sender_takes_native(message))
        return (route_list){"native/setting"};
    if (message.cold != NEVER)
        add_library_routes(&list, &end, "cold");
    if (message.cold != NEVER || !rank_has_gpu(message.to))
        add_library_routes(&list, &end, "no-gpu");
    if (message.cold == PERHAPS)
        routes_add(&list, "direct");
    return *list.text ? list : direct_routes(message);
}

/* A receiver cannot always tell a staged message from one that a host buffer sent. */
route_list receiver_routes(message_facts message)
{
    const end_facts end = end_of(message, true);
    route_list list = shared_library_routes(message, &end);
    if (!mem_is_device(message.target))
        return (route_list){""};
    if (rule_stages(message))
        routes_add(&list, "staged/rule");
    if (end.other_host)
        return list;
    if (rule_stages(message) || !mem_is_device(message.source) || message.cold != NEVER ||
        sender_takes_native(message))
        add_library_routes(&list, &end, "host-peer");
    if (message.cold != NEVER)
        add_library_routes(&list, &end, "cold");
    if (message.cold == PERHAPS && mem_is_device(message.source))
        routes_add(&list, "direct");
    return *list.text ? list : direct_routes(message);
}

/* ---- Checks ---- */

bool routes_are_checked(void)
{
    return !test_plain && !test_option("any-route", NULL);
}

void expect_route_among(const char *route, const char *allowed)
{
    if (routes_are_checked() && *allowed && !route_is(route, allowed))
        test_fail("the route was %s, not %s", route, allowed);
}

const char *route_of_request(const char *posted, const char *completed, const char *allowed)
{
    return route_is(posted, "native") && route_is(posted, allowed) ? posted : completed;
}

void expect_sent(message_facts message)
{
    expect_route_among(test_route(), sender_routes(message).text);
}

void expect_received(message_facts message)
{
    const route_list allowed = receiver_routes(message);
    expect_route_among(route_of_request(message.posted, test_route(), allowed.text), allowed.text);
}

message_facts facts_to_next(mem_kind source, mem_kind target, size_t bytes, certainty is_new)
{
    return (message_facts){.from = test_rank,
                           .to = (test_rank + 1) % test_size,
                           .source = source,
                           .target = target,
                           .bytes = bytes,
                           .buffered = PERHAPS,
                           .is_new = is_new};
}

call_counts counts_now(void)
{
    return (call_counts){
        test_call_count(GPMPI_BACKEND_DIRECT),
        test_call_count(GPMPI_BACKEND_STAGED) +
            (test_library() >= LIBRARY_AWARE ? test_call_count(GPMPI_BACKEND_NATIVE) : 0)};
}

void expect_counted(call_counts before, uint64_t direct, uint64_t staged)
{
    const call_counts now = counts_now();
    if (routes_are_checked() &&
        (now.direct - before.direct != direct || now.staged - before.staged != staged))
        test_fail("%ld calls were direct and %ld staged, not %ld and %ld",
                  (long)(now.direct - before.direct), (long)(now.staged - before.staged),
                  (long)direct, (long)staged);
}
