/* All routing policy: facts and the user's rules in, a decision out. These functions are pure, so
 * ranks that pass the same facts get the same answer, and gpmpi-info calls them too. */
#ifndef GPMPI_SELECT_SELECT_H
#define GPMPI_SELECT_SELECT_H

#include "runtime/call.h"
#include "select/thresholds.h"
#include "util/facts.h"
#include "util/rules.h"

/* select.c: the route of a call. */

/* The backend that the user has asked for, with GPMPI_WHY_SETTING or GPMPI_WHY_RULE; or
 * GPMPI_BACKEND_HOST if nothing was said about this call. Where the call's size is not known, a
 * rule applies only if it would at every size from `facts->bytes` up. */
gpmpi_route gpmpi_select_requested(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* Why `backend` cannot serve the call, or GPMPI_WHY_NONE. */
gpmpi_reason gpmpi_select_obstacle(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                   gpmpi_backend backend);

/* The route of a call whose ranks have agreed on the facts. Where the first choice cannot serve,
 * the reason is its obstacle. */
gpmpi_route gpmpi_select(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* agreement.c: whether and how the ranks agree on a call. In the order of use: */

/* Whether the ranks must agree on this call even if their communicator is cold. */
bool gpmpi_select_must_agree(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* A quick part of the same, for a blocking call of `count` elements that are not 16-bit floats:
 * true only if the answer is no. */
static inline bool gpmpi_select_never_must_agree(const gpmpi_policy *policy, uint64_t count,
                                                 uint64_t element)
{
    return policy->backend == GPMPI_BACKEND_HOST && policy->rule_count == 0 &&
           count < GPMPI_LARGE_BYTES && count * element < GPMPI_LARGE_BYTES;
}

/* Whether the user's promise (GPMPI_NCCL_NONBLOCKING) stands in for an agreement; then it sets
 * `route`. If that backend refuses, the second function says whether the call is then staged. If
 * not, it goes on as if there were no promise. */
bool gpmpi_select_by_promise(const gpmpi_policy *policy, const gpmpi_facts *facts,
                             gpmpi_route *route);
bool gpmpi_select_refusal_stages(gpmpi_reason refusal);

/* Whether a communicator that has no team yet should make one in this call. */
bool gpmpi_select_makes_team(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* Whether the answer of the next function depends on `facts->warm`. */
bool gpmpi_select_needs_vote_mode(const gpmpi_policy *policy, const gpmpi_facts *facts);

typedef enum gpmpi_agreement {
    GPMPI_AGREE_NONE,      /* each rank makes the MPI library's own call, staged if need be */
    GPMPI_AGREE_BY_VOTE,   /* all ranks vote, and then call gpmpi_select */
    GPMPI_AGREE_FIRST_RANK /* all adopt the gpmpi_select_proposal of the first rank to arrive */
} gpmpi_agreement;

/* With GPMPI_AGREE_NONE, it sets `reason` to why. */
gpmpi_agreement gpmpi_select_agreement(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                       gpmpi_reason *reason);

/* This rank's route in a call that goes to the MPI library for `reason`. */
gpmpi_route gpmpi_select_unagreed(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                  gpmpi_reason reason);

/* The route that this rank proposes for a nonblocking call. `failed`: its preparations have.
 * `gpus_known`: every rank has said which GPU it uses, if any. */
gpmpi_route gpmpi_select_proposal(const gpmpi_policy *policy, const gpmpi_facts *facts, bool failed,
                                  bool gpus_known);

/* This rank's route, once `proposal` has been adopted. */
gpmpi_route gpmpi_select_adopted(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                 gpmpi_route proposal);

/* Before a vote: bit b is set if backend b may be selected after it. */
uint32_t gpmpi_select_candidates(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* After a vote: whether it was worth its cost, so that the communicator should be warm. */
bool gpmpi_select_vote_was_useful(const gpmpi_facts *facts);

/* All of the above, as src/coll chains them, for a call whose facts are all known beforehand. */
gpmpi_route gpmpi_select_predict(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                 gpmpi_agreement *agreement);

/* strategy.c: how the selected backend goes about a call. */

/* Which allocations a rank exports, if its own larger buffer has `own_bytes`. `many_gpus`: the
 * communicator's last vote found several GPUs. */
gpmpi_export_policy gpmpi_select_exports(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                         uint64_t own_bytes, bool many_gpus);

/* After a vote: the bytes of each block to stage at once, or 0 to stage the call whole. `element`
 * is the size of the reduced type, or 1. */
uint64_t gpmpi_select_chunk(const gpmpi_facts *facts, uint64_t largest_block, uint64_t element);

#endif
