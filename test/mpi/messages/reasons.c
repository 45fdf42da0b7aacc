/* The route of a message, by its memory and size. The suite runs this on several
 * machines and under several settings; message_routes.c knows what each implies. */
#include "messages.h"

enum {
    TAG = 5,
    MAPPED_AT_ONCE = 32 << 20 /* gpmpi maps a new allocation for a message of this size */
};

/* ---- Memory ---- */

static void every_pair_of_kinds(void)
{
    for (mem_kind source = 0; source < MEM_KINDS; source++) {
        for (mem_kind target = 0; target < MEM_KINDS; target++) {
            const bool managed = source == MEM_MANAGED || target == MEM_MANAGED;
            const size_t bytes = (source + target) % 2 ? SMALL : managed ? 70000 : LARGE;
            test_context("%zu bytes from %s to %s", bytes, mem_name(source), mem_name(target));
            pass_new_around(WORLD, source, target, bytes);
        }
    }
}

static void sizes(void)
{
    static const size_t list[] = {1, 4095, 4096, BUFFERED_LIMIT, BUFFERED_LIMIT + 1, 3 * MIB + 1};
    for (size_t i = 0; i < COUNT_OF(list); i++) {
        test_context("%zu bytes", list[i]);
        pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, list[i]);
        pass_new_around(WORLD, MEM_POOL, MEM_POOL, list[i]);
    }
}

static void first_message_from(size_t bytes, certainty is_new)
{
    bool passed = false;
    for (int tries = 0; tries < TRIES && !passed; tries++) {
        test_buffer out = buffer_new(MEM_DEVICE, bytes, 0), in = new_blank(MEM_DEVICE, bytes);
        passed = pass_once(WORLD, &out, &in, is_new);
        buffer_free(&out);
        buffer_free(&in);
    }
    CHECK(passed, "a first message was buffered %d times in a row", TRIES);
}

static void small_new_allocation(void)
{
    first_message_from(LARGE, SURELY);
}

static void large_new_allocation(void)
{
    first_message_from(MAPPED_AT_ONCE, NEVER);
}

static void to_self(void)
{
    pass_new_around(MPI_COMM_SELF, MEM_DEVICE, MEM_DEVICE, LARGE);
    pass_new_around(MPI_COMM_SELF, MEM_POOL, MEM_DEVICE, SMALL);
    pass_new_around(MPI_COMM_SELF, MEM_DEVICE, MEM_HOST, SMALL);
    pass_new_around(MPI_COMM_SELF, MEM_HOST, MEM_DEVICE, SMALL);
}

/* ---- Counts. These need every message to be direct. ---- */

static void sendrecv(const test_buffer *out, const test_buffer *in, int to, int from)
{
    MPI_Sendrecv(out->data, (int)out->size, MPI_BYTE, to, TAG, in->data, (int)in->size, MPI_BYTE,
                 from, TAG, WORLD, MPI_STATUS_IGNORE);
}

static void sendrecv_counts_once(void)
{
    test_buffer out = new_message(MEM_DEVICE, LARGE, test_rank), in = new_blank(MEM_DEVICE, LARGE);
    const call_counts before = counts_now();
    sendrecv(&out, &in, next_rank(), previous_rank());
    expect_counted(before, 1, 0);
    expect_message(&in, previous_rank());
    MPI_Sendrecv_replace(in.data, LARGE, MPI_BYTE, previous_rank(), TAG, next_rank(), TAG, WORLD,
                         MPI_STATUS_IGNORE);
    expect_counted(before, 2, 0);
    expect_message(&in, test_rank);
    buffer_free(&out);
    buffer_free(&in);
}

/* As at the edges of a domain that is not periodic. */
static void sendrecv_with_null_ranks(void)
{
    test_buffer out = new_message(MEM_DEVICE, LARGE, test_rank), in = new_blank(MEM_DEVICE, LARGE);
    const call_counts before = counts_now();
    sendrecv(&out, &in, next_rank() == 0 ? MPI_PROC_NULL : next_rank(),
             test_rank == 0 ? MPI_PROC_NULL : previous_rank());
    expect_counted(before, 1, 0);
    if (test_rank == 0)
        expect_blank(&in);
    else
        expect_message(&in, previous_rank());
    buffer_free(&out);
    buffer_free(&in);
}

static void each_start_counts(void)
{
    test_buffer out = buffer_new(MEM_DEVICE, SMALL, 0), in = new_blank(MEM_DEVICE, SMALL);
    MPI_Request requests[2];
    const call_counts before = counts_now();
    MPI_Recv_init(in.data, SMALL, MPI_BYTE, previous_rank(), TAG, WORLD, &requests[0]);
    MPI_Send_init(out.data, SMALL, MPI_BYTE, next_rank(), TAG, WORLD, &requests[1]);
    for (int start = 1; start <= 5; start++) {
        put_message(&out, MAX_RANKS * start + test_rank);
        MPI_Startall(2, requests);
        wait_for_all(2, requests);
        wait_for_all(2, requests); /* they are inactive now */
        expect_message(&in, MAX_RANKS * start + previous_rank());
        expect_counted(before, 2 * (uint64_t)start, 0);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    buffer_free(&out);
    buffer_free(&in);
}

static void host_buffers_do_not_count(void)
{
    const call_counts before = counts_now();
    pass_new_around(WORLD, MEM_HOST, MEM_PINNED, SMALL);
    pass_new_around(WORLD, MEM_PINNED, MEM_HOST, LARGE);
    pass_new_around(WORLD, MEM_HOST, MEM_HOST, 0);
    expect_counted(before, 0, 0);
}

static void large_count_forms(void)
{
#if MPI_VERSION >= 4
    test_buffer out = new_message(MEM_DEVICE, LARGE, test_rank), in = new_blank(MEM_DEVICE, LARGE);
    MPI_Request request;
    MPI_Status status;
    const call_counts before = counts_now();
    MPI_Isend_c(out.data, LARGE, MPI_BYTE, next_rank(), TAG, WORLD, &request);
    MPI_Recv_c(in.data, LARGE, MPI_BYTE, previous_rank(), TAG, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_status(&status, previous_rank(), TAG, LARGE);
    expect_message(&in, previous_rank());
    MPI_Irecv_c(out.data, LARGE, MPI_BYTE, previous_rank(), TAG, WORLD, &request);
    MPI_Send_c(in.data, LARGE, MPI_BYTE, next_rank(), TAG, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Sendrecv_c(out.data, LARGE, MPI_BYTE, previous_rank(), TAG, in.data, LARGE, MPI_BYTE,
                   next_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    expect_message(&in, previous_rank());
    expect_counted(before, 5, 0);
    buffer_free(&out);
    buffer_free(&in);
#else
    test_skip("this MPI has no large counts");
#endif
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"memory/every-pair-of-kinds", every_pair_of_kinds},
                                      {"memory/sizes", sizes},
                                      {"memory/small-new-allocation", small_new_allocation},
                                      {"memory/large-new-allocation", large_new_allocation},
                                      {"memory/to-self", to_self},
                                      {"counts/sendrecv", sendrecv_counts_once},
                                      {"counts/null-ranks", sendrecv_with_null_ranks},
                                      {"counts/each-start", each_start_counts},
                                      {"counts/host-buffers", host_buffers_do_not_count},
                                      {"counts/large-count-forms", large_count_forms}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
