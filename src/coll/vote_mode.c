#include "coll/vote_mode.h"

#include "cuda/driver.h"
#include "select/thresholds.h"
#include "shm/team.h"
#include "util/arith.h"

/* The team's `vote_mode` word holds a call number `host_only_until`, a generation, and the WARM
 * bit. Calls before `host_only_until` are cold. A rank with host buffers that reaches that call
 * raises the number. A rank with device buffers sets WARM, which makes all calls from that number
 * on warm. The number then stays fixed until a completed vote starts a new generation. */
#define WARM UINT64_C(1)

static uint64_t word_of(uint64_t host_only_until, uint8_t generation, bool warm)
{
    return host_only_until << 9 | (uint64_t)generation << 1 | warm;
}

static uint64_t host_only_until_of(uint64_t word)
{
    return word >> 9;
}

/* Returns how many calls one update of the shared word declares cold. The number starts small, so
 * that a communicator made for device buffers turns warm at once. It is largest in a process that
 * has made many cold calls without starting CUDA. */
static uint64_t cold_calls_ahead(uint64_t cold_calls)
{
    if (cold_calls >= GPMPI_NO_CUDA_CALLS && !gpmpi_driver_started())
        return GPMPI_COLD_CALLS_WITHOUT_CUDA;
    return gpmpi_min(1 + cold_calls / 4, GPMPI_COLD_CALLS);
}

bool gpmpi_vote_mode_pass(gpmpi_comm *comm, bool device)
{
    gpmpi_vote_mode *vote_mode = &comm->vote_mode;
    _Atomic uint64_t *shared = &comm->team->control->vote_mode;
    const uint64_t call = vote_mode->calls++;
    if (vote_mode->warm)
        return true;
    uint64_t word = atomic_load(shared);
    for (;;) {
        uint64_t next = word;
        if (device)
            next |= WARM;
        else if (!(word & WARM) && call >= host_only_until_of(word))
            next = word_of(call + cold_calls_ahead(call - vote_mode->cooled), vote_mode->generation,
                           false);
        if (next == word || atomic_compare_exchange_weak(shared, &word, next)) {
            vote_mode->host_only_until = host_only_until_of(next);
            vote_mode->warm = call >= vote_mode->host_only_until;
            return vote_mode->warm;
        }
    }
}

void gpmpi_vote_mode_undo(gpmpi_comm *comm, int code)
{
    int class = MPI_SUCCESS;
    PMPI_Error_class(code, &class);
    if (class == MPI_ERR_BUFFER || class == MPI_ERR_COUNT || class == MPI_ERR_TYPE ||
        class == MPI_ERR_OP || class == MPI_ERR_ROOT || class == MPI_ERR_ARG)
        comm->vote_mode.calls--;
}

/* While the communicator is cold, only calls that synchronise the ranks anyway can vote. Of those,
 * calls 1, 2, 4 and so on do, and one in every GPMPI_PROBE_PERIOD. */
bool gpmpi_vote_mode_probe(gpmpi_comm *comm, bool synchronises)
{
    if (comm->vote_mode.warm || !synchronises)
        return comm->vote_mode.warm;
    const uint64_t probes = ++comm->vote_mode.probes;
    return probes % GPMPI_PROBE_PERIOD == 0 || (probes & (probes - 1)) == 0;
}

/* Resets the shared word after a vote. All ranks have reached this call, so none still needs the
 * old value. Each rank tries to replace it. The generation keeps a slow rank from undoing what a
 * fast rank has changed since. */
static void start_generation(gpmpi_comm *comm)
{
    gpmpi_vote_mode *vote_mode = &comm->vote_mode;
    _Atomic uint64_t *shared = &comm->team->control->vote_mode;
    const uint8_t old = vote_mode->generation++;
    uint64_t word = atomic_load(shared);
    vote_mode->host_only_until = vote_mode->cooled = vote_mode->calls;
    while ((uint8_t)(word >> 1) == old &&
           !atomic_compare_exchange_weak(
               shared, &word, word_of(vote_mode->calls, vote_mode->generation, vote_mode->warm)))
        continue;
}

void gpmpi_vote_mode_settle(gpmpi_comm *comm, bool useful)
{
    gpmpi_vote_mode *vote_mode = &comm->vote_mode;
    vote_mode->quiet = useful || !vote_mode->warm ? 0 : vote_mode->quiet + 1;
    if (vote_mode->warm ? vote_mode->quiet < GPMPI_USELESS_VOTES : !useful)
        return;
    vote_mode->warm = useful;
    vote_mode->quiet = 0;
    if (comm->team)
        start_generation(comm);
}

void gpmpi_vote_mode_show_gpu(const gpmpi_comm *comm, uint64_t gpu)
{
    _Atomic uint64_t *own = &comm->team->control->gpu[comm->rank];
    const uint64_t shown = atomic_load_explicit(own, memory_order_relaxed);
    if (gpu != 0 ? shown != gpu : shown == 0)
        atomic_store_explicit(own, gpmpi_max(gpu, 1), memory_order_relaxed);
}

