/* Preloaded after gpmpi, this stands in for an MPI library that reads two of the applications'
 * switches as it starts. Like Cray MPICH without its GPU library, it ends the program if one is
 * on. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char *const names[] = {"MPICH_GPU_SUPPORT_ENABLED", "MPIR_CVAR_ENABLE_HCOLL"};

static const char *value_of(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static void read_settings(void)
{
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(value_of(names[i]), "1") == 0) {
            printf("the library got %s=1\n", names[i]);
            exit(EXIT_FAILURE);
        }
    }
}

int PMPI_Init(int *argc, char ***argv)
{
    read_settings();
    return NEXT(PMPI_Init)(argc, argv);
}

int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    read_settings();
    return NEXT(PMPI_Init_thread)(argc, argv, required, provided);
}

int PMPI_T_init_thread(int required, int *provided)
{
    read_settings();
    return NEXT(PMPI_T_init_thread)(required, provided);
}

#if MPI_VERSION >= 4
int PMPI_Session_init(MPI_Info info, MPI_Errhandler handler, MPI_Session *session)
{
    read_settings();
    return NEXT(PMPI_Session_init)(info, handler, session);
}
#endif
