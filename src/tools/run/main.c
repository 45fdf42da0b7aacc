/* gpmpi-run: sets up one rank's environment to preload gpmpi, then executes the MPI program. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config.h"
#include "tools/locate.h"
#include "tools/run/bind.h"
#include "tools/run/choose.h"
#include "tools/run/mps.h"
#include "util/settings.h"
#include "util/switches.h"

/* The exit codes of env(1), which programs seldom use for themselves. */
enum {
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

static const char usage[] =
    "Usage: mpiexec -n N gpmpi-run [OPTION]... PROGRAM [ARGUMENT]...\n"
    "Runs an MPI program with gpmpi preloaded, so that its MPI calls take CUDA buffers.\n"
    "\n"
    "  -b, --bind      give each rank one GPU: its own if there are enough, and a near one\n"
    "      --mps       run the job under its own MPS daemon, for ranks that share a GPU\n"
    "      --mpi=FILE  the MPI library that the program will load, if it links none\n"
    "      --libraries print the gpmpi and MPI libraries chosen for the program, and exit\n"
    "  -v, --verbose   print each variable that is set\n"
    "  -h, --help      print this help\n"
    "  -V, --version   print the version\n"
    "\n"
    "GPMPI_REPORT=1 shows how each call was served. gpmpi-info checks this machine.\n";

static struct {
    bool bind, mps, libraries, verbose;
    const char *mpi;
} options;

__attribute__((format(printf, 2, 3))) static _Noreturn void fail(int status, const char *format,
                                                                 ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "gpmpi-run: %s\n", text);
    exit(status);
}

static void set_variable(const char *name, const char *value)
{
    if (setenv(name, value, 1) != 0)
        fail(EXIT_OWN_FAILURE, "cannot set %s: %s", name, strerror(errno));
    if (options.verbose)
        fprintf(stderr, "gpmpi-run: %s=%s\n", name, value);
}

static void add_to_list(const char *name, const char *item, bool first)
{
    const char *value = getenv(name), *list = value ? value : "";
    char *longer = NULL;
    if (asprintf(&longer, "%s%s%s", first ? item : list, *list ? ":" : "", first ? list : item) < 0)
        fail(EXIT_OWN_FAILURE, "out of memory");
    set_variable(name, longer);
    free(longer);
}

static bool already_preloaded(void)
{
    for (gpmpi_text rest = gpmpi_text_of(getenv("LD_PRELOAD")); rest.length > 0;) {
        gpmpi_text name = gpmpi_text_cut(&rest, ":/ ", NULL);
        if (gpmpi_text_drop_prefix(&name, GPMPI_LIBRARY_NAME))
            return true;
    }
    return false;
}

static gpmpi_choice choose_build(const char *program)
{
    gpmpi_choice choice = {0};
    gpmpi_message why = {0};
    if (!gpmpi_choose_build(program, options.mpi, &choice, &why))
        fail(EXIT_OWN_FAILURE, "%s", why.text);
    return choice;
}

static void add_to_preload(char *library)
{
    if (strchr(library, ':'))
        fail(EXIT_OWN_FAILURE,
             "the dynamic linker cannot preload %s; move it to a path without ':'", library);
    /* A space separates entries in LD_PRELOAD but not in LD_LIBRARY_PATH, so a folder with a space
     * goes in the latter. gpmpi goes last in LD_PRELOAD, because a sanitizer or profiler that is
     * already there must stay first. */
    if (strchr(library, ' ')) {
        add_to_list("LD_PRELOAD", strrchr(library, '/') ? strrchr(library, '/') + 1 : library,
                    false);
        add_to_list("LD_LIBRARY_PATH", dirname(library), true);
    } else {
        add_to_list("LD_PRELOAD", library, false);
    }
}

static void preload(const char *program)
{
    if (already_preloaded())
        return;
    gpmpi_choice choice = choose_build(program);
    const bool finds_mpi = gpmpi_choose_finds_mpi(&choice);
    add_to_preload(choice.library);
    if (finds_mpi)
        return;
    /* The preload must also load in the program's children, which link no MPI. Preloading a linked
     * MPI library would put it before a profiler that the program links too. */
    if (choice.linked)
        add_to_list("LD_LIBRARY_PATH", dirname(choice.mpi), false);
    else
        add_to_preload(choice.mpi);
}

static _Noreturn void print_libraries(const char *program)
{
    const gpmpi_choice choice = choose_build(program);
    puts(choice.library);
    if (choice.mpi[0] != '\0')
        puts(choice.mpi);
    exit(EXIT_SUCCESS);
}

static void set_switches(void)
{
    /* With GPMPI_DISABLE set, the variables would be untrue. A bad setting is ignored here, because
     * MPI_Init reports it. */
    char ignored[1];
    if (gpmpi_settings_load(ignored, sizeof ignored) && gpmpi_config.disable)
        return;
    gpmpi_switches_set(set_variable);
}

static void bind_gpu(void)
{
    gpmpi_message visible = {0};
    gpmpi_message why = {0};
    const bool chosen = gpmpi_bind_choose(GPMPI_BIND_TIMEOUT_MS, &visible, &why);
    if (chosen)
        set_variable("CUDA_VISIBLE_DEVICES", visible.text);
    if (why.text[0] != '\0')
        fprintf(stderr, "gpmpi-run: warning: --bind %s: %s\n",
                chosen ? "ignores which GPUs are near" : "has no effect", why.text);
}

static void read_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"bind", no_argument, NULL, 'b'},      {"mps", no_argument, NULL, 'm'},
        {"mpi", required_argument, NULL, 'M'}, {"libraries", no_argument, NULL, 'L'},
        {"verbose", no_argument, NULL, 'v'},   {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},   {0}};
    /* With "+" the options end at the program, which keeps its own. */
    for (int option; (option = getopt_long(argc, argv, "+bvhV", known, NULL)) != -1;) {
        switch (option) {
        case 'b':
            options.bind = true;
            break;
        case 'm':
            options.mps = true;
            break;
        case 'M':
            options.mpi = optarg;
            break;
        case 'L':
            options.libraries = true;
            break;
        case 'v':
            options.verbose = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        case 'V':
            puts("gpmpi-run " PACKAGE_VERSION " (" GPMPI_MPI_NAME ")");
            exit(EXIT_SUCCESS);
        default:
            fail(EXIT_OWN_FAILURE, "mpiexec's options go before gpmpi-run; see gpmpi-run --help");
        }
    }
    if (optind >= argc)
        fail(EXIT_OWN_FAILURE, "no program is named, as in: mpiexec -n 4 gpmpi-run ./app");
}

int main(int argc, char **argv)
{
    read_options(argc, argv);
    if (options.libraries)
        print_libraries(argv[optind]);
    if (options.bind)
        bind_gpu();
    if (options.mps)
        gpmpi_mps_join(set_variable);
    preload(argv[optind]);
    set_switches();

    const char *program = argv[optind];
    execvp(program, argv + optind);
    const int error = errno;
    const bool here = error == ENOENT && !strchr(program, '/') && access(program, X_OK) == 0;
    fail(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s: %s%s%s", program,
         strerror(error), here ? "; it is not on PATH, so write ./" : "", here ? program : "");
}
