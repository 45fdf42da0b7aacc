#include "pmpi/lifecycle.h"

#include "backend/backend.h"
#include "backend/vote.h"
#include "coll/dispatch.h"
#include "coll/trial.h"
#include "cuda/pool.h"
#include "cuda/scratch.h"
#include "cuda/table_store.h"
#include "p2p/deferred.h"
#include "p2p/host_receives.h"
#include "p2p/message.h"
#include "report/report.h"
#include "request/request.h"
#include "rma/rma.h"
#include "shm/arena.h"

static gpmpi_status start_world(MPI_Comm world)
{
    gpmpi_status status = gpmpi_arena_start(world);
    if (status == GPMPI_OK)
        status = gpmpi_vote_start();
    if (status == GPMPI_OK)
        status = gpmpi_p2p_start();
    /* MPI_Finalize deletes attributes newest first, so this state outlasts the program's callbacks.
     */
    gpmpi_comm *self = NULL;
    if (status == GPMPI_OK)
        status = gpmpi_comm_find(MPI_COMM_SELF, &self);
    return status == GPMPI_OK ? gpmpi_coll_adopt(MPI_COMM_WORLD, NULL) : status;
}

static void finish_world(void)
{
    gpmpi_deferred_flush();
    gpmpi_host_receives_convert(); /* a later callback of the program's may still complete them */
    gpmpi_p2p_drain(); /* every message has now been sent, so a freed receive has had its chance */
    gpmpi_request_finish();
    gpmpi_p2p_drain();
    gpmpi_rma_finish();
    gpmpi_report_finish(gpmpi_process.world);
    gpmpi_comm_finish(false);
    gpmpi_backends_finish();
    gpmpi_trial_finish();
    gpmpi_progress_finish();
    const bool gpu_is_busy = gpmpi_gpu_find_running();
    gpmpi_p2p_finish();
    /* No rank may end, and so free its memory, while another still maps it. */
    gpmpi_import_trim();
    GPMPI_REAL(Barrier)(gpmpi_process.world);
    gpmpi_arena_finish(gpu_is_busy);
    gpmpi_vote_finish();
}

static void finish_last_session(void)
{
    gpmpi_request_finish();
    gpmpi_rma_finish();
    gpmpi_report_finish(MPI_COMM_NULL);
}

static void finish_process(void)
{
    (void)gpmpi_gpu_find_running();
    gpmpi_layout_finish();
    gpmpi_release_caches();
}

const gpmpi_lifecycle gpmpi_layers = {.start_process = gpmpi_layout_start,
                                      .start_world = start_world,
                                      .finish_world = finish_world,
                                      .finish_last_session = finish_last_session,
                                      .finish_process = finish_process};

void gpmpi_release_caches(void)
{
    gpmpi_p2p_trim();
    gpmpi_export_trim();
    gpmpi_import_trim();
    gpmpi_arena_trim();
    gpmpi_scratch_trim();
    gpmpi_table_store_trim();
    gpmpi_pool_trim();
}
