/* Pure policy: agreed facts and the user's rules in, a backend and a reason out. Ranks that pass
 * the same facts get the same answer. */
#ifndef GPMPI_SELECT_SELECT_H
#define GPMPI_SELECT_SELECT_H

#include <stdbool.h>
#include <stdint.h>

#include "util/names.h"
#include "util/rules.h"

/* From this size a blocking call always votes, and NCCL is the default between GPUs. */
#define GPMPI_LARGE_BYTES (UINT64_C(256) << 10)

/* The most ranks that `direct` serves. */
#define GPMPI_DIRECT_RANKS 128

/* The most GPUs that `direct` spans: on PCIe a GPU has at most 8 peers. */
#define GPMPI_DIRECT_GPUS 9

/* What holds on at least one rank of a call. */
enum {
    GPMPI_HAS_DEVICE = 1 << 0,         /* some buffer is device or managed memory */
    GPMPI_HAS_HOST = 1 << 1,           /* some buffer is host memory */
    GPMPI_HAS_UNMAPPABLE = 1 << 2,     /* some device buffer has no IPC handle */
    GPMPI_HAS_NEW = 1 << 3,            /* some allocation is in a collective for the first time */
    GPMPI_HAS_HOST_OP = 1 << 4,        /* the GPU has no kernel for this op and type */
    GPMPI_HAS_IRREGULAR = 1 << 5,      /* only the MPI library's own call will do */
    GPMPI_HAS_NO_GPU = 1 << 6,         /* the rank has no CUDA context */
    GPMPI_HAS_NCCL_BUSY = 1 << 7,      /* NCCL is in use on the rank's GPU */
    GPMPI_HAS_GAPS = 1 << 8,           /* some buffer is not contiguous */
    GPMPI_HAS_IN_PLACE = 1 << 9,       /* MPI_IN_PLACE */
    GPMPI_HAS_MPS = 1 << 10,           /* the GPU is shared through MPS */
    GPMPI_HAS_GPU_OP = 1 << 11,        /* MPI libraries are known to get this op and type wrong */
    GPMPI_HAS_DERIVED_OP = 1 << 12,    /* a reduction over a derived type */
    GPMPI_HAS_DEFERRED_SYNC = 1 << 13, /* the last launcher has not waited for its default stream */
    GPMPI_HAS_NCCL_STALE = 1 << 14,    /* a leader has lost the communicator's NCCL communicator */
    GPMPI_HAS_NCCL_COPIES = 1 << 15    /* NCCL cannot take some buffer where it lies */
};

typedef struct gpmpi_facts {
    gpmpi_kind coll;
    gpmpi_form form;
    uint64_t bytes; /* the largest buffer that any rank sends or receives, packed */
    uint32_t ranks;
    uint32_t gpus; /* distinct GPUs; across hosts, 2 stands for any number above 1 */
    bool many_hosts;
    uint32_t traits;                      /* GPMPI_HAS_* */
    gpmpi_reason refused[GPMPI_BACKENDS]; /* why a backend has already declined, if it has */
} gpmpi_facts;

/* The backend that the user asked for, with GPMPI_WHY_SETTING or GPMPI_WHY_RULE; or
 * GPMPI_BACKEND_HOST if nothing was said about this call. */
gpmpi_route gpmpi_select_requested(const gpmpi_policy *policy, gpmpi_kind coll, uint64_t bytes);

/* The route of a call. Where the first choice cannot serve, the reason is its obstacle. */
gpmpi_route gpmpi_select(const gpmpi_policy *policy, const gpmpi_facts *facts);

#endif
