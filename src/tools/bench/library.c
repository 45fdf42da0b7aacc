#include "library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "fail.h"
#include "gpmpi.h"

const bench_mpi bench_public = {
#define X(name) .name = MPI_##name,
    BENCH_MPI_LIST(X)
#undef X
};

bench_mpi bench_own;

/* Looked up, not linked, so that the same source runs on any MPI without gpmpi. */
static struct {
    __typeof__(gpmpi_version) *version;
    __typeof__(gpmpi_backend_name) *backend_name;
    __typeof__(gpmpi_call_count) *call_count;
    __typeof__(gpmpi_last_route) *last_route;
} api;

static void *find(void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    if (symbol == NULL)
        bench_fail("cannot find %s: %s", name, dlerror());
    return symbol;
}

/* gpmpi exports PMPI_ names too, so the library is known by a function that gpmpi leaves alone. */
static void *open_mpi_library(void)
{
    Dl_info info;
    void *library = NULL;
    if (dladdr(find(RTLD_DEFAULT, "PMPI_Get_processor_name"), &info) != 0)
        library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL)
        bench_fail("cannot find the MPI library; it must be a shared library");
    return library;
}

void bench_library_load(void)
{
    void *library = open_mpi_library();
#define X(name) bench_own.name = (__typeof__(bench_own.name))find(library, "PMPI_" #name);
    BENCH_MPI_LIST(X)
#undef X
    if (dlsym(RTLD_DEFAULT, "gpmpi_version") == NULL)
        return;
    api.version = (__typeof__(api.version))find(RTLD_DEFAULT, "gpmpi_version");
    api.backend_name = (__typeof__(api.backend_name))find(RTLD_DEFAULT, "gpmpi_backend_name");
    api.call_count = (__typeof__(api.call_count))find(RTLD_DEFAULT, "gpmpi_call_count");
    api.last_route = (__typeof__(api.last_route))find(RTLD_DEFAULT, "gpmpi_last_route");
}

const char *bench_library_name(void)
{
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    if (text[0] != '\0')
        return text;
    int length = 0;
    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';

    /* MPICH and its kin say "MPICH Version:", some blanks, and the number. */
    char *word = strstr(text, "Version:");
    if (word != NULL) {
        const char *number = word + strlen("Version:");
        number += strspn(number, " \t");
        memmove(word, number, strlen(number) + 1);
    }
    return text;
}

const char *bench_library_gpmpi_version(void)
{
    return api.version != NULL ? api.version() : NULL;
}

uint64_t bench_library_calls(void)
{
    uint64_t calls = 0;
    for (int backend = 0;
         api.call_count != NULL && api.backend_name((gpmpi_backend)backend) != NULL; backend++)
        calls += api.call_count((gpmpi_backend)backend);
    return calls;
}

bench_route bench_library_route_since(uint64_t calls)
{
    gpmpi_backend backend = GPMPI_BACKEND_HOST;
    const char *reason = NULL;
    if (bench_library_calls() <= calls || !api.last_route(&backend, &reason))
        return (bench_route){NULL, NULL};
    return (bench_route){api.backend_name(backend), reason};
}
