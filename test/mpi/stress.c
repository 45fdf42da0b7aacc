/* Random calls over several communicators, in phases of host and of device memory, while each rank
 * dawdles at random. Ranks compare routes only at the end, so that nothing holds a quick one back.
 * --seed=N repeats the calls, though not the timing; --steps=N sets how many there are.
 * With --threads, two threads of each rank do all this at once. */
#include "harness/harness.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COMMS 3
#define SLOTS 12 /* calls that a rank may have open */
#define LARGEST (300 * KIB)

typedef enum phase {
    PHASE_HOST,
    PHASE_DEVICE,
    PHASE_ONE_RANK, /* only the last rank holds device memory */
    PHASE_ANY
} phase;

typedef struct traffic {
    MPI_Comm comm;
    int rank, size;
    phase phase;
    uint32_t left; /* calls of the phase */
} traffic;

static const mem_kind kinds[] = {MEM_HOST, MEM_DEVICE, MEM_POOL};

typedef struct slot {
    test_buffer buffers[COUNT_OF(kinds)], *used;
    MPI_Request request;
    int32_t first, step; /* of the result */
    size_t call;
} slot;

/* What one rank saw of one call. */
typedef struct record {
    uint8_t comm;
    bool device, host_route, offloaded, cold;
} record;

static _Thread_local uint64_t common, own; /* random states: the same on all ranks, and not */
static _Thread_local MPI_Comm parent;

static uint32_t draw(uint64_t *state, uint32_t below)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 33) % below;
}

static void dawdle(void)
{
    const uint32_t luck = draw(&own, 256);
    if (luck < 16)
        usleep(luck == 0 ? 10000 : draw(&own, 300));
}

/* The last has no shared memory until its first synchronising call. */
static void open_comm(traffic *on, uint32_t index)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (index == 0)
        MPI_Comm_dup(parent, &on->comm);
    else if (index == 1)
        MPI_Comm_split(parent, 0, -test_rank, &on->comm);
    else
        MPI_Comm_idup(parent, &on->comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_rank(on->comm, &on->rank);
    MPI_Comm_size(on->comm, &on->size);
}

static void finish(slot *place)
{
    if (!place->used)
        return;
    test_context("call %zu", place->call);
    MPI_Wait(&place->request, MPI_STATUS_IGNORE);
    buffer_expect_ints(place->used, place->first, place->step, "the result");
    place->used = NULL;
}

static size_t draw_kind(traffic *on)
{
    if (on->left-- == 0) {
        on->phase = on->phase == PHASE_HOST ? (phase)(1 + draw(&common, 3)) : PHASE_HOST;
        on->left = draw(&common, on->phase == PHASE_HOST ? 80 : 30);
    }
    if (on->phase == PHASE_ANY)
        return draw(&own, COUNT_OF(kinds));
    return on->phase == PHASE_DEVICE || (on->phase == PHASE_ONE_RANK && on->rank == on->size - 1);
}

static void fill(slot *place, size_t kind)
{
    const uint32_t luck = draw(&common, 64);
    const size_t bytes = luck == 0 ? LARGEST : (luck < 8 ? 40 * KIB : (size_t)4 * luck);
    place->used = &place->buffers[kind];
    if (draw(&own, 32) == 0) { /* the same address, with a new allocation behind it */
        buffer_free(place->used);
        *place->used = buffer_new(kinds[kind], LARGEST, 0);
    }
    if (!buffer_reshape(place->used, bytes, 0))
        test_abort("a buffer cannot hold %zu bytes", bytes);
}

/* A cold broadcast does not hold its root, and so lets it run ahead. */
static void issue(slot *place, const traffic *on)
{
    const bool blocking = draw(&common, 3) != 0, sum = draw(&common, 3) == 0;
    const int root = (int)(place->call / 64) % on->size, ranks = on->size;
    const int count = (int)(place->used->size / sizeof(int32_t)), salt = (int)place->call;
    void *data = place->used->data;
    buffer_put_ints(place->used, salt + on->rank, 1);
    place->first = sum ? ranks * salt + ranks * (ranks - 1) / 2 : salt + root;
    place->step = sum ? ranks : 1;
    place->request = MPI_REQUEST_NULL;
    dawdle();
    if (sum && blocking)
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT32_T, MPI_SUM, on->comm);
    else if (sum)
        MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_INT32_T, MPI_SUM, on->comm, &place->request);
    else if (blocking)
        MPI_Bcast(data, count, MPI_INT32_T, root, on->comm);
    else
        MPI_Ibcast(data, count, MPI_INT32_T, root, on->comm, &place->request);
}

