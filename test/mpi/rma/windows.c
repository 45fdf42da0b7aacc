/* Uses of windows that the property test does not draw: a halo, large and many operations, regions
 * that come and go, and the life of a window. */
#include "rma.h"

enum {
    FACES = 6,
    FACE_INTS = 256,
    MANY = 300, /* more operations than a rank can leave to a fence's launcher */
    REGIONS = 3
};

static long sum_over_ranks(long own)
{
    long all[MAX_RANKS], sum = 0;
    test_allgather(WORLD, &own, all, sizeof own);
    for (int rank = 0; rank < test_size; rank++)
        sum += all[rank];
    return sum;
}

/* Each face goes to another rank. The next face starts `step` elements later, on both sides. */
static void exchange_faces(const test_window *window, const test_buffer *out, MPI_Datatype face,
                           MPI_Aint step)
{
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window->win);
    for (int i = 0; i < FACES; i++) {
        const int target = (test_rank + 1 + i % (test_size - 1)) % test_size;
        MPI_Put((int32_t *)out->data + i * step, 1, face, target, i * step, 1, face, window->win);
        expect_access_route(window, target);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
}

/* Where ranks take turns on one GPU, one of them launches for all. Otherwise each does its own. The
 * strides of all ranks' faces may not fit in one kernel's parameter. */
static void halo_of(bool interleaved)
{
    const long launchers = test_placement_of(WORLD).gpus == 1 && !test_under_mps() ? 1 : test_size;
    test_window window =
        window_new(CREATED, MEM_DEVICE, sizeof(int32_t) * FACES * FACE_INTS, sizeof(int32_t));
    test_buffer out = buffer_new(MEM_DEVICE, window.memory.size, 0);
    MPI_Datatype face;
    MPI_Type_vector(FACE_INTS, 1, interleaved ? FACES : 1, MPI_INT32_T, &face);
    MPI_Type_commit(&face);
    for (int32_t round = 0; round < 5; round++) {
        buffer_put_ints(&out, round, 1);
        const long before = stand_in_count("emu_kernels_launched");
        exchange_faces(&window, &out, face, interleaved ? 1 : FACE_INTS);
        const long own = stand_in_count("emu_kernels_launched") - before;
        const long launched = sum_over_ranks(own > 0);
        buffer_expect_ints(&window.memory, round, 1, "the halo");
        if (round > 0 && test_on_stand_in()) /* a buffer is mapped at its second use */
            CHECK(launched == launchers && own <= 1 + (interleaved && launchers == 1),
                  "%ld ranks have launched, and this one %ld times", launched, own);
    }
    MPI_Type_free(&face);
    buffer_free(&out);
    window_free(&window);
}

static void halo(void)
{
    let_all_launch();
    halo_of(false);
    halo_of(true);
}

static void many_in_one_epoch(void)
{
    test_window window = window_new(CREATED, MEM_DEVICE, MANY * sizeof(int32_t), sizeof(int32_t));
    test_buffer out = buffer_new(MEM_DEVICE, window.memory.size, 0);
    for (int32_t round = 0; round < 2; round++) {
        buffer_put_ints(&out, round, 1);
        MPI_Win_fence(0, window.win);
        for (int i = 0; i < MANY; i++)
            MPI_Put((int32_t *)out.data + i, 1, MPI_INT32_T, next_rank(), i, 1, MPI_INT32_T,
                    window.win);
        expect_access_route(&window, next_rank());
        MPI_Win_fence(0, window.win);
        buffer_expect_ints(&window.memory, round, 1, "the window");
    }
    buffer_free(&out);
    window_free(&window);
}

