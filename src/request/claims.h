/* A completion call looks up the program's handles, and claims gpmpi's requests among them until it
 * returns (see request/private.h). Each claimed request is a "member" of the call's claims. */
#ifndef GPMPI_REQUEST_CLAIMS_H
#define GPMPI_REQUEST_CLAIMS_H

#include "request/private.h"

#define GPMPI_REQUEST_INLINE 32

typedef struct gpmpi_member {
    gpmpi_request *request;
    int index;
    /* Set while a wrapped request is kept from the library: see the `would_wait` hook. */
    bool withheld;
    /* Set if this call completes the request. Only then are `code` and `status` valid. */
    bool complete;
    int code;
    /* Where the caller receives this request's status, or NULL. */
    MPI_Status *status;
} gpmpi_member;

typedef struct gpmpi_claims {
    MPI_Request *handles;
    /* The caller's statuses. If the caller ignores them and a wrapped member needs one, this is a
     * scratch array. */
    MPI_Status *statuses;
    /* The members, sorted by their index in `handles`. */
    gpmpi_member *members;
    int size;
    /* How many active own requests the last poll found still running, and how many it found
     * over. Withheld requests count as running. */
    int running, over;
    /* Set if an active wrapped member needs its status. */
    bool needs_statuses;
    gpmpi_failure failure;
    uint64_t start_ns; /* 0 without GPMPI_REPORT */
    void *allocated;
    gpmpi_member inline_members[GPMPI_REQUEST_INLINE];
    MPI_Status inline_statuses[GPMPI_REQUEST_INLINE];
} gpmpi_claims;

/* Claims gpmpi's requests among `handles`. It replaces the handles of own and inactive members by
 * MPI_REQUEST_NULL, and an active wrapped member's by its `in_library`, so that the caller can pass
 * the array to the MPI library. gpmpi_claims_close restores them. Pass NULL for `statuses` if the
 * program ignores them. Returns false if memory ran out. */
bool gpmpi_claims_open(gpmpi_claims *claims, int count, MPI_Request *handles, MPI_Status *statuses);

/* Advances the own requests, withholds or gives back wrapped ones, and updates `running` and
 * `over`. Set `all` if the completion call returns only once all its requests are over. */
void gpmpi_claims_poll(gpmpi_claims *claims, bool all);

/* Call this in a wait or a test that has found own requests still running. It advances the polled
 * members (see gpmpi_request_wrap_polled). `all` is as for gpmpi_claims_poll. */
void gpmpi_claims_test_polled(gpmpi_claims *claims, bool all);

/* The member at `index` of the array, or NULL. */
gpmpi_member *gpmpi_claims_find(gpmpi_claims *claims, int index);

/* Whether a member is an active own request that is over. */
bool gpmpi_claims_is_over(const gpmpi_member *member);

/* Records that this call completes `member`. It does nothing if `member` is NULL or inactive. For a
 * wrapped member, pass the library's `status` and `code`. For an own member, this function writes
 * the member's status to `status`, unless that is NULL. */
void gpmpi_claims_complete(gpmpi_member *member, MPI_Status *status, int code);

/* Runs the `prepare` and `finish` hooks of the completed members. If gpmpi has failed on a member
 * and the library has not, gpmpi's error becomes the member's `code`. Returns the first code that
 * is an error, or MPI_SUCCESS. */
int gpmpi_claims_settle(gpmpi_claims *claims);

/* For the report: shares the call's time among the members. gpmpi_claims_close calls it. */
void gpmpi_claims_share_time(const gpmpi_claims *claims);

/* Restores the handles, and ends the claims. Unless the call is a peek, each completed member is
 * released, or made inactive if it is persistent. `code` is the library's return code. If it is
 * MPI_SUCCESS, the library has called no error handler, so this function raises gpmpi's first
 * failure. */
void gpmpi_claims_close(gpmpi_claims *claims, gpmpi_completion mode, const char *call, int code);

#endif
