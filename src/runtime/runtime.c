#include "runtime/runtime.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda/gpu.h"
#include "cuda/pointer.h"
#include "report/report.h"
#include "runtime/aware.h"
#include "runtime/comm.h"
#include "runtime/error.h"
#include "runtime/real.h"
#include "runtime/wait.h"
#include "topo/topo.h"
#include "util/clock.h"
#include "util/hash.h"
#include "util/settings.h"

/* MPI_Init has just synchronised the ranks, so the handshake warns much sooner than other waits. */
#define HANDSHAKE_WARN_NS (5 * GPMPI_SECOND)
#define HANDSHAKE_VALUE UINT32_C(0x9e3779b1)
#define PRELOAD_HINT                                                                               \
    "most likely some were started without the preload. Set LD_PRELOAD on every rank, as "         \
    "`mpiexec gpmpi-run PROGRAM` does"

gpmpi_runtime gpmpi_process = {.world = MPI_COMM_NULL, .world_group = MPI_GROUP_NULL};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* orders starts and finishes */
static unsigned users;                                   /* the world and each session */
static MPI_Comm self = MPI_COMM_NULL;
static const gpmpi_lifecycle *lifecycle;
static char settings_error[1024];

static void load_settings_once(void)
{
    if (gpmpi_settings_load(settings_error, sizeof settings_error))
        settings_error[0] = '\0';
}

static bool load_settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_settings_once);
    return settings_error[0] == '\0';
}

/* Pauses before aborting, because mpiexec drops output that it has not yet forwarded. */
static _Noreturn void stop_job(MPI_Comm comm)
{
    (void)usleep(100000);
    PMPI_Abort(comm, EXIT_FAILURE);
    _exit(EXIT_FAILURE);
}

static void require(gpmpi_status status, MPI_Comm comm)
{
    if (status == GPMPI_OK)
        return;
    GPMPI_ERROR("cannot start: %s; GPMPI_DISABLE=1 runs the program without gpmpi",
                gpmpi_error_text(status));
    stop_job(comm);
}

/* Takes ownership of `own`, a communicator that holds only this process. */
static void start_process(MPI_Comm own)
{
    self = own;
    PMPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
    gpmpi_report_start();
    gpmpi_pointer_start();
    gpmpi_aware_start(self);
    gpmpi_process.mpi = gpmpi_driver_load() ? gpmpi_aware_claim() : GPMPI_MPI_HOST_ONLY;
    require(lifecycle->start_process(self), self);
    require(gpmpi_comm_start(), self);
    atomic_store(&gpmpi_process.active, true);
}

static void finish_process(void)
{
    atomic_store(&gpmpi_process.active, false);
    gpmpi_comm_finish(true);
    lifecycle->finish_process();
    PMPI_Comm_free(&self);
    gpmpi_gpu_finish();
    gpmpi_topo_finish();
}

