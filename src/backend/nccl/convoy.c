#include "backend/nccl/convoy.h"

#include "core/helper.h"
#include "util/clock.h"

/* Other calls give their scratch back within this time, unless there is none to be had. */
#define PATIENCE_NS (5 * GPMPI_SECOND)

static bool help(gpmpi_chore *chore);

/* It guards the list, and while that has trips, the cliques and the notices. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpmpi_trip *head, **tail = &head;
static atomic_uint open_trips;
static atomic_bool enlisted;
static atomic_bool tended; /* a thread of the program has polled since the helper last looked */
static gpmpi_chore helping = {.advance = help};

static gpmpi_status take_scratch(gpmpi_trip *trip)
{
    gpmpi_relay *relay = &trip->relay;
    const uint64_t need = gpmpi_relay_measure(relay);
    if (relay->status != GPMPI_OK || need == 0 ||
        gpmpi_scratch_get(&relay->scratch, relay->gpu, need, need))
        return relay->status;
    if (trip->short_since_ns == 0)
        trip->short_since_ns = gpmpi_now_ns();
    return gpmpi_now_ns() - trip->short_since_ns < PATIENCE_NS ? GPMPI_PENDING : GPMPI_ERR_CUDA;
}

static gpmpi_status step(gpmpi_trip *trip, bool may_call_mpi)
{
    gpmpi_relay *relay = &trip->relay;
    if (relay->status == GPMPI_OK && relay->phase == GPMPI_PHASE_MEASURE) {
        gpmpi_status status = gpmpi_fence_test(&trip->fence);
        if (status == GPMPI_OK)
            status = take_scratch(trip);
        if (status == GPMPI_PENDING)
            return status;
        relay->status = status;
        gpmpi_relay_begin(relay, 0, trip->bytes);
    }
    return may_call_mpi ? gpmpi_relay_poll(relay) : gpmpi_relay_step(relay);
}

/* A failed trip stays first until a thread comes that can tell the other ranks. */
static void advance(bool may_call_mpi)
{
    for (gpmpi_trip *trip; (trip = head);) {
        const gpmpi_status status = step(trip, may_call_mpi);
        if (status == GPMPI_PENDING || (status != GPMPI_OK && !may_call_mpi))
            return;
        if (status != GPMPI_OK)
            gpmpi_relay_abandon(&trip->relay);
        gpmpi_scratch_put(&trip->relay.scratch);
        head = trip->next;
        if (!head)
            tail = &head;
        atomic_fetch_sub(&open_trips, 1);
        atomic_store_explicit(&trip->outcome, status, memory_order_release);
    }
}

static bool help(gpmpi_chore *chore)
{
    const bool watched = atomic_exchange_explicit(&tended, false, memory_order_relaxed);
    (void)chore;
    if (atomic_load(&open_trips) == 0)
        return watched;
    if (!watched && pthread_mutex_trylock(&lock) == 0) {
        advance(false);
        pthread_mutex_unlock(&lock);
    }
    return true;
}

void gpmpi_convoy_add(gpmpi_trip *trip)
{
    trip->next = NULL;
    trip->short_since_ns = 0;
    atomic_store_explicit(&trip->outcome, GPMPI_PENDING, memory_order_relaxed);
    if (!atomic_exchange(&enlisted, true))
        gpmpi_helper_add(&helping);
    pthread_mutex_lock(&lock);
    *tail = trip;
    tail = &trip->next;
    atomic_fetch_add(&open_trips, 1);
    advance(true);
    pthread_mutex_unlock(&lock);
    gpmpi_helper_alert();
}

void gpmpi_convoy_poll(void)
{
    atomic_store_explicit(&tended, true, memory_order_relaxed);
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    advance(true);
    pthread_mutex_unlock(&lock);
}

void gpmpi_convoy_drain(void)
{
    for (gpmpi_wait wait = {0}; atomic_load(&open_trips) > 0; gpmpi_wait_pause(&wait))
        gpmpi_convoy_poll();
}

bool gpmpi_convoy_serves(const gpmpi_team *team, const gpmpi_gpu *gpu)
{
    pthread_mutex_lock(&lock);
    const bool serves = gpmpi_clique_serves(team->clique, team->serial, gpu);
    pthread_mutex_unlock(&lock);
    return serves;
}

void gpmpi_convoy_finish(void)
{
    if (atomic_exchange(&enlisted, false))
        gpmpi_helper_remove(&helping);
}
