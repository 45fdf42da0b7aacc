/* States, apart from gpmpi's own code, which route each end of a message must report. A job
 * describes its machine and rules by these options:
 *   --rule-below=N  a rule stages the messages of fewer bytes
 *   --hidden-gpus   no rank can see another rank's GPU
 *   --map-fails     no rank can open an IPC handle; with =some, only some ranks cannot
 *   --full-gpu      gpmpi can allocate nothing on the GPU */
#include "message_routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct place {
    bool lacks_gpu;
    char host[32];
    CUuuid gpu;
} place;

static place places[MAX_RANKS];

void learn_places(void)
{
    const char *host = getenv("NCCL_HOSTID");
    place mine = {.lacks_gpu = !test_has_gpu()};
    if (test_size > MAX_RANKS)
        test_abort("these tests take at most %d ranks", MAX_RANKS);
    snprintf(mine.host, sizeof mine.host, "%s", host ? host : "");
    if (!mine.lacks_gpu) {
        CUdevice device;
        CU(cuCtxGetDevice(&device));
        CU(cuDeviceGetUuid(&mine.gpu, device));
    }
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
    return mem_is_device(kind) && kind != MEM_DEVICE;
}

static bool on_one_gpu(message_facts message)
{
    return memcmp(&places[message.from].gpu, &places[message.to].gpu, sizeof(CUuuid)) == 0;
}

/* Why the two ranks cannot map each other's cudaMalloc memory, or NULL if they can. */
static const char *obstacle_between(message_facts message)
{
    const char *peer_access = getenv("EMU_PEER_ACCESS"),
               *map_fails = test_option("map-fails", NULL);
    if (message.from == message.to)
        return NULL;
    if (test_option("hidden-gpus", NULL))
        return "direct/no-peer-access|direct/map-failed";
    if (!on_one_gpu(message) && peer_access && strcmp(peer_access, "0") == 0)
        return "direct/no-peer-access";
    if (map_fails)
        return *map_fails ? "direct/map-failed|direct/shared-gpu" : "direct/map-failed";
    return NULL;
}

static const char *route_of_one_copy(message_facts message)
{
    if (test_backend_is("direct"))
        return "direct/setting";
    return on_one_gpu(message) ? "direct/shared-gpu" : "direct/many-gpus";
}

static route_list direct_routes(message_facts message)
{
    const char *obstacle = obstacle_between(message);
    const bool to_self = message.from == message.to;
    const certainty is_new = test_backend_is("direct") ? NEVER : message.is_new;
    const bool needs_no_copy = message.source == MEM_DEVICE && is_new != SURELY;
    route_list list = {""};
    if (test_option("full-gpu", NULL))
        return (route_list){"direct|staged/no-resources"};
    if (!mem_is_device(message.target) || message.target_is_unknown)
        routes_add(&list, "direct/host-peer");
    if (obstacle)
        routes_add(&list, obstacle);
    else if (mem_is_device(message.target) && message.buffered != SURELY &&
             (needs_no_copy || to_self))
        routes_add(&list, route_of_one_copy(message));
    if (message.source == MEM_DEVICE && is_new != NEVER)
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

/* ---- Each end ---- */

/* The reasons for staging that both ends know. If several hold, gpmpi may report any of them. */
static route_list shared_staged_routes(message_facts message)
{
    route_list list = {""};
    if (test_backend_is("staged"))
        routes_add(&list, "staged/setting");
    if (strcmp(places[message.from].host, places[message.to].host) != 0)
        routes_add(&list, "staged/point-to-point");
    if (message.intercomm)
        routes_add(&list, "staged/intercomm");
    return list;
}

static bool rule_stages(message_facts message)
{
    return message.bytes < test_number("rule-below", 0);
}

route_list sender_routes(message_facts message)
{
    route_list list = shared_staged_routes(message);
    if (!mem_is_device(message.source))
        return (route_list){""};
    if (rule_stages(message))
        routes_add(&list, "staged/rule");
    if (*list.text)
        return list;
    if (message.cold == SURELY)
        return (route_list){"staged/cold|staged/no-gpu"};
    if (message.cold == PERHAPS)
        return (route_list){"direct|staged/cold|staged/no-gpu"};
    return rank_has_gpu(message.to) ? direct_routes(message) : (route_list){"staged/no-gpu"};
}

/* A receiver cannot always tell a staged message from one that a host buffer sent. */
route_list receiver_routes(message_facts message)
{
    route_list list = shared_staged_routes(message);
    if (!mem_is_device(message.target))
        return (route_list){""};
    if (rule_stages(message))
        routes_add(&list, "staged/rule|staged/host-peer");
    else if (!mem_is_device(message.source))
        routes_add(&list, "staged/host-peer");
    if (message.cold != NEVER)
        routes_add(&list, "staged/cold|staged/host-peer");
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

void expect_sent(message_facts message)
{
    expect_route_among(test_route(), sender_routes(message).text);
}

void expect_received(message_facts message)
{
    expect_route_among(test_route(), receiver_routes(message).text);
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
    return (call_counts){test_call_count(GPMPI_BACKEND_DIRECT),
                         test_call_count(GPMPI_BACKEND_STAGED)};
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
