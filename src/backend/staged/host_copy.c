#include "backend/staged/host_copy.h"

#include "cuda/retry.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "util/arith.h"
#include "util/settings.h"

gpmpi_status gpmpi_host_copy_describe(gpmpi_host_copy *copy, const void *buffer, int64_t count,
                                      MPI_Datatype type)
{
    const gpmpi_status status = gpmpi_block_make(&copy->block, buffer, count, type);
    const bool library_can = !gpmpi_host_copy_on_device(copy) || gpmpi_process.mpi_is_aware;
    return status == GPMPI_ERR_LIMIT && library_can ? GPMPI_OK : status;
}

gpmpi_route gpmpi_host_copy_route(void)
{
    if (gpmpi_process.mpi_is_aware)
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_MPI_IS_AWARE};
    return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_POINT_TO_POINT};
}

gpmpi_status gpmpi_host_copy_open(gpmpi_host_copy *copy, bool receives, void **buffer,
                                  MPI_Datatype *type)
{
    if (!gpmpi_host_copy_on_device(copy) || gpmpi_process.mpi_is_aware)
        return GPMPI_OK;
    gpmpi_status status = gpmpi_layout_packed_type(copy->block.layout, *type, type);
    if (status == GPMPI_OK)
        status = (receives ? gpmpi_pool_get_for_receive : gpmpi_pool_get)(
            &copy->copy, copy->block.bytes, copy->block.memory.gpu);
    if (status != GPMPI_OK)
        return status;
    gpmpi_layout_hold(copy->block.layout);
    *buffer = copy->copy.data;
    return GPMPI_OK;
}

void gpmpi_host_copy_close(gpmpi_host_copy *copy)
{
    if (!copy->copy.data)
        return;
    gpmpi_event_drop(&copy->event);
    gpmpi_pool_put(&copy->copy);
    gpmpi_layout_release(copy->block.layout);
}

gpmpi_status gpmpi_host_copy_refresh(gpmpi_host_copy *copy)
{
    if (!copy->copy.data)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_block_classify(&copy->block, NULL);
    gpmpi_pool_refresh(&copy->copy, copy->block.memory.gpu);
    return status;
}

static gpmpi_status pack(gpmpi_host_copy *copy)
{
    gpmpi_copier_pack(&copy->copier, &copy->block, 0, copy->block.bytes,
                      gpmpi_packed_address_in(&copy->copy, 0));
    return gpmpi_copier_wait(&copy->copier);
}

/* Whether the GPU can wait for the application's work, which spares a query. For pageable or
 * managed memory the driver may make the host wait too, and MPI would not progress. */
static bool may_use_blocking_stream(const gpmpi_host_copy *copy)
{
    gpmpi_shape shape;
    return copy->copy.pinned && copy->block.memory.kind == GPMPI_MEMORY_IPC &&
           gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM &&
           !gpmpi_block_shape(&copy->block, &shape);
}

/* A move changes nothing that it reads, so one that failed can be made again. */
gpmpi_status gpmpi_host_copy_load(gpmpi_host_copy *copy)
{
    copy->copier.on_blocking_stream = may_use_blocking_stream(copy);
    if (copy->copier.on_blocking_stream && pack(copy) == GPMPI_OK)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_wait_application(copy->block.memory.gpu);
    if (status != GPMPI_OK || !copy->copy.data)
        return status;
    return GPMPI_RETRY(pack(copy));
}

/* A library that takes device memory may write at any time, so then the wait comes first. */
gpmpi_status gpmpi_host_copy_expect(gpmpi_host_copy *copy)
{
    if (!copy->copy.data)
        return gpmpi_wait_application(copy->block.memory.gpu);
    gpmpi_event_drop(&copy->event);
    return gpmpi_event_after_application(&copy->event, copy->block.memory.gpu);
}

static bool has_data(const MPI_Status *status)
{
    int class = MPI_SUCCESS;
    int cancelled = 0;
    if (status->MPI_ERROR != MPI_SUCCESS)
        PMPI_Error_class(status->MPI_ERROR, &class);
    if (class != MPI_SUCCESS && class != MPI_ERR_TRUNCATE)
        return false;
    PMPI_Test_cancelled(status, &cancelled);
    return !cancelled;
}

/* A status holds a number of bytes, whatever the type; after truncation, perhaps the sender's. */
uint64_t gpmpi_host_copy_received(const gpmpi_host_copy *copy, const MPI_Status *status)
{
    MPI_Count bytes = 0;
    if (!copy->copy.data || !has_data(status))
        return 0;
    PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
    return bytes > 0 ? gpmpi_min((uint64_t)bytes, copy->block.bytes) : 0;
}

static void unpack(gpmpi_host_copy *copy)
{
    gpmpi_copier_unpack(&copy->copier, &copy->block, 0, copy->arrived,
                        gpmpi_packed_address_in(&copy->copy, 0));
    gpmpi_copier_flush(&copy->copier);
}

void gpmpi_host_copy_unload(gpmpi_host_copy *copy, uint64_t bytes)
{
    copy->arrived = copy->copy.data ? bytes : 0;
    if (copy->arrived == 0)
        return;
    copy->copier.status = gpmpi_wait_event(&copy->event);
    unpack(copy);
}

/* The first try waits for the copies in flight. A second one starts them again first. */
static gpmpi_status finish_unpack(gpmpi_host_copy *copy, bool *tried)
{
    if (*tried) {
        copy->copier.status = gpmpi_wait_application(copy->block.memory.gpu);
        unpack(copy);
    }
    *tried = true;
    return gpmpi_copier_wait(&copy->copier);
}

gpmpi_status gpmpi_host_copy_wait(gpmpi_host_copy *copy)
{
    bool tried = false;
    return copy->arrived == 0 ? GPMPI_OK : GPMPI_RETRY(finish_unpack(copy, &tried));
}
