/* The info key mpi_memory_alloc_kinds has the library's own kinds and then CUDA's, and is absent
 * where the library has no such key. With --absent, gpmpi is disabled. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define KEY "mpi_memory_alloc_kinds"
#define ADDED ",cuda,cuda:device,cuda:managed,cuda:host"
#define ASSERTION "mpi_assert_memory_alloc_kinds"

/* gpmpi exports PMPI_ names too, but not this one. */
static void *in_library(const char *name)
{
    Dl_info file;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_processor_name"), &file);
    return dlsym(dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
}

static void compare(MPI_Info own, MPI_Info served)
{
    char before[256] = "", after[256] = "", expected[512];
    int had = 0, has = 0, asserts = 0;
    MPI_Info_get(own, ASSERTION, sizeof expected - 1, expected, &asserts);
    MPI_Info_get(own, KEY, sizeof before - 1, before, &had);
    MPI_Info_get(served, KEY, sizeof after - 1, after, &has);
    /* ROMIO takes a file's kinds from MPI_Comm_get_info, and so may have got gpmpi's. */
    const bool adds = had && !asserts && !strstr(before, ADDED) && !test_option("absent", NULL);
    (void)snprintf(expected, sizeof expected, "%s%s", before, adds ? ADDED : "");
    CHECK(has == had && strcmp(after, expected) == 0, "the kinds are \"%s\", expected \"%s\"",
          after, expected);
    if (!had && !test_failed())
        test_skip("this MPI has no such key");
    MPI_Info_free(&own);
    MPI_Info_free(&served);
}

#define COMPARE(Object, object)                                                                    \
    do {                                                                                           \
        MPI_Info own, served;                                                                      \
        ((__typeof__(MPI_##Object##_get_info) *)in_library("PMPI_" #Object "_get_info"))(object,   \
                                                                                         &own);    \
        MPI_##Object##_get_info(object, &served);                                                  \
        compare(own, served);                                                                      \
    } while (0)

static void communicator(void)
{
    COMPARE(Comm, MPI_COMM_WORLD);
}

static void window(void)
{
    void *base;
    MPI_Win win;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    COMPARE(Win, win);
    MPI_Win_free(&win);
}

static void file(void)
{
    MPI_File handle;
    MPI_File_open(MPI_COMM_WORLD, "kinds", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &handle);
    COMPARE(File, handle);
    MPI_File_close(&handle);
}

static void session(void)
{
#if MPI_VERSION >= 4
    MPI_Session handle;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &handle);
    COMPARE(Session, handle);
    MPI_Session_finalize(&handle);
#else
    test_skip("this MPI has no such key");
#endif
}

/* The program promises to use only host memory. That holds only if the library reports it back. */
static void asserted(void)
{
    MPI_Info info;
    MPI_Comm comm;
    MPI_Info_create(&info);
    MPI_Info_set(info, ASSERTION, "system");
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);
    COMPARE(Comm, comm);
    MPI_Comm_free(&comm);
    MPI_Info_free(&info);
}

/* A program that has asked for a kind finds it once, spelt the same. */
static void requested(void)
{
#if MPI_VERSION >= 4
    MPI_Info info;
    MPI_Session handle;
    MPI_Info_create(&info);
    MPI_Info_set(info, KEY, "system,cuda:device");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &handle);
    COMPARE(Session, handle);
    MPI_Session_finalize(&handle);
    MPI_Info_free(&info);
#else
    test_skip("this MPI has no such key");
#endif
}

/* A call does take each kind that gpmpi adds. */
static void served(void)
{
    static const mem_kind kinds[] = {MEM_DEVICE, MEM_MANAGED, MEM_PINNED};
    if (test_option("absent", NULL)) {
        test_skip("gpmpi is disabled");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_buffer send = buffer_new(kinds[i], KIB, 0), recv = buffer_new(kinds[i], KIB, 0);
        test_routed_sum(MPI_COMM_WORLD, &send, &recv, (int32_t)i);
        buffer_free(&send);
        buffer_free(&recv);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"communicator", communicator},
                                      {"window", window},
                                      {"file", file},
                                      {"session", session},
                                      {"asserted", asserted},
                                      {"requested", requested},
                                      {"served", served}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
