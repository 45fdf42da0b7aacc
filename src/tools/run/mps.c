/* gpmpi-run becomes the program, so it cannot clean up after it. The first rank to arrive therefore
 * leaves a process behind, the supervisor, which starts the daemon and later stops it.
 *
 * The ranks and the supervisor meet at a lock file, which holds the path of the daemon's folder. A
 * POSIX record lock outlasts exec, is not inherited by children, and ends with its process however
 * that ends. So the supervisor learns that the job is over by getting a lock. */
#include "tools/run/mps.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/run/launcher.h"
#include "tools/run/mps_daemon.h"
#include "util/hash.h"

/* The daemon's sockets lie some 50 bytes below this folder, and a socket's path has 107 at most. */
#define LONGEST_TMPDIR 50
/* Shell scripts redirect low descriptors without asking, which would drop the lock. */
#define LOWEST_DESCRIPTOR 64

/* The bytes of the lock file that are locked. */
enum {
    JOINING,    /* by the one rank that is joining */
    RUNNING,    /* shared, by every rank */
    SUPERVISING /* by the supervisor */
};

typedef struct job {
    const char *tmpdir;
    gpmpi_message path; /* of the lock file */
    int file;
} job;

static bool lock(int file, short type, off_t first, off_t count)
{
    const struct flock range = {.l_type = type, .l_start = first, .l_len = count};
    while (fcntl(file, F_SETLKW, &range) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

static bool has_supervisor(int file)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = SUPERVISING, .l_len = 1};
    return fcntl(file, F_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

/* A launcher waits for its ranks' pipes to close, and signals their process groups. It may also
 * have bound this rank to a core, which the MPS server should not have to share. */
static void leave_rank(int file, int answer)
{
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    (void)sched_setaffinity(0, sizeof all, &all);
    (void)setsid();
    (void)signal(SIGCHLD, SIG_DFL);
    (void)signal(SIGPIPE, SIG_IGN);
    /* A batch system sends this to every process of the job. The ranks then end. */
    (void)signal(SIGTERM, SIG_IGN);
    DIR *open_files = opendir("/proc/self/fd");
    for (const struct dirent *entry; open_files && (entry = readdir(open_files));) {
        const int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor != file && descriptor != answer && descriptor != dirfd(open_files))
            close(descriptor);
    }
    if (open_files)
        closedir(open_files);
    for (int descriptor = 0; descriptor >= 0 && descriptor < STDERR_FILENO;)
        descriptor = open("/dev/null", O_RDWR);
    (void)fcntl(file, F_SETFD, FD_CLOEXEC);
}

/* Writes to `answer` why there is no daemon, or nothing, and closes it. Without a daemon it stays
 * all the same, so that the other ranks do not try again. */
static _Noreturn void supervise(const job *own, int answer)
{
    gpmpi_mps_daemon daemon;
    gpmpi_message why = {0};
    leave_rank(own->file, answer);
    (void)lock(own->file, F_WRLCK, SUPERVISING, 1);
    const bool started = gpmpi_mps_daemon_start(&daemon, own->tmpdir, &why);
    if (started && pwrite(own->file, daemon.folder.text, strlen(daemon.folder.text), 0) < 0)
        gpmpi_message_add(&why, "cannot write %s: %s", own->path.text, strerror(errno));
    (void)!write(answer, why.text, strlen(why.text));
    close(answer);

    (void)lock(own->file, F_WRLCK, JOINING, RUNNING + 1);
    if (started)
        gpmpi_mps_daemon_stop(&daemon);
    unlink(own->path.text);
    _exit(EXIT_SUCCESS);
}

/* It forks twice, so that the program does not find a child that it has not made. */
static void start_supervisor(const job *own, gpmpi_message *why)
{
    int ends[2];
    if (ftruncate(own->file, 0) != 0 || pipe2(ends, O_CLOEXEC) != 0) {
        gpmpi_message_add(why, "cannot start a process: %s", strerror(errno));
        return;
    }
    const pid_t child = fork();
    if (child == 0) {
        const int answer = fcntl(ends[1], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(ends[1]);
        if (fork() == 0)
            supervise(own, answer);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    (void)!TEMP_FAILURE_RETRY(read(ends[0], why->text, sizeof why->text - 1));
    close(ends[0]);
    if (why->text[0] == '\0' && !has_supervisor(own->file))
        gpmpi_message_add(why, "cannot start a process; see ulimit -u");
}

/* Opens the lock file, and locks JOINING and RUNNING. A rank that comes after all earlier ones have
 * ended may find the file deleted by the time that it has the lock, and then makes a new one. */
static bool enter(job *own, gpmpi_message *why)
{
    for (struct stat facts = {0}; facts.st_nlink == 0;) {
        if (own->file >= 0)
            close(own->file);
        const int low = open(own->path.text, O_RDWR | O_CREAT | O_NOFOLLOW, S_IRUSR | S_IWUSR);
        own->file = low < 0 ? low : fcntl(low, F_DUPFD, LOWEST_DESCRIPTOR);
        if (low >= 0)
            close(low);
        const bool opened = own->file >= 0 && fstat(own->file, &facts) == 0;
        if (opened && facts.st_uid != geteuid())
            return gpmpi_message_add(why, "%s is another user's", own->path.text);
        if (!opened || !lock(own->file, F_WRLCK, JOINING, 1) ||
            !lock(own->file, F_RDLCK, RUNNING, 1) || fstat(own->file, &facts) != 0)
            return gpmpi_message_add(why, "cannot lock %s: %s; set TMPDIR to a local folder",
                                     own->path.text, strerror(errno));
    }
    return true;
}

/* TMPDIR may be shared between hosts. Without a launcher, the process is a job by itself. */
static job find_job(void)
{
    gpmpi_local_rank local;
    gpmpi_message ignored = {0};
    char host[HOST_NAME_MAX + 1] = "";
    job own = {.tmpdir = getenv("TMPDIR"), .file = -1};
    if (!own.tmpdir || own.tmpdir[0] != '/' || strlen(own.tmpdir) > LONGEST_TMPDIR)
        own.tmpdir = "/tmp";
    const uint64_t id = gpmpi_local_rank_find(&local, &ignored) ? local.job : (uint64_t)getpid();
    (void)gethostname(host, sizeof host - 1);
    gpmpi_message_add(&own.path, "%s/gpmpi-mps-%u-%016" PRIx64 ".lock", own.tmpdir,
                      (unsigned)geteuid(), gpmpi_hash_bytes(id, host, strlen(host)));
    return own;
}

void gpmpi_mps_join(void (*set)(const char *name, const char *value))
{
    gpmpi_message folder = {0};
    gpmpi_message why = {0};
    job own = find_job();
    if (gpmpi_text_of(getenv(GPMPI_MPS_PIPES)).length > 0) {
        gpmpi_message_add(&why, GPMPI_MPS_PIPES " already names a daemon; unset it to start one");
    } else if (enter(&own, &why)) {
        if (!has_supervisor(own.file))
            start_supervisor(&own, &why);
        (void)!pread(own.file, folder.text, sizeof folder.text - 1, 0);
        (void)lock(own.file, F_UNLCK, JOINING, 1);
    } else if (own.file >= 0) {
        close(own.file);
    }
    if (why.text[0] != '\0')
        fprintf(stderr, "gpmpi-run: warning: --mps has no effect: %s\n", why.text);
    if (folder.text[0] == '\0')
        return;
    set(GPMPI_MPS_PIPES, folder.text);
    /* Without this, QUDA refuses to put two ranks on a GPU. */
    if (!getenv("QUDA_ENABLE_MPS"))
        set("QUDA_ENABLE_MPS", "1");
}
