#include "library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "fail.h"
#include "gpmpi.h"

const bench_mpi bench_public = {
#define X(prefix, name) .name = prefix##name,
    BENCH_MPI_LIST(X)
#undef X
};

bench_mpi bench_pmpi;

/* gpmpi's functions are looked up at run time, so that this source also runs without gpmpi. */
static struct {
    __typeof__(gpmpi_version) *version;
    __typeof__(gpmpi_backend_name) *backend_name;
    __typeof__(gpmpi_call_count) *call_count;
    __typeof__(gpmpi_last_route) *last_route;
} api;

#define SHARED_MPI "the MPI library must be a shared library"
#define FIND_API(name)                                                                             \
    api.name = (__typeof__(api.name))bench_dlsym(RTLD_DEFAULT, "gpmpi_" #name,                     \
                                                 "use the gpmpi that this program was built with")

/* gpmpi exports PMPI_ names too. The MPI library is the file that holds one that gpmpi does not. */
static void *open_mpi_library(void)
{
    Dl_info info;
    void *library = NULL;
    if (dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_processor_name"), &info) != 0)
        library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL)
        bench_fail(SHARED_MPI);
    return library;
}

void bench_library_load(void)
{
    void *library = open_mpi_library();
#define X(prefix, name)                                                                            \
    bench_pmpi.name =                                                                              \
        (__typeof__(bench_pmpi.name))bench_dlsym(library, "P" #prefix #name, SHARED_MPI);
    BENCH_MPI_LIST(X)
#undef X
    if (dlsym(RTLD_DEFAULT, "gpmpi_version") == NULL)
        return;
    FIND_API(version);
    FIND_API(backend_name);
    FIND_API(call_count);
    FIND_API(last_route);
}

const char *bench_library_name(void)
{
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    if (text[0] != '\0')
        return text;
    int length = 0;
    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';

    /* MPICH and its derivatives print "MPICH Version:", some blanks, and the number. */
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

uint64_t bench_library_native_calls(void)
{
    return api.call_count(GPMPI_BACKEND_NATIVE);
}

bench_route bench_library_route_since(uint64_t calls)
{
    gpmpi_backend backend = GPMPI_BACKEND_HOST;
    const char *reason = NULL;
    if (bench_library_calls() <= calls || !api.last_route(&backend, &reason))
        return (bench_route){NULL, NULL};
    return (bench_route){api.backend_name(backend), reason};
}
