/* A preload that lies between gpmpi and the MPI library. It lets a test act at the moment when the
 * library's probe has found a message, and gpmpi has yet to receive it. It can also delay the
 * library's MPI_Mprobe, and act while gpmpi makes a communicator's state. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include <mpi.h>

typedef void (*probe_action)(void);

/* The next probe that finds a message calls `action`. */
void after_probe_call(probe_action action);

/* The next MPI_Mprobe calls `action` before it looks for a message, and again once it has one. */
void around_mprobe_call(probe_action action);

/* The next MPI_Topo_test, which gpmpi calls in the middle of making that state, calls `action`. */
void in_topo_test_call(probe_action action);

static _Atomic(probe_action) next_action, mprobe_action, topo_action;

void in_topo_test_call(probe_action action)
{
    topo_action = action;
}

void around_mprobe_call(probe_action action)
{
    mprobe_action = action;
}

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

int PMPI_Mprobe(int source, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status)
{
    __typeof__(PMPI_Mprobe) *real;
    void *symbol = dlsym(RTLD_NEXT, "PMPI_Mprobe");
    memcpy(&real, &symbol, sizeof real);
    const probe_action action = atomic_exchange(&mprobe_action, NULL);
    if (action)
        action();
    const int code = real(source, tag, comm, message, status);
    if (action)
        action();
    return code;
}

int PMPI_Topo_test(MPI_Comm comm, int *status)
{
    __typeof__(PMPI_Topo_test) *real;
    void *symbol = dlsym(RTLD_NEXT, "PMPI_Topo_test");
    memcpy(&real, &symbol, sizeof real);
    const probe_action action = atomic_exchange(&topo_action, NULL);
    if (action)
        action();
    return real(comm, status);
}
