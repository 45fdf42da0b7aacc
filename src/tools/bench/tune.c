#include "tune.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "fail.h"
#include "gpu.h"
#include "world.h"

/* A backend takes over only if it is this much faster, so that noise makes no rules. */
#define CLEAR_WIN 0.95

static bool is_usable(const bench_row *row)
{
    return row->check == BENCH_RIGHT && row->backend != BENCH_AUTO &&
           bench_row_got_its_backend(row);
}

static int by_collective_then_size(const void *left, const void *right)
{
    const bench_row *a = left, *b = right;
    if (a->operation != b->operation)
        return a->operation < b->operation ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* The best of the rows from `*at` on that have one collective and size; moves `*at` past them. */
static const bench_row *take_winner(const bench_row **at, const bench_row *end,
                                    const bench_row *previous)
{
    const bench_row *first = *at, *best = NULL;
    double best_us = 0;
    for (; *at < end && by_collective_then_size(*at, first) == 0; ++*at) {
        const bool incumbent = previous != NULL && (*at)->backend == previous->backend;
        const double us = (*at)->time_us * (incumbent ? CLEAR_WIN : 1);
        if (best == NULL || us < best_us) {
            best = *at;
            best_us = us;
        }
    }
    return best;
}

/* `to` is 0 for no limit. */
static void print_rule(FILE *file, const bench_row *winner, size_t from, size_t to)
{
    char low[32], high[32] = "inf";
    bench_lists_print_size(low, sizeof low, from);
    if (to != 0)
        bench_lists_print_size(high, sizeof high, to);
    (void)fprintf(file, "%s:%s-%s:%s\n", winner->call, low, high,
                  bench_backend_names[winner->backend]);
}

/* Where the winner changes, the boundary is the geometric mean of the two sizes. */
static void print_collective(FILE *file, const bench_row **at, const bench_row *end)
{
    const bench_row *winner = take_winner(at, end, NULL);
    size_t from = 0;
    while (*at < end && (*at)->operation == winner->operation) {
        const bench_row *next = take_winner(at, end, winner);
        if (next->backend != winner->backend) {
            const size_t to = (size_t)ceil(sqrt((double)winner->bytes * (double)next->bytes));
            print_rule(file, winner, from, to);
            from = to;
        }
        winner = next;
    }
    print_rule(file, winner, from, 0);
}

void bench_tune_write(const char *path, const bench_plan *plan)
{
    bench_row *rows = bench_calloc(plan->count, sizeof *rows);
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++)
        if (is_usable(&plan->rows[i]))
            rows[count++] = plan->rows[i];
    qsort(rows, count, sizeof *rows, by_collective_then_size);

    FILE *file = bench_fopen(path, "we");
    (void)fprintf(
        file,
        "# Rules for GPMPI_TUNE_FILE, from gpmpi-bench --tune. They hold for jobs laid out\n"
        "# like this one: %d ranks, %s, %s memory, %s.\n",
        bench_world.ranks, bench_gpu.name, plan->rows[0].memory->name, bench_library_name());
    for (const bench_row *at = rows; at < rows + count;)
        print_collective(file, &at, rows + count);
    bench_fclose(file, path);
    free(rows);
}
