/* gpmpi-run --mps: one MPS daemon for the ranks of a job on this host. */
#ifndef GPMPI_TOOLS_RUN_MPS_H
#define GPMPI_TOOLS_RUN_MPS_H

/* Starts the job's daemon, unless another rank has, and calls `set` for each variable that its
 * clients need. The daemon runs until all processes that called this have ended, whatever they
 * execute meanwhile. If there can be no daemon, this prints a warning and sets nothing. */
void gpmpi_mps_join(void (*set)(const char *name, const char *value));

#endif
