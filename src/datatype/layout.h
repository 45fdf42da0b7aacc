/* MPI datatypes, flattened once and cached on the type. Everything here is thread-safe. */
#ifndef GPMPI_DATATYPE_LAYOUT_H
#define GPMPI_DATATYPE_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "cuda/shape.h"
#include "util/status.h"

/* Limits on one datatype. Regular repetition is free: only irregular pieces need runs. Flattening
 * spends one step on each run that it writes, and GPMPI_LAYOUT_TYPE_STEPS on each nested type. */
#define GPMPI_LAYOUT_MAX_DEPTH 512
#define GPMPI_LAYOUT_MAX_RUNS (1 << 24)
#define GPMPI_LAYOUT_MAX_STEPS (1 << 26)
#define GPMPI_LAYOUT_TYPE_STEPS 128

/* How a predefined type's values are represented. */
typedef enum gpmpi_element {
    GPMPI_ELEMENT_NONE, /* derived types, long double and other 16-byte scalars, wchar, packed */
    GPMPI_ELEMENT_I8,
    GPMPI_ELEMENT_I16,
    GPMPI_ELEMENT_I32,
    GPMPI_ELEMENT_I64,
    GPMPI_ELEMENT_U8,
    GPMPI_ELEMENT_U16,
    GPMPI_ELEMENT_U32,
    GPMPI_ELEMENT_U64,
    GPMPI_ELEMENT_F16,
    GPMPI_ELEMENT_BF16,
    GPMPI_ELEMENT_F32,
    GPMPI_ELEMENT_F64,
    GPMPI_ELEMENT_C32, /* complex float */
    GPMPI_ELEMENT_C64, /* complex double */
    GPMPI_ELEMENT_FLOAT_INT,
    GPMPI_ELEMENT_DOUBLE_INT,
    GPMPI_ELEMENT_LONG_INT,
    GPMPI_ELEMENT_2INT,
    GPMPI_ELEMENT_SHORT_INT,
    GPMPI_ELEMENT_2FLOAT,
    GPMPI_ELEMENT_2DOUBLE
} gpmpi_element;

/* The groups by which the MPI standard says which reductions a predefined type allows. */
typedef enum gpmpi_group {
    GPMPI_GROUP_NONE,
    GPMPI_GROUP_C_INTEGER, /* also MPI_CHAR, which MPICH and Open MPI accept */
    GPMPI_GROUP_FORTRAN_INTEGER,
    GPMPI_GROUP_FLOAT,
    GPMPI_GROUP_LOGICAL,
    GPMPI_GROUP_COMPLEX,
    GPMPI_GROUP_BYTE,
    GPMPI_GROUP_MULTI_LANGUAGE, /* MPI_AINT, MPI_OFFSET, MPI_COUNT */
    GPMPI_GROUP_PAIR
} gpmpi_group;

typedef struct gpmpi_layout {
    uint64_t size; /* packed bytes of one element */
    int64_t extent;
    int64_t true_lb, true_ub;
    bool predefined;   /* named, or from MPI_Type_create_f90_* */
    uint8_t element;   /* a gpmpi_element */
    uint8_t group;     /* a gpmpi_group */
    bool dense;        /* any count of it is one run of bytes, in order, from true_lb */
    int64_t origin;    /* where `shape` starts, from the buffer's address */
    gpmpi_shape shape; /* one element: at most GPMPI_DIMS - 1 dims; the table is in host memory */
    /* Copies of the table in device memory, kept by cuda/table.c. The last release passes the
     * list to gpmpi_table_free. */
    struct gpmpi_table *_Atomic tables;
    atomic_uint references;
    /* Further fields are private to the layout module. */
    bool permanent;          /* lives until gpmpi_layout_finish, so references are not counted */
    uint16_t depth;          /* constructors nested in it */
    MPI_Datatype basic;      /* the one predefined type it is made of, or MPI_DATATYPE_NULL */
    struct gpmpi_runs *runs; /* owns shape.table */
    struct gpmpi_packed_type *_Atomic packed_type;
} gpmpi_layout;

/* After MPI has started (by MPI_Init or a session), and before it ends; neither may overlap another
 * call here. `self` is a private one-rank communicator with MPI_ERRORS_RETURN, which the caller
 * frees after gpmpi_layout_finish. No message travels on it. */
gpmpi_status gpmpi_layout_start(MPI_Comm self);
void gpmpi_layout_finish(void);

/* The layout of a predefined type, or NULL for any other handle, valid or not. It makes no MPI
 * call and takes a few nanoseconds. */
gpmpi_layout *gpmpi_layout_predefined(MPI_Datatype type);

/* The layout of any type, valid while the type is. GPMPI_ERR_INVALID, with no error handler called,
 * for MPI_DATATYPE_NULL or an uncommitted type; GPMPI_ERR_LIMIT past the limits. */
gpmpi_status gpmpi_layout_get(MPI_Datatype type, gpmpi_layout **layout);

/* A pending call holds its layouts, since the program may free their types. Call these only from
 * threads that may call MPI. Both accept NULL, and cost nothing for predefined types. */
void gpmpi_layout_hold(gpmpi_layout *layout);
void gpmpi_layout_release(gpmpi_layout *layout);

/* The shape of `count` > 0 elements, starting at the buffer's address plus `origin`, with as few
 * dims as possible: none, and no runs, whenever those elements are contiguous. */
void gpmpi_layout_shape(const gpmpi_layout *layout, uint64_t count, gpmpi_shape *shape);

/* A committed type with the same signature and size whose bytes are packed: lower bound 0, extent
 * equal to size. It belongs to the layout. A predefined type without gaps is its own twin.
 * `type` is the layout's type, and must still be valid the first time. */
gpmpi_status gpmpi_layout_packed_type(gpmpi_layout *layout, MPI_Datatype type,
                                      MPI_Datatype *packed_type);

/* Calls `visit` for each contiguous piece of packed bytes [from, from + bytes) of a shape whose
 * table is in host memory, in order, until one returns other than GPMPI_OK; returns that status.
 * `offset` is from the shape's start, and `done` counts the bytes visited before. No MPI call. */
typedef gpmpi_status gpmpi_visit(void *context, int64_t offset, uint64_t done, uint64_t bytes);
gpmpi_status gpmpi_shape_walk(const gpmpi_shape *shape, uint64_t from, uint64_t bytes,
                              gpmpi_visit *visit, void *context);

/* Copy packed bytes [from, from + bytes) out of and into host memory laid out as `shape` at
 * `start`. Gaps are never touched. No MPI call. */
void gpmpi_shape_pack(const gpmpi_shape *shape, const void *start, uint64_t from, uint64_t bytes,
                      void *packed);
void gpmpi_shape_unpack(const gpmpi_shape *shape, void *start, uint64_t from, uint64_t bytes,
                        const void *packed);

#endif
