/* The status that gpmpi's internal functions return. runtime/error.c alone turns it into an MPI
 * error class. */
#ifndef GPMPI_UTIL_STATUS_H
#define GPMPI_UTIL_STATUS_H

typedef enum gpmpi_status {
    GPMPI_OK = 0,
    GPMPI_PENDING,         /* not an error: the operation has not finished, so test it again */
    GPMPI_ERR_INVALID,     /* an argument that the MPI library will reject itself */
    GPMPI_ERR_MEMORY,      /* out of host memory */
    GPMPI_ERR_CUDA,        /* a driver call or a kernel failed */
    GPMPI_ERR_NCCL,        /* an NCCL call failed, at once or later */
    GPMPI_ERR_MPI,         /* a call that gpmpi made to the MPI library failed */
    GPMPI_ERR_LIMIT,       /* a datatype is past gpmpi's stated limits */
    GPMPI_ERR_BUFFER,      /* a buffer reaches outside its allocation, or the call cannot take it */
    GPMPI_ERR_TRUNCATE,    /* a message is longer than its receive buffer */
    GPMPI_ERR_SHORT_WRITE, /* the MPI library wrote only part of the data to a file */
    /* this and the next four: the ranks' arguments to a collective disagree */
    GPMPI_ERR_CALLS_DIFFER,
    GPMPI_ERR_OPS_DIFFER,
    GPMPI_ERR_TYPES_DIFFER,
    GPMPI_ERR_ROOTS_DIFFER,
    GPMPI_ERR_SIZES_DIFFER,
    GPMPI_ERR_TIMEOUT, /* GPMPI_TIMEOUT passed */
    GPMPI_ERR_PEER     /* another rank failed or died */
} gpmpi_status;

#endif
