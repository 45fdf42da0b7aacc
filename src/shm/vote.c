#include "shm/vote.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#include "datatype/op.h"
#include "runtime/call.h"
#include "util/arith.h"
#include "util/hash.h"
#include "util/log.h"

gpmpi_vote_result gpmpi_vote_result_of(const gpmpi_vote *vote, uint32_t rank)
{
    const bool uniform = gpmpi_coll_uniform(&gpmpi_collectives[vote->kind]);
    const bool device = (vote->traits & GPMPI_HAS_DEVICE) != 0;
    const gpmpi_signature signature = {uniform ? vote->check : 0,
                                       vote->root,
                                       vote->kind,
                                       vote->form,
                                       vote->op,
                                       vote->kernel,
                                       rank};
    return (gpmpi_vote_result){.least = signature,
                               .greatest = signature,
                               .bytes = vote->bytes,
                               .block = vote->block,
                               .balance = uniform ? 0 : vote->check,
                               .least_gpu = device ? vote->gpu : UINT64_MAX,
                               .greatest_gpu = device ? vote->gpu : 0,
                               .placement = gpmpi_hash(rank, vote->gpu),
                               .traits = vote->traits,
                               .status = vote->status};
}

static int compare(const gpmpi_signature *a, const gpmpi_signature *b)
{
    return memcmp(a, b, offsetof(gpmpi_signature, rank));
}

/* Keeps the lesser signature if `sign` is -1, and the greater if it is 1. The lower rank wins a
 * tie. */
static void keep(gpmpi_signature *kept, const gpmpi_signature *other, int sign)
{
    const int order = compare(other, kept);
    if (order == 0 ? other->rank < kept->rank : (order > 0) == (sign > 0))
        *kept = *other;
}

void gpmpi_vote_merge(gpmpi_vote_result *result, const gpmpi_vote_result *other)
{
    keep(&result->least, &other->least, -1);
    keep(&result->greatest, &other->greatest, 1);
    result->bytes = gpmpi_max(result->bytes, other->bytes);
    result->block = gpmpi_max(result->block, other->block);
    result->balance += other->balance;
    result->least_gpu = gpmpi_min(result->least_gpu, other->least_gpu);
    result->greatest_gpu = gpmpi_max(result->greatest_gpu, other->greatest_gpu);
    result->placement += other->placement;
    result->traits |= other->traits;
    result->status = (uint32_t)gpmpi_max(result->status, other->status);
}

static const char *name_of(uint8_t kind, uint8_t form)
{
    return gpmpi_kind_mpi_name((gpmpi_kind)kind, (gpmpi_form)form);
}

static const char *reduced_type_name(uint8_t kernel)
{
    static const char *const names[] = {
#define X(name, lane, rule) #lane,
        GPMPI_KERNEL_LIST(X)
#undef X
            "a type without a kernel"};
    return names[kernel];
}

static gpmpi_status log_difference(const char *call, const gpmpi_signature *a,
                                   const gpmpi_signature *b)
{
    const int first = (int)a->rank, second = (int)b->rank;
    if (a->kind != b->kind || a->form != b->form) {
        GPMPI_ERROR("%s: rank %d called %s, but rank %d called %s", call, first,
                    name_of(a->kind, a->form), second, name_of(b->kind, b->form));
        return GPMPI_ERR_CALLS_DIFFER;
    }
    if (a->root != b->root) {
        GPMPI_ERROR("%s: rank %d passed root %d, but rank %d passed root %d", call, first,
                    (int)a->root, second, (int)b->root);
        return GPMPI_ERR_ROOTS_DIFFER;
    }
    if (a->op != b->op) {
        GPMPI_ERROR("%s: rank %d passed %s, but rank %d passed %s", call, first,
                    gpmpi_op_name((gpmpi_op)a->op), second, gpmpi_op_name((gpmpi_op)b->op));
        return GPMPI_ERR_OPS_DIFFER;
    }
    if (a->size != b->size) {
        GPMPI_ERROR("%s: rank %d passed %" PRIu64 " bytes, but rank %d passed %" PRIu64 " bytes",
                    call, first, a->size, second, b->size);
        return GPMPI_ERR_SIZES_DIFFER;
    }
    GPMPI_ERROR("%s: rank %d reduces %s, but rank %d reduces %s", call, first,
                reduced_type_name(a->kernel), second, reduced_type_name(b->kernel));
    return GPMPI_ERR_TYPES_DIFFER;
}

gpmpi_status gpmpi_vote_check(const gpmpi_vote_result *result, const gpmpi_vote *own)
{
    if (own->status != GPMPI_OK)
        return (gpmpi_status)own->status;
    if (result->status != GPMPI_OK)
        return result->status == GPMPI_ERR_SIZES_DIFFER ? GPMPI_ERR_SIZES_DIFFER : GPMPI_ERR_PEER;
    /* A rank whose datatype is past gpmpi's limits cannot report its sizes. */
    const bool sizes_unknown = (result->traits & GPMPI_HAS_IRREGULAR) != 0;
    gpmpi_signature a = result->least, b = result->greatest;
    if (sizes_unknown)
        a.size = b.size = a.kernel = b.kernel = 0;
    if (compare(&a, &b) != 0)
        return log_difference(name_of(own->kind, own->form), a.rank < b.rank ? &a : &b,
                              a.rank < b.rank ? &b : &a);
    return result->balance == 0 || sizes_unknown ? GPMPI_OK : GPMPI_ERR_SIZES_DIFFER;
}

bool gpmpi_vote_unbalanced(const gpmpi_vote_result *result)
{
    return result->status == GPMPI_OK && result->balance != 0 &&
           compare(&result->least, &result->greatest) == 0;
}

void gpmpi_vote_log_sizes(const gpmpi_vote *own, uint32_t sender, uint64_t sent, uint32_t receiver,
                          uint64_t expected)
{
    GPMPI_ERROR("%s: rank %u sends %" PRIu64 " bytes to rank %u, which expects %" PRIu64 " bytes",
                name_of(own->kind, own->form), sender, sent, receiver, expected);
}
