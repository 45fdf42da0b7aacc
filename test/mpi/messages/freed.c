/* Calls that must wait for a request which the program has freed. It takes 2 ranks. */
#include "messages.h"

#include <stdlib.h>

enum {
    TAG = 7,
    LATE_MS = 50,
    KERNEL_NS = 20000000
};

/* One rank frees its request and disconnects, and the other comes late. */
static void disconnect_once(int frees, mem_kind kind, size_t bytes)
{
    const bool sends = test_rank == 0;
    test_buffer buffer = sends ? new_message(kind, bytes, 1) : new_blank(kind, bytes);
    MPI_Comm comm;
    test_context("rank %d frees, %zu bytes of %s memory", frees, bytes, mem_name(kind));
    MPI_Comm_dup(WORLD, &comm);
    sleep_ms(test_rank == frees ? 0 : LATE_MS);
    MPI_Request request =
        sends ? isend_all(&buffer, 1, TAG, comm) : irecv_all(&buffer, 0, TAG, comm);
    if (test_rank == frees)
        MPI_Request_free(&request);
    else
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&comm);
    /* The library need not wait for a host send, which gpmpi does not see. */
    if (sends && mem_is_device(kind))
        put_message(&buffer, 2);
    if (!sends)
        expect_message(&buffer, 1);
    meet();
    buffer_free(&buffer);
}

static void disconnect(void)
{
    for (int frees = 0; frees < 2; frees++) {
        disconnect_once(frees, MEM_DEVICE, SMALL);
        disconnect_once(frees, MEM_DEVICE, LARGE);
        disconnect_once(frees, MEM_HOST, SMALL);
    }
}

/* After MPI_Buffer_detach, the program may write the buffer of a buffered send. */
static void send_and_detach(const test_buffer *out, bool persistent)
{
    int size = (int)out->size + MPI_BSEND_OVERHEAD;
    void *space = test_alloc((size_t)size);
    MPI_Request request;
    MPI_Buffer_attach(space, size);
    test_slow_fill(NULL, NULL, 0, 0, KERNEL_NS);
    (persistent ? MPI_Bsend_init : MPI_Ibsend)(out->data, (int)out->size, MPI_BYTE, 1, TAG, WORLD,
                                               &request);
    if (persistent)
        MPI_Start(&request);
    MPI_Request_free(&request);
    MPI_Buffer_detach((void *)&space, &size);
    put_message(out, 2);
    free(space);
}

static void detach(void)
{
    for (int persistent = 0; persistent < 2; persistent++) {
        test_buffer buffer =
            test_rank == 0 ? new_message(MEM_DEVICE, SMALL, 1) : new_blank(MEM_DEVICE, SMALL);
        test_context(persistent ? "MPI_Bsend_init" : "MPI_Ibsend");
        if (test_rank == 0) {
            send_and_detach(&buffer, persistent);
        } else {
            sleep_ms(LATE_MS);
            recv_all(&buffer, 0, TAG, WORLD, MPI_STATUS_IGNORE);
            CHECK(route_is(test_route(), "direct"), "the route is %s", test_route());
            expect_message(&buffer, 1);
        }
        meet();
        buffer_free(&buffer);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"disconnect", disconnect}, {"detach", detach}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
