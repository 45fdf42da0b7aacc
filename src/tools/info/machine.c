/* gpmpi-info with no option: will gpmpi work on this machine, and how? */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cuda.h>

#include "config.h"
#include "tools/info/info.h"
#include "tools/locate.h"
#include "tools/survey.h"
#include "topo/topo.h"
#include "util/settings.h"
#include "util/units.h"

#define LEAST_NCCL 21800

extern const unsigned char gpmpi_fatbin[];

/* A PROBLEM stops gpmpi from serving device buffers, or stops the job. With a LIMIT, gpmpi works
 * but takes slower routes. */
typedef enum severity {
    PROBLEM,
    LIMIT
} severity;

static int problems;

static void finding(severity how_bad, const char *what, const char *cure)
{
    gpmpi_info_field(how_bad == PROBLEM ? "  problem" : "  limit", "%s", what);
    gpmpi_info_field("  cure", "%s", cure);
    problems += how_bad == PROBLEM;
}

static void check_build(void)
{
    char *library = gpmpi_locate_library(GPMPI_FLAVOR);
    gpmpi_info_field("gpmpi", "%s", gpmpi_version());
    gpmpi_info_field("built for", "%s (start jobs with %s), CUDA %d.%d", GPMPI_MPI_NAME,
                     GPMPI_MPIEXEC, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    gpmpi_info_field("library", "%s", library ? library : "not found");
    if (!library)
        finding(PROBLEM, GPMPI_LIBRARY_NAME " is neither near this program nor in " GPMPI_LIBDIR,
                "install gpmpi again, and move bin and lib only together");
    free(library);
}

static void check_settings(void)
{
    char message[GPMPI_SETTINGS_MESSAGE];
    gpmpi_message changed = {0};
    for (const gpmpi_setting *setting = gpmpi_setting_table; setting->name; setting++)
        if (gpmpi_setting_value(setting).length > 0)
            gpmpi_message_add(&changed, "%s=%s ", setting->name,
                              gpmpi_text_quote(gpmpi_setting_value(setting)).text);
    gpmpi_info_field("settings", "%s", changed.text[0] ? changed.text : "the defaults");
    if (!gpmpi_settings_load(message, sizeof message))
        finding(PROBLEM, message, "correct or unset it: it stops every job in MPI_Init");
    else if (gpmpi_config.disable)
        finding(PROBLEM, "GPMPI_DISABLE turns gpmpi off", "unset it");
}

static void check_driver(const gpmpi_survey *survey)
{
    gpmpi_message what = {0};
    if (survey->driver_version == 0) {
        gpmpi_info_field("driver", "none");
        finding(PROBLEM, survey->why_none.text,
                "run this on a GPU node; there, install NVIDIA's driver, or give the container its "
                "GPUs (docker run --gpus all, apptainer run --nv)");
        return;
    }
    gpmpi_info_field("driver", "for CUDA %d.%d", survey->driver_version / 1000,
                     survey->driver_version % 1000 / 10);
    if (survey->driver_version / 1000 < CUDA_VERSION / 1000)
        finding(PROBLEM, "the driver is older than the toolkit that gpmpi was built with",
                "update the driver, or build with an older toolkit (12.0 at the least)");
    if (survey->count > 0)
        return;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    gpmpi_message_add(&what, "the driver offers no GPU (%s)", survey->why_none.text);
    if (visible)
        gpmpi_message_add(&what, ", with CUDA_VISIBLE_DEVICES=%s",
                          gpmpi_text_quote(gpmpi_text_of(visible)).text);
    finding(PROBLEM, what.text,
            "compare CUDA_VISIBLE_DEVICES with nvidia-smi -L; in a batch job, ask for GPUs");
}

/* Returns NCCL's version as major * 10000 + minor * 100 + patch, or 0 if NCCL cannot be loaded. */
static int nccl_version(void)
{
    int version = 0;
    int (*get_version)(int *) = NULL;
    void *nccl = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
    const void *address = nccl ? dlsym(nccl, "ncclGetVersion") : NULL;
    memcpy(&get_version, &address, sizeof address);
    if (!get_version || get_version(&version) != 0)
        return 0;
    /* Before 2.9 the major number counted in thousands. */
    return version < 10000 ? version / 1000 * 10000 + version % 1000 : version;
}

static bool check_nccl(void)
{
    const int version = nccl_version();
    if (version == 0)
        gpmpi_info_field("NCCL", "none");
    else
        gpmpi_info_field("NCCL", "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    if (version < LEAST_NCCL)
        finding(LIMIT, "without a recent NCCL, calls between GPUs go through host memory",
                gpmpi_reason_cure(GPMPI_WHY_NO_NCCL));
    return version >= LEAST_NCCL;
}

static void print_locality(const char *bus_id)
{
    char cpus[256];
    const int node = gpmpi_topo_numa_node(bus_id);
    if (!gpmpi_topo_cpus(bus_id, cpus, sizeof cpus))
        gpmpi_info_field("", "PCI %s, locality unknown", bus_id);
    else if (node < 0)
        gpmpi_info_field("", "PCI %s, near CPUs %s", bus_id, cpus);
    else
        gpmpi_info_field("", "PCI %s, near CPUs %s, NUMA node %d", bus_id, cpus, node);
}

static void check_gpu(const gpmpi_survey_gpu *gpu, size_t ordinal)
{
    gpmpi_message label = {0};
    gpmpi_message_add(&label, "GPU %zu", ordinal);
    gpmpi_info_field(label.text, "%s, %s, compute capability %d.%d", gpu->name,
                     gpmpi_units_volume(gpu->memory).text, gpu->major, gpu->minor);
    print_locality(gpu->bus_id);
    if (gpu->exclusive)
        finding(LIMIT, "its compute mode does not let ranks share it",
                "start MPS (nvidia-cuda-mps-control -d), or have nvidia-smi -c DEFAULT run");

    const char *error = gpmpi_survey_try_module(ordinal, gpmpi_fatbin);
    if (!error)
        return;
    gpmpi_message what = {0};
    gpmpi_message cure = {0};
    gpmpi_message_add(&what, "gpmpi's kernels do not load on it: %s", error);
    gpmpi_message_add(&cure,
                      "if nvidia-smi shows it free, build gpmpi with --with-cuda-arch=%d%d and a "
                      "toolkit no newer than the driver",
                      gpu->major, gpu->minor);
    finding(PROBLEM, what.text, cure.text);
}

static void check_peer_access(const gpmpi_survey *survey)
{
    bool complete = true;
    printf("%-12s", "peer access");
    for (size_t to = 0; to < survey->count; to++)
        printf(" %3zu", to);
    for (size_t from = 0; from < survey->count; from++) {
        printf("\n  from %-5zu", from);
        for (size_t to = 0; to < survey->count; to++) {
            const bool reaches = survey->gpus[from].peer[to];
            printf(" %3s", from == to ? "-" : (reaches ? "yes" : "no"));
            complete = complete && reaches;
        }
    }
    putchar('\n');
    if (!complete)
        finding(LIMIT, "direct cannot span GPUs that lack peer access to each other",
                "leave those to NCCL, as is the default; nvidia-smi topo -m shows the links");
}

int gpmpi_info_machine(void)
{
    static gpmpi_survey survey;
    check_build();
    check_settings();
    gpmpi_survey_take(&survey);
    check_driver(&survey);
    const bool nccl = check_nccl();
    for (size_t i = 0; i < survey.count; i++)
        check_gpu(&survey.gpus[i], i);
    if (survey.count > 1)
        check_peer_access(&survey);
    gpmpi_topo_finish();

    putchar('\n');
    if (problems > 0) {
        gpmpi_info_field("verdict", "not ready: %d problem%s above", problems,
                         problems == 1 ? "" : "s");
        return EXIT_FAILURE;
    }
    gpmpi_info_field("verdict",
                     "ready. By default, the ranks of a host use direct, and %s. --explain "
                     "gives the route of any one call.",
                     nccl ? "large blocking calls between hosts use nccl"
                          : "calls between hosts go through the MPI library");
    return EXIT_SUCCESS;
}
