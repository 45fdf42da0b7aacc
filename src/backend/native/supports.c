/* Which calls `native` can serve. */
#include "backend/backend.h"

/* Open MPI crashes on device memory in nonblocking reductions, and in some blocking ones. */
static bool library_can_reduce(const gpmpi_facts *facts)
{
    return facts->form == GPMPI_BLOCKING &&
           (facts->coll == GPMPI_ALLREDUCE || facts->coll == GPMPI_REDUCE) &&
           !facts->reduces_16_bit_floats && !(facts->traits & GPMPI_HAS_GPU_OP);
}

gpmpi_reason gpmpi_native_supports(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    (void)policy;
    if (facts->mpi == GPMPI_MPI_HOST_ONLY)
        return GPMPI_WHY_MPI_NOT_AWARE;
    if (facts->traits & GPMPI_HAS_MPI_FAULT)
        return GPMPI_WHY_TRIAL_FAILED;
    if (facts->traits & GPMPI_HAS_HOST_OP)
        return GPMPI_WHY_HOST_OP;
    if (facts->traits & GPMPI_HAS_IRREGULAR)
        return GPMPI_WHY_IRREGULAR;
    /* These libraries copy a strided type piece by piece. */
    if (facts->coll == GPMPI_REDUCE_LOCAL ||
        (facts->traits & (GPMPI_HAS_MPI_LIMIT | GPMPI_HAS_GAPS)))
        return GPMPI_WHY_MPI_LIMIT;
    const gpmpi_collective *coll = &gpmpi_collectives[facts->coll];
    if (gpmpi_coll_reduces(coll) && !library_can_reduce(facts))
        return GPMPI_WHY_MPI_LIMIT;
    /* An all-to-all in place goes through a buffer that the library copies with the CPU. */
    if (coll->pattern == GPMPI_PATTERN_ALLTOALL && (facts->traits & GPMPI_HAS_IN_PLACE))
        return GPMPI_WHY_MPI_LIMIT;
    if (facts->mpi == GPMPI_MPI_UCC && (!facts->voted || (facts->traits & GPMPI_HAS_HOST)))
        return GPMPI_WHY_UCC;
    /* To UCC, managed memory is a third kind, and its CUDA transport needs IPC handles. */
    if (facts->mpi == GPMPI_MPI_UCC && (facts->traits & GPMPI_HAS_UNMAPPABLE))
        return GPMPI_WHY_MPI_LIMIT;
    return GPMPI_WHY_NONE;
}
