/* gpmpi's routing rules, stated a second time and sharing no code with the library. They cover
 * collectives on intracommunicators, with no rules file and no injected failure. */
#ifndef TEST_ROUTING_MODEL_H
#define TEST_ROUTING_MODEL_H

#include "harness.h"

enum {
    ROUTE_BYTES = 40
};

/* One rank's part in a call. */
typedef struct rank_facts {
    size_t bytes;      /* of its larger buffer */
    bool device, host; /* it has bytes in such memory */
    bool unmappable;   /* it has device memory with no IPC handle */
    bool new_buffer;   /* it has an allocation that gpmpi has not registered */
    bool mps;          /* its device memory is on a GPU under MPS */
    bool first;        /* the test made it arrive before the others */
    bool has_gpu;
    CUuuid gpu;
    char route[ROUTE_BYTES]; /* the one that it took */
} rank_facts;

typedef struct call_facts {
    const test_call *call;
    const rank_facts *ranks;
    int size;
    rank_facts any; /* the flags that hold on some rank, and the greatest `bytes` */
    bool all_device, rank_without_gpu;
    bool many_hosts;
    bool many_gpus; /* the device memory of this call is on several GPUs */
} call_facts;

/* The GPUs that ranks have announced to each other, in votes and warm nonblocking calls. */
typedef struct known_gpus {
    int count; /* 2 stands for more than 1 */
    CUuuid first;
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
    bool many_gpus;    /* in the last vote with device memory */
    known_gpus gpus;
} comm_state;

typedef struct prediction {
    char with_device[ROUTE_BYTES], without_device[ROUTE_BYTES]; /* the routes of such ranks */
    bool registers; /* each rank registers its allocations, which are then no longer new */
    comm_state after;
} prediction;

call_facts model_facts(const test_call *call, const rank_facts *ranks, int size, bool many_hosts);

/* Calls `each` with the result of every order in which the ranks may have arrived. */
void model_predict(const call_facts *facts, const comm_state *before,
                   void (*each)(const prediction *, void *), void *argument);

bool model_same_state(const comm_state *a, const comm_state *b);
bool model_has_peer_access(void);

#endif
