#include "tools/run/mps_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"

#define CONTROL "nvidia-cuda-mps-control"
#define START_NS (30 * GPMPI_SECOND)
#define QUIT_NS (10 * GPMPI_SECOND)
#define POLL_US 5000
#define OPEN_FOLDERS 4

/* Reaps the child `pid`, or with -1 all children. Returns false if one outlasts the deadline. */
static bool reap(pid_t pid, int *status, uint64_t deadline_ns)
{
    for (pid_t ended; (ended = waitpid(pid, status, WNOHANG)) >= 0;) {
        if (ended == 0 && gpmpi_now_ns() >= deadline_ns)
            return false;
        if (ended == 0)
            (void)usleep(POLL_US);
    }
    return true;
}

/* Returns 0 or an errno. The child does not inherit the signals that this process ignores. */
static int spawn(pid_t *child, const char *option, int input, int output)
{
    char *const arguments[] = {CONTROL, (char *)option, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    const int error = posix_spawnp(child, CONTROL, &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static bool await_success(pid_t child, int output, uint64_t deadline_ns, gpmpi_message *why)
{
    int status = 0;
    char printed[256] = "";
    if (!reap(child, &status, deadline_ns)) {
        kill(child, SIGKILL);
        return gpmpi_message_add(why, CONTROL " does not answer");
    }
    (void)!pread(output, printed, sizeof printed - 1, 0);
    return status == 0 ||
           gpmpi_message_add(why, CONTROL " failed: %s",
                             gpmpi_text_quote(gpmpi_text_trim(gpmpi_text_of(printed))).text);
}

/* Runs the control program with `option`, which may be NULL, and `commands` as its input. Its
 * output goes to a file, since a daemon would keep a pipe open. */
static bool control(const char *option, const char *commands, uint64_t deadline_ns,
                    gpmpi_message *why)
{
    pid_t child = 0;
    const int input = memfd_create("input", MFD_CLOEXEC);
    const int output = memfd_create("output", MFD_CLOEXEC);
    const bool ready =
        input >= 0 && output >= 0 && pwrite(input, commands, strlen(commands), 0) >= 0;
    const int error = ready ? spawn(&child, option, input, output) : errno;
    const bool done = ready && error == 0
                          ? await_success(child, output, deadline_ns, why)
                          : gpmpi_message_add(why, "cannot run " CONTROL ": %s%s", strerror(error),
                                              error == ENOENT ? "; it comes with the driver" : "");
    if (input >= 0)
        close(input);
    if (output >= 0)
        close(output);
    return done;
}

/* A client that finds no daemon runs without MPS, and says nothing. So the daemon must be listening
 * before any rank goes on. */
static bool await_daemon(uint64_t deadline_ns, gpmpi_message *why)
{
    for (; gpmpi_now_ns() < deadline_ns; usleep(POLL_US)) {
        gpmpi_message ignored = {0};
        if (control(NULL, "get_server_list\n", deadline_ns, &ignored))
            return true;
        if (waitpid(-1, NULL, WNOHANG) < 0) /* no child is left; the daemon may not be one */
            return control(NULL, "get_server_list\n", deadline_ns, why);
    }
    return gpmpi_message_add(why, "the daemon does not answer");
}

bool gpmpi_mps_daemon_start(gpmpi_mps_daemon *daemon, const char *tmpdir, gpmpi_message *why)
{
    const uint64_t deadline_ns = gpmpi_now_ns() + START_NS;
    *daemon = (gpmpi_mps_daemon){0};
    gpmpi_message_add(&daemon->folder, "%s/gpmpi-mps-XXXXXX", tmpdir);
    if (!mkdtemp(daemon->folder.text))
        return gpmpi_message_add(why, "cannot make a folder in %s: %s", tmpdir, strerror(errno));
    /* The daemon becomes this process's child when it detaches. */
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
    /* A daemon that saw only some GPUs would renumber them, under each rank's own list. */
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("LD_PRELOAD");
    /* Without the variable, every command would go to the host's own daemon. */
    if (setenv(GPMPI_MPS_PIPES, daemon->folder.text, 1) != 0 ||
        setenv("CUDA_MPS_LOG_DIRECTORY", daemon->folder.text, 0) != 0) {
        rmdir(daemon->folder.text);
        return gpmpi_message_add(why, "out of memory");
    }
    if (control("-d", "", deadline_ns, why) && await_daemon(deadline_ns, why))
        return true;
    gpmpi_mps_daemon_stop(daemon);
    return false;
}

/* Only a child of this process is killed, so a stale number in the file does no harm. Whatever it
 * has started in its process group goes with it. */
static void kill_daemon(const gpmpi_mps_daemon *daemon)
{
    gpmpi_message path = {0};
    char number[16] = "";
    gpmpi_message_add(&path, "%s/" CONTROL ".pid", daemon->folder.text);
    const int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    (void)!read(file, number, sizeof number - 1);
    close(file);
    const pid_t pid = (pid_t)strtol(number, NULL, 10);
    if (pid <= 0 || waitpid(pid, NULL, WNOHANG) != 0)
        return;
    const pid_t group = getpgid(pid);
    kill(group > 1 && group != getpgrp() ? -group : pid, SIGKILL);
    (void)reap(-1, NULL, gpmpi_now_ns() + GPMPI_SECOND);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place)
{
    (void)facts;
    (void)type;
    (void)place;
    (void)remove(path);
    return 0;
}

void gpmpi_mps_daemon_stop(const gpmpi_mps_daemon *daemon)
{
    const uint64_t deadline_ns = gpmpi_now_ns() + QUIT_NS;
    gpmpi_message ignored = {0};
    (void)control(NULL, "quit\n", deadline_ns, &ignored);
    if (!reap(-1, NULL, deadline_ns))
        kill_daemon(daemon);
    (void)nftw(daemon->folder.text, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
