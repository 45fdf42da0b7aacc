/* A vote is one rank's summary of a collective call: its arguments, sizes and kinds of memory.
 * Every rank merges all the votes into the same vote result. From that result the ranks detect
 * mismatched calls, and select the same route. */
#ifndef GPMPI_SHM_VOTE_H
#define GPMPI_SHM_VOTE_H

#include <stdbool.h>
#include <stdint.h>

#include "util/facts.h"
#include "util/status.h"

/* Together with the slot's sequence number, this fits one cache line. See shm/slot.h for the
 * ordering. */
typedef struct gpmpi_vote {
    /* The size of a block, if MPI requires all blocks to have one size. Otherwise it is a
     * "balance": a weighted sum of the sizes that the rank sends, minus those that it expects. If
     * every pair of ranks agrees on its sizes, the balances of all ranks add up to 0. */
    uint64_t check;
    uint64_t bytes, block; /* the size of the rank's larger buffer, and of its largest block */
    uint64_t gpu;          /* identifies a GPU and its host; 0 if the rank has none */
    uint64_t arrived_ns;   /* when the rank arrived; used to choose the launcher */
    int32_t root;
    uint32_t traits; /* GPMPI_HAS_* */
    uint8_t kind, form, op, kernel;
    uint8_t status;     /* a gpmpi_status; an error if the rank has already failed */
    uint8_t reach[2];   /* a gpmpi_reach for each gpmpi_direction */
    bool launched_last; /* the rank was the last to launch on its GPU, for any team */
} gpmpi_vote;

/* The arguments that must be equal on all ranks, and the lowest rank that passed these values. */
typedef struct gpmpi_signature {
    uint64_t size;
    int32_t root;
    uint8_t kind, form, op, kernel;
    int64_t rank;
} gpmpi_signature;

/* The votes of some ranks, merged. Merging is associative and commutative, and the result has a
 * fixed size, so an MPI reduction can compute it too. */
typedef struct gpmpi_vote_result {
    gpmpi_signature least, greatest;  /* equal, but for `rank`, if the calls match */
    uint64_t bytes, block, balance;   /* two maxima and a sum */
    uint64_t least_gpu, greatest_gpu; /* among the ranks that hold device memory */
    uint64_t placement;               /* a hash of which rank is on which GPU */
    uint32_t traits;
    uint32_t status; /* of a rank that has failed */
} gpmpi_vote_result;

gpmpi_vote_result gpmpi_vote_result_of(const gpmpi_vote *vote, uint32_t rank);
void gpmpi_vote_merge(gpmpi_vote_result *result, const gpmpi_vote_result *other);

/* Returns GPMPI_OK if the call may go ahead, or else the error for the rank whose vote is `own`. It
 * logs how the ranks differ, unless only their balances do, since those do not show which ranks
 * disagree. */
gpmpi_status gpmpi_vote_check(const gpmpi_vote_result *result, const gpmpi_vote *own);

/* Returns whether the ranks made the same call, but some pair of them disagrees on a size. */
bool gpmpi_vote_unbalanced(const gpmpi_vote_result *result);

/* Logs that `sender` sends `sent` bytes where `receiver` expects `expected`. */
void gpmpi_vote_log_sizes(const gpmpi_vote *own, uint32_t sender, uint64_t sent, uint32_t receiver,
                          uint64_t expected);

#endif
