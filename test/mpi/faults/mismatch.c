/* Calls that differ between ranks: the last rank is the odd one. --forms=A,B picks the forms;
 * across hosts only blocking calls vote. */
#include "faults.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    COUNT = 80000, /* large enough to vote anywhere */
    BYTES = 4 * COUNT,
    CANARY = 77
};

static call_form form;
static MPI_Comm comm;
static test_buffer send, recv;
static int odd;

static call usual(coll which)
{
    call what = sum_of(comm, form, &send, &recv);
    what.coll = which;
    what.count = COUNT;
    return what;
}

static const char *offloaded(void)
{
    return test_placement_of(comm).hosts > 1 ? test_many_gpus_route() : test_one_gpu_route();
}

/* Returns this rank's messages. */
static const char *refused(const call *what, int class)
{
    put_addends(&send, 0);
    buffer_put_ints(&recv, CANARY + test_rank, 0);
    log_begin();
    const int code = call_run(what);
    const char *text = log_end();
    expect_class(code, class);
    meet();
    buffer_expect_ints(&send, test_rank + 1, 1, "the send buffer");
    buffer_expect_ints(&recv, CANARY + test_rank, 0, "the receive buffer");
    run_sum(comm, form, &send, &recv, 5);
    expect_route(offloaded());
    return text;
}

static void collectives_differ(void)
{
    static const char *const names[FORMS][2] = {
        {"Allreduce", "Bcast"}, {"Iallreduce", "Ibcast"}, {"Allreduce_init", "Bcast_init"}};
    const call what = usual(test_rank == odd ? BCAST : ALLREDUCE);
    expect_text(refused(&what, MPI_ERR_OTHER), "rank 0 called MPI_%s, but rank %d called MPI_%s",
                names[form][0], odd, names[form][1]);
}

static void ops_differ(void)
{
    call what = usual(ALLREDUCE);
    what.op = test_rank == odd ? MPI_MAX : MPI_SUM;
    expect_text(refused(&what, MPI_ERR_OP), "rank 0 passed MPI_SUM, but rank %d passed MPI_MAX",
                odd);
}

static void roots_differ(void)
{
    call what = usual(BCAST);
    what.root = test_rank == odd ? odd : 0;
    expect_text(refused(&what, MPI_ERR_ROOT), "rank 0 passed root 0, but rank %d passed root %d",
                odd, odd);
}

static void sizes_differ(void)
{
    call what = usual(REDUCE);
    what.count += test_rank == odd;
    expect_text(refused(&what, MPI_ERR_COUNT),
                "rank 0 passed %d bytes, but rank %d passed %d bytes", BYTES, odd, BYTES + 4);
}

static void types_differ(void)
{
    call what = usual(ALLREDUCE);
    what.type = test_rank == odd ? MPI_FLOAT : MPI_INT32_T;
    expect_text(refused(&what, MPI_ERR_TYPE), "but rank %d reduces", odd);
}

/* Rank `from` sends this many elements to rank `to`; some pairs exchange none. */
static int pair_count(int from, int to)
{
    return (from + 2 * to + 1) % 4 * (COUNT / 4);
}

/* `lists` gets the send counts, the receive counts and the displacements, in one allocation. */
static call uneven_exchange(int **lists)
{
    const size_t n = (size_t)test_size;
    int *counts = *lists = test_alloc(3 * n * sizeof *counts);
    call what = usual(ALLTOALLV);
    what.send_counts = counts;
    what.recv_counts = counts + n;
    what.displs = counts + 2 * n;
    for (int peer = 0; peer < test_size; peer++) {
        counts[peer] = pair_count(test_rank, peer);
        counts[test_size + peer] = pair_count(peer, test_rank);
        counts[2 * test_size + peer] = peer * COUNT;
    }
    return what;
}

static void a_pair_differs(void)
{
    int *lists;
    const call what = uneven_exchange(&lists);
    lists[0] += test_rank == odd;
    expect_text(refused(&what, MPI_ERR_COUNT),
                "rank %d sends %d bytes to rank 0, which expects %d bytes", odd,
                4 * pair_count(odd, 0) + 4, 4 * pair_count(odd, 0));
    free(lists);
}

