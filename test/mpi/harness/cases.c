/* Runs named cases on all ranks, and prints the lines that test/run counts. */
#include "harness.h"

#include <errno.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    HARNESS_TAG = 32001,
    PRINTED_FAILURES = 8,
    MESSAGE_BYTES = 1024
};

typedef struct outcome {
    int failures;
    char skipped[120];
} outcome;

int test_rank, test_size;
bool test_plain;

static char **arguments = (char *[]){NULL}; /* none in a program that starts MPI by itself */
static MPI_Comm own_world;
static const char *current = "start-up";
static _Thread_local char context[MESSAGE_BYTES];
static atomic_int failures;
static _Atomic(const char *) skip_reason;
static int passed, failed, skipped;
static struct sigaction earlier_action[NSIG];

const char *test_option(const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (char **word = arguments; *word; word++) {
        if (strncmp(*word, "--", 2) != 0 || strncmp(*word + 2, name, length) != 0)
            continue;
        const char *rest = *word + 2 + length;
        if (*rest == '=' || *rest == '\0')
            return *rest ? rest + 1 : rest;
    }
    return fallback;
}

uint64_t test_number(const char *name, uint64_t fallback)
{
    const char *text = test_option(name, NULL);
    if (!text)
        return fallback;
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 0);
    if (errno || end == text || *end)
        test_abort("--%s takes a number, not '%s'", name, text);
    return value;
}

bool test_lists(const char *name, const char *word)
{
    for (const char *item = test_option(name, word); *item; item += *item == ',') {
        size_t length = strcspn(item, ",");
        if (length == strlen(word) && strncmp(item, word, length) == 0)
            return true;
        item += length;
    }
    return false;
}

static bool is_selected(const char *name)
{
    bool any_pattern = false;
    for (char **word = arguments; *word; word++) {
        if (strncmp(*word, "--", 2) == 0)
            continue;
        any_pattern = true;
        if (fnmatch(*word, name, 0) == 0)
            return true;
    }
    return !any_pattern;
}

/* One write, so that the lines of several ranks do not mix. */
static void print_problem(const char *message)
{
    char line[3 * MESSAGE_BYTES];
    int length = snprintf(line, sizeof line, "  rank %d, %s: %s%s%s\n", test_rank, current, message,
                          *context ? "\n    in " : "", context);
    if (write(STDOUT_FILENO, line, (size_t)length) < 0)
        _exit(EXIT_FAILURE);
}

void test_fail(const char *format, ...)
{
    if (atomic_fetch_add(&failures, 1) >= PRINTED_FAILURES)
        return;
    char message[MESSAGE_BYTES];
    va_list list;
    va_start(list, format);
    vsnprintf(message, sizeof message, format, list);
    va_end(list);
    print_problem(message);
}

bool test_check(bool ok, const char *file, int line, const char *format, ...)
{
    if (ok)
        return true;
    char message[MESSAGE_BYTES];
    va_list list;
    va_start(list, format);
    vsnprintf(message, sizeof message, format, list);
    va_end(list);
    const char *slash = strrchr(file, '/');
    test_fail("%s:%d: %s", slash ? slash + 1 : file, line, message);
    return false;
}

void test_context(const char *format, ...)
{
    va_list list;
    va_start(list, format);
    vsnprintf(context, sizeof context, format, list);
    va_end(list);
}

void test_print_context(void)
{
    print_problem("is here");
}

void test_abort(const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list list;
    va_start(list, format);
    vsnprintf(message, sizeof message, format, list);
    va_end(list);
    print_problem(message);
    _exit(EXIT_FAILURE); /* the launcher ends the other ranks */
}

void test_skip(const char *reason)
{
    skip_reason = reason;
}

bool test_failed(void)
{
    return failures > 0;
}

void *test_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        test_abort("no host memory for %zu bytes", bytes);
    return memory;
}

