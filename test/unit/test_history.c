/* Which posts are predicted to be followed at once, and so are deferred. */
#include <sys/syscall.h>
#include <unistd.h>

#include "p2p/history.h"
#include "select/thresholds.h"
#include "util/clock.h"
#include "util_support.h"

#define AT_ONCE 0
#define A_LITTLE_LATE (GPMPI_INTERRUPT_NS / 2)
#define LATE (10 * GPMPI_INTERRUPT_NS)

static bool clock_is_set;
static uint64_t clock_ns;
static char *buffer;

/* This takes the place of the C library's. check itself needs the real time. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those are reserved */
int clock_gettime(clockid_t id, struct timespec *now)
{
    if (!clock_is_set)
        return (int)syscall(SYS_clock_gettime, id, now);
    *now = (struct timespec){(time_t)(clock_ns / GPMPI_SECOND), (long)(clock_ns % GPMPI_SECOND)};
    return 0;
}

/* Makes a post, lets `gap_ns` pass, and returns whether it was deferred. */
static bool post(gpmpi_kind kind, uint64_t gap_ns)
{
    const gpmpi_p2p_call call = {.kind = kind, .send.buffer = buffer, .recv.buffer = buffer};
    clock_is_set = true;
    const bool is_deferred = gpmpi_history_begin_post(&call).is_followed;
    gpmpi_history_end_post(is_deferred);
    clock_is_set = false;
    clock_ns += gap_ns;
    return is_deferred;
}

/* A step of a program: a receive, a send `gap_ns` later, and computation. Returns whether the
 * receive was deferred. */
static bool step(uint64_t gap_ns)
{
    const bool is_deferred = post(GPMPI_RECV, gap_ns);
    ck_assert(!post(GPMPI_SEND, LATE));
    return is_deferred;
}

/* How many steps pass before the receive is deferred. */
static int steps_to_learn(void)
{
    int steps = 0;
    while (steps <= GPMPI_FOLLOWED_POSTS_MOST && !step(AT_ONCE))
        steps++;
    return steps;
}

static void take_a_new_buffer(void)
{
    static char buffers[16];
    buffer = buffer ? buffer + 1 : buffers;
}

START_TEST(each_wrong_prediction_doubles_the_steps_to_learn)
{
    for (int needed = GPMPI_FOLLOWED_POSTS; needed <= GPMPI_FOLLOWED_POSTS_MOST; needed *= 2) {
        ck_assert_int_eq(steps_to_learn(), needed);
        ck_assert(step(LATE));
    }
}
END_TEST

START_TEST(one_short_gap_changes_nothing)
{
    steps_to_learn();
    for (int interrupts = 0; interrupts < 100; interrupts++) {
        ck_assert(step(A_LITTLE_LATE));
        ck_assert(step(AT_ONCE));
    }
}
END_TEST

START_TEST(short_gaps_in_a_row_end_the_deferring)
{
    steps_to_learn();
    ck_assert(step(A_LITTLE_LATE));
    ck_assert(step(A_LITTLE_LATE));
    for (int steps = 0; steps < 100; steps++)
        ck_assert(!step(A_LITTLE_LATE));
    ck_assert_int_eq(steps_to_learn(), GPMPI_FOLLOWED_POSTS);
}
END_TEST

START_TEST(rare_long_gaps_do_not_add_up)
{
    for (int preemptions = 0; preemptions < 20; preemptions++) {
        ck_assert_int_le(steps_to_learn(), 2 * GPMPI_FOLLOWED_POSTS);
        for (int steps = 0; steps < GPMPI_FOLLOWED_POSTS_MOST; steps++)
            ck_assert(step(AT_ONCE));
        ck_assert(step(LATE));
    }
}
END_TEST

/* Such a program would otherwise have a message held up in every period. */
START_TEST(a_series_that_often_ends_early_is_no_longer_deferred)
{
    int wrong = 0;
    for (int periods = 0; periods < 20; periods++) {
        for (int steps = 0; steps < 1000; steps++)
            step(AT_ONCE);
        wrong += step(LATE);
    }
    ck_assert_int_eq(wrong, 8); /* the doublings from 4 to 1,024 */
}
END_TEST

/* Among so many posts, some have hashes that pick the same place in the table. */
START_TEST(all_posts_of_a_long_series_are_learnt)
{
    static char buffers[300];
    char *own = buffer;
    for (int steps = 0; steps <= GPMPI_FOLLOWED_POSTS; steps++)
        for (buffer = buffers; buffer < buffers + sizeof buffers; buffer++)
            ck_assert(post(GPMPI_RECV, AT_ONCE) == (steps == GPMPI_FOLLOWED_POSTS));
    buffer = own;
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("history");
    tcase_add_checked_fixture(tests, take_a_new_buffer, NULL);
    tcase_add_test(tests, each_wrong_prediction_doubles_the_steps_to_learn);
    tcase_add_test(tests, one_short_gap_changes_nothing);
    tcase_add_test(tests, short_gaps_in_a_row_end_the_deferring);
    tcase_add_test(tests, rare_long_gaps_do_not_add_up);
    tcase_add_test(tests, a_series_that_often_ends_early_is_no_longer_deferred);
    tcase_add_test(tests, all_posts_of_a_long_series_are_learnt);
    return run_case("history", tests);
}
