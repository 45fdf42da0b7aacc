/* Notices that NCCL moves its data over TCP, which it falls back to without a warning.
 *
 * No function of NCCL tells which network it has chosen. Nor do the environment and the loaded
 * libraries, since a network plug-in that fails to start stays loaded. So gpmpi lets NCCL move some
 * data, and asks the kernel how much has passed through the TCP sockets that were opened since NCCL
 * began to start. NCCL always has a few such sockets, for its own small messages. */
#ifndef GPMPI_BACKEND_NCCL_TCP_H
#define GPMPI_BACKEND_NCCL_TCP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The TCP sockets that a process had at some time, by their inode numbers. */
typedef struct gpmpi_tcp_sockets {
    uint64_t *inodes; /* sorted; NULL if they are unknown */
    size_t count;
} gpmpi_tcp_sockets;

/* The caller frees `inodes`. */
gpmpi_tcp_sockets gpmpi_tcp_list(void);

typedef struct gpmpi_tcp_traffic {
    size_t sockets;
    uint64_t bytes; /* that they have sent and received */
} gpmpi_tcp_traffic;

/* Counts this process's open TCP sockets, leaving out the `older` ones. Returns zeros if those are
 * unknown. */
gpmpi_tcp_traffic gpmpi_tcp_measure(const gpmpi_tcp_sockets *older);

/* A guess, for kernels that count no bytes, such as gVisor: whether the user has asked NCCL for
 * sockets, or the host has no RDMA device. */
bool gpmpi_tcp_is_only_network(void);

/* Warns that NCCL uses TCP: once, on rank 0 of MPI_COMM_WORLD, and only if the user has not asked
 * for sockets. The caller must hold the backend's lock. */
void gpmpi_tcp_warn(void);

#endif
