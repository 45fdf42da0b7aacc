/* Injected failures: EMU_FAIL and EMU_FAULT_KERNEL. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

typedef struct rule {
    char function[64];
    unsigned long nth, seen;
    bool onwards;
} rule;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t rule_lock = PTHREAD_MUTEX_INITIALIZER;
static rule current;
static atomic_bool armed;
static atomic_long injected;

/* The length of a function's name without its version suffix. */
static size_t stem_length(const char *name)
{
    return strcspn(name, "_:");
}

static rule parse(const char *text)
{
    rule parsed = {.nth = 1};
    size_t length = stem_length(text);
    const char *colon = strchr(text, ':');
    char *end = NULL;
    if (colon) {
        parsed.nth = strtoul(colon + 1, &end, 10);
        parsed.onwards = *end == '+';
        end += parsed.onwards;
    }
    if (length == 0 || length >= sizeof parsed.function || parsed.nth == 0 || (end && *end))
        emu_die("EMU_FAIL=%s is not FUNCTION[:NTH[+]]", text);
    memcpy(parsed.function, text, length);
    return parsed;
}

static void arm(const char *text)
{
    bool wanted = text && *text && emu_env_is_victim();
    pthread_mutex_lock(&rule_lock);
    if (wanted)
        current = parse(text);
    atomic_store(&armed, wanted);
    pthread_mutex_unlock(&rule_lock);
}

static void arm_from_environment(void)
{
    arm(emu_env_text("EMU_FAIL"));
}

void emu_fail_set(const char *text)
{
    pthread_once(&once, arm_from_environment);
    arm(text);
}

static bool caller_counts(const void *caller)
{
    const char *wanted = emu_env_text("EMU_FAIL_CALLER");
    Dl_info info;
    return !wanted || (dladdr(caller, &info) && strstr(info.dli_fname, wanted));
}

static bool rule_names(const char *function, bool in_any)
{
    if (strcmp(current.function, "any") == 0)
        return in_any;
    return emu_name_matches(current.function, function);
}

bool emu_fail_now(const char *function, bool in_any, const void *caller)
{
    pthread_once(&once, arm_from_environment);
    if (!atomic_load(&armed) || !caller_counts(caller))
        return false;
    pthread_mutex_lock(&rule_lock);
    unsigned long call = rule_names(function, in_any) ? ++current.seen : 0;
    bool first = call == current.nth;
    bool fails = first || (current.onwards && call > current.nth);
    pthread_mutex_unlock(&rule_lock);
    if (first)
        emu_say("injected failure in %.*s, call %lu", (int)stem_length(function), function, call);
    if (fails)
        atomic_fetch_add(&injected, 1);
    return fails;
}

bool emu_fail_kernel(const char *name)
{
    static uint64_t seen;
    uint64_t nth = emu_env_number("EMU_FAULT_KERNEL", 0);
    const char *only = emu_env_text("EMU_FAULT_NAME");
    if (nth == 0 || (only && !strstr(name, only)) || ++seen != nth || !emu_env_is_victim())
        return false;
    emu_say("injected failure in kernel %s, launch %llu", name, (unsigned long long)nth);
    atomic_fetch_add(&injected, 1);
    return true;
}

long emu_failures_injected(void)
{
    return atomic_load(&injected);
}
