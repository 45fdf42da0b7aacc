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
    {.kind = GPMPI_ALLREDUCE,
     .form = GPMPI_BLOCKING,
     .from = 0,
     .to = 64,
     .route = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY},
     .ranks = 4,
     .calls = 400,
     .bytes = 3200,
     .ns = 800000,
     .max_rank_ns = 250000,
     .max_rank_total_ns = 250000},
    {.kind = GPMPI_ALLTOALL,
     .form = GPMPI_NONBLOCKING,
     .from = UINT64_C(4) << 30,
     .to = UINT64_MAX,
     .route = {GPMPI_BACKEND_STAGED, GPMPI_WHY_QUEUE_FULL},
     .ranks = 2,
     .calls = 2,
     .bytes = UINT64_C(10) << 30,
     .ns = 3000000000,
     .max_rank_ns = 1600000000,
     .wait_ns = 1000000000,
     .stream_ns = 600000000,
     .max_rank_total_ns = 2100000000},
};

static const gpmpi_summary sample = {"0.1.0", "1e5", 4, 3, 2500000000, sample_rows, 2, 2};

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
    const gpmpi_report_row added =
        gpmpi_stats_add(GPMPI_KINDS - 1, GPMPI_PERSISTENT, last, ranges[_i][0]);
    gpmpi_stats_add_time(added, (gpmpi_report_time){7, 1}, false);
    gpmpi_stats_add_time(added, (gpmpi_report_time){20, 2}, true);
    gpmpi_stats_row *row = gpmpi_stats_merge(MPI_COMM_NULL, 0, &count);
    ck_assert_uint_eq(count, 1);
    ck_assert_uint_eq(row->from, ranges[_i][1]);
    ck_assert_uint_eq(row->to, ranges[_i][2]);
    ck_assert(row->kind == GPMPI_KINDS - 1 && row->form == GPMPI_PERSISTENT);
    ck_assert(row->route.backend == last.backend && row->route.reason == last.reason);
    ck_assert(row->ranks == 1 && row->calls == 1 && row->ns == 7 && row->max_rank_ns == 7);
    ck_assert(row->wait_ns == 20 && row->stream_ns == 3 && row->max_rank_total_ns == 27);
    free(row);
}
END_TEST

static void add_row(gpmpi_backend backend, gpmpi_reason reason, uint64_t ns, uint64_t wait_ns,
                    uint64_t stream_ns)
{
    const gpmpi_report_row row =
        gpmpi_stats_add(GPMPI_SEND, GPMPI_NONBLOCKING, (gpmpi_route){backend, reason}, 1);
    gpmpi_stats_add_time(row, (gpmpi_report_time){ns, 0}, false);
    gpmpi_stats_add_time(row, (gpmpi_report_time){wait_ns, stream_ns}, true);
}

static gpmpi_summary five_rows(void)
{
    gpmpi_summary summary = {.ranks = 1, .ranks_counted = 1, .elapsed_ns = 1000};
    ck_assert(gpmpi_stats_start());
    add_row(GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY, 0, 400, 400);
    add_row(GPMPI_BACKEND_DIRECT, GPMPI_WHY_SHARED_GPU, 200, 0, 0);
    add_row(GPMPI_BACKEND_DIRECT, GPMPI_WHY_BUFFERED, 10, 90, 60);
    add_row(GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD, 20, 0, 0);
    add_row(GPMPI_BACKEND_STAGED, GPMPI_WHY_NEW_BUFFER, 50, 0, 0);
    summary.rows = gpmpi_stats_merge(MPI_COMM_NULL, 0, &summary.row_count);
    return summary;
}

START_TEST(rows_are_sorted_by_time_with_device_rows_first)
{
    static const uint64_t totals[] = {200, 100, 50, 20, 400};
    const gpmpi_summary summary = five_rows();
    ck_assert_uint_eq(summary.row_count, COUNT(totals));
    for (size_t i = 0; i < summary.row_count; i++)
        ck_assert_uint_eq(summary.rows[i].max_rank_total_ns, totals[i]);
    ck_assert_uint_eq(summary.rows[4].stream_ns, 0);
    free((void *)summary.rows);
}
END_TEST

static const struct {
    int ranks_without_mps;
    uint64_t elapsed_ns;
    const char *advice;
} advised[] = {{0, 1000, "default-stream 60, new-buffer 50, buffered 40, "},
               {2, 1000, "mps 370, default-stream 60, new-buffer 50, "},
               {0, 5000, "default-stream 60, new-buffer 50, "},
               {2, 40000, ""}};

START_TEST(advice_is_the_few_cures_that_bear_on_most_time)
{
    gpmpi_summary summary = five_rows();
    gpmpi_advice advice[GPMPI_MOST_ADVICE];
    gpmpi_message listed = {0};
    summary.ranks_without_mps = advised[_i].ranks_without_mps;
    summary.elapsed_ns = advised[_i].elapsed_ns;
    const size_t count = gpmpi_summary_advise(&summary, advice);
    for (size_t i = 0; i < count; i++)
        gpmpi_message_add(&listed, "%s %d, ", advice[i].name, (int)advice[i].ns);
    ck_assert_str_eq(listed.text, advised[_i].advice);
    free((void *)summary.rows);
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
    ASSERT_HAS(
        text,
        "MPI_Allreduce  0-64            400    3.1 KiB    2.0 us  250.0 us    0%     0%  host    "
        "host-memory\n");
    ASSERT_HAS(text, "MPI_Ialltoall  4G-inf");
    ASSERT_HAS(text, "2.0 s     2.1 s   25%    15%  staged  queue-full\n");
    ASSERT_HAS(text, "1.3 s  53%  in calls on device memory\n");
    ASSERT_HAS(text, "200.0 ms   8%  of that, waiting for the default stream\n");
    ASSERT_HAS(text, "bears on:\n      1.3 s  53%  mps: ");
    ASSERT_HAS(text, "cure: launch kernels that do not touch");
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
    tcase_add_test(tests, rows_are_sorted_by_time_with_device_rows_first);
    tcase_add_loop_test(tests, advice_is_the_few_cures_that_bear_on_most_time, 0, COUNT(advised));
    tcase_add_test(tests, json_is_the_kept_sample_of_format_1);
    tcase_add_loop_test(tests, json_escapes_any_name, 0, COUNT(escapes));
    tcase_add_test(tests, text_gives_figures_reasons_and_cures);
    tcase_add_loop_test(tests, an_unwritable_file_loses_nothing, 0, COUNT(unwritable));
    tcase_add_test(tests, the_file_goes_where_the_program_started);
    tcase_add_test(tests, the_debug_log_gives_each_route);
    return run_case("report", tests);
}
