#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "row.h"
#include "scenarios.h"

#define MAX_NUMBER 1000000

const char *const bench_method_names[BENCH_METHODS] = {"mpi", "library", "hand", "nccl"};
const char *const bench_backend_names[BENCH_BACKENDS] = {"auto", "direct", "nccl", "staged",
                                                         "native"};

typedef enum flag_id {
    SCENARIOS,
    CALLS,
    SIZES,
    MEMORY,
    TYPES,
    OPS,
    METHODS,
    BACKENDS,
    BUDGET_MS,
    ITERATIONS,
    ROUNDS,
    BUFFERS,
    KERNEL_US,
    CSV,
    LABEL,
    TUNE,
    VERIFY,
    PROGRESS,
    HELP,
    VERSION,
    FLAGS
} flag_id;

static const struct {
    const char *name, *argument;
    const char *default_value, *tune_default; /* the default, and another one under --tune */
    const char *help;
} flags[FLAGS] = {
    [SCENARIOS] = {"scenarios", "LIST", "collective", NULL, "what to measure; see below"},
    [CALLS] = {"calls", "LIST", "allreduce,bcast,alltoall", "blocking",
               "such as reduce, ireduce, reduce_init; or the groups blocking, nonblocking and "
               "persistent"},
    [SIZES] = {"sizes", "LIST", "64,64K,1M,64M", "64:64M:4",
               "bytes in a message, or in a collective's largest buffer; FROM:TO doubles, "
               "FROM:TO:N multiplies by N"},
    [MEMORY] = {"memory", "LIST", "device", NULL,
                "device, pool, vmm, pool-fd, vmm-fd, managed, pinned, host"},
    [TYPES] = {"types", "LIST", "float", NULL, "MPI's names, such as double, int8_t, float_int"},
    [OPS] = {"ops", "LIST", "sum", NULL, "MPI's names, such as prod, bxor, maxloc"},
    [METHODS] = {"methods", "LIST", "mpi", NULL,
                 "mpi, library (bypassing gpmpi), hand (staging through pinned memory), nccl (NCCL "
                 "called directly)"},
    [BACKENDS] = {"backends", "LIST", "auto", "direct,nccl,staged,native",
                  "the backend that gpmpi must use: auto, direct, nccl, staged, native"},
    [BUDGET_MS] = {"budget-ms", "N", "30", NULL, "time to spend on each row, after its warm-up"},
    [ITERATIONS] = {"min-iterations", "N", "5", NULL, "the fewest timed iterations of a row"},
    [ROUNDS] = {"rounds", "N", "1", NULL,
                "time the methods and backends of a size in turn, N times, and give the medians"},
    [BUFFERS] = {"buffers", "N", "1000", NULL, "how many buffers the cycle scenario goes through"},
    [KERNEL_US] = {"kernel-us", "N", "20", NULL, "how long the compute scenario's kernel runs"},
    [CSV] = {"csv", "FILE", NULL, NULL, "also write CSV; '-' prints it in place of the table"},
    [LABEL] = {"label", "TEXT", NULL, NULL, "the run's name in the CSV [gpmpi, or the MPI's name]"},
    [TUNE] = {"tune", "FILE", NULL, NULL, "time every backend and write rules for GPMPI_TUNE_FILE"},
    [VERIFY] = {"verify", NULL, NULL, NULL,
                "check and time every backend, and end with a table for a bug report"},
    [PROGRESS] = {"progress", NULL, NULL, NULL, "show progress even if no terminal is seen"},
    [HELP] = {"help", NULL, NULL, NULL, "print this text"},
    [VERSION] = {"version", NULL, NULL, NULL, "print the version"},
};

/* MPI_Allgather_init is left out, since MPICH 4.0 gets it wrong by itself. */
#if BENCH_HAS_INIT
#define VERIFIED_INITS                                                                             \
    ",alltoall_init,alltoallv_init,allreduce_init,bcast_init,allgatherv_init,"                     \
    "reduce_scatter_block_init"
#else
#define VERIFIED_INITS ""
#endif

