/* What each rank says about a call, and what all ranks make of it together. */
#ifndef GPMPI_SHM_VOTE_H
#define GPMPI_SHM_VOTE_H

#include <stdbool.h>
#include <stdint.h>

#include "util/facts.h"
#include "util/status.h"

/* With its turn number it fits one cache line. */
typedef struct gpmpi_vote {
    /* The size of every block, where MPI makes them equal. Otherwise a balance: a weighted sum of
     * what the rank sends less what it expects, so that all ranks' balances add up to 0. */
    uint64_t check;
    uint64_t bytes, block; /* its largest side and largest block */
    uint64_t gpu;          /* names a GPU of a host; 0 if the rank has none */
    uint64_t arrived_ns;
    int32_t root;
    uint32_t traits; /* GPMPI_HAS_* */
    uint8_t kind, form, op, kernel;
    uint8_t status;     /* a gpmpi_status: the rank has already failed */
    uint8_t reach[2];   /* for each side, a gpmpi_reach */
    bool launched_last; /* it was the last to launch on its GPU, for any team */
} gpmpi_vote;

/* What must be equal on all ranks, and the lowest rank that said it. */
typedef struct gpmpi_signature {
    uint64_t size;
    int32_t root;
    uint8_t kind, form, op, kernel;
    int64_t rank;
} gpmpi_signature;

/* Merging is associative and commutative, and the size does not grow with the number of ranks. */
typedef struct gpmpi_vote_result {
    gpmpi_signature least, greatest;
    uint64_t bytes, block, balance;
    uint64_t least_gpu, greatest_gpu; /* among the ranks that hold device memory */
    uint64_t placement;               /* a hash of which rank is on which GPU */
    uint32_t traits;
    uint32_t status; /* of a rank that has failed */
} gpmpi_vote_result;

gpmpi_vote_result gpmpi_vote_result_of(const gpmpi_vote *vote, uint32_t rank);
void gpmpi_vote_merge(gpmpi_vote_result *result, const gpmpi_vote_result *other);

/* GPMPI_OK if the call may go ahead, or how it fails on the rank that cast `own`. It logs any
 * difference between ranks, except in balances, which name no rank. */
gpmpi_status gpmpi_vote_check(const gpmpi_vote_result *result, const gpmpi_vote *own);

/* Whether the ranks agree on the call, but some pair disagrees on a size. */
bool gpmpi_vote_unbalanced(const gpmpi_vote_result *result);

/* Logs that one rank sends another what that one does not expect. */
void gpmpi_vote_log_sizes(const gpmpi_vote *own, uint32_t sender, uint64_t sent, uint32_t receiver,
                          uint64_t expected);

#endif