int gpmpi_vote_mode_gpus(const gpmpi_comm *comm)
{
    uint64_t first = 0;
    bool silent = false;
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        const uint64_t gpu =
            atomic_load_explicit(&comm->team->control->gpu[rank], memory_order_relaxed);
        if (gpu > 1 && first != 0 && gpu != first)
            return 2;
        first = gpu > 1 ? gpu : first;
        silent |= gpu == 0;
    }
    return silent ? -1 : first != 0;
}

/* The routes of nonblocking calls are kept as "runs" of calls in a row that go to the MPI library,
 * or to `direct` for one reason. Entry k of the ring `decision` describes run k. From its high end,
 * it holds the number of the run's last call so far, the run's route, and the next run's route.
 * That is 0 until a rank closes the run, which thereby decides the next call. */
#define ROUTE_BITS 8
#define ROUTE_MASK ((1U << ROUTE_BITS) - 1)
#define DIRECT 1U /* in a route's code; the reason is above it */

_Static_assert(GPMPI_REASONS < 1 << (ROUTE_BITS - 1), "a route's code must fit");

static uint32_t code_of(gpmpi_route route)
{
    return ((uint32_t)route.reason + 1) << 1 | (route.backend == GPMPI_BACKEND_DIRECT ? DIRECT : 0);
}

static gpmpi_route route_of(uint32_t code)
{
    return (gpmpi_route){code & DIRECT ? GPMPI_BACKEND_DIRECT : GPMPI_BACKEND_STAGED,
                         (gpmpi_reason)((code >> 1) - 1)};
}

static uint64_t open_run(uint64_t last_call, uint32_t code)
{
    return (last_call << ROUTE_BITS | code) << ROUTE_BITS;
}

static uint64_t last_call_of(uint64_t run)
{
    return run >> 2 * ROUTE_BITS;
}

static uint32_t code_in(uint64_t run)
{
    return (uint32_t)(run >> ROUTE_BITS) & ROUTE_MASK;
}

/* Returns whether the ring has room for a run of `direct` calls and a run of library calls after
 * it. Once a `direct` call has completed here, every rank has reached that call's run. Each call
 * that is still pending keeps at most two later runs in use. */
static bool has_room(const gpmpi_comm *comm)
{
    const uint64_t pending = gpmpi_task_list_length(&comm->team->tasks);
    return gpmpi_min(2 * pending, comm->vote_mode.run - comm->vote_mode.drained_run) + 4 <=
           GPMPI_DECISIONS;
}

bool gpmpi_vote_mode_is_full(gpmpi_comm *comm)
{
    if (gpmpi_task_list_length(&comm->team->tasks) == 0)
        comm->vote_mode.drained_run = comm->vote_mode.run;
    return !comm->vote_mode.run_is_direct && !has_room(comm);
}

/* Returns the open `run` as this rank's proposal for `call` changes it. Without room for another
 * run, a call keeps the reason of the calls before it if that is `queue-full`, or if they went to
 * `direct` too. */
static uint64_t propose(const gpmpi_comm *comm, uint64_t run, uint64_t call, uint32_t code)
{
    const uint32_t current = code_in(run);
    if (code == current)
        return open_run(call, code);
    if ((code ^ current) & DIRECT)
        return run | code;
    if (code & DIRECT)
        return has_room(comm) ? run | code : open_run(call, current);
    const bool full = current == code_of((gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_QUEUE_FULL});
    return open_run(call, full && !has_room(comm) ? current : code);
}

/* Returns the run that `call` is in. */
static uint64_t find_run(gpmpi_comm *comm, uint64_t call, uint32_t proposal)
{
    _Atomic uint64_t *ring = comm->team->control->decision;
    _Atomic uint64_t *entry = &ring[comm->vote_mode.run % GPMPI_DECISIONS];
    uint64_t run = atomic_load(entry);
    while (last_call_of(run) < call && (run & ROUTE_MASK) == 0) {
        const uint64_t changed = propose(comm, run, call, proposal);
        if (atomic_compare_exchange_weak(entry, &run, changed))
            run = changed;
    }
    if (last_call_of(run) >= call)
        return run;
    const uint64_t next = open_run(call, (uint32_t)run & ROUTE_MASK);
    entry = &ring[++comm->vote_mode.run % GPMPI_DECISIONS];
    run = atomic_load(entry);
    while (last_call_of(run) < call && !atomic_compare_exchange_weak(entry, &run, next))
        continue;
    return last_call_of(run) < call ? next : run;
}

gpmpi_route gpmpi_vote_mode_decide(gpmpi_comm *comm, gpmpi_route proposal)
{
    const uint64_t call = ++comm->vote_mode.decided;
    const uint64_t run = find_run(comm, call, code_of(proposal));
    const gpmpi_route route = route_of(code_in(run));
    comm->vote_mode.run_is_direct = route.backend == GPMPI_BACKEND_DIRECT;
    /* In a run of library calls, a later call overwrites the reason for this one. But if the ring
     * was full for the later call, it was full for this one too, since no run began in between. */
    if (comm->vote_mode.run_is_direct || last_call_of(run) == call ||
        route.reason == GPMPI_WHY_QUEUE_FULL)
        return route;
    return proposal.backend == GPMPI_BACKEND_DIRECT
               ? (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD}
               : proposal;
}
