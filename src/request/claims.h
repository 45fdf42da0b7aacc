/* gpmpi's requests among the handles of one completion call, claimed for its duration. */
#ifndef GPMPI_REQUEST_CLAIMS_H
#define GPMPI_REQUEST_CLAIMS_H

#include "request/private.h"

#define GPMPI_REQUEST_INLINE 32

typedef struct gpmpi_member {
    gpmpi_request *request;
    int index;
    bool complete; /* in this call; only then do the next two count */
    int code;
    MPI_Status *status; /* where the caller gets its status, or NULL */
} gpmpi_member;

typedef struct gpmpi_claims {
    MPI_Request *handles;
    MPI_Status *statuses;  /* the caller's, or scratch if members need what the caller ignores */
    gpmpi_member *members; /* by rising index */
    int size;
    int running, over; /* active own requests, as of the last poll */
    int wrapped;       /* active ones */
    gpmpi_failure failure;
    void *allocated;
    gpmpi_member inline_members[GPMPI_REQUEST_INLINE];
    MPI_Status inline_statuses[GPMPI_REQUEST_INLINE];
} gpmpi_claims;

/* Until they are closed, own and inactive members are MPI_REQUEST_NULL in `handles`, so that
 * the library can be given the array. `statuses` is NULL if ignored. False if memory ran out. */
bool gpmpi_claims_open(gpmpi_claims *claims, int count, MPI_Request *handles, MPI_Status *statuses);

/* Advances the own requests, and counts `running` and `over`. `all`: the call returns only once all
 * of them are over. */
void gpmpi_claims_poll(gpmpi_claims *claims, bool all);

/* The member at `index` of the array, or NULL. */
gpmpi_member *gpmpi_claims_find(gpmpi_claims *claims, int index);

/* Whether a member is an active own request that is over. */
bool gpmpi_claims_is_over(const gpmpi_member *member);

/* Notes that this call completes `member`, which may be NULL or inactive. For a wrapped one,
 * `status` and `code` are the library's. An own one's status is written there, unless it is
 * NULL. */
void gpmpi_claims_complete(gpmpi_member *member, MPI_Status *status, int code);

/* Finishes the completed members. Each one's `code` then covers gpmpi's failures too. Returns the
 * first code that is an error. */
int gpmpi_claims_settle(gpmpi_claims *claims);

/* Restores the handles and, unless peeking, retires the completed members. If the library's `code`
 * is a success, so that no handler has been called, it raises the first of gpmpi's failures. */
void gpmpi_claims_close(gpmpi_claims *claims, gpmpi_completion mode, const char *call, int code);

#endif
