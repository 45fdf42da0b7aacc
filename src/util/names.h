/* The enums that every layer shares, and their printed names: kinds of call, forms, backends and
 * reasons. The names appear in rules files and reports, so a released name never changes. */
#ifndef GPMPI_UTIL_NAMES_H
#define GPMPI_UTIL_NAMES_H

#include <stdbool.h>

#include "gpmpi.h"

#define GPMPI_BACKENDS 5

#define GPMPI_COLL_LIST(X)                                                                         \
    X(BCAST, "bcast")                                                                              \
    X(REDUCE, "reduce")                                                                            \
    X(ALLREDUCE, "allreduce")                                                                      \
    X(GATHER, "gather")                                                                            \
    X(GATHERV, "gatherv")                                                                          \
    X(SCATTER, "scatter")                                                                          \
    X(SCATTERV, "scatterv")                                                                        \
    X(ALLGATHER, "allgather")                                                                      \
    X(ALLGATHERV, "allgatherv")                                                                    \
    X(ALLTOALL, "alltoall")                                                                        \
    X(ALLTOALLV, "alltoallv")                                                                      \
    X(ALLTOALLW, "alltoallw")                                                                      \
    X(REDUCE_SCATTER, "reduce_scatter")                                                            \
    X(REDUCE_SCATTER_BLOCK, "reduce_scatter_block")                                                \
    X(SCAN, "scan")                                                                                \
    X(EXSCAN, "exscan")                                                                            \
    X(NEIGHBOR_ALLGATHER, "neighbor_allgather")                                                    \
    X(NEIGHBOR_ALLGATHERV, "neighbor_allgatherv")                                                  \
    X(NEIGHBOR_ALLTOALL, "neighbor_alltoall")                                                      \
    X(NEIGHBOR_ALLTOALLV, "neighbor_alltoallv")                                                    \
    X(NEIGHBOR_ALLTOALLW, "neighbor_alltoallw")                                                    \
    X(REDUCE_LOCAL, "reduce_local")

/* The other calls that the report counts. A tuning rule names the first three together, as "p2p".
 */
#define GPMPI_P2P_LIST(X)                                                                          \
    X(SEND, "send")                                                                                \
    X(RECV, "recv")                                                                                \
    X(SENDRECV, "sendrecv")                                                                        \
    X(PACK, "pack")                                                                                \
    X(UNPACK, "unpack")                                                                            \
    X(PUT, "put")                                                                                  \
    X(GET, "get")                                                                                  \
    X(ACCUMULATE, "accumulate")                                                                    \
    X(PSEND, "psend")                                                                              \
    X(PRECV, "precv")                                                                              \
    X(FILE_READ, "file_read")                                                                      \
    X(FILE_WRITE, "file_write")

/* Which MPI operation a call is, whatever its form: MPI_Bcast and MPI_Ibcast are both
 * GPMPI_BCAST. */
typedef enum gpmpi_kind {
#define X(id, name) GPMPI_##id,
    GPMPI_COLL_LIST(X)
    GPMPI_P2P_LIST(X)
#undef X
        GPMPI_KINDS
} gpmpi_kind;

/* The kinds below this value are the collectives. */
#define GPMPI_COLLS (GPMPI_REDUCE_LOCAL + 1)

typedef enum gpmpi_form {
    GPMPI_BLOCKING,
    GPMPI_NONBLOCKING,
    GPMPI_PERSISTENT,
    GPMPI_FORMS
} gpmpi_form;

/* The reasons why a call took its backend, as X(id, name, meaning, cure). The cure tells the user
 * how to get a faster route. It is NULL where nothing is wrong or nothing can be done. */
