/* Which cores and NUMA nodes are near each GPU. The hwloc topology is loaded on first use, never in
 * MPI_Init. */
#ifndef GPMPI_TOPO_TOPO_H
#define GPMPI_TOPO_TOPO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the OS index of the NUMA node nearest the device with this PCI bus id ("0000:3b:00.0").
 * Returns -1 if that is unknown, or all nodes are equally near. Thread-safe. */
int gpmpi_topo_numa_node(const char *bus_id);

/* Asks the OS to put the pages of this range that are not yet touched on `node`. It does nothing
 * for node -1, or on failure. */
void gpmpi_topo_place(void *address, size_t bytes, int node);

/* Whether the calling thread is bound within the cores of `node`; false for -1. */
bool gpmpi_topo_runs_on(int node);

/* Sets distances[i] to how far device i is from the cores that the process is bound to. That is the
 * number of CPUs in those cores together with the smallest part of the machine that holds the
 * device and some of them. Returns false if the topology has all `count` devices in one place, so
 * that no process is nearer to one than to another. */
bool gpmpi_topo_distances(const char *const *bus_ids, size_t count, uint32_t *distances);

/* Writes the CPUs nearest the device into `list`, as "0-15,32-47". Returns false if the device is
 * unknown. */
bool gpmpi_topo_cpus(const char *bus_id, char *list, size_t size);

/* Frees the topology, which no other thread may be using. A later call loads it again. */
void gpmpi_topo_finish(void);

#endif
