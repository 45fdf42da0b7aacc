/* A receive that rank 1 has freed has written its buffer by the end of any call that may have
 * synchronised it with rank 0. Rank 0 sends from host memory, so only gpmpi's calls on rank 1 can
 * put the data on the GPU. */
#include "cliffs.h"

static MPI_Comm comm;
static MPI_Win win;
static MPI_File file;
static MPI_Group peer;

/* Rank 1 is in the library's own call while the message arrives: rank 0 enters that call only once
 * its synchronous send has been matched. */
static void expect_written_by(const char *name, void (*call)(void))
{
    static int32_t salt;
    test_buffer buffer = buffer_new(test_rank == 0 ? MEM_HOST : MEM_DEVICE, 256, 0);
    MPI_Request request;
    test_context("%s", name);
    buffer_put_ints(&buffer, test_rank == 0 ? salt : -1, 1);
    if (test_rank == 1) {
        MPI_Irecv(buffer.data, 64, MPI_INT32_T, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
        announce(salt);
    } else {
        await_rank(1, salt);
        MPI_Ssend(buffer.data, 64, MPI_INT32_T, 1, 0, MPI_COMM_WORLD);
    }
    call();
    buffer_expect_ints(&buffer, salt++, 1, "the freed receive");
    MPI_Barrier(MPI_COMM_WORLD);
    buffer_free(&buffer);
}

static void duplicate(void)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
}

static void idup(void)
{
    MPI_Request request;
    MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void broadcast(void)
{
    int value = 0;
    MPI_Bcast(&value, 1, MPI_INT, 0, comm);
}

static void communicators(void)
{
    expect_written_by("MPI_Comm_idup", idup);
    MPI_Comm_free(&comm);
    expect_written_by("MPI_Comm_dup", duplicate);
    expect_written_by("a cold MPI_Bcast", broadcast);
    MPI_Comm_free(&comm);
    comm = new_warm_comm();
    expect_written_by("a warm MPI_Bcast", broadcast);
    MPI_Comm_free(&comm);
}

static void allocate_window(void)
{
    void *base;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
}

static void fence(void)
{
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
}

static void wait_for_epoch(void)
{
    if (test_rank == 0) {
        MPI_Win_start(peer, 0, win);
        MPI_Win_complete(win);
    } else {
        MPI_Win_post(peer, 0, win);
        MPI_Win_wait(win);
    }
}

static void free_window(void)
{
    MPI_Win_free(&win);
}

static void windows(void)
{
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &test_rank, &peer);
    expect_written_by("MPI_Win_allocate", allocate_window);
    expect_written_by("MPI_Win_fence", fence);
    expect_written_by("MPI_Win_wait", wait_for_epoch);
    expect_written_by("MPI_Win_free", free_window);
    MPI_Group_free(&peer);
    MPI_Group_free(&world);
}

static void open_file(void)
{
    CHECK(MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
                        &file) == MPI_SUCCESS,
          "cannot open the file");
}

static void preallocate(void)
{
    MPI_File_preallocate(file, 64);
}

static void set_atomicity(void)
{
    MPI_File_set_atomicity(file, 0);
}

static void seek_shared(void)
{
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
}

static void write_ordered(void)
{
    MPI_File_write_ordered(file, &test_rank, 1, MPI_INT, MPI_STATUS_IGNORE);
}

static void close_file(void)
{
    MPI_File_close(&file);
}

static void files(void)
{
    expect_written_by("MPI_File_open", open_file);
    expect_written_by("MPI_File_preallocate", preallocate);
    expect_written_by("MPI_File_set_atomicity", set_atomicity);
    expect_written_by("MPI_File_seek_shared", seek_shared);
    expect_written_by("MPI_File_write_ordered", write_ordered);
    expect_written_by("MPI_File_close", close_file);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"communicators", communicators}, {"windows", windows}, {"files", files}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
