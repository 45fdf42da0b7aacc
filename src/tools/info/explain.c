/* gpmpi-info --explain: it states a call's facts, and prints what src/select makes of them. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/call.h"
#include "select/select.h"
#include "tools/info/info.h"
#include "util/settings.h"
#include "util/units.h"

/* The backend is GPMPI_BACKENDS if none can serve the call. `note` is NULL, or what the reason
 * alone does not say. */
typedef struct answer {
    gpmpi_route route;
    const char *note;
} answer;

static gpmpi_reason native_obstacle(const gpmpi_question *question)
{
    if (question->mpi == GPMPI_MPI_HOST_ONLY)
        return GPMPI_WHY_MPI_NOT_AWARE;
    return question->traits & GPMPI_HAS_MPI_LIMIT ? GPMPI_WHY_MPI_LIMIT : GPMPI_WHY_NONE;
}

/* The facts that the library would find, with the question's size as that of every rank. */
static gpmpi_facts facts_of(const gpmpi_question *question)
{
    const bool local = question->kind == GPMPI_REDUCE_LOCAL;
    const gpmpi_collective *coll = &gpmpi_collectives[local ? GPMPI_ALLREDUCE : question->kind];
    gpmpi_facts facts = {.coll = question->kind,
                         .form = question->form,
                         .ranks = question->ranks,
                         .mpi = question->mpi,
                         .posed_gpus = gpmpi_config.posed_gpu > 0,
                         .many_hosts = question->hosts > 1,
                         .has_team = question->hosts == 1 && question->ranks <= GPMPI_DIRECT_RANKS,
                         .synchronises = coll->synchronises,
                         .warm = !question->cold,
                         .no_vote_reason =
                             question->intercomm ? GPMPI_WHY_INTERCOMM : GPMPI_WHY_NONE,
                         .size_is_known = coll->sized && !question->intercomm,
                         .bytes = question->bytes,
                         .traits = question->traits,
                         .gpus = question->gpus};
    /* What the backends find out only when they try. */
    if (question->no_nccl)
        facts.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_NO_NCCL;
    if (question->form != GPMPI_BLOCKING && question->gpus < question->ranks)
        facts.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_NOT_BLOCKING;
    if (question->no_peer_access && question->gpus > 1)
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_NO_PEER_ACCESS;
    return facts;
}

/* What keeps a message from `direct`, in the order in which the library finds out. */
static gpmpi_reason message_obstacle(const gpmpi_question *question)
{
    if (question->intercomm)
        return GPMPI_WHY_INTERCOMM;
    if (question->hosts > 1)
        return GPMPI_WHY_POINT_TO_POINT;
    if ((question->traits & GPMPI_HAS_HOST) && question->kind == GPMPI_RECV)
        return GPMPI_WHY_HOST_PEER;
    return GPMPI_WHY_NONE;
}

/* The library learns how a direct message travels only by moving it. */
static gpmpi_reason direct_reason(const gpmpi_question *question, gpmpi_route route)
{
    const gpmpi_export_policy exports =
        gpmpi_select_message_exports(route, question->bytes, question->form == GPMPI_PERSISTENT);
    if (question->no_peer_access && question->gpus > 1)
        return GPMPI_WHY_NO_PEER_ACCESS;
    if (question->traits & GPMPI_HAS_HOST)
        return GPMPI_WHY_HOST_PEER;
    if (question->traits & GPMPI_HAS_UNMAPPABLE)
        return GPMPI_WHY_UNMAPPABLE;
    if ((question->traits & GPMPI_HAS_NEW) && exports == GPMPI_EXPORT_REUSED)
        return GPMPI_WHY_NEW_BUFFER;
    if (route.reason != GPMPI_WHY_NONE)
        return route.reason;
    return question->gpus > 1 ? GPMPI_WHY_MANY_GPUS : GPMPI_WHY_SHARED_GPU;
}

static answer explain_message(const gpmpi_question *question)
{
    const gpmpi_route route =
        gpmpi_select_message(&gpmpi_config.policy, question->bytes, message_obstacle(question),
                             native_obstacle(question));
    if (route.backend == GPMPI_BACKEND_DIRECT)
        return (answer){{route.backend, direct_reason(question, route)}, NULL};
    if (route.reason == GPMPI_WHY_MPI_LIMIT && question->form != GPMPI_PERSISTENT &&
        gpmpi_select_gpu_copy(&gpmpi_config.policy, question->bytes))
        return (answer){{GPMPI_BACKEND_NATIVE, GPMPI_WHY_GPU_COPY}, NULL};
    return (answer){route, question->mpi == GPMPI_MPI_HOST_ONLY
                               ? "--cuda-aware gives the route over a CUDA-aware MPI library"
                               : NULL};
}

