/* All routing policy. Each function takes the facts about a call and the user's settings and rules,
 * and returns a decision. The functions are pure, so ranks that pass the same facts get the same
 * answer, and gpmpi-info can call them too.
 *
 * - A "route" is a backend and the reason for choosing it.
 * - In a "vote", each rank describes its part of a call, and all ranks compute the same result.
 * - A "team" is the shared memory in which the ranks of a communicator on one host vote.
 * - A communicator is "cold" until a rank passes device memory, and then "warm". Most calls vote
 *   only while it is warm (see coll/vote_mode.h). */
#ifndef GPMPI_SELECT_SELECT_H
#define GPMPI_SELECT_SELECT_H

#include "runtime/call.h"
#include "select/thresholds.h"
#include "util/facts.h"
#include "util/rules.h"

/* select.c: the route of a call. */

/* Returns the backend that the user has asked for, with GPMPI_WHY_SETTING or GPMPI_WHY_RULE.
 * Returns GPMPI_BACKEND_HOST if no setting or rule applies. If the call's size is not known, a rule
 * applies only if it matches every size from `facts->bytes` up. */
gpmpi_route gpmpi_select_requested(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* Returns why `backend` cannot serve the call, or GPMPI_WHY_NONE if it can. */
gpmpi_reason gpmpi_select_obstacle(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                   gpmpi_backend backend);

/* Returns the route of a call whose ranks have agreed on the facts. It tries the requested backend,
 * then the default ones, then the MPI library's own call. If the first choice cannot serve the
 * call, the route's reason says why not. */
gpmpi_route gpmpi_select(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* The two steps of gpmpi_select, for a call with device memory. The first returns `direct`, `nccl`,
 * or `staged` for the library's own call. The second decides whether that call gets the device
 * buffers (`native`) or host copies (`staged`), which each rank may also decide for itself. */
gpmpi_route gpmpi_select_backend(const gpmpi_policy *policy, const gpmpi_facts *facts);
gpmpi_route gpmpi_select_in_library(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                    gpmpi_route requested, gpmpi_reason reason);

/* agreement.c: whether and how the ranks agree on a call. The functions are in the order in which a
 * call uses them. */

/* Returns whether the ranks must agree on this call even if their communicator is cold. */
bool gpmpi_select_must_agree(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* A cheap test for the fast path. It takes a blocking call on `count` elements of `element` bytes
 * each, which must not be 16-bit floats. If it returns true, gpmpi_select_must_agree would return
 * false. If it returns false, nothing follows. */
static inline bool gpmpi_select_never_must_agree(const gpmpi_policy *policy, uint64_t count,
                                                 uint64_t element)
{
    return policy->backend == GPMPI_BACKEND_HOST && policy->rule_count == 0 &&
           count < GPMPI_LARGE_BYTES && count * element < GPMPI_LARGE_BYTES;
}

/* With GPMPI_NCCL_NONBLOCKING, the user promises that if one rank of a nonblocking call passes
 * device buffers, all do. Returns whether that promise replaces agreement for this call. If so,
 * `route` holds the call's route. */
bool gpmpi_select_by_promise(const gpmpi_policy *policy, const gpmpi_facts *facts,
                             gpmpi_route *route);
/* Returns whether a call is staged after the backend chosen by the promise has refused it. If not,
 * the call goes on as if there were no promise. */
bool gpmpi_select_refusal_stages(const gpmpi_facts *facts, gpmpi_reason refusal);

/* Returns whether a communicator that has no team yet should make one in this call. */
bool gpmpi_select_makes_team(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* Returns whether the caller must set `facts->warm` from the vote mode before it calls
 * gpmpi_select_agreement. */
bool gpmpi_select_needs_vote_mode(const gpmpi_policy *policy, const gpmpi_facts *facts);

typedef enum gpmpi_agreement {
    GPMPI_AGREE_NONE,      /* each rank makes the MPI library's own call, staged if need be */
    GPMPI_AGREE_BY_VOTE,   /* all ranks vote, and then call gpmpi_select */
    GPMPI_AGREE_FIRST_RANK /* all adopt the gpmpi_select_proposal of the first rank to arrive */
} gpmpi_agreement;

/* Returns how the ranks agree on this call. With GPMPI_AGREE_NONE, `reason` says why they do
 * not. */
gpmpi_agreement gpmpi_select_agreement(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                       gpmpi_reason *reason);

/* For GPMPI_AGREE_BY_VOTE. A vote would make a rooted call on host buffers wait for all ranks,
 * which the MPI library's own call does not. So in such a call a rank may abstain, and all ranks
 * then take the route of gpmpi_select_skipped. The first function gives the same answer on all
 * ranks, and the second is each rank's own choice. */
static inline bool gpmpi_select_may_skip_vote(const gpmpi_facts *facts)
{
    return !facts->synchronises && facts->form == GPMPI_BLOCKING && facts->has_team;
}
bool gpmpi_select_abstains(const gpmpi_policy *policy, const gpmpi_facts *facts);
gpmpi_route gpmpi_select_skipped(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* Returns this rank's route in a call that the ranks do not agree on, for `reason`. It is the MPI
 * library's own call, on `host`, `native` or `staged`. */
gpmpi_route gpmpi_select_unagreed(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                  gpmpi_reason reason);

/* Returns the route that this rank proposes for a nonblocking call. `failed` says that this rank
 * has failed to prepare the call. `gpus_known` says that every rank has published which GPU it
 * uses, if any. */
gpmpi_route gpmpi_select_proposal(const gpmpi_policy *policy, const gpmpi_facts *facts, bool failed,
                                  bool gpus_known);

/* Returns this rank's route, once the ranks have adopted `proposal`. */
gpmpi_route gpmpi_select_adopted(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                 gpmpi_route proposal);

/* Called before a vote. Returns a mask in which bit b is set if backend b may be selected after
 * it. */
uint32_t gpmpi_select_candidates(const gpmpi_policy *policy, const gpmpi_facts *facts);

/* Returns whether a vote that has led to `route` was worth its cost, in which case the communicator
 * should be warm. */
bool gpmpi_select_vote_was_useful(const gpmpi_facts *facts, gpmpi_route route);

/* Predicts the route of a call whose facts are all known beforehand, and sets `agreement`. It
 * chains the functions above as src/coll does. */
gpmpi_route gpmpi_select_predict(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                 gpmpi_agreement *agreement);

/* strategy.c: how the selected backend carries out a call. */

/* Returns which allocations this rank exports through CUDA IPC. `own_bytes` is the size of the
 * larger of its two buffers. `direct_is_out` says that `direct` could not serve the communicator's
 * last call between GPUs. */
gpmpi_export_policy gpmpi_select_exports(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                         uint64_t own_bytes, bool direct_is_out);

/* Returns whether `direct` uses a link that its trial has found slow. It does if the user has asked
 * for `direct` in any collective, since a refusal would hold for all of the communicator's. */
bool gpmpi_select_uses_slow_links(const gpmpi_policy *policy);

/* Called after a vote. Returns how many bytes of each block to stage at once, or 0 to stage the
 * whole call at once. `element` is the size of a reduction's datatype, and 1 in other calls. */
uint64_t gpmpi_select_chunk(const gpmpi_facts *facts, uint64_t largest_block, uint64_t element);

/* Returns which trial covers a call: a number below GPMPI_TRIAL_CLASSES. `trial` is set to the
 * collective and the size that the trial uses. */
typedef struct gpmpi_trial_call {
    gpmpi_kind kind;
    uint64_t bytes;
} gpmpi_trial_call;
uint32_t gpmpi_select_trial(const gpmpi_facts *facts, gpmpi_trial_call *trial);

/* message.c: point-to-point messages. */

/* Returns the route of a message of device memory. `obstacle` says why `direct` cannot serve it, if
 * it cannot, and `native_obstacle` the same for `native`. The reason for `direct` is GPMPI_WHY_NONE
 * unless the user has asked for it: only the transfer itself shows whether the GPU is shared, and
 * how the data travels. */
gpmpi_route gpmpi_select_message(const gpmpi_policy *policy, uint64_t bytes, gpmpi_reason obstacle,
                                 gpmpi_reason native_obstacle);

/* Returns whether a CUDA-aware library that must not get a message's buffer gets a copy on the GPU,
 * and not one in host memory. */
bool gpmpi_select_gpu_copy(const gpmpi_policy *policy, uint64_t bytes);

/* Returns which allocations a rank exports for a message on that route. */
gpmpi_export_policy gpmpi_select_message_exports(gpmpi_route route, uint64_t bytes,
                                                 bool persistent);

/* Return how long a send waits, in nanoseconds: a blocking one for its receiver to start CUDA, and
 * a matched one for its receiver to take the data. `bound`: the receiver knows the receive. */
uint64_t gpmpi_select_listener_patience(uint64_t bytes);
uint64_t gpmpi_select_matched_patience(uint64_t bytes, bool bound);

/* Up to what size managed memory that is on the CPU counts as host memory, in a collective and in a
 * message; 0 for never. Ranks may differ in this, as they may in their kinds of memory. */
uint64_t gpmpi_select_managed_on_cpu(const gpmpi_policy *policy, const gpmpi_facts *facts);
uint64_t gpmpi_select_message_managed_on_cpu(const gpmpi_policy *policy, gpmpi_form form,
                                             bool many_hosts);

/* window.c: one-sided calls. */

/* Returns whether a CUDA-aware library gets a window's device memory, where `direct` could serve
 * it. */
bool gpmpi_select_native_window(const gpmpi_policy *policy);

/* Returns the route of a call that the library makes, and whose origin has device memory. `kind` is
 * GPMPI_PUT, GPMPI_GET or GPMPI_ACCUMULATE. `native_obstacle` says why the library must not get
 * that memory, if it must not. */
gpmpi_route gpmpi_select_origin(const gpmpi_policy *policy, gpmpi_kind kind, bool native_window,
                                gpmpi_reason native_obstacle);

#endif
