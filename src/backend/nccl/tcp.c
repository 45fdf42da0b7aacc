#include "backend/nccl/tcp.h"

#include <dirent.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <linux/tcp.h>

#include "backend/nccl/library.h"
#include "runtime/runtime.h"
#include "util/log.h"
#include "util/text.h"

#define DESCRIPTORS "/proc/self/fd"
#define FIRST_CAPACITY 64

/* Finds the next TCP socket in the folder of descriptors. Returns false at its end. */
static bool next_socket(DIR *folder, uint64_t *inode, uint64_t *bytes)
{
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int descriptor = (int)strtol(entry->d_name, NULL, 10);
        struct tcp_info info = {0};
        socklen_t size = sizeof info;
        struct stat file;
        if (entry->d_name[0] == '.' ||
            getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
            fstat(descriptor, &file) != 0)
            continue;
        *inode = file.st_ino;
        *bytes = info.tcpi_bytes_acked + info.tcpi_bytes_received;
        return true;
    }
    return false;
}

static int compare_inodes(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

gpmpi_tcp_sockets gpmpi_tcp_list(void)
{
    DIR *folder = opendir(DESCRIPTORS);
    if (!folder)
        return (gpmpi_tcp_sockets){0};
    size_t capacity = FIRST_CAPACITY;
    gpmpi_tcp_sockets list = {malloc(capacity * sizeof *list.inodes), 0};
    for (uint64_t bytes; list.inodes && next_socket(folder, &list.inodes[list.count], &bytes);) {
        if (++list.count < capacity)
            continue;
        capacity *= 2;
        uint64_t *grown = realloc(list.inodes, capacity * sizeof *grown);
        if (!grown)
            free(list.inodes);
        list.inodes = grown;
    }
    closedir(folder);
    if (list.inodes)
        qsort(list.inodes, list.count, sizeof *list.inodes, compare_inodes);
    return list;
}

gpmpi_tcp_traffic gpmpi_tcp_measure(const gpmpi_tcp_sockets *older)
{
    DIR *folder = older->inodes ? opendir(DESCRIPTORS) : NULL;
    gpmpi_tcp_traffic total = {0};
    if (!folder)
        return total;
    for (uint64_t inode, bytes; next_socket(folder, &inode, &bytes);) {
        if (bsearch(&inode, older->inodes, older->count, sizeof inode, compare_inodes))
            continue;
        total.sockets++;
        total.bytes += bytes;
    }
    closedir(folder);
    return total;
}

static bool user_wants_sockets(void)
{
    return gpmpi_text_is(gpmpi_text_of(getenv("NCCL_NET")), "Socket") ||
           gpmpi_nccl_variable_is_on("NCCL_IB_DISABLE", false);
}

bool gpmpi_tcp_is_only_network(void)
{
    return user_wants_sockets() || access("/dev/infiniband", F_OK) != 0;
}

void gpmpi_tcp_warn(void)
{
    static bool warned;
    int rank = 0;
    PMPI_Comm_rank(gpmpi_process.world, &rank);
    if (rank == 0 && !warned && !user_wants_sockets())
        GPMPI_WARN("NCCL moves data between hosts over TCP sockets, which is slow; make libibverbs "
                   "or your network's NCCL plug-in available, and NCCL_DEBUG=INFO shows why they "
                   "were not used; if TCP is all there is, NCCL_NET=Socket ends this warning");
    warned = true;
}
