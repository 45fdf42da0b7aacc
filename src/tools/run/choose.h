/* Chooses the build of gpmpi that fits a program's MPI. */
#ifndef GPMPI_TOOLS_RUN_CHOOSE_H
#define GPMPI_TOOLS_RUN_CHOOSE_H

#include <limits.h>
#include <stdbool.h>

#include "util/text.h"

typedef struct gpmpi_choice {
    char library[PATH_MAX]; /* libgpmpi.so */
    char mpi[PATH_MAX];     /* the MPI library; empty if only the launcher has told its kind */
    bool linked;            /* the program links the MPI library, and does not load it later */
} gpmpi_choice;

/* The MPI is the first of: the one that `program` links; the library `loaded`, unless that is NULL;
 * that of a Python interpreter's environment; the launcher's. Returns false, with the reason in
 * `why`, if no build fits it. */
bool gpmpi_choose_build(const char *program, const char *loaded, gpmpi_choice *choice,
                        gpmpi_message *why);

/* Whether the dynamic linker finds the chosen MPI library for the chosen build, with no help. A
 * wheel's builds do not know where MPI is installed. */
bool gpmpi_choose_finds_mpi(const gpmpi_choice *choice);

#endif
