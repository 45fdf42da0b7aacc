#include "coll/trial.h"

#include <stdlib.h>

#include "backend/vote.h"
#include "cuda/scratch.h"
#include "cuda/trial.h"
#include "runtime/runtime.h"
#include "util/clock.h"
#include "util/hash.h"
#include "util/log.h"

/* Ranks merge their verdicts by taking the greatest. */
typedef enum verdict {
    PASSED,
    OVER_TCP, /* NCCL has passed, but has only TCP between the hosts */
    TOO_SLOW,
    FAILED,
    NOT_TRIED, /* the backend declined, or there was no memory; the next communicator tries again */
    POSTPONED  /* the program's kernels were in the way; the next call tries again */
} verdict;

typedef struct gpu_set {
    struct gpu_set *next;
    int64_t key;
    uint8_t known[GPMPI_TRIAL_CLASSES][GPMPI_BACKENDS]; /* one more than a verdict, or 0 */
} gpu_set;

typedef struct trial {
    const gpmpi_dispatch_state *outer; /* the program's call */
    gpmpi_comm *comm;
    gpmpi_gpu *gpu;
    gpmpi_trial_call call;
    uint64_t words; /* in each of the two buffers */
    /* The send buffer, then the receive buffer. It is on the heap so that a failure can leak it. */
    gpmpi_scratch *scratch;
    int64_t *host;       /* as large as both */
    gpmpi_status status; /* of the ranks' agreement; after a failure nothing more is done */
} trial;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpu_set *sets;

bool gpmpi_trial_is_due(const gpmpi_dispatch_state *work)
{
    const gpmpi_facts *facts = &work->facts;
    const gpmpi_backend backend = work->route.backend;
    gpmpi_trial_call call;
    return (facts->gpus > 1 || facts->many_hosts) && backend != GPMPI_BACKEND_HOST &&
           backend != GPMPI_BACKEND_STAGED && !work->is_trial &&
           work->policy->trial != GPMPI_TRIAL_OFF && !(facts->traits & GPMPI_HAS_NO_GPU) &&
           !(backend == GPMPI_BACKEND_DIRECT && (facts->traits & GPMPI_HAS_BUSY_GPU)) &&
           !(work->comm->tried[gpmpi_select_trial(facts, &call)] >> backend & 1);
}

void gpmpi_trial_recall_slow(const gpmpi_comm *comm, gpmpi_facts *facts)
{
    gpmpi_trial_call call;
    if (facts->traits & GPMPI_HAS_DEVICE)
        facts->too_slow = comm->too_slow[gpmpi_select_trial(facts, &call)];
}

/* Returns where the verdicts on a set of GPUs are kept, or NULL if memory is short. The caller
 * holds the lock. */
static gpu_set *find_set(int64_t key)
{
    gpu_set *set = sets;
    while (set && set->key != key)
        set = set->next;
    if (!set && (set = calloc(1, sizeof *set))) {
        *set = (gpu_set){.next = sets, .key = key};
        sets = set;
    }
    return set;
}

void gpmpi_trial_finish(void)
{
    for (gpu_set *set; (set = sets); free(set))
        sets = set->next;
    atomic_store(&gpmpi_process.failed_trials, 0);
}

/* Returns the sum or the maximum of all ranks' values. The buffer is the communicator's, because
 * after a timeout the MPI library may still write to it. */
static int64_t reduce(trial *work, int64_t value, MPI_Op op)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_facts *facts = &work->outer->facts;
    MPI_Request request = MPI_REQUEST_NULL;
    if (work->status != GPMPI_OK)
        return NOT_TRIED;
    comm->vote_buffer[0] = (uint64_t)value;
    work->status = GPMPI_REAL(Iallreduce)(MPI_IN_PLACE, comm->vote_buffer, 1, MPI_INT64_T, op,
                                          comm->handle, &request) == MPI_SUCCESS
                       ? gpmpi_wait_request(&request, gpmpi_kind_mpi_name(facts->coll, facts->form),
                                            comm->handle, "other ranks in the trial of a route")
                       : GPMPI_ERR_MPI;
    if (work->status == GPMPI_OK)
        return (int64_t)comm->vote_buffer[0];
    /* A late rank's next call of the trial must not meet this rank's next call of the program. */
    comm->vote_failure = work->status;
    if (comm->team)
        gpmpi_team_abandon(comm->team);
    gpmpi_comm_hold(comm);
    return NOT_TRIED;
}

static int64_t sent(uint64_t rank, uint64_t word)
{
    return (int64_t)((rank + 1) * (word + 1));
}

static int64_t expected(const trial *work, uint64_t word)
{
    const uint64_t ranks = work->comm->size, block = work->words / ranks;
    if (work->call.kind == GPMPI_ALLTOALL)
        return sent(word / block, work->comm->rank * block + word % block);
    return sent(work->call.kind == GPMPI_BCAST ? 0 : ranks * (ranks + 1) / 2 - 1, word);
}

