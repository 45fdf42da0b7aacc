/* The info key "mpi_memory_alloc_kinds" of MPI 4.1, by which a program learns what memory its MPI
 * takes. Where the library reports that key, gpmpi adds the CUDA kinds to it. */
#include <stdio.h>
#include <string.h>

#include "gpmpi.h"
#include "pmpi/entry.h"

#define KEY "mpi_memory_alloc_kinds"

/* "cuda" includes the other three. But MPI promises a program that has asked for one of those to
 * find it in the list, spelt the same. */
static const char *const kinds[] = {"cuda", "cuda:device", "cuda:managed", "cuda:host"};

static bool get_value(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    int found = 0;
    PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    return found;
}

static bool has_kind(const char *list, const char *kind)
{
    const size_t length = strlen(kind);
    for (const char *at = list; (at = strstr(at, kind)); at += length)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

/* A program that has asserted its kinds of memory may use no others on that object. */
static int add_kinds(int code, const MPI_Info *info)
{
    char list[MPI_MAX_INFO_VAL + 1];
    if (code != MPI_SUCCESS || !info || *info == MPI_INFO_NULL ||
        get_value(*info, "mpi_assert_memory_alloc_kinds", list) || !get_value(*info, KEY, list) ||
        !gpmpi_available())
        return code;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        const size_t used = strlen(list);
        if (!has_kind(list, kinds[i]) && used + 1 + strlen(kinds[i]) < MPI_MAX_INFO_VAL)
            (void)snprintf(list + used, sizeof list - used, "%s%s", used ? "," : "", kinds[i]);
    }
    return PMPI_Info_set(*info, KEY, list);
}

#define GET_INFO(Object)                                                                           \
    GPMPI_ENTRY(Object##_get_info, (MPI_##Object object, MPI_Info * info), (object, info))         \
    {                                                                                              \
        return add_kinds(GPMPI_REAL(Object##_get_info)(object, info), info);                       \
    }

GET_INFO(Comm)
GET_INFO(Win)
GET_INFO(File)
#if GPMPI_HAVE_MPI4_CALLS
GET_INFO(Session)
#endif
