/* Tells by the return address whether a PMPI_ call comes from the MPI library itself. */
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "pmpi/entry.h"

#define REMEMBERED 64

/* The address range of a loaded file's code. Caching it is safe, because libraries that call MPI
 * are not unloaded while MPI runs. */
typedef struct code {
    uintptr_t start;
    _Atomic uintptr_t end; /* stored last, with release order, to publish the entry */
    bool library;
} code;

typedef struct search {
    uintptr_t address, start, end;
    uintptr_t mpi; /* some function of the MPI library's */
    bool library;
} search;

static code known[REMEMBERED];
static atomic_uint claimed;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Open MPI's components, ROMIO among them, are files of their own. */
static bool is_component(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return starts_with(name, "mca_") || starts_with(name, "libmca_");
}

static int find_segment(struct dl_phdr_info *file, size_t size, void *context)
{
    search *wanted = context;
    (void)size;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const uintptr_t start = file->dlpi_addr + file->dlpi_phdr[i].p_vaddr;
        const uintptr_t bytes = file->dlpi_phdr[i].p_memsz;
        if (file->dlpi_phdr[i].p_type != PT_LOAD || wanted->address - start >= bytes)
            continue;
        wanted->start = start;
        wanted->end = start + bytes;
        wanted->library = wanted->mpi - start < bytes || (uintptr_t)find_segment - start < bytes ||
                          is_component(file->dlpi_name);
        return 1;
    }
    return 0;
}

static bool is_in_library(const void *address)
{
    search wanted = {.address = (uintptr_t)address};
    const unsigned count = atomic_load_explicit(&claimed, memory_order_relaxed);
    for (unsigned i = 0; i < count && i < REMEMBERED; i++)
        if (wanted.address < atomic_load_explicit(&known[i].end, memory_order_acquire) &&
            wanted.address >= known[i].start)
            return known[i].library;
    wanted.mpi = (uintptr_t)GPMPI_REAL(Init);
    if (!dl_iterate_phdr(find_segment, &wanted) || count >= REMEMBERED)
        return wanted.library;
    const unsigned slot = atomic_fetch_add(&claimed, 1);
    if (slot < REMEMBERED) {
        known[slot].start = wanted.start;
        known[slot].library = wanted.library;
        atomic_store_explicit(&known[slot].end, wanted.end, memory_order_release);
    }
    return wanted.library;
}

/* The linker defines these two for the section of GPMPI_CALLS_TOOL. */
extern const char calls_tool_start[] __asm__("__start_gpmpi_calls_tool");
extern const char calls_tool_end[] __asm__("__stop_gpmpi_calls_tool");

bool gpmpi_caller_is_library(const void *address)
{
    return is_in_library(address) && ((uintptr_t)address < (uintptr_t)calls_tool_start ||
                                      (uintptr_t)address >= (uintptr_t)calls_tool_end);
}
