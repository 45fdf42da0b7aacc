/* Each ABI defines MPI's handles differently, so only functions that take none are called here. */
#include "util/mpi_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The largest MPI_MAX_LIBRARY_VERSION_STRING of the three ABIs. */
#define LONGEST_VERSION 8192

const char *const gpmpi_mpi_library_builds[] = {"mpich",       "mpich-4.0", "mpich-4.2",
                                                "mpich-5.0",   "openmpi",   "openmpi-4.1",
                                                "openmpi-5.0", "mpiabi",    NULL};

/* The major number from MPI_Get_version or MPI_Abi_get_version; 0 if the library lacks it. */
static int major_version(void *handle, const char *function)
{
    int major = 0;
    int minor = 0;
    int (*query)(int *, int *) = (int (*)(int *, int *))dlsym(handle, function);
    return query && query(&major, &minor) == 0 ? major : 0;
}

static const char *mpich_series(void *handle, const char *name)
{
    /* MPICH 5 has added datatypes, which its derivatives need not share. */
    if (strstr(name, "MPICH") == name && major_version(handle, "PMPI_Get_version") >= 5)
        return "mpich-5.0";
    if (dlsym(handle, "PMPI_Request_get_status_all"))
        return "mpich-4.2";
    return dlsym(handle, "PMPI_Session_init") ? "mpich-4.0" : NULL;
}

/* Keeps the name and the number. MPICH and its derivatives put "Version:" and blanks between. */
static void shorten(char *version)
{
    version[strcspn(version, ",\n")] = '\0';
    char *word = strstr(version, "Version:");
    if (word) {
        const char *number = word + strlen("Version:");
        number += strspn(number, " \t");
        memmove(word, number, strlen(number) + 1);
    }
}

bool gpmpi_mpi_library_identify(void *handle, gpmpi_mpi_library *library)
{
    char version[LONGEST_VERSION] = "";
    int length = 0;
    int (*query)(char *, int *) = (int (*)(char *, int *))dlsym(handle, "PMPI_Get_library_version");
    if (!query)
        return false;
    (void)query(version, &length);
    shorten(version);

    /* Under its own ABI a library of MPI 5 answers -1. */
    const bool standard = major_version(handle, "PMPI_Abi_get_version") > 0;
    snprintf(library->name, sizeof library->name, "%.100s%s", version,
             standard ? " with the MPI-5 ABI" : "");
    if (standard) {
        library->flavor = "mpiabi";
        library->series = NULL;
    } else if (dlsym(handle, "ompi_mpi_comm_world")) {
        library->flavor = "openmpi";
        library->series = dlsym(handle, "PMPI_Session_init") ? "openmpi-5.0" : "openmpi-4.1";
    } else {
        library->flavor = "mpich";
        library->series = mpich_series(handle, version);
    }
    return true;
}
