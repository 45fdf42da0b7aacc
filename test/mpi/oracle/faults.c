/* Reductions that an MPI library gets wrong by itself, on host memory. `staged` and `host` inherit
 * them, so tests excuse those routes, and only those. --no-excuses shows each fault. */
#include "oracle.h"

#include <stdio.h>
#include <string.h>

/* The library's name, and the latest MPICH whose faults it has, as 10 * major + minor. */
#ifdef OPEN_MPI
#define NAME "Open MPI %d.%d", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION
#define LATEST_MPICH 0
#elif defined I_MPI_VERSION /* it comes from MPICH 3.4, and has faults of 4.0 to 4.3 */
#define NAME INTEL_MPI
#define LATEST_MPICH 43
#elif defined MPI_ABI_VERSION && !defined MPICH_VERSION /* the tests have only MPICH's */
#define NAME "MPICH 5"
#define LATEST_MPICH 50
#else
#define NAME "MPICH %s", MPICH_VERSION
#define LATEST_MPICH (10 * (MPICH_NUMVERSION / 10000000) + MPICH_NUMVERSION / 100000 % 100)
#endif

bool mpi_is(const char *version_prefix)
{
    char version[64];
    snprintf(version, sizeof version, NAME);
    return strncmp(version, version_prefix, strlen(version_prefix)) == 0 &&
           !test_option("no-excuses", NULL);
}

bool mpi_is_mpich_from(int major, int minor)
{
    return mpi_is("MPICH") && 10 * major + minor <= LATEST_MPICH;
}

bool mpi_cannot_derive(const element *e)
{
    MPI_Datatype pair;
    int size = 0;
    MPI_Type_contiguous(2, e->type, &pair);
    MPI_Type_size(pair, &size);
    MPI_Type_free(&pair);
    return (size_t)size != 2 * element_size(e) && mpi_is("MPICH");
}

mpi_fault mpi_fault_in_reduction(const element *e, op_id op)
{
    bool compares = op == OP_MIN || op == OP_MAX;
    if (mpi_is("MPICH 4.0") && compares && e->first.kind == UNSIGNED)
        return MPI_IS_WRONG; /* compared as signed */
    if (mpi_is("MPICH") && e->group == FLOATING && e->first.size == 2)
        return MPI_BREAKS; /* named, but reduced only by some builds */
    if (mpi_is("Open MPI") && compares && (e->type == MPI_UNSIGNED_LONG || e->type == MPI_OFFSET))
        return MPI_IS_WRONG; /* each with the other's signedness */
    if (mpi_is("Open MPI") && op == OP_SUM && (e->group & (C_INTEGER | OTHER_INTEGER)) &&
        e->first.size <= 2)
        return MPI_IS_WRONG; /* its vector instructions saturate where they should wrap */
    return MPI_IS_RIGHT;
}