static void requests_share_a_launch(void)
{
    test_window window = window_new(CREATED, MEM_DEVICE, FACES * sizeof(int32_t), sizeof(int32_t));
    test_buffer out = buffer_new(MEM_DEVICE, window.memory.size, 0);
    MPI_Request requests[FACES];
    MPI_Status statuses[FACES];
    let_all_launch();
    buffer_put_ints(&out, 1, 1);
    MPI_Win_lock_all(0, window.win);
    const long before = stand_in_count("emu_kernels_launched");
    for (int i = 0; i < FACES; i++) {
        const int target = (test_rank + i) % test_size;
        MPI_Rput((int32_t *)out.data + i, 1, MPI_INT32_T, target, i, 1, MPI_INT32_T, window.win,
                 &requests[i]);
        expect_access_route(&window, target);
    }
    MPI_Waitall(FACES, requests, statuses);
    const long launched = stand_in_count("emu_kernels_launched") - before;
    CHECK(launched == test_on_stand_in(), "%ld kernels were launched", launched);
    buffer_fill(&out, 0);
    MPI_Win_unlock_all(window.win);
    meet();
    buffer_expect_ints(&window.memory, 1, 1, "the window");
    buffer_free(&out);
    window_free(&window);
}

/* The window is the library's own. Every rank puts into its neighbour's first half, adds to the
 * second half of rank 0, and then gets the sum. */
static void device_origin(void)
{
    const int ints = 20000;
    const size_t bytes = (size_t)ints * sizeof(int32_t);
    test_window window = window_new(ALLOCATED, MEM_HOST, 2 * bytes, sizeof(int32_t));
    test_buffer out = buffer_new(MEM_DEVICE, bytes, 0), in = new_blank(MEM_DEVICE, bytes);
    buffer_put_ints(&out, test_rank, 1);
    MPI_Win_fence(0, window.win);
    MPI_Put(out.data, ints, MPI_INT32_T, next_rank(), 0, ints, MPI_INT32_T, window.win);
    expect_access_route(&window, next_rank());
    MPI_Accumulate(out.data, ints, MPI_INT32_T, 0, ints, ints, MPI_INT32_T, MPI_SUM, window.win);
    expect_access_route(&window, 0);
    MPI_Win_fence(0, window.win);
    window_expect_ints(&window, (size_t)ints, previous_rank(), 1);
    MPI_Get(in.data, ints, MPI_INT32_T, 0, ints, ints, MPI_INT32_T, window.win);
    expect_access_route(&window, 0);
    MPI_Win_fence(0, window.win);
    buffer_expect_ints(&in, test_size * (test_size - 1) / 2, test_size, "the sum");
    buffer_free(&out);
    buffer_free(&in);
    window_free(&window);
}

/* A host buffer takes several pieces through host memory. */
static void move_large(mem_kind window_kind, mem_kind kind)
{
    const int ints = 1100000;
    test_window window = window_new(CREATED, window_kind, (size_t)ints * sizeof(int32_t), 1);
    test_buffer out = buffer_new(kind, window.memory.size, 4), in = new_blank(kind, out.size);
    buffer_put_ints(&out, 1, 1);
    MPI_Win_fence(0, window.win);
    MPI_Put(out.data, ints, MPI_INT32_T, next_rank(), 0, ints, MPI_INT32_T, window.win);
    MPI_Win_fence(0, window.win);
    MPI_Get_accumulate(out.data, ints, MPI_INT32_T, in.data, ints, MPI_INT32_T, next_rank(), 0,
                       ints, MPI_INT32_T, MPI_SUM, window.win);
    if (mem_is_device(out.kind) || needs_gpu(window.part[next_rank()].kind))
        expect_access_route(&window, next_rank());
    MPI_Win_fence(0, window.win);
    buffer_expect_ints(&in, 1, 1, "the result");
    buffer_expect_ints(&window.memory, 2, 2, "the window");
    buffer_free(&out);
    buffer_free(&in);
    window_free(&window);
}