void test_allgather(MPI_Comm comm, const void *mine, void *all, size_t bytes)
{
    int rank, size, count = (int)bytes;
    if (comm == MPI_COMM_WORLD)
        comm = own_world; /* out of reach of a test's wildcard receives */
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    if (rank != 0) {
        MPI_Send(mine, count, MPI_BYTE, 0, HARNESS_TAG, comm);
        MPI_Recv(all, count * size, MPI_BYTE, 0, HARNESS_TAG, comm, MPI_STATUS_IGNORE);
        return;
    }
    memcpy(all, mine, bytes);
    for (int peer = 1; peer < size; peer++)
        MPI_Recv((char *)all + (size_t)peer * bytes, count, MPI_BYTE, peer, HARNESS_TAG, comm,
                 MPI_STATUS_IGNORE);
    for (int peer = 1; peer < size; peer++)
        MPI_Send(all, count * size, MPI_BYTE, peer, HARNESS_TAG, comm);
}

bool test_all(bool mine)
{
    bool *all = test_alloc((size_t)test_size * sizeof *all);
    test_allgather(MPI_COMM_WORLD, &mine, all, sizeof mine);
    for (int rank = 0; rank < test_size; rank++)
        mine &= all[rank];
    free(all);
    return mine;
}

/* Names the case that crashed or hung, then lets the signal do what it would have done. */
static void on_fatal_signal(int number)
{
    print_problem(number == SIGTERM ? "was stopped here" : "crashed");
    sigaction(number, &earlier_action[number], NULL);
    if (number == SIGTERM || number == SIGABRT)
        raise(number); /* a fault comes again by itself, with its address */
}

static void watch_signals(void)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGTERM};
    struct sigaction action = {.sa_handler = on_fatal_signal};
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        sigaction(fatal[i], &action, &earlier_action[fatal[i]]);
}

void test_start(int argc, char **argv, unsigned flags)
{
    arguments = argv + 1;
    test_plain = test_option("plain", NULL) != NULL;
    if (flags & TEST_THREADS) {
        int provided;
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
        if (provided != MPI_THREAD_MULTIPLE)
            test_abort("MPI_THREAD_MULTIPLE was refused");
    } else {
        MPI_Init(&argc, &argv);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &test_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &test_size);
    MPI_Comm_dup(MPI_COMM_WORLD, &own_world);
    watch_signals();
    if (!(flags & TEST_LATE_GPU))
        test_start_gpu();
    test_learn_library();
    test_learn_placement();
}

static outcome merge_outcomes(void)
{
    outcome mine = {.failures = atomic_exchange(&failures, 0)}, merged = {0};
    const char *reason = atomic_exchange(&skip_reason, NULL);
    snprintf(mine.skipped, sizeof mine.skipped, "%s", reason ? reason : "");
    outcome *all = test_alloc((size_t)test_size * sizeof *all);
    test_allgather(MPI_COMM_WORLD, &mine, all, sizeof mine);
    for (int rank = 0; rank < test_size; rank++) {
        merged.failures += all[rank].failures;
        if (*all[rank].skipped)
            memcpy(merged.skipped, all[rank].skipped, sizeof merged.skipped);
    }
    free(all);
    return merged;
}

void test_run(const char *name, void (*run)(void))
{
    if (!is_selected(name))
        return;
    current = name;
    double start = MPI_Wtime();
    run();
    outcome result = merge_outcomes();
    current = "between cases";
    *context = '\0';

    bool skip = !result.failures && *result.skipped;
    *(result.failures ? &failed : skip ? &skipped : &passed) += 1;
    if (test_rank != 0)
        return;
    if (skip)
        printf("SKIP %s: %s\n", name, result.skipped);
    else
        printf("%s %s (%.2f s)\n", result.failures ? "FAIL" : "PASS", name, MPI_Wtime() - start);
    fflush(stdout);
}

int test_finish(void)
{
    test_check_racing_share();
    failed += merge_outcomes().failures > 0; /* checks made after the last case */
    current = "MPI_Finalize";
    MPI_Comm_free(&own_world);
    MPI_Finalize();
    if (test_rank != 0)
        return EXIT_SUCCESS; /* or the launcher might end rank 0 before its summary */
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    fflush(stdout);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int test_main(int argc, char **argv, const test_case *cases, size_t count, unsigned flags)
{
    test_start(argc, argv, flags);
    for (size_t i = 0; i < count; i++)
        test_run(cases[i].name, cases[i].run);
    return test_finish();
}
