/* The facts about a call from which src/select picks its route. */
#ifndef GPMPI_UTIL_FACTS_H
#define GPMPI_UTIL_FACTS_H

#include <stdbool.h>
#include <stdint.h>

#include "util/names.h"

/* The most ranks that one shared-memory team, and so `direct`, serves. */
#define GPMPI_DIRECT_RANKS 128

/* The most GPUs that `direct` spans: on PCIe a GPU has at most 8 peers. */
#define GPMPI_DIRECT_GPUS 9

/* Routes between GPUs are tried separately for small and for large calls, of three patterns. */
#define GPMPI_TRIAL_CLASSES 6

/* Traits are bits of a uint32_t. In a vote's result, a bit is set if any rank has set it. */
enum {
    GPMPI_HAS_DEVICE = 1 << 0,         /* some buffer is device or managed memory */
    GPMPI_HAS_HOST = 1 << 1,           /* some buffer is host memory */
    GPMPI_HAS_UNMAPPABLE = 1 << 2,     /* no other process can map some device buffer */
    GPMPI_HAS_NEW = 1 << 3,            /* some allocation is in a call for the first time */
    GPMPI_HAS_HOST_OP = 1 << 4,        /* the GPU has no kernel for this op and type */
    GPMPI_HAS_IRREGULAR = 1 << 5,      /* only the MPI library can judge the arguments */
    GPMPI_HAS_NO_GPU = 1 << 6,         /* the rank has no CUDA context */
    GPMPI_HAS_NCCL_BUSY = 1 << 7,      /* the rank cannot use NCCL for this call */
    GPMPI_HAS_GAPS = 1 << 8,           /* some buffer is not contiguous */
    GPMPI_HAS_IN_PLACE = 1 << 9,       /* MPI_IN_PLACE */
    GPMPI_HAS_MPS = 1 << 10,           /* the GPU is shared through MPS */
    GPMPI_HAS_GPU_OP = 1 << 11,        /* MPI libraries are known to get this op and type wrong */
    GPMPI_HAS_DERIVED_OP = 1 << 12,    /* a reduction over a derived type */
    GPMPI_HAS_DEFERRED_SYNC = 1 << 13, /* the last launcher has not waited for its default stream */
    GPMPI_HAS_NCCL_STALE = 1 << 14,    /* a leader has lost its cached NCCL communicator */
    GPMPI_HAS_NCCL_COPIES = 1 << 15,   /* NCCL cannot take some buffer where it lies */
    GPMPI_HAS_MPI_LIMIT = 1 << 16,     /* a CUDA-aware MPI library must not get some buffer */
    GPMPI_HAS_MPI_FAULT = 1 << 17,     /* the library has not passed its test with device memory */
    GPMPI_HAS_BUSY_GPU = 1 << 24       /* the rank's context is too busy to load gpmpi's kernels */
};

/* What the MPI library claims to do with device memory. See runtime/aware.h. */
typedef enum gpmpi_mpi_support {
    GPMPI_MPI_HOST_ONLY,
    GPMPI_MPI_MOVES,   /* it moves device memory, but reduces it in pageable host copies */
    GPMPI_MPI_REDUCES, /* it has a way of its own to reduce device memory too */
    GPMPI_MPI_UCC      /* the same, through UCC, which needs one kind of memory on all ranks */
} gpmpi_mpi_support;

typedef struct gpmpi_facts {
    /* Equal on all ranks, from the start. */
    gpmpi_kind coll;
    gpmpi_form form;
    uint32_t ranks;
    gpmpi_mpi_support mpi;
    bool many_hosts;
    bool posed_gpus;             /* some rank has GPMPI_POSE_GPU */
    bool has_team;               /* the communicator has a shared-memory team */
    bool has_no_arena;           /* the ranks of some host have failed to share memory */
    bool synchronises;           /* no rank can return before all have made the call */
    bool reduces_16_bit_floats;  /* which some MPI libraries abort on */
    bool nccl_over_tcp;          /* an earlier call has found that NCCL uses TCP sockets */
    bool warm;                   /* the communicator's vote mode; see coll/vote_mode.h */
    gpmpi_reason no_vote_reason; /* why the communicator never votes, or GPMPI_WHY_NONE */

    /* A call's size is the largest buffer that any rank sends or receives, packed. In some calls,
     * such as MPI_Alltoallv, no rank knows it before a vote. `bytes` is then a lower bound. */
    bool size_is_known;
    uint64_t bytes;

    /* This rank's own before a vote, and all ranks' after one. */
    bool voted;
    uint32_t traits;    /* GPMPI_HAS_* */
    uint32_t gpus;      /* distinct; 2 may stand for more, and 0 for unknown */
    bool queue_is_full; /* the team has no room for another run of `direct` calls */
    uint32_t too_slow;  /* bit b is set if backend b was too slow in its trial for such calls */
    gpmpi_reason refused[GPMPI_BACKENDS]; /* why a backend has already declined, if it has */
} gpmpi_facts;

#endif
