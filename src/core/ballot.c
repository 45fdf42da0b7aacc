#include "core/ballot.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#include "core/call.h"
#include "core/op.h"
#include "select/select.h"
#include "util/arith.h"
#include "util/hash.h"
#include "util/log.h"

gpmpi_tally gpmpi_tally_of(const gpmpi_ballot *ballot, uint32_t rank)
{
    const bool uniform = gpmpi_row_uniform(&gpmpi_rows[ballot->kind]);
    const bool device = (ballot->traits & GPMPI_HAS_DEVICE) != 0;
    const gpmpi_signature said = {uniform ? ballot->check : 0,
                                  ballot->root,
                                  ballot->kind,
                                  ballot->form,
                                  ballot->op,
                                  ballot->kernel,
                                  rank};
    return (gpmpi_tally){.least = said,
                         .greatest = said,
                         .bytes = ballot->bytes,
                         .block = ballot->block,
                         .balance = uniform ? 0 : ballot->check,
                         .least_gpu = device ? ballot->gpu : UINT64_MAX,
                         .greatest_gpu = device ? ballot->gpu : 0,
                         .placement = gpmpi_hash(rank, ballot->gpu),
                         .traits = ballot->traits,
                         .status = ballot->status};
}

static int compare(const gpmpi_signature *a, const gpmpi_signature *b)
{
    return memcmp(a, b, offsetof(gpmpi_signature, rank));
}

/* `sign` is -1 to keep the least, and 1 the greatest. */
static void keep(gpmpi_signature *kept, const gpmpi_signature *other, int sign)
{
    const int order = compare(other, kept);
    if (order == 0 ? other->rank < kept->rank : (order > 0) == (sign > 0))
        *kept = *other;
}

void gpmpi_tally_join(gpmpi_tally *tally, const gpmpi_tally *other)
{
    keep(&tally->least, &other->least, -1);
    keep(&tally->greatest, &other->greatest, 1);
    tally->bytes = gpmpi_max(tally->bytes, other->bytes);
    tally->block = gpmpi_max(tally->block, other->block);
    tally->balance += other->balance;
    tally->least_gpu = gpmpi_min(tally->least_gpu, other->least_gpu);
    tally->greatest_gpu = gpmpi_max(tally->greatest_gpu, other->greatest_gpu);
    tally->placement += other->placement;
    tally->traits |= other->traits;
    tally->status = (uint32_t)gpmpi_max(tally->status, other->status);
}

static const char *name_of(uint8_t kind, uint8_t form)
{
    return gpmpi_kind_mpi_name((gpmpi_kind)kind, (gpmpi_form)form);
}

static const char *fold_name(uint8_t kernel)
{
    static const char *const names[] = {
#define X(name, lane, rule) #lane,
        GPMPI_KERNEL_LIST(X)
#undef X
            "a type without a kernel"};
    return names[kernel];
}

static gpmpi_status tell_difference(const char *call, const gpmpi_signature *a,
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
    GPMPI_ERROR("%s: rank %d reduces %s, but rank %d reduces %s", call, first, fold_name(a->kernel),
                second, fold_name(b->kernel));
    return GPMPI_ERR_TYPES_DIFFER;
}

gpmpi_status gpmpi_tally_check(const gpmpi_tally *tally, const gpmpi_ballot *own)
{
    if (own->status != GPMPI_OK)
        return (gpmpi_status)own->status;
    if (tally->status != GPMPI_OK)
        return tally->status == GPMPI_ERR_SIZES_DIFFER ? GPMPI_ERR_SIZES_DIFFER : GPMPI_ERR_PEER;
    /* A rank whose type is past the limits knows no sizes. */
    const bool blind = (tally->traits & GPMPI_HAS_IRREGULAR) != 0;
    gpmpi_signature a = tally->least, b = tally->greatest;
    if (blind)
        a.size = b.size = a.kernel = b.kernel = 0;
    if (compare(&a, &b) != 0)
        return tell_difference(name_of(own->kind, own->form), a.rank < b.rank ? &a : &b,
                               a.rank < b.rank ? &b : &a);
    return tally->balance == 0 || blind ? GPMPI_OK : GPMPI_ERR_SIZES_DIFFER;
}

bool gpmpi_tally_unbalanced(const gpmpi_tally *tally)
{
    return tally->status == GPMPI_OK && tally->balance != 0 &&
           compare(&tally->least, &tally->greatest) == 0;
}

void gpmpi_tally_tell_sizes(const gpmpi_ballot *own, uint32_t sender, uint64_t sent,
                            uint32_t receiver, uint64_t expected)
{
    GPMPI_ERROR("%s: rank %u sends %" PRIu64 " bytes to rank %u, which expects %" PRIu64 " bytes",
                name_of(own->kind, own->form), sender, sent, receiver, expected);
}
