#include "config.h"

#include "runtime/real.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"
#include "util/mpi_library.h"

void *gpmpi_real_find(const char *name)
{
    void *function = dlsym(RTLD_NEXT, name);
    if (!function) {
        GPMPI_ERROR("no library after gpmpi defines %s; gpmpi was built for %s, and must come "
                    "before it on the link line",
                    name, GPMPI_MPI_NAME);
        _exit(EXIT_FAILURE);
    }
    return function;
}

/* Every loaded MPI library is checked, since Python and Julia load theirs late and with
 * RTLD_LOCAL. */
static void check_library(const char *path)
{
    gpmpi_mpi_library mpi;
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return;
    if (gpmpi_mpi_library_identify(library, &mpi) && strcmp(mpi.flavor, GPMPI_FLAVOR) != 0) {
        GPMPI_ERROR("this gpmpi was built for %s, but the program uses %s (%s); build gpmpi with "
                    "MPICC set to the program's mpicc",
                    GPMPI_MPI_NAME, mpi.name, path);
        _exit(EXIT_FAILURE);
    }
    dlclose(library);
}

#define MOST_LIBRARIES 16

typedef struct libraries {
    const char *path[MOST_LIBRARIES];
    size_t count;
} libraries;

static int note_library(struct dl_phdr_info *info, size_t size, void *context)
{
    libraries *found = context;
    (void)size;
    if (strstr(info->dlpi_name, "/libmpi") && found->count < MOST_LIBRARIES)
        found->path[found->count++] = info->dlpi_name;
    return 0;
}

void gpmpi_real_check(void)
{
    static atomic_flag checked = ATOMIC_FLAG_INIT;
    libraries found = {0};
    if (atomic_flag_test_and_set(&checked))
        return;
    dl_iterate_phdr(note_library, &found);
    for (size_t i = 0; i < found.count; i++)
        check_library(found.path[i]);
}

bool gpmpi_real_version_has(const char *text)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    return PMPI_Get_library_version(version, &length) == MPI_SUCCESS && strstr(version, text);
}
