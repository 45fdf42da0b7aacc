/* How a process finds its job's file: by its name, among the descriptors of other processes. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../env.h"
#include "job.h"

/* The file is kept at or above this descriptor, which spares the search all the lower ones. */
#define FIRST_DESCRIPTOR 200
#define NAME_SIZE 128

static pid_t loader;

/* Children forked before cuInit belong to the job of the process that loaded the library. */
__attribute__((constructor)) static void remember_loader(void)
{
    loader = getpid();
}

/* Gives the first entry of /proc/PID/FILE that starts with `prefix`, for the caller to free. */
static char *proc_entry(long pid, const char *file, int separator, const char *prefix)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%ld/%s", pid, file);
    FILE *stream = fopen(path, "re");
    if (!stream)
        return NULL;
    char *entry = NULL;
    size_t size = 0;
    bool found = false;
    while (!found && getdelim(&entry, &size, separator, stream) > 0)
        found = strncmp(entry, prefix, strlen(prefix)) == 0;
    (void)fclose(stream);
    if (found)
        return entry;
    free(entry);
    return NULL;
}

static bool proc_has(long pid, const char *file, const char *prefix)
{
    char *entry = proc_entry(pid, file, '\0', prefix);
    bool found = entry != NULL;
    free(entry);
    return found;
}

static long parent_of(long pid)
{
    static const char label[] = "PPid:";
    char *line = proc_entry(pid, "status", '\n', label);
    long parent = line ? strtol(line + strlen(label), NULL, 10) : 0;
    free(line);
    return parent;
}

/* The nearest ancestor that is neither a rank, a rank's wrapper nor MPICH's proxy: mpiexec. */
static long launcher(void)
{
    long pid = loader;
    while (proc_has(pid, "environ", "PMI_RANK=") ||
           proc_has(pid, "environ", "OMPI_COMM_WORLD_RANK=") ||
           proc_has(pid, "comm", "hydra_pmi_proxy"))
        pid = parent_of(pid);
    return pid;
}

static int open_in_process(const char *pid, const char *target)
{
    char path[NAME_MAX + 16];
    (void)snprintf(path, sizeof path, "/proc/%s/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return -1;
    int file = -1;
    for (struct dirent *entry = readdir(folder); entry && file < 0; entry = readdir(folder)) {
        char link[2 * NAME_SIZE] = "";
        if (strtol(entry->d_name, NULL, 10) >= FIRST_DESCRIPTOR &&
            readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) > 0 &&
            strcmp(link, target) == 0)
            file = openat(dirfd(folder), entry->d_name, O_RDWR | O_CLOEXEC);
    }
    closedir(folder);
    return file;
}

static int open_in_any(DIR *processes, const char *name)
{
    char target[2 * NAME_SIZE];
    (void)snprintf(target, sizeof target, "/memfd:%s (deleted)", name);
    int file = -1;
    for (struct dirent *entry = readdir(processes); entry && file < 0; entry = readdir(processes))
        if (strtol(entry->d_name, NULL, 10) > 0)
            file = open_in_process(entry->d_name, target);
    return file;
}

int emu_rendezvous(void (*prepare)(int file))
{
    char name[NAME_SIZE];
    const char *chosen = emu_env_text("EMU_JOB");
    if (chosen)
        (void)snprintf(name, sizeof name, "emu-gpu-named-%s", chosen);
    else
        (void)snprintf(name, sizeof name, "emu-gpu-%ld", launcher());

    /* The lock keeps two processes from both finding nothing and each making a file. */
    DIR *processes = opendir("/proc");
    if (!processes || flock(dirfd(processes), LOCK_EX) != 0)
        emu_die("cannot lock /proc: %m");
    int file = open_in_any(processes, name);
    if (file < 0) {
        file = memfd_create(name, MFD_CLOEXEC);
        prepare(file);
    }
    int kept = fcntl(file, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
    if (kept < 0)
        emu_die("cannot keep the job's memory open: %m");
    close(file);
    flock(dirfd(processes), LOCK_UN);
    closedir(processes);
    return kept;
}
