/* Seeded random traffic round a ring, on one thread and then on several at once, so that the
 * library passes handles from thread to thread. Options: --seed=N, --rounds=N. */
#include "p2p_ring.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    THREADS = 4,
    MESSAGES = 8,
    MOST = 6000,
    MOST_STRIDE = 3,
    ROOM = MOST * MOST_STRIDE
};

typedef struct traffic {
    MPI_Comm comm;
    uint64_t shared, own; /* random states: the first is alike on all ranks */
    int rounds;
    test_buffer buffers[2 * MESSAGES]; /* the receives', then the sends' */
    int counts[MESSAGES], strides[2 * MESSAGES];
    bool persistent[2 * MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    int32_t values[ROOM];
} traffic;

static int draw(uint64_t *state, int below)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((*state >> 33) % (uint64_t)below);
}

static void spread(traffic *work, int slot, int count, int32_t first)
{
    memset(work->values, BLANK, sizeof work->values);
    for (int i = 0; i < count; i++)
        work->values[i * work->strides[slot]] = first + i;
}

static void post(traffic *work, int slot, int salt)
{
    const int tag = slot % MESSAGES, count = work->counts[tag];
    void *data = work->buffers[slot].data;
    MPI_Request *request = &work->requests[slot];
    MPI_Datatype type = MPI_INT;
    work->strides[slot] = 1 + draw(&work->own, MOST_STRIDE);
    work->persistent[slot] = draw(&work->own, 3) == 0;
    if (work->strides[slot] > 1) {
        MPI_Type_create_resized(MPI_INT, 0, work->strides[slot] * 4, &type);
        MPI_Type_commit(&type);
    }
    spread(work, slot, slot < MESSAGES ? 0 : count, first_of(test_rank, salt + tag));
    buffer_put(&work->buffers[slot], work->values);
    if (slot < MESSAGES)
        (work->persistent[slot] ? MPI_Recv_init
                                : MPI_Irecv)(data, count + 1 + draw(&work->own, MOST - count), type,
                                             MPI_ANY_SOURCE, tag, work->comm, request);
    else if (work->persistent[slot])
        MPI_Send_init(data, count, type, next_rank(), tag, work->comm, request);
    else
        (draw(&work->own, 2) ? MPI_Isend : MPI_Issend)(data, count, type, next_rank(), tag,
                                                       work->comm, request);
    if (work->persistent[slot])
        MPI_Start(request);
    if (mem_is_device(work->buffers[slot].kind) && (slot < MESSAGES || count > 0))
        expect_route(STAGED);
    if (type != MPI_INT)
        MPI_Type_free(&type);
}

/* Returns how many it completed. */
static int complete_some(traffic *work, int *indices, MPI_Status *statuses)
{
    int done = 1;
    switch (draw(&work->own, 4)) {
    case 0:
        MPI_Waitany(2 * MESSAGES, work->requests, indices, statuses);
        break;
    case 1:
        MPI_Testany(2 * MESSAGES, work->requests, indices, &done, statuses);
        break;
    case 2:
        MPI_Waitsome(2 * MESSAGES, work->requests, &done, indices, statuses);
        break;
    default:
        MPI_Testsome(2 * MESSAGES, work->requests, &done, indices, statuses);
    }
    return done;
}

static void check(traffic *work, int slot, const MPI_Status *status, int salt)
{
    if (work->persistent[slot])
        MPI_Request_free(&work->requests[slot]);
    if (slot >= MESSAGES)
        return;
    spread(work, slot, work->counts[slot], first_of(previous_rank(), salt + slot));
    buffer_expect(&work->buffers[slot], work->values, "the message and its gaps");
    expect_status(status, previous_rank(), slot, work->counts[slot]);
}

static void *run_traffic(void *argument)
{
    traffic *work = argument;
    if (!test_plain)
        test_start_gpu();
    for (int round = 0; round < work->rounds; round++) {
        test_context("round %d", round);
        for (int i = 0; i < MESSAGES; i++)
            work->counts[i] = draw(&work->shared, draw(&work->shared, 2) ? 20 : MOST);
        const int first = draw(&work->own, 2 * MESSAGES);
        for (int i = 0; i < 2 * MESSAGES; i++)
            post(work, (first + 5 * i) % (2 * MESSAGES), round);
        for (int left = 2 * MESSAGES; left > 0;) {
            int indices[2 * MESSAGES];
            MPI_Status statuses[2 * MESSAGES];
            const int done = complete_some(work, indices, statuses);
            for (int i = 0; i < done; i++)
                check(work, indices[i], &statuses[i], round);
            left -= done;
        }
    }
    return NULL;
}

static void run_threads(int count, int rounds)
{
    traffic *work = test_alloc((size_t)count * sizeof *work);
    pthread_t threads[THREADS];
    for (int t = 0; t < count; t++) {
        MPI_Comm_dup(WORLD, &work[t].comm);
        work[t].rounds = rounds;
        work[t].shared = test_number("seed", 1) * THREADS + (uint64_t)t;
        work[t].own = work[t].shared * 1000 + (uint64_t)test_rank;
        for (int i = 0; i < 2 * MESSAGES; i++) {
            const mem_kind kind = (mem_kind)draw(&work[t].own, MEM_KINDS);
            work[t].buffers[i] = buffer_new(kind, ROOM * sizeof(int32_t), (size_t)i * 4);
        }
    }
    for (int t = 0; t < count; t++)
        if (pthread_create(&threads[t], NULL, run_traffic, &work[t]) != 0)
            test_abort("no thread");
    for (int t = 0; t < count; t++)
        pthread_join(threads[t], NULL);
    for (int t = 0; t < count; t++) {
        for (int i = 0; i < 2 * MESSAGES; i++)
            buffer_free(&work[t].buffers[i]);
        MPI_Comm_free(&work[t].comm);
    }
    free(work);
}

static void one_thread(void)
{
    run_threads(1, (int)test_number("rounds", 40));
}

static void several_threads(void)
{
    run_threads(THREADS, (int)test_number("rounds", 40) / 2);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"one-thread", one_thread},
                                      {"several-threads", several_threads}};
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_THREADS);
}
