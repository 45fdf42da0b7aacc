/* MPI_THREAD_MULTIPLE: eight threads, each with a communicator of its own. */
#include "support.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum {
    THREADS = 8,
    ROUNDS = 6,
    FRAMES = 128,
    LOOKS = 20000
};

typedef struct worker {
    pthread_t thread;
    int32_t index;
    MPI_Comm comm;
    pending_sum sum;
    void *frames[FRAMES];
    atomic_int depth; /* stored by the worker after `frames`; cleared by the main thread */
} worker;

static worker workers[THREADS];
static _Thread_local worker *self;

static void make_workers(void)
{
    for (int32_t i = 0; i < THREADS; i++) {
        workers[i].index = i;
        workers[i].comm = warm_comm();
        workers[i].sum = sum_new(MEM_DEVICE, 40 * KIB + 4 * (size_t)i);
        for (int32_t use = 0; use < 2; use++) /* so that the buffers are not new */
            test_sum(workers[i].comm, &workers[i].sum.send, &workers[i].sum.recv, use);
    }
}

static void join_workers(void)
{
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
}

static void free_workers(void)
{
    for (int i = 0; i < THREADS; i++) {
        sum_free(&workers[i].sum);
        MPI_Comm_free(&workers[i].comm);
    }
}

static void start(worker *one, void *(*run)(void *))
{
    if (pthread_create(&one->thread, NULL, run, one) != 0)
        test_abort("cannot start a thread");
}

/* The thread has no current context. */
static void *allreduce(void *argument)
{
    worker *one = self = argument;
    MPI_Allreduce(one->sum.send.data, one->sum.recv.data, one->sum.count, MPI_INT32_T, MPI_SUM,
                  one->comm);
    expect_route(test_one_gpu_route());
    return NULL;
}

static void record_stack(int number)
{
    (void)number;
    if (self)
        atomic_store(&self->depth, backtrace(self->frames, FRAMES));
}

static bool has_gpmpi_frame(const worker *one, int depth)
{
    Dl_info place;
    for (int i = 0; i < depth; i++)
        if (dladdr(one->frames[i], &place) && strstr(place.dli_fname, "/libgpmpi.so"))
            return true;
    return false;
}

/* Interrupts the thread until its stack shows that it is in gpmpi. */
static bool is_inside(worker *one)
{
    for (int look = 0; look < LOOKS; look++) {
        pthread_kill(one->thread, SIGUSR2);
        sleep_ms(1);
        const int depth = atomic_exchange(&one->depth, 0);
        if (depth > 0 && has_gpmpi_frame(one, depth))
            return true;
    }
    return false;
}

/* Rank 0 starts each thread when it has seen the one before inside its call, which cannot return
 * yet. The other ranks then serve the calls one at a time, the last first: that would hang if an
 * earlier thread held a lock that a later one needs. */
static void all_inside_at_once(void)
{
    make_workers();
    for (int i = 0; i < THREADS; i++)
        sum_fill(&workers[i].sum, 100 + i);
    beacon inside = beacon_new();
    if (test_rank == 0) {
        backtrace(workers[0].frames, FRAMES); /* loads the unwinder, which a handler may not */
        sigaction(SIGUSR2, &(struct sigaction){.sa_handler = record_stack, .sa_flags = SA_RESTART},
                  NULL);
        for (int i = 0; i < THREADS; i++) {
            start(&workers[i], allreduce);
            CHECK(is_inside(&workers[i]), "thread %d was never seen inside its call", i);
        }
        beacon_raise(&inside);
        join_workers();
    } else {
        beacon_await(&inside, 1, "rank 0's threads");
        for (int i = THREADS - 1; i >= 0; i--)
            allreduce(&workers[i]);
    }
    for (int i = 0; i < THREADS; i++)
        sum_expect(&workers[i].sum);
    beacon_free(&inside);
    free_workers();
}

static void pass_round(worker *one)
{
    const int left = (test_rank + test_size - 1) % test_size, right = (test_rank + 1) % test_size;
    pending_sum *sum = &one->sum;
    MPI_Sendrecv(sum->send.data, sum->count, MPI_INT32_T, right, 0, sum->recv.data, sum->count,
                 MPI_INT32_T, left, 0, one->comm, MPI_STATUS_IGNORE);
    expect_sent(facts_to_next(MEM_DEVICE, MEM_DEVICE, sum->send.size, NEVER));
    buffer_expect_ints(&sum->recv, left + sum->salt, 1, "the message");
}

static void *work(void *argument)
{
    worker *one = argument;
    test_start_gpu();
    for (int32_t round = 0; round < ROUNDS; round++) {
        test_context("thread %d, round %d", one->index, round);
        test_sum(one->comm, &one->sum.send, &one->sum.recv, round + one->index);
        expect_route(test_one_gpu_route());
        sum_start(&one->sum, one->comm, 100 * one->index + round);
        expect_route(test_one_gpu_route());
        sum_finish(&one->sum);
        pass_round(one);
        if (round == one->index % ROUNDS) {
            MPI_Comm old = one->comm;
            MPI_Comm_dup(old, &one->comm);
            MPI_Comm_free(&old);
        }
    }
    return NULL;
}

static void all_at_work(void)
{
    make_workers();
    const uint64_t before = calls_served();
    for (int i = 0; i < THREADS; i++)
        start(&workers[i], work);
    join_workers();
    const int counted = (int)(calls_served() - before);
    CHECK(counted == 3 * THREADS * ROUNDS, "%d calls were counted", counted);
    free_workers();
}

static void *wait_for_sum(void *argument)
{
    MPI_Wait(&((worker *)argument)->sum.request, MPI_STATUS_IGNORE);
    return NULL;
}

/* The calls share one communicator, and each is finished by a thread that did not start it. */
static void other_threads_wait(void)
{
    make_workers();
    for (int32_t i = 0; i < THREADS; i++) {
        sum_start(&workers[i].sum, workers[0].comm, 50 + i);
        expect_route(test_one_gpu_route());
        start(&workers[i], wait_for_sum);
    }
    join_workers();
    for (int i = 0; i < THREADS; i++)
        sum_expect(&workers[i].sum);
    free_workers();
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"all-inside-at-once", all_inside_at_once},
        {"all-at-work", all_at_work},
        {"other-threads-wait", other_threads_wait},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_THREADS);
}
