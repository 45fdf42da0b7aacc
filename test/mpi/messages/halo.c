/* A halo exchange of the six faces of a cube, with derived datatypes, in few launches. */
#include "messages.h"

#include <limits.h>
#include <stdlib.h>

enum {
    FACES = 6,
    EDGE = 18, /* with one layer of ghost cells on each side */
    CELLS = EDGE * EDGE * EDGE,
    LEAST_ROUNDS = 4
};

/* Faces 2a and 2a + 1 are the low and the high end of axis a. */
static int layer_of(int face, bool ghost)
{
    return face % 2 ? EDGE - 2 + ghost : 1 - ghost;
}

static int neighbour_at(int face)
{
    const int distance = 1 + face / 2 % (test_size - 1);
    return (test_rank + (face % 2 ? distance : test_size - distance)) % test_size;
}

static MPI_Datatype new_face(int face, bool ghost)
{
    int sizes[] = {EDGE - 2, EDGE - 2, EDGE - 2}, starts[] = {1, 1, 1};
    MPI_Datatype type;
    sizes[face / 2] = 1;
    starts[face / 2] = layer_of(face, ghost);
    MPI_Type_create_subarray(3, (int[]){EDGE, EDGE, EDGE}, sizes, starts, MPI_ORDER_C, MPI_INT32_T,
                             &type);
    MPI_Type_commit(&type);
    return type;
}

static int32_t first_value(int rank, int round)
{
    return (round * MAX_RANKS + rank) * CELLS;
}

/* A cell on exactly one face of the cube is a ghost. It holds the neighbour's opposite inner cell.
 */
static int32_t value_after(int cell, int round)
{
    static const int strides[] = {EDGE * EDGE, EDGE, 1};
    int faces = 0, face = 0;
    for (int candidate = 0; candidate < FACES; candidate++) {
        if (cell / strides[candidate / 2] % EDGE == layer_of(candidate, true)) {
            face = candidate;
            faces++;
        }
    }
    if (faces != 1)
        return first_value(test_rank, round) + cell;
    return first_value(neighbour_at(face), round) + cell +
           (layer_of(face ^ 1, false) - layer_of(face, true)) * strides[face / 2];
}

static void post_faces(const test_buffer *cube, bool persistent, MPI_Request *requests)
{
    for (int i = 0; i < 2 * FACES; i++) {
        const int face = i % FACES;
        MPI_Datatype type = new_face(face, i < FACES);
        if (i < FACES)
            (persistent ? MPI_Recv_init : MPI_Irecv)(cube->data, 1, type, neighbour_at(face),
                                                     face ^ 1, WORLD, &requests[i]);
        else
            (persistent ? MPI_Send_init : MPI_Isend)(cube->data, 1, type, neighbour_at(face), face,
                                                     WORLD, &requests[i]);
        MPI_Type_free(&type);
    }
}

static long launches_of_all_ranks(void)
{
    long mine = stand_in_count("emu_kernels_launched"), all[MAX_RANKS], total = 0;
    test_allgather(WORLD, &mine, all, sizeof mine);
    for (int rank = 0; rank < test_size; rank++)
        total += all[rank];
    return total;
}

/* How many messages are ready together depends on timing, so one round with few launches suffices.
 */
static void exchange(mem_kind kind, bool persistent)
{
    test_buffer cube = buffer_new(kind, CELLS * sizeof(int32_t), 0);
    int32_t *expected = test_alloc(cube.size);
    MPI_Request requests[2 * FACES];
    bool batched = !routes_are_checked() || !test_on_stand_in() || kind != MEM_DEVICE;
    if (persistent)
        post_faces(&cube, true, requests);
    for (int round = 0; round < LEAST_ROUNDS || (!batched && round < TRIES); round++) {
        buffer_put_ints(&cube, first_value(test_rank, round), 1);
        const call_counts before = counts_now();
        const long launches = launches_of_all_ranks();
        if (persistent)
            MPI_Startall(2 * FACES, requests);
        else
            post_faces(&cube, false, requests);
        wait_for_all(2 * FACES, requests);
        expect_counted(before, 2 * FACES, 0);
        batched |= launches_of_all_ranks() - launches <= FACES * test_size / 2;
        for (int cell = 0; cell < CELLS; cell++)
            expected[cell] = value_after(cell, round);
        buffer_expect(&cube, expected, "the cube");
    }
    CHECK(batched, "no exchange took as few as one launch for two messages");
    for (int i = 0; persistent && i < 2 * FACES; i++)
        MPI_Request_free(&requests[i]);
    free(expected);
    buffer_free(&cube);
}

static void nonblocking(void)
{
    exchange(MEM_DEVICE, false);
    exchange(MEM_POOL, false);
}

static void persistent(void)
{
    exchange(MEM_DEVICE, true);
    exchange(MEM_POOL, true);
}

/* A query takes a fair part of a small message's time. So a buffer that is in regular use must get
 * only one for each call, be it device or pinned memory. */
static void one_query_for_each_buffer(void)
{
    static const mem_kind kinds[] = {MEM_DEVICE, MEM_PINNED};
    if (!test_on_stand_in()) {
        test_skip("needs the stand-in's counts of calls");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_buffer out = new_message(kinds[i], SMALL, test_rank), in = new_blank(kinds[i], SMALL);
        long fewest = LONG_MAX; /* the progress thread makes queries too, now and then */
        for (int round = 0; round < TRIES; round++) {
            const long before = stand_in_calls("cuPointerGetAttributes");
            MPI_Request requests[] = {irecv_all(&in, previous_rank(), 0, WORLD),
                                      isend_all(&out, next_rank(), 0, WORLD)};
            const long queries = stand_in_calls("cuPointerGetAttributes") - before;
            fewest = queries < fewest ? queries : fewest;
            wait_for_all(2, requests);
            sleep_ms(kinds[i] == MEM_PINNED ? 1 : 0); /* until no device message is watched */
        }
        CHECK(fewest == 2, "%ld queries for two buffers of %s memory", fewest, mem_name(kinds[i]));
        expect_message(&in, previous_rank());
        buffer_free(&out);
        buffer_free(&in);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"nonblocking", nonblocking},
                                      {"persistent", persistent},
                                      {"one-query-for-each-buffer", one_query_for_each_buffer}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
