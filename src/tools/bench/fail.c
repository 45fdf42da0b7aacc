#include "fail.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <mpi.h>

void bench_fail(const char *format, ...)
{
    char message[512];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);

    int started = 0;
    MPI_Initialized(&started);
    if (!started) {
        (void)fprintf(stderr, "gpmpi-bench: %s\n", message);
        exit(EXIT_FAILURE);
    }
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    (void)fprintf(stderr, "gpmpi-bench: rank %d: %s\n", rank, message);
    /* Launchers drop the output that they have not yet forwarded when a job aborts. */
    nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

void *bench_calloc(size_t count, size_t size)
{
    return memset(bench_realloc(NULL, count, size), 0, count * size);
}

void *bench_realloc(void *items, size_t count, size_t size)
{
    void *memory = reallocarray(items, count > 0 ? count : 1, size);
    if (memory == NULL)
        bench_fail("no host memory for %zu items of %zu bytes", count, size);
    return memory;
}

void *bench_dlsym(void *library, const char *name, const char *advice)
{
    void *symbol = dlsym(library, name);
    if (symbol == NULL)
        bench_fail("cannot find %s (%s); %s", name, dlerror(), advice);
    return symbol;
}

FILE *bench_fopen(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    if (file == NULL)
        bench_fail("cannot write %s: %s", path, strerror(errno));
    return file;
}

void bench_fclose(FILE *file, const char *path)
{
    if (fclose(file) != 0)
        bench_fail("cannot write %s: %s", path, strerror(errno));
}