/* The defaults under --verify. Its table shows the times of the first call of each form. */
static const char *const verify_defaults[FLAGS] = {
    [SCENARIOS] = "collective,ping-pong,halo",
    [CALLS] =
        ("alltoall,alltoallv,allreduce,bcast,allgather,reduce_scatter_block,"
         "ialltoall,ialltoallv,iallreduce,ibcast,iallgather,ireduce_scatter_block" VERIFIED_INITS),
    [SIZES] = "64,4M",
    [METHODS] = "mpi,library,hand",
    [BACKENDS] = "all",
    [BUDGET_MS] = "5",
    [ITERATIONS] = "3"};

static bench_choice call_at(size_t i)
{
    static const char *const forms[BENCH_FORMS] = {"blocking", "nonblocking", "persistent"};
    return (bench_choice){bench_collectives[i / BENCH_FORMS].names[i % BENCH_FORMS],
                          forms[i % BENCH_FORMS]};
}

/* Defines a bench_choice_at for names that have no groups. `name` is an expression in `i`. */
#define CHOICE_AT(function, name)                                                                  \
    static bench_choice function(size_t i)                                                         \
    {                                                                                              \
        return (bench_choice){name, NULL};                                                         \
    }

CHOICE_AT(scenario_at, bench_scenarios[i].name)
CHOICE_AT(memory_at, bench_memories[i].name)
CHOICE_AT(type_at, bench_types[i].name)
CHOICE_AT(op_at, bench_ops[i].name)
CHOICE_AT(method_at, bench_method_names[i])
CHOICE_AT(backend_at, bench_backend_names[i])

static bool parse_number(size_t *number, const char *text, long least, char *error)
{
    char *end = NULL;
    errno = 0;
    const long value = strtol(text, &end, 10);
    if (errno != 0 || end == text || *end != '\0' || value < least || value > MAX_NUMBER) {
        (void)snprintf(error, BENCH_ERROR_BYTES, "'%.64s' is not a whole number from %ld to %d",
                       text, least, MAX_NUMBER);
        return false;
    }
    *number = (size_t)value;
    return true;
}

static bool parse_value(bench_options *o, flag_id flag, const char *text, char *error)
{
    switch (flag) {
    case SCENARIOS:
        return bench_lists_parse_names(&o->scenarios, text, scenario_at, bench_scenario_count,
                                       error);
    case CALLS:
        return bench_lists_parse_names(&o->calls, text, call_at,
                                       bench_collective_count * BENCH_FORMS, error);
    case SIZES:
        return bench_lists_parse_sizes(&o->sizes, text, error);
    case MEMORY:
        return bench_lists_parse_names(&o->memories, text, memory_at, BENCH_MEMORIES, error);
    case TYPES:
        return bench_lists_parse_names(&o->types, text, type_at, bench_type_count, error);
    case OPS:
        return bench_lists_parse_names(&o->ops, text, op_at, bench_op_count, error);
    case METHODS:
        return bench_lists_parse_names(&o->methods, text, method_at, BENCH_METHODS, error);
    case BACKENDS:
        return bench_lists_parse_names(&o->backends, text, backend_at, BENCH_BACKENDS, error);
    case BUDGET_MS:
        return parse_number(&o->budget_ms, text, 0, error);
    case ITERATIONS:
        return parse_number(&o->iterations, text, 1, error);
    case ROUNDS:
        return parse_number(&o->rounds, text, 1, error);
    case BUFFERS:
        return parse_number(&o->buffers, text, 1, error);
    case KERNEL_US:
        return parse_number(&o->kernel_us, text, 0, error);
    default:
        return true;
    }
}

static bench_action refuse(bench_options *options, const char *word, const char *why)
{
    (void)snprintf(options->error, sizeof options->error, "'%.64s' %s", word, why);
    return BENCH_REFUSE;
}

/* Fills `given` with the last value of each flag; "" for one that takes none. */
static bench_action collect(bench_options *options, int argc, char **argv, const char **given)
{
    struct option known[FLAGS + 1] = {0};
    for (int flag = 0; flag < FLAGS; flag++)
        known[flag] = (struct option){
            flags[flag].name, flags[flag].argument != NULL ? required_argument : no_argument, NULL,
            'A' + flag};

    for (int at = optind, code = 0; (code = getopt_long(argc, argv, "+:h", known, NULL)) != -1;
         at = optind) {
        if (code == ':')
            return refuse(options, argv[at], "needs a value");
        if (code == '?')
            return refuse(options, argv[at], "is not an option");
        given[code == 'h' ? HELP : code - 'A'] = optarg != NULL ? optarg : "";
    }
    if (optind < argc)
        return refuse(options, argv[optind], "is not an option");
    if (given[HELP] != NULL)
        return BENCH_HELP;
    return given[VERSION] != NULL ? BENCH_VERSION : BENCH_RUN;
}

