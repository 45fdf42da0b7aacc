/* gpmpi-info: the command line. */
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "config.h"
#include "runtime/aware.h"
#include "select/select.h"
#include "tools/info/info.h"
#include "util/settings.h"
#include "util/units.h"

#define EXIT_USAGE 2

static const char version[] = "gpmpi-info " PACKAGE_VERSION " (" GPMPI_MPI_NAME ")\n";

static const char usage[] =
    "Usage: gpmpi-info [--settings | --reasons | --explain CALL [OPTION]...]\n"
    "Says whether gpmpi will work on this machine, and how.\n"
    "\n"
    "  -s, --settings        list each setting with its value, meaning and default\n"
    "  -r, --reasons         list the reasons that a route can have, and their cures\n"
    "  -e, --explain CALL    give the route of a call, such as MPI_Iallreduce or bcast\n"
    "  -h, --help            print this help\n"
    "  -V, --version         print the version\n"
    "\n"
    "These describe the call for --explain:\n"
    "      --size BYTES      the largest buffer that any rank sends or receives (1M)\n"
    "      --ranks N         ranks in the communicator (2, or one for each GPU)\n"
    "      --gpus N          GPUs that they use in all (one for each host)\n"
    "      --hosts N         hosts that they run on (1)\n"
    "      --memory KIND     device (cudaMalloc), pool, vmm, pool-fd, vmm-fd, managed, host, or\n"
    "                        mixed for device on some ranks and host on others (device)\n"
    "      --user-op         the op is the program's own, or the type is long double\n"
    "      --mps             the ranks share their GPU through MPS\n"
    "      --first-use       an allocation is in a collective for the first time\n"
    "      --cold            the communicator has carried only host buffers so far\n"
    "      --intercomm       it is an intercommunicator\n"
    "      --no-nccl         NCCL is absent\n"
    "      --no-peer-access  the GPUs cannot reach each other's memory\n"
    "      --cuda-aware      the MPI library is CUDA-aware\n"
    "      --ucc             it is, and its collectives go through UCC\n";

/* The options that describe a call; letters stand for the others. */
enum {
    SIZE = 256,
    RANKS,
    GPUS,
    HOSTS,
    MEMORY,
    USER_OP,
    MPS,
    FIRST_USE,
    COLD,
    INTERCOMM,
    NO_NCCL,
    NO_PEER_ACCESS,
    CUDA_AWARE,
    UCC
};

static const struct option known[] = {{"settings", no_argument, NULL, 's'},
                                      {"reasons", no_argument, NULL, 'r'},
                                      {"explain", required_argument, NULL, 'e'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"version", no_argument, NULL, 'V'},
                                      {"size", required_argument, NULL, SIZE},
                                      {"ranks", required_argument, NULL, RANKS},
                                      {"gpus", required_argument, NULL, GPUS},
                                      {"hosts", required_argument, NULL, HOSTS},
                                      {"memory", required_argument, NULL, MEMORY},
                                      {"user-op", no_argument, NULL, USER_OP},
                                      {"mps", no_argument, NULL, MPS},
                                      {"first-use", no_argument, NULL, FIRST_USE},
                                      {"cold", no_argument, NULL, COLD},
                                      {"intercomm", no_argument, NULL, INTERCOMM},
                                      {"no-nccl", no_argument, NULL, NO_NCCL},
                                      {"no-peer-access", no_argument, NULL, NO_PEER_ACCESS},
                                      {"cuda-aware", no_argument, NULL, CUDA_AWARE},
                                      {"ucc", no_argument, NULL, UCC},
                                      {0}};

__attribute__((format(printf, 1, 2))) static _Noreturn void refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("gpmpi-info: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_USAGE);
}

static bool has_form(gpmpi_kind kind, gpmpi_form form)
{
    if (kind >= GPMPI_PUT && kind <= GPMPI_ACCUMULATE)
        return form == GPMPI_BLOCKING;
    if (kind == GPMPI_PSEND || kind == GPMPI_PRECV)
        return form == GPMPI_PERSISTENT;
    if (kind == GPMPI_FILE_READ || kind == GPMPI_FILE_WRITE)
        return form != GPMPI_PERSISTENT;
    return true;
}

/* Takes MPI's name for any form of a call, with or without "MPI_" and "_c". */
static void read_call(const char *word, gpmpi_question *question)
{
    gpmpi_text name = gpmpi_text_trim(gpmpi_text_of(word));
    size_t least = SIZE_MAX;
    gpmpi_text_drop_prefix(&name, "MPI_");
    if (gpmpi_text_ends_with(name, "_c"))
        name.length -= 2;
    for (gpmpi_kind kind = GPMPI_BCAST; kind < GPMPI_KINDS; kind++) {
        for (gpmpi_form form = GPMPI_BLOCKING; form < GPMPI_FORMS; form++) {
            const char *bare = gpmpi_kind_mpi_name(kind, form) + sizeof "MPI_" - 1;
            const size_t distance = gpmpi_text_distance(name, bare);
            if (distance < least && has_form(kind, form)) {
                least = distance;
                question->kind = kind;
                question->form = form;
            }
        }
    }
    if (least > 0)
        refuse("\"%s\" is not a call that --explain knows; the nearest is %s", word,
               gpmpi_kind_mpi_name(question->kind, question->form));
}