/* More runs than a proxy takes at once. */
static void move_scattered(void)
{
    const int ints = 12000;
    test_window window =
        window_new(CREATED, MEM_DEVICE, (size_t)ints * sizeof(int32_t), sizeof(int32_t));
    test_buffer out = buffer_new(MEM_DEVICE, window.memory.size, 0);
    MPI_Datatype alternate;
    MPI_Type_vector(ints / 2, 1, 2, MPI_INT32_T, &alternate);
    MPI_Type_commit(&alternate);
    buffer_put_ints(&out, 1, 1);
    MPI_Win_fence(0, window.win);
    for (int odd = 0; odd < 2; odd++)
        MPI_Accumulate((int32_t *)out.data + odd, 1, alternate, next_rank(), odd, 1, alternate,
                       MPI_SUM, window.win);
    expect_access_route(&window, next_rank());
    MPI_Win_fence(0, window.win);
    buffer_expect_ints(&window.memory, 1, 1, "the window");
    MPI_Type_free(&alternate);
    buffer_free(&out);
    window_free(&window);
}

static void large(void)
{
    move_scattered();
    move_large(MEM_DEVICE, MEM_DEVICE);
    move_large(MEM_DEVICE, MEM_HOST);
    move_large(MEM_HOST, MEM_DEVICE);
}

/* One datatype reaches into several allocations, which are new in each round. */
static void regions_come_and_go(void)
{
    test_window window = window_new(DYNAMIC, MEM_DEVICE, SMALL, 1);
    test_buffer out = buffer_new(MEM_DEVICE, sizeof(int32_t) * REGIONS * FACE_INTS, 0),
                regions[REGIONS];
    MPI_Aint own[REGIONS], all[MAX_RANKS][REGIONS];
    MPI_Datatype spread;
    buffer_put_ints(&out, 0, 1);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < REGIONS; i++) {
            regions[i] = buffer_new(MEM_DEVICE, FACE_INTS * sizeof(int32_t), 0);
            buffer_fill(&regions[i], 0);
            MPI_Win_attach(window.win, regions[i].data, (MPI_Aint)regions[i].size);
            MPI_Get_address(regions[i].data, &own[i]);
        }
        test_allgather(WORLD, own, all, sizeof own);
        MPI_Type_create_hindexed_block(REGIONS, FACE_INTS, all[next_rank()], MPI_INT32_T, &spread);
        MPI_Type_commit(&spread);
        MPI_Win_fence(0, window.win);
        if (round == 1)
            MPI_Accumulate(out.data, REGIONS * FACE_INTS, MPI_INT32_T, next_rank(), 0, 1, spread,
                           MPI_SUM, window.win);
        else
            MPI_Put(out.data, REGIONS * FACE_INTS, MPI_INT32_T, next_rank(), 0, 1, spread,
                    window.win);
        expect_access_route(&window, next_rank());
        MPI_Win_fence(0, window.win);
        MPI_Type_free(&spread);
        for (int i = 0; i < REGIONS; i++) {
            buffer_expect_ints(&regions[i], i * FACE_INTS, 1, "a region");
            MPI_Win_detach(window.win, regions[i].data);
            buffer_free(&regions[i]);
        }
    }
    buffer_free(&out);
    window_free(&window);
}

/* Each rank gets from rank 0's host memory into its own window, which others read in the next
 * epoch. */
static void result_in_the_window(void)
{
    for (int i = 0; i < 2; i++) {
        test_window window = window_new(CREATED,
                                        test_rank == 0 ? MEM_HOST
                                        : i            ? MEM_MANAGED
                                                       : MEM_DEVICE,
                                        LARGE, 1);
        test_buffer in = new_blank(MEM_HOST, LARGE);
        if (test_rank == 0)
            put_message(&window.memory, 8);
        MPI_Win_fence(0, window.win);
        if (test_rank != 0)
            MPI_Get(window.memory.data, LARGE, MPI_BYTE, 0, 0, LARGE, MPI_BYTE, window.win);
        MPI_Win_fence(0, window.win);
        MPI_Get(in.data, LARGE, MPI_BYTE, next_rank(), 0, LARGE, MPI_BYTE, window.win);
        MPI_Win_fence(0, window.win);
        expect_message(&in, 8);
        buffer_free(&in);
        window_free(&window);
    }
}

