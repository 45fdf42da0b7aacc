/* A preload that lies between gpmpi and the MPI library. It lets a test act at the moment when the
 * library's probe has found a message, and gpmpi has yet to receive it. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include <mpi.h>

typedef void (*probe_action)(void);

/* The next probe that finds a message calls `action`. */
void after_probe_call(probe_action action);

static _Atomic(probe_action) next_action;

void after_probe_call(probe_action action)
{
    next_action = action;
}

int PMPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status)
{
    __typeof__(PMPI_Iprobe) *real;
    void *symbol = dlsym(RTLD_NEXT, "PMPI_Iprobe");
    memcpy(&real, &symbol, sizeof real);
    const int code = real(source, tag, comm, flag, status);
    const probe_action action =
        code == MPI_SUCCESS && *flag ? atomic_exchange(&next_action, NULL) : NULL;
    if (action)
        action();
    return code;
}
