#include "core/gate.h"

#include "core/lane.h"
#include "cuda/driver.h"
#include "util/arith.h"

#define USUAL_EPOCH 16
#define HABIT_EPOCH 128
#define HABIT_CALLS 1024
#define QUIET_VOTES 16 /* useless votes in a row that cool a communicator */
#define PROBE_PERIOD 256

/* The shared word: calls before the horizon are cold. If WARM is set the rest are warm, and the
 * horizon stays where it is until a completed vote starts a new generation. */
#define WARM UINT64_C(1)

static uint64_t word_of(uint64_t horizon, uint8_t generation, bool warm)
{
    return horizon << 9 | (uint64_t)generation << 1 | warm;
}

static uint64_t horizon_of(uint64_t word)
{
    return word >> 9;
}

/* The calls that one visit to shared memory declares cold: few at first, so that a communicator
 * made for device buffers warms at once, and many once a process without CUDA has made a habit of
 * it. */
static uint64_t epoch(uint64_t cold_calls)
{
    if (cold_calls >= HABIT_CALLS && !gpmpi_driver_started())
        return HABIT_EPOCH;
    return gpmpi_min(1 + cold_calls / 4, USUAL_EPOCH);
}

bool gpmpi_gate_pass(gpmpi_comm *comm, bool device)
{
    gpmpi_gate *gate = &comm->gate;
    _Atomic uint64_t *shared = &comm->lane->board->gate;
    const uint64_t call = gate->calls++;
    if (gate->warm)
        return true;
    uint64_t word = atomic_load(shared);
    for (;;) {
        uint64_t next = word;
        if (device)
            next |= WARM;
        else if (!(word & WARM) && call >= horizon_of(word))
            next = word_of(call + epoch(call - gate->cooled), gate->generation, false);
        if (next == word || atomic_compare_exchange_weak(shared, &word, next)) {
            gate->horizon = horizon_of(next);
            gate->warm = call >= gate->horizon;
            return gate->warm;
        }
    }
}

void gpmpi_gate_undo(gpmpi_comm *comm, int code)
{
    int class = MPI_SUCCESS;
    PMPI_Error_class(code, &class);
    if (class == MPI_ERR_BUFFER || class == MPI_ERR_COUNT || class == MPI_ERR_TYPE ||
        class == MPI_ERR_OP || class == MPI_ERR_ROOT || class == MPI_ERR_ARG)
        comm->gate.calls--;
}

/* Calls 1, 2, 4 and so on of those that synchronise anyway, then one in every period. */
bool gpmpi_gate_probe(gpmpi_comm *comm, const gpmpi_row *row)
{
    if (comm->gate.warm || !row->synchronises)
        return comm->gate.warm;
    const uint64_t probes = ++comm->gate.probes;
    return probes % PROBE_PERIOD == 0 || (probes & (probes - 1)) == 0;
}

/* All ranks are in this call, so none can still need the old word; each tries to replace it, and
 * the generation keeps a slow one from undoing what a quick one has done since. */
static void start_generation(gpmpi_comm *comm)
{
    gpmpi_gate *gate = &comm->gate;
    _Atomic uint64_t *shared = &comm->lane->board->gate;
    const uint8_t old = gate->generation++;
    uint64_t word = atomic_load(shared);
    gate->horizon = gate->cooled = gate->calls;
    while ((uint8_t)(word >> 1) == old &&
           !atomic_compare_exchange_weak(shared, &word,
                                         word_of(gate->calls, gate->generation, gate->warm)))
        continue;
}

void gpmpi_gate_settle(gpmpi_comm *comm, bool useful)
{
    gpmpi_gate *gate = &comm->gate;
    gate->quiet = useful || !gate->warm ? 0 : gate->quiet + 1;
    if (gate->warm ? gate->quiet < QUIET_VOTES : !useful)
        return;
    gate->warm = useful;
    gate->quiet = 0;
    if (comm->lane)
        start_generation(comm);
}

void gpmpi_gate_show_gpu(const gpmpi_comm *comm, uint64_t gpu)
{
    _Atomic uint64_t *own = &comm->lane->board->gpu[comm->rank];
    const uint64_t shown = atomic_load_explicit(own, memory_order_relaxed);
    if (gpu != 0 ? shown != gpu : shown == 0)
        atomic_store_explicit(own, gpmpi_max(gpu, 1), memory_order_relaxed);
}

int gpmpi_gate_gpus(const gpmpi_comm *comm)
{
    uint64_t first = 0;
    bool silent = false;
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        const uint64_t gpu =
            atomic_load_explicit(&comm->lane->board->gpu[rank], memory_order_relaxed);
        if (gpu > 1 && first != 0 && gpu != first)
            return 2;
        first = gpu > 1 ? gpu : first;
        silent |= gpu == 0;
    }
    return silent ? -1 : first != 0;
}

/* Entry k holds the latest decision made after k calls had gone to `direct`. So a rank that finds a
 * later call there knows that its own did not. An entry is reused only after the proposer has
 * completed the call that it announced, by when every rank has read it. */
gpmpi_route gpmpi_gate_decide(gpmpi_comm *comm, gpmpi_route proposal)
{
    _Atomic uint64_t *entry = &comm->lane->board->decision[comm->gate.decided % GPMPI_DECISIONS];
    const uint64_t call = comm->gate.calls;
    const uint64_t mine = call << 10 | (uint64_t)proposal.reason << 2 | proposal.backend;
    uint64_t word = atomic_load(entry);
    while (word >> 10 < call && !atomic_compare_exchange_weak(entry, &word, mine))
        continue;
    if (word >> 10 < call)
        word = mine;
    const gpmpi_route route = {(gpmpi_backend)(word & 3), (gpmpi_reason)(word >> 2 & 0xff)};
    /* This call's reason is lost. But a queue that was full for the later call was full for this
     * one, since none went to `direct` in between. */
    if (word >> 10 > call &&
        (route.backend != GPMPI_BACKEND_STAGED || route.reason != GPMPI_WHY_QUEUE_FULL))
        return proposal.backend == GPMPI_BACKEND_DIRECT
                   ? (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD}
                   : proposal;
    comm->gate.decided += route.backend == GPMPI_BACKEND_DIRECT;
    return route;
}
