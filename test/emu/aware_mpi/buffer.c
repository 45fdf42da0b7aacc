/* Finds out which memory a buffer is in, and where the CPU can reach its bytes. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "../bridge.h"
#include "../env.h"
#include "aware.h"

#define ELSEWHERE_BYTES ((size_t)1 << 30)

static __typeof__(emu_memory_at) *memory_at;

/* The driver is found at run time, so that a library that lies can stand over a real one too. */
static void find_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    memory_at = driver ? (__typeof__(memory_at))dlsym(driver, "emu_memory_at") : NULL;
    if (!memory_at && aware_get_mode() != AWARE_LIES)
        emu_die("the CUDA-aware MPI stand-in needs the driver stand-in, unless it lies");
}

static MPI_Count number(aware_numbers array, int index)
{
    return array.width == sizeof(int) ? ((const int *)array.first)[index]
                                      : ((const MPI_Count *)array.first)[index];
}

/* Finds the first byte of a block, relative to its buffer. False if the block has no bytes, or has
 * arguments that the real library is to refuse. */
static bool find_block(const aware_layout *layout, int block, MPI_Count *offset)
{
    const MPI_Count count = layout->counts.first ? number(layout->counts, block) : layout->count;
    MPI_Datatype type = layout->types ? layout->types[block] : layout->type;
    MPI_Count size = 0, bound, extent, true_bound, true_extent;
    if (count > 0 && type != MPI_DATATYPE_NULL && type != (MPI_Datatype)0)
        AWARE_REAL(Type_size_x)(type, &size);
    if (size == 0)
        return false;
    AWARE_REAL(Type_get_extent_x)(type, &bound, &extent);
    AWARE_REAL(Type_get_true_extent_x)(type, &true_bound, &true_extent);
    const MPI_Count displ = layout->displs.first ? number(layout->displs, block) : 0;
    *offset = displ * (layout->types ? 1 : extent) + true_bound;
    return true;
}

/* Fresh memory, in place of a buffer that the library gets wrong. It is never unmapped. */
static void *elsewhere(void)
{
    void *memory = mmap(NULL, ELSEWHERE_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        emu_die("no address space for EMU_AWARE_MPI_WRONG");
    return memory;
}

/* Like real libraries, this looks only at the first byte of each block. */
void *aware_reach(aware_call *call, const void *buffer, const aware_layout *layout)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver);
    if (!memory_at || buffer == MPI_IN_PLACE)
        return (void *)buffer;
    const bool lies = aware_get_mode() == AWARE_LIES;
    bool found = false;
    uint64_t shift = 0;
    for (int block = 0; block < layout->blocks; block++) {
        MPI_Count offset;
        const bool unused = layout->counts.first && block < 64 && (call->null_peers >> block & 1);
        if (unused || !find_block(layout, block, &offset) || (!buffer && offset == 0))
            continue;
        const emu_memory memory = memory_at((uintptr_t)buffer + (uint64_t)offset);
        call->kinds |= memory.device ? AWARE_DEVICE : AWARE_HOST;
        if (lies)
            continue;
        if (memory.vmm)
            emu_die("%s got cuMemCreate memory: CUDA-aware MPI libraries get it wrong", call->name);
        if (found && memory.shift != shift)
            emu_die("%s got one buffer with blocks in different kinds of memory", call->name);
        found = true;
        shift = memory.shift;
    }
    if (!found && layout->blocks > 0)
        call->empty_kinds |= memory_at((uintptr_t)buffer).device ? AWARE_DEVICE : AWARE_HOST;
    const char *wrong = emu_env_text("EMU_AWARE_MPI_WRONG");
    if (shift != 0 && wrong && strcmp(wrong, call->name) == 0)
        return elsewhere();
    return (void *)((uintptr_t)buffer + shift); /* NOLINT(performance-no-int-to-ptr) */
}
