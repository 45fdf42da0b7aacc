/* Sends and receives on device buffers, round a ring of any size. */
#include "p2p_ring.h"

#include <stdlib.h>
#include <string.h>

enum {
    SMALL = 5,
    LARGE = 70001,
    TAG = 9,
    SLOW_NS = 20000000
};

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void exchange(mem_kind send_kind, mem_kind recv_kind, int count)
{
    test_context("%s to %s, %d ints", mem_name(send_kind), mem_name(recv_kind), count);
    test_buffer out = outgoing(send_kind, count, 1), in = incoming(recv_kind, count);
    const int sends = mem_is_device(send_kind), receives = mem_is_device(recv_kind);
    const call_counts before = counts_now();
    MPI_Request request;
    MPI_Status status;
    MPI_Isend(out.data, count, MPI_INT, next_rank(), TAG, WORLD, &request);
    MPI_Recv(in.data, count, MPI_INT, previous_rank(), TAG, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_message(&in, 1);
    expect_status(&status, previous_rank(), TAG, count);
    buffer_put_ints(&out, first_of(test_rank, 2), 1);
    MPI_Sendrecv(out.data, count, MPI_INT, next_rank(), TAG, in.data, count, MPI_INT,
                 previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    expect_message(&in, 2);
    expect_ring_calls(before, sends + receives + (sends || receives), send_kind, recv_kind);
    buffer_free(&out);
    buffer_free(&in);
}

static void memory_kinds(void)
{
    for (mem_kind kind = 0; kind < MEM_KINDS; kind++) {
        for (int count = SMALL; count <= LARGE; count += LARGE - SMALL) {
            exchange(kind, kind, count);
            exchange(kind, MEM_HOST, count);
            exchange(MEM_HOST, kind, count);
        }
    }
}

/* The second is more than the pinned pool holds twice over. */
static void big_messages(void)
{
    exchange(MEM_DEVICE, MEM_DEVICE, 5 << 18);
    exchange(MEM_DEVICE, MEM_DEVICE, 9 << 20);
}

#if MPI_VERSION >= 4
#define NARROW(name)                                                                               \
    static int name(const void *data, int count, MPI_Datatype type, int to, int tag,               \
                    MPI_Comm comm)                                                                 \
    {                                                                                              \
        return MPI_##name(data, count, type, to, tag, comm);                                       \
    }
#define NARROW_REQUEST(name)                                                                       \
    static int name(const void *data, int count, MPI_Datatype type, int to, int tag,               \
                    MPI_Comm comm, MPI_Request *request)                                           \
    {                                                                                              \
        return MPI_##name(data, count, type, to, tag, comm, request);                              \
    }
#define NARROW_MODE(send, isend)                                                                   \
    NARROW(send##_c) NARROW_REQUEST(isend##_c) NARROW_REQUEST(send##_init_c)
NARROW_MODE(Send, Isend)
NARROW_MODE(Bsend, Ibsend)
NARROW_MODE(Ssend, Issend)
NARROW_MODE(Rsend, Irsend)
#endif

static const struct send_mode {
    blocking_send *send;
    request_send *isend, *init;
} modes[] = {
    {MPI_Send, MPI_Isend, MPI_Send_init},    {MPI_Bsend, MPI_Ibsend, MPI_Bsend_init},
    {MPI_Ssend, MPI_Issend, MPI_Ssend_init}, {MPI_Rsend, MPI_Irsend, MPI_Rsend_init},
#if MPI_VERSION >= 4
    {Send_c, Isend_c, Send_init_c},          {Bsend_c, Ibsend_c, Bsend_init_c},
    {Ssend_c, Issend_c, Ssend_init_c},       {Rsend_c, Irsend_c, Rsend_init_c},
#endif
};

/* Open MPI 4.1 garbles a large buffered send at its second start, on host memory too. */
static int rounds_of(const struct send_mode *mode, int count)
{
#ifdef OPEN_MPI
    if (mode->init == MPI_Bsend_init && count == LARGE)
        return 3;
#endif
    (void)mode;
    (void)count;
    return 4;
}

static void send_in_mode(const struct send_mode *mode, int count)
{
    test_buffer out = outgoing(MEM_DEVICE, count, 0), in = incoming(MEM_DEVICE, count);
    MPI_Request persistent, receive, send;
    mode->init(out.data, count, MPI_INT, next_rank(), TAG, WORLD, &persistent);
    for (int round = 0; round < rounds_of(mode, count); round++) {
        const call_counts before = counts_now();
        MPI_Status status;
        buffer_put_ints(&out, first_of(test_rank, round), 1);
        MPI_Irecv(in.data, count, MPI_INT, previous_rank(), TAG, WORLD, &receive);
        test_all(true); /* a ready send needs its receive posted */
        if (round == 0) {
            mode->send(out.data, count, MPI_INT, next_rank(), TAG, WORLD);
        } else if (round == 1) {
            mode->isend(out.data, count, MPI_INT, next_rank(), TAG, WORLD, &send);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
        } else {
            MPI_Start(&persistent);
            MPI_Wait(&persistent, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&receive, &status);
        expect_message(&in, round);
        expect_status(&status, previous_rank(), TAG, count);
        expect_ring_calls(before, 2, MEM_DEVICE, MEM_DEVICE);
    }
    MPI_Request_free(&persistent);
    buffer_free(&out);
    buffer_free(&in);
}

static void send_modes(void)
{
    int size = 8 * (4 * LARGE + MPI_BSEND_OVERHEAD);
    void *space = test_alloc((size_t)size);
    MPI_Buffer_attach(space, size);
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        test_context("mode %zu", i);
        send_in_mode(&modes[i], SMALL);
        send_in_mode(&modes[i], LARGE);
    }
    MPI_Buffer_detach(&space, &size);
    free(space);
}

typedef enum receive_form {
    RECV,
    IRECV,
    RECV_INIT,
    MRECV,
    IMRECV,
    SENDRECV,
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    ISENDRECV,
#endif
    RECEIVE_FORMS
} receive_form;

#if MPI_VERSION >= 4
#define CALL(wide, name, ...) ((wide) ? MPI_##name##_c(__VA_ARGS__) : MPI_##name(__VA_ARGS__))
#else
#define CALL(wide, name, ...) ((void)(wide), MPI_##name(__VA_ARGS__))
#endif

/* Receives with any tag. Forms from RECEIVE_FORMS on are the large-count ones, where MPI has
 * them. */
static int receive_by(int form, void *data, int count, MPI_Datatype type, int from, MPI_Comm comm,
                      MPI_Status *status)
{
    const bool wide = form >= RECEIVE_FORMS;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message;
    switch (form % RECEIVE_FORMS) {
    case RECV:
        return CALL(wide, Recv, data, count, type, from, MPI_ANY_TAG, comm, status);
    case IRECV:
        CALL(wide, Irecv, data, count, type, from, MPI_ANY_TAG, comm, &request);
        break;
    case RECV_INIT:
        CALL(wide, Recv_init, data, count, type, from, MPI_ANY_TAG, comm, &request);
        MPI_Start(&request);
        break;
    case MRECV:
        MPI_Mprobe(from, MPI_ANY_TAG, comm, &message, MPI_STATUS_IGNORE);
        return CALL(wide, Mrecv, data, count, type, &message, status);
    case IMRECV:
        for (int found = 0; !found;)
            MPI_Improbe(from, MPI_ANY_TAG, comm, &found, &message, MPI_STATUS_IGNORE);
        CALL(wide, Imrecv, data, count, type, &message, &request);
        break;
    case SENDRECV:
        return CALL(wide, Sendrecv, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, data, count, type, from,
                    MPI_ANY_TAG, comm, status);
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    default:
        CALL(wide, Isendrecv, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, data, count, type, from,
             MPI_ANY_TAG, comm, &request);
#endif
    }
    const int code = MPI_Wait(&request, status);
    if (request != MPI_REQUEST_NULL)
        MPI_Request_free(&request);
    return code;
}

/* Two ints of every three, in elements of four. */
static MPI_Datatype gapped_type(void)
{
    MPI_Datatype pairs, type;
    MPI_Type_vector(2, 2, 3, MPI_INT, &pairs);
    MPI_Type_create_resized(pairs, 0, 6 * sizeof(int), &type);
    MPI_Type_free(&pairs);
    MPI_Type_commit(&type);
    return type;
}

static void expect_gapped(const test_buffer *buffer, int ints, int salt)
{
    int32_t *expected = test_alloc(buffer->size);
    memset(expected, BLANK, buffer->size);
    for (int i = 0; i < ints; i++)
        expected[i / 2 * 3 + i % 2] = first_of(previous_rank(), salt) + i % INT_PERIOD;
    buffer_expect(buffer, expected, "the elements and their gaps");
    free(expected);
}

static void short_receive(int form, mem_kind kind, MPI_Datatype type, int ints)
{
    test_context("form %d, %s, %d ints", form, mem_name(kind), ints);
    const int elements = ints / 4 + 3;
    test_buffer out = outgoing(MEM_HOST, ints, form), in = incoming(kind, elements * 6);
    const call_counts before = counts_now();
    MPI_Request request;
    MPI_Status status = {.MPI_ERROR = 12345};
    int count, basic;
    MPI_Isend(out.data, ints, MPI_INT, next_rank(), TAG, WORLD, &request);
    receive_by(form, in.data, elements, type, previous_rank(), WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_gapped(&in, ints, form);
    MPI_Get_count(&status, type, &count);
    MPI_Get_elements(&status, type, &basic);
    CHECK(count == (ints % 4 ? MPI_UNDEFINED : ints / 4) && basic == ints, "count %d, elements %d",
          count, basic);
    expect_status(&status, previous_rank(), TAG, ints);
    expect_ring_calls(before, mem_is_device(kind), MEM_HOST, kind);
    buffer_free(&out);
    buffer_free(&in);
}

static void short_receives(void)
{
    static const int lengths[] = {0, 7, 8, LARGE};
    MPI_Datatype type = gapped_type();
    for (int form = 0; form < 2 * RECEIVE_FORMS; form++)
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            short_receive(form, MEM_DEVICE, type, lengths[i]);
    for (mem_kind kind = MEM_POOL; kind < MEM_KINDS; kind++)
        short_receive(IRECV, kind, type, 1001);
    MPI_Type_free(&type);
}

/* What is in the buffer is undefined, but nothing beyond it may be written. */
static void truncation(void)
{
    MPI_Comm comm = counting_comm();
    static const int forms[] = {RECV, IRECV, RECV_INIT, SENDRECV, RECEIVE_FORMS - 1};
    test_buffer out = outgoing(MEM_DEVICE, 64, 0), in = incoming(MEM_DEVICE, SMALL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN); /* MPICH 4.0 raises some there */
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        test_context("form %d", forms[i]);
        MPI_Request request;
        MPI_Isend(out.data, 64, MPI_INT, next_rank(), TAG, comm, &request);
        test_all(true);
        expect_class(
            receive_by(forms[i], in.data, SMALL, MPI_INT, previous_rank(), comm, MPI_STATUS_IGNORE),
            MPI_ERR_TRUNCATE);
        CHECK(handled <= 1, "the handler ran %d times", handled);
        handled = 0;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_expect_guards(&in, "the truncated receive");
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    buffer_free(&out);
    buffer_free(&in);
    MPI_Comm_free(&comm);
}

static void null_process(void)
{
    test_buffer buffer = incoming(MEM_DEVICE, SMALL);
    const call_counts before = counts_now();
    MPI_Request request;
    MPI_Status status;
    for (int form = RECV; form <= SENDRECV; form++) {
        int count;
        receive_by(form, buffer.data, SMALL, MPI_INT, MPI_PROC_NULL, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == 0, "form %d received %d ints", form, count);
    }
    MPI_Send(buffer.data, SMALL, MPI_INT, MPI_PROC_NULL, TAG, WORLD);
    MPI_Isend(buffer.data, SMALL, MPI_INT, MPI_PROC_NULL, TAG, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_expect_ints(&buffer, BLANK, 0, "the buffer");
    expect_counted(before, 0, 0);
    buffer_free(&buffer);
}

static void replace_by(int form, void *data, int count, MPI_Datatype type, int to, int from,
                       MPI_Status *status)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    if (form / 2 == 1) {
        MPI_Request request;
        CALL(form % 2, Isendrecv_replace, data, count, type, to, TAG, from, TAG, WORLD, &request);
        MPI_Wait(&request, status);
        return;
    }
#endif
    CALL(form % 2, Sendrecv_replace, data, count, type, to, TAG, from, TAG, WORLD, status);
}

/* In a line, the first rank keeps what it has. MPICH 4.0 never completes an MPI_Isendrecv_replace
 * that has no peer at all, so one rank makes no line. */
static void replace(void)
{
    for (int form = 0; form < 4; form++) {
        for (int line = 0; line < (test_size > 1 ? 2 : 1); line++) {
            test_context("form %d, line %d", form, line);
            const bool first = line && test_rank == 0, last = line && test_rank == test_size - 1;
            test_buffer buffer = outgoing(MEM_DEVICE, LARGE, form);
            const call_counts before = counts_now();
            MPI_Status status;
            replace_by(form, buffer.data, LARGE, MPI_INT, last ? MPI_PROC_NULL : next_rank(),
                       first ? MPI_PROC_NULL : previous_rank(), &status);
            buffer_expect_ints(&buffer, first_of(first ? 0 : previous_rank(), form), 1,
                               "the buffer");
            if (!first)
                expect_status(&status, previous_rank(), TAG, LARGE);
            expect_counted(before, !job_stages(), job_stages());
            expect_route(job_stages() ? STAGED : "direct/buffered");
            buffer_free(&buffer);
        }
    }
}

/* The types are freed while the calls are pending. */
static void derived_types(void)
{
    enum {
        ELEMENTS = 3000
    };
    test_buffer out = outgoing(MEM_DEVICE, ELEMENTS * 4, 3),
                middle = incoming(MEM_DEVICE, ELEMENTS * 6);
    test_buffer back = incoming(MEM_HOST, ELEMENTS * 4);
    MPI_Datatype receive_type = gapped_type(), send_type = gapped_type();
    MPI_Request receive, send;
    MPI_Irecv(middle.data, ELEMENTS, receive_type, previous_rank(), TAG, WORLD, &receive);
    MPI_Send_init(middle.data, ELEMENTS, send_type, previous_rank(), TAG + 1, WORLD, &send);
    MPI_Type_free(&receive_type);
    MPI_Type_free(&send_type);
    MPI_Send(out.data, ELEMENTS * 4, MPI_INT, next_rank(), TAG, WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    expect_gapped(&middle, ELEMENTS * 4, 3);
    MPI_Start(&send);
    expect_posted();
    MPI_Recv(back.data, ELEMENTS * 4, MPI_INT, next_rank(), TAG + 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    expect_ring_route(MEM_DEVICE, MEM_HOST);
    MPI_Request_free(&send);
    buffer_expect_ints(&back, first_of(test_rank, 3), 1, "the message that came back");
    buffer_free(&out);
    buffer_free(&middle);
    buffer_free(&back);
}

/* One type, from MPI_BOTTOM, with a part on the device and a part on the host. */
static void absolute_addresses(void)
{
    test_buffer out = outgoing(MEM_DEVICE, 2 * SMALL, 4);
    test_buffer parts[] = {incoming(MEM_DEVICE, SMALL), incoming(MEM_HOST, SMALL)};
    MPI_Aint addresses[2];
    MPI_Datatype type;
    for (int i = 0; i < 2; i++)
        MPI_Get_address(parts[i].data, &addresses[i]);
    MPI_Type_create_hindexed_block(2, SMALL, addresses, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out.data, 2 * SMALL, MPI_INT, next_rank(), TAG, MPI_BOTTOM, 1, type,
                 previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    expect_ring_route(MEM_DEVICE, MEM_HOST);
    for (int i = 0; i < 2; i++) {
        buffer_expect_ints(&parts[i], first_of(previous_rank(), 4) + i * SMALL, 1, "a part");
        buffer_free(&parts[i]);
    }
    MPI_Type_free(&type);
    buffer_free(&out);
}

/* Messages from host and device, small and large, arrive in the order sent. */
static void wildcards_and_order(void)
{
    enum {
        MESSAGES = 12
    };
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    test_buffer out[MESSAGES], in[MESSAGES];
    MPI_Request sends[MESSAGES], receives[MESSAGES];
    const call_counts before = counts_now();
    for (int i = 0; i < MESSAGES; i++) {
        const int count = i % 4 ? SMALL : LARGE;
        out[i] = outgoing(i % 2 ? MEM_HOST : MEM_DEVICE, count, i);
        in[i] = incoming(i % 3 ? MEM_DEVICE : MEM_HOST, count);
        MPI_Isend(out[i].data, count, MPI_INT, next_rank(), i, comm, &sends[i]);
        MPI_Irecv(in[i].data, count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &receives[i]);
    }
    expect_posted();
    for (int i = MESSAGES - 1; i >= 0; i--) {
        MPI_Status status;
        MPI_Wait(&receives[i], &status);
        expect_status(&status, previous_rank(), i, (int)(in[i].size / 4));
        expect_message(&in[i], i);
        buffer_free(&in[i]);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        buffer_free(&out[i]);
    }
    /* Six sends and eight receives have device buffers, and four of those receives a host peer. */
    expect_counted(before, job_stages() ? 0 : 10, job_stages() ? 14 : 4);
    MPI_Comm_free(&comm);
}

/* A send takes what a queued kernel writes, and a receive is not overwritten by one. */
static void default_stream(void)
{
    if (test_plain) {
        test_skip("needs a GPU");
        return;
    }
    test_buffer device = incoming(MEM_DEVICE, SMALL), host = incoming(MEM_HOST, SMALL);
    MPI_Request request;
    test_slow_fill(CU_STREAM_LEGACY, device.data, SMALL, 77, SLOW_NS);
    MPI_Sendrecv(device.data, SMALL, MPI_INT, next_rank(), TAG, host.data, SMALL, MPI_INT,
                 previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    buffer_expect_ints(&host, 77, 0, "the kernel's values");
    for (int form = RECV; form <= RECV_INIT; form++) {
        buffer_put_ints(&host, first_of(test_rank, form), 1);
        MPI_Isend(host.data, SMALL, MPI_INT, next_rank(), TAG, WORLD, &request);
        test_slow_fill(CU_STREAM_LEGACY, device.data, SMALL, 78, SLOW_NS);
        receive_by(form, device.data, SMALL, MPI_INT, previous_rank(), WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CU(cuStreamSynchronize(CU_STREAM_LEGACY));
        expect_message(&device, form);
        expect_ring_route(MEM_HOST, MEM_DEVICE);
    }
    buffer_free(&device);
    buffer_free(&host);
}

static void bad_arguments(void)
{
    MPI_Comm comm = counting_comm();
    test_buffer buffer = incoming(MEM_DEVICE, SMALL);
    MPI_Request request;
    expect_class(MPI_Send(buffer.data, SMALL, MPI_INT, test_size, TAG, comm), MPI_ERR_RANK);
    expect_class(MPI_Irecv(buffer.data, SMALL, MPI_INT, test_size, TAG, comm, &request),
                 MPI_ERR_RANK);
    expect_class(MPI_Recv(buffer.data, SMALL, MPI_INT, 0, -5, comm, MPI_STATUS_IGNORE),
                 MPI_ERR_TAG);
    expect_class(MPI_Send(buffer.data, -1, MPI_INT, 0, TAG, comm), MPI_ERR_COUNT);
    expect_class(MPI_Send(buffer.data, SMALL, MPI_DATATYPE_NULL, 0, TAG, comm), MPI_ERR_TYPE);
    expect_class(MPI_Probe(0, -5, comm, MPI_STATUS_IGNORE), MPI_ERR_TAG);
    expect_handled(6);
#if MPI_VERSION >= 4
    expect_class(MPI_Isendrecv(&test_rank, 1, MPI_INT, test_size, TAG, buffer.data, SMALL, MPI_INT,
                               0, TAG, comm, &request),
                 MPI_ERR_RANK);
    expect_handled(1);
#endif
    if (!test_plain) {
        expect_class(MPI_Send(buffer.data, 1 << 28, MPI_INT, 0, TAG, comm), MPI_ERR_BUFFER);
        expect_handled(1);
    }
    buffer_expect_ints(&buffer, BLANK, 0, "the buffer");
    buffer_free(&buffer);
    MPI_Comm_free(&comm);
}

/* With --aware, the library claims to take device memory. Over a real driver, that is true of
 * managed memory only. */
static void aware_library(void)
{
    const mem_kind kind = test_on_stand_in() ? MEM_DEVICE : MEM_MANAGED;
    test_buffer out = outgoing(kind, SMALL, 0), in = incoming(kind, SMALL);
    for (int form = RECV; form <= SENDRECV; form++) {
        MPI_Request request;
        buffer_put_ints(&out, first_of(test_rank, form), 1);
        MPI_Isend(out.data, SMALL, MPI_INT, next_rank(), TAG, WORLD, &request);
        receive_by(form, in.data, SMALL, MPI_INT, previous_rank(), WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_message(&in, form);
        expect_route("native/mpi-is-cuda-aware");
    }
    CHECK(test_call_count(GPMPI_BACKEND_STAGED) + test_call_count(GPMPI_BACKEND_DIRECT) == 0,
          "a call was not native");
    buffer_free(&out);
    buffer_free(&in);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"memory-kinds", memory_kinds},
        {"big-messages", big_messages},
        {"send-modes", send_modes},
        {"short-receives", short_receives},
        {"truncation", truncation},
        {"null-process", null_process},
        {"replace", replace},
        {"derived-types", derived_types},
        {"absolute-addresses", absolute_addresses},
        {"wildcards-and-order", wildcards_and_order},
        {"default-stream", default_stream},
        {"bad-arguments", bad_arguments},
    };
    test_start(argc, argv, 0);
    if (test_option("aware", NULL))
        test_run("aware-library", aware_library);
    else
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            test_run(cases[i].name, cases[i].run);
    return test_finish();
}
