/* A read of one piece starts while the default stream is blocked. */
#include "../messages/messages.h"
#include "files.h"

static void read_starts_at_once(void)
{
    static const char *const names[] = {"iread_at", "iread", "read_at_all_begin"};
    static const char contents[] = "the whole of the file";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        test_buffer in = buffer_new(MEM_DEVICE, sizeof contents, 0);
        io_call call = {io_routine_named(names[i]),
                        .file = io_open(contents, sizeof contents, MPI_MODE_RDONLY),
                        .buffer = in.data, .count = sizeof contents, .type = MPI_CHAR};
        test_context("%s", names[i]);
        hold_stream(CU_STREAM_LEGACY);
        CHECK(io_start(&call) == MPI_SUCCESS, "the call failed");
        release_stream();
        CHECK(io_complete(&call) == MPI_SUCCESS, "the completion failed");
        expect_route("staged/file");
        buffer_expect(&in, contents, "the buffer");
        io_close(&call.file, contents, sizeof contents);
        buffer_free(&in);
    }
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"read-starts-at-once", read_starts_at_once}, 1, 0);
}
