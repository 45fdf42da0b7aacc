#include "p2p/irregular.h"

#include <stdlib.h>

#include "p2p/engine.h"
#include "p2p/library.h"
#include "runtime/runtime.h"
#include "util/arith.h"

#define COPY_TAG 2 /* on gpmpi's own communicator, where NCCL's abort messages have tag 1 */

gpmpi_irregular *gpmpi_irregular_create(const gpmpi_p2p_side *side)
{
    gpmpi_irregular *irregular = calloc(1, sizeof *irregular);
    if (!irregular)
        return NULL;
    irregular->side = *side;
    if (PMPI_Type_contiguous(1, side->type, &irregular->side.type) != MPI_SUCCESS) {
        free(irregular);
        return NULL;
    }
    PMPI_Type_commit(&irregular->side.type);
    MPI_Count size = 0;
    PMPI_Type_size_x(side->type, &size);
    irregular->capacity = (uint64_t)size * (uint64_t)side->count;
    return irregular;
}

void gpmpi_irregular_destroy(gpmpi_irregular *irregular)
{
    if (!irregular)
        return;
    PMPI_Type_free(&irregular->side.type);
    free(gpmpi_pointer(irregular->packed.buffer));
    free(irregular);
}

gpmpi_status gpmpi_irregular_reserve(gpmpi_irregular *irregular, uint64_t bytes)
{
    bytes = gpmpi_min(bytes, irregular->capacity);
    if (MPI_VERSION < 4 && bytes > INT32_MAX) /* the library could not count the packed bytes */
        return GPMPI_ERR_LIMIT;
    free(gpmpi_pointer(irregular->packed.buffer));
    irregular->packed = (gpmpi_block){.buffer = gpmpi_address(malloc(gpmpi_max(bytes, 1))),
                                      .count = bytes,
                                      .bytes = bytes,
                                      .layout = gpmpi_layout_predefined(MPI_BYTE)};
    return irregular->packed.buffer ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

gpmpi_p2p_side gpmpi_irregular_packed_side(const gpmpi_irregular *irregular)
{
    return (gpmpi_p2p_side){gpmpi_pointer(irregular->packed.buffer),
                            (int64_t)irregular->packed.bytes, MPI_PACKED, irregular->side.peer,
                            irregular->side.tag};
}

/* Unlike MPI_Unpack, a message may end within an element. The lock keeps two threads' messages
 * apart. */
static gpmpi_status copy(gpmpi_p2p_side from, gpmpi_p2p_side to)
{
    PMPI_Comm_rank(gpmpi_process.world, &from.peer);
    to.peer = from.peer;
    to.tag = from.tag = COPY_TAG;
    gpmpi_p2p_lock();
    const int code = gpmpi_library_sendrecv(&(const gpmpi_p2p_call){
        .send = from, .recv = to, .comm = gpmpi_process.world, .status = MPI_STATUS_IGNORE});
    gpmpi_p2p_unlock();
    return code == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_MPI;
}

gpmpi_status gpmpi_irregular_pack(const gpmpi_irregular *irregular)
{
    return copy(irregular->side, gpmpi_irregular_packed_side(irregular));
}

gpmpi_status gpmpi_irregular_unpack(const gpmpi_irregular *irregular)
{
    return copy(gpmpi_irregular_packed_side(irregular), irregular->side);
}
