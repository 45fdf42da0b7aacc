/* Requests on files while something else is blocked: the default stream, or another request. */
#include "../messages/messages.h"
#include "files.h"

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

/* Rank 0 sends only once its collective write is over, which needs rank 1 to advance its own. */
static void write_beside_receive(mem_kind kind, bool waits)
{
    test_buffer out = new_message(MEM_HOST, 16 * KIB, test_rank),
                word = new_message(kind, SMALL, test_rank);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int count = 0;
    test_context("%s memory, by MPI_%sall", mem_name(kind), waits ? "Wait" : "Test");
    MPI_File file = io_open_empty("empty", true);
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

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"read-starts-at-once", read_starts_at_once},
                                      {"collective-beside-receive", collective_beside_receive}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
