/* Asks the loaded gpmpi what it did. */
#include "harness.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

bool expect_route(const char *allowed)
{
    if (test_plain || route_is(test_route(), allowed))
        return true;
    test_fail("the route was %s, not %s", test_route(), allowed);
    return false;
}

bool test_backend_is(const char *name)
{
    const char *setting = getenv("GPMPI_BACKEND");
    return strcmp(setting && *setting ? setting : "auto", name) == 0;
}