static uint32_t read_count(const char *option, const char *word)
{
    char *end = NULL;
    const long count = strtol(word, &end, 10);
    if (*end || count < 1 || count > INT32_MAX)
        refuse("%s takes a whole number from 1 up, not \"%s\"", option, word);
    return (uint32_t)count;
}

static void read_memory(const char *word, gpmpi_question *question)
{
    static const struct {
        const char *name;
        uint32_t traits;
    } kinds[] = {
        {"device", GPMPI_HAS_DEVICE},
        {"pool", GPMPI_HAS_DEVICE | GPMPI_HAS_UNMAPPABLE |
                     (GPMPI_MPI_FAMILY_TAKES_POOLS ? 0 : GPMPI_HAS_MPI_LIMIT)},
        {"vmm", GPMPI_HAS_DEVICE | GPMPI_HAS_UNMAPPABLE | GPMPI_HAS_MPI_LIMIT},
        {"pool-fd", GPMPI_HAS_DEVICE | (GPMPI_MPI_FAMILY_TAKES_POOLS ? 0 : GPMPI_HAS_MPI_LIMIT)},
        {"vmm-fd", GPMPI_HAS_DEVICE | GPMPI_HAS_MPI_LIMIT},
        {"managed", GPMPI_HAS_DEVICE | GPMPI_HAS_UNMAPPABLE},
        {"host", GPMPI_HAS_HOST},
        {"mixed", GPMPI_HAS_DEVICE | GPMPI_HAS_HOST},
    };
    question->traits &=
        ~(uint32_t)(GPMPI_HAS_DEVICE | GPMPI_HAS_HOST | GPMPI_HAS_UNMAPPABLE | GPMPI_HAS_MPI_LIMIT);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (gpmpi_text_is(gpmpi_text_of(word), kinds[i].name)) {
            question->traits |= kinds[i].traits;
            question->managed = gpmpi_text_is(gpmpi_text_of(word), "managed");
            return;
        }
    }
    refuse("--memory takes device, pool, vmm, pool-fd, vmm-fd, managed, host or mixed, not \"%s\"",
           word);
}

static void read_detail(int option, const char *word, gpmpi_question *question)
{
    if (option == SIZE && !gpmpi_units_read_size(gpmpi_text_of(word), &question->bytes))
        refuse("--size takes bytes, such as 4096, 64K or 1.5MiB, not \"%s\"", word);
    if (option == RANKS)
        question->ranks = read_count("--ranks", word);
    if (option == GPUS)
        question->gpus = read_count("--gpus", word);
    if (option == HOSTS)
        question->hosts = read_count("--hosts", word);
    if (option == MEMORY)
        read_memory(word, question);
    question->traits |= option == USER_OP ? GPMPI_HAS_HOST_OP : 0U;
    question->traits |= option == MPS ? GPMPI_HAS_MPS : 0U;
    question->traits |= option == FIRST_USE ? GPMPI_HAS_NEW : 0U;
    question->cold |= option == COLD;
    question->intercomm |= option == INTERCOMM;
    question->no_nccl |= option == NO_NCCL;
    question->no_peer_access |= option == NO_PEER_ACCESS;
    if (option == UCC || (option == CUDA_AWARE && question->mpi != GPMPI_MPI_UCC))
        question->mpi = option == UCC ? GPMPI_MPI_UCC : GPMPI_MPI_FAMILY_SUPPORT;
}

static void complete(gpmpi_question *question)
{
    if (question->kind == GPMPI_REDUCE_LOCAL)
        question->ranks = question->gpus = question->hosts = 1;
    if (question->gpus == 0)
        question->gpus = question->hosts;
    if (question->ranks == 0)
        question->ranks = question->gpus > 2 ? question->gpus : 2;
    if (question->hosts > question->gpus || question->gpus > question->ranks)
        refuse("each host needs a GPU and each GPU a rank: --hosts <= --gpus <= --ranks");
}

static int act(int action, gpmpi_question *question)
{
    switch (action) {
    case 's':
        return gpmpi_info_settings();
    case 'r':
        return gpmpi_info_reasons();
    case 'e':
        complete(question);
        return gpmpi_info_explain(question);
    default:
        return gpmpi_info_machine();
    }
}

int main(int argc, char **argv)
{
    gpmpi_question question = {.bytes = 1 << 20, .hosts = 1, .traits = GPMPI_HAS_DEVICE};
    int action = 0;
    bool described = false;
    for (int option; (option = getopt_long(argc, argv, "sre:hV", known, NULL)) != -1;) {
        if (option == '?')
            refuse("see gpmpi-info --help");
        if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage : version, stdout);
            return EXIT_SUCCESS;
        }
        if (option >= SIZE) {
            read_detail(option, optarg, &question);
            described = true;
            continue;
        }
        if (action)
            refuse("give only one of --settings, --reasons and --explain");
        action = option;
        if (option == 'e')
            read_call(optarg, &question);
    }
    if (optind < argc)
        refuse("unexpected argument \"%s\"; see gpmpi-info --help", argv[optind]);
    if (described && action != 'e')
        refuse("options that describe a call need --explain CALL");
    gpmpi_settings_warn_unknown();
    return act(action, &question);
}
