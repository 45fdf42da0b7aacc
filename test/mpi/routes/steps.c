/* Makes the calls that the job lists, and checks the values, the route and the counts of each.
 *
 *   steps --steps='STEP...' [--repeat=N] [--memory=KIND]
 *
 * CALL:KIB=ROUTE  a call on buffers of that many KiB, such as ibcast:4=native/mpi-is-cuda-aware.
 *                 It is allreduce, bcast or alltoallv, as such, with i before, or with _init after
 * dup[=BACKEND]   go on with a new duplicate of the world, with that info key gpmpi_backend
 * permuted        go on with a new communicator of all ranks, each time in another order */
#include "../faults/faults.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const backends[] = {"host", "direct", "nccl", "staged", "native"};

static MPI_Comm comm;
static int32_t salt;

static void go_on_with(MPI_Comm next)
{
    if (comm != MPI_COMM_WORLD)
        MPI_Comm_free(&comm);
    comm = next;
}

static MPI_Comm new_duplicate(const char *backend)
{
    MPI_Comm next;
    MPI_Info info;
    MPI_Info_create(&info);
    if (backend)
        MPI_Info_set(info, "gpmpi_backend", backend);
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &next);
    MPI_Info_free(&info);
    return next;
}

static MPI_Comm new_permutation(void)
{
    static int turn;
    MPI_Comm next;
    const int rotated = (test_rank + ++turn / 2) % test_size;
    MPI_Comm_split(MPI_COMM_WORLD, 0, turn % 2 ? -rotated : rotated, &next);
    return next;
}

static call parse_call(const char *name)
{
    static const char *const names[] = {
        [ALLREDUCE] = "allreduce", [BCAST] = "bcast", [ALLTOALLV] = "alltoallv"};
    call what = {.comm = comm, .type = MPI_INT32_T, .op = MPI_SUM};
    what.form = *name == 'i'        ? FORM_NONBLOCKING
                : strchr(name, '_') ? FORM_PERSISTENT
                                    : FORM_BLOCKING;
    name += *name == 'i';
    for (what.coll = 0; what.coll < COUNT_OF(names); what.coll++)
        if (names[what.coll] && strncmp(name, names[what.coll], strlen(names[what.coll])) == 0)
            return what;
    test_abort("--steps has no call %s", name);
}

/* Element i of rank r's input is salt + r + i. */
static int32_t result_at(const call *what, int rank, int i)
{
    const int block = what->count / test_size;
    if (what->coll == BCAST)
        return salt + i % INT_PERIOD;
    if (what->coll == ALLTOALLV)
        return i / block < test_size ? salt + i / block + (rank * block + i % block) % INT_PERIOD
                                     : salt + rank + i % INT_PERIOD;
    return test_size * (salt + i % INT_PERIOD) + test_size * (test_size - 1) / 2;
}

static void run_and_compare(call what, size_t bytes)
{
    const mem_kind kind = mem_named(test_option("memory", "device"));
    test_buffer send = buffer_new(kind, bytes, 0), recv = buffer_new(kind, bytes, 0);
    int rank, *lists = test_alloc(2 * (size_t)test_size * sizeof *lists);
    int32_t *expected = test_alloc(bytes);
    MPI_Comm_rank(comm, &rank);
    what.send = send.data;
    what.recv = recv.data;
    what.count = (int)(bytes / sizeof *expected);
    what.send_counts = what.recv_counts = lists;
    what.displs = lists + test_size;
    for (int peer = 0; peer < test_size; peer++) {
        lists[peer] = what.count / test_size;
        lists[test_size + peer] = peer * lists[peer];
    }
    salt++;
    buffer_put_ints(&send, salt + rank, 1);
    buffer_put_ints(&recv, salt + rank, 1);
    for (int i = 0; i < what.count; i++)
        expected[i] = result_at(&what, rank, i);
    CHECK(call_run(&what) == MPI_SUCCESS, "the call failed");
    buffer_expect(&recv, expected, "the result");
    free(expected);
    free(lists);
    buffer_free(&send);
    buffer_free(&recv);
}

/* The calls of a trial must not be counted. */
static void make_call(char *step, const char *route)
{
    const char *size = strchr(step, ':');
    const call what = parse_call(step);
    uint64_t before[COUNT_OF(backends)];
    if (!size || !route)
        test_abort("--steps takes CALL:KIB=ROUTE, not %s", step);
    if (what.form == FORM_PERSISTENT && MPI_VERSION < 4)
        return;
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        before[i] = test_call_count((gpmpi_backend)i);
    run_and_compare(what, strtoul(size + 1, NULL, 10) * KIB);
    expect_route(route);
    const uint64_t counted = what.form == FORM_PERSISTENT ? 2 : 1; /* its creation counts too */
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const uint64_t calls = test_call_count((gpmpi_backend)i) - before[i];
        CHECK(calls == (route_is(route, backends[i]) ? counted : 0), "%d calls were counted for %s",
              (int)calls, backends[i]);
    }
    meet(); /* a nonblocking call's route rests on what the last call has left on all ranks */
}

static void take_step(char *step)
{
    char *value = strchr(step, '=');
    if (value)
        *value++ = '\0';
    if (strcmp(step, "dup") == 0)
        go_on_with(new_duplicate(value));
    else if (strcmp(step, "permuted") == 0)
        go_on_with(new_permutation());
    else
        make_call(step, value);
}

static void steps(void)
{
    comm = MPI_COMM_WORLD;
    CHECK(*test_option("steps", ""), "there is no --steps");
    for (uint64_t round = 0; round < test_number("repeat", 1); round++) {
        char list[2000], *rest = NULL;
        int number = 0;
        snprintf(list, sizeof list, "%s", test_option("steps", ""));
        for (char *step = strtok_r(list, " ", &rest); step; step = strtok_r(NULL, " ", &rest)) {
            test_context("step %d of round %d, %s", ++number, (int)round, step);
            take_step(step);
        }
    }
    go_on_with(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"steps", steps}, 1, 0);
}