/* The totals still agree, so only a check of each pair sees it. */
static void two_pairs_cancel(void)
{
    int *lists;
    const call what = uneven_exchange(&lists);
    lists[0] += test_rank == odd;
    lists[test_size + 0] += test_rank == odd;
    expect_text(refused(&what, MPI_ERR_COUNT), "which expects");
    free(lists);
}

static void accepted(const call *what, const char *route)
{
    log_begin();
    const int code = call_run(what);
    const char *text = log_end();
    expect_class(code, MPI_SUCCESS);
    expect_route(route);
    CHECK(*text == '\0' || getenv("GPMPI_LOG"), "a legal call printed: %s", text);
}

static void legal_uneven_pairs(void)
{
    int *lists;
    const call what = uneven_exchange(&lists);
    int32_t *expected = test_alloc(recv.size);
    buffer_put_ints(&send, test_rank + 1, 0);
    buffer_fill(&recv, 0);
    accepted(&what, offloaded());
    for (int peer = 0; peer < test_size; peer++)
        for (int i = 0; i < pair_count(peer, test_rank); i++)
            expected[peer * COUNT + i] = peer + 1;
    buffer_expect(&recv, expected, "the exchange");
    free(expected);
    free(lists);
}

static void legal_other_type_and_count(void)
{
    call what = sum_of(comm, form, &send, &recv);
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_INT32_T, &pair);
    MPI_Type_commit(&pair);
    what.coll = BCAST;
    if (test_rank == odd) {
        what.type = pair;
        what.count /= 2;
    }
    buffer_put_ints(&recv, test_rank == 0 ? 9 : -1, test_rank == 0);
    accepted(&what, offloaded());
    buffer_expect_ints(&recv, 9, 1, "the broadcast");
    MPI_Type_free(&pair);
}

static void legal_other_op_handles(void)
{
    MPI_Op ops[2] = {new_user_sum(), new_user_sum()};
    call what = sum_of(comm, form, &send, &recv);
    what.op = ops[test_rank == odd];
    put_addends(&send, 3);
    accepted(&what, test_host_op_route());
    expect_sum(&recv, 3);
    MPI_Op_free(&ops[0]);
    MPI_Op_free(&ops[1]);
}

static void legal_in_place_at_the_root(void)
{
    call what = sum_of(comm, form, &send, &recv);
    what.coll = REDUCE;
    if (test_rank == 0)
        what.send = MPI_IN_PLACE;
    else
        what.recv = NULL;
    put_addends(test_rank == 0 ? &recv : &send, 4);
    accepted(&what, offloaded());
    if (test_rank == 0)
        expect_sum(&recv, 4);
}

static void (*current)(void);

static void run_current(void)
{
    if (!have_form(form))
        return;
    comm = new_noting_comm();
    run_sum(comm, FORM_BLOCKING, &send, &recv, 1); /* from here on, every call votes */
    current();
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"collectives", collectives_differ},
                                      {"ops", ops_differ},
                                      {"roots", roots_differ},
                                      {"sizes", sizes_differ},
                                      {"types", types_differ},
                                      {"pair", a_pair_differs},
                                      {"two-pairs", two_pairs_cancel},
                                      {"legal-uneven-pairs", legal_uneven_pairs},
                                      {"legal-other-type", legal_other_type_and_count},
                                      {"legal-other-op-handles", legal_other_op_handles},
                                      {"legal-in-place-root", legal_in_place_at_the_root}};
    test_start(argc, argv, 0);
    odd = test_size - 1;
    send = buffer_new(MEM_DEVICE, (size_t)test_size * BYTES, 0);
    recv = buffer_new(MEM_DEVICE, (size_t)test_size * BYTES, 0);
    for (form = 0; form < FORMS; form++) {
        for (size_t i = 0; i < COUNT_OF(cases) && test_lists("forms", form_name(form)); i++) {
            char name[80];
            snprintf(name, sizeof name, "%s/%s", form_name(form), cases[i].name);
            current = cases[i].run;
            test_run(name, run_current);
        }
    }
    buffer_free(&send);
    buffer_free(&recv);
    return test_finish();
}
