#include "select/thresholds.h"

_Static_assert(GPMPI_LONE_COPY_BYTES >= GPMPI_COPY_ENGINE_BYTES,
               "the upload stream has no completion flag, so it must run no kernel");

const gpmpi_thresholds gpmpi_select_thresholds = {
    .map_at_once_bytes = GPMPI_MAP_AT_ONCE_BYTES,
    .device_bounce_bytes = GPMPI_DEVICE_BOUNCE_BYTES,
    .one_launcher_bytes = GPMPI_ONE_LAUNCHER_BYTES,
    .late_ns = GPMPI_LATE_NS,
    .steady_calls = GPMPI_STEADY_CALLS,
    .poll_delay_ns = GPMPI_POLL_DELAY_NS,
    .deferred_request_blocks = GPMPI_DEFERRED_REQUEST_BLOCKS,
    .nccl_least_scratch_bytes = GPMPI_NCCL_LEAST_SCRATCH_BYTES,
    .host_bounce_bytes = GPMPI_HOST_BOUNCE_BYTES,
    .lone_host_bounce_bytes = GPMPI_LONE_HOST_BOUNCE_BYTES,
    .lone_ring_bytes = GPMPI_LONE_RING_BYTES,
    .lone_copy_bytes = GPMPI_LONE_COPY_BYTES,
    .copy_engine_bytes = GPMPI_COPY_ENGINE_BYTES,
    .gather_ns = GPMPI_GATHER_NS,
    .job_patience_ns = GPMPI_JOB_PATIENCE_NS,
    .takeover_ns = GPMPI_TAKEOVER_NS,
    .trial_factor = GPMPI_TRIAL_FACTOR,
    .trial_repeats = GPMPI_TRIAL_REPEATS,
    .trial_slack_ns = GPMPI_TRIAL_SLACK_NS,
    .trial_ns = GPMPI_TRIAL_NS,
};
