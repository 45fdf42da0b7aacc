/* A "layout" is gpmpi's description of an MPI datatype: its size, its bounds, and where its bytes
 * lie, as a shape that kernels can index. cuda/shape.h defines shape, leaf, run and packed bytes.
 * gpmpi "flattens" a datatype's nested constructors into a layout on first use, and caches the
 * result until the datatype is freed. Everything here is thread-safe. */
#ifndef GPMPI_DATATYPE_LAYOUT_H
#define GPMPI_DATATYPE_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "cuda/shape.h"
#include "util/hash.h"
#include "util/status.h"

/* Limits on one datatype. Regular repetition costs nothing: only irregular pieces need runs. Steps
 * bound the time spent flattening. Each run that is written costs one step, and each nested type
 * costs GPMPI_LAYOUT_TYPE_STEPS. */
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
    bool predefined;    /* named, or from MPI_Type_create_f90_* */
    uint8_t element;    /* a gpmpi_element */
    uint8_t group;      /* a gpmpi_group */
    bool dense;         /* any number of elements is contiguous and in order, from true_lb */
    MPI_Datatype basic; /* the one predefined type it is made of, or MPI_DATATYPE_NULL */
    int64_t origin;     /* the offset of the first packed byte, where `shape` starts */
    gpmpi_shape shape;  /* of one element: at most GPMPI_DIMS - 1 dims, table in host memory */
    /* Device copies of the shape's table of runs, which cuda/table.c makes. They are freed with the
     * layout. */
    struct gpmpi_table *_Atomic tables;
    atomic_uint references;
    /* Further fields are private to the layout module. */
    bool permanent;          /* lives until gpmpi_layout_finish, so references are not counted */
    uint16_t depth;          /* levels of constructors nested in the type */
    struct gpmpi_runs *runs; /* owns shape.table */
    struct gpmpi_packed_type *_Atomic packed_type;
    struct gpmpi_outline *_Atomic outline; /* see datatype/outline.h; from malloc */
} gpmpi_layout;

/* Call gpmpi_layout_start after MPI has started (by MPI_Init or a session), and gpmpi_layout_finish
 * before MPI ends. Neither may overlap another call to this module. `self` is a private one-rank
 * communicator with MPI_ERRORS_RETURN, on which no message travels. The caller frees it after
 * gpmpi_layout_finish. If starting fails, there is nothing to finish. */
gpmpi_status gpmpi_layout_start(MPI_Comm self);
void gpmpi_layout_finish(void);

/* Handles are ints in MPICH and pointers in Open MPI. */
static inline uint32_t gpmpi_layout_hash(MPI_Datatype type)
{
    return (uint32_t)gpmpi_hash_to_bits((uintptr_t)type, 24);
}

/* The hash table of predefined types. It is in this header so that host calls can inline its
 * lookup. */
#define GPMPI_LAYOUT_SLOTS 256
typedef struct gpmpi_layout_slot {
    MPI_Datatype type;
    gpmpi_layout *layout; /* NULL in an empty slot */
} gpmpi_layout_slot;
extern gpmpi_layout_slot gpmpi_layout_slots[GPMPI_LAYOUT_SLOTS];

static inline gpmpi_layout_slot *gpmpi_layout_slot_of(MPI_Datatype type)
{
    uint32_t i = gpmpi_layout_hash(type) % GPMPI_LAYOUT_SLOTS;
    while (gpmpi_layout_slots[i].type != type && gpmpi_layout_slots[i].layout)
        i = (i + 1) % GPMPI_LAYOUT_SLOTS;
    return &gpmpi_layout_slots[i];
}

/* Returns the layout of a predefined type, or NULL for any other handle, valid or not. It makes no
 * MPI call and takes a few nanoseconds. */
static inline gpmpi_layout *gpmpi_layout_predefined(MPI_Datatype type)
{
    return gpmpi_layout_slot_of(type)->layout;
}

/* Finds or builds the layout of any type. The layout stays valid until the type is freed. Returns
 * GPMPI_ERR_INVALID for MPI_DATATYPE_NULL or an uncommitted type, without calling an error handler,
 * and GPMPI_ERR_LIMIT for a type past the limits. */
gpmpi_status gpmpi_layout_get(MPI_Datatype type, gpmpi_layout **layout);

/* Take and drop a reference. A pending call must hold its layouts, because the program may free
 * their types meanwhile. Call these only from threads that may call MPI. Both accept NULL, and cost
 * nothing for predefined types. */
void gpmpi_layout_hold(gpmpi_layout *layout);
void gpmpi_layout_release(gpmpi_layout *layout);

/* Sets `shape` to that of `count` > 0 elements. It starts at the buffer's address plus `origin`,
 * and has as few dimensions as possible. If the elements are contiguous, it has no dimensions and
 * no runs. */
void gpmpi_layout_shape(const gpmpi_layout *layout, uint64_t count, gpmpi_shape *shape);

/* Finds or builds the layout's "packed type", which describes the data to the MPI library after
 * gpmpi has packed it. That is a committed type with the same signature and size but no gaps: its
 * lower bound is 0, and its extent equals its size. The layout owns it. A predefined type without
 * gaps is its own packed type. `type` is the layout's datatype, and must still be valid at the
 * first call. A failure leaves `packed_type` unchanged. */
gpmpi_status gpmpi_layout_packed_type(gpmpi_layout *layout, MPI_Datatype type,
                                      MPI_Datatype *packed_type);

/* The same, for the sender of a message only. It differs from the packed type only where that works
 * around a fault of the MPI library. */
gpmpi_status gpmpi_layout_packed_send_type(gpmpi_layout *layout, MPI_Datatype type,
                                           MPI_Datatype *send_type);

/* Returns whether the MPI library may fail to receive into this layout from its packed type. */
bool gpmpi_layout_may_lose_values(const gpmpi_layout *layout);

/* Calls `visit`, in order, for each contiguous piece of the packed bytes [from, from + bytes) of
 * `shape`, whose table must be in host memory. `offset` is the piece's distance from the shape's
 * start, and `done` counts the bytes visited before it. The walk stops at the first status other
 * than GPMPI_OK, and returns it. It makes no MPI call. */
typedef gpmpi_status gpmpi_visit(void *context, int64_t offset, uint64_t done, uint64_t bytes);
gpmpi_status gpmpi_shape_walk(const gpmpi_shape *shape, uint64_t from, uint64_t bytes,
                              gpmpi_visit *visit, void *context);

/* `start` is host memory laid out as `shape`. These two copy its packed bytes [from, from + bytes)
 * to and from the contiguous buffer `packed`. They never touch the gaps, and make no MPI call. */
void gpmpi_shape_pack(const gpmpi_shape *shape, const void *start, uint64_t from, uint64_t bytes,
                      void *packed);
void gpmpi_shape_unpack(const gpmpi_shape *shape, void *start, uint64_t from, uint64_t bytes,
                        const void *packed);

#endif
