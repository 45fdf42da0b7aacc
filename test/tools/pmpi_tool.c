/* A profiling tool of the usual kind, which counts calls and prints the counts at MPI_Finalize.
 * With TOOL_USES_DLSYM it is not one: it takes the next function from the dynamic linker. */
#include <dlfcn.h>
#include <stdio.h>

#include <mpi.h>

#ifdef TOOL_USES_DLSYM
#define NEXT(name) ((__typeof__(MPI_##name) *)dlsym(RTLD_NEXT, "MPI_" #name))
#else
#define NEXT(name) PMPI_##name
#endif

static int inits, allreduces, sends, waits, duplicates, sizes;

/* It starts MPI by another function than the one that it wraps, as some tools do. */
int MPI_Init(int *argc, char ***argv)
{
    int provided = 0;
    const int code = NEXT(Init_thread)(argc, argv, MPI_THREAD_SINGLE, &provided);
    inits++;
    return code;
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm)
{
    const int code = NEXT(Allreduce)(sendbuf, recvbuf, count, type, op, comm);
    allreduces++;
    return code;
}

/* With optimisation, the following end in tail calls. */
int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    sends++;
    return NEXT(Isend)(buffer, count, type, dest, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    waits++;
    return NEXT(Wait)(request, status);
}

/* gpmpi makes these two calls for itself, and intercepts only the first. */
int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *newcomm)
{
    duplicates++;
    return NEXT(Comm_dup)(comm, newcomm);
}

int MPI_Type_size(MPI_Datatype type, int *size)
{
    sizes++;
    return NEXT(Type_size)(type, size);
}

int MPI_Finalize(void)
{
    const int code = NEXT(Finalize)();
    printf("tool: %d Init, %d Allreduce, %d Isend, %d Wait, %d Comm_dup, %d Type_size\n", inits,
           allreduces, sends, waits, duplicates, sizes);
    return code;
}
