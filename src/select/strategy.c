/* Decides how the selected backend carries out a call. */
#include "select/select.h"

#define CHUNK_ALIGNMENT 64 /* in elements, or in bytes where nothing is reduced */

gpmpi_export_policy gpmpi_select_exports(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                         uint64_t own_bytes, bool direct_is_out)
{
    const gpmpi_backend requested = gpmpi_select_requested(policy, facts).backend;
    if (requested == GPMPI_BACKEND_DIRECT)
        return GPMPI_EXPORT_ALWAYS;
    if (requested == GPMPI_BACKEND_STAGED || direct_is_out ||
        (facts->traits & (GPMPI_HAS_HOST_OP | GPMPI_HAS_IRREGULAR)))
        return GPMPI_EXPORT_NEVER; /* no rank is likely to map them */
    return own_bytes >= GPMPI_MAP_AT_ONCE_BYTES || facts->form == GPMPI_PERSISTENT
               ? GPMPI_EXPORT_ALWAYS
               : GPMPI_EXPORT_REUSED;
}

bool gpmpi_select_uses_slow_links(const gpmpi_policy *policy)
{
    if (policy->backend != GPMPI_BACKEND_HOST)
        return policy->backend == GPMPI_BACKEND_DIRECT;
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].backend == GPMPI_BACKEND_DIRECT &&
            policy->rules[i].colls != UINT32_C(1) << GPMPI_SEND)
            return true;
    return false;
}

static uint64_t blocks_per_buffer(const gpmpi_collective *coll, uint32_t ranks)
{
    if (coll->pattern == GPMPI_PATTERN_NEIGHBORS)
        return GPMPI_CHUNK_NEIGHBORS;
    return coll->split[GPMPI_DIR_SEND] == GPMPI_SPLIT_ONE &&
                   coll->split[GPMPI_DIR_RECV] == GPMPI_SPLIT_ONE
               ? 1
               : ranks;
}

/* Ranks may describe one type signature by different derived types. So a reduction is divided into
 * chunks only if its type is predefined.
 *
 * MPICH 4.0 cannot unpack a struct from a contiguous message that arrives in fragments. Chunks
 * travel as plain bytes, which spares a rank with host buffers that fault. So a call that has both
 * host memory and a non-contiguous type goes in chunks at any size. */
uint64_t gpmpi_select_chunk(const gpmpi_facts *facts, uint64_t largest_block, uint64_t element)
{
    const gpmpi_collective *coll = &gpmpi_collectives[facts->coll];
    const bool mixed = (facts->traits & GPMPI_HAS_HOST) && (facts->traits & GPMPI_HAS_GAPS) &&
                       !gpmpi_coll_reduces(coll);
    if (facts->form != GPMPI_BLOCKING ||
        (facts->traits & (GPMPI_HAS_IRREGULAR | GPMPI_HAS_DERIVED_OP)) ||
        (!mixed && facts->bytes <= 2 * GPMPI_CHUNK_SIDE_BYTES))
        return 0;
    const uint64_t share = GPMPI_CHUNK_SIDE_BYTES / blocks_per_buffer(coll, facts->ranks);
    const uint64_t chunk =
        gpmpi_round_up(gpmpi_max(share, GPMPI_CHUNK_BLOCK_BYTES), CHUNK_ALIGNMENT * element);
    return mixed || largest_block > chunk ? chunk : 0;
}

/* An all-to-all connects every pair of ranks, so only a program that makes one gets one tried. */
uint32_t gpmpi_select_trial(const gpmpi_facts *facts, gpmpi_trial_call *trial)
{
    static const gpmpi_kind kinds[] = {GPMPI_BCAST, GPMPI_ALLTOALL, GPMPI_ALLREDUCE};
    const gpmpi_collective *coll = &gpmpi_collectives[facts->coll];
    const bool large = facts->bytes >= GPMPI_LARGE_BYTES;
    const uint32_t pattern =
        gpmpi_coll_reduces(coll) ? 2 : (uint32_t)(coll->pattern == GPMPI_PATTERN_ALLTOALL);
    *trial = (gpmpi_trial_call){
        kinds[pattern], gpmpi_round_up(large ? GPMPI_TRIAL_LARGE_BYTES : GPMPI_TRIAL_SMALL_BYTES,
                                       facts->ranks * sizeof(uint64_t))};
    return 2 * pattern + large;
}

uint64_t gpmpi_select_message_managed_on_cpu(const gpmpi_policy *policy, gpmpi_form form,
                                             bool many_hosts)
{
    if (policy->backend != GPMPI_BACKEND_HOST || form == GPMPI_PERSISTENT)
        return 0;
    return many_hosts ? GPMPI_MANAGED_ON_CPU_NETWORK_BYTES : GPMPI_MANAGED_ON_CPU_BYTES;
}

/* A CUDA-aware library would itself take the buffer for device memory. GPMPI_NCCL_NONBLOCKING
 * promises that every rank's buffers are. */
uint64_t gpmpi_select_managed_on_cpu(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->mpi != GPMPI_MPI_HOST_ONLY || facts->reduces_16_bit_floats ||
        (facts->traits & GPMPI_HAS_GPU_OP) ||
        (policy->nccl_nonblocking && facts->form != GPMPI_BLOCKING))
        return 0;
    return gpmpi_select_message_managed_on_cpu(policy, facts->form, facts->many_hosts);
}
