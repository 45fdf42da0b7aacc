/* Waiting on a thread that may call MPI. */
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

/* Whether this host has more ranks than cores, so that spinning only delays the awaited. */
extern bool gpmpi_wait_oversubscribed;

/* Goes between polls: spins for some microseconds, then keeps MPI progressing, then yields too. */
void gpmpi_wait_pause(gpmpi_wait *wait);

/* Idles until a time that is microseconds away, unless the core is wanted. It calls no MPI. */
void gpmpi_wait_spin_until(uint64_t ns);

/* Lets the MPI library make progress once. */
void gpmpi_wait_progress(void);

gpmpi_status gpmpi_wait_event(gpmpi_event *event);

/* Waits for the application's work on `gpu`, as GPMPI_SYNC says. `gpu` may be NULL. */
gpmpi_status gpmpi_wait_application(gpmpi_gpu *gpu);

/* Times a wait for other ranks. Zero it first. Time in which nobody polls does not count, so a
 * nonblocking call may stay open for as long as its program computes. */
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
#define GPMPI_WATCH_AFTER_NS 1000000 /* a shorter wait need not be watched */

gpmpi_alarm gpmpi_watchdog_poll(gpmpi_watchdog *watchdog);

/* Logs a warning or a timeout: `call` on `comm` (which may be null) still waits for `whom`. */
void gpmpi_watchdog_log(const gpmpi_watchdog *watchdog, gpmpi_alarm alarm, const char *call,
                        MPI_Comm comm, const char *whom);

/* Completes a collective request of gpmpi's own, under a watch. After GPMPI_ERR_TIMEOUT the request
 * is still active, and its buffers must never be freed. */
gpmpi_status gpmpi_wait_request(MPI_Request *request, const char *call, MPI_Comm comm,
                                const char *whom);

#endif
