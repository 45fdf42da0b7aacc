/* Windows from MPI_Win_create, and puts and gets. */
#include "aware.h"

static void *admit(const char *name, const void *buffer, MPI_Count count, MPI_Datatype type)
{
    aware_call call = {.name = name};
    void *reached =
        aware_reach(&call, buffer, &(aware_layout){.blocks = 1, .count = count, .type = type});
    aware_admit(&call);
    return reached;
}

AWARE_ENTRY(Win_create, void *base, MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
            MPI_Win *win)
{
    return AWARE_REAL(Win_create)(admit("MPI_Win_create", base, size, MPI_BYTE), size, disp_unit,
                                  info, comm, win);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): an argument is a type. */
#define ACCESS(name, Buffer)                                                                       \
    AWARE_ENTRY(name, Buffer origin, int count, MPI_Datatype type, int target, MPI_Aint offset,    \
                int target_count, MPI_Datatype target_type, MPI_Win win)                           \
    {                                                                                              \
        return AWARE_REAL(name)(admit("MPI_" #name, origin, count, type), count, type, target,     \
                                offset, target_count, target_type, win);                           \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

ACCESS(Put, const void *)
ACCESS(Get, void *)
