/* CUDA has no query for where a managed page is. But the driver removes a page from the CPU's page
 * table when it moves it to the GPU, and mincore reports that. */
#include "cuda/managed.h"

#include <sys/mman.h>
#include <unistd.h>

#include "cuda/event.h"
#include "util/arith.h"

#define MOST_PAGES 32

static uint64_t page_bytes;
static bool mincore_works;

/* Sandboxes such as gVisor report every page as resident. */
static void try_mincore(void)
{
    unsigned char resident = 1;
    page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    void *untouched = mmap(NULL, page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (untouched == MAP_FAILED)
        return;
    mincore_works = mincore(untouched, page_bytes, &resident) == 0 && !(resident & 1);
    munmap(untouched, page_bytes);
}

static bool is_resident(uint64_t low, uint64_t high)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unsigned char resident[MOST_PAGES];
    pthread_once(&once, try_mincore);
    const uint64_t first = low / page_bytes * page_bytes;
    const uint64_t pages = gpmpi_divide_up(high - first, page_bytes);
    bool all = mincore_works && pages <= MOST_PAGES &&
               mincore(gpmpi_pointer(first), high - first, resident) == 0;
    for (uint64_t page = 0; all && page < pages; page++)
        all = resident[page] & 1;
    return all;
}

static bool prefers_gpu(uint64_t low, uint64_t high)
{
    int device = CU_DEVICE_INVALID;
    (void)GPMPI_CU(cuMemRangeGetAttribute, &device, sizeof device,
                   CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, low, high - low);
    return device >= 0;
}

/* Without concurrent access, the CPU faults on managed memory while any kernel runs. */
static bool allows_concurrent_access(const gpmpi_gpu *gpu)
{
    int allows = 0;
    return GPMPI_CU(cuDeviceGetAttribute, &allows, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                    gpu->device) == GPMPI_OK &&
           allows;
}

bool gpmpi_managed_is_on_cpu(gpmpi_gpu *gpu, uint64_t low, uint64_t high)
{
    gpmpi_guard guard;
    gpmpi_event work = {0};
    if (!is_resident(low, high) || gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return false;
    const bool usable = !prefers_gpu(low, high) && allows_concurrent_access(gpu) &&
                        gpmpi_event_after_application(&work, gpu) == GPMPI_OK &&
                        gpmpi_event_test(&work) == GPMPI_OK;
    gpmpi_event_drop(&work);
    gpmpi_gpu_leave(&guard);
    return usable;
}
