#include "output.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "scenarios.h"
#include "terminal.h"
#include "world.h"

#define CLEAR_LINE "\033[K"
/* Goes back to the margin, yet ends in a newline: Open MPI 5's launcher holds an unfinished line
 * back, and then prints it with the rank's next one, even if that is on standard output. */
#define BACK_TO_MARGIN "\r\033[A\n"
#define TABLE_ROW "%-20s %-10s %-6s %-7s %-7s %10s %10s %11s %11s  %s\n"

static FILE *csv;
static const char *csv_name, *label;
static bool table, progress;
static const bench_scenario *section;

typedef struct cell {
    char text[96];
} cell;

static const char *or_else(const char *text, const char *otherwise)
{
    return text != NULL ? text : otherwise;
}

static cell number(double value, int decimals)
{
    cell out = {""};
    if (!isnan(value))
        (void)snprintf(out.text, sizeof out.text, "%.*f", decimals, value);
    return out;
}

static const char *or_dash(const cell *value)
{
    return value->text[0] != '\0' ? value->text : "-";
}

static cell bytes_of(const bench_row *row)
{
    return number(row->memory != NULL ? (double)row->bytes : NAN, 0);
}

void bench_output_open(const bench_options *options)
{
    if (bench_world.rank != 0)
        return;
    label = or_else(options->label,
                    bench_library_gpmpi_version() != NULL ? "gpmpi" : bench_library_name());
    progress = options->progress || bench_terminal_watches();
    csv_name = options->csv;
    table = csv_name == NULL || strcmp(csv_name, "-") != 0;
    if (csv_name != NULL)
        csv = table ? bench_fopen(csv_name, "we") : stdout;
}

static void clear_progress(void)
{
    if (progress)
        (void)fputs(CLEAR_LINE BACK_TO_MARGIN, stderr);
}

void bench_output_versions(void)
{
    const char *version = bench_library_gpmpi_version();
    printf("# %s %s%s, %d rank%s\n", bench_library_name(),
           version != NULL ? "with gpmpi " : "without gpmpi", or_else(version, ""),
           bench_world.ranks, bench_world.ranks == 1 ? "" : "s");
    if (bench_gpu.started)
        printf("# %s, driver %s, %d of the ranks on it\n", bench_gpu.name, bench_gpu.driver,
               bench_floor.gpu_ranks);
}

static void print_table_header(void)
{
    bench_output_versions();
    if (bench_gpu.started)
        printf("# floor: %.2f us a launch and wait, then %.0f GB/s read and written\n",
               bench_floor.launch_us, bench_floor.copy_gb_s);
    printf("# a time is the median of the slowest rank's, in microseconds\n");
}

static void print_csv_field(const char *text)
{
    const bool quoted = strpbrk(text, ",\"\r\n") != NULL;
    (void)fputs(quoted ? "\"" : "", csv);
    for (; *text != '\0'; text++) {
        if (*text == '"')
            (void)fputc('"', csv);
        (void)fputc(*text, csv);
    }
    (void)fputs(quoted ? "\"" : "", csv);
}

