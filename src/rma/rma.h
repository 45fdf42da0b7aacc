/* One-sided communication with device memory. Each function returns an MPI error code, already
 * raised.
 *
 * A window that has only host memory is the MPI library's, and device buffers reach it as host
 * copies (`staged`). In a "device window", some rank has device memory or may attach some. gpmpi
 * then does the window's synchronisation, and the operations on that memory (`direct`). */
#ifndef GPMPI_RMA_RMA_H
#define GPMPI_RMA_RMA_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/names.h"

/* A buffer that the call lacks is all zero. */
typedef struct gpmpi_rma_buffer {
    void *address;
    int64_t count;
    MPI_Datatype type;
} gpmpi_rma_buffer;

typedef enum gpmpi_rma_role {
    GPMPI_RMA_ORIGIN, /* the data that goes to the target */
    GPMPI_RMA_RESULT, /* where the target's data goes; MPI_Get calls this its origin buffer */
    GPMPI_RMA_COMPARE,
    GPMPI_RMA_ROLES
} gpmpi_rma_role;

typedef struct gpmpi_rma_call gpmpi_rma_call;
struct gpmpi_rma_call {
    const char *name;
    int (*issue)(const gpmpi_rma_call *call); /* makes the same call to the library */
    gpmpi_kind kind;                          /* GPMPI_PUT, GPMPI_GET or GPMPI_ACCUMULATE */
    gpmpi_rma_buffer buffer[GPMPI_RMA_ROLES];
    int target;
    MPI_Aint offset;
    int64_t target_count;
    MPI_Datatype target_type;
    MPI_Op op; /* MPI_REPLACE in a call that has none */
    MPI_Win win;
    bool has_result, has_request;
    MPI_Request *request;
};

int gpmpi_rma_run(gpmpi_rma_call *call);

/* MPI_Win_create, or with `dynamic` MPI_Win_create_dynamic. */
typedef struct gpmpi_rma_creation gpmpi_rma_creation;
struct gpmpi_rma_creation {
    const char *name;
    int (*issue)(const gpmpi_rma_creation *creation);
    bool dynamic;
    void *base;
    MPI_Aint size, unit;
    MPI_Info info;
    MPI_Comm comm;
    MPI_Win *win;
};

int gpmpi_rma_create(gpmpi_rma_creation *creation);
int gpmpi_rma_free(MPI_Win *win);
int gpmpi_rma_attach(MPI_Win win, void *base, MPI_Aint size);
int gpmpi_rma_detach(MPI_Win win, const void *base);
int gpmpi_rma_get_attribute(MPI_Win win, int key, void *value, int *found);

#define GPMPI_RMA_ALL (-1 - INT16_MAX) /* in place of a rank; it is none of MPI's special ranks */

typedef enum gpmpi_rma_step {
    GPMPI_RMA_FENCE,
    GPMPI_RMA_POST,
    GPMPI_RMA_START,
    GPMPI_RMA_COMPLETE,
    GPMPI_RMA_WAIT, /* MPI_Win_test too */
    GPMPI_RMA_LOCK, /* this and the rest are for a passive target */
    GPMPI_RMA_UNLOCK,
    GPMPI_RMA_FLUSH, /* the local forms too */
    GPMPI_RMA_SYNC
} gpmpi_rma_step;

/* A synchronisation call. */
typedef struct gpmpi_rma_sync gpmpi_rma_sync;
struct gpmpi_rma_sync {
    const char *name;
    int (*issue)(const gpmpi_rma_sync *sync);
    gpmpi_rma_step step;
    int rank; /* or GPMPI_RMA_ALL */
    int lock_type, assertion;
    MPI_Group group;
    bool tests; /* it is MPI_Win_test */
    int *flag;
    MPI_Win win;
};

int gpmpi_rma_synchronise(const gpmpi_rma_sync *sync);

/* Drops what gpmpi keeps for the windows that the program has not freed. */
void gpmpi_rma_finish(void);

#endif
