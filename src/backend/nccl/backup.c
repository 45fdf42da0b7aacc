#include "backend/nccl/backup.h"

#include <stdlib.h>

#include "cuda/retry.h"
#include "datatype/copier.h"

static gpmpi_status copy_input(const gpmpi_operands *operands, void *backup,
                               __typeof__(gpmpi_copier_pack) *pack_or_unpack)
{
    const gpmpi_side *input = &operands->side[GPMPI_DIR_SEND];
    gpmpi_packed_address place = {(uintptr_t)backup, false};
    gpmpi_copier copier = {0};
    for (uint32_t i = 0; i < input->blocks; i++) {
        const gpmpi_block block = gpmpi_side_block(input, i);
        if (block.bytes > 0)
            pack_or_unpack(&copier, &block, 0, block.bytes, place);
        place.address += block.bytes;
    }
    return gpmpi_copier_wait(&copier);
}

bool gpmpi_backup_save(const gpmpi_operands *operands, void **backup)
{
    const uint64_t bytes = operands->side[GPMPI_DIR_SEND].bytes;
    *backup = NULL;
    /* The root of a scatter in place receives nothing. */
    if (!operands->in_place || operands->coll->pattern == GPMPI_PATTERN_SCATTER || bytes == 0)
        return true;
    *backup = malloc(bytes);
    return *backup && copy_input(operands, *backup, gpmpi_copier_pack) == GPMPI_OK;
}

gpmpi_status gpmpi_backup_restore(const gpmpi_operands *operands, void *backup)
{
    return backup ? GPMPI_RETRY(copy_input(operands, backup, gpmpi_copier_unpack)) : GPMPI_OK;
}
