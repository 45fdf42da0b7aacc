#include "core/wait.h"

#include <sched.h>

#include "core/real.h"
#include "core/runtime.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/settings.h"

#define CLOCK_POLLS 16          /* polls for each reading of the clock */
#define SPIN_NS (25 * GPMPI_US) /* a small collective is over by then */
#define YIELD_NS (500 * GPMPI_US)
#define LOOK_NS (200 * GPMPI_MS)
#define ABSENT_NS GPMPI_SECOND

bool gpmpi_wait_crowded;

/* Nothing is ever sent with tag 0 on the private communicator, so the probe cannot return early. */
void gpmpi_wait_progress(void)
{
    int found = 0;
    if (gpmpi_process.world != MPI_COMM_NULL)
        (void)GPMPI_REAL(Iprobe)(MPI_ANY_SOURCE, 0, gpmpi_process.world, &found, MPI_STATUS_IGNORE);
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void gpmpi_wait_spin_until(uint64_t ns)
{
    while (!gpmpi_wait_crowded && gpmpi_now_ns() < ns)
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
    if (spins && !gpmpi_wait_crowded) {
        relax();
        return;
    }
    gpmpi_wait_progress();
    if (wait->waited_ns >= YIELD_NS || gpmpi_wait_crowded)
        sched_yield();
}

gpmpi_status gpmpi_wait_fence(gpmpi_fence *fence)
{
    gpmpi_wait wait = {0};
    gpmpi_status status;
    while ((status = gpmpi_fence_test(fence)) == GPMPI_PENDING)
        gpmpi_wait_pause(&wait);
    return status;
}

gpmpi_status gpmpi_wait_application(gpmpi_gpu *gpu)
{
    gpmpi_fence fence;
    const gpmpi_status status = gpmpi_fence_application(&fence, gpu);
    return status == GPMPI_OK ? gpmpi_wait_fence(&fence) : status;
}

gpmpi_alarm gpmpi_watch_poll(gpmpi_watch *watch)
{
    if (++watch->polls % CLOCK_POLLS != 0)
        return GPMPI_ALARM_NONE;
    const uint64_t now = gpmpi_now_ns();
    if (watch->looked_ns == 0)
        watch->looked_ns = now;
    if (now - watch->last_ns > ABSENT_NS)
        watch->since_ns = now;
    watch->last_ns = now;
    const uint64_t waited = now - watch->since_ns;
    if (gpmpi_config.timeout > 0 && (double)waited >= gpmpi_config.timeout * (double)GPMPI_SECOND)
        return GPMPI_ALARM_TIMEOUT;
    if (!watch->warned && waited >= GPMPI_STALL_SECONDS * GPMPI_SECOND) {
        watch->warned = true;
        return GPMPI_ALARM_WARN;
    }
    if (now - watch->looked_ns < LOOK_NS)
        return GPMPI_ALARM_NONE;
    watch->looked_ns = now;
    return GPMPI_ALARM_LOOK;
}

void gpmpi_watch_tell(const gpmpi_watch *watch, gpmpi_alarm alarm, const char *call, MPI_Comm comm,
                      const char *whom)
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
              (double)(watch->last_ns - watch->since_ns) / (double)GPMPI_SECOND, whom);
}

gpmpi_status gpmpi_wait_request(MPI_Request *request, const char *call, MPI_Comm comm,
                                const char *whom)
{
    gpmpi_wait wait = {0};
    gpmpi_watch watch = {0};
    for (int done = 0;; gpmpi_wait_pause(&wait)) {
        if (GPMPI_REAL(Test)(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return GPMPI_ERR_MPI;
        if (done)
            return GPMPI_OK;
        const gpmpi_alarm alarm = gpmpi_watch_poll(&watch);
        gpmpi_watch_tell(&watch, alarm, call, comm, whom);
        if (alarm == GPMPI_ALARM_TIMEOUT)
            return GPMPI_ERR_TIMEOUT;
    }
}
