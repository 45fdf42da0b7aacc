#include "runtime/aware.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/retry.h"
#include "cuda/trial.h"
#include "util/settings.h"

#define PAGE_BYTES (64 * GPMPI_KIB) /* a whole page on any processor */
#define TEST_BYTES 256

static MPI_Comm self = MPI_COMM_NULL;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held during the test */
/* The context of the test. `passed` is written first, and this then with release order. */
static gpmpi_gpu *_Atomic tested;
static bool passed;

/* UCC loads its transports when it starts. The UCC library itself may be linked and never used. */
static int is_ucc_transport(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    return object->dlpi_name && strstr(object->dlpi_name, "libucc_tl_");
}

gpmpi_mpi_support gpmpi_aware_claim(void)
{
    int (*query)(void) = (int (*)(void))dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
    gpmpi_process.has_ucc = dl_iterate_phdr(is_ucc_transport, NULL);
    if (gpmpi_config.mpi_cuda_aware == GPMPI_SWITCH_OFF ||
        (gpmpi_config.mpi_cuda_aware == GPMPI_SWITCH_AUTO && !(query && query() == 1)))
        return GPMPI_MPI_HOST_ONLY;
    return gpmpi_process.has_ucc ? GPMPI_MPI_UCC : GPMPI_MPI_FAMILY_SUPPORT;
}

void gpmpi_aware_start(MPI_Comm own)
{
    self = own;
}

/* Has the library move the first TEST_BYTES at `page` to the two places after them. Messages and
 * collectives take different ways through a library. */
static bool move_in_library(uint64_t page)
{
    char *data = gpmpi_pointer(page);
    return GPMPI_REAL(Sendrecv)(data, TEST_BYTES, MPI_BYTE, 0, 0, data + TEST_BYTES, TEST_BYTES,
                                MPI_BYTE, 0, 0, self, MPI_STATUS_IGNORE) == MPI_SUCCESS &&
           GPMPI_REAL(Alltoall)(data, TEST_BYTES, MPI_BYTE, data + (size_t)2 * TEST_BYTES,
                                TEST_BYTES, MPI_BYTE, self) == MPI_SUCCESS;
}

/* The driver reserves the addresses of device memory in the process, with no access. While this
 * allows access, the CPU finds zeroed host pages there, which have nothing to do with the GPU's
 * bytes. A library that takes the address for host memory then copies those zeros, where it would
 * otherwise crash. */
static bool run_test(gpmpi_gpu *gpu)
{
    uint64_t words[3][TEST_BYTES / sizeof(uint64_t)] = {0}, page = 0;
    gpmpi_trial_fill(words[0], TEST_BYTES, gpu->key);
    if (GPMPI_RETRY(gpmpi_trial_memory(gpu, &page)) != GPMPI_OK)
        return false;
    page += GPMPI_TRIAL_MPI_PAGES;
    if (gpmpi_trial_copy(gpu, page, gpmpi_address(words), sizeof words) != GPMPI_OK ||
        mprotect(gpmpi_pointer(page), PAGE_BYTES, PROT_READ | PROT_WRITE) != 0)
        return false;
    const bool moved = move_in_library(page);
    (void)mprotect(gpmpi_pointer(page), PAGE_BYTES, PROT_NONE);
    return moved && gpmpi_trial_copy(gpu, gpmpi_address(words), page, sizeof words) == GPMPI_OK &&
           gpmpi_trial_check(words[1], TEST_BYTES, gpu->key) &&
           gpmpi_trial_check(words[2], TEST_BYTES, gpu->key);
}

static void test_once(gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    pthread_mutex_lock(&lock);
    if (!atomic_load(&tested)) {
        passed = gpmpi_config.mpi_cuda_aware == GPMPI_SWITCH_ON;
        if (!passed && gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK) {
            passed = run_test(gpu);
            gpmpi_gpu_leave(&guard);
        }
        if (!passed)
            GPMPI_WARN("the MPI library says that it is CUDA-aware, but has not passed a test with "
                       "device memory, so it will get none; GPMPI_MPI_CUDA_AWARE=0 or 1 skips the "
                       "test");
        atomic_store_explicit(&tested, gpu, memory_order_release);
    }
    pthread_mutex_unlock(&lock);
}

/* Libraries make their streams once, in the context that is current at their first use. So they get
 * only that context's memory, and only while it is current. */
gpmpi_reason gpmpi_aware_gpu_obstacle(gpmpi_gpu *gpu)
{
    CUcontext current = NULL;
    if (gpmpi_process.mpi == GPMPI_MPI_HOST_ONLY)
        return GPMPI_WHY_MPI_NOT_AWARE;
    if (!gpu || gpmpi_cu.cuCtxGetCurrent(&current) != CUDA_SUCCESS || current != gpu->context)
        return GPMPI_WHY_MPI_LIMIT;
    if (!atomic_load_explicit(&tested, memory_order_acquire))
        test_once(gpu);
    if (!passed || gpmpi_runtime_has_failed_trial(GPMPI_BACKEND_NATIVE))
        return GPMPI_WHY_TRIAL_FAILED;
    return gpu == atomic_load_explicit(&tested, memory_order_relaxed) ? GPMPI_WHY_NONE
                                                                      : GPMPI_WHY_MPI_LIMIT;
}

/* UCX crashes on `__device__` variables, and keeps stale mappings of cuMemCreate ranges. */
gpmpi_reason gpmpi_aware_obstacle(const gpmpi_memory *memory)
{
    const gpmpi_reason obstacle = gpmpi_aware_gpu_obstacle(memory->gpu);
    if (obstacle != GPMPI_WHY_NONE || memory->kind == GPMPI_MEMORY_IPC)
        return obstacle;
    return memory->kind == GPMPI_MEMORY_MANAGED ||
                   (GPMPI_MPI_FAMILY_TAKES_POOLS && memory->kind != GPMPI_MEMORY_MIXED &&
                    gpmpi_pointer_pool(memory->base))
               ? GPMPI_WHY_NONE
               : GPMPI_WHY_MPI_LIMIT;
}
