#include "backend/nccl/nccl.h"

/* NCCL is not loaded yet, so every call falls to the next backend. */
gpmpi_status gpmpi_nccl_run(const gpmpi_operands *operands, const gpmpi_tally *tally,
                            gpmpi_reason *refusal)
{
    (void)operands;
    (void)tally;
    *refusal = GPMPI_WHY_NO_NCCL;
    return GPMPI_OK;
}

void gpmpi_nccl_finish(void)
{
}
