/* MPI datatypes, flattened once and cached on the type. Everything here is thread-safe. */
#ifndef GPMPI_CORE_LAYOUT_H
#define GPMPI_CORE_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "cuda/shape.h"
#include "util/status.h"

typedef struct gpmpi_layout {
    uint64_t size; /* packed bytes of one element */
    int64_t extent;
    int64_t true_lb, true_ub;
    bool predefined;
    bool dense;        /* any count of it is one run of bytes, in order, from true_lb */
    int64_t origin;    /* where `shape` starts, from the buffer's address */
    gpmpi_shape shape; /* one element: at most GPMPI_DIMS - 1 dims; the table is in host memory */
    /* Copies of the table in device memory, kept by cuda/table.c. The last release passes the
     * list to gpmpi_table_free. */
    struct gpmpi_table *_Atomic tables;
    atomic_uint references;
    /* Further fields are private to the layout module. */
} gpmpi_layout;

/* After MPI has started (by MPI_Init or a session), and before it ends. */
gpmpi_status gpmpi_layout_start(void);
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
 * equal to size. It belongs to the layout. A predefined type without gaps is its own twin. */
gpmpi_status gpmpi_layout_twin(gpmpi_layout *layout, MPI_Datatype type, MPI_Datatype *twin);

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
