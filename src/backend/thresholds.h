/* The tunable limits that backends read from their operation. select/thresholds.h gives the values
 * and the reasons for them. */
#ifndef GPMPI_BACKEND_THRESHOLDS_H
#define GPMPI_BACKEND_THRESHOLDS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct gpmpi_thresholds {
    uint64_t map_at_once_bytes;
    uint64_t device_bounce_bytes;
    uint64_t one_launcher_bytes;
    uint64_t late_ns;
    uint32_t steady_calls;
    uint64_t poll_delay_ns;
    uint32_t deferred_request_blocks;
    uint64_t nccl_least_scratch_bytes;
    uint64_t host_bounce_bytes, lone_host_bounce_bytes;
    uint64_t lone_ring_bytes, lone_copy_bytes;
    uint64_t copy_engine_bytes;
    uint64_t gather_ns;
    uint64_t job_patience_ns;
    uint64_t takeover_ns;
    uint32_t trial_factor, trial_repeats;
    uint64_t trial_slack_ns, trial_ns;
} gpmpi_thresholds;

/* Returns whether a route that took `ns` in a trial is dropped for one that took `other_ns`. */
static inline bool gpmpi_thresholds_too_slow(const gpmpi_thresholds *thresholds, uint64_t ns,
                                             uint64_t other_ns)
{
    return ns > thresholds->trial_factor * other_ns + thresholds->trial_slack_ns;
}

/* Which of its cudaMalloc allocations a rank exports, so that other ranks can map them. */
typedef enum gpmpi_export_policy {
    GPMPI_EXPORT_NEVER,
    GPMPI_EXPORT_REUSED, /* those that an earlier call has used */
    GPMPI_EXPORT_ALWAYS
} gpmpi_export_policy;

#endif
