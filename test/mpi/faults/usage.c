/* Measures what this process holds. */
#include "faults.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int64_t count_entries(const char *folder)
{
    int64_t count = 0;
    DIR *entries = opendir(folder);
    if (!entries)
        test_abort("cannot list %s", folder);
    for (const struct dirent *entry; (entry = readdir(entries));)
        count += entry->d_name[0] != '.';
    closedir(entries);
    return count;
}

/* The stand-in starts a stream's thread whenever that stream first gets work. Streams are counted
 * as CUDA objects, so their threads are left out. */
static int64_t count_threads(void)
{
    glob_t names;
    int64_t count = 0;
    if (glob("/proc/self/task/*/comm", 0, NULL, &names) != 0)
        test_abort("cannot list this process's threads");
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[32] = "";
        FILE *file = fopen(names.gl_pathv[i], "re");
        if (!file)
            continue;
        count += fgets(name, sizeof name, file) && strcmp(name, "emu-stream\n") != 0;
        fclose(file);
    }
    globfree(&names);
    return count;
}

static int64_t resident_bytes(void)
{
    char line[256] = "", *rest = line;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || !fgets(line, sizeof line, file))
        test_abort("cannot read /proc/self/statm");
    fclose(file);
    (void)strtoll(line, &rest, 10);
    return strtoll(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static int64_t heap_bytes(void)
{
#if __GLIBC_PREREQ(2, 33)
    const struct mallinfo2 heap = mallinfo2();
#else
    const struct mallinfo heap = mallinfo();
#endif
    return (int64_t)heap.uordblks + (int64_t)heap.hblkhd;
}

int64_t gpu_bytes_used(void)
{
    size_t free_bytes = 0, total = 0;
    CU(cuMemGetInfo(&free_bytes, &total));
    return (int64_t)(total - free_bytes);
}

long stand_in_count(const char *name)
{
    long (*count)(void);
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol && test_on_stand_in())
        test_abort("the stand-in has no %s", name);
    memcpy(&count, &symbol, sizeof symbol);
    return count ? count() : 0;
}

long stand_in_calls(const char *function)
{
    long (*calls)(const char *) = (long (*)(const char *))dlsym(RTLD_DEFAULT, "emu_calls");
    if (!calls && test_on_stand_in())
        test_abort("the stand-in has no emu_calls");
    return calls ? calls(function) : 0;
}

/* The rank that comes last launches, and a run of calls by one rank alone uses its other stream. */
void let_all_launch(void)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, 256 * KIB, 0);
    for (int turn = 0; turn < 4 * test_size; turn++) {
        meet();
        sleep_ms(turn % test_size == test_rank ? 20 : 0);
        MPI_Bcast(buffer.data, (int)buffer.size, MPI_BYTE, 0, MPI_COMM_WORLD);
    }
    for (int call = 0; call < 3; call++)
        MPI_Bcast(buffer.data, (int)buffer.size, MPI_BYTE, 0, MPI_COMM_SELF);
    buffer_free(&buffer);
}

usage usage_now(void)
{
    const bool sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") != NULL;
    return (usage){.heap = sanitized ? 0 : heap_bytes() - stand_in_count("emu_record_bytes"),
                   .resident = sanitized ? 0 : resident_bytes(),
                   .gpu = gpu_bytes_used(),
                   .files = count_entries("/proc/self/fd"),
                   .threads = count_threads(),
                   .objects = stand_in_count("emu_live_allocations") +
                              stand_in_count("emu_live_registrations") +
                              stand_in_count("emu_live_streams") +
                              stand_in_count("emu_live_modules")};
}

void stand_in_fail(const char *failure)
{
    void (*fail_set)(const char *);
    void *symbol = dlsym(RTLD_DEFAULT, "emu_fail_set");
    if (!symbol)
        test_abort("this test needs the stand-in driver");
    memcpy(&fail_set, &symbol, sizeof symbol);
    fail_set(failure);
}

int arena_descriptor(void)
{
    int found = -1;
    DIR *entries = opendir("/proc/self/fd");
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        char target[256] = "";
        if (readlinkat(dirfd(entries), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, "memfd:gpmpi"))
            found = (int)strtol(entry->d_name, NULL, 10);
    }
    if (entries)
        closedir(entries);
    return found;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_ms(double ms)
{
    const long ns = (long)(ms * 1e6);
    struct timespec left = {ns / 1000000000, ns % 1000000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void reset_gpu(void)
{
    CUdevice device;
    CU(cuCtxGetDevice(&device));
    CU(cuDevicePrimaryCtxReset(device));
    test_start_gpu();
}

void meet(void)
{
    (void)test_all(true);
}
