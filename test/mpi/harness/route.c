/* Asks the loaded gpmpi what it did. */
#include "harness.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A program may have this many racing routes, and this share of all its routes besides. */
enum {
    RACING_ALLOWANCE = 10,
    RACING_PERCENT = 15
};

static atomic_int checked_routes, racing_routes;

/* ISO C has no cast from dlsym's result to a function pointer. */
static void find(const char *name, void *function_pointer)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol)
        test_abort("gpmpi is not loaded (no %s): preload it, or pass --plain", name);
    memcpy(function_pointer, &symbol, sizeof symbol);
}

uint64_t test_call_count(gpmpi_backend backend)
{
    uint64_t (*call_count)(gpmpi_backend);
    if (test_plain)
        return 0;
    find("gpmpi_call_count", &call_count);
    return call_count(backend);
}

void test_release_caches(void)
{
    void (*release_caches)(void);
    if (test_plain)
        return;
    find("gpmpi_release_caches", &release_caches);
    release_caches();
}

const char *test_route(void)
{
    static _Thread_local char route[64];
    int (*last_route)(gpmpi_backend *, const char **);
    const char *(*backend_name)(gpmpi_backend);
    if (test_plain)
        return "none";
    find("gpmpi_last_route", &last_route);
    find("gpmpi_backend_name", &backend_name);

    gpmpi_backend backend;
    const char *reason;
    if (!last_route(&backend, &reason))
        return "none";
    snprintf(route, sizeof route, "%s/%s", backend_name(backend), reason);
    return route;
}

bool route_is(const char *route, const char *allowed)
{
    while (*allowed) {
        size_t length = strcspn(allowed, "|");
        if (strncmp(route, allowed, length) == 0 && (!route[length] || route[length] == '/'))
            return true;
        allowed += length + (allowed[length] == '|');
    }
    return false;
}

void test_count_route(bool racing)
{
    checked_routes++;
    racing_routes += racing;
}

void test_check_racing_share(void)
{
    const int checked = checked_routes, racing = racing_routes;
    if (test_rank == 0 && checked > 0 && !test_plain)
        printf("%d routes checked on rank 0, of which %d depended on a race\n", checked, racing);
    CHECK(racing <= RACING_ALLOWANCE + checked * RACING_PERCENT / 100,
          "%d of %d routes depended on a race, which is too many", racing, checked);
}

bool expect_route(const char *route)
{
    test_count_route(false);
    if (test_plain || strcmp(test_route(), route) == 0)
        return true;
    test_fail("the route was %s, not %s", test_route(), route);
    return false;
}

bool expect_racing_route(const char *one, const char *other)
{
    test_count_route(true);
    if (test_plain || strcmp(test_route(), one) == 0 || strcmp(test_route(), other) == 0)
        return true;
    test_fail("the route was %s, not %s or %s", test_route(), one, other);
    return false;
}

const char *test_one_rank_route(void)
{
    if (test_backend_is("staged"))
        return "staged/setting";
    if (test_backend_is("nccl"))
        return "direct/one-gpu";
    return test_backend_is("direct") ? "direct/setting" : "direct/shared-gpu";
}

const char *test_one_gpu_route(void)
{
    return test_poses_gpu() && test_backend_is("auto") ? "direct/many-gpus" : test_one_rank_route();
}

const char *test_many_gpus_route(void)
{
    if (test_backend_is("staged"))
        return "staged/setting";
    return test_backend_is("nccl") ? "nccl/setting" : "nccl/many-gpus";
}

const char *test_host_op_route(void)
{
    return test_backend_is("staged") ? "staged/setting" : "staged/host-op";
}

bool test_backend_is(const char *name)
{
    const char *setting = getenv("GPMPI_BACKEND");
    return strcmp(setting && *setting ? setting : "auto", name) == 0;
}
