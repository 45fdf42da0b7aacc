#include "tools/run/linked.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

bool gpmpi_linked_find_program(const char *program, char path[PATH_MAX])
{
    if (strchr(program, '/'))
        return snprintf(path, PATH_MAX, "%s", program) < PATH_MAX && access(path, F_OK) == 0;
    const char *folders = getenv("PATH");
    for (const char *rest = folders ? folders : "/bin:/usr/bin";; rest++) {
        const int length = (int)strcspn(rest, ":");
        /* An empty entry means the current folder. */
        const int bytes =
            snprintf(path, PATH_MAX, "%.*s%s/%s", length, rest, length > 0 ? "" : ".", program);
        if (bytes < PATH_MAX && access(path, X_OK) == 0)
            return true;
        rest += length;
        if (*rest == '\0')
            return false;
    }
}

static _Noreturn void become_ldd(const char *file, int output)
{
    unsetenv("LD_PRELOAD");
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execlp("ldd", "ldd", file, (char *)NULL);
    _exit(EXIT_FAILURE);
}

/* ldd's lines have the form "\tlibmpi.so.12 => /usr/lib/libmpi.so.12 (0x7f0000000000)". */
static void read_line(const char *line, gpmpi_linked *linked)
{
    const char *arrow = strstr(line, " => ");
    const char *address = strrchr(line, '(');
    if (strstr(line, "\tlibmpi") != line || !arrow || !address || address < arrow + sizeof " => " ||
        linked->count == sizeof linked->path / sizeof *linked->path)
        return;
    const char *path = arrow + strlen(" => ");
    snprintf(linked->path[linked->count++], PATH_MAX, "%.*s", (int)(address - 1 - path), path);
}

void gpmpi_linked_list(const char *file, gpmpi_linked *linked)
{
    /* $ORIGIN in a program's search path is the folder of the file itself, not of a link to it. */
    char real[PATH_MAX];
    int ends[2];
    linked->count = 0;
    if (!realpath(file, real) || pipe2(ends, O_CLOEXEC) != 0)
        return;
    const pid_t child = fork();
    if (child == 0)
        become_ldd(real, ends[1]);
    close(ends[1]);

    FILE *output = fdopen(ends[0], "r");
    char line[PATH_MAX + NAME_MAX];
    while (output && fgets(line, sizeof line, output))
        read_line(line, linked);
    if (output)
        fclose(output);
    else
        close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
}
