/* Spreads a host's ranks over its GPUs, giving each rank one that is near its cores. */
#include "tools/run/bind.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/survey.h"
#include "topo/topo.h"

/* Batch systems' variables come last, because an mpiexec inside a job passes the job's one stale
 * value on to every rank. */
static const char *const local_rank_variables[] = {"OMPI_COMM_WORLD_LOCAL_RANK",
                                                   "MPI_LOCALRANKID",
                                                   "MV2_COMM_WORLD_LOCAL_RANK",
                                                   "PALS_LOCAL_RANKID",
                                                   "FLUX_TASK_LOCAL_ID",
                                                   "SLURM_LOCALID",
                                                   NULL};

static bool find_local_rank(size_t *rank, gpmpi_message *why)
{
    for (const char *const *name = local_rank_variables; *name; name++) {
        const char *value = getenv(*name);
        if (!value || !*value)
            continue;
        *rank = strtoul(value, NULL, 10);
        return value[strspn(value, "0123456789")] == '\0' ||
               gpmpi_message_add(why, "%s=%s is not a rank", *name,
                                 gpmpi_text_quote(gpmpi_text_of(value)).text);
    }
    return gpmpi_message_add(why, "no launcher has given a local rank; put gpmpi-run after mpiexec "
                                  "or srun, or set MPI_LOCALRANKID");
}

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

static size_t common_divisor(size_t a, size_t b)
{
    size_t divisor = 1;
    for (size_t each = 2; each <= a; each++)
        if (a % each == 0 && b % each == 0)
            divisor = each;
    return divisor;
}

/* Returns which of the `near` GPUs next to its cores a rank takes, on a host with `groups` such
 * groups of GPUs (sockets).
 *
 * The ranks cannot communicate yet, so each decides from its local rank alone. A launcher may fill
 * one socket first (0 1 2 3 | 4 5 6 7) or alternate between sockets (0 2 4 6 | 1 3 5 7). In the
 * second case, plain rank % near would use only half the GPUs. So the choice moves on by one after
 * every lcm(near, groups) ranks, which spreads the ranks evenly in both cases. */
static size_t index_among_near(size_t rank, size_t near, size_t groups)
{
    if (groups <= 1)
        return rank % near;
    const size_t divisor = common_divisor(near, groups);
    const size_t meetings = rank * divisor / near / groups;
    return (rank + meetings % divisor) % near;
}

static size_t choose_ordinal(const gpmpi_survey *survey, size_t rank)
{
    const char *bus_ids[GPMPI_SURVEY_GPUS] = {NULL};
    bool near[GPMPI_SURVEY_GPUS];
    for (size_t i = 0; i < survey->count; i++)
        bus_ids[i] = survey->gpus[i].bus_id;
    const size_t count = gpmpi_topo_nearest(bus_ids, survey->count, near);
    gpmpi_topo_finish();

    size_t ordinal = 0;
    for (size_t skip = index_among_near(rank, count, survey->count / count);
         !near[ordinal] || skip-- > 0;)
        ordinal++;
    return ordinal;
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

bool gpmpi_bind_choose(gpmpi_message *visible, gpmpi_message *why)
{
    size_t rank = 0;
    if (!find_local_rank(&rank, why))
        return false;
    gpmpi_survey *survey =
        mmap(NULL, sizeof *survey, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (survey == MAP_FAILED)
        return gpmpi_message_add(why, "mmap: %s", strerror(errno));
    const bool found = survey_in_child(survey, why);
    if (found)
        name_gpu(choose_ordinal(survey, rank), visible);
    munmap(survey, sizeof *survey);
    return found;
}
