#include "plan.h"

#include <math.h>
#include <string.h>

#include "bare_nccl.h"
#include "fail.h"
#include "scenarios.h"
#include "world.h"

bool bench_plan_has(const bench_options *options, unsigned traits)
{
    for (size_t i = 0; i < options->scenarios.count; i++)
        if (bench_scenarios[options->scenarios.items[i]].traits & traits)
            return true;
    return false;
}

bool bench_plan_needs_cuda(const bench_options *options)
{
    for (size_t i = 0; i < options->memories.count; i++)
        if (bench_memories[options->memories.items[i]].needs_cuda &&
            bench_plan_has(options, BENCH_HAS_BUFFERS))
            return true;
    return bench_plan_has(options, BENCH_NEEDS_CUDA);
}

static bool exists(const bench_row *row)
{
    const unsigned traits = row->scenario->traits;
    if (!bench_types_available(row->type) || (row->op && !(row->op->groups & row->type->group)))
        return false;
    if (((traits & BENCH_GPU_MEMORY) && !row->memory->on_gpu) ||
        ((traits & BENCH_MOVES_BUFFERS) && row->form == BENCH_PERSISTENT) ||
        (row->operation->point_to_point && bench_world.ranks < 2))
        return false;
    return row->method != BENCH_NCCL || bench_nccl_serves(row);
}

static void add(bench_plan *plan, bench_row row)
{
    /* The capacity doubles whenever the count reaches a power of two. */
    if ((plan->count & (plan->count - 1)) == 0)
        plan->rows = bench_realloc(plan->rows, 2 * plan->count + 1, sizeof row);
    plan->rows[plan->count++] = row;
}

/* The methods and backends of one size are adjacent rows, so that they are easy to compare. */
static void add_methods(bench_plan *plan, const bench_options *options, bench_row row)
{
    const bool has_methods = row.scenario->traits & BENCH_HAS_METHODS;
    for (size_t m = 0; m < (has_methods ? options->methods.count : 1); m++) {
        row.method = has_methods ? (bench_method)options->methods.items[m] : BENCH_MPI;
        const bool has_backends =
            (row.scenario->traits & BENCH_HAS_BACKENDS) && row.method == BENCH_MPI;
        for (size_t b = 0; b < (has_backends ? options->backends.count : 1); b++) {
            row.backend = has_backends ? (bench_backend)options->backends.items[b] : BENCH_AUTO;
            /* NCCL carries no messages, so there is nothing to verify. */
            if (options->verify && row.backend == BENCH_VIA_NCCL && row.operation->point_to_point)
                continue;
            if (exists(&row))
                add(plan, row);
        }
    }
}

static void add_call(bench_plan *plan, const bench_options *options, bench_row row)
{
    const bool reduces = row.operation->pattern.source >= BENCH_REDUCE_ALL;
    for (size_t t = 0; t < options->types.count; t++) {
        row.type = &bench_types[options->types.items[t]];
        for (size_t o = 0; o < (reduces ? options->ops.count : 1); o++) {
            row.op = reduces ? &bench_ops[options->ops.items[o]] : NULL;
            for (size_t s = 0; s < options->sizes.count; s++) {
                row.size = options->sizes.items[s];
                add_methods(plan, options, row);
            }
        }
    }
}

static void add_calls(bench_plan *plan, const bench_options *options, bench_row row)
{
    const bench_scenario *scenario = row.scenario;
    for (const char *const *call = scenario->calls; *call != NULL; call++) {
        row.call = *call;
        row.operation = scenario->messages != NULL ? scenario->messages : bench_calls_find(*call);
        row.form = strcmp(*call, BENCH_STARTALL) == 0 ? BENCH_PERSISTENT : BENCH_BLOCKING;
        add_call(plan, options, row);
    }
    for (size_t c = 0; scenario->calls[0] == NULL && c < options->calls.count; c++) {
        row.operation = &bench_collectives[options->calls.items[c] / BENCH_FORMS];
        row.form = (bench_form)(options->calls.items[c] % BENCH_FORMS);
        row.call = row.operation->names[row.form];
        add_call(plan, options, row);
    }
}

static void add_scenario(bench_plan *plan, const bench_options *options,
                         const bench_scenario *scenario)
{
    bench_row row = {.scenario = scenario, .time_us = NAN, .floor_us = NAN, .baseline_us = NAN};
    if (!(scenario->traits & BENCH_HAS_BUFFERS)) {
        for (const char *const *call = scenario->calls; *call != NULL; call++) {
            row.call = *call;
            add(plan, row);
        }
        return;
    }
    /* Memory is outermost, so that each kind is allocated once. */
    for (size_t m = 0; m < options->memories.count; m++) {
        row.memory = &bench_memories[options->memories.items[m]];
        add_calls(plan, options, row);
    }
}

const char *bench_plan_make(bench_plan *plan, const bench_options *options)
{
    *plan = (bench_plan){0};
    if (bench_library_gpmpi_version() == NULL &&
        (options->tune != NULL || options->verify || options->backends.count > 1 ||
         options->backends.items[0] != BENCH_AUTO))
        return "--tune, --verify and --backends need gpmpi, which is not loaded";
    for (size_t i = 0; i < bench_scenario_count; i++)
        if (bench_lists_has(&options->scenarios, i))
            add_scenario(plan, options, &bench_scenarios[i]);
    if (plan->count == 0)
        return "the lists make no row: an op may not suit a type, a method a call, or a scenario "
               "the memory or the number of ranks";
    return NULL;
}
