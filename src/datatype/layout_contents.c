/* Reads the arguments of a datatype's constructor with MPI_Type_get_contents. It gives them in one
 * format, whether the program used the int or the large-count constructor. */
#include <stdlib.h>

#include "datatype/layout_private.h"

typedef struct envelope {
    MPI_Count ints, addresses, counts, types;
    int combiner;
} envelope;

typedef struct numbers {
    int *ints;
    MPI_Aint *addresses;
    MPI_Count *counts;
} numbers;

#if MPI_VERSION >= 4

static int get_envelope(MPI_Datatype type, envelope *e)
{
    return PMPI_Type_get_envelope_c(type, &e->ints, &e->addresses, &e->counts, &e->types,
                                    &e->combiner);
}

static int get_contents(MPI_Datatype type, const envelope *e, const numbers *n, MPI_Datatype *types)
{
    return PMPI_Type_get_contents_c(type, e->ints, e->addresses, e->counts, e->types, n->ints,
                                    n->addresses, n->counts, types);
}

#else

static int get_envelope(MPI_Datatype type, envelope *e)
{
    int ints = 0;
    int addresses = 0;
    int types = 0;
    int combiner = MPI_COMBINER_NAMED;
    int code = PMPI_Type_get_envelope(type, &ints, &addresses, &types, &combiner);
    *e = (envelope){ints, addresses, 0, types, combiner};
    return code;
}

static int get_contents(MPI_Datatype type, const envelope *e, const numbers *n, MPI_Datatype *types)
{
    return PMPI_Type_get_contents(type, (int)e->ints, (int)e->addresses, (int)e->types, n->ints,
                                  n->addresses, types);
}

#endif

bool gpmpi_combiner_predefined(int combiner)
{
    return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_INTEGER ||
           combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX;
}

/* How many int parameters come before the large counts. */
static MPI_Count leading_ints(int combiner)
{
    if (combiner == MPI_COMBINER_SUBARRAY)
        return 1; /* ndims */
    if (combiner == MPI_COMBINER_DARRAY)
        return 3; /* size, rank, ndims */
    return 0;
}

/* MPI returns the numbers in three arrays, by C type. This puts them back in the order of the
 * constructor's parameters. */
static void merge(const envelope *e, const numbers *n, int64_t *arg)
{
    MPI_Count leading = leading_ints(e->combiner);
    for (MPI_Count i = 0; i < leading; i++)
        *arg++ = n->ints[i];
    for (MPI_Count i = 0; i < e->counts; i++)
        *arg++ = n->counts[i];
    for (MPI_Count i = leading; i < e->ints; i++)
        *arg++ = n->ints[i];
    for (MPI_Count i = 0; i < e->addresses; i++)
        *arg++ = n->addresses[i];
}

/* Allocates one element more than needed, so that NULL always means failure. */
static void *new_array(MPI_Count count, size_t size)
{
    return calloc((size_t)count + 1, size);
}

gpmpi_status gpmpi_contents_get(MPI_Datatype type, gpmpi_contents *contents)
{
    envelope e = {0};
    if (get_envelope(type, &e) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    *contents = (gpmpi_contents){.combiner = e.combiner};
    if (gpmpi_combiner_predefined(e.combiner))
        return GPMPI_OK;

    numbers n = {new_array(e.ints, sizeof(int)), new_array(e.addresses, sizeof(MPI_Aint)),
                 new_array(e.counts, sizeof(MPI_Count))};
    contents->arg = new_array(e.ints + e.addresses + e.counts, sizeof(int64_t));
    contents->type = new_array(e.types, sizeof(MPI_Datatype));
    gpmpi_status status = GPMPI_ERR_MEMORY;
    if (n.ints && n.addresses && n.counts && contents->arg && contents->type)
        status = gpmpi_layout_mpi_status(get_contents(type, &e, &n, contents->type));
    if (status == GPMPI_OK) {
        merge(&e, &n, contents->arg);
        contents->types = (size_t)e.types;
    } else {
        free(contents->arg);
        free(contents->type);
        *contents = (gpmpi_contents){0};
    }
    free(n.ints);
    free(n.addresses);
    free(n.counts);
    return status;
}

void gpmpi_contents_free(gpmpi_contents *contents)
{
    for (size_t i = 0; i < contents->types; i++) {
        envelope e = {0};
        if (!gpmpi_layout_predefined(contents->type[i]) &&
            get_envelope(contents->type[i], &e) == MPI_SUCCESS &&
            !gpmpi_combiner_predefined(e.combiner))
            PMPI_Type_free(&contents->type[i]);
    }
    free(contents->arg);
    free(contents->type);
    *contents = (gpmpi_contents){0};
}
