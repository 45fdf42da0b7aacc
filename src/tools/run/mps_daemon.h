/* Starts and stops a private daemon of NVIDIA's Multi-Process Service, through
 * nvidia-cuda-mps-control. Call both functions in one process that does nothing else: they change
 * its environment, and reap its children. */
#ifndef GPMPI_TOOLS_RUN_MPS_DAEMON_H
#define GPMPI_TOOLS_RUN_MPS_DAEMON_H

#include "util/text.h"

/* The variable by which CUDA finds a daemon. */
#define GPMPI_MPS_PIPES "CUDA_MPS_PIPE_DIRECTORY"

typedef struct gpmpi_mps_daemon {
    gpmpi_message folder; /* of its pipes and logs */
} gpmpi_mps_daemon;

/* Makes a folder in `tmpdir`, and returns once a daemon answers there. After a failure `why` has
 * the cause, and neither a daemon nor the folder is left. */
bool gpmpi_mps_daemon_start(gpmpi_mps_daemon *daemon, const char *tmpdir, gpmpi_message *why);

/* Asks the daemon to quit, kills it if it does not, and removes the folder. */
void gpmpi_mps_daemon_stop(const gpmpi_mps_daemon *daemon);

#endif
