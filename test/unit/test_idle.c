/* The test for an idle context, on a driver whose answers come late. */
#include <unistd.h>

#include "cuda/idle.h"
#include "util_support.h"

enum {
    LATE_US = 30000 /* longer than any test polls */
};

static int queries, busy_queries;

static CUresult query_late(CUevent event)
{
    (void)event;
    if (queries++ >= busy_queries)
        return CUDA_SUCCESS;
    usleep(LATE_US);
    return CUDA_ERROR_NOT_READY;
}

static CUresult create(CUevent *event, unsigned flags)
{
    (void)flags;
    *event = (CUevent)&queries;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUevent event)
{
    (void)event;
    return CUDA_SUCCESS;
}

static CUresult record(CUcontext context, CUevent event)
{
    (void)context;
    (void)event;
    return CUDA_SUCCESS;
}

static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *capture)
{
    (void)stream;
    *capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static gpmpi_status test_context_that_is_busy_for(int count)
{
    gpmpi_idle_probe probe = {0};
    busy_queries = count;
    gpmpi_cu = (gpmpi_driver){.cuEventQuery = query_late,
                              .cuEventCreate = create,
                              .cuEventDestroy = destroy,
                              .cuCtxRecordEvent = record,
                              .cuStreamIsCapturing = is_capturing};
    return gpmpi_idle_test(&probe, NULL, GPMPI_IDLE_WAIT_ONCE);
}

START_TEST(an_answer_from_before_the_deadline_is_not_the_last)
{
    ck_assert_int_eq(test_context_that_is_busy_for(1), GPMPI_OK);
    ck_assert_int_eq(queries, 2);
}
END_TEST

START_TEST(an_answer_from_after_the_deadline_is)
{
    ck_assert_int_eq(test_context_that_is_busy_for(2), GPMPI_PENDING);
    ck_assert_int_le(queries, 2);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("idle");
    tcase_add_test(tests, an_answer_from_before_the_deadline_is_not_the_last);
    tcase_add_test(tests, an_answer_from_after_the_deadline_is);
    return run_case("idle", tests);
}
