/* Requests on files while something else is blocked: the default stream, or another request. */
#include "../messages/messages.h"
#include "files.h"

#define SCRATCH_MODE (MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

static void read_starts_at_once(void)
{
    static const char *const names[] = {"iread_at", "iread", "read_at_all_begin"};
    static const char contents[] = "the whole of the file";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        test_buffer in = buffer_new(MEM_DEVICE, sizeof contents, 0);
        io_call call = {
            io_routine_named(names[i]), .file = io_open(contents, sizeof contents, MPI_MODE_RDONLY),
            .buffer = in.data,          .count = sizeof contents,
            .type = MPI_CHAR,           .request = MPI_REQUEST_NULL};
        test_context("%s", names[i]);
        hold_stream(CU_STREAM_LEGACY);
        CHECK(io_start(&call) == MPI_SUCCESS, "the call failed");
        for (int tests = 0, done = 0; tests < 20 && call.request != MPI_REQUEST_NULL; tests++) {
            MPI_Test(&call.request, &done, MPI_STATUS_IGNORE);
            CHECK(!done, "it has completed before the stream's earlier work");
            sleep_ms(0.5);
        }
        release_stream();
        CHECK(io_complete(&call) == MPI_SUCCESS, "the completion failed");
        expect_route("staged/file");
        buffer_expect(&in, contents, "the buffer");
        io_close(&call.file, contents, sizeof contents);
        buffer_free(&in);
    }
}

/* With these hints, ROMIO's ranks exchange data in every collective call. */
static MPI_File open_with_collective_buffering(void)
{
    MPI_File file;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "romio_cb_write", "enable");
    MPI_Info_set(info, "romio_cb_read", "enable");
    MPI_Info_set(info, "cb_nodes", "1");
    MPI_File_open(WORLD, "beside", SCRATCH_MODE, info, &file);
    MPI_Info_free(&info);
    return file;
}

/* Rank 0 sends only once its collective write is over, which needs rank 1 to advance its own. */
static void write_beside_receive(mem_kind kind, bool waits)
{
    test_buffer out = new_message(MEM_HOST, 16 * KIB, test_rank),
                word = new_message(kind, SMALL, test_rank);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int count = 0;
    test_context("%s memory, by MPI_%sall", mem_name(kind), waits ? "Wait" : "Test");
    MPI_File file = open_with_collective_buffering();
    MPI_File_iwrite_at_all(file, (MPI_Offset)(out.size * (size_t)test_rank), out.data,
                           (int)out.size, MPI_BYTE, &requests[1]);
    if (test_rank == 1) {
        requests[0] = irecv_all(&word, 0, 0, WORLD);
        for (int done = 0; !waits && !done;)
            MPI_Testall(2, requests, &done, statuses);
        if (waits)
            MPI_Waitall(2, requests, statuses);
        expect_received(facts_of(0, 1, &word));
        expect_message(&word, 0);
    } else {
        MPI_Wait(&requests[1], &statuses[1]);
    }
    if (test_rank == 0)
        ssend_all(&word, 1, 0, WORLD);
    MPI_Get_count(&statuses[1], MPI_BYTE, &count);
    CHECK((size_t)count == out.size, "it has written %d bytes", count);
    MPI_File_close(&file);
    buffer_free(&out);
    buffer_free(&word);
}

static void collective_beside_receive(void)
{
    for (int waits = 0; waits < 2; waits++) {
        write_beside_receive(MEM_HOST, waits);
        write_beside_receive(MEM_DEVICE, waits);
    }
}

enum {
    CALLS = 4,
    CALL_BYTES = 256 * KIB
};

typedef enum finishing {
    BY_WAITALL,
    BY_WAIT_BACKWARDS,
    BY_WAITANY,
    FINISHINGS
} finishing;

static void finish_calls(MPI_Request *requests, finishing how)
{
    int index;
    if (how == BY_WAITALL)
        wait_for_all(CALLS, requests);
    for (int i = CALLS - 1; how == BY_WAIT_BACKWARDS && i >= 0; i--)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    for (int i = 0; how == BY_WAITANY && i < CALLS; i++)
        MPI_Waitany(CALLS, requests, &index, MPI_STATUS_IGNORE);
}

/* Bit i of `on_device` says where call i has its buffer. */
static void write_and_read_several(unsigned on_device, finishing how)
{
    MPI_File file = open_with_collective_buffering();
    MPI_Request requests[CALLS];
    test_buffer out[CALLS], in[CALLS];
    const MPI_Offset start = (MPI_Offset)test_rank * CALLS * CALL_BYTES;
    const uint64_t staged = test_call_count(GPMPI_BACKEND_STAGED);
    test_context("device buffers %x, finishing %d", on_device, (int)how);
    for (int i = 0; i < CALLS; i++) {
        const mem_kind kind = on_device >> i & 1 ? MEM_DEVICE : MEM_HOST;
        out[i] = new_message(kind, CALL_BYTES, test_rank * CALLS + i);
        in[i] = new_blank(kind, CALL_BYTES);
        MPI_File_iwrite_at_all(file, start + (MPI_Offset)i * CALL_BYTES, out[i].data, CALL_BYTES,
                               MPI_BYTE, &requests[i]);
    }
    finish_calls(requests, how);
    for (int i = 0; i < CALLS; i++)
        MPI_File_iread_at_all(file, start + (MPI_Offset)i * CALL_BYTES, in[i].data, CALL_BYTES,
                              MPI_BYTE, &requests[i]);
    finish_calls(requests, how);
    CHECK(test_call_count(GPMPI_BACKEND_STAGED) - staged ==
              2 * (uint64_t)__builtin_popcount(on_device),
          "the calls on device memory were not staged");
    for (int i = 0; i < CALLS; i++) {
        expect_message(&in[i], test_rank * CALLS + i);
        buffer_free(&out[i]);
        buffer_free(&in[i]);
    }
    MPI_File_close(&file);
}

/* ROMIO hangs if the ranks advance a file's collective calls in different orders. */
static void several_collectives(void)
{
    for (finishing how = BY_WAITALL; how < FINISHINGS; how++) {
        write_and_read_several(0x0, how);
        write_and_read_several(0xF, how);
        write_and_read_several(test_rank % 2 ? 0x5 : 0x6, how);
    }
}

/* A call that has failed leaves a request, which the program need not know of. The library may give
 * the next file the same handle. Here that is a different file on rank 0 than on the others. */
static void collective_left_by_a_failure(void)
{
    if (!test_on_stand_in()) {
        test_skip("needs the stand-in driver");
        return;
    }
    test_buffer out = new_message(MEM_DEVICE, CALL_BYTES, test_rank);
    MPI_File file = open_with_collective_buffering();
    MPI_Request request;
    stand_in_fail("cuMemcpy*Async:1+");
    const int code = MPI_File_iwrite_at_all(file, 0, out.data, CALL_BYTES, MPI_BYTE, &request);
    stand_in_fail("");
    CHECK(test_error_class(code) == MPI_ERR_OTHER, "the write succeeded");
    MPI_File_close(&file);
    if (test_rank == 0)
        MPI_File_open(MPI_COMM_SELF, "alone", SCRATCH_MODE, MPI_INFO_NULL, &file);
    write_and_read_several(0x5, BY_WAITALL);
    if (test_rank == 0)
        MPI_File_close(&file);
    buffer_free(&out);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"read-starts-at-once", read_starts_at_once},
                                      {"collective-beside-receive", collective_beside_receive},
                                      {"several-collectives", several_collectives},
                                      {"left-by-a-failure", collective_left_by_a_failure}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
