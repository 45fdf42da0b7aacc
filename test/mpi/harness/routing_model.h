/* gpmpi's routing rules, stated a second time and sharing no code with the library. They cover
 * collectives on intracommunicators, with no rules file and no injected failure. If some
 * GPUs have a bad link and others none, the route of a small call depends on which rank launches
 * it, and the model does not cover that either. */
#ifndef TEST_ROUTING_MODEL_H
#define TEST_ROUTING_MODEL_H

#include "harness.h"

enum {
    ROUTE_BYTES = 40
};

/* One rank's part in a call. */
typedef struct rank_facts {
    size_t bytes;         /* of its larger buffer */
    bool device, host;    /* it has bytes in such memory */
    bool unmappable;      /* it has device memory with no IPC handle */
    bool new_buffer;      /* it has an allocation that gpmpi has not registered */
    bool gaps;            /* it has bytes of a datatype that is not contiguous */
    bool not_for_library; /* it has a buffer that a CUDA-aware library must not get */
    bool mps;             /* its device memory is on a GPU under MPS */
    bool first;           /* the test made it arrive before the others */
    bool has_gpu;
    test_gpu gpu;
    char route[ROUTE_BYTES]; /* the one that it took */
} rank_facts;

typedef struct call_facts {
    const test_call *call;
    const rank_facts *ranks;
    int size;
    rank_facts any; /* the flags that hold on some rank, and the greatest `bytes` */
    test_placement where;
    bool rank_without_gpu;
    bool many_hosts;
    bool many_gpus;         /* the device memory of this call is on several GPUs */
    const char *link_fault; /* of a link between those GPUs */
} call_facts;

/* The GPUs that ranks have announced to each other, in votes and warm nonblocking calls. */
typedef struct known_gpus {
    int count; /* 2 stands for more than 1 */
    test_gpu first;
    bool from_all_ranks;
} known_gpus;

/* What earlier calls have left in a communicator. All zero for a new one. */
typedef struct comm_state {
    int calls;           /* blocking and nonblocking ones */
    int host_only_until; /* calls before this one are cold */
    int cooled_at;       /* the first call since the communicator last cooled */
    bool device_seen;    /* so host_only_until stays, and calls from there on are warm */
    bool warm;
    int useless_votes; /* in a row */
    int probes;        /* across hosts: the cold MPI_Alltoallv and MPI_Alltoallw calls */
    bool voted_between_gpus;
    const char *fault_in_votes; /* the fault of a link that calls which vote know of */
    const char *fault_seen;     /* the one that nonblocking calls know of */
    known_gpus gpus;
} comm_state;

typedef struct prediction {
    /* The route of all ranks. If `backend` is NULL, each rank makes the MPI library's own call, for
     * that reason. */
    const char *backend, *reason;
    bool registers; /* each rank registers its allocations, which are then no longer new */
    comm_state after;
} prediction;

call_facts model_facts(const test_call *call, const rank_facts *ranks, int size,
                       test_placement where);

/* Calls `each` with the result of every order in which the ranks may have arrived. */
void model_predict(const call_facts *facts, const comm_state *before,
                   void (*each)(const prediction *, void *), void *argument);

bool model_same_state(const comm_state *a, const comm_state *b);

/* Writes the route that a prediction means for one rank. */
void model_route(const call_facts *facts, const prediction *p, const rank_facts *rank,
                 char text[ROUTE_BYTES]);

#endif
