/* Finds out what decides routes apart from the call: the MPI library, the GPUs and their links. It
 * asks the library and the driver, and reads the job's variables. It never asks gpmpi. */
#include "harness.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static library_kind library;

bool test_is_set_to(const char *variable, const char *value)
{
    const char *setting = getenv(variable);
    return setting && strcmp(setting, value) == 0;
}

/* ---- The MPI library ---- */

static int is_ucc_transport(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(object->dlpi_name, "libucc_tl_") != NULL;
}

bool test_uses_ucc(void)
{
    return dl_iterate_phdr(is_ucc_transport, NULL) != 0;
}

/* gpmpi answers this query too, so this finds the first other library that does. */
static int find_query(struct dl_phdr_info *object, size_t size, void *found)
{
    (void)size;
    if (!*object->dlpi_name || strstr(object->dlpi_name, "libgpmpi"))
        return 0;
    void *handle = dlopen(object->dlpi_name, RTLD_LAZY | RTLD_NOLOAD);
    void *query = handle ? dlsym(handle, "MPIX_Query_cuda_support") : NULL;
    Dl_info where;
    const bool own = query && dladdr(query, &where) && !strcmp(where.dli_fname, object->dlpi_name);
    if (handle)
        dlclose(handle);
    if (own)
        memcpy(found, &query, sizeof query);
    return own;
}

static library_kind ask_library(bool forced)
{
    int (*query)(void) = NULL;
    dl_iterate_phdr(find_query, (void *)&query);
    if (!forced && (!query || query() != 1))
        return LIBRARY_HOST_ONLY;
    return test_uses_ucc() ? LIBRARY_UCC : LIBRARY_AWARE;
}

void test_learn_library(void)
{
    const char *promised = getenv("TEST_AWARE_MPI");
    const bool forced = test_is_set_to("GPMPI_MPI_CUDA_AWARE", "1");
    if (promised &&
        ask_library(false) != (strcmp(promised, "ucc") == 0 ? LIBRARY_UCC : LIBRARY_AWARE))
        test_abort("--aware-mpi=%s, but the MPI library is %s", promised,
                   ask_library(false) == LIBRARY_HOST_ONLY ? "not CUDA-aware"
                   : ask_library(false) == LIBRARY_UCC     ? "using UCC"
                                                           : "not using UCC");
    library = test_is_set_to("GPMPI_MPI_CUDA_AWARE", "0") ? LIBRARY_HOST_ONLY : ask_library(forced);
    if (library == LIBRARY_AWARE && !forced && test_is_set_to("EMU_AWARE_MPI", "lies"))
        library = LIBRARY_LIES;
}

library_kind test_library(void)
{
    return library;
}

static void skip(void)
{
    test_skip("needs a CUDA-aware MPI library");
}

void test_run_if_aware(const test_case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        test_run(cases[i].name, library >= LIBRARY_AWARE ? cases[i].run : skip);
}

int test_error_class(int code)
{
    int class = MPI_SUCCESS;
    MPI_Error_class(code, &class);
    return class;
}

bool test_on_open_mpi(void)
{
#ifdef OPEN_MPI
    return true;
#else
    return false;
#endif
}

bool test_library_may_get(mem_kind kind)
{
    return !mem_has_chunks(kind) &&
           ((kind != MEM_POOL && kind != MEM_SHAREABLE_POOL) || test_on_open_mpi());
}

bool test_nccl_uses_tcp(void)
{
    if (test_on_stand_in())
        return getenv("EMU_NCCL_TCP") != NULL;
    return test_is_set_to("NCCL_NET", "Socket") || access("/dev/infiniband", F_OK) != 0;
}

/* ---- GPUs and links ---- */

bool test_poses_gpu(void)
{
    return getenv("GPMPI_POSE_GPU") != NULL;
}

static int next_number(const char **list)
{
    char *end;
    const int number = (int)strtol(*list, &end, 10);
    *list = end + (*end != '\0');
    return number;
}

test_gpu test_own_gpu(void)
{
    const char *pose = getenv("GPMPI_POSE_GPU"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    test_gpu gpu = {0};
    CUdevice device;
    if (!test_has_gpu())
        return gpu;
    CU(cuCtxGetDevice(&device));
    CU(cuDeviceGetUuid(&gpu.uuid, device));
    gpu.pose = pose ? next_number(&pose) + 1 : 0;
    gpu.number = device;
    gpu.visible = visible && test_on_stand_in() ? 0 : UINT32_MAX;
    for (int ordinal = 0; gpu.visible != UINT32_MAX && visible && *visible; ordinal++) {
        const int number = next_number(&visible);
        gpu.visible |= UINT32_C(1) << number;
        gpu.number = ordinal == device ? number : gpu.number;
    }
    return gpu;
}

bool test_same_gpu(const test_gpu *a, const test_gpu *b)
{
    return memcmp(&a->uuid, &b->uuid, sizeof a->uuid) == 0 && a->pose == b->pose;
}

/* Whether a variable of the stand-in, such as EMU_IPC_FAIL=0-1,2-3, has this pair. */
static bool lists_pair(const char *variable, int a, int b)
{
    if (test_is_set_to(variable, "all"))
        return true;
    for (const char *list = getenv(variable); list && *list;) {
        const int first = next_number(&list), second = next_number(&list);
        if ((first == a && second == b) || (first == b && second == a))
            return true;
    }
    return false;
}

const char *test_link_fault(const test_gpu *a, const test_gpu *b)
{
    if (memcmp(&a->uuid, &b->uuid, sizeof a->uuid) == 0)
        return NULL;
    const bool hidden = !(a->visible >> b->number & 1);
    if (test_is_set_to("EMU_PEER_ACCESS", "0") ||
        lists_pair("EMU_IPC_FAIL", a->number, b->number) ||
        (hidden && !test_is_set_to("EMU_IPC_HIDDEN", "1")))
        return "no-peer-access";
    if (lists_pair("EMU_LINK_BROKEN", a->number, b->number))
        return "trial-failed";
    const bool timed = test_is_set_to("GPMPI_TRIAL", "speed");
    return timed && getenv("EMU_LINK_NS_PER_KIB") ? "trial-slow" : NULL;
}
