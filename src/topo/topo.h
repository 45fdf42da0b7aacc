/* Where GPUs sit in the machine. The hwloc topology is loaded on first need, never in MPI_Init. */
#ifndef GPMPI_TOPO_TOPO_H
#define GPMPI_TOPO_TOPO_H

#include <stdbool.h>
#include <stddef.h>

/* The OS index of the NUMA node nearest the device with this PCI bus id ("0000:3b:00.0"), or -1 if
 * it is unknown or the machine has one node. Thread-safe. */
int gpmpi_topo_numa_node(const char *bus_id);

/* Asks that untouched pages of this range go on `node`. Does nothing for -1, or on failure. */
void gpmpi_topo_place(void *address, size_t bytes, int node);

/* Whether the calling thread is bound within the cores of `node`; false for -1. */
bool gpmpi_topo_runs_on(int node);

/* Sets near[i] for those of `count` devices that are nearest the cores that the process is bound
 * to, and returns how many. Where nothing tells them apart, that is all of them. */
size_t gpmpi_topo_nearest(const char *const *bus_ids, size_t count, bool *near);

/* Writes the CPUs next to the device, as "0-15,32-47". False if the device is unknown. */
bool gpmpi_topo_cpus(const char *bus_id, char *list, size_t size);

/* Frees the topology, which no other thread may be using. A later call loads it again. */
void gpmpi_topo_finish(void);

#endif
