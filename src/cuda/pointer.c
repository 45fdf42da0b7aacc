#include "cuda/pointer.h"

#include <stdatomic.h>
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

#define HINT_BITS 8

gpmpi_host_bounds gpmpi_pointer_bounds;

/* Granules in which gpmpi_pointer_classify last found device memory, by a hash of their number. A
 * program uses the same buffers again and again, and a call on one need not first ask whether it
 * may be device memory. An entry that is stale costs only time. Accesses are relaxed. */
static _Atomic uint64_t device_hints[1 << HINT_BITS];

static _Atomic uint64_t *hint_of(uint64_t granule)
{
    return &device_hints[gpmpi_hash_to_bits(granule, HINT_BITS)];
}

static bool has_hint(uint64_t address)
{
    const uint64_t granule = address / GRANULE;
    return granule != 0 && atomic_load_explicit(hint_of(granule), memory_order_relaxed) == granule;
}

static void set_hint(uint64_t address, bool on_device)
{
    const uint64_t granule = address / GRANULE;
    if (has_hint(address) != on_device)
        atomic_store_explicit(hint_of(granule), on_device ? granule : 0, memory_order_relaxed);
}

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

/* Whether these attributes are those of pageable or pinned memory. Host memory without a context is
 * from cuMemCreate, and may be closed to the CPU. */
static bool is_plain_host(unsigned type, unsigned managed, CUcontext context)
{
    return type == 0 || (type != CU_MEMORYTYPE_DEVICE && !managed && context);
}

bool gpmpi_pointer_may_be_device(uint64_t address)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_CONTEXT};
    unsigned type = 0, managed = 0;
    CUcontext context = NULL;
    void *data[] = {&type, &managed, &context};
    if (gpmpi_pointer_surely_host(address) || !gpmpi_driver_started())
        return false;
    return has_hint(address) ||
           query(sizeof data / sizeof *data, attributes, data, address) != GPMPI_OK ||
           !is_plain_host(type, managed, context);
}

CUmemoryPool gpmpi_pointer_pool(uint64_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    CUmemoryPool pool = NULL;
    void *data = (void *)&pool;
    return query(1, &attribute, &data, address) == GPMPI_OK ? pool : NULL;
}

bool gpmpi_pointer_is_freed(uint64_t address, uint64_t id)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long now = 0;
    void *data = &now;
    return query(1, &attribute, &data, address) == GPMPI_OK && now != id;
}

uint64_t gpmpi_pointer_id(uint64_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id = 0;
    void *data = &id;
    return query(1, &attribute, &data, address) == GPMPI_OK ? id : 0;
}

/* cuda.h does not list these two attributes among those of cuPointerGetAttributes. */
static bool find_mapping(uint64_t address, gpmpi_chunk *chunk)
{
    return GPMPI_CU(cuPointerGetAttribute, &chunk->base, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                    address) == GPMPI_OK &&
           GPMPI_CU(cuPointerGetAttribute, &chunk->bytes, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                    address) == GPMPI_OK &&
           address - chunk->base < chunk->bytes;
}

/* Returns GPMPI_MEMORY_VMM, GPMPI_MEMORY_POOL or, for all other addresses, GPMPI_MEMORY_DEVICE. In
 * the first case it describes the chunk. */
static gpmpi_memory_kind find_sharing(uint64_t address, gpmpi_chunk *chunk)
{
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,   CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    uint64_t handle_types = 0;
    CUmemoryPool pool = NULL;
    void *data[] = {&type,          &handle_types,         (void *)&pool,
                    &chunk->id,     &chunk->reserved_base, &chunk->reserved_bytes,
                    &chunk->ordinal};
    *chunk = (gpmpi_chunk){0};
    if (query(sizeof data / sizeof *data, attributes, data, address) != GPMPI_OK ||
        type != CU_MEMORYTYPE_DEVICE || !(handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return GPMPI_MEMORY_DEVICE;
    if (pool)
        return GPMPI_MEMORY_POOL;
    return find_mapping(address, chunk) ? GPMPI_MEMORY_VMM : GPMPI_MEMORY_DEVICE;
}

bool gpmpi_pointer_chunk(uint64_t address, gpmpi_chunk *chunk)
{
    return find_sharing(address, chunk) == GPMPI_MEMORY_VMM;
}

/* A program may grow a range by reserving the addresses after it. */
bool gpmpi_pointer_extend(gpmpi_memory *memory, uint64_t end)
{
    gpmpi_memory whole = *memory;
    gpmpi_chunk chunk;
    while (whole.base + whole.size < end) {
        if (!gpmpi_pointer_chunk(whole.base + whole.size, &chunk) ||
            chunk.ordinal != whole.gpu->device)
            return false;
        if (chunk.base == chunk.reserved_base)
            whole.reservation = gpmpi_hash(whole.reservation, chunk.reserved_bytes);
        whole.id = gpmpi_chunks_id(whole.id, &chunk);
        whole.size += chunk.bytes;
    }
    *memory = whole;
    return true;
}

/* Memory from cuMemCreate or from a pool belongs to no context. */
static gpmpi_status classify_without_context(uint64_t address, int ordinal, gpmpi_memory *memory)
{
    gpmpi_chunk chunk;
    const gpmpi_status status = GPMPI_RETRY(gpmpi_gpu_of_device(ordinal, &memory->gpu));
    if (status != GPMPI_OK || memory->kind != GPMPI_MEMORY_DEVICE)
        return status;
    memory->kind = find_sharing(address, &chunk);
    if (memory->kind == GPMPI_MEMORY_VMM)
        *memory = (gpmpi_memory){
            GPMPI_MEMORY_VMM, memory->gpu, gpmpi_chunks_id(0, &chunk),
            chunk.base,       chunk.bytes, gpmpi_hash(chunk.reserved_base, chunk.reserved_bytes)};
    return GPMPI_OK;
}

/* cuMemCreate memory that is located on the host has a host pointer only once cuMemSetAccess has
 * opened it to the CPU. Until then it counts as memory of the current context's GPU. */
static gpmpi_status classify_on_host(uint64_t address, int ordinal, const gpmpi_memory *closed,
                                     gpmpi_memory *memory)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_HOST_POINTER;
    void *host = NULL, *data = (void *)&host;
    const gpmpi_status status = query(1, &attribute, &data, address);
    if (status != GPMPI_OK || host)
        return status;
    *memory = *closed;
    memory->gpu = gpmpi_gpu_current();
    return memory->gpu ? GPMPI_OK : GPMPI_RETRY(gpmpi_gpu_of_device(ordinal, &memory->gpu));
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
    const bool plain = status != GPMPI_OK || is_plain_host(type, managed, context);
    set_hint(address, !plain);
    if (plain)
        return status;
    gpmpi_memory found = {.kind = GPMPI_MEMORY_DEVICE, .id = id, .base = base, .size = size};
    if (type != CU_MEMORYTYPE_DEVICE && !managed)
        return classify_on_host(address, ordinal, &found, memory);
    if (managed || ipc)
        found.kind = managed ? GPMPI_MEMORY_MANAGED : GPMPI_MEMORY_IPC;
    *memory = found;
    return context ? GPMPI_RETRY(gpmpi_gpu_of_context(context, &memory->gpu))
                   : classify_without_context(address, ordinal, memory);
}
