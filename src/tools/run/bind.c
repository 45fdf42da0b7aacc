#include "tools/run/bind.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/run/rendezvous.h"
#include "topo/topo.h"
#include "util/hash.h"

/* Queries the driver in a child process, so that the MPI program inherits no driver state. `survey`
 * must be in shared memory. */
static bool survey_in_child(gpmpi_survey *survey, gpmpi_message *why)
{
    const pid_t child = fork();
    if (child < 0)
        return gpmpi_message_add(why, "fork: %s", strerror(errno));
    if (child == 0) {
        gpmpi_survey_take(survey);
        _exit(0);
    }
    /* With SIGCHLD ignored this fails, but only once the child has ended. */
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    return survey->count > 0 ||
           gpmpi_message_add(why, "found no GPU (%s); gpmpi-info says more", survey->why_none.text);
}

/* Where the ranks do not choose together, each takes its rank modulo the number of GPUs. That
 * ignores locality, but also uses every GPU before it shares one. */
static uint32_t choose_ordinal(const gpmpi_survey *survey, const gpmpi_local_rank *local,
                               int timeout_ms, gpmpi_message *why)
{
    const char *bus_ids[GPMPI_SURVEY_GPUS] = {NULL};
    gpmpi_gpu_view view = {.count = (uint32_t)survey->count};
    uint32_t ordinal = 0;
    for (size_t i = 0; i < survey->count; i++) {
        bus_ids[i] = survey->gpus[i].bus_id;
        view.key = gpmpi_hash_bytes(view.key, bus_ids[i], strlen(bus_ids[i]));
    }
    const bool apart = gpmpi_topo_distances(bus_ids, survey->count, view.distances);
    gpmpi_topo_finish();
    if (apart && local->size > 0 && gpmpi_rendezvous(local, &view, timeout_ms, &ordinal))
        return ordinal;
    if (apart && local->size > 0)
        gpmpi_message_add(why, "this host's %u ranks have not all met; give --bind to each of them",
                          local->size);
    else if (apart && local->rank == 0)
        gpmpi_message_add(why, "the launcher does not say how many ranks this host has; set "
                               "MPI_LOCALRANKID and MPI_LOCALNRANKS");
    return local->rank % view.count;
}

/* Writes how CUDA_VISIBLE_DEVICES must name GPU `ordinal`. If the user has set that variable, CUDA
 * numbers the GPUs in the order of its entries, which may be UUIDs. */
static void name_gpu(size_t ordinal, gpmpi_message *visible)
{
    gpmpi_text list = gpmpi_text_of(getenv("CUDA_VISIBLE_DEVICES"));
    gpmpi_text entry = {"", 0};
    for (size_t i = 0; i <= ordinal; i++)
        entry = gpmpi_text_cut(&list, ",", NULL);
    if (entry.length > 0)
        gpmpi_message_add(visible, "%.*s", (int)entry.length, entry.start);
    else
        gpmpi_message_add(visible, "%zu", ordinal);
}

bool gpmpi_bind_choose(int timeout_ms, gpmpi_message *visible, gpmpi_message *why)
{
    gpmpi_local_rank local;
    if (!gpmpi_local_rank_find(&local, why))
        return false;
    gpmpi_survey *survey =
        mmap(NULL, sizeof *survey, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (survey == MAP_FAILED)
        return gpmpi_message_add(why, "mmap: %s", strerror(errno));
    const bool found = survey_in_child(survey, why);
    if (found)
        name_gpu(choose_ordinal(survey, &local, timeout_ms, why), visible);
    munmap(survey, sizeof *survey);
    return found;
}
