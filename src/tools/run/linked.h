/* Which MPI libraries a program will load, found without running it. */
#ifndef GPMPI_TOOLS_RUN_LINKED_H
#define GPMPI_TOOLS_RUN_LINKED_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* Libraries whose names begin with "libmpi", as those of language bindings and profilers may. */
typedef struct gpmpi_linked {
    size_t count;
    char path[8][PATH_MAX];
} gpmpi_linked;

/* Finds `program` as execvp would. Returns false if there is no such file. */
bool gpmpi_linked_find_program(const char *program, char path[PATH_MAX]);

/* Lists those that the dynamic linker would load with `file`, also through other libraries. A
 * script has none. */
void gpmpi_linked_list(const char *file, gpmpi_linked *linked);

#endif
