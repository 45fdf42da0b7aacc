/* gpmpi_version, of the public API. */
#include "gpmpi.h"

#define QUOTE(x) #x
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *gpmpi_version(void)
{
    return DOTTED(GPMPI_VERSION_MAJOR, GPMPI_VERSION_MINOR, GPMPI_VERSION_PATCH);
}
