#include "verify.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bare_nccl.h"
#include "floor.h"
#include "output.h"
#include "world.h"

/* A line of the table sums up a backend's collectives of one form, or all of its messages. */
enum {
    MESSAGES = BENCH_FORMS,
    GROUPS
};

static const char *const group_names[GROUPS] = {"blocking", "nonblocking", "persistent",
                                                "messages"};

/* The pointers are NULL where there is no such row. */
typedef struct summary {
    size_t rows, served;
    const bench_row *wrong, *vetoed, *not_served; /* the first of each */
    const bench_row *timed[2]; /* the first call that was served, at the first and the last size */
    const char *call;          /* the name of that call */
} summary;

static int group_of(const bench_row *row)
{
    return row->operation->point_to_point ? MESSAGES : (int)row->form;
}

static size_t size_at(const bench_options *options, int end)
{
    return options->sizes.items[end == 0 ? 0 : options->sizes.count - 1];
}

static void add_row(summary *line, const bench_row *row, const bench_options *options)
{
    const bool served = bench_row_got_its_backend(row);
    line->rows++;
    line->served += served;
    if (line->wrong == NULL && row->check == BENCH_WRONG)
        line->wrong = row;
    if (line->vetoed == NULL && bench_row_failed_its_trial(row))
        line->vetoed = row;
    if (line->not_served == NULL && !served)
        line->not_served = row;
    if (line->call == NULL && served)
        line->call = row->call;
    for (int end = 0; end < 2 && served && row->call == line->call; end++)
        if (line->timed[end] == NULL && row->size == size_at(options, end))
            line->timed[end] = row;
}

static void print_route(const char *before, const bench_row *row)
{
    if (row->route.backend != NULL)
        printf("%s%s/%s", before, row->route.backend, row->route.reason);
}

static void print_wrong(const bench_row *row)
{
    printf("WRONG: %s of %zu bytes", row->call, row->bytes);
    print_route(" by ", row);
}

static void print_result(const summary *line, bench_backend backend)
{
    if (line->wrong != NULL) {
        print_wrong(line->wrong);
    } else if (line->vetoed != NULL) {
        printf("FAILED a trial: %s of %zu bytes", line->vetoed->call, line->vetoed->bytes);
        print_route(" went by ", line->vetoed);
    } else if (line->served == 0) {
        printf("not available");
        print_route(": ", line->not_served);
    } else if (line->not_served != NULL) {
        printf("ok, but %zu of %zu fell back, such as %s", line->rows - line->served, line->rows,
               line->not_served->call);
        print_route(" to ", line->not_served);
    } else {
        printf("ok");
        for (int end = 0; end < 2 && backend == BENCH_AUTO; end++)
            print_route(end == 0 ? ": " : ", ", line->timed[end]);
    }
    printf("\n");
}

/* A call's rows by gpmpi are followed by the library's own, unless that was skipped, and then by
 * staging by hand. */
static void print_times(const bench_row *row)
{
    if (row == NULL) {
        printf(" %9s %9s ", "-", "-");
        return;
    }
    const bench_row *baseline = row;
    while (baseline->method == BENCH_MPI || baseline->skipped)
        baseline++;
    printf(" %9.1f %9.1f%c", row->time_us, baseline->time_us,
           baseline->method == BENCH_HAND ? '*' : ' ');
}

static void print_line(const bench_plan *plan, const bench_options *options, bench_backend backend,
                       int group)
{
    summary line = {0};
    for (const bench_row *row = plan->rows; row < plan->rows + plan->count; row++)
        if (row->method == BENCH_MPI && row->backend == backend && group_of(row) == group)
            add_row(&line, row, options);
    if (line.rows == 0)
        return;
    printf("%-7s %-11s %-14s", bench_backend_names[backend], group_names[group],
           line.call != NULL ? line.call : "-");
    print_times(line.timed[0]);
    print_times(line.timed[1]);
    printf(" ");
    print_result(&line, backend);
}

static void print_header(const bench_options *options)
{
    const int nccl = bench_nccl_loaded_version();
    printf("\n# verify: for a bug report, copy everything from this line on\n");
    bench_output_versions();
    printf("# hosts: %d, GPUs: %d, NCCL: ", bench_world.hosts, bench_floor.gpus);
    if (nccl == 0)
        printf("not loaded\n");
    else
        printf("%d.%d.%d\n", nccl / 10000, nccl / 100 % 100, nccl % 100);
    for (char **variable = environ; *variable != NULL; variable++)
        if (strncmp(*variable, "GPMPI_", strlen("GPMPI_")) == 0 ||
            strncmp(*variable, "NCCL_", strlen("NCCL_")) == 0)
            printf("# %s\n", *variable);
    printf(
        "# times in microseconds, each beside the MPI library's own; * is with staging by hand\n");
    printf("%-7s %-11s %-14s", "backend", "calls", "timed");
    for (int end = 0; end < 2; end++) {
        char size[32];
        bench_lists_print_size(size, sizeof size, size_at(options, end));
        printf(" %9s %9s ", size, "library");
    }
    printf(" result\n");
}

void bench_verify_print(const bench_plan *plan, const bench_options *options)
{
    size_t checked = 0, wrong = 0, vetoed = 0;
    print_header(options);
    for (size_t i = 0; i < options->backends.count; i++)
        for (int group = 0; group < GROUPS; group++)
            print_line(plan, options, (bench_backend)options->backends.items[i], group);
    for (const bench_row *row = plan->rows; row < plan->rows + plan->count; row++) {
        checked += !row->skipped;
        wrong += row->check == BENCH_WRONG;
        vetoed += bench_row_failed_its_trial(row);
        if (row->check == BENCH_WRONG && row->method != BENCH_MPI) {
            printf("without gpmpi, by the method %s: ", bench_method_names[row->method]);
            print_wrong(row);
            printf("\n");
        }
    }
    printf("# %zu rows checked, %zu wrong", checked, wrong);
    if (vetoed > 0)
        printf(", %zu on another route after a failed trial", vetoed);
    printf("\n");
}
