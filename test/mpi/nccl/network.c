/* Sums on two sets of ranks, for jobs that read in the log what gpmpi has found of NCCL's network.
 * With --no-counts, the kernel seems not to count the bytes of a socket. With --one-cpu, each rank
 * is bound to one CPU. */
#include "../harness/harness.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic bool hides_counts;

/* The program's definition comes before the C library's. */
__attribute__((visibility("default"))) int getsockopt(int fd, int level, int optname, void *optval,
                                                      socklen_t *optlen)
{
    const int result = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
    if (result == 0 && level == IPPROTO_TCP && optname == TCP_INFO && hides_counts)
        memset(optval, 0, *optlen);
    return result;
}

static void bind_to_one_cpu(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "cannot bind to one CPU");
}

static void sums(void)
{
    hides_counts = test_option("no-counts", NULL) != NULL;
    if (test_option("one-cpu", NULL))
        bind_to_one_cpu();
    test_buffer data = buffer_new(MEM_DEVICE, MIB, 0);
    for (int order = 1; order >= -1; order -= 2) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, 0, order * test_rank, &comm);
        test_sum(comm, NULL, &data, order);
        expect_route(test_many_gpus_route());
        MPI_Comm_free(&comm);
    }
    buffer_free(&data);
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"sums", sums}, 1, 0);
}
