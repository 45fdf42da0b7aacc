/* Host versions of the kernels that tests and benchmarks load as PTX. */
#include "host_kernel.h"

static void empty(const emu_launch *launch)
{
    (void)launch;
}

/* slow_fill(uint32_t *p, uint64_t n, uint32_t value, uint64_t ns) waits, then fills. */
static void slow_fill(const emu_launch *launch)
{
    uint64_t address = EMU_PARAMETER(launch, 0, uint64_t);
    uint64_t count = EMU_PARAMETER(launch, 1, uint64_t);
    uint32_t value = EMU_PARAMETER(launch, 2, uint32_t);
    uint64_t wait = EMU_PARAMETER(launch, 3, uint64_t);
    if (wait)
        emu_sleep(wait);
    if (count == 0)
        return;
    emu_aligned(address, sizeof value);
    uint32_t *words = emu_at(address, count * sizeof value, EMU_WRITE);
    for (uint64_t i = 0; i < count; i++)
        words[i] = value;
}

/* await_host(volatile uint32_t words[3], uint64_t ns) sets the first word, and runs until the host
 * sets the second. After `ns` it gives up, and sets the third. */
static void await_host(const emu_launch *launch)
{
    _Atomic uint32_t *words =
        emu_at(EMU_PARAMETER(launch, 0, uint64_t), 3 * sizeof *words, EMU_READ_WRITE);
    const uint64_t end = emu_now() + EMU_PARAMETER(launch, 1, uint64_t);
    words[0] = 1;
    while (!words[1] && emu_now() < end)
        emu_sleep(500000);
    words[2] = !words[1];
}

const emu_host_kernel emu_test_host_kernels[] = {
    {"empty", empty, {0}, 0},
    {"slow_fill", slow_fill, {8, 8, 4, 8}, 0},
    {"await_host", await_host, {8, 8}, 0},
    {0},
};