static bool copy(const trial *work, uint64_t to, uint64_t from, uint64_t bytes)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(work->gpu, &guard) != GPMPI_OK)
        return false;
    const gpmpi_status status = gpmpi_trial_copy(work->gpu, to, from, bytes);
    gpmpi_gpu_leave(&guard);
    return status == GPMPI_OK;
}

/* A broadcast has only the receive buffer, so that starts with the rank's data too. */
static bool make_buffers(trial *work)
{
    const uint64_t bytes = 2 * work->call.bytes;
    work->words = work->call.bytes / sizeof *work->host;
    work->host = malloc(bytes);
    work->scratch = calloc(1, sizeof *work->scratch);
    if (!work->host || !work->scratch || !gpmpi_scratch_get(work->scratch, work->gpu, bytes, bytes))
        return false;
    for (uint64_t word = 0; word < work->words; word++) {
        work->host[word] = sent(work->comm->rank, word);
        work->host[work->words + word] = work->call.kind == GPMPI_BCAST ? work->host[word] : 0;
    }
    return copy(work, work->scratch->address, gpmpi_address(work->host), bytes);
}

static verdict check_result(const trial *work)
{
    const uint64_t bytes = work->call.bytes;
    if (!copy(work, gpmpi_address(work->host), work->scratch->address + bytes, bytes))
        return NOT_TRIED;
    for (uint64_t word = 0; word < work->words; word++)
        if (work->host[word] != expected(work, word))
            return FAILED;
    return PASSED;
}

/* Makes the trial's collective once. If `backend` declines it, it is staged. */
static verdict run_once(const trial *work, gpmpi_backend backend)
{
    const gpmpi_policy policy = {.backend = backend};
    const int64_t count =
        (int64_t)(work->words / (work->call.kind == GPMPI_ALLTOALL ? work->comm->size : 1));
    const char *send = gpmpi_pointer(work->scratch->address), *receive = send + work->call.bytes;
    const gpmpi_call call = {
        .kind = work->call.kind,
        .side = {{work->call.kind == GPMPI_BCAST ? receive : send, count, MPI_INT64_T},
                 {receive, count, MPI_INT64_T}},
        .op = work->call.kind == GPMPI_ALLREDUCE ? MPI_SUM : MPI_OP_NULL,
        .comm = work->comm->handle};
    gpmpi_dispatch_state inner;
    gpmpi_dispatch_state_init(&inner, &call);
    inner.comm = work->comm;
    inner.policy = &policy;
    inner.is_trial = true;
    inner.facts = work->outer->facts;
    inner.facts.coll = call.kind;
    inner.facts.form = GPMPI_BLOCKING;
    inner.facts.bytes = work->call.bytes;
    inner.facts.reduces_16_bit_floats = false;
    for (gpmpi_backend other = GPMPI_BACKEND_DIRECT; other < GPMPI_BACKENDS; other++)
        if (other != backend && other != GPMPI_BACKEND_STAGED)
            inner.facts.refused[other] = GPMPI_WHY_SETTING;
    const gpmpi_status status = gpmpi_coll_vote_and_run(&inner);
    gpmpi_operands_free(&inner.operation.operands);
    if (inner.route.backend != backend)
        return inner.route.reason == GPMPI_WHY_GPU_BUSY ? POSTPONED : NOT_TRIED;
    return status == GPMPI_OK && inner.operation.code == MPI_SUCCESS ? PASSED : FAILED;
}

/* Returns the slowest rank's time. */
static uint64_t time_once(trial *work, gpmpi_backend backend)
{
    const uint64_t start = gpmpi_now_ns();
    if (work->status == GPMPI_OK)
        (void)run_once(work, backend);
    return (uint64_t)reduce(work, (int64_t)(gpmpi_now_ns() - start), MPI_MAX);
}

/* Returns the backend that the program's call would take without the selected one. NCCL takes
 * seconds to start, so it is not started only for a comparison. */
static gpmpi_backend next_best(const gpmpi_dispatch_state *outer)
{
    gpmpi_facts facts = outer->facts;
    facts.refused[outer->route.backend] = facts.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_TRIAL_SLOW;
    return gpmpi_select(outer->policy, &facts).backend;
}

/* The other route's first call is slow, since it sets things up. So at least two rounds are run,
 * and more only while the route seems too slow. */
