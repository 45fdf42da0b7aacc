/* Finds the profiling tool, such as mpiP or IPM, whose MPI_ functions gpmpi's hide from the
 * program. A tool that was loaded before gpmpi needs no finding: the program calls it, and it calls
 * gpmpi's PMPI_ functions. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "pmpi/entry.h"
#include "util/log.h"

typedef struct library {
    void *handle;
    struct link_map *map;
} library;

static struct link_map *owner_of(const void *function)
{
    Dl_info unused;
    void *map = NULL;
    return function && dladdr1(function, &unused, &map, RTLD_DL_LINKMAP) ? map : NULL;
}

/* dlsym searches the library's dependencies too. */
static bool defines(const library *file, const char *name)
{
    return owner_of(dlsym(file->handle, name)) == file->map;
}

static ElfW(Addr) dynamic_entry(const library *file, ElfW(Sxword) tag)
{
    const ElfW(Dyn) *entry = file->map->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_ptr : 0;
}

/* Whether the library wraps some MPI_X and imports PMPI_X. Some wrappers get the next function from
 * dlsym(RTLD_NEXT) instead, which would take the call past gpmpi. */
static bool calls_profiling_names(const library *file)
{
    /* The dynamic linker has relocated this address, unless the dynamic section is read-only. */
    const ElfW(Addr) table = dynamic_entry(file, DT_STRTAB), base = file->map->l_addr;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const char *name = (const char *)(table < base ? table + base : table);
    for (const char *end = name + dynamic_entry(file, DT_STRSZ); name < end;
         name += strlen(name) + 1)
        if (strncmp(name, "PMPI_", strlen("PMPI_")) == 0 && defines(file, name + 1) &&
            !defines(file, name))
            return true;
    return false;
}

/* A library that also defines the PMPI_ name is the MPI library, or stands in for it. GPMPI_REAL
 * calls it. */
static bool is_tool(const library *file, const char *name)
{
    char profiling_name[64];
    (void)snprintf(profiling_name, sizeof profiling_name, "P%s", name);
    if (defines(file, profiling_name))
        return false;
    if (calls_profiling_names(file))
        return true;
    GPMPI_WARN_ONCE("%s wraps %s without the profiling interface, so it sees no call that gpmpi "
                    "intercepts; put it before gpmpi in LD_PRELOAD",
                    file->map->l_name, name);
    return false;
}

void *gpmpi_tool_find(const char *name, void *otherwise)
{
    void *next = dlsym(RTLD_NEXT, name);
    library file = {.map = owner_of(next)};
    if (!file.map || !(file.handle = dlopen(file.map->l_name, RTLD_LAZY | RTLD_NOLOAD)))
        return otherwise;
    const bool found = is_tool(&file, name);
    dlclose(file.handle);
    return found ? next : otherwise;
}
