/* Starts MPI by the function that its argument names, and then prints two of the applications'
 * switches. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

static void print(const char *name)
{
    const char *value = getenv(name);
    printf("%s=%s\n", name, value ? value : "");
}

static void print_switches(void)
{
    print("MPICH_GPU_SUPPORT_ENABLED");
    print("MPIR_CVAR_ENABLE_HCOLL");
}

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";
    int provided = 0;
    if (strcmp(way, "MPI_T_init_thread") == 0)
        MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
#if MPI_VERSION >= 4
    MPI_Session session = MPI_SESSION_NULL;
    if (strcmp(way, "MPI_Session_init") == 0)
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
#endif
#ifdef I_MPI_VERSION /* it refuses MPI_Init after MPI_Session_init */
    if (session != MPI_SESSION_NULL) {
        print_switches();
        return MPI_Session_finalize(&session);
    }
#endif
    if (strcmp(way, "MPI_Init_thread") == 0)
        MPI_Init_thread(&argc, &argv, MPI_THREAD_SINGLE, &provided);
    else
        MPI_Init(&argc, &argv);
    print_switches();
    const int code = MPI_Finalize(); /* MPICH 4.2 and 4.3 crash if the session ends first */
#if MPI_VERSION >= 4
    if (session != MPI_SESSION_NULL)
        MPI_Session_finalize(&session);
#endif
    return code;
}
