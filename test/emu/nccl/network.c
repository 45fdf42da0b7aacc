/* NCCL's socket transport, as far as the kernel's counts of bytes show it. The data itself always
 * goes through the communicator's file. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "comm.h"

#define PIECE_BYTES 16384

void emu_network_open(ncclComm_t comm)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    comm->sockets[0] = comm->sockets[1] = -1;
    if (!emu_env_text("EMU_NCCL_TCP"))
        return;
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    comm->sockets[0] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, name, size) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, name, &size) != 0 || connect(comm->sockets[0], name, size) != 0 ||
        (comm->sockets[1] = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) < 0)
        emu_die("cannot make a TCP connection: %m");
    (void)setsockopt(comm->sockets[0], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    close(listener);
}

void emu_network_close(ncclComm_t comm)
{
    for (int end = 0; end < 2 && comm->sockets[end] >= 0; end++)
        close(comm->sockets[end]);
}

/* EMU_NCCL_TCP is the most bytes that a communicator carries in this way. */
void emu_network_carry(ncclComm_t comm, uint64_t bytes)
{
    char piece[PIECE_BYTES] = {0};
    const uint64_t most = emu_env_number("EMU_NCCL_TCP", 0);
    for (uint64_t done = 0; done < bytes && comm->carried < most; done += sizeof piece) {
        if (send(comm->sockets[0], piece, sizeof piece, MSG_NOSIGNAL) != sizeof piece ||
            recv(comm->sockets[1], piece, sizeof piece, MSG_WAITALL) != sizeof piece)
            emu_die("cannot use a TCP connection: %m");
        comm->carried += sizeof piece;
    }
}
