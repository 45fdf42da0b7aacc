/* MPI-IO beyond the property test: bounded memory, order, threads, requests, and what goes wrong.
 */
#include "../p2p_ring.h"
#include "files.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "../../emu/emu.h"

#define STAGED_FILE "staged/file"

/* Each rank's ints: three and a half pieces. */
static int ints(void)
{
    return (int)(io_piece_bytes() * 7 / 8);
}

static size_t bytes(void)
{
    return (size_t)ints() * 4;
}

/* The file that all ranks' `outgoing` buffers make, in rank order. The caller frees it. */
static int32_t *whole_file(void)
{
    int32_t *values = test_alloc(bytes() * (size_t)test_size);
    for (int rank = 0; rank < test_size; rank++)
        for (int i = 0; i < ints(); i++)
            values[(size_t)rank * (size_t)ints() + (size_t)i] = first_of(rank, 0) + i % INT_PERIOD;
    return values;
}

static void count_file_error(MPI_File *file, int *code, ...)
{
    (void)file;
    count_error(NULL, code);
}

/* A call for this rank's part of a new file, whose error handler counts. For a read the file is
 * whole_file. */
static io_call open_call(const io_routine *routine, bool writes, test_buffer *buffer, int mode)
{
    int32_t *contents = writes ? NULL : whole_file();
    io_call call = {routine,
                    writes,
                    .file = io_open(contents, writes ? 0 : bytes() * (size_t)test_size, mode),
                    .offset = (MPI_Offset)bytes() * test_rank,
                    .buffer = buffer->data,
                    .count = ints(),
                    .type = MPI_INT};
    MPI_Errhandler handler;
    MPI_File_create_errhandler(count_file_error, &handler);
    MPI_File_set_errhandler(call.file, handler);
    MPI_Errhandler_free(&handler);
    if (routine->position == AT_OWN_POINTER)
        MPI_File_seek(call.file, call.offset, MPI_SEEK_SET);
    test_context("%s as a %s", routine->name, writes ? "write" : "read");
    handled = 0;
    free(contents);
    return call;
}

static void close_whole(io_call *call)
{
    int32_t *contents = whole_file();
    io_close(&call->file, contents, bytes() * (size_t)test_size);
    free(contents);
}

static bool is_independent_shared(const io_routine *routine)
{
    return routine->position == AT_SHARED_POINTER && !routine->collective;
}

/* The ROMIO of Open MPI 4.1 has no nonblocking collective calls, and crashes in them. */
static bool is_left_out(const io_routine *routine)
{
    return routine->collective && routine->form == IO_NONBLOCKING &&
           test_option("no-nonblocking-collectives", NULL);
}

/* The stand-in counts the copies: one for each piece. */
static void pieces(void)
{
    __typeof__(emu_calls) *calls = dlsym(RTLD_DEFAULT, "emu_calls");
    for (int i = 0; i < 2 * IO_ROUTINES; i++) {
        const bool writes = i % 2;
        if (is_independent_shared(&io_routines[i / 2]) || is_left_out(&io_routines[i / 2]))
            continue;
        test_buffer buffer =
            writes ? outgoing(MEM_DEVICE, ints(), 0) : incoming(MEM_DEVICE, ints());
        io_call call = open_call(&io_routines[i / 2], writes, &buffer, MPI_MODE_RDWR);
        const long before = calls ? calls("cuMemcpy*Async") : 0;
        expect_class(io_run(&call), MPI_SUCCESS);
        const long copies = calls ? calls("cuMemcpy*Async") - before : 0;
        CHECK(!calls || copies == 4, "%ld copies", copies);
        expect_route(STAGED_FILE);
        CHECK(io_counted(&call) == bytes(), "the status has %zu bytes", io_counted(&call));
        buffer_expect_ints(&buffer, first_of(test_rank, 0), 1, "the buffer");
        close_whole(&call);
        buffer_free(&buffer);
    }
}

