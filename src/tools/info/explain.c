/* gpmpi-info --explain. gpmpi_select answers for calls whose ranks vote; the rest are here. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/call.h"
#include "select/select.h"
#include "tools/info/info.h"
#include "util/settings.h"
#include "util/units.h"

/* `note` is NULL, or what the reason alone does not say. */
typedef struct answer {
    gpmpi_route route;
    const char *note;
} answer;

/* Before a vote, rules apply only where every rank knows the call's size. */
static gpmpi_route early_request(const gpmpi_question *question)
{
    gpmpi_policy policy = gpmpi_config.policy;
    if (question->kind == GPMPI_REDUCE_LOCAL || !gpmpi_collectives[question->kind].sized)
        policy.rule_count = 0;
    return gpmpi_select_requested(&policy, question->kind, question->bytes);
}

/* Why the ranks would not vote, as coll/dispatch.c has it; GPMPI_WHY_NONE if they would. */
static gpmpi_reason why_no_vote(const gpmpi_question *question)
{
    if (question->intercomm)
        return GPMPI_WHY_INTERCOMM;
    if (question->ranks == 1)
        return GPMPI_WHY_NONE;
    const bool blocking = question->form == GPMPI_BLOCKING;
    const bool sized = gpmpi_collectives[question->kind].sized;
    const gpmpi_backend requested = early_request(question).backend;
    if (question->hosts > 1 && !blocking)
        return gpmpi_config.policy.nccl_nonblocking ? GPMPI_WHY_NONE : GPMPI_WHY_NOT_BLOCKING;
    if (requested == GPMPI_BACKEND_DIRECT || requested == GPMPI_BACKEND_NCCL ||
        question->form == GPMPI_PERSISTENT ||
        (blocking && sized && question->bytes >= GPMPI_LARGE_BYTES))
        return GPMPI_WHY_NONE;
    if (question->hosts > 1 && sized)
        return GPMPI_WHY_SMALL;
    return question->cold ? GPMPI_WHY_COLD : GPMPI_WHY_NONE;
}

static gpmpi_route voted_route(const gpmpi_question *question)
{
    gpmpi_facts facts = {.coll = question->kind,
                         .form = question->form,
                         .bytes = question->bytes,
                         .ranks = question->ranks,
                         .gpus = question->gpus,
                         .many_hosts = question->hosts > 1,
                         .traits = question->traits};
    if (question->no_nccl)
        facts.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_NO_NCCL;
    if (question->no_peer_access && question->gpus > 1)
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_NO_PEER_ACCESS;
    return gpmpi_select(&gpmpi_config.policy, &facts);
}

static answer work_out(const gpmpi_question *question)
{
    const gpmpi_route host = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    const char *no_vote = question->traits & GPMPI_HAS_HOST
                              ? "the ranks do not vote, so those with host buffers report host"
                              : NULL;
    if (gpmpi_config.disable)
        return (answer){{GPMPI_BACKEND_HOST, GPMPI_WHY_NONE},
                        "GPMPI_DISABLE hands every call to the MPI library as it is"};
    if (!(question->traits & GPMPI_HAS_DEVICE))
        return (answer){host, NULL};
    if (question->bytes == 0)
        return (answer){host, "a call that moves no bytes has no device buffer"};
    if (question->kind >= GPMPI_COLLS)
        return (answer){{GPMPI_BACKEND_STAGED, GPMPI_WHY_POINT_TO_POINT},
                        "an MPI library that is CUDA-aware gets the call as it is"};
    const gpmpi_reason unvoted = why_no_vote(question);
    if (unvoted != GPMPI_WHY_NONE && early_request(question).backend == GPMPI_BACKEND_STAGED)
        return (answer){early_request(question), no_vote};
    if (unvoted != GPMPI_WHY_NONE)
        return (answer){{GPMPI_BACKEND_STAGED, unvoted}, no_vote};
    return (answer){voted_route(question), NULL};
}

static const char *plural(uint32_t count)
{
    return count == 1 ? "" : "s";
}

int gpmpi_info_explain(const gpmpi_question *question)
{
    char message[GPMPI_SETTINGS_MESSAGE];
    if (!gpmpi_settings_load(message, sizeof message)) {
        fprintf(stderr, "gpmpi-info: %s\n", message);
        return EXIT_FAILURE;
    }
    const answer found = work_out(question);
    const gpmpi_reason reason = found.route.reason;
    gpmpi_info_field(
        "call", "%s of %s, %" PRIu32 " rank%s on %" PRIu32 " GPU%s of %" PRIu32 " host%s",
        gpmpi_kind_mpi_name(question->kind, question->form),
        gpmpi_units_volume(question->bytes).text, question->ranks, plural(question->ranks),
        question->gpus, plural(question->gpus), question->hosts, plural(question->hosts));
    gpmpi_info_field("backend", "%s", gpmpi_backend_name(found.route.backend));
    if (reason != GPMPI_WHY_NONE)
        gpmpi_info_field("reason", "%s: %s", gpmpi_reason_name(reason),
                         gpmpi_reason_meaning(reason));
    if (gpmpi_reason_cure(reason))
        gpmpi_info_field("cure", "%s", gpmpi_reason_cure(reason));
    if (found.note)
        gpmpi_info_field("note", "%s", found.note);
    return EXIT_SUCCESS;
}
