/* gpmpi-info --explain. gpmpi_select answers for calls whose ranks vote; the rest are here. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "select/select.h"
#include "tools/info/info.h"
#include "util/settings.h"
#include "util/units.h"

/* `note` is NULL, or what the reason alone does not say. */
typedef struct answer {
    gpmpi_route route;
    const char *note;
} answer;

static bool size_is_common(gpmpi_kind coll)
{
    const bool neighbors = coll >= GPMPI_NEIGHBOR_ALLGATHER && coll <= GPMPI_NEIGHBOR_ALLTOALLW;
    return !neighbors && coll != GPMPI_GATHERV && coll != GPMPI_SCATTERV &&
           coll != GPMPI_ALLGATHERV && coll != GPMPI_ALLTOALLV && coll != GPMPI_ALLTOALLW;
}

static bool votes_when_cold(const gpmpi_question *question)
{
    if (question->ranks == 1 || question->hosts > 1 || question->form == GPMPI_PERSISTENT ||
        gpmpi_config.policy.backend != GPMPI_BACKEND_HOST)
        return true;
    return question->form == GPMPI_BLOCKING && size_is_common(question->kind) &&
           question->bytes >= GPMPI_LARGE_BYTES;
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
    if (question->intercomm)
        return (answer){{GPMPI_BACKEND_STAGED, GPMPI_WHY_INTERCOMM}, no_vote};
    if (question->cold && !votes_when_cold(question))
        return (answer){{GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD}, no_vote};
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
