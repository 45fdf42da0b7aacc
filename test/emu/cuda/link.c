#include "link.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* For each GPU, a bit set of the GPUs that it is paired with. */
typedef struct pairs {
    uint64_t of[EMU_MAX_DEVICES];
} pairs;

static pairs broken, failing;
static bool reaches_hidden;
static uint64_t ns_per_kib;
static atomic_long bytes_read, bytes_written;

/* Reads a GPU's number and moves past it; -1 if there is none. */
static long read_gpu(const char **text, int gpus)
{
    if (!isdigit((unsigned char)**text))
        return -1;
    char *end;
    const long gpu = strtol(*text, &end, 10);
    *text = end;
    return gpu < gpus ? gpu : -1;
}

static pairs read_pairs(const char *name, int gpus)
{
    pairs found = {{0}};
    const char *text = emu_env_text(name), *at = text;
    if (!text)
        return found;
    if (strcmp(text, "all") == 0) {
        memset(&found, 0xFF, sizeof found);
        return found;
    }
    do {
        const long one = read_gpu(&at, gpus);
        const long other = *at++ == '-' ? read_gpu(&at, gpus) : -1;
        if (one < 0 || other < 0 || one == other || (*at && *at != ','))
            emu_die("%s=%s is not `all`, or pairs of the %d GPUs such as 0-1,2-3", name, text,
                    gpus);
        found.of[one] |= UINT64_C(1) << other;
        found.of[other] |= UINT64_C(1) << one;
    } while (*at++);
    return found;
}

void emu_link_discover(int gpus)
{
    broken = read_pairs("EMU_LINK_BROKEN", gpus);
    failing = read_pairs("EMU_IPC_FAIL", gpus);
    reaches_hidden = emu_env_number("EMU_IPC_HIDDEN", 0) != 0;
    ns_per_kib = emu_env_number("EMU_LINK_NS_PER_KIB", 0);
}

emu_link emu_link_between(int gpu, int other)
{
    if (gpu == other)
        return EMU_LINK_NONE;
    return broken.of[gpu] >> other & 1 ? EMU_LINK_BROKEN : EMU_LINK_GOOD;
}

bool emu_link_opens_handles(int gpu, int other)
{
    return gpu == other || !(failing.of[gpu] >> other & 1);
}

bool emu_link_reaches_hidden(void)
{
    return reaches_hidden;
}

void emu_link_charge(uint64_t read, uint64_t written)
{
    if (read + written == 0)
        return;
    atomic_fetch_add(&bytes_read, (long)read);
    atomic_fetch_add(&bytes_written, (long)written);
    if (ns_per_kib)
        emu_sleep((read + written) * ns_per_kib / 1024);
}

long emu_link_bytes_read(void)
{
    return atomic_load(&bytes_read);
}

long emu_link_bytes_written(void)
{
    return atomic_load(&bytes_written);
}