/* The same in a dynamic window, to which the ranks attach managed memory. */
static void result_in_a_dynamic_window(void)
{
    test_window window = window_new(DYNAMIC, test_rank == 0 ? MEM_HOST : MEM_MANAGED, SMALL, 1);
    test_buffer in = new_blank(MEM_HOST, SMALL);
    if (test_rank == 0)
        put_message(&window.memory, 8);
    MPI_Win_fence(0, window.win);
    if (test_rank != 0) {
        MPI_Get(window.memory.data, SMALL, MPI_BYTE, 0, displacement_of(&window, 0, 0), SMALL,
                MPI_BYTE, window.win);
        expect_access_route(&window, 0);
    }
    MPI_Win_fence(0, window.win);
    MPI_Get(in.data, SMALL, MPI_BYTE, next_rank(), displacement_of(&window, next_rank(), 0), SMALL,
            MPI_BYTE, window.win);
    MPI_Win_fence(0, window.win);
    expect_message(&in, 8);
    buffer_free(&in);
    window_free(&window);
}

/* In one epoch, rank 1 gets from rank 0 into its own window, and marks the window's last byte. Rank
 * 0 polls under an exclusive lock, so it must find the result together with the mark. */
static void result_before_the_unlock(void)
{
    const uint8_t mark = 1;
    test_window window = window_new(CREATED, test_rank == 0 ? MEM_HOST : MEM_MANAGED, SMALL + 1, 1);
    test_buffer in = new_message(MEM_HOST, SMALL, 8);
    if (test_rank == 0)
        buffer_write(&window.memory, 0, in.data, SMALL);
    meet();
    if (test_rank == 1) {
        MPI_Win_lock_all(0, window.win);
        MPI_Get(window.memory.data, SMALL, MPI_BYTE, 0, 0, SMALL, MPI_BYTE, window.win);
        expect_access_route(&window, 0);
        MPI_Put(&mark, 1, MPI_BYTE, 1, SMALL, 1, MPI_BYTE, window.win);
        MPI_Win_unlock_all(window.win);
    }
    for (uint8_t found = test_rank != 0; !found; progress_for_ms(0.2)) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.win);
        MPI_Get(in.data, SMALL, MPI_BYTE, 1, 0, SMALL, MPI_BYTE, window.win);
        MPI_Get(&found, 1, MPI_BYTE, 1, SMALL, 1, MPI_BYTE, window.win);
        MPI_Win_unlock(1, window.win);
    }
    expect_message(&in, 8);
    buffer_free(&in);
    window_free(&window);
}

/* The hint is true of the program's memory, but the library is not told of rank 0's. */
static void same_size_hint(void)
{
    test_window window = window_new(CREATED, test_rank == 0 ? MEM_DEVICE : MEM_HOST, SMALL, 1);
    test_buffer out = new_message(MEM_DEVICE, SMALL, test_rank);
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "same_size", "true");
    MPI_Info_set(info, "same_disp_unit", "true");
    MPI_Win_free(&window.win);
    MPI_Win_create(window.memory.data, SMALL, 1, info, WORLD, &window.win);
    MPI_Info_free(&info);
    MPI_Win_fence(0, window.win);
    MPI_Put(out.data, SMALL, MPI_BYTE, next_rank(), 0, SMALL, MPI_BYTE, window.win);
    expect_access_route(&window, next_rank());
    MPI_Win_fence(0, window.win);
    expect_message(&window.memory, previous_rank());
    buffer_free(&out);
    window_free(&window);
}

static void *attribute_of(MPI_Win win, int key)
{
    void *value = NULL;
    int found = 0;
    MPI_Win_get_attr(win, key, (void *)&value, &found);
    if (!found)
        test_abort("the window lacks attribute %d", key);
    return value;
}

/* A program may free the window's memory from such a callback. */
static int note_base(MPI_Win win, int key, void *base, void *unused)
{
    (void)key;
    (void)unused;
    *(void **)base = attribute_of(win, MPI_WIN_BASE);
    return MPI_SUCCESS;
}

static void base_while_freed(void)
{
    test_window window = window_new(CREATED, MEM_DEVICE, SMALL, 1);
    const void *expected = window.memory.data;
    void *base = NULL;
    int key = MPI_KEYVAL_INVALID;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_base, &key, NULL);
    MPI_Win_set_attr(window.win, key, (void *)&base);
    window_free(&window);
    MPI_Win_free_keyval(&key);
    CHECK(base == expected, "the callback got the base %p, not %p", base, expected);
}

