/* A datatype past gpmpi's limits. It works in host memory, even for a `direct` message, and is an
 * error in device memory. Rank 0 sends to rank 1. */
#include "messages.h"

enum {
    SENDER,
    RECEIVER,
    TAG = 5,
    DEPTH = 513,   /* one more than gpmpi follows */
    PER_TYPE = 50, /* the type holds so many int32_t, with a gap of one after each */
    COUNT = 2,
    INTS = COUNT * PER_TYPE,
    GAP = -1,
    FIRST = 1000
};

static MPI_Datatype new_deep_type(void)
{
    MPI_Datatype spaced, type;
    MPI_Type_create_resized(MPI_INT32_T, 0, 2 * sizeof(int32_t), &spaced);
    MPI_Type_contiguous(PER_TYPE, spaced, &type);
    MPI_Type_free(&spaced);
    for (int depth = 0; depth < DEPTH; depth++) {
        MPI_Datatype inner = type;
        MPI_Type_contiguous(1, inner, &type);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

/* The first `count` elements hold first, first + 1 and so on. All the rest is GAP. */
static void spread(int32_t ints[2 * INTS], int count, int32_t first)
{
    for (int i = 0; i < 2 * INTS; i++)
        ints[i] = i % 2 == 0 && i / 2 < count ? first + i / 2 : GAP;
}

static test_buffer new_spread(mem_kind kind, int count, int32_t first)
{
    int32_t ints[2 * INTS];
    const test_buffer buffer = buffer_new(kind, sizeof ints, 0);
    spread(ints, count, first);
    buffer_put(&buffer, ints);
    return buffer;
}

static void expect_spread(const test_buffer *buffer, int count, int32_t first)
{
    int32_t ints[2 * INTS];
    spread(ints, count, first);
    buffer_expect(buffer, ints, "the elements and their gaps");
}

static void send_from_device(int count, MPI_Comm comm)
{
    test_buffer out = buffer_new(MEM_DEVICE, (size_t)count * sizeof(int32_t), 0);
    message_facts facts = facts_of(SENDER, RECEIVER, &out);
    facts.target = MEM_HOST;
    buffer_put_ints(&out, FIRST, 1);
    MPI_Ssend(out.data, count, MPI_INT32_T, RECEIVER, TAG, comm);
    expect_sent(facts);
    buffer_free(&out);
}

typedef enum receive_call {
    BY_RECV,
    BY_IRECV,
    BY_RECV_INIT,
    BY_MRECV,
    BY_IMRECV,
    RECEIVE_CALLS
} receive_call;

/* A request must outlive the program's handle of its type. */
static int receive_deep(receive_call how, void *buffer, MPI_Comm comm, MPI_Status *status)
{
    MPI_Datatype type = new_deep_type();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message;
    int code = MPI_SUCCESS;
    if (how == BY_RECV) {
        code = MPI_Recv(buffer, COUNT, type, SENDER, TAG, comm, status);
    } else if (how >= BY_MRECV) {
        MPI_Mprobe(SENDER, TAG, comm, &message, MPI_STATUS_IGNORE);
        code = how == BY_MRECV ? MPI_Mrecv(buffer, COUNT, type, &message, status)
                               : MPI_Imrecv(buffer, COUNT, type, &message, &request);
    } else {
        (how == BY_IRECV ? MPI_Irecv : MPI_Recv_init)(buffer, COUNT, type, SENDER, TAG, comm,
                                                      &request);
    }
    MPI_Type_free(&type);
    if (how == BY_RECV_INIT)
        MPI_Start(&request);
    if (request != MPI_REQUEST_NULL)
        code = MPI_Wait(&request, status);
    if (how == BY_RECV_INIT)
        MPI_Request_free(&request);
    return code;
}

static void pass_to_host(receive_call how, int sent)
{
    const int fitting = sent < INTS ? sent : INTS;
    MPI_Comm comm = new_noting_comm();
    test_context("kind %d of receive, %d elements", (int)how, sent);
    if (test_rank == SENDER)
        send_from_device(sent, comm);
    if (test_rank == RECEIVER) {
        test_buffer in = new_spread(MEM_HOST, 0, 0);
        MPI_Status status;
        expect_class(receive_deep(how, in.data, comm, &status),
                     sent > INTS ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        expect_status(&status, SENDER, TAG, (size_t)fitting * sizeof(int32_t));
        expect_spread(&in, fitting, FIRST);
        buffer_free(&in);
    }
    MPI_Comm_free(&comm);
}

static void whole_message(void)
{
    for (receive_call how = BY_RECV; how < RECEIVE_CALLS; how++)
        pass_to_host(how, INTS);
}

static void message_ends_within_the_type(void)
{
    for (receive_call how = BY_RECV; how < RECEIVE_CALLS; how++)
        pass_to_host(how, PER_TYPE + 7);
}

static void message_is_truncated(void)
{
    for (receive_call how = BY_RECV; how < RECEIVE_CALLS; how++)
        pass_to_host(how, INTS + 1);
}

/* Rank 0 receives only after its send, so rank 1 must have kept what it is sending. */
static void replace_in_host_memory(void)
{
    if (test_rank == SENDER) {
        test_buffer in = new_blank(MEM_HOST, INTS * sizeof(int32_t));
        send_from_device(INTS, WORLD);
        MPI_Recv(in.data, INTS, MPI_INT32_T, RECEIVER, TAG, WORLD, MPI_STATUS_IGNORE);
        buffer_expect_ints(&in, 2 * FIRST, 1, "the buffer's old contents");
        buffer_free(&in);
    } else if (test_rank == RECEIVER) {
        test_buffer both = new_spread(MEM_HOST, INTS, 2 * FIRST);
        MPI_Datatype type = new_deep_type();
        MPI_Sendrecv_replace(both.data, COUNT, type, SENDER, TAG, SENDER, TAG, WORLD,
                             MPI_STATUS_IGNORE);
        expect_spread(&both, INTS, FIRST);
        MPI_Type_free(&type);
        buffer_free(&both);
    }
}

/* The failed call matches nothing, so the message is still there for the next receive. */
static void refused_in_device_memory(void)
{
    MPI_Comm comm = new_noting_comm();
    if (test_rank == SENDER)
        send_from_device(INTS, comm);
    if (test_rank == RECEIVER) {
        test_buffer device = new_spread(MEM_DEVICE, 0, 0), host = new_spread(MEM_HOST, 0, 0);
        expect_class(receive_deep(BY_RECV, device.data, comm, MPI_STATUS_IGNORE), MPI_ERR_TYPE);
        expect_spread(&device, 0, 0);
        expect_class(receive_deep(BY_RECV, host.data, comm, MPI_STATUS_IGNORE), MPI_SUCCESS);
        expect_spread(&host, INTS, FIRST);
        buffer_free(&device);
        buffer_free(&host);
    }
    MPI_Comm_free(&comm);
}

/* A CUDA-aware library does take such a type in device memory. It must not write there before the
 * default stream's earlier work has. */
static void follows_earlier_work(void)
{
    enum {
        SLOW_NS = 50000000
    };
    if (test_library() < LIBRARY_AWARE) {
        test_skip("needs a CUDA-aware MPI library");
        return;
    }
    for (receive_call how = BY_RECV; how <= BY_RECV_INIT; how++) {
        test_buffer buffer = test_rank == SENDER ? buffer_new(MEM_HOST, INTS * sizeof(int32_t), 0)
                                                 : new_spread(MEM_DEVICE, 0, 0);
        test_context("kind %d of receive", (int)how);
        if (test_rank == SENDER) {
            buffer_put_ints(&buffer, FIRST, 1);
            MPI_Ssend(buffer.data, INTS, MPI_INT32_T, RECEIVER, TAG, WORLD);
        } else if (test_rank == RECEIVER) {
            test_slow_fill(NULL, buffer.data, buffer.size / sizeof(int32_t), (uint32_t)GAP,
                           SLOW_NS);
            receive_deep(how, buffer.data, WORLD, MPI_STATUS_IGNORE);
            expect_route_among(test_route(), "native");
            CU(cuStreamSynchronize(NULL));
            expect_spread(&buffer, INTS, FIRST);
        }
        buffer_free(&buffer);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"whole-message", whole_message},
        {"message-ends-within-the-type", message_ends_within_the_type},
        {"message-is-truncated", message_is_truncated},
        {"replace-in-host-memory", replace_in_host_memory},
        {"refused-in-device-memory", refused_in_device_memory},
        {"follows-earlier-work", follows_earlier_work}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
