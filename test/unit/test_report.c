/* One process's report. test/tools/report.py has the merge over ranks. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report/report.h"
#include "report/summary.h"
#include "util/settings.h"
#include "util_support.h"

enum {
    THREADS = 4,
    THREAD_CALLS = 50000
};

static const gpmpi_route direct = {GPMPI_BACKEND_DIRECT, GPMPI_WHY_SHARED_GPU};
static const gpmpi_route cold = {GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD};

static const gpmpi_stats_row sample_rows[] = {
    {GPMPI_ALLREDUCE,
     GPMPI_BLOCKING,
     0,
     64,
     {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY},
     4,
     400,
     3200,
     800000,
     250000},
    {GPMPI_ALLTOALL,
     GPMPI_NONBLOCKING,
     UINT64_C(4) << 30,
     UINT64_MAX,
     {GPMPI_BACKEND_STAGED, GPMPI_WHY_QUEUE_FULL},
     2,
     2,
     UINT64_C(10) << 30,
     3000000000,
     1600000000},
};

static const gpmpi_summary sample = {"0.1.0", "1e5", 4, 3, 2500000000, sample_rows, 2};

static void start_with(const char *name, const char *value)
{
    char message[GPMPI_SETTINGS_MESSAGE];
    capture_stderr();
    setenv(name, value, 1);
    ck_assert(gpmpi_settings_load(message, sizeof message));
    gpmpi_report_start();
}

static void call(gpmpi_route route, uint64_t bytes)
{
    const gpmpi_report_call span = gpmpi_report_begin(GPMPI_ALLREDUCE, GPMPI_NONBLOCKING);
    gpmpi_report_end(&span, route, bytes);
}

START_TEST(names_are_mpis)
{
    ck_assert_str_eq(gpmpi_kind_mpi_name(GPMPI_REDUCE_SCATTER, GPMPI_BLOCKING),
                     "MPI_Reduce_scatter");
    ck_assert_str_eq(gpmpi_kind_mpi_name(GPMPI_SEND, GPMPI_NONBLOCKING), "MPI_Isend");
    ck_assert_str_eq(gpmpi_kind_mpi_name(GPMPI_REDUCE_SCATTER_BLOCK, GPMPI_PERSISTENT),
                     "MPI_Reduce_scatter_block_init");
    ck_assert_ptr_null(gpmpi_backend_name((gpmpi_backend)GPMPI_BACKENDS));
    ck_assert_ptr_null(gpmpi_backend_name((gpmpi_backend)-1));
}
END_TEST

START_TEST(counts_and_is_silent_with_no_report)
{
    gpmpi_backend backend = GPMPI_BACKEND_NCCL;
    const char *reason = NULL;
    start_with("GPMPI_REPORT", "0");
    ck_assert(!gpmpi_last_route(&backend, &reason) && backend == GPMPI_BACKEND_NCCL && !reason);
    ck_assert_uint_eq(gpmpi_report_begin(GPMPI_BCAST, GPMPI_BLOCKING).start_ns, 0);

    call(direct, 1);
    call(direct, 1);
    call(cold, 1);
    ck_assert(gpmpi_last_route(NULL, NULL) && gpmpi_last_route(&backend, &reason));
    ck_assert_int_eq(backend, GPMPI_BACKEND_STAGED);
    ck_assert_str_eq(reason, "cold");
    ck_assert_uint_eq(gpmpi_call_count(GPMPI_BACKEND_DIRECT), 2);
    ck_assert_uint_eq(gpmpi_call_count(GPMPI_BACKEND_HOST), 0);
    ck_assert_uint_eq(gpmpi_call_count((gpmpi_backend)99), 0);
    gpmpi_report_finish(MPI_COMM_NULL);
    ck_assert_str_eq(read_file("stderr"), "");
}
END_TEST

static void *call_often(void *unused)
{
    for (int i = 0; i < THREAD_CALLS; i++)
        call(direct, 3);
    return unused;
}

START_TEST(threads_lose_no_call_and_keep_their_own_route)
{
    pthread_t threads[THREADS];
    size_t count = 0;
    start_with("GPMPI_REPORT", "1");
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, call_often, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert(!gpmpi_last_route(NULL, NULL));
    ck_assert_uint_eq(gpmpi_call_count(GPMPI_BACKEND_DIRECT), THREADS * THREAD_CALLS);

    gpmpi_stats_row *rows = gpmpi_stats_merge(MPI_COMM_NULL, 0, &count);
    ck_assert_uint_eq(count, 1);
    ck_assert_uint_eq(rows->calls, THREADS * THREAD_CALLS);
    ck_assert_uint_eq(rows->bytes, 3 * THREADS * THREAD_CALLS);
    free(rows);
}
END_TEST

static const uint64_t ranges[][3] = {{0, 0, 64},
                                     {63, 0, 64},
                                     {64, 64, 256},
                                     {(256 << 10) - 1, 64 << 10, 256 << 10},
                                     {256 << 10, 256 << 10, 1 << 20},
                                     {UINT64_MAX, UINT64_C(4) << 30, UINT64_MAX}};

START_TEST(a_size_falls_in_its_range)
{
    const gpmpi_route last = {GPMPI_BACKEND_STAGED, GPMPI_REASONS - 1};
    size_t count = 0;
    ck_assert(gpmpi_stats_start());
    gpmpi_stats_add(GPMPI_KINDS - 1, GPMPI_PERSISTENT, last, ranges[_i][0], 7);
    gpmpi_stats_row *row = gpmpi_stats_merge(MPI_COMM_NULL, 0, &count);
    ck_assert_uint_eq(count, 1);
    ck_assert_uint_eq(row->from, ranges[_i][1]);
    ck_assert_uint_eq(row->to, ranges[_i][2]);
    ck_assert(row->kind == GPMPI_KINDS - 1 && row->form == GPMPI_PERSISTENT);
    ck_assert(row->route.backend == last.backend && row->route.reason == last.reason);
    ck_assert(row->ranks == 1 && row->calls == 1 && row->ns == 7 && row->max_rank_ns == 7);
    free(row);
}
END_TEST

START_TEST(json_is_the_kept_sample_of_format_1)
{
    setenv("GPMPI_REPORT", "007.json", 1);
    setenv("GPMPI_TIMEOUT", "30", 1);
    gpmpi_summary_deliver(&sample, "out.JSON");
    char *written = strdup(read_file("out.JSON"));
    ck_assert_str_eq(written, read_file(data_path("report_format_1.json")));
    free(written);
}
END_TEST

static const char *const escapes[][2] = {
    {"a\"b\\c\n\x01", "\"a\\\"b\\\\c\\u000a\\u0001\""},
    {"\xc3\xa9\xe6\x97\xa5\xf0\x9f\x98\x80", "\"\xc3\xa9\xe6\x97\xa5\xf0\x9f\x98\x80\""},
    {"caf\xe9", "\"caf\\ufffd\""},
    {"\xc0\x80", "\"\\ufffd\\ufffd\""},
    {"\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\""},
    {"\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\""},
};

START_TEST(json_escapes_any_name)
{
    gpmpi_summary named = sample;
    named.program = escapes[_i][0];
    gpmpi_summary_deliver(&named, "out.json");
    ASSERT_HAS(read_file("out.json"), escapes[_i][1]);
}
END_TEST

START_TEST(text_gives_figures_reasons_and_cures)
{
    gpmpi_summary_deliver(&sample, "out.txt");
    const char *text = read_file("out.txt");
    ASSERT_HAS(text, "\"1e5\", 4 ranks, 2.5 s\nOnly 3 of them");
    ASSERT_HAS(text, "MPI_Allreduce  0-64            400    3.1 KiB    2.0 us  250.0 us  host    "
                     "host-memory\n");
    ASSERT_HAS(text, "MPI_Ialltoall  4G-inf");
    ASSERT_HAS(text, "400 host, 0 direct, 0 nccl, 2 staged, 0 native\n");
    ASSERT_HAS(text, gpmpi_reason_cure(GPMPI_WHY_QUEUE_FULL));
}
END_TEST

static const char *const unwritable[] = {"missing/out.json", ".", "/dev/full"};

START_TEST(an_unwritable_file_loses_nothing)
{
    start_with("GPMPI_REPORT", unwritable[_i]);
    call(cold, 100);
    gpmpi_report_finish(MPI_COMM_NULL);
    const char *text = read_file("stderr");
    ASSERT_HAS(text, "warning: cannot write the report to ");
    ASSERT_HAS(text, "MPI_Iallreduce  64-256");
}
END_TEST

START_TEST(the_file_goes_where_the_program_started)
{
    start_with("GPMPI_REPORT", "here.txt");
    ck_assert(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    gpmpi_report_finish(MPI_COMM_NULL);
    ASSERT_HAS(read_file("../here.txt"), "No collective was called");
    ck_assert_str_eq(read_file("../stderr"), "");
}
END_TEST

START_TEST(the_debug_log_gives_each_route)
{
    start_with("GPMPI_LOG", "debug");
    call(direct, 4096);
    const char *text = read_file("stderr");
    ASSERT_HAS(text, "debug: MPI_Iallreduce, 4096 bytes, ");
    ASSERT_HAS(text, ": direct (shared-gpu: ");
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("report");
    tcase_add_test(tests, names_are_mpis);
    tcase_add_test(tests, counts_and_is_silent_with_no_report);
    tcase_add_test(tests, threads_lose_no_call_and_keep_their_own_route);
    tcase_add_loop_test(tests, a_size_falls_in_its_range, 0, COUNT(ranges));
    tcase_add_test(tests, json_is_the_kept_sample_of_format_1);
    tcase_add_loop_test(tests, json_escapes_any_name, 0, COUNT(escapes));
    tcase_add_test(tests, text_gives_figures_reasons_and_cures);
    tcase_add_loop_test(tests, an_unwritable_file_loses_nothing, 0, COUNT(unwritable));
    tcase_add_test(tests, the_file_goes_where_the_program_started);
    tcase_add_test(tests, the_debug_log_gives_each_route);
    return run_case("report", tests);
}
