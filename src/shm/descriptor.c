#include "shm/descriptor.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/log.h"
#include "util/thread.h"

/* MPI does not progress while a rank waits for a reply. After this long the data takes another
 * route. */
#define PATIENCE_SECONDS 2

typedef struct datagram {
    uint64_t secret[2];
    gpmpi_descriptor_request request;
} datagram;

typedef union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} control;

static struct {
    _Atomic pid_t process; /* in which the thread runs, or 0; a forked child has no such thread */
    pthread_t thread;
    int socket, stop;
    gpmpi_descriptor_socket where;
    gpmpi_descriptor_source *source;
} server;

/* The name is in Linux's abstract namespace, so no file is left behind. */
static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "gpmpi-%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static bool randomise(void *data, size_t bytes)
{
    return getrandom(data, bytes, GRND_NONBLOCK) == (ssize_t)bytes;
}

static void close_if_open(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

static bool bind_to(int endpoint, uint64_t name)
{
    struct sockaddr_un address;
    const socklen_t length = address_of(name, &address);
    return bind(endpoint, (struct sockaddr *)&address, length) == 0;
}

static void answer(void)
{
    struct sockaddr_un from;
    socklen_t length = sizeof from;
    datagram asked;
    if (recvfrom(server.socket, &asked, sizeof asked, MSG_DONTWAIT, (struct sockaddr *)&from,
                 &length) != (ssize_t)sizeof asked ||
        ((asked.secret[0] ^ server.where.secret[0]) | (asked.secret[1] ^ server.where.secret[1])))
        return;
    gpmpi_descriptor_reply reply = {0};
    control attached;
    struct iovec data = {&reply, sizeof reply};
    struct msghdr message = {
        .msg_name = &from, .msg_namelen = length, .msg_iov = &data, .msg_iovlen = 1};
    const int descriptor = server.source(asked.request, &reply);
    if (descriptor >= 0) {
        memset(&attached, 0, sizeof attached);
        attached.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        attached.header.cmsg_level = SOL_SOCKET;
        attached.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&attached.header), &descriptor, sizeof descriptor);
        message.msg_control = &attached;
        message.msg_controllen = sizeof attached;
    }
    /* If the system refuses the descriptor, a reply without one spares the other rank its wait. */
    if (sendmsg(server.socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        GPMPI_INFO("cannot send a file descriptor of GPU memory: %s", strerror(errno));
        (void)sendto(server.socket, &reply, sizeof reply, MSG_DONTWAIT | MSG_NOSIGNAL,
                     (struct sockaddr *)&from, length);
    }
    close_if_open(descriptor);
}

static void *serve(void *unused)
{
    struct pollfd events[] = {{server.socket, POLLIN, 0}, {server.stop, POLLIN, 0}};
    while (poll(events, 2, -1) >= 0 || errno == EINTR) {
        if (events[1].revents || (events[0].revents & ~POLLIN))
            break;
        answer();
    }
    return unused;
}

void gpmpi_descriptor_finish(void)
{
    pid_t own = getpid();
    if (!atomic_compare_exchange_strong(&server.process, &own, 0))
        return;
    (void)eventfd_write(server.stop, 1);
    pthread_join(server.thread, NULL);
    close(server.socket);
    close(server.stop);
}

/* An exit handler stops the thread, because it must stop before CUDA shuts down. */
bool gpmpi_descriptor_serve(gpmpi_descriptor_socket *where, gpmpi_descriptor_source *source)
{
    if (atomic_load(&server.process) != 0)
        return true;
    server.source = source;
    server.socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    server.stop = server.socket < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
    const bool bound = server.stop >= 0 && randomise(&server.where, sizeof server.where) &&
                       bind_to(server.socket, server.where.name);
    const int error = bound ? gpmpi_thread_start(&server.thread, "gpmpi-fd", serve, NULL) : errno;
    if (!bound || error != 0) {
        GPMPI_WARN_ONCE("cannot pass file descriptors to other ranks (%s): until that succeeds, "
                        "memory from cuMemCreate and from pools is copied twice",
                        strerror(error));
        close_if_open(server.socket);
        close_if_open(server.stop);
        return false;
    }
    *where = server.where;
    atomic_store(&server.process, getpid());
    (void)atexit(gpmpi_descriptor_finish);
    return true;
}

/* A connected socket receives from its peer alone. */
static bool send_request(int endpoint, const gpmpi_descriptor_socket *where,
                         gpmpi_descriptor_request request)
{
    const struct timeval patience = {PATIENCE_SECONDS, 0};
    const datagram asked = {{where->secret[0], where->secret[1]}, request};
    struct sockaddr_un address;
    const socklen_t length = address_of(where->name, &address);
    uint64_t name = 0;
    if (!randomise(&name, sizeof name) ||
        setsockopt(endpoint, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
        setsockopt(endpoint, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0 ||
        connect(endpoint, (struct sockaddr *)&address, length) != 0 || !bind_to(endpoint, name))
        return false;
    return TEMP_FAILURE_RETRY(send(endpoint, &asked, sizeof asked, MSG_NOSIGNAL)) >= 0;
}

/* Returns why there is no usable reply, or NULL. */
static const char *receive_reply(int endpoint, gpmpi_descriptor_reply *reply, int *descriptor)
{
    control attached;
    struct iovec data = {reply, sizeof *reply};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &attached,
                             .msg_controllen = sizeof attached};
    if (TEMP_FAILURE_RETRY(recvmsg(endpoint, &message, MSG_CMSG_CLOEXEC)) < 0)
        return errno == EAGAIN ? "its owner does not answer" : strerror(errno);
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(descriptor, CMSG_DATA(header), sizeof *descriptor);
    if (*descriptor >= 0 || reply->bytes == 0)
        return NULL;
    return message.msg_flags & MSG_CTRUNC ? strerror(EMFILE) : "its owner could not export it";
}

gpmpi_status gpmpi_descriptor_fetch(const gpmpi_descriptor_socket *where,
                                    gpmpi_descriptor_request request, gpmpi_descriptor_reply *reply,
                                    int *descriptor)
{
    *descriptor = -1;
    const int endpoint = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const char *failure = endpoint >= 0 && send_request(endpoint, where, request)
                              ? receive_reply(endpoint, reply, descriptor)
                              : strerror(errno);
    if (failure)
        GPMPI_INFO("cannot get the file descriptor of another rank's GPU memory: %s", failure);
    close_if_open(endpoint);
    return failure ? GPMPI_ERR_PEER : GPMPI_OK;
}
