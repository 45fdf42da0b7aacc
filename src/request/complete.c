/* The completion calls: MPI_Wait*, MPI_Test* and MPI_Request_get_status*. The MPI library completes
 * the plain and the wrapped requests, in one call on the program's array. gpmpi polls the own
 * requests itself. */
#include "request/claims.h"
#include "runtime/error.h"
#include "runtime/real.h"
#include "runtime/wait.h"

#define NAMES(suffix, peek)                                                                        \
    {                                                                                              \
        [GPMPI_COMPLETE_WAIT] = "MPI_Wait" suffix, [GPMPI_COMPLETE_TEST] = "MPI_Test" suffix,      \
        [GPMPI_COMPLETE_PEEK] = "MPI_Request_get_status" peek                                      \
    }
static const char *const one_names[] = NAMES("", "");
static const char *const all_names[] = NAMES("all", "_all");
static const char *const any_names[] = NAMES("any", "_any");
static const char *const some_names[] = NAMES("some", "_some");

/* Whether the library accepts this status argument. A null pointer is valid only in a library that
 * defines MPI_STATUS_IGNORE as one. */
static bool is_valid(const MPI_Status *status, const MPI_Status *ignore)
{
    return status || !ignore;
}

static MPI_Status *or_null(MPI_Status *status, const MPI_Status *ignore)
{
    return status == ignore ? NULL : status;
}

static MPI_Status *status_at(const gpmpi_claims *claims, int i)
{
    return claims->statuses ? &claims->statuses[i] : NULL;
}

static MPI_Status *library_statuses(const gpmpi_claims *claims, MPI_Status *ignore)
{
    return claims->statuses ? claims->statuses : ignore;
}

bool gpmpi_request_is_in_status(int code)
{
    int class = MPI_SUCCESS;
    if (code != MPI_SUCCESS)
        PMPI_Error_class(code, &class);
    return class == MPI_ERR_IN_STATUS;
}

/* Turns a wait into a test while the array has an active own request. That request could end the
 * call, so the library must not block. */
static gpmpi_completion library_mode(const gpmpi_claims *claims, gpmpi_completion mode)
{
    return mode == GPMPI_COMPLETE_WAIT && claims->running + claims->over > 0 ? GPMPI_COMPLETE_TEST
                                                                             : mode;
}

/* Called when nothing has completed and own requests are still running. It keeps MPI progressing,
 * and returns whether the completion call must poll again. */
static bool keep_waiting(gpmpi_claims *claims, gpmpi_completion mode, bool all, gpmpi_wait *wait)
{
    if (mode != GPMPI_COMPLETE_PEEK)
        gpmpi_claims_test_polled(claims, all);
    if (mode == GPMPI_COMPLETE_WAIT)
        gpmpi_wait_pause(wait);
    else
        gpmpi_wait_progress();
    return mode == GPMPI_COMPLETE_WAIT;
}

/* Polls the own requests: once, or in a wait until all are over. Returns whether all are over. */
static bool poll_all(gpmpi_claims *claims, gpmpi_completion mode)
{
    const bool all = mode == GPMPI_COMPLETE_WAIT;
    gpmpi_wait wait = {0};
    do
        gpmpi_claims_poll(claims, all);
    while (claims->running > 0 && keep_waiting(claims, mode, all, &wait));
    return claims->running == 0;
}

/* Ends a call that completes at most one request, and returns that request's error. */
static int close_single(gpmpi_claims *claims, gpmpi_completion mode, const char *call, int code)
{
    const int first = gpmpi_claims_settle(claims);
    gpmpi_claims_close(claims, mode, call, code);
    return code != MPI_SUCCESS ? code : first;
}

/* Ends a call that may complete several requests, and has filled `filled` statuses. It stores each
 * request's error in that request's status. */
static int close_several(gpmpi_claims *claims, gpmpi_completion mode, const char *call, int code,
                         int filled)
{
    const bool failed = gpmpi_claims_settle(claims) != MPI_SUCCESS;
    if (failed && code == MPI_SUCCESS && claims->statuses)
        for (int i = 0; i < filled; i++)
            claims->statuses[i].MPI_ERROR = MPI_SUCCESS;
    if (failed || code != MPI_SUCCESS)
        for (int i = 0; i < claims->size; i++)
            if (claims->members[i].complete && claims->members[i].status)
                claims->members[i].status->MPI_ERROR = claims->members[i].code;
    gpmpi_claims_close(claims, mode, call, code);
    return failed && code == MPI_SUCCESS ? MPI_ERR_IN_STATUS : code;
}

