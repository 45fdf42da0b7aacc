/* The property test of matching: drawn programs, with every byte, status and route checked.
 *   --seed=N --draws=N  the first seed, and how many follow it
 *   --threads=N         that many threads draw at once, each on its own communicators
 *   --show              prints each program before it runs */
#include "program.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_THREADS = 8,
    ATTACHED_BYTES = 128 << 20 /* for buffered sends; only the pages in use are touched */
};

static runner *first_runner;
static uint64_t first_seed, draws;

/* `replay` is the seed from which the case reaches this program again. */
static bool run_draw(runner *r, uint64_t seed, draw_limits limits, bool cold, uint64_t replay)
{
    program *p = test_alloc(sizeof *p);
    char label[64];
    snprintf(label, sizeof label, "--seed=%" PRIu64 " --draws=1", replay);
    program_draw(p, rng_mix(seed, cold), limits);
    if (test_rank == 0 && test_option("show", NULL)) {
        puts(label);
        print_steps(p);
    }
    const bool right = runner_run(r, p, cold, label);
    free(p);
    return right;
}

/* The ranks start CUDA one by one, each in the middle of a program. Two programs follow in which
 * pairs of ranks may still be switching to direct messages. */
static void while_cuda_starts(void)
{
    bool right = true;
    for (int turn = 0; right && turn < test_size + 2; turn++) {
        const draw_limits limits = {turn < test_size ? turn : NONE, .early_receives = true};
        learn_places();
        right =
            run_draw(first_runner, rng_mix(first_seed, (uint64_t)turn), limits, true, first_seed);
    }
}

static void draw_many(runner *r, uint64_t from, bool early_receives)
{
    for (uint64_t seed = from; seed < from + draws; seed++) {
        if (!run_draw(r, seed, (draw_limits){NONE, early_receives}, false, seed))
            return;
    }
}

static void matching(void)
{
    draw_many(first_runner, first_seed, true);
}

typedef struct worker {
    pthread_t thread;
    runner *runner;
    uint64_t seed;
} worker;

static void *work(void *argument)
{
    const worker *w = argument;
    test_start_gpu();
    draw_many(w->runner, w->seed, false);
    runner_free(w->runner);
    return NULL;
}

static void matching_in_threads(void)
{
    const uint64_t count = test_number("threads", 0);
    worker workers[MAX_THREADS];
    if (count > MAX_THREADS)
        test_abort("--threads takes at most %d", MAX_THREADS);
    for (uint64_t i = 0; i < count; i++)
        workers[i] = (worker){.runner = runner_new(false, false), .seed = first_seed + i * draws};
    for (uint64_t i = 0; i < count; i++) {
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            test_abort("cannot start a thread");
    }
    for (uint64_t i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

int main(int argc, char **argv)
{
    bool threaded = false;
    for (int i = 1; i < argc; i++)
        threaded |= strncmp(argv[i], "--threads=", strlen("--threads=")) == 0;
    test_start(argc, argv, TEST_LATE_GPU | (threaded ? TEST_THREADS : 0));
    first_seed = test_number("seed", 1);
    draws = test_number("draws", 200);
    void *attached = test_alloc(ATTACHED_BYTES);
    int attached_bytes = ATTACHED_BYTES;
    MPI_Buffer_attach(attached, attached_bytes);
    /* New communicators inherit this. MPICH 4.0 raises some errors of requests on the world. */
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    first_runner = runner_new(true, true);

    test_run("while-cuda-starts", while_cuda_starts);
    test_start_gpu();
    switch_all_pairs();
    if (threaded)
        test_run("matching-in-threads", matching_in_threads);
    else
        test_run("matching", matching);

    runner_free(first_runner);
    MPI_Buffer_detach(&attached, &attached_bytes);
    free(attached);
    return test_finish();
}
