/* Several nonblocking collectives pending at once, on host memory, device memory and both. */
#include "../messages/messages.h"
#include "files.h"

enum {
    CALLS = 4,
    CALL_BYTES = 256 * KIB,
    TILE_BYTES = 64,
    MIXES = 3
};

typedef struct batch {
    MPI_File file;
    test_buffer out[CALLS], in[CALLS];
    MPI_Request requests[CALLS + 1];
    uint64_t staged; /* the count of staged calls once each buffer has been used */
} batch;

/* The buffers are all host memory for `mix` 0, all device memory for 1, and otherwise differ by
 * call and by rank. */
static batch batch_new(MPI_File file, int mix)
{
    batch made = {.file = file, .staged = test_call_count(GPMPI_BACKEND_STAGED)};
    for (int i = 0; i < CALLS; i++) {
        const bool on_device = mix == 2 ? (i + test_rank) % 2 : mix;
        const mem_kind kind = on_device ? MEM_DEVICE : MEM_HOST;
        made.out[i] = new_message(kind, CALL_BYTES, test_rank * CALLS + i);
        made.in[i] = new_blank(kind, CALL_BYTES);
        made.staged += on_device ? 2 : 0;
    }
    return made;
}

static void batch_finish(batch *calls)
{
    CHECK(test_call_count(GPMPI_BACKEND_STAGED) >= calls->staged,
          "the calls on device memory were not staged");
    for (int i = 0; i < CALLS; i++) {
        expect_message(&calls->in[i], test_rank * CALLS + i);
        buffer_free(&calls->out[i]);
        buffer_free(&calls->in[i]);
    }
    MPI_File_close(&calls->file);
}

/* Each rank sees one range of the file, or else tiles that alternate with the other ranks'. */
static void set_view(MPI_File file, bool interleaved)
{
    const int bytes = interleaved ? TILE_BYTES : CALLS * CALL_BYTES;
    MPI_Datatype tile, filetype;
    MPI_Type_contiguous(bytes / 4, MPI_INT, &tile);
    MPI_Type_create_resized(tile, 0, (MPI_Aint)bytes * test_size, &filetype);
    MPI_Type_commit(&filetype);
    MPI_File_set_view(file, (MPI_Offset)bytes * test_rank, MPI_INT, filetype, "native",
                      MPI_INFO_NULL);
    MPI_Type_free(&filetype);
    MPI_Type_free(&tile);
}

static void make_visible(MPI_File file)
{
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_sync(file);
}

typedef enum finishing {
    BY_WAITALL,
    BACKWARDS,
    BESIDE_A_RECEIVE, /* rank 1 also waits for a message, which rank 0 sends last */
    FINISHINGS
} finishing;

static void finish_calls(MPI_Request *requests, finishing how)
{
    test_buffer word = new_message(MEM_DEVICE, SMALL, test_rank);
    const bool receives = how == BESIDE_A_RECEIVE && test_rank == 1;
    requests[CALLS] = receives ? irecv_all(&word, 0, 0, WORLD) : MPI_REQUEST_NULL;
    for (int i = CALLS - 1; how == BACKWARDS && i >= 0; i--)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    wait_for_all(CALLS + 1, requests);
    if (how == BESIDE_A_RECEIVE && test_rank == 0)
        ssend_all(&word, 1, 0, WORLD);
    expect_message(&word, receives ? 0 : test_rank);
    buffer_free(&word);
}

/* ROMIO hangs if the ranks advance a file's collectives in different orders. */
static void order_of_progress(void)
{
    for (int turn = 0; turn < MIXES * FINISHINGS; turn++) {
        const finishing how = (finishing)(turn / MIXES);
        batch calls = batch_new(io_open_empty("empty", true), turn % MIXES);
        test_context("mix %d, finishing %d", turn % MIXES, (int)how);
        set_view(calls.file, false);
        for (int i = 0; i < CALLS; i++)
            MPI_File_iwrite_at_all(calls.file, i * CALL_BYTES / 4, calls.out[i].data,
                                   CALL_BYTES / 4, MPI_INT, &calls.requests[i]);
        finish_calls(calls.requests, how);
        make_visible(calls.file);
        for (int i = 0; i < CALLS; i++)
            MPI_File_iread_at_all(calls.file, i * CALL_BYTES / 4, calls.in[i].data, CALL_BYTES / 4,
                                  MPI_INT, &calls.requests[i]);
        finish_calls(calls.requests, how);
        batch_finish(&calls);
    }
}

