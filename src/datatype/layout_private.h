/* What the files of the layout module share. */
#ifndef GPMPI_DATATYPE_LAYOUT_PRIVATE_H
#define GPMPI_DATATYPE_LAYOUT_PRIVATE_H

#include "datatype/layout.h"
#include "datatype/typemap.h"

/* The work spent so far on flattening one datatype, which is checked against the limits. */
typedef struct gpmpi_effort {
    uint64_t steps;
    unsigned depth;
} gpmpi_effort;

static inline gpmpi_status gpmpi_layout_mpi_status(int code)
{
    return code == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_MPI;
}

/* layout.c */

/* Fills in a zeroed layout, which starts with one reference. The layout takes over `map`, and
 * leaves it empty. */
void gpmpi_layout_init(gpmpi_layout *layout, gpmpi_typemap *map, int64_t extent);

/* Releases what the layout owns, but not the struct itself. */
void gpmpi_layout_clear(gpmpi_layout *layout);

/* Returns the type map of one element. The caller must clear it. */
gpmpi_typemap gpmpi_layout_typemap(const gpmpi_layout *layout);
/* Drops a reference to a layout from gpmpi_layout_flatten, and frees it with the last. Accepts
 * NULL, and makes no MPI call. */
void gpmpi_layout_drop(gpmpi_layout *layout);

/* layout_cache.c */

gpmpi_status gpmpi_layout_cache_start(MPI_Comm self);
void gpmpi_layout_cache_finish(void);
/* As gpmpi_layout_get, for a type inside another, which need not be committed. */
gpmpi_status gpmpi_layout_get_nested(MPI_Datatype type, gpmpi_effort *effort,
                                     gpmpi_layout **layout);

/* layout_contents.c */

/* The arguments that a type was made with. */
typedef struct gpmpi_contents {
    int combiner;
    int64_t *arg; /* all the numbers, in the order of the constructor's parameters */
    MPI_Datatype *type;
    size_t types;
} gpmpi_contents;

/* Reads the arguments of `type`'s constructor. After a failure there is nothing to free. */
gpmpi_status gpmpi_contents_get(MPI_Datatype type, gpmpi_contents *contents);
void gpmpi_contents_free(gpmpi_contents *contents);
bool gpmpi_combiner_predefined(int combiner);

/* layout_flatten.c */

/* Builds a new layout for `type`, with one reference. A failure leaves `layout` unchanged. */
gpmpi_status gpmpi_layout_flatten(MPI_Datatype type, gpmpi_effort *effort, gpmpi_layout **layout);

/* layout_predefined.c */

gpmpi_status gpmpi_layout_predefined_start(void);
void gpmpi_layout_predefined_finish(void);
/* Sets the element and group of a predefined type that the table lacks, such as one from
 * MPI_Type_create_f90_real. */
void gpmpi_layout_classify(gpmpi_layout *layout, MPI_Datatype type, int combiner);
/* For a pair of a value and an int, such as MPI_DOUBLE_INT, returns the value's type. For any other
 * type it returns MPI_DATATYPE_NULL. */
MPI_Datatype gpmpi_layout_pair_value(MPI_Datatype type);

/* packed_type.c */

/* Detaches the packed type from a layout that is being freed, and queues it to be freed later. It
 * makes no MPI call. */
void gpmpi_packed_type_retire(gpmpi_layout *layout);

/* Frees all packed types. */
void gpmpi_packed_type_finish(void);

#endif
