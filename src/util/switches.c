#include "util/switches.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

/* Lists the library's variables that gpmpi-run has set. It is not a setting. */
#define HIDDEN "_GPMPI_HIDE_FROM_MPI"

#define AMREX_DEFAULTS "AMREX_DEFAULT_INIT"
#define AMREX_PARAMETER "amrex.use_gpu_aware_mpi"

static const struct {
    const char *name, *value;
    bool read_by_mpi;
} switches[] = {
    {"GMX_FORCE_GPU_AWARE_MPI", "1", false},     /* GROMACS */
    {"GMX_ENABLE_DIRECT_GPU_COMM", "1", false},  /* its older releases need this too */
    {"TPETRA_ASSUME_GPU_AWARE_MPI", "1", false}, /* Trilinos */
    {"QUDA_ENABLE_GDR", "1", false},
    {"MPI4JAX_USE_CUDA_MPI", "1", false},
    {"JULIA_MPI_HAS_CUDA", "true", false}, /* MPI.jl */
    /* LAMMPS. Cray MPICH aborts on it unless the program links its GPU library. */
    {"MPICH_GPU_SUPPORT_ENABLED", "1", true},
    /* Heat. An MPICH that was built with HCOLL would hand its collectives to that. */
    {"MPIR_CVAR_ENABLE_HCOLL", "1", true},
};

#define SWITCHES (sizeof switches / sizeof *switches)

static atomic_bool is_hidden[SWITCHES];

/* AMReX reads a list of parameters from one variable. Its inputs file and command line override
 * them. */
static void set_for_amrex(void (*set)(const char *, const char *))
{
    const char *given = getenv(AMREX_DEFAULTS);
    char *longer = NULL;
    if (!given)
        set(AMREX_DEFAULTS, AMREX_PARAMETER "=1");
    else if (!strstr(given, AMREX_PARAMETER) &&
             asprintf(&longer, AMREX_PARAMETER "=1\n%s", given) >= 0) {
        set(AMREX_DEFAULTS, longer);
        free(longer);
    }
}

void gpmpi_switches_set(void (*set)(const char *name, const char *value))
{
    gpmpi_message hidden = {0};
    const char *earlier = getenv(HIDDEN);
    gpmpi_message_add(&hidden, "%.256s", earlier ? earlier : "");
    for (size_t i = 0; i < SWITCHES; i++) {
        if (getenv(switches[i].name))
            continue;
        set(switches[i].name, switches[i].value);
        if (switches[i].read_by_mpi)
            gpmpi_message_add(&hidden, "%s%s", hidden.text[0] ? "," : "", switches[i].name);
    }
    if (hidden.text[0])
        set(HIDDEN, hidden.text);
    set_for_amrex(set);
}

/* Replacing a variable's value leaves the environment's array in place, so it is safe beside
 * another thread's getenv. Removing the variable would not be. */
void gpmpi_switches_hide(void)
{
    const char *listed = getenv(HIDDEN);
    for (size_t i = 0; listed && i < SWITCHES; i++) {
        const char *value = getenv(switches[i].name);
        if (value && strstr(listed, switches[i].name) && strcmp(value, switches[i].value) == 0 &&
            setenv(switches[i].name, "0", 1) == 0)
            atomic_store(&is_hidden[i], true);
    }
}

void gpmpi_switches_restore(void)
{
    for (size_t i = 0; i < SWITCHES; i++)
        if (atomic_exchange(&is_hidden[i], false))
            (void)setenv(switches[i].name, switches[i].value, 1);
}
