#include "terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_launcher(const char *name)
{
    static const char *const launchers[] = {"mpiexec", "mpirun", "orterun", "prterun"};
    for (size_t i = 0; i < BENCH_COUNT(launchers); i++)
        if (starts_with(name, launchers[i]))
            return true;
    return false;
}

static bool errors_go_to_terminal(long pid)
{
    char path[64], target[64] = "";
    (void)snprintf(path, sizeof path, "/proc/%ld/fd/2", pid);
    return readlink(path, target, sizeof target - 1) > 0 &&
           (starts_with(target, "/dev/pts/") || starts_with(target, "/dev/tty"));
}

/* The line reads "PID (NAME) STATE PARENT ..."; it is empty if the process cannot be seen. */
static void read_stat(long pid, char *line, int room)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    FILE *file = fopen(path, "re");
    if (file == NULL || fgets(line, room, file) == NULL)
        line[0] = '\0';
    if (file != NULL)
        (void)fclose(file);
}

bool bench_terminal_watches(void)
{
    if (isatty(STDERR_FILENO))
        return true;
    for (long pid = getppid(); pid > 1;) {
        char line[128];
        read_stat(pid, line, (int)sizeof line);
        const char *name = strchr(line, '('), *end = strrchr(line, ')');
        if (name == NULL || end == NULL)
            return false;
        if (is_launcher(name + 1))
            return errors_go_to_terminal(pid);
        pid = strtol(end + strlen(") S "), NULL, 10);
    }
    return false;
}
