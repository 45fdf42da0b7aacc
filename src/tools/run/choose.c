#include "config.h"

#include "tools/run/choose.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/locate.h"
#include "tools/run/linked.h"
#include "util/mpi_library.h"

typedef enum verdict {
    NOT_MPI,
    NO_FIT,
    FITS
} verdict;

/* What a child process has found out. The parent reads it once the child has exited. */
typedef struct probe {
    verdict verdict;
    gpmpi_choice choice;
    gpmpi_message why;
} probe;

static void list_builds(gpmpi_message *why)
{
    const char *separator = "; the builds here are ";
    for (const char *const *build = gpmpi_mpi_library_builds; *build; build++) {
        char *library = gpmpi_locate_library(*build);
        if (library) {
            gpmpi_message_add(why, "%s%s%s", separator, *build,
                              strcmp(*build, GPMPI_FLAVOR) == 0 ? " (for " GPMPI_MPI_NAME ")" : "");
            separator = ", ";
        }
        free(library);
    }
}

/* Loads the MPI library, and then its build, which fails if the library lacks what it needs. */
static verdict try_loading(const char *path, gpmpi_choice *choice, gpmpi_message *why)
{
    gpmpi_mpi_library mpi;
    Dl_info file;
    void *handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!handle) {
        gpmpi_message_add(why, "%s", dlerror());
        return NOT_MPI;
    }
    if (!gpmpi_mpi_library_identify(handle, &mpi) ||
        !dladdr(dlsym(handle, "PMPI_Get_library_version"), &file)) {
        gpmpi_message_add(why, "%s is not an MPI library", path);
        return NOT_MPI;
    }
    snprintf(choice->mpi, sizeof choice->mpi, "%s", file.dli_fname);

    char *library = mpi.series ? gpmpi_locate_library(mpi.series) : NULL;
    if (!library)
        library = gpmpi_locate_library(mpi.flavor);
    const bool fits = library && dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (fits) {
        snprintf(choice->library, sizeof choice->library, "%s", library);
    } else {
        gpmpi_message_add(why, "no build of gpmpi fits %s (%s)", mpi.name, choice->mpi);
        if (library)
            gpmpi_message_add(why, ": %s", dlerror());
        list_builds(why);
        gpmpi_message_add(why, "; build gpmpi with MPICC set to the program's mpicc");
    }
    free(library);
    return fits ? FITS : NO_FIT;
}

/* Only a child loads MPI: some of its libraries take over signals as they load, which would undo an
 * ignored SIGHUP on its way to the program. */
static verdict try_in_child(const char *path, gpmpi_choice *choice, gpmpi_message *why)
{
    probe *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child == 0) {
        shared->verdict = try_loading(path, &shared->choice, &shared->why);
        _exit(EXIT_SUCCESS);
    }
    verdict result = NOT_MPI;
    *why = (gpmpi_message){0};
    if (child < 0) {
        gpmpi_message_add(why, "cannot start a process to load %s: %s", path, strerror(errno));
    } else {
        waitpid(child, NULL, 0);
        result = shared->verdict;
        *choice = shared->choice;
        *why = shared->why;
        if (result != FITS && why->text[0] == '\0')
            gpmpi_message_add(why, "loading %s has ended the process that tried it", path);
    }
    if (shared != MAP_FAILED)
        munmap(shared, sizeof *shared);
    return result;
}

static verdict try_linked(const char *program, gpmpi_choice *choice, gpmpi_message *why)
{
    gpmpi_linked linked;
    verdict result = NOT_MPI;
    gpmpi_linked_list(program, &linked);
    /* Profilers and language bindings come before the MPI library, and are best not loaded. */
    for (size_t i = linked.count; i > 0 && result == NOT_MPI; i--)
        result = try_in_child(linked.path[i - 1], choice, why);
    choice->linked = result != NOT_MPI;
    return result;
}

static const char *launcher_flavor(void)
{
    if (getenv("OMPI_COMM_WORLD_LOCAL_RANK"))
        return "openmpi";
    return getenv("MPI_LOCALRANKID") ? "mpich" : NULL;
}

/* mpi4py looks for MPI first in the folder `lib` of the interpreter's environment. A library there
 * that does not belong to the launcher is not meant. */
static verdict try_python(const char *program, gpmpi_choice *choice, gpmpi_message *why)
{
    static const struct {
        const char *flavor, *file;
    } known[] = {{"mpich", "libmpi.so.12"}, {"openmpi", "libmpi.so.40"}};
    const char *name = strrchr(program, '/');
    const char *launcher = launcher_flavor();
    verdict result = NOT_MPI;
    if (!name || strstr(name, "/python") != name)
        return result;
    for (size_t i = 0; i < sizeof known / sizeof *known && result == NOT_MPI; i++) {
        char path[PATH_MAX + NAME_MAX];
        char real[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/../lib/%s", (int)(name - program), program,
                 known[i].file);
        if ((!launcher || strcmp(launcher, known[i].flavor) == 0) && realpath(path, real))
            result = try_in_child(real, choice, why);
    }
    return result;
}

static bool follow_launcher(gpmpi_choice *choice, gpmpi_message *why)
{
    const char *flavor = launcher_flavor();
    char *library = flavor ? gpmpi_locate_library(flavor) : NULL;
    if (!library)
        library = gpmpi_locate_library(GPMPI_FLAVOR);
    *choice = (gpmpi_choice){0};
    *why = (gpmpi_message){0};
    if (!library)
        return gpmpi_message_add(
            why, "found neither the program's MPI library, nor " GPMPI_LIBRARY_NAME " near this "
                 "program or in " GPMPI_LIBDIR "; install an MPI, name its library with --mpi, or "
                 "install gpmpi again");
    snprintf(choice->library, sizeof choice->library, "%s", library);
    free(library);
    return true;
}

bool gpmpi_choose_build(const char *program, const char *loaded, gpmpi_choice *choice,
                        gpmpi_message *why)
{
    char path[PATH_MAX];
    const bool exists = gpmpi_linked_find_program(program, path);
    verdict result = exists ? try_linked(path, choice, why) : NOT_MPI;
    if (result == NOT_MPI && loaded)
        return try_in_child(loaded, choice, why) == FITS;
    if (result == NOT_MPI && exists)
        result = try_python(path, choice, why);
    return result == NOT_MPI ? follow_launcher(choice, why) : result == FITS;
}

bool gpmpi_choose_finds_mpi(const gpmpi_choice *choice)
{
    gpmpi_linked linked;
    struct stat wanted;
    struct stat found;
    if (stat(choice->mpi, &wanted) != 0)
        return true;
    gpmpi_linked_list(choice->library, &linked);
    bool namesake = false;
    for (size_t i = 0; i < linked.count; i++) {
        if (stat(linked.path[i], &found) == 0 && found.st_dev == wanted.st_dev &&
            found.st_ino == wanted.st_ino)
            return true;
        namesake |= strcmp(basename(linked.path[i]), basename(choice->mpi)) == 0;
    }
    /* If the program links MPI under another name than the build does, no search path can help. */
    return choice->linked && linked.count > 0 && !namesake;
}
