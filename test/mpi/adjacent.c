/* One datatype over allocations that lie end to end, so that its blocks merge into one run. It
 * takes 2 ranks. */
#include "rma/rma.h"

enum {
    INTS = 2048,
    BYTES = INTS * sizeof(int32_t),
    ALLOCATIONS = 16
};

/* The first two arrays are adjacent. With three, the last is apart, and the type has two runs. */
typedef struct arrays {
    mem_kind kind;
    CUdeviceptr all[ALLOCATIONS];
    int count;
    test_buffer each[3];
    MPI_Aint places[3];
    MPI_Datatype type;
} arrays;

static MPI_Datatype type_over(int count, const MPI_Aint *places)
{
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(count, INTS, places, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Collective. Returns false if some rank has found no adjacent allocations. */
static bool make_arrays(arrays *made, mem_kind kind, int count)
{
    int first = -1;
    *made = (arrays){.kind = kind, .count = count, .type = MPI_DATATYPE_NULL};
    test_context("%d arrays of %s memory", count, mem_name(kind));
    for (int i = 0; i < ALLOCATIONS; i++) {
        CU(kind == MEM_POOL ? cuMemAllocAsync(&made->all[i], BYTES, NULL)
                            : cuMemAlloc(&made->all[i], BYTES));
        if (first < 0 && i > 0 && i + 2 < ALLOCATIONS && made->all[i] == made->all[i - 1] + BYTES)
            first = i - 1;
    }
    CU(cuStreamSynchronize(NULL));
    if (!test_all(first >= 0))
        return false;
    for (int i = 0; i < count; i++) {
        char *data = (char *)(uintptr_t)made->all[first + (i < 2 ? i : 3)];
        made->each[i] = (test_buffer){.data = data, .size = BYTES, .kind = kind, .base = data};
        MPI_Get_address(data, &made->places[i]);
    }
    made->type = type_over(count, made->places);
    return true;
}

static void free_arrays(arrays *made)
{
    if (made->type != MPI_DATATYPE_NULL)
        MPI_Type_free(&made->type);
    for (int i = 0; i < ALLOCATIONS; i++)
        CU(cuMemFree(made->all[i]));
}

/* Rank 0 gets the values that rank 1 is to end up with. */
static void fill(const arrays *own, int32_t salt)
{
    for (int i = 0; i < own->count; i++)
        buffer_put_ints(&own->each[i], test_rank == 0 ? salt + 100 * i : 0, test_rank == 0);
    meet();
}

static void expect_filled(const arrays *own, int32_t salt)
{
    int32_t values[INTS];
    for (int i = 0; i < own->count; i++) {
        int wrong = 0;
        buffer_get(&own->each[i], values);
        for (int k = 0; k < INTS; k++)
            wrong += values[k] != salt + 100 * i + k % INT_PERIOD;
        CHECK(wrong == 0, "%d values of array %d are wrong", wrong, i);
    }
}

static void broadcast(const arrays *own)
{
    fill(own, 1);
    MPI_Bcast(MPI_BOTTOM, 1, own->type, 0, WORLD);
    expect_route(test_backend_is("direct")                      ? "direct/setting"
                 : test_backend_is("auto") && !test_under_mps() ? "staged/unmappable"
                                                                : test_one_gpu_route());
    expect_filled(own, 1);
}

static void message(const arrays *own)
{
    fill(own, 2);
    if (test_rank == 0)
        MPI_Ssend(MPI_BOTTOM, 1, own->type, 1, 0, WORLD);
    else
        MPI_Recv(MPI_BOTTOM, 1, own->type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    expect_route_among(test_route(), test_backend_is("staged") ? "staged/setting" : "direct");
    expect_filled(own, 2);
}

/* Both the origin and the target are such arrays. */
static void put(const arrays *own)
{
    MPI_Aint all[MAX_RANKS][3];
    MPI_Win window;
    if (own->kind != MEM_DEVICE)
        return;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    for (int i = 0; i < own->count; i++)
        MPI_Win_attach(window, own->each[i].data, BYTES);
    test_allgather(WORLD, own->places, all, sizeof own->places);
    MPI_Datatype target = type_over(own->count, all[1]);
    for (int accumulates = 0; accumulates < 2; accumulates++) {
        fill(own, 3);
        MPI_Win_fence(0, window);
        if (test_rank == 0 && accumulates)
            MPI_Accumulate(MPI_BOTTOM, 1, own->type, 1, 0, 1, target, MPI_SUM, window);
        else if (test_rank == 0)
            MPI_Put(MPI_BOTTOM, 1, own->type, 1, 0, 1, target, window);
        if (test_rank == 0)
            expect_route("direct/shared-gpu");
        MPI_Win_fence(0, window);
        expect_filled(own, 3);
    }
    MPI_Type_free(&target);
    for (int i = 0; i < own->count; i++)
        MPI_Win_detach(window, own->each[i].data);
    MPI_Win_free(&window);
}

/* An array of a predefined type cannot mean two allocations. */
static void overrun(const arrays *own)
{
    if (own->kind != MEM_DEVICE)
        return;
    MPI_Comm comm = new_noting_comm();
    expect_class(MPI_Send(own->each[0].data, INTS + 1, MPI_INT32_T, test_rank, 0, comm),
                 MPI_ERR_BUFFER);
    MPI_Comm_free(&comm);
}

static void for_all_arrays(void (*use)(const arrays *))
{
    static const mem_kind kinds[] = {MEM_DEVICE, MEM_POOL};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        arrays own;
        const bool adjacent = make_arrays(&own, kinds[i / 2], 2 + (int)i % 2);
        if (adjacent)
            use(&own);
        meet();
        free_arrays(&own);
        if (!adjacent) {
            test_skip("no two allocations are adjacent");
            return;
        }
    }
}

#define CASE(name)                                                                                 \
    static void name##_case(void)                                                                  \
    {                                                                                              \
        for_all_arrays(name);                                                                      \
    }

CASE(broadcast)
CASE(message)
CASE(put)
CASE(overrun)

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"broadcast", broadcast_case},
                                      {"message", message_case},
                                      {"put", put_case},
                                      {"overrun", overrun_case}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