static void attributes(void)
{
    for (int on_host = 0; on_host <= test_size; on_host++) {
        test_window window =
            window_new(CREATED, test_rank < on_host ? MEM_HOST : MEM_DEVICE, SMALL, 8);
        CHECK(attribute_of(window.win, MPI_WIN_BASE) == window.memory.data, "the base is wrong");
        CHECK(*(MPI_Aint *)attribute_of(window.win, MPI_WIN_SIZE) == SMALL, "the size is wrong");
        CHECK(*(int *)attribute_of(window.win, MPI_WIN_DISP_UNIT) == 8, "the unit is wrong");
        CHECK(*(int *)attribute_of(window.win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_CREATE,
              "the flavor is wrong");
        window_free(&window);
    }
}

/* The communicator has one rank, and is freed before the window. */
static void on_its_own(void)
{
    test_buffer memory = new_blank(MEM_DEVICE, SMALL), out = new_message(MEM_DEVICE, SMALL, 2);
    MPI_Request request;
    MPI_Comm comm;
    MPI_Win win;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Win_create(memory.data, SMALL, 1, MPI_INFO_NULL, comm, &win);
    MPI_Comm_free(&comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Put(out.data, SMALL, MPI_BYTE, MPI_PROC_NULL, 0, SMALL, MPI_BYTE, win);
    MPI_Put(NULL, 0, MPI_BYTE, 0, 0, 0, MPI_BYTE, win);
#if MPI_VERSION >= 4
    MPI_Rput_c(out.data, SMALL, MPI_BYTE, 0, 0, SMALL, MPI_BYTE, win, &request);
#else
    MPI_Rput(out.data, SMALL, MPI_BYTE, 0, 0, SMALL, MPI_BYTE, win, &request);
#endif
    expect_route("direct/shared-gpu");
    MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_message(&memory, 2);
    buffer_free(&memory);
    buffer_free(&out);
}

static void many_windows(void)
{
    static MPI_Win wins[MANY];
    test_buffer memory = buffer_new(MEM_DEVICE, MANY * sizeof(int32_t), 0);
    for (int i = 0; i < MANY; i++)
        MPI_Win_create((int32_t *)memory.data + i, sizeof(int32_t), 1, MPI_INFO_NULL, WORLD,
                       &wins[i]);
    for (int32_t i = 0; i < MANY; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, next_rank(), 0, wins[i]);
        MPI_Put(&i, 1, MPI_INT32_T, next_rank(), 0, 1, MPI_INT32_T, wins[i]);
        MPI_Win_unlock(next_rank(), wins[i]);
    }
    for (int i = 0; i < MANY; i++)
        MPI_Win_free(&wins[i]);
    buffer_expect_ints(&memory, 0, 1, "the windows");
    buffer_free(&memory);
}

static void nothing_stays_mapped(void)
{
    test_release_caches();
    const long before = stand_in_count("emu_live_mappings");
    regions_come_and_go();
    many_in_one_epoch();
    test_release_caches();
    CHECK(stand_in_count("emu_live_mappings") <= before, "%ld mappings have stayed",
          stand_in_count("emu_live_mappings") - before);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"halo", halo},
                                      {"many", many_in_one_epoch},
                                      {"requests", requests_share_a_launch},
                                      {"device-origin", device_origin},
                                      {"large", large},
                                      {"regions", regions_come_and_go},
                                      {"result-in-window", result_in_the_window},
                                      {"result-in-dynamic", result_in_a_dynamic_window},
                                      {"result-before-unlock", result_before_the_unlock},
                                      {"same-size", same_size_hint},
                                      {"attributes", attributes},
                                      {"base-while-freed", base_while_freed},
                                      {"one-rank", on_its_own},
                                      {"many-windows", many_windows},
                                      {"mappings", nothing_stays_mapped}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