#define GPMPI_REASON_LIST(X)                                                                       \
    X(NONE, "none", "no obstacle", NULL)                                                           \
    X(HOST_MEMORY, "host-memory", "the buffers are host memory", NULL)                             \
    X(MPI_IS_AWARE, "mpi-is-cuda-aware", "the MPI library takes device memory itself", NULL)       \
    X(SHARED_GPU, "shared-gpu", "the ranks share one GPU", NULL)                                   \
    X(MANY_GPUS, "many-gpus", "the ranks use several GPUs", NULL)                                  \
    X(SETTING, "setting", "GPMPI_BACKEND chose it", NULL)                                          \
    X(RULE, "rule", "a tuning rule chose it", NULL)                                                \
    X(POINT_TO_POINT, "point-to-point", "messages to other hosts, and packing calls, are staged",  \
      NULL)                                                                                        \
    X(PARTITIONED, "partitioned", "partitioned messages are staged, a partition at a time", NULL)  \
    X(FILE, "file", "the MPI library reads and writes files from host memory", NULL)               \
    X(FILE_WHOLE, "file-whole", "a file call needed more host memory than GPMPI_FILE_BUFFER",      \
      "use explicit offsets or individual file pointers, outside atomic mode")                     \
    X(COLD, "cold", "only host buffers had been used so far",                                      \
      "GPMPI_BACKEND=direct offloads collectives from the first call")                             \
    X(SMALL, "small", "across hosts, staging is the default at this size",                         \
      "gpmpi-bench --tune finds this machine's threshold")                                         \
    X(HOST_PEER, "host-peer", "a rank holds host memory, so the data passes through the host",     \
      "pass device buffers on every rank")                                                         \
    X(UNMAPPABLE, "unmappable", "no other rank can map the memory, so the data is copied twice",   \
      "allocate buffers with cudaMalloc, or with a file descriptor handle type")                   \
    X(NEW_BUFFER, "new-buffer", "an allocation's first use: mapping it costs more than a copy",    \
      "reuse communication buffers")                                                               \
    X(BUFFERED, "buffered", "the send copied its data, to complete without its receiver",          \
      "post receives before the sends that match them")                                            \
    X(HOST_OP, "host-op", "a user op, or a type that the GPU cannot reduce", NULL)                 \
    X(IRREGULAR, "irregular", "arguments that only the MPI library can judge", NULL)               \
    X(INTERCOMM, "intercomm", "the communicator is an intercommunicator", NULL)                    \
    X(OUTSIDE_WORLD, "outside-world", "the communicator does not come from MPI_COMM_WORLD", NULL)  \
    X(NO_SHARED_MEMORY, "no-shared-memory", "the communicator has no shared memory",               \
      "free unused communicators; GPMPI_LOG=info shows other causes")                              \
    X(MANY_HOSTS, "many-hosts", "the ranks are on several hosts", NULL)                            \
    X(TOO_MANY_RANKS, "too-many-ranks", "more ranks or neighbours than one launch serves", NULL)   \
    X(QUEUE_FULL, "queue-full", "too many nonblocking calls are in flight",                        \
      "complete some requests sooner")                                                             \
    X(NO_GPU, "no-gpu", "a rank has no CUDA context", NULL)                                        \
    X(NO_PEER_ACCESS, "no-peer-access", "the GPUs cannot all reach each other's memory",           \
      "gpmpi-info shows peer access")                                                              \
    X(MAP_FAILED, "map-failed", "another rank's memory could not be mapped",                       \
      "give all ranks on a host one IPC and PID namespace; GPMPI_LOG=info shows the error")        \
    X(NO_RESOURCES, "no-resources", "kernels or scratch memory were not to be had",                \
      "leave 64 MiB of GPU memory free for each rank; GPMPI_LOG=info shows the error")             \
    X(GPU_BUSY, "gpu-busy", "loading or unmapping would have waited for the program's kernels",    \
      "make one MPI call on device memory while no kernel is running")                             \
    X(ONE_GPU, "one-gpu", "NCCL needs several GPUs", NULL)                                         \
    X(NO_NCCL, "no-nccl", "NCCL is absent, or failed to start or to connect",                      \
      "put libnccl.so.2 (2.18 or later) on the library path; under srun, use --gpus-per-node, "    \
      "not --gpus-per-task; NCCL_DEBUG=WARN shows its errors")                                     \
    X(NCCL_BUSY, "nccl-busy", "another call was using NCCL on one of the GPUs", NULL)              \
    X(NOT_BLOCKING, "not-blocking", "across hosts, nonblocking and persistent calls are staged",   \
      "GPMPI_NCCL_NONBLOCKING=1, if the program keeps its promises")                               \
    X(NCCL_TCP, "nccl-tcp", "NCCL has only TCP between these hosts",                               \
      "NCCL_DEBUG=INFO shows why it found no faster network")                                      \
    X(MPI_NOT_AWARE, "mpi-not-cuda-aware", "the MPI library does not take device memory",          \
      "turn on its CUDA support; GPMPI_MPI_CUDA_AWARE=1 if it has some and does not say so")       \
    X(MPI_LIMIT, "mpi-limit",                                                                      \
      "CUDA-aware MPI libraries are wrong or slow with this call or memory", NULL)                 \
    X(GPU_COPY, "gpu-copy", "the MPI library got a contiguous copy in the GPU's memory", NULL)     \
    X(UCC, "ucc", "UCC hangs unless all ranks pass the same kind of memory",                       \
      "GPMPI_BACKEND=native makes blocking calls check that; or turn UCC off")                     \
    X(TRIAL_FAILED, "trial-failed",                                                                \
      "a faster route failed, or gave wrong bytes, when it was tried",                             \
      "gpmpi-bench --verify checks every route")                                                   \
    X(TRIAL_SLOW, "trial-slow", "the usual route was over twice as slow when it was tried",        \
      "gpmpi-bench --verify times every route; GPMPI_TRIAL=bytes ignores speed")

typedef enum gpmpi_reason {
#define X(id, name, meaning, cure) GPMPI_WHY_##id,
    GPMPI_REASON_LIST(X)
#undef X
    GPMPI_REASONS
} gpmpi_reason;

/* Returns whether a backend that has declined for this reason will do so again, as long as the
 * ranks stay on their GPUs. */
static inline bool gpmpi_reason_lasts(gpmpi_reason reason)
{
    return reason == GPMPI_WHY_NO_PEER_ACCESS || reason == GPMPI_WHY_NO_NCCL ||
           reason == GPMPI_WHY_TRIAL_FAILED || reason == GPMPI_WHY_TRIAL_SLOW;
}

/* The backend that serves a call, and why that one was chosen. */
typedef struct gpmpi_route {
    gpmpi_backend backend;
    gpmpi_reason reason;
} gpmpi_route;

/* All return static strings; gpmpi_backend_name is in gpmpi.h. */
const char *gpmpi_kind_name(gpmpi_kind kind);
const char *gpmpi_kind_mpi_name(gpmpi_kind kind, gpmpi_form form); /* "MPI_Iallreduce" */
const char *gpmpi_form_name(gpmpi_form form);
const char *gpmpi_reason_name(gpmpi_reason reason);
const char *gpmpi_reason_meaning(gpmpi_reason reason);
const char *gpmpi_reason_cure(gpmpi_reason reason);

#endif