static int library_one(gpmpi_completion mode, MPI_Request *handle, int *flag, MPI_Status *status)
{
    if (mode == GPMPI_COMPLETE_TEST)
        return GPMPI_REAL(Test)(handle, flag, status);
    if (mode == GPMPI_COMPLETE_PEEK && handle)
        return GPMPI_REAL(Request_get_status)(*handle, flag, status);
    return GPMPI_REAL(Wait)(handle, status);
}

int gpmpi_request_complete_one(gpmpi_completion mode, MPI_Request *handle, int *flag,
                               MPI_Status *status)
{
    if (!gpmpi_request_any() || !handle || !flag || !is_valid(status, MPI_STATUS_IGNORE))
        return library_one(mode, handle, flag, status);
    gpmpi_claims claims;
    gpmpi_claims_open(&claims, 1, handle, or_null(status, MPI_STATUS_IGNORE));
    int code = MPI_SUCCESS;
    *flag = poll_all(&claims, mode);
    if (*flag && claims.over == 0)
        code = library_one(mode, handle, flag, library_statuses(&claims, MPI_STATUS_IGNORE));
    if (*flag && claims.size > 0)
        gpmpi_claims_complete(claims.members, claims.statuses, code);
    return close_single(&claims, mode, one_names[mode], code);
}

static int library_all(gpmpi_completion mode, int count, MPI_Request *handles, int *flag,
                       MPI_Status *statuses)
{
#if GPMPI_HAVE_ARRAY_STATUS
    if (mode == GPMPI_COMPLETE_PEEK)
        return GPMPI_REAL(Request_get_status_all)(count, handles, flag, statuses);
#endif
    if (mode == GPMPI_COMPLETE_TEST)
        return GPMPI_REAL(Testall)(count, handles, flag, statuses);
    return GPMPI_REAL(Waitall)(count, handles, statuses);
}

/* Whether the library has left a nonpersistent request incomplete, as its handle shows: the library
 * frees the handle of a request that it completes. The return code is not enough. MPICH 5 returns
 * MPI_SUCCESS from a failed call once the program's error handler has run. */
static bool is_left(const gpmpi_claims *claims, const gpmpi_member *member, gpmpi_completion mode)
{
    return mode != GPMPI_COMPLETE_PEEK && !member->request->persistent &&
           claims->handles[member->index] != MPI_REQUEST_NULL;
}

/* Marks the members that the call has completed. `in_status` means that the library returned
 * MPI_ERR_IN_STATUS. Whatever the flag says, every request is then complete unless its status holds
 * MPI_ERR_PENDING. */
static void complete_all(gpmpi_claims *claims, gpmpi_completion mode, bool in_status)
{
    for (gpmpi_member *member = claims->members; member < claims->members + claims->size;
         member++) {
        MPI_Status *status = status_at(claims, member->index);
        const int code = in_status && status ? status->MPI_ERROR : MPI_SUCCESS;
        if ((code != MPI_ERR_PENDING && !is_left(claims, member, mode)) ||
            gpmpi_claims_is_over(member))
            gpmpi_claims_complete(member, status, code);
    }
}

int gpmpi_request_complete_all(gpmpi_completion mode, int count, MPI_Request *handles, int *flag,
                               MPI_Status *statuses)
{
    if (!gpmpi_request_any() || count <= 0 || !handles || !flag ||
        !is_valid(statuses, MPI_STATUSES_IGNORE))
        return library_all(mode, count, handles, flag, statuses);
    gpmpi_claims claims;
    if (!gpmpi_claims_open(&claims, count, handles, or_null(statuses, MPI_STATUSES_IGNORE)))
        return gpmpi_error_raise(MPI_COMM_NULL, all_names[mode], GPMPI_ERR_MEMORY);
    int code = MPI_SUCCESS;
    *flag = poll_all(&claims, mode);
    if (*flag)
        code =
            library_all(mode, count, handles, flag, library_statuses(&claims, MPI_STATUSES_IGNORE));
    if (code == MPI_SUCCESS ? *flag : gpmpi_request_is_in_status(code))
        complete_all(&claims, mode, code != MPI_SUCCESS);
    return close_several(&claims, mode, all_names[mode], code, count);
}

static int library_any(gpmpi_completion mode, int count, MPI_Request *handles, int *index,
                       int *flag, MPI_Status *status)
{
#if GPMPI_HAVE_ARRAY_STATUS
    if (mode == GPMPI_COMPLETE_PEEK)
        return GPMPI_REAL(Request_get_status_any)(count, handles, index, flag, status);
#endif
    if (mode == GPMPI_COMPLETE_TEST)
        return GPMPI_REAL(Testany)(count, handles, index, flag, status);
    return GPMPI_REAL(Waitany)(count, handles, index, status);
}