/* With --memory mixed, the origin has device memory and the window has host memory. */
static answer explain_one_sided(const gpmpi_question *question)
{
    const gpmpi_policy *policy = &gpmpi_config.policy;
    const gpmpi_reason not_native = native_obstacle(question);
    gpmpi_reason not_direct = GPMPI_WHY_NONE;
    if ((question->traits & GPMPI_HAS_HOST) || question->managed)
        return (answer){gpmpi_select_origin(policy, question->kind, false, not_native),
                        "the MPI library serves a window of host or managed memory"};
    if (question->no_peer_access && question->gpus > 1)
        not_direct = GPMPI_WHY_NO_PEER_ACCESS;
    if (question->traits & GPMPI_HAS_UNMAPPABLE)
        not_direct = GPMPI_WHY_UNMAPPABLE;
    if (question->hosts > 1)
        not_direct = GPMPI_WHY_MANY_HOSTS;
    if (not_native == GPMPI_WHY_NONE &&
        (not_direct != GPMPI_WHY_NONE || gpmpi_select_native_window(policy)))
        return (answer){gpmpi_select_origin(policy, question->kind, true, not_native), NULL};
    if (not_direct != GPMPI_WHY_NONE)
        return (answer){{GPMPI_BACKENDS, not_direct},
                        "MPI_Win_create fails on such memory; --memory mixed gives the route to a "
                        "window of host memory"};
    return (answer){
        {GPMPI_BACKEND_DIRECT, question->gpus > 1 ? GPMPI_WHY_MANY_GPUS : GPMPI_WHY_SHARED_GPU},
        NULL};
}

static answer work_out(const gpmpi_question *question)
{
    const gpmpi_route host = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    if (gpmpi_config.disable)
        return (answer){{GPMPI_BACKEND_HOST, GPMPI_WHY_NONE},
                        "GPMPI_DISABLE hands every call to the MPI library as it is"};
    if (!(question->traits & GPMPI_HAS_DEVICE))
        return (answer){host, NULL};
    if (question->bytes == 0)
        return (answer){host, "a call that moves no bytes has no device buffer"};
    if (question->kind >= GPMPI_PUT && question->kind <= GPMPI_ACCUMULATE)
        return explain_one_sided(question);
    if (question->kind == GPMPI_FILE_READ || question->kind == GPMPI_FILE_WRITE)
        return (answer){{GPMPI_BACKEND_STAGED, GPMPI_WHY_FILE}, NULL};
    if (question->kind == GPMPI_PSEND || question->kind == GPMPI_PRECV)
        return (answer){{GPMPI_BACKEND_STAGED, GPMPI_WHY_PARTITIONED}, NULL};
    if (question->kind >= GPMPI_PACK)
        return (answer){{GPMPI_BACKEND_STAGED, GPMPI_WHY_POINT_TO_POINT}, NULL};
    if (question->kind >= GPMPI_COLLS)
        return explain_message(question);
    const gpmpi_facts facts = facts_of(question);
    gpmpi_agreement agreement = GPMPI_AGREE_NONE;
    const gpmpi_route route = gpmpi_select_predict(&gpmpi_config.policy, &facts, &agreement);
    const bool differs = agreement == GPMPI_AGREE_NONE && (question->traits & GPMPI_HAS_HOST);
    return (answer){route, differs ? "the ranks do not vote, so those with host buffers report host"
                                   : NULL};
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
    gpmpi_info_field(
        "backend", "%s",
        found.route.backend == GPMPI_BACKENDS ? "none" : gpmpi_backend_name(found.route.backend));
    if (reason != GPMPI_WHY_NONE)
        gpmpi_info_field("reason", "%s: %s", gpmpi_reason_name(reason),
                         gpmpi_reason_meaning(reason));
    if (gpmpi_reason_cure(reason))
        gpmpi_info_field("cure", "%s", gpmpi_reason_cure(reason));
    if (found.note)
        gpmpi_info_field("note", "%s", found.note);
    return EXIT_SUCCESS;
}