static verdict compare_speed(trial *work)
{
    const gpmpi_thresholds *thresholds = work->outer->operation.thresholds;
    const gpmpi_backend other = next_best(work->outer);
    uint64_t best = UINT64_MAX, other_best = UINT64_MAX, spent = 0;
    bool slow = true;
    for (uint32_t round = 0;
         round < 2 || (slow && round < thresholds->trial_repeats && spent < thresholds->trial_ns);
         round++) {
        const uint64_t other_ns = time_once(work, other);
        const uint64_t ns = time_once(work, work->outer->route.backend);
        spent += round > 0 ? ns + other_ns : 0;
        best = gpmpi_min(best, ns);
        other_best = gpmpi_min(other_best, other_ns);
        slow = gpmpi_thresholds_too_slow(thresholds, best, other_best);
    }
    if (work->comm->rank == 0)
        GPMPI_INFO("%s took %.1f us in the trial, and %s %.1f us",
                   gpmpi_backend_name(work->outer->route.backend), (double)best / (double)GPMPI_US,
                   gpmpi_backend_name(other), (double)other_best / (double)GPMPI_US);
    return slow ? TOO_SLOW : PASSED;
}

static verdict try_route(trial *work, bool timed)
{
    const gpmpi_backend backend = work->outer->route.backend;
    const uint64_t start = gpmpi_now_ns();
    verdict found = (verdict)reduce(work, make_buffers(work) ? PASSED : NOT_TRIED, MPI_MAX);
    if (found == PASSED) {
        found = run_once(work, backend);
        found = (verdict)reduce(work, found == PASSED ? check_result(work) : found, MPI_MAX);
    }
    if (found == PASSED && timed)
        found = compare_speed(work);
    if (work->scratch && work->status == GPMPI_OK) { /* otherwise a rank may still write to it */
        gpmpi_scratch_put(work->scratch);
        free(work->scratch);
    }
    free(work->host);
    if (work->comm->rank == 0) {
        const char *name = gpmpi_kind_mpi_name(work->call.kind, GPMPI_BLOCKING);
        GPMPI_INFO("tried %s of %llu bytes on %s in %.1f ms", name,
                   (unsigned long long)work->call.bytes, gpmpi_backend_name(backend),
                   (double)(gpmpi_now_ns() - start) / (double)GPMPI_MS);
        if (found == FAILED)
            GPMPI_WARN("%s failed or gave wrong bytes in a trial of %s, so these GPUs will not use "
                       "it; gpmpi-bench --verify checks every route",
                       gpmpi_backend_name(backend), name);
    }
    return found;
}

/* Returns the verdict that this process has for a set, after replacing it by `found`, unless that
 * is NOT_TRIED. */
static verdict remember(int64_t key, uint32_t class, gpmpi_backend backend, verdict found)
{
    pthread_mutex_lock(&lock);
    gpu_set *set = find_set(key);
    if (set && found != NOT_TRIED)
        set->known[class][backend] = (uint8_t)(found + 1);
    if (set && set->known[class][backend] > 0)
        found = (verdict)(set->known[class][backend] - 1);
    pthread_mutex_unlock(&lock);
    return found;
}

gpmpi_status gpmpi_trial_run(gpmpi_dispatch_state *outer)
{
    const gpmpi_backend backend = outer->route.backend;
    gpmpi_comm *comm = outer->comm;
    trial state = {.outer = outer, .comm = comm, .gpu = gpmpi_vote_gpu(&outer->operation.operands)};
    trial *work = &state;
    const uint32_t class = gpmpi_select_trial(&outer->facts, &work->call);
    const bool timed = outer->policy->trial == GPMPI_TRIAL_SPEED &&
                       gpmpi_select_requested(outer->policy, &outer->facts).backend != backend;
    /* The sum does not depend on the order of the ranks. 44 bits of each term cannot overflow it.
     */
    const int64_t key =
        reduce(work, (int64_t)(gpmpi_hash(outer->operation.vote.gpu, timed) >> 20), MPI_SUM);
    verdict found = (verdict)reduce(work, remember(key, class, backend, NOT_TRIED), MPI_MAX);
    if (found == NOT_TRIED && work->status == GPMPI_OK)
        found = try_route(work, timed);
    if (work->status != GPMPI_OK)
        return work->status;
    if (found == POSTPONED) {
        outer->facts.refused[backend] = GPMPI_WHY_GPU_BUSY;
        return GPMPI_OK;
    }
    if (found == PASSED && backend == GPMPI_BACKEND_NCCL && comm->nccl_over_tcp)
        found = OVER_TCP;
    (void)remember(key, class, backend, found);
    comm->nccl_over_tcp |= found == OVER_TCP;
    comm->tried[class] |= (uint8_t)(1U << backend);
    comm->too_slow[class] |= (uint8_t)((found == TOO_SLOW ? 1U : 0U) << backend);
    if (found == FAILED) {
        gpmpi_coll_veto(comm, backend, GPMPI_WHY_TRIAL_FAILED);
        atomic_fetch_or(&gpmpi_process.failed_trials, 1U << backend);
    }
    return GPMPI_OK;
}
