/* Reduction ops, and the kernel for each op on each type. */
#ifndef GPMPI_DATATYPE_OP_H
#define GPMPI_DATATYPE_OP_H

#include "cuda/kernel.h"
#include "datatype/layout.h"

#define GPMPI_OP_LIST(X)                                                                           \
    X(SUM) X(PROD) X(MIN) X(MAX) X(LAND) X(LOR) X(LXOR) X(BAND) X(BOR) X(BXOR) X(MINLOC) X(MAXLOC)

/* Handles differ between ranks; these do not. */
typedef enum gpmpi_op {
#define X(name) GPMPI_OP_##name,
    GPMPI_OP_LIST(X)
#undef X
    GPMPI_OP_USER
} gpmpi_op;

#define GPMPI_NO_KERNEL GPMPI_KERNELS

gpmpi_op gpmpi_op_of(MPI_Op handle);
const char *gpmpi_op_name(gpmpi_op op);

/* GPMPI_NO_KERNEL where the GPU cannot fold, or the standard does not allow the op on the type: the
 * MPI library then has the last word. `layout` may be NULL. */
gpmpi_kernel gpmpi_op_kernel(gpmpi_op op, const gpmpi_layout *layout);

/* Whether the type is a 16-bit float, which MPICH 4.0 names but aborts on. */
static inline bool gpmpi_op_on_16_bit_floats(const gpmpi_layout *layout)
{
    return layout &&
           (layout->element == GPMPI_ELEMENT_F16 || layout->element == GPMPI_ELEMENT_BF16);
}

/* That, or an unsigned MIN or MAX, which MPICH 4.0 compares as signed. */
bool gpmpi_op_is_faulty_in_mpi(gpmpi_op op, const gpmpi_layout *layout);

#endif
