/* Uploads tables of runs to the GPU, and remembers the copies in a lock-free list. */
#include "cuda/table.h"

#include <stdlib.h>

#include "cuda/gpu.h"
#include "cuda/table_store.h"
#include "util/arith.h"

typedef struct gpmpi_table {
    struct gpmpi_table *next;
    gpmpi_gpu *gpu;
    CUdeviceptr address;
    uint64_t source; /* the address of the table on the host */
    gpmpi_stored_table stored;
} gpmpi_table;

static gpmpi_status upload(gpmpi_table *table, uint64_t bytes)
{
    gpmpi_guard guard;
    gpmpi_status status = gpmpi_gpu_enter(table->gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    status = gpmpi_table_store_put(&table->stored, table->gpu, gpmpi_pointer(table->source), bytes,
                                   &table->address);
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
    gpmpi_table *table = malloc(sizeof *table);
    if (!table)
        return GPMPI_ERR_MEMORY;
    *table = (gpmpi_table){.next = atomic_load(list), .gpu = gpu, .source = shape->table};
    const gpmpi_status status = upload(table, shape->runs * sizeof(gpmpi_run));
    if (status != GPMPI_OK) {
        free(table);
        return status;
    }
    *address = table->address;
    while (!atomic_compare_exchange_weak(list, &table->next, table))
        continue;
    return GPMPI_OK;
}

void gpmpi_table_free(gpmpi_table *list)
{
    while (list) {
        gpmpi_table *next = list->next;
        gpmpi_table_store_remove(&list->stored);
        free(list);
        list = next;
    }
}