/* The ranks write a file and close it. Each then reads the part of the rank before it. */
static void checkpoint(void)
{
    test_buffer out = outgoing(MEM_DEVICE, ints(), 0), in = incoming(MEM_POOL, ints());
    io_call call = open_call(io_routine_named("read_at_all"), true, &out, MPI_MODE_WRONLY);
    expect_class(io_run(&call), MPI_SUCCESS);
    expect_route(STAGED_FILE);
    close_whole(&call);
    call.file = io_reopen(MPI_MODE_RDONLY);
    call.writes = false;
    call.offset = (MPI_Offset)bytes() * previous_rank();
    call.buffer = in.data;
    expect_class(io_run(&call), MPI_SUCCESS);
    expect_route(STAGED_FILE);
    buffer_expect_ints(&in, first_of(previous_rank(), 0), 1, "the buffer");
    close_whole(&call);
    buffer_free(&out);
    buffer_free(&in);
}

static void sequential(void)
{
    test_buffer out = outgoing(MEM_DEVICE, ints(), 0);
    io_call call = open_call(io_routine_named("read_ordered"), true, &out,
                             MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    expect_class(io_run(&call), MPI_SUCCESS);
    expect_route("staged/file-whole");
    close_whole(&call);
    buffer_free(&out);
}

/* A write uses what a kernel on the default stream is still making, and a read is not overwritten
 * by one. */
static void after_kernel(void)
{
    for (int writes = 0; writes < 2; writes++) {
        test_buffer buffer = incoming(MEM_DEVICE, ints()), host = incoming(MEM_HOST, ints());
        io_call call = open_call(io_routine_named("iread_at"), writes, &buffer, MPI_MODE_RDWR);
        test_slow_fill(CU_STREAM_LEGACY, buffer.data, (uint64_t)ints(), 7, 20000000);
        expect_class(io_run(&call), MPI_SUCCESS);
        expect_route(STAGED_FILE);
        CU(cuCtxSynchronize());
        MPI_File_read_at(call.file, call.offset, host.data, ints(), MPI_INT, MPI_STATUS_IGNORE);
        buffer_expect_ints(writes ? &host : &buffer, writes ? 7 : first_of(test_rank, 0), !writes,
                           "the result");
        io_close(&call.file, NULL, 0);
        buffer_free(&buffer);
        buffer_free(&host);
    }
}

/* Each rank starts only once the one before it has returned from its start. */
static void start_does_not_wait(void)
{
    test_buffer out = outgoing(MEM_DEVICE, ints(), 0);
    io_call call = open_call(io_routine_named("iread_at_all"), true, &out, MPI_MODE_RDWR);
    const int before = test_rank > 0 ? test_rank - 1 : MPI_PROC_NULL;
    const int after = test_rank + 1 < test_size ? test_rank + 1 : MPI_PROC_NULL;
    /* OMPIO's own call waits for the other ranks, but not its independent one. */
    if (test_on_open_mpi())
        call.routine = io_routine_named("iread_at");
    MPI_Recv(NULL, 0, MPI_INT, before, 0, WORLD, MPI_STATUS_IGNORE);
    expect_class(io_start(&call), MPI_SUCCESS);
    MPI_Send(NULL, 0, MPI_INT, after, 0, WORLD);
    expect_class(io_complete(&call), MPI_SUCCESS);
    expect_route(STAGED_FILE);
    close_whole(&call);
    buffer_free(&out);
}

/* Every completion call gives the whole count, among other requests too. */
static void completions(void)
{
    for (int way = 0; way < 4; way++) {
        test_buffer in = incoming(MEM_DEVICE, ints());
        io_call call = open_call(io_routine_named("iread_at"), false, &in, MPI_MODE_RDONLY);
        MPI_Status statuses[2];
        int done = 0, indices[2];
        expect_class(io_start(&call), MPI_SUCCESS);
        MPI_Request requests[2] = {MPI_REQUEST_NULL, call.request};
        if (way == 0)
            MPI_Waitsome(2, requests, &done, indices, statuses);
        if (way == 1)
            MPI_Waitany(2, requests, indices, statuses);
        while (way == 2 && !done)
            MPI_Testall(2, requests, &done, statuses);
        while (way == 3 && !done)
            MPI_Request_get_status(requests[1], &done, MPI_STATUS_IGNORE);
        if (way == 3)
            MPI_Wait(&requests[1], statuses);
        call.status = statuses[way == 2];
        CHECK(io_counted(&call) == bytes(), "way %d counts %zu bytes", way, io_counted(&call));
        expect_route(STAGED_FILE);
        buffer_expect_ints(&in, first_of(test_rank, 0), 1, "the buffer");
        io_close(&call.file, NULL, 0);
        buffer_free(&in);
    }
}

static void *write_in_thread(void *call)
{
    test_start_gpu();
    expect_class(io_run(call), MPI_SUCCESS);
    expect_route(STAGED_FILE);
    return NULL;
}

/* Two threads write the same ints at one pointer, so the file has them twice unless pieces mix. */
static void threads(void)
{
    test_buffer out = outgoing(MEM_DEVICE, ints(), 0), host = incoming(MEM_HOST, ints());
    io_call first = open_call(io_routine_named("read"), true, &out, MPI_MODE_RDWR), second = first;
    pthread_t thread;
    MPI_File_seek(first.file, 2 * first.offset, MPI_SEEK_SET);
    pthread_create(&thread, NULL, write_in_thread, &second);
    write_in_thread(&first);
    pthread_join(thread, NULL);
    MPI_File_seek(first.file, 2 * first.offset, MPI_SEEK_SET);
    for (int i = 0; i < 2; i++) {
        MPI_File_read(first.file, host.data, ints(), MPI_INT, MPI_STATUS_IGNORE);
        buffer_expect_ints(&host, first_of(test_rank, 0), 1, "the file");
    }
    io_close(&first.file, NULL, 0);
    buffer_free(&out);
    buffer_free(&host);
}

static void bad_arguments(void)
{
    test_buffer out = outgoing(MEM_DEVICE, ints(), 0);
    io_call call = open_call(io_routine_named("read_at"), false, &out, MPI_MODE_RDONLY);
    call.writes = true;
    CHECK(io_run(&call) != MPI_SUCCESS || handled > 0, "a read-only file was written");
    expect_handled(1);
    call.writes = false;
    call.count = 1 << 30;
    expect_class(io_run(&call), MPI_ERR_BUFFER);
    expect_handled(1);
    call.count = -1;
    CHECK(io_run(&call) != MPI_SUCCESS || handled > 0, "a negative count was taken");
    expect_handled(1);
    buffer_expect_ints(&out, first_of(test_rank, 0), 1, "the buffer");
    close_whole(&call);
    buffer_free(&out);
}

/* The disk fills in the first piece, just before the last, or in the last. */
static void full_disk(void)
{
    static const char *const names[] = {"read_at", "read", "iread_at", "iread", "iread_at_all"};
    const size_t rooms[] = {100, 3 * io_piece_bytes(), bytes() - 100};
    for (size_t i = 0; i < 3 * COUNT_OF(names); i++) {
        if (is_left_out(io_routine_named(names[i / 3])))
            continue;
        test_buffer out = outgoing(MEM_DEVICE, ints(), 0);
        io_call call = open_call(io_routine_named(names[i / 3]), true, &out, MPI_MODE_RDWR);
        io_fill_disk_at((size_t)call.offset + rooms[i % 3]);
        const int code = io_run(&call);
        io_free_disk();
        /* Open MPI 5 reports the failure itself, in another class. */
        expect_class(code, test_on_open_mpi() && code == MPI_ERR_OTHER ? code : MPI_ERR_IO);
        expect_handled(1);
        expect_route(STAGED_FILE);
        io_close(&call.file, NULL, 0);
        buffer_free(&out);
    }
}

/* Rank 0's driver fails. Returns false if no failure was reached. A rank that gets no error has the
 * right result, and no rank is left waiting. */
static bool fail_once(const io_routine *routine, bool writes, int nth, bool lasting)
{
    __typeof__(emu_fail_set) *fail = dlsym(RTLD_DEFAULT, "emu_fail_set");
    __typeof__(emu_failures_injected) *injected = dlsym(RTLD_DEFAULT, "emu_failures_injected");
    test_buffer buffer = writes ? outgoing(MEM_DEVICE, ints(), 0) : incoming(MEM_DEVICE, ints());
    io_call call = open_call(routine, writes, &buffer, MPI_MODE_RDWR);
    char failure[32];
    const long before = injected();
    (void)snprintf(failure, sizeof failure, lasting ? "cuMemcpy*Async:%d+" : "any:%d", nth);
    test_context("%s, writes %d, with %s", routine->name, writes, failure);
    fail(test_rank == 0 ? failure : NULL);
    const int code = io_run(&call);
    fail(NULL);
    const bool reached = injected() > before, fails = lasting && reached;
    expect_class(code, fails ? MPI_ERR_OTHER : MPI_SUCCESS);
    expect_handled(fails);
    if (!fails)
        buffer_expect_ints(&buffer, first_of(test_rank, 0), 1, "the buffer");
    if (test_all(!fails))
        close_whole(&call);
    else
        io_close(&call.file, NULL, 0);
    buffer_free(&buffer);
    return !test_all(!reached);
}

/* One failure of any driver call is absorbed. Copies that keep failing are an error. */
static void driver_faults(void)
{
    static const char *const names[] = {"read", "iread_at_all", "read_all", "read_ordered_begin"};
    if (!test_on_stand_in()) {
        test_skip("needs the stand-in driver");
        return;
    }
    for (size_t i = 0; i < 4 * COUNT_OF(names); i++) {
        int nth = 1;
        while (fail_once(io_routine_named(names[i / 4]), i & 1, nth, i & 2))
            nth++;
        CHECK(nth > 4, "only %d failures were injected", nth - 1);
    }
}

/* A long has 4 bytes in external32. The libraries differ in where they put it, so what device
 * memory writes must be what host memory reads, and the reverse. */
static void smaller_in_the_file(void)
{
    const int count = (int)(bytes() / sizeof(long));
    long *values = test_alloc(bytes());
    for (int i = 0; i < count; i++)
        values[i] = i + 1;
    for (int device_writes = 0; device_writes < 2; device_writes++) {
        test_buffer out = buffer_new(device_writes ? MEM_DEVICE : MEM_HOST, bytes(), 0);
        test_buffer in = buffer_new(device_writes ? MEM_HOST : MEM_DEVICE, bytes(), 0);
        MPI_File file = io_open(NULL, 0, MPI_MODE_RDWR);
        MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL);
        buffer_put(&out, values);
        buffer_fill(&in, 0);
        if (test_rank == 0) {
            CHECK(MPI_File_write_at(file, 0, out.data, count, MPI_LONG, MPI_STATUS_IGNORE) ==
                      MPI_SUCCESS,
                  "the write failed");
            CHECK(MPI_File_read_at(file, 0, in.data, count, MPI_LONG, MPI_STATUS_IGNORE) ==
                      MPI_SUCCESS,
                  "the read failed");
            expect_route("staged/file-whole");
            buffer_expect(&in, values, "the longs");
        }
        io_close(&file, NULL, 0);
        buffer_free(&out);
        buffer_free(&in);
    }
    free(values);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"pieces", pieces},
                                      {"checkpoint", checkpoint},
                                      {"sequential", sequential},
                                      {"smaller-in-the-file", smaller_in_the_file},
                                      {"after-kernel", after_kernel},
                                      {"start-does-not-wait", start_does_not_wait},
                                      {"completions", completions},
                                      {"threads", threads},
                                      {"bad-arguments", bad_arguments},
                                      {"full-disk", full_disk},
                                      {"driver-faults", driver_faults}};
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_THREADS);
}
