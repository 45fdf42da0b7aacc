/* Finds the libgpmpi.so that belongs to the running tool. */
#ifndef GPMPI_TOOLS_LOCATE_H
#define GPMPI_TOOLS_LOCATE_H

#define GPMPI_LIBRARY_NAME "libgpmpi.so"

/* The absolute path of the library for `flavor`, such as "mpich", for the caller to free, or
 * NULL. It looks in the installed tree that the tool lies in, which may have been moved, then in
 * the build tree, then where the build was to be installed. */
char *gpmpi_locate_library(const char *flavor);

#endif
