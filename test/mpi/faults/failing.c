/* Makes libgpmpi's calls to the C library fail. It redirects that library's own relocations, so
 * nobody else's calls are touched, and a sanitizer's allocator still serves the rest. */
#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_long countdown;
static _Atomic(const char *) failed;

static bool fails(const char *name)
{
    if (atomic_load(&countdown) <= 0 || atomic_fetch_sub(&countdown, 1) != 1)
        return false;
    failed = name;
    errno = ENOMEM;
    return true;
}

/* X(type, name, what a failure returns, parameters, arguments) */
#define FAILING_LIST(X)                                                                            \
    X(void *, malloc, NULL, (size_t bytes), (bytes))                                               \
    X(void *, calloc, NULL, (size_t count, size_t size), (count, size))                            \
    X(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))                              \
    X(void *, aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))           \
    X(void *, mmap, MAP_FAILED,                                                                    \
      (void *at, size_t bytes, int access, int flags, int fd, off_t from),                         \
      (at, bytes, access, flags, fd, from))                                                        \
    X(int, madvise, -1, (void *at, size_t bytes, int advice), (at, bytes, advice))                 \
    X(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))                    \
    X(int, ftruncate, -1, (int fd, off_t bytes), (fd, bytes))                                      \
    X(int, fchmod, -1, (int fd, mode_t mode), (fd, mode))                                          \
    X(int, fcntl, -1, (int fd, int command, void *argument), (fd, command, argument))              \
    X(int, open, -1, (const char *path, int flags, mode_t mode), (path, flags, mode))              \
    X(ssize_t, getrandom, -1, (void *to, size_t bytes, unsigned flags), (to, bytes, flags))        \
    X(int, pthread_create, EAGAIN,                                                                 \
      (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),       \
      (thread, how, run, argument))

#define X(type, name, failure, parameters, arguments)                                              \
    static type failing_##name parameters                                                          \
    {                                                                                              \
        return fails(#name) ? (failure) : name arguments;                                          \
    }
FAILING_LIST(X)
#undef X

typedef void (*function)(void);

static function replacement(const char *symbol)
{
#define X(type, name, failure, parameters, arguments)                                              \
    if (strcmp(symbol, #name) == 0)                                                                \
        return (function)failing_##name;
    FAILING_LIST(X)
#undef X
    return NULL;
}

static uintptr_t dynamic_entry(const struct link_map *library, long tag)
{
    const ElfW(Dyn) *entry = library->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static int redirect(const struct link_map *library, long table_tag, long size_tag)
{
    const ElfW(Sym) *symbols = (const ElfW(Sym) *)dynamic_entry(library, DT_SYMTAB);
    const char *names = (const char *)dynamic_entry(library, DT_STRTAB);
    const ElfW(Rela) *table = (const ElfW(Rela) *)dynamic_entry(library, table_tag);
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    int count = 0;
    if (!symbols || !names || !table)
        return 0;
    for (size_t i = 0; i < dynamic_entry(library, size_tag) / sizeof *table; i++) {
        const function failing = replacement(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);
        const uintptr_t slot = library->l_addr + table[i].r_offset;
        if (!failing)
            continue;
        if (mprotect((void *)(slot / page * page), page, PROT_READ | PROT_WRITE) != 0)
            test_abort("cannot write to libgpmpi's relocations");
        *(function *)slot = failing;
        count++;
    }
    return count;
}

/* Before main, so before gpmpi has a thread. */
__attribute__((constructor)) static void redirect_all(void)
{
    const struct link_map *library = _r_debug.r_map;
    while (library && !strstr(library->l_name, "libgpmpi.so"))
        library = library->l_next;
    if (!library ||
        redirect(library, DT_JMPREL, DT_PLTRELSZ) + redirect(library, DT_RELA, DT_RELASZ) == 0)
        test_abort("found no calls of libgpmpi's to redirect; it must be preloaded");
}

void fail_libc_call(long nth)
{
    if (nth > 0)
        failed = NULL;
    countdown = nth;
}

const char *failed_libc_call(void)
{
    return failed;
}
