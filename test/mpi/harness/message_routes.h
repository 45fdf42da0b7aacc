/* The route that a point-to-point message must take. */
#ifndef TEST_MESSAGE_ROUTES_H
#define TEST_MESSAGE_ROUTES_H

#include "harness.h"

enum {
    MAX_RANKS = 4
};

/* Collective. Learns each rank's host and GPU; call it again when a rank has started CUDA. Until
 * the first call, all ranks count as sharing one GPU. */
void learn_places(void);
bool rank_has_gpu(int rank);

typedef enum certainty {
    NEVER,
    PERHAPS,
    SURELY
} certainty;

/* How one end uses its buffer. It matters only over a CUDA-aware MPI library. */
typedef struct buffer_use {
    size_t capacity; /* the packed bytes of a receive's buffer, if they differ from the message's */
    bool gaps;       /* its datatype is not contiguous */
    bool persistent, replaces;
    bool may_involve_own_host; /* it takes any source, or is half of an MPI_Sendrecv */
    bool may_be_busy;          /* the default stream may have work when the receive starts */
} buffer_use;

typedef struct message_facts {
    int from, to; /* in MPI_COMM_WORLD */
    mem_kind source, target;
    size_t bytes;
    certainty buffered; /* the sender completes by a copy to a bounce buffer */
    certainty is_new;   /* it is the first message from a small allocation */
    certainty cold;     /* the two ranks have not switched to direct messages yet */
    bool intercomm;
    bool target_is_unknown; /* it may also be host memory */
    buffer_use send, receive;
    char posted[64]; /* test_route after MPI_Irecv, if the MPI library may be CUDA-aware */
} message_facts;

/* As route_is takes them. It is empty for an end that gpmpi does not count. */
typedef struct route_list {
    char text[400];
} route_list;

void routes_add(route_list *list, const char *routes);
route_list sender_routes(message_facts message);
route_list receiver_routes(message_facts message);

bool routes_are_checked(void);
bool route_is_buffered(const char *route);

/* "" allows any route. */
void expect_route_among(const char *route, const char *allowed);

/* The route of a request that has just completed. gpmpi does not see a `native` one complete, so
 * that has only the route that test_route gave as it was `posted`. */
const char *route_of_request(const char *posted, const char *completed, const char *allowed);

/* Each checks this thread's last route. */
void expect_sent(message_facts message);
void expect_received(message_facts message);

/* The facts of a message to the next rank of MPI_COMM_WORLD, which its sender may have buffered. */
message_facts facts_to_next(mem_kind source, mem_kind target, size_t bytes, certainty is_new);

typedef struct call_counts {
    uint64_t direct, staged; /* over a CUDA-aware library, `staged` includes `native` */
} call_counts;

call_counts counts_now(void);
void expect_counted(call_counts before, uint64_t direct, uint64_t staged);

#endif
