/* The first rank to arrive listens on a socket in Linux's abstract namespace, which leaves no file
 * behind. The others send it their views, and it sends each its GPU. */
#include "tools/run/rendezvous.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/clock.h"

#define RETRY_US 1000

typedef struct request {
    uint32_t rank, size;
    gpmpi_gpu_view view;
} request;

/* What the listening rank collects. The arrays are indexed by rank. */
typedef struct gathering {
    const request *own;
    uint64_t deadline_ns;
    gpmpi_gpu_view *views; /* `count` is 0 until the rank has come */
    int *sockets;
    uint32_t *gpus;
} gathering;

static bool await_input(int descriptor, uint64_t deadline_ns)
{
    struct pollfd watched = {.fd = descriptor, .events = POLLIN};
    for (uint64_t now; (now = gpmpi_now_ns()) < deadline_ns;) {
        const int ready = poll(&watched, 1, (int)((deadline_ns - now) / GPMPI_MS) + 1);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready > 0;
    }
    return false;
}

/* An abstract socket has no permissions, so each end checks that the other is the same user's. */
static bool receive(int peer, void *data, size_t bytes, uint64_t deadline_ns)
{
    struct ucred owner;
    socklen_t size = sizeof owner;
    return getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &owner, &size) == 0 &&
           owner.uid == geteuid() && await_input(peer, deadline_ns) &&
           recv(peer, data, bytes, 0) == (ssize_t)bytes;
}

static bool admit(gathering *all, int listener)
{
    request other;
    const int peer =
        await_input(listener, all->deadline_ns) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (peer < 0)
        return false;
    if (!receive(peer, &other, sizeof other, all->deadline_ns) || other.size != all->own->size ||
        other.rank >= other.size || other.view.count == 0 || all->views[other.rank].count != 0) {
        close(peer);
        return false;
    }
    all->views[other.rank] = other.view;
    all->sockets[other.rank] = peer;
    return true;
}

static void assign(const gathering *all)
{
    const request *own = all->own;
    bool same = true;
    for (uint32_t rank = 0; rank < own->size; rank++) {
        same &= all->views[rank].key == own->view.key && all->views[rank].count == own->view.count;
        all->gpus[rank] = rank % all->views[rank].count;
    }
    if (same)
        gpmpi_assign_gpus(all->views, own->size, all->gpus);
}

static bool gather(gathering *all, int listener)
{
    const request *own = all->own;
    bool complete = listen(listener, SOMAXCONN) == 0;
    all->views[own->rank] = own->view;
    for (uint32_t come = 1; complete && come < own->size; come++)
        complete = admit(all, listener);
    if (complete)
        assign(all);
    for (uint32_t rank = 0; rank < own->size; rank++) {
        if (rank == own->rank || all->views[rank].count == 0)
            continue;
        if (complete)
            (void)send(all->sockets[rank], &all->gpus[rank], sizeof *all->gpus, MSG_NOSIGNAL);
        close(all->sockets[rank]);
    }
    return complete;
}

static bool serve(int listener, const request *own, uint64_t deadline_ns, uint32_t *gpu)
{
    gathering all = {own, deadline_ns, calloc(own->size, sizeof *all.views),
                     calloc(own->size, sizeof *all.sockets), calloc(own->size, sizeof *all.gpus)};
    const bool served = all.views && all.sockets && all.gpus && gather(&all, listener);
    if (served)
        *gpu = all.gpus[own->rank];
    free(all.views);
    free(all.sockets);
    free(all.gpus);
    return served;
}

/* The listening rank has come earlier, so it answers or hangs up before this rank's deadline. */
static bool ask(int peer, const request *own, uint64_t deadline_ns, uint32_t *gpu)
{
    return send(peer, own, sizeof *own, MSG_NOSIGNAL) == (ssize_t)sizeof *own &&
           receive(peer, gpu, sizeof *gpu, deadline_ns) && *gpu < own->view.count;
}

static bool meet(int own_socket, uint64_t job, const request *own, uint64_t deadline_ns,
                 uint32_t *gpu)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const struct sockaddr *name = (const struct sockaddr *)&address;
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "gpmpi-run-%u-%" PRIx64,
                   (unsigned)geteuid(), job);
    for (; gpmpi_now_ns() < deadline_ns; usleep(RETRY_US)) {
        if (bind(own_socket, name, sizeof address) == 0)
            return serve(own_socket, own, deadline_ns, gpu);
        if (errno != EADDRINUSE)
            return false;
        /* This fails until the rank that has the name has begun to listen. */
        if (connect(own_socket, name, sizeof address) == 0)
            return ask(own_socket, own, deadline_ns, gpu);
    }
    return false;
}

bool gpmpi_rendezvous(const gpmpi_local_rank *local, const gpmpi_gpu_view *view, int timeout_ms,
                      uint32_t *gpu)
{
    const request own = {local->rank, local->size, *view};
    const int own_socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (own_socket < 0)
        return false;
    const bool met =
        meet(own_socket, local->job, &own, gpmpi_now_ns() + (uint64_t)timeout_ms * GPMPI_MS, gpu);
    close(own_socket);
    return met;
}
