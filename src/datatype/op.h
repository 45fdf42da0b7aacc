/* Reduction ops, and the kernel for each op on each type. */
#ifndef GPMPI_DATATYPE_OP_H
#define GPMPI_DATATYPE_OP_H

#include "cuda/kernel.h"
#include "datatype/layout.h"

#define GPMPI_OP_LIST(X)                                                                           \
    X(SUM) X(PROD) X(MIN) X(MAX) X(LAND) X(LOR) X(LXOR) X(BAND) X(BOR) X(BXOR) X(MINLOC) X(MAXLOC)

/* MPI's predefined ops. Unlike MPI_Op handles, these numbers are equal on all ranks. */
typedef enum gpmpi_op {
#define X(name) GPMPI_OP_##name,
    GPMPI_OP_LIST(X)
#undef X
    GPMPI_OP_USER
} gpmpi_op;

#define GPMPI_NO_KERNEL GPMPI_KERNELS

/* Returns GPMPI_OP_USER for any handle that is not in the list. */
gpmpi_op gpmpi_op_of(MPI_Op handle);
const char *gpmpi_op_name(gpmpi_op op);

/* Returns the kernel that applies `op` to the type. Returns GPMPI_NO_KERNEL if there is none, if
 * the standard does not allow the op on the type, or if `layout` is NULL. The MPI library then
 * performs or rejects the reduction. */
gpmpi_kernel gpmpi_op_kernel(gpmpi_op op, const gpmpi_layout *layout);

/* Whether the type is a 16-bit float. MPICH 4.0 defines such a type, but aborts when it reduces
 * one. */
static inline bool gpmpi_op_on_16_bit_floats(const gpmpi_layout *layout)
{
    return layout &&
           (layout->element == GPMPI_ELEMENT_F16 || layout->element == GPMPI_ELEMENT_BF16);
}

/* Whether an MPI library is known to get this reduction wrong. That is so for 16-bit floats, and
 * for MPI_MIN and MPI_MAX on unsigned integers, which MPICH 4.0 compares as signed. */
bool gpmpi_op_is_faulty_in_mpi(gpmpi_op op, const gpmpi_layout *layout);

#endif
