#include "backend/staged/p2p_parcel.h"

#include "core/runtime.h"
#include "core/wait.h"
#include "util/arith.h"
#include "util/settings.h"

gpmpi_status gpmpi_parcel_describe(gpmpi_parcel *parcel, const void *buffer, int64_t count,
                                   MPI_Datatype type)
{
    const gpmpi_status status = gpmpi_block_make(&parcel->block, buffer, count, type);
    const bool library_can = !gpmpi_parcel_on_device(parcel) || gpmpi_process.mpi_is_aware;
    return status == GPMPI_ERR_LIMIT && library_can ? GPMPI_OK : status;
}

gpmpi_route gpmpi_parcel_route(void)
{
    if (gpmpi_process.mpi_is_aware)
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_MPI_IS_AWARE};
    return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_POINT_TO_POINT};
}

gpmpi_status gpmpi_parcel_open(gpmpi_parcel *parcel, bool receives, void **buffer,
                               MPI_Datatype *type)
{
    if (!gpmpi_parcel_on_device(parcel) || gpmpi_process.mpi_is_aware)
        return GPMPI_OK;
    gpmpi_status status = gpmpi_layout_twin(parcel->block.layout, *type, type);
    if (status == GPMPI_OK)
        status = (receives ? gpmpi_pool_get_inbox : gpmpi_pool_get)(
            &parcel->copy, parcel->block.bytes, parcel->block.memory.gpu);
    if (status != GPMPI_OK)
        return status;
    gpmpi_layout_hold(parcel->block.layout);
    *buffer = parcel->copy.data;
    return GPMPI_OK;
}

void gpmpi_parcel_close(gpmpi_parcel *parcel)
{
    if (!parcel->copy.data)
        return;
    gpmpi_fence_drop(&parcel->fence);
    gpmpi_pool_put(&parcel->copy);
    gpmpi_layout_release(parcel->block.layout);
}

gpmpi_status gpmpi_parcel_refresh(gpmpi_parcel *parcel)
{
    if (!parcel->copy.data)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_block_classify(&parcel->block, NULL);
    gpmpi_pool_refresh(&parcel->copy, parcel->block.memory.gpu);
    return status;
}

static gpmpi_status pack(gpmpi_parcel *parcel)
{
    gpmpi_mover_pack(&parcel->mover, &parcel->block, 0, parcel->block.bytes,
                     gpmpi_place_in(&parcel->copy, 0));
    return gpmpi_mover_wait(&parcel->mover);
}

/* Whether the GPU can wait for the application's work, which spares a query. For pageable or
 * managed memory the driver may make the host wait too, and MPI would not progress. */
static bool may_use_gate(const gpmpi_parcel *parcel)
{
    gpmpi_shape shape;
    return parcel->copy.pinned && parcel->block.memory.kind == GPMPI_MEMORY_IPC &&
           gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM &&
           !gpmpi_block_shape(&parcel->block, &shape);
}

/* A move changes nothing that it reads, so one that failed can be made again. */
gpmpi_status gpmpi_parcel_load(gpmpi_parcel *parcel)
{
    parcel->mover.gated = may_use_gate(parcel);
    if (parcel->mover.gated && pack(parcel) == GPMPI_OK)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_wait_application(parcel->block.memory.gpu);
    if (status != GPMPI_OK || !parcel->copy.data)
        return status;
    return pack(parcel) == GPMPI_OK ? GPMPI_OK : pack(parcel);
}

/* A library that takes device memory may write at any time, so then the wait comes first. */
gpmpi_status gpmpi_parcel_expect(gpmpi_parcel *parcel)
{
    if (!parcel->copy.data)
        return gpmpi_wait_application(parcel->block.memory.gpu);
    gpmpi_fence_drop(&parcel->fence);
    return gpmpi_fence_application(&parcel->fence, parcel->block.memory.gpu);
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
uint64_t gpmpi_parcel_received(const gpmpi_parcel *parcel, const MPI_Status *status)
{
    MPI_Count bytes = 0;
    if (!parcel->copy.data || !has_data(status))
        return 0;
    PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
    return bytes > 0 ? gpmpi_min((uint64_t)bytes, parcel->block.bytes) : 0;
}

static void unpack(gpmpi_parcel *parcel)
{
    gpmpi_mover_unpack(&parcel->mover, &parcel->block, 0, parcel->arrived,
                       gpmpi_place_in(&parcel->copy, 0));
    gpmpi_mover_flush(&parcel->mover);
}

void gpmpi_parcel_unload(gpmpi_parcel *parcel, uint64_t bytes)
{
    parcel->arrived = parcel->copy.data ? bytes : 0;
    if (parcel->arrived == 0)
        return;
    parcel->mover.status = gpmpi_wait_fence(&parcel->fence);
    unpack(parcel);
}

gpmpi_status gpmpi_parcel_wait(gpmpi_parcel *parcel)
{
    if (parcel->arrived == 0 || gpmpi_mover_wait(&parcel->mover) == GPMPI_OK)
        return GPMPI_OK;
    parcel->mover.status = gpmpi_wait_application(parcel->block.memory.gpu);
    unpack(parcel);
    return gpmpi_mover_wait(&parcel->mover);
}
