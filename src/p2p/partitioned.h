/* Partitioned messages on buffers that may be device memory. The MPI library sends and receives a
 * host copy, and gpmpi fills or delivers that copy a partition at a time. Each function returns an
 * MPI error code, already raised. */
#ifndef GPMPI_P2P_PARTITIONED_H
#define GPMPI_P2P_PARTITIONED_H

#include "p2p/message.h"

/* MPI_Psend_init or MPI_Precv_init. The count in `side` is that of one partition. */
typedef struct gpmpi_partitioned_call gpmpi_partitioned_call;
struct gpmpi_partitioned_call {
    const char *name;
    int (*issue)(const gpmpi_partitioned_call *call); /* makes the same call to the library */
    gpmpi_kind kind;
    gpmpi_p2p_side side;
    int partitions;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Request *request;
};

int gpmpi_partitioned_init(gpmpi_partitioned_call *call);

/* MPI_Pready, MPI_Pready_range or MPI_Pready_list. Its partitions are list[first] to list[last], or
 * `first` to `last` if `list` is NULL. */
typedef struct gpmpi_ready_call gpmpi_ready_call;
struct gpmpi_ready_call {
    const char *name;
    /* Makes the same call to the library, on that request. */
    int (*issue)(const gpmpi_ready_call *call, MPI_Request request);
    int *list;
    int first, last;
};

/* If the copy fails, the library does not hear of the partitions, and the program may try again. */
int gpmpi_partitioned_ready(const gpmpi_ready_call *call, MPI_Request handle);

/* Call this once the library has said that a partition has arrived. It clears `flag` if the
 * partition is not yet in the program's buffer. It does not wait for the application's work. */
int gpmpi_partitioned_deliver(MPI_Request handle, int partition, int *flag);

#endif
