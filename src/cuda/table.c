/* Uploads tables of runs to the GPU, and remembers the copies in a lock-free list. */
#include "cuda/table.h"

#include <stdlib.h>

#include "cuda/gpu.h"
#include "util/arith.h"

#define LEAST_BYTES UINT64_C(512) /* the driver allocates no less */

typedef struct gpmpi_table {
    struct gpmpi_table *next;
    gpmpi_gpu *gpu;
    CUdeviceptr address;
    uint64_t source; /* the address of the table on the host */
    uint32_t class;  /* the allocation has LEAST_BYTES << class bytes */
} gpmpi_table;

/* cuMemFree would wait for the application's kernels, so a table's memory is kept for the next. */
static void keep_spare(gpmpi_table *table)
{
    gpmpi_gpu *gpu = table->gpu;
    pthread_mutex_lock(&gpu->lock);
    table->next = gpu->spare_tables[table->class];
    gpu->spare_tables[table->class] = table;
    pthread_mutex_unlock(&gpu->lock);
}

static gpmpi_table *take_spare(gpmpi_gpu *gpu, uint32_t class)
{
    pthread_mutex_lock(&gpu->lock);
    gpmpi_table *table = gpu->spare_tables[class];
    if (table)
        gpu->spare_tables[class] = table->next;
    pthread_mutex_unlock(&gpu->lock);
    return table;
}

/* Returns a table with room for `bytes`, or one with no device memory yet, or NULL. */
static gpmpi_table *new_table(gpmpi_gpu *gpu, uint64_t bytes)
{
    uint32_t class = 0;
    while (LEAST_BYTES << class < bytes)
        class ++;
    gpmpi_table *table = take_spare(gpu, class);
    if (!table && (table = malloc(sizeof *table)))
        *table = (gpmpi_table){.gpu = gpu, .class = class};
    return table;
}

static gpmpi_status upload(gpmpi_table *table, uint64_t bytes)
{
    gpmpi_guard guard;
    gpmpi_status status = gpmpi_gpu_enter(table->gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    CUdeviceptr address = table->address;
    if (!address)
        status = GPMPI_CU(cuMemAlloc, &address, LEAST_BYTES << table->class);
    if (status == GPMPI_OK) {
        table->address = address;
        status = GPMPI_CU(cuMemcpyAsync, address, table->source, bytes, table->gpu->stream);
    }
    /* Wait for the copy: the first kernel to read the table may be another process's, which this
     * stream does not order. */
    if (status == GPMPI_OK)
        status = GPMPI_CU(cuStreamSynchronize, table->gpu->stream);
    gpmpi_gpu_leave(&guard);
    return status;
}

/* Two threads may upload the same table; both copies are then kept until the type is freed. */
gpmpi_status gpmpi_table_get(gpmpi_table *_Atomic *list, gpmpi_gpu *gpu, const gpmpi_shape *shape,
                             uint64_t *address)
{
    for (const gpmpi_table *known = atomic_load(list); known; known = known->next) {
        if (known->gpu == gpu && known->source == shape->table) {
            *address = known->address;
            return GPMPI_OK;
        }
    }
    const uint64_t bytes = shape->runs * sizeof(gpmpi_run);
    gpmpi_table *table = new_table(gpu, bytes);
    if (!table)
        return GPMPI_ERR_MEMORY;
    table->next = atomic_load(list);
    table->source = shape->table;
    const gpmpi_status status = upload(table, bytes);
    if (status != GPMPI_OK) {
        keep_spare(table);
        return status;
    }
    *address = table->address;
    while (!atomic_compare_exchange_weak(list, &table->next, table))
        continue;
    return GPMPI_OK;
}

void gpmpi_table_free(gpmpi_table *list)
{
    for (gpmpi_table *next; list; list = next) {
        next = list->next;
        keep_spare(list);
    }
}

void gpmpi_table_trim(void)
{
    for (gpmpi_gpu *gpu = gpmpi_gpu_first(); gpu; gpu = gpu->next) {
        gpmpi_guard guard;
        const bool entered = gpmpi_gpu_enter_to_free(gpu, &guard);
        for (uint32_t class = 0; class < GPMPI_TABLE_CLASSES; class ++)
            for (gpmpi_table *table; (table = take_spare(gpu, class)); free(table))
                if (entered && table->address)
                    (void)GPMPI_CU(cuMemFree, table->address);
        if (entered)
            gpmpi_gpu_leave(&guard);
    }
}