static int find_any(gpmpi_claims *claims, gpmpi_completion mode, int count, int *index, int *flag)
{
    gpmpi_claims_poll(claims, false);
    for (int i = 0; claims->over > 0 && i < claims->size; i++) {
        if (gpmpi_claims_is_over(&claims->members[i])) {
            *index = claims->members[i].index;
            *flag = 1;
            return MPI_SUCCESS;
        }
    }
    *index = MPI_UNDEFINED;
    /* MPI_Waitany has no flag argument, so the flag is set here. */
    *flag = 1;
    const int code = library_any(library_mode(claims, mode), count, claims->handles, index, flag,
                                 library_statuses(claims, MPI_STATUS_IGNORE));
    if (*index == MPI_UNDEFINED && claims->running > 0)
        *flag = 0;
    return code;
}

int gpmpi_request_complete_any(gpmpi_completion mode, int count, MPI_Request *handles, int *index,
                               int *flag, MPI_Status *status)
{
    if (!gpmpi_request_any() || count <= 0 || !handles || !index || !flag ||
        !is_valid(status, MPI_STATUS_IGNORE))
        return library_any(mode, count, handles, index, flag, status);
    gpmpi_claims claims;
    if (!gpmpi_claims_open(&claims, count, handles, or_null(status, MPI_STATUS_IGNORE)))
        return gpmpi_error_raise(MPI_COMM_NULL, any_names[mode], GPMPI_ERR_MEMORY);
    gpmpi_wait wait = {0};
    int code;
    do
        code = find_any(&claims, mode, count, index, flag);
    while (code == MPI_SUCCESS && !*flag && claims.running > 0 &&
           keep_waiting(&claims, mode, false, &wait));
    if (*index >= 0)
        gpmpi_claims_complete(gpmpi_claims_find(&claims, *index), claims.statuses, code);
    return close_single(&claims, mode, any_names[mode], code);
}

static int library_some(gpmpi_completion mode, int count, MPI_Request *handles, int *done,
                        int *indices, MPI_Status *statuses)
{
#if GPMPI_HAVE_ARRAY_STATUS
    if (mode == GPMPI_COMPLETE_PEEK)
        return GPMPI_REAL(Request_get_status_some)(count, handles, done, indices, statuses);
#endif
    if (mode == GPMPI_COMPLETE_TEST)
        return GPMPI_REAL(Testsome)(count, handles, done, indices, statuses);
    return GPMPI_REAL(Waitsome)(count, handles, done, indices, statuses);
}

static int find_some(gpmpi_claims *claims, gpmpi_completion mode, int count, int *done,
                     int *indices)
{
    gpmpi_claims_poll(claims, false);
    *done = 0;
    const int code = library_some(library_mode(claims, mode), count, claims->handles, done, indices,
                                  library_statuses(claims, MPI_STATUSES_IGNORE));
    if (code != MPI_SUCCESS && !gpmpi_request_is_in_status(code))
        return code;
    if (*done == MPI_UNDEFINED && claims->running + claims->over > 0)
        *done = 0;
    for (int i = 0; i < *done; i++) {
        MPI_Status *status = status_at(claims, i);
        gpmpi_claims_complete(gpmpi_claims_find(claims, indices[i]), status,
                              code != MPI_SUCCESS && status ? status->MPI_ERROR : MPI_SUCCESS);
    }
    for (gpmpi_member *member = claims->members; member < claims->members + claims->size;
         member++) {
        if (gpmpi_claims_is_over(member)) {
            gpmpi_claims_complete(member, status_at(claims, *done), MPI_SUCCESS);
            indices[(*done)++] = member->index;
        }
    }
    return code;
}

int gpmpi_request_complete_some(gpmpi_completion mode, int count, MPI_Request *handles, int *done,
                                int *indices, MPI_Status *statuses)
{
    if (!gpmpi_request_any() || count <= 0 || !handles || !done || !indices ||
        !is_valid(statuses, MPI_STATUSES_IGNORE))
        return library_some(mode, count, handles, done, indices, statuses);
    gpmpi_claims claims;
    if (!gpmpi_claims_open(&claims, count, handles, or_null(statuses, MPI_STATUSES_IGNORE)))
        return gpmpi_error_raise(MPI_COMM_NULL, some_names[mode], GPMPI_ERR_MEMORY);
    gpmpi_wait wait = {0};
    int code;
    do
        code = find_some(&claims, mode, count, done, indices);
    while (code == MPI_SUCCESS && *done == 0 && claims.running > 0 &&
           keep_waiting(&claims, mode, false, &wait));
    return close_several(&claims, mode, some_names[mode], code, *done);
}
