#include "env.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NS_PER_S UINT64_C(1000000000)

const char *emu_env_text(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

uint64_t emu_env_number(const char *name, uint64_t fallback)
{
    static const char units[] = "KMG";
    const char *text = emu_env_text(name);
    if (!text)
        return fallback;
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (unit) {
        value <<= 10 * (unit - units + 1);
        end++;
    }
    if (*end || !isdigit((unsigned char)*text))
        emu_die("%s=%s is not a number", name, text);
    return value;
}

long emu_env_rank(void)
{
    const char *text = emu_env_text("PMI_RANK");
    if (!text)
        text = emu_env_text("OMPI_COMM_WORLD_RANK");
    return text ? strtol(text, NULL, 10) : -1;
}

bool emu_env_is_victim(void)
{
    long rank = emu_env_rank();
    uint64_t own = rank < 0 ? 0 : (uint64_t)rank;
    return emu_env_number("EMU_FAIL_RANK", own) == own;
}

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char text[512];
    (void)vsnprintf(text, sizeof text, format, arguments);
    long rank = emu_env_rank();
    if (rank < 0)
        (void)fprintf(stderr, "emu: %s\n", text);
    else
        (void)fprintf(stderr, "emu: %s (rank %ld)\n", text, rank);
}

void emu_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void emu_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    abort();
}

void *emu_new(uint64_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        emu_die("out of host memory");
    return memory;
}

void emu_sleep(uint64_t nanoseconds)
{
    struct timespec left = {(time_t)(nanoseconds / NS_PER_S), (long)(nanoseconds % NS_PER_S)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

uint64_t emu_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}