/* MPI_Testall must advance both files, whichever comes first in the array. */
static void two_files(void)
{
    test_buffer out = new_message(MEM_HOST, CALL_BYTES, test_rank),
                word = new_blank(MEM_DEVICE, SMALL), token = new_message(MEM_DEVICE, SMALL, 0);
    MPI_File files[2] = {io_open_empty("first", true), io_open_empty("second", true)};
    MPI_Request requests[3];
    MPI_Status statuses[3];
    for (int i = 0; i < 2; i++)
        MPI_File_iwrite_at_all(files[i], (MPI_Offset)test_rank * CALL_BYTES, out.data, CALL_BYTES,
                               MPI_BYTE, &requests[(i + test_rank) % 2]);
    requests[2] = test_rank > 0 ? irecv_all(&word, 0, 0, WORLD) : MPI_REQUEST_NULL;
    for (int done = 0; !done;)
        MPI_Testall(3, requests, &done, statuses);
    for (int to = 1; test_rank == 0 && to < test_size; to++)
        ssend_all(&token, to, 0, WORLD);
    if (test_rank > 0)
        expect_message(&word, 0);
    for (int i = 0; i < 2; i++)
        MPI_File_close(&files[i]);
    buffer_free(&out);
    buffer_free(&word);
    buffer_free(&token);
}

static void expect_position(MPI_File file, int calls)
{
    MPI_Offset position = -1;
    MPI_File_get_position(file, &position);
    CHECK(position == calls * CALL_BYTES / 4, "after %d calls the pointer is at %lld", calls,
          (long long)position);
}

/* Each write is waited for only after the next has started. The third is a blocking one. */
static void write_in_a_pipeline(batch *calls)
{
    for (int i = 0; i < CALLS; i++) {
        calls->requests[i] = MPI_REQUEST_NULL;
        if (i == 2)
            MPI_File_write(calls->file, calls->out[i].data, CALL_BYTES / 4, MPI_INT,
                           MPI_STATUS_IGNORE);
        else
            MPI_File_iwrite_all(calls->file, calls->out[i].data, CALL_BYTES / 4, MPI_INT,
                                &calls->requests[i]);
        if (i > 0)
            MPI_Wait(&calls->requests[i - 1], MPI_STATUS_IGNORE);
    }
    expect_position(calls->file, CALLS);
    MPI_File_seek(calls->file, -CALLS * CALL_BYTES / 4, MPI_SEEK_CUR);
    MPI_Wait(&calls->requests[CALLS - 1], MPI_STATUS_IGNORE);
    expect_position(calls->file, 0);
}

static void read_in_a_pipeline(batch *calls)
{
    for (int i = 0; i <= CALLS; i++) {
        if (i < CALLS)
            MPI_File_iread_all(calls->file, calls->in[i].data, CALL_BYTES / 4, MPI_INT,
                               &calls->requests[i]);
        if (i > 0)
            MPI_Wait(&calls->requests[i - 1], MPI_STATUS_IGNORE);
    }
    expect_position(calls->file, CALLS);
}

static void use_the_pointer(MPI_File file, int mix)
{
    batch calls = batch_new(file, mix);
    write_in_a_pipeline(&calls);
    make_visible(file);
    read_in_a_pipeline(&calls);
    batch_finish(&calls);
}

/* ROMIO may set the pointer back when it completes a collective. */
static void individual_pointer(void)
{
    for (int turn = 0; turn < 2 * MIXES; turn++) {
        MPI_File file = io_open_empty("empty", false);
        test_context("mix %d, interleaved %d", turn % MIXES, turn / MIXES);
        set_view(file, turn / MIXES);
        use_the_pointer(file, turn % MIXES);
    }
}

/* A collective that has failed leaves a request, which the program may free or not know of. */
static void after_a_failure(void)
{
    if (!test_on_stand_in()) {
        test_skip("needs the stand-in driver");
        return;
    }
    for (int frees = 0; frees <= 1; frees++) {
        test_buffer out = new_message(MEM_DEVICE, CALL_BYTES, test_rank);
        MPI_File file = io_open_empty("empty", false);
        MPI_Request request = MPI_REQUEST_NULL;
        set_view(file, true);
        stand_in_fail("cuMemcpy*Async:1+");
        const int code = MPI_File_iwrite_all(file, out.data, CALL_BYTES / 4, MPI_INT, &request);
        stand_in_fail("");
        CHECK(test_error_class(code) == MPI_ERR_OTHER, "the write succeeded");
        if (frees)
            MPI_Request_free(&request);
        use_the_pointer(file, 0);
        buffer_free(&out);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"order-of-progress", order_of_progress},
                                      {"two-files", two_files},
                                      {"individual-pointer", individual_pointer},
                                      {"after-a-failure", after_a_failure}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