static record take_step(traffic *comms, slot *slots, size_t call)
{
    const uint32_t index = draw(&common, COMMS);
    slot *place = &slots[draw(&own, SLOTS)];
    int done = 0;
    if (draw(&common, 400) == 0) { /* with calls still open on it */
        MPI_Comm_free(&comms[index].comm);
        open_comm(&comms[index], index);
    }
    finish(place);
    MPI_Test(&slots[draw(&own, SLOTS)].request, &done, MPI_STATUS_IGNORE);
    place->call = call;
    fill(place, draw_kind(&comms[index]));
    issue(place, &comms[index]);
    const char *route = test_route();
    return (record){(uint8_t)index, mem_is_device(place->used->kind), route_is(route, "host"),
                    route_is(route, "direct|nccl"), route_is(route, "staged/cold")};
}

static void compare_routes(const record *mine, size_t steps)
{
    record *all = test_alloc((size_t)test_size * steps * sizeof *all);
    bool was_cold[COMMS] = {false};
    size_t warmings = 0;
    test_allgather(parent, mine, all, steps * sizeof *mine);
    for (size_t call = 0; call < steps && !test_failed(); call++) {
        bool *cold = &was_cold[mine[call].comm];
        test_context("call %zu", call);
        CHECK(!mine[call].device || !mine[call].host_route, "device memory went to the library");
        for (int rank = 0; rank < test_size; rank++) {
            const record *theirs = &all[(size_t)rank * steps + call];
            CHECK(theirs->offloaded == mine[call].offloaded, "rank %d took another route", rank);
            *cold |= theirs->cold;
        }
        warmings += *cold && mine[call].offloaded;
        *cold &= !mine[call].offloaded;
    }
    test_context("%zu calls", steps);
    CHECK(!test_backend_is("auto") || warmings >= steps / 500, "only %zu warmings", warmings);
    free(all);
}

static void make_calls(MPI_Comm comm, uint64_t seed)
{
    const size_t steps = test_number("steps", 2000);
    record *records = test_alloc(steps * sizeof *records);
    traffic comms[COMMS] = {0};
    slot slots[SLOTS] = {0};
    parent = comm;
    common = seed;
    own = common * 1000 + 1 + (uint64_t)test_rank;
    for (uint32_t i = 0; i < COMMS; i++)
        open_comm(&comms[i], i);
    for (slot *place = slots; place < slots + SLOTS; place++) {
        place->request = MPI_REQUEST_NULL;
        for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
            place->buffers[kind] = buffer_new(kinds[kind], LARGEST, 0);
    }
    for (size_t call = 0; call < steps; call++)
        records[call] = take_step(comms, slots, call);
    for (slot *place = slots; place < slots + SLOTS; place++) {
        finish(place);
        for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
            buffer_free(&place->buffers[kind]);
    }
    for (uint32_t i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i].comm);
    compare_routes(records, steps);
    free(records);
}

static void *second_thread(void *comm)
{
    test_start_gpu();
    make_calls(*(MPI_Comm *)comm, ~test_number("seed", 1));
    return NULL;
}

static void mixed_calls(void)
{
    const bool threads = test_option("threads", NULL) != NULL;
    pthread_t thread = 0;
    MPI_Comm other;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    if (threads && pthread_create(&thread, NULL, second_thread, &other) != 0)
        test_abort("cannot start a thread");
    make_calls(MPI_COMM_WORLD, test_number("seed", 1));
    if (threads)
        pthread_join(thread, NULL);
    MPI_Comm_free(&other);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"mixed-calls", mixed_calls}};
    unsigned flags = 0;
    for (int i = 1; i < argc; i++)
        flags |= strcmp(argv[i], "--threads") == 0 ? TEST_THREADS : 0U;
    return test_main(argc, argv, cases, COUNT_OF(cases), flags);
}
