/* Searches for the library relative to the running tool, so that an installed tree can be moved. */
#include "tools/locate.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns the path of the library in base/below, for the caller to free, or NULL if it is not
 * readable there. Symbolic links in the folder are resolved. The library's own link is not, because
 * its name stays the same across versions. */
static char *library_in(const char *base, const char *below)
{
    char *given = NULL;
    char *library = NULL;
    char folder[PATH_MAX];
    if (asprintf(&given, "%s/%s", base, below) < 0)
        return NULL;
    if (realpath(given, folder) && asprintf(&library, "%s/" GPMPI_LIBRARY_NAME, folder) < 0)
        library = NULL;
    free(given);
    if (library && access(library, R_OK) == 0)
        return library;
    free(library);
    return NULL;
}

/* Writes the relative path from folder `from` to folder `to`, such as "../lib/gpmpi". */
static void relative_path(const char *from, const char *to, char *path, size_t size)
{
    size_t shared = 0;
    for (size_t i = 0; to[i] && (from[i] == to[i] || !from[i]); i++) {
        if (to[i] == '/')
            shared = i;
        if (!from[i])
            break;
    }
    size_t used = 0;
    for (const char *c = from + shared; *c && used + sizeof "../" < size; c++)
        if (c[0] == '/' && c[1] != '/' && c[1] != '\0')
            used += (size_t)snprintf(path + used, size - used, "../");
    snprintf(path + used, size - used, ".%s", to + shared);
}

char *gpmpi_locate_library(const char *flavor)
{
    /* GPMPI_LIBDIR ends in this build's flavor, and the other flavors lie beside it. */
    char libdir[] = GPMPI_LIBDIR;
    char installed[PATH_MAX];
    char tool[PATH_MAX];
    char *library = NULL;
    snprintf(installed, sizeof installed, "%s/%s", dirname(libdir), flavor);

    if (realpath("/proc/self/exe", tool)) {
        const char *folder = dirname(tool);
        char way[PATH_MAX];
        relative_path(GPMPI_BINDIR, installed, way, sizeof way);
        library = library_in(folder, way);
        /* `make install` may have been given other folders than configure was. */
        snprintf(way, sizeof way, "../lib/gpmpi/%s", flavor);
        if (!library)
            library = library_in(folder, way);
        if (!library && strcmp(flavor, GPMPI_FLAVOR) == 0)
            library = library_in(folder, "../../.libs");
        /* In a wheel, each build's gpmpi-info lies beside its library. */
        if (!library && strcmp(flavor, GPMPI_FLAVOR) == 0 && strstr(folder, "/lib/gpmpi/"))
            library = library_in(folder, ".");
    }
    return library ? library : library_in(installed, ".");
}
