#include "cuda/pointer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cuda/gpu.h"
#include "cuda/retry.h"
#include "util/arith.h"

/* The driver reserves address space in larger pieces than this, so a granule that holds host memory
 * holds no device memory. */
#define GRANULE (64 * GPMPI_KIB)
#define STACK_GAP (128 * GPMPI_MIB)   /* Linux maps nothing this close to the main stack */
#define HEAP_DOUBT (1024 * GPMPI_MIB) /* a larger heap may be an emulator's, not the program's */

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C library's name */
extern void *__libc_stack_end;

gpmpi_host_bounds gpmpi_pointer_bounds;

/* Returns the start of the heap, which is field 47 of /proc/self/stat. If that is unreadable or
 * implausible, returns the current program break. */
static uint64_t heap_start(void)
{
    char line[1024];
    uint64_t start = 0;
    FILE *file = fopen("/proc/self/stat", "re");
    if (file) {
        const char *field = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
        for (int number = 2; field && number < 47; number++)
            field = strchr(field + 1, ' ');
        start = field ? strtoull(field, NULL, 10) : 0;
        (void)fclose(file);
    }
    const uint64_t now = gpmpi_address(sbrk(0));
    return start > 0 && start <= now && now - start < HEAP_DOUBT ? start : now;
}

void gpmpi_pointer_start(void)
{
    struct rlimit limit;
    gpmpi_host_bounds *bounds = &gpmpi_pointer_bounds;
    bounds->stack_high = bounds->stack_low = gpmpi_address(__libc_stack_end);
    if (getrlimit(RLIMIT_STACK, &limit) == 0)
        bounds->stack_low -= gpmpi_min(limit.rlim_cur, STACK_GAP / 2);
    bounds->heap_low = heap_start();
}

static gpmpi_status query_once(unsigned count, CUpointer_attribute *attributes, void **data,
                               uint64_t address)
{
    const CUresult result = gpmpi_cu.cuPointerGetAttributes(count, attributes, data, address);
    /* At exit, or in a forked child, no device memory is left. The attributes then stay 0, which
     * means host memory. */
    if (result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_NOT_INITIALIZED)
        return GPMPI_OK;
    /* A function given to cuLaunchHostFunc may not call CUDA, so it can pass only host memory. */
    if (result == CUDA_ERROR_NOT_PERMITTED)
        return GPMPI_OK;
    return gpmpi_driver_check(result, "cuPointerGetAttributes");
}

static gpmpi_status query(unsigned count, CUpointer_attribute *attributes, void **data,
                          uint64_t address)
{
    return GPMPI_RETRY(query_once(count, attributes, data, address));
}

bool gpmpi_pointer_may_be_device(uint64_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *data = &type;
    if (gpmpi_pointer_surely_host(address) || !gpmpi_driver_started())
        return false;
    return query(1, &attribute, &data, address) != GPMPI_OK || type != 0;
}

bool gpmpi_pointer_is_managed(uint64_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
    unsigned managed = 0;
    void *data = &managed;
    return query(1, &attribute, &data, address) == GPMPI_OK && managed;
}

bool gpmpi_pointer_is_from_pool(uint64_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    CUmemoryPool pool = NULL;
    void *data = (void *)&pool;
    return query(1, &attribute, &data, address) == GPMPI_OK && pool;
}

uint64_t gpmpi_pointer_id(uint64_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;
    void *data = &id;
    return query(1, &attribute, &data, address) == GPMPI_OK ? id : 0;
}

gpmpi_status gpmpi_pointer_classify(uint64_t address, gpmpi_memory *memory)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                        CU_POINTER_ATTRIBUTE_CONTEXT,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                        CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    unsigned type = 0, managed = 0, ipc = 0;
    CUcontext context = NULL;
    int ordinal = 0;
    uint64_t id = 0, base = 0, size = 0;
    void *data[] = {&type, &managed, &ipc, &context, &ordinal, &id, &base, &size};

    *memory = (gpmpi_memory){
        .kind = GPMPI_MEMORY_HOST, .base = address / GRANULE * GRANULE, .size = GRANULE};
    if (gpmpi_pointer_surely_host(address))
        return GPMPI_OK;
    const gpmpi_status status = query(sizeof data / sizeof *data, attributes, data, address);
    if (status != GPMPI_OK || (type != CU_MEMORYTYPE_DEVICE && !managed))
        return status;
    *memory = (gpmpi_memory){ipc && !managed ? GPMPI_MEMORY_IPC : GPMPI_MEMORY_DEVICE, NULL, id,
                             base, size};
    return GPMPI_RETRY(context ? gpmpi_gpu_of_context(context, &memory->gpu)
                               : gpmpi_gpu_of_device(ordinal, &memory->gpu));
}