static void await_handshake(MPI_Request *request)
{
    const uint64_t start = gpmpi_now_ns();
    gpmpi_wait wait = {0};
    for (int done = 0; GPMPI_REAL(Test)(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;
         gpmpi_wait_pause(&wait)) {
        const bool timeout =
            gpmpi_config.timeout > 0 &&
            (double)(gpmpi_now_ns() - start) > gpmpi_config.timeout * (double)GPMPI_SECOND;
        if (timeout || gpmpi_now_ns() - start > HANDSHAKE_WARN_NS)
            GPMPI_WARN_ONCE("MPI_Init is still waiting for other ranks; " PRELOAD_HINT);
        if (timeout)
            require(GPMPI_ERR_TIMEOUT, MPI_COMM_WORLD);
    }
}

/* Checks that every rank has loaded gpmpi, by summing a known value. A rank without gpmpi usually
 * never joins the reduction, and the wait then warns. Or one of its own calls matches the
 * reduction, as Open MPI's MPI_Comm_dup does, and then the sum is wrong. */
static void handshake(void)
{
    int size = 0;
    uint32_t sum = HANDSHAKE_VALUE;
    MPI_Request request = MPI_REQUEST_NULL;
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    GPMPI_REAL(Iallreduce)(MPI_IN_PLACE, &sum, 1, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD, &request);
    await_handshake(&request);
    if (sum == HANDSHAKE_VALUE * (uint32_t)size)
        return;
    GPMPI_ERROR("MPI_Init met another call on other ranks; " PRELOAD_HINT);
    stop_job(MPI_COMM_WORLD);
}

static void compare_settings(int rank)
{
    const uint64_t hash =
        gpmpi_config.disable ? 0 : gpmpi_hash(gpmpi_policy_hash(&gpmpi_config.policy), 1);
    uint64_t first = hash;
    GPMPI_REAL(Bcast)(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    int found[3] = {first != hash ? rank : 0, gpmpi_config.timeout > 0, gpmpi_config.posed_gpu > 0};
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, found, 3, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    const int differs = found[0];
    gpmpi_process.any_timeout = found[1];
    gpmpi_process.any_posed_gpu = found[2];
    if (differs == 0)
        return;
    if (rank == 0)
        GPMPI_ERROR("rank 0 and rank %d have different routing settings; GPMPI_BACKEND, "
                    "GPMPI_TUNE, GPMPI_TUNE_FILE's rules, GPMPI_NCCL_NONBLOCKING, "
                    "GPMPI_TRIAL and GPMPI_DISABLE must be the same on all ranks",
                    differs);
    stop_job(MPI_COMM_WORLD);
}

/* MPI_Finalize first deletes the attributes of MPI_COMM_SELF, newest first. So this runs after the
 * program's own callbacks, which may still pass device buffers, and while MPI still works. */
static int finish_world(MPI_Comm comm, int keyval, void *value, void *extra)
{
    (void)comm;
    (void)keyval;
    (void)value;
    (void)extra;
    lifecycle->finish_world();
    pthread_mutex_lock(&lock);
    PMPI_Group_free(&gpmpi_process.world_group);
    PMPI_Comm_free(&gpmpi_process.world);
    if (--users == 0)
        finish_process();
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

static void set_serial(bool serial)
{
    atomic_store(&gpmpi_process.serial, serial);
    gpmpi_report_set_serial(serial);
}

static void bootstrap_world(void)
{
    int keyval = MPI_KEYVAL_INVALID, level = MPI_THREAD_MULTIPLE;
    MPI_Comm world = MPI_COMM_NULL, own = MPI_COMM_NULL;
    GPMPI_REAL(Comm_dup)(MPI_COMM_WORLD, &world);
    PMPI_Comm_group(MPI_COMM_WORLD, &gpmpi_process.world_group);
    if (users++ == 0) {
        GPMPI_REAL(Comm_dup)(MPI_COMM_SELF, &own);
        start_process(own);
    }
    /* A session may have started the process, and UCC starts only with MPI_COMM_WORLD. */
    int claim = (int)(gpmpi_driver_load() ? gpmpi_aware_claim() : GPMPI_MPI_HOST_ONLY);
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &claim, 1, MPI_INT, MPI_MAX, world);
    gpmpi_process.world_mpi = (gpmpi_mpi_support)claim;
    PMPI_Query_thread(&level);
    gpmpi_process.funneled = level <= MPI_THREAD_FUNNELED;
    set_serial(users == 1 && level != MPI_THREAD_MULTIPLE);
    gpmpi_process.world = world;
    require(lifecycle->start_world(world), world);
    PMPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish_world, &keyval, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
    PMPI_Comm_free_keyval(&keyval);
}

void gpmpi_runtime_start_world(const gpmpi_lifecycle *layers)
{
    int rank = 0;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gpmpi_log_set_rank(rank);
    if (!load_settings()) {
        if (rank != 0) /* usually all ranks have the same error, so let rank 0 report it */
            (void)usleep(1000000);
        GPMPI_ERROR("%s", settings_error);
        stop_job(MPI_COMM_WORLD);
    }
    if (rank == 0)
        gpmpi_settings_warn_unknown();
    handshake();
    compare_settings(rank);
    if (gpmpi_config.disable)
        return;
    pthread_mutex_lock(&lock);
    lifecycle = layers;
    bootstrap_world();
    pthread_mutex_unlock(&lock);
}

#if GPMPI_HAVE_MPI4_CALLS
void gpmpi_runtime_start_session(const gpmpi_lifecycle *layers, MPI_Session session)
{
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm own = MPI_COMM_NULL;
    if (!load_settings()) {
        GPMPI_ERROR("%s", settings_error);
        _exit(EXIT_FAILURE);
    }
    if (gpmpi_config.disable)
        return;
    pthread_mutex_lock(&lock);
    lifecycle = layers;
    set_serial(false);
    if (users++ == 0) {
        gpmpi_settings_warn_unknown();
        PMPI_Group_from_session_pset(session, "mpi://SELF", &group);
        GPMPI_REAL(Comm_create_from_group)(group, "gpmpi", MPI_INFO_NULL, MPI_ERRORS_RETURN, &own);
        PMPI_Group_free(&group);
        start_process(own);
    }
    pthread_mutex_unlock(&lock);
}

void gpmpi_runtime_finish_session(void)
{
    if (!gpmpi_runtime_active())
        return;
    pthread_mutex_lock(&lock);
    if (--users == 0) {
        lifecycle->finish_last_session();
        finish_process();
    }
    pthread_mutex_unlock(&lock);
}
#endif

int gpmpi_available(void)
{
    return load_settings() && !gpmpi_config.disable && gpmpi_driver_load();
}
