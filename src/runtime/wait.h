/* Polling loops that keep MPI progressing, and a watchdog for waits on other ranks. They are for
 * threads that may call MPI. */
#ifndef GPMPI_RUNTIME_WAIT_H
#define GPMPI_RUNTIME_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "cuda/event.h"
#include "util/status.h"

/* Zero it before a loop that polls. */
typedef struct gpmpi_wait {
    uint64_t start_ns, waited_ns;
    uint32_t polls;
} gpmpi_wait;

/* Whether this host has more ranks than cores. Spinning would then only delay the awaited rank. */
extern bool gpmpi_wait_oversubscribed;

/* Call this before starting a thread that polls, and on whose work waits will depend. That thread
 * inherits the caller's CPUs. If those are only one, this returns true, and every wait then yields
 * the CPU in place of spinning, until a matching call of gpmpi_wait_unshare_cpu. */
bool gpmpi_wait_share_cpu(void);
void gpmpi_wait_unshare_cpu(void);

/* Call this between polls. For the first microseconds of a wait it only spins. Then it also lets
 * MPI progress, and later it yields the core too. */
void gpmpi_wait_pause(gpmpi_wait *wait);

/* Spins until the time `ns`, which should be microseconds away. It returns at once if the host is
 * oversubscribed. It does not call MPI. */
void gpmpi_wait_spin_until(uint64_t ns);

/* Lets the MPI library make progress once. */
void gpmpi_wait_progress(void);

gpmpi_status gpmpi_wait_event(gpmpi_event *event);

/* Waits for the application's work on `gpu`, as GPMPI_SYNC says. `gpu` may be NULL. */
gpmpi_status gpmpi_wait_application(gpmpi_gpu *gpu);

/* Times a wait for other ranks. Zero it first. The timing restarts after a second without a poll,
 * so a nonblocking call may stay pending for as long as the program computes. */
typedef struct gpmpi_watchdog {
    uint64_t since_ns, last_ns, looked_ns;
    uint32_t polls;
    bool warned;
} gpmpi_watchdog;

typedef enum gpmpi_alarm {
    GPMPI_ALARM_NONE,
    GPMPI_ALARM_LOOK,   /* a few times a second: see whether the others are alive */
    GPMPI_ALARM_WARN,   /* once, after GPMPI_STALL_SECONDS */
    GPMPI_ALARM_TIMEOUT /* GPMPI_TIMEOUT has passed */
} gpmpi_alarm;

#define GPMPI_STALL_SECONDS 60
#define GPMPI_WATCH_AFTER_NS 1000000 /* a shorter wait needs no watchdog */

gpmpi_alarm gpmpi_watchdog_poll(gpmpi_watchdog *watchdog);

/* For a warning or a timeout, logs that `call` on `comm` is still waiting for `whom`. `comm` may be
 * MPI_COMM_NULL. */
void gpmpi_watchdog_log(const gpmpi_watchdog *watchdog, gpmpi_alarm alarm, const char *call,
                        MPI_Comm comm, const char *whom);

/* Waits, with a watchdog, for a collective request that gpmpi itself has started. After
 * GPMPI_ERR_TIMEOUT the request is still active, and its buffers must never be freed. */
gpmpi_status gpmpi_wait_request(MPI_Request *request, const char *call, MPI_Comm comm,
                                const char *whom);

#endif
