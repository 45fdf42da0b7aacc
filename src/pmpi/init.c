/* Starting MPI, and ending a session. MPI_Finalize needs no entry point: see runtime/runtime.c. */
#include "p2p/host_receives.h"
#include "pmpi/entry.h"
#include "pmpi/lifecycle.h"
#include "util/switches.h"

static int started(int code)
{
    gpmpi_switches_restore();
    if (code == MPI_SUCCESS)
        gpmpi_runtime_start_world(&gpmpi_layers);
    return code;
}

GPMPI_ENTRY(Init, (int *argc, char ***argv), (argc, argv))
{
    gpmpi_real_check();
    gpmpi_switches_hide();
    return started(GPMPI_REAL(Init)(argc, argv));
}

GPMPI_ENTRY(Init_thread, (int *argc, char ***argv, int required, int *provided),
            (argc, argv, required, provided))
{
    gpmpi_real_check();
    gpmpi_switches_hide();
    return started(GPMPI_REAL(Init_thread)(argc, argv, required, provided));
}

/* If this comes before MPI_Init, it is where MPICH reads its settings. Any thread may call it. */
GPMPI_ENTRY_NO_FLUSH(T_init_thread, (int required, int *provided), (required, provided))
{
    gpmpi_switches_hide();
    const int code = GPMPI_REAL(T_init_thread)(required, provided);
    gpmpi_switches_restore();
    return code;
}

#if GPMPI_HAVE_MPI4_CALLS
GPMPI_ENTRY(Session_init, (MPI_Info info, MPI_Errhandler handler, MPI_Session *session),
            (info, handler, session))
{
    gpmpi_real_check();
    gpmpi_host_receives_convert(); /* with a session, several threads may be in MPI */
    gpmpi_switches_hide();
    const int code = GPMPI_REAL(Session_init)(info, handler, session);
    gpmpi_switches_restore();
    if (code == MPI_SUCCESS)
        gpmpi_runtime_start_session(&gpmpi_layers, *session);
    return code;
}

GPMPI_ENTRY(Session_finalize, (MPI_Session * session), (session))
{
    if (session && *session != MPI_SESSION_NULL)
        gpmpi_runtime_finish_session();
    return GPMPI_REAL(Session_finalize)(session);
}
#endif
