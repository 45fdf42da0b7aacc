#include "tools/run/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "util/hash.h"

/* Far more ranks than a host has. */
#define MOST_RANKS 65536

/* Batch systems' variables come last, because an mpiexec inside a job passes the job's one stale
 * value on to every rank. */
static const struct launcher {
    const char *rank, *size;
    const char *node; /* if `size` is a list, the index of this host in it */
} launchers[] = {
    {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", NULL},
    {"MPI_LOCALRANKID", "MPI_LOCALNRANKS", NULL},
    {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", NULL},
    {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", NULL},
    {"FLUX_TASK_LOCAL_ID", NULL, NULL},
    {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID"},
};

static const char *const job_variables[] = {"PMIX_NAMESPACE", "PMI_PORT",     "MPIRUN_ID",
                                            "PALS_APID",      "SLURM_JOB_ID", "SLURM_STEP_ID"};

static gpmpi_text value_of(const char *name)
{
    return gpmpi_text_of(name ? getenv(name) : NULL);
}

static bool read_number(gpmpi_text text, uint32_t *number)
{
    *number = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.start[i] < '0' || text.start[i] > '9' || *number > MOST_RANKS)
            return false;
        *number = 10 * *number + (uint32_t)(text.start[i] - '0');
    }
    return text.length > 0 && *number <= MOST_RANKS;
}

/* Reads entry `node` of a list in Slurm's form, in which "4(x2),3" stands for 4, 4, 3. */
static bool read_entry(gpmpi_text list, uint32_t node, uint32_t *number)
{
    while (list.length > 0) {
        gpmpi_text entry = gpmpi_text_cut(&list, ",", NULL);
        uint32_t repeats = 1;
        if (!read_number(gpmpi_text_cut(&entry, "(", NULL), number) ||
            (entry.length > 0 && !(gpmpi_text_drop_prefix(&entry, "x") &&
                                   read_number(gpmpi_text_cut(&entry, ")", NULL), &repeats))))
            return false;
        if (node < repeats)
            return true;
        node -= repeats;
    }
    return false;
}

/* MPICH's mpiexec names the job in no variable. But its one proxy on each host has made the socket
 * in PMI_FD, so the id of that process tells jobs apart. */
static uint64_t identify_job(void)
{
    struct ucred proxy = {0};
    socklen_t size = sizeof proxy;
    uint32_t descriptor = 0;
    if (read_number(value_of("PMI_FD"), &descriptor))
        (void)getsockopt((int)descriptor, SOL_SOCKET, SO_PEERCRED, &proxy, &size);
    uint64_t job = (uint64_t)proxy.pid;
    for (size_t i = 0; i < sizeof job_variables / sizeof *job_variables; i++) {
        const gpmpi_text value = value_of(job_variables[i]);
        job = gpmpi_hash_bytes(gpmpi_hash(job, i), value.start, value.length);
    }
    return job;
}

static bool read_launcher(const struct launcher *launcher, gpmpi_local_rank *local,
                          gpmpi_message *why)
{
    const gpmpi_text rank = value_of(launcher->rank), size = value_of(launcher->size);
    uint32_t node = 0;
    *local = (gpmpi_local_rank){.job = identify_job()};
    if (!read_number(rank, &local->rank))
        return gpmpi_message_add(why, "%s=%s is not a rank", launcher->rank,
                                 gpmpi_text_quote(rank).text);
    if (size.length == 0 || (launcher->node && !read_number(value_of(launcher->node), &node)))
        return true;
    return (read_entry(size, node, &local->size) && local->rank < local->size) ||
           gpmpi_message_add(why, "%s=%s does not count local rank %u", launcher->size,
                             gpmpi_text_quote(size).text, local->rank);
}

bool gpmpi_local_rank_find(gpmpi_local_rank *local, gpmpi_message *why)
{
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++)
        if (value_of(launchers[i].rank).length > 0)
            return read_launcher(&launchers[i], local, why);
    return gpmpi_message_add(why, "no launcher has given a local rank; put gpmpi-run after mpiexec "
                                  "or srun, or set MPI_LOCALRANKID");
}
