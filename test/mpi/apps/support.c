#include "support.h"

#include <stdatomic.h>
#include <time.h>

enum {
    PATIENCE_MS = 30000
};

pending_sum sum_new(mem_kind kind, size_t bytes)
{
    return (pending_sum){.send = buffer_new(kind, bytes, 0),
                         .recv = buffer_new(kind, bytes, 0),
                         .count = (int)(bytes / sizeof(int32_t)),
                         .request = MPI_REQUEST_NULL};
}

void sum_free(pending_sum *sum)
{
    buffer_free(&sum->send);
    buffer_free(&sum->recv);
}

void sum_fill(pending_sum *sum, int32_t salt)
{
    sum->salt = salt;
    buffer_put_ints(&sum->send, test_rank + salt, 1);
    buffer_put_ints(&sum->recv, -1, 0);
}

void sum_start(pending_sum *sum, MPI_Comm comm, int32_t salt)
{
    sum_fill(sum, salt);
    MPI_Iallreduce(sum->send.data, sum->recv.data, sum->count, MPI_INT32_T, MPI_SUM, comm,
                   &sum->request);
}

void sum_expect(const pending_sum *sum)
{
    const int n = test_size;
    buffer_expect_ints(&sum->recv, n * (n - 1) / 2 + n * sum->salt, n, "the sum");
}

void sum_finish(pending_sum *sum)
{
    MPI_Wait(&sum->request, MPI_STATUS_IGNORE);
    sum_expect(sum);
}

MPI_Comm warm_comm(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0);
    test_sum(comm, NULL, &buffer, 0);
    buffer_free(&buffer);
    return comm;
}

uint64_t calls_served(void)
{
    return test_call_count(GPMPI_BACKEND_HOST) + test_call_count(GPMPI_BACKEND_DIRECT) +
           test_call_count(GPMPI_BACKEND_NCCL) + test_call_count(GPMPI_BACKEND_STAGED);
}

beacon beacon_new(void)
{
    beacon light;
    MPI_Aint bytes = test_rank == 0 ? sizeof *light.count : 0;
    int unit = 1;
    MPI_Win_allocate_shared(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &light.count,
                            &light.window);
    MPI_Win_shared_query(light.window, 0, &bytes, &unit, &light.count);
    if (test_rank == 0)
        atomic_store(light.count, 0);
    test_all(true);
    return light;
}

void beacon_free(beacon *light)
{
    test_all(true);
    MPI_Win_free(&light->window);
}

void beacon_raise(const beacon *light)
{
    atomic_fetch_add(light->count, 1);
}

void beacon_await(const beacon *light, int count, const char *what)
{
    for (int waited = 0; waited < PATIENCE_MS && atomic_load(light->count) < count; waited++)
        sleep_ms(1);
    CHECK(atomic_load(light->count) >= count, "waited in vain for %s", what);
}

void sleep_ms(long ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}