/* A rule names only a collective and a range of sizes, so nothing else may vary. */
static bench_action check_tuning(bench_options *o, const char *const *given)
{
    if (given[SCENARIOS] != NULL || given[METHODS] != NULL)
        return refuse(o, "--tune", "takes neither --scenarios nor --methods");
    if (o->memories.count > 1 || o->types.count > 1 || o->ops.count > 1)
        return refuse(o, "--tune", "takes one kind of memory, one type and one op");
    if (!bench_memories[o->memories.items[0]].on_gpu)
        return refuse(o, "--tune", "needs GPU memory");
    for (size_t i = 0; i < o->calls.count; i++)
        if (o->calls.items[i] % BENCH_FORMS != BENCH_BLOCKING)
            return refuse(o, "--tune", "takes blocking calls only");
    return BENCH_RUN;
}

static bench_action check_verifying(bench_options *o, const char *const *given)
{
    if (given[SCENARIOS] != NULL || given[METHODS] != NULL || given[TUNE] != NULL)
        return refuse(o, "--verify", "takes none of --scenarios, --methods and --tune");
    for (size_t i = 0; i < o->memories.count; i++)
        if (!bench_memories[o->memories.items[i]].on_gpu)
            return refuse(o, "--verify", "needs GPU memory");
    return BENCH_RUN;
}

bench_action bench_options_parse(bench_options *options, int argc, char **argv)
{
    const char *given[FLAGS] = {0};
    *options = (bench_options){0};
    const bench_action action = collect(options, argc, argv, given);
    if (action != BENCH_RUN)
        return action;
    options->csv = given[CSV];
    options->label = given[LABEL];
    options->tune = given[TUNE];
    options->verify = given[VERIFY] != NULL;
    options->progress = given[PROGRESS] != NULL;

    for (flag_id flag = 0; flag < FLAGS; flag++) {
        const char *text = given[flag];
        if (text == NULL && options->verify)
            text = verify_defaults[flag];
        if (text == NULL && options->tune != NULL)
            text = flags[flag].tune_default;
        if (text == NULL)
            text = flags[flag].default_value;
        char why[BENCH_ERROR_BYTES];
        if (text != NULL && !parse_value(options, flag, text, why)) {
            (void)snprintf(options->error, sizeof options->error, "--%.20s: %.2000s",
                           flags[flag].name, why);
            return BENCH_REFUSE;
        }
    }
    if (options->verify)
        return check_verifying(options, given);
    return options->tune != NULL ? check_tuning(options, given) : BENCH_RUN;
}

void bench_options_free(bench_options *options)
{
    bench_list *lists[] = {&options->scenarios, &options->calls,    &options->types,
                           &options->ops,       &options->memories, &options->methods,
                           &options->backends,  &options->sizes};
    for (size_t i = 0; i < BENCH_COUNT(lists); i++)
        free(lists[i]->items);
}

void bench_options_print_help(void)
{
    printf("Usage: mpiexec -n RANKS gpmpi-bench [OPTION]...\n"
           "Times MPI calls on CUDA buffers, checks their results, and prints each time beside\n"
           "the floor: one launch and wait, plus the least traffic at the GPU's copy rate.\n\n"
           "A LIST is split by commas, or is 'all'. Every combination that exists is a row.\n\n");
    for (flag_id flag = 0; flag < FLAGS; flag++) {
        printf("  --%s", flags[flag].name);
        if (flags[flag].argument != NULL)
            printf(" %s", flags[flag].argument);
        if (flags[flag].default_value != NULL)
            printf("  [%s]", flags[flag].default_value);
        printf("\n      %s\n", flags[flag].help);
    }
    printf("\nScenarios:\n");
    for (size_t i = 0; i < bench_scenario_count; i++)
        printf("  %-19s %s\n", bench_scenarios[i].name, bench_scenarios[i].summary);
    printf("\nThe exit status is 1 after a wrong result or a failure, and 2 for bad usage.\n");
}
