/* The arena's backing store: sparse, shared by the ranks of a host, and with no name
 * in any file system. It is a memfd, or System V shared memory if `ulimit -f` forbids a file of its
 * size. Linux frees either when the last rank has ended, even by a crash. */
#ifndef GPMPI_SHM_BACKING_H
#define GPMPI_SHM_BACKING_H

#include <stdbool.h>
#include <stdint.h>

typedef struct gpmpi_backing {
    char *base; /* NULL if nothing is mapped */
    uint64_t bytes;
    int fd; /* the memfd, which is empty beside System V memory; -1 if the memory is private */
} gpmpi_backing;

#define GPMPI_NO_BACKING ((gpmpi_backing){.fd = -1})

/* What the other ranks need in order to join it. */
typedef struct gpmpi_backing_address {
    uint64_t bytes, inode;
    int64_t pid, fd;
    int64_t system_v_id; /* -1 for a memfd */
} gpmpi_backing_address;

/* These three take GPMPI_NO_BACKING. If one fails, errno says why, and the backing must still be
 * closed. `rank` is the caller's rank on the host; the creator's is 0. */
bool gpmpi_backing_create(gpmpi_backing *backing, uint64_t bytes, gpmpi_backing_address *address);
bool gpmpi_backing_join(gpmpi_backing *backing, const gpmpi_backing_address *address,
                        uint32_t rank);
bool gpmpi_backing_create_private(gpmpi_backing *backing, uint64_t bytes);
void gpmpi_backing_close(gpmpi_backing *backing);

/* Returns whether another rank still has the backing open. */
bool gpmpi_backing_is_open(const gpmpi_backing *backing, uint32_t rank);

#endif
