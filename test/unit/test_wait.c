/* When a wait gives up its CPU. */
#include <sched.h>

#include "runtime/wait.h"
#include "util_support.h"

enum {
    POLLS = 8 /* too few for a wait to read the clock */
};

static int bound_cpus, yields;

/* These two take the place of the C library's. */
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    (void)pid;
    CPU_ZERO_S(size, set);
    for (int cpu = 0; cpu < bound_cpus; cpu++)
        CPU_SET_S(cpu, size, set);
    return 0;
}

int sched_yield(void)
{
    yields++;
    return 0;
}

static int yields_of_a_short_wait(void)
{
    gpmpi_wait wait = {0};
    yields = 0;
    for (int poll = 0; poll < POLLS; poll++)
        gpmpi_wait_pause(&wait);
    return yields;
}

START_TEST(it_yields_while_another_thread_needs_its_only_cpu)
{
    bound_cpus = 1;
    ck_assert_int_eq(yields_of_a_short_wait(), 0);
    ck_assert(gpmpi_wait_share_cpu());
    ck_assert(gpmpi_wait_share_cpu());
    gpmpi_wait_unshare_cpu();
    ck_assert_int_eq(yields_of_a_short_wait(), POLLS);
    gpmpi_wait_unshare_cpu();
    ck_assert_int_eq(yields_of_a_short_wait(), 0);
}
END_TEST

START_TEST(it_spins_if_there_is_another_cpu)
{
    bound_cpus = 2;
    ck_assert(!gpmpi_wait_share_cpu());
    ck_assert_int_eq(yields_of_a_short_wait(), 0);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("wait");
    tcase_add_test(tests, it_yields_while_another_thread_needs_its_only_cpu);
    tcase_add_test(tests, it_spins_if_there_is_another_cpu);
    return run_case("wait", tests);
}
