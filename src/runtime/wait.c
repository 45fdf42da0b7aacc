#include "runtime/wait.h"

#include <sched.h>

#include "runtime/grequest.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/settings.h"

#define CLOCK_POLLS 16          /* polls for each reading of the clock */
#define SPIN_NS (25 * GPMPI_US) /* a small collective is over by then */
#define YIELD_NS (500 * GPMPI_US)
#define LOOK_NS (200 * GPMPI_MS) /* between checks for dead ranks */
#define ABSENT_NS GPMPI_SECOND   /* a longer gap between polls restarts the watchdog */

bool gpmpi_wait_oversubscribed;

static atomic_uint cpu_sharers; /* the calls of gpmpi_wait_share_cpu that are in force */

bool gpmpi_wait_share_cpu(void)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || CPU_COUNT(&cpus) > 1)
        return false;
    atomic_fetch_add(&cpu_sharers, 1);
    return true;
}

void gpmpi_wait_unshare_cpu(void)
{
    atomic_fetch_sub(&cpu_sharers, 1);
}

/* Nothing is ever sent with tag 0 on the private communicator. So the probe never finds a message,
 * which would let it return without making progress. A program with only sessions has no such
 * communicator, and a probe on one of a single rank does not poll the other ranks. */
void gpmpi_wait_progress(void)
{
    int found = 0;
    MPI_Request pending = MPI_REQUEST_NULL;
    if (gpmpi_process.world != MPI_COMM_NULL) {
        (void)GPMPI_REAL(Iprobe)(MPI_ANY_SOURCE, 0, gpmpi_process.world, &found, MPI_STATUS_IGNORE);
    } else if (gpmpi_runtime_active() && gpmpi_grequest_create(&pending) == GPMPI_OK) {
        (void)GPMPI_REAL(Test)(&pending, &found, MPI_STATUS_IGNORE);
        gpmpi_grequest_destroy(pending);
    }
}

static void relax(void)
{
    if (atomic_load_explicit(&cpu_sharers, memory_order_relaxed) > 0) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void gpmpi_wait_spin_until(uint64_t ns)
{
    while (!gpmpi_wait_oversubscribed && gpmpi_now_ns() < ns)
        relax();
}

void gpmpi_wait_pause(gpmpi_wait *wait)
{
    if (++wait->polls % CLOCK_POLLS == 0) {
        const uint64_t now = gpmpi_now_ns();
        if (wait->start_ns == 0)
            wait->start_ns = now;
        wait->waited_ns = now - wait->start_ns;
    }
    const bool spins =
        wait->waited_ns < SPIN_NS || (wait->waited_ns < YIELD_NS && wait->polls % CLOCK_POLLS != 0);
    if (spins && !gpmpi_wait_oversubscribed) {
        relax();
        return;
    }
    gpmpi_wait_progress();
    if (wait->waited_ns >= YIELD_NS || gpmpi_wait_oversubscribed)
        sched_yield();
}

gpmpi_status gpmpi_wait_event(gpmpi_event *event)
{
    gpmpi_wait wait = {0};
    gpmpi_status status;
    while ((status = gpmpi_event_test(event)) == GPMPI_PENDING)
        gpmpi_wait_pause(&wait);
    return status;
}

gpmpi_status gpmpi_wait_application(gpmpi_gpu *gpu)
{
    gpmpi_event event;
    const gpmpi_status status = gpmpi_event_after_application(&event, gpu);
    return status == GPMPI_OK ? gpmpi_wait_event(&event) : status;
}

gpmpi_alarm gpmpi_watchdog_poll(gpmpi_watchdog *watchdog)
{
    if (++watchdog->polls % CLOCK_POLLS != 0)
        return GPMPI_ALARM_NONE;
    const uint64_t now = gpmpi_now_ns();
    if (watchdog->looked_ns == 0)
        watchdog->looked_ns = now;
    if (now - watchdog->last_ns > ABSENT_NS)
        watchdog->since_ns = now;
    watchdog->last_ns = now;
    const uint64_t waited = now - watchdog->since_ns;
    if (gpmpi_config.timeout > 0 && (double)waited >= gpmpi_config.timeout * (double)GPMPI_SECOND)
        return GPMPI_ALARM_TIMEOUT;
    if (!watchdog->warned && waited >= GPMPI_STALL_SECONDS * GPMPI_SECOND) {
        watchdog->warned = true;
        return GPMPI_ALARM_WARN;
    }
    if (now - watchdog->looked_ns < LOOK_NS)
        return GPMPI_ALARM_NONE;
    watchdog->looked_ns = now;
    return GPMPI_ALARM_LOOK;
}

void gpmpi_watchdog_log(const gpmpi_watchdog *watchdog, gpmpi_alarm alarm, const char *call,
                        MPI_Comm comm, const char *whom)
{
    char name[MPI_MAX_OBJECT_NAME] = "";
    int length = 0;
    if (alarm < GPMPI_ALARM_WARN)
        return;
    if (comm != MPI_COMM_NULL)
        PMPI_Comm_get_name(comm, name, &length);
    GPMPI_LOG(alarm == GPMPI_ALARM_WARN ? GPMPI_LOG_WARN : GPMPI_LOG_ERROR,
              "%s on %s has waited %.1f s for %s", call,
              length > 0 ? name : "an unnamed communicator",
              (double)(watchdog->last_ns - watchdog->since_ns) / (double)GPMPI_SECOND, whom);
}

gpmpi_status gpmpi_wait_request(MPI_Request *request, const char *call, MPI_Comm comm,
                                const char *whom)
{
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    for (int done = 0;; gpmpi_wait_pause(&wait)) {
        if (GPMPI_REAL(Test)(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return GPMPI_ERR_MPI;
        if (done)
            return GPMPI_OK;
        const gpmpi_alarm alarm = gpmpi_watchdog_poll(&watchdog);
        gpmpi_watchdog_log(&watchdog, alarm, call, comm, whom);
        if (alarm == GPMPI_ALARM_TIMEOUT)
            return GPMPI_ERR_TIMEOUT;
    }
}
