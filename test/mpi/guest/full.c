/* MPI calls on a GPU that has no memory left. */
#include "guest.h"

/* Results are read only once there is room again, since the harness needs some for that. */
static void call_all_when_full(const workload *work, const char *route)
{
    workload_reset(work);
    fill_gpu();
    for (sort which = 0; which < SORTS; which++) {
        workload_call(work, which);
        if (which == BLOCKING_SUM)
            CHECK(route_is(test_route(), route), "the route is %s", test_route());
    }
    empty_gpu();
    workload_expect(work);
}

/* What a real driver can still do on a full GPU depends on its reserves. */
static const char *route_when_full(const char *on_stand_in)
{
    return test_on_stand_in() ? on_stand_in
                              : "staged/no-resources|staged/map-failed|direct/shared-gpu";
}

static void from_the_first_call(void)
{
    start_afresh();
    workload work = workload_new(MEM_DEVICE), pool = workload_new(MEM_POOL);
    call_all_when_full(&work, route_when_full("staged/no-resources"));
    call_all_when_full(&pool, route_when_full("staged/no-resources"));
    workload_await_route(&work, "direct/shared-gpu");
    workload_reset(&work);
    workload_call_all(&work);
    workload_expect(&work);
    workload_free(&work);
    workload_free(&pool);
}

static void after_one_call(void)
{
    start_afresh();
    workload work = workload_new(MEM_DEVICE);
    workload_await_route(&work, "direct/shared-gpu");
    call_all_when_full(&work, route_when_full("staged/map-failed"));
    workload_free(&work);
}

/* A window has no other route, so it is refused until there is room. */
static void window(void)
{
    if (!test_on_stand_in()) {
        test_skip("a real driver may have reserves for a mapping");
        return;
    }
    start_afresh();
    test_buffer memory = buffer_new(MEM_DEVICE, LARGE, 0);
    MPI_Comm comm = new_noting_comm();
    MPI_Win win;
    fill_gpu();
    log_begin();
    expect_class(MPI_Win_create(memory.data, LARGE, 1, MPI_INFO_NULL, comm, &win), MPI_ERR_BUFFER);
    expect_text(log_end(), "on GPUs that are not full");
    empty_gpu();
    expect_class(MPI_Win_create(memory.data, LARGE, 1, MPI_INFO_NULL, comm, &win), MPI_SUCCESS);
    MPI_Win_free(&win);
    MPI_Comm_free(&comm);
    buffer_free(&memory);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"from-the-first-call", from_the_first_call},
                                      {"after-one-call", after_one_call},
                                      {"window", window}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