/* Writes the column names, or with a row its values. New columns go at the end. */
static void print_csv_line(const bench_row *row, bool names)
{
    static const char *const checks[] = {"", "ok", "wrong"};
    const bool gpu = bench_gpu.started;
    const cell ranks = number(bench_world.ranks, 0), bytes = bytes_of(row),
               iterations = number((double)row->iterations, 0), time = number(row->time_us, 4),
               floor = number(row->floor_us, 4), baseline = number(row->baseline_us, 4),
               launch = number(gpu ? bench_floor.launch_us : NAN, 4),
               rate = number(gpu ? bench_floor.copy_gb_s : NAN, 3);
    const char *const columns[][2] = {
        {"label", label},
        {"scenario", names ? NULL : row->scenario->name},
        {"call", row->call},
        {"type", row->type != NULL ? row->type->name : NULL},
        {"op", row->op != NULL ? row->op->name : NULL},
        {"memory", row->memory != NULL ? row->memory->name : NULL},
        {"ranks", ranks.text},
        {"bytes", bytes.text},
        {"method", bench_method_names[row->method]},
        {"backend", bench_backend_names[row->backend]},
        {"route", row->route.backend},
        {"reason", row->route.reason},
        {"iterations", iterations.text},
        {"time_us", time.text},
        {"floor_us", floor.text},
        {"baseline_us", baseline.text},
        {"check", checks[row->check]},
        {"launch_us", launch.text},
        {"copy_gb_s", rate.text},
        {"gpu", bench_gpu.name},
        {"driver", bench_gpu.driver},
        {"mpi", bench_library_name()},
        {"gpmpi", bench_library_gpmpi_version()},
    };
    for (size_t i = 0; i < BENCH_COUNT(columns); i++) {
        print_csv_field(or_else(columns[i][names ? 0 : 1], ""));
        (void)fputc(i + 1 < BENCH_COUNT(columns) ? ',' : '\n', csv);
    }
    if (fflush(csv) != 0)
        bench_fail("cannot write %s: %s", csv_name, strerror(errno));
}

void bench_output_header(void)
{
    clear_progress();
    if (table)
        print_table_header();
    if (csv != NULL)
        print_csv_line(&(bench_row){0}, true);
}

static void print_section(const bench_scenario *scenario)
{
    const bool compared = scenario->baseline != NULL;
    printf("\n# %s: %s\n", scenario->name, scenario->summary);
    if (compared)
        printf("# baseline: %s\n", scenario->baseline);
    printf(TABLE_ROW, "call", "type", "op", "memory", "method", "bytes", "time",
           compared ? "baseline" : "floor", compared ? "difference" : "ratio", "route");
}

static void print_table_row(const bench_row *row)
{
    if (row->scenario != section)
        print_section(row->scenario);
    section = row->scenario;

    const bool compared = row->scenario->baseline != NULL;
    const int decimals = row->type == NULL && compared ? 3 : 1; /* host calls take nanoseconds */
    const cell time = number(row->time_us, decimals);
    const cell reference = number(compared ? row->baseline_us : row->floor_us, decimals);
    const cell gap = compared ? number(row->time_us - row->baseline_us, decimals)
                              : number(row->time_us / row->floor_us, 2);
    const cell bytes = bytes_of(row);
    cell route;
    (void)snprintf(route.text, sizeof route.text, "%s%s%s%s", or_else(row->route.backend, "-"),
                   row->route.reason != NULL ? "/" : "", or_else(row->route.reason, ""),
                   row->check == BENCH_WRONG ? "  WRONG RESULT" : "");
    printf(TABLE_ROW, or_else(row->call, "-"), row->type != NULL ? row->type->name : "-",
           row->op != NULL ? row->op->name : "-", row->memory != NULL ? row->memory->name : "-",
           bench_method_names[row->method], or_dash(&bytes), or_dash(&time), or_dash(&reference),
           or_dash(&gap), route.text);
    (void)fflush(stdout);
}

/* The cursor goes back to the margin, so that a row covers the line even if the launcher forwards
 * it before the clearing. */
void bench_output_progress(const bench_row *row, size_t done, size_t total)
{
    if (progress)
        (void)fprintf(stderr, CLEAR_LINE "[%zu/%zu] %s %s" BACK_TO_MARGIN, done + 1, total,
                      row->scenario->name, row->call);
}

void bench_output_row(const bench_row *row)
{
    clear_progress();
    if (table && !row->skipped)
        print_table_row(row);
    if (csv != NULL && !row->skipped)
        print_csv_line(row, false);
}

bool bench_output_has_table(void)
{
    return table;
}

void bench_output_close(void)
{
    if (csv != NULL && csv != stdout)
        bench_fclose(csv, csv_name);
}
