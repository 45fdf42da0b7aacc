#include "request/claims.h"

#include <stdlib.h>

#include "runtime/error.h"
#include "runtime/real.h"

/* Whether the library gets MPI_REQUEST_NULL in place of this request's handle. */
static bool is_hidden(const gpmpi_request *request)
{
    return gpmpi_request_is_own(request) || !request->active;
}

/* Whether gpmpi needs the library's status of a wrapped request. After a call that has failed, only
 * its status shows whether a persistent request is complete. */
static bool needs_status(const gpmpi_request *request)
{
    return request->ops->finish || request->persistent;
}

/* Makes room for `count` members. Returns `count` scratch statuses, or NULL if memory ran out. */
static MPI_Status *reserve(gpmpi_claims *claims, int count)
{
    claims->allocated = NULL;
    claims->members = claims->inline_members;
    if (count <= GPMPI_REQUEST_INLINE)
        return claims->inline_statuses;
    claims->allocated = malloc((size_t)count * (sizeof(gpmpi_member) + sizeof(MPI_Status)));
    claims->members = claims->allocated;
    return claims->members ? (MPI_Status *)(claims->members + count) : NULL;
}

bool gpmpi_claims_open(gpmpi_claims *claims, int count, MPI_Request *handles, MPI_Status *statuses)
{
    MPI_Status *scratch = reserve(claims, count);
    if (!scratch)
        return false;
    claims->start_ns = gpmpi_report_clock();
    claims->handles = handles;
    claims->size = claims->running = claims->over = 0;
    claims->needs_statuses = false;
    claims->failure.status = GPMPI_OK;
    for (int i = 0; i < count; i++) {
        gpmpi_request *request =
            handles[i] == MPI_REQUEST_NULL ? NULL : gpmpi_request_claim(handles[i]);
        if (!request)
            continue;
        claims->members[claims->size++] = (gpmpi_member){.request = request, .index = i};
        const bool hidden = is_hidden(request);
        handles[i] = hidden ? MPI_REQUEST_NULL : request->in_library;
        claims->needs_statuses |= !hidden && needs_status(request);
    }
    claims->statuses = statuses || !claims->needs_statuses ? statuses : scratch;
    return true;
}

static void poll_wrapped(gpmpi_claims *claims, gpmpi_member *member)
{
    gpmpi_request *request = member->request;
    member->withheld = request->outcome == GPMPI_PENDING &&
                       !atomic_load_explicit(&request->cancelled, memory_order_relaxed) &&
                       request->ops->would_wait(request);
    claims->handles[member->index] = member->withheld ? MPI_REQUEST_NULL : request->in_library;
    claims->running += member->withheld;
}

/* Tests the member if it is a polled one. Returns false if that is still pending in the library. */
static bool test_polled(gpmpi_claims *claims, const gpmpi_member *member)
{
    gpmpi_request *request = member->request;
    if (!request->polled || is_hidden(request) || request->outcome != GPMPI_PENDING)
        return true;
    if (!gpmpi_request_test_in_library(request))
        return false;
    request->result = &request->library_status; /* it is an own request from now on */
    claims->handles[member->index] = MPI_REQUEST_NULL;
    return true;
}

void gpmpi_claims_poll(gpmpi_claims *claims, bool all)
{
    void (*progress)(bool) = NULL;
    claims->running = claims->over = 0;
    for (int i = 0; i < claims->size; i++) {
        gpmpi_request *request = claims->members[i].request;
        /* MPICH's MPI_Request_get_status would not advance an independent call on a file. Unlike a
         * collective, that may be tested at any time. */
        if (!all && request->polled && !request->collective)
            (void)test_polled(claims, &claims->members[i]);
        if (!all && request->active && request->ops->would_wait && !gpmpi_request_is_own(request))
            poll_wrapped(claims, &claims->members[i]);
        if (!gpmpi_request_is_own(request) || !request->active)
            continue;
        if (request->outcome == GPMPI_PENDING && request->ops->progress)
            progress = request->ops->progress;
        if (gpmpi_request_poll(request))
            claims->over++;
        else
            claims->running++;
    }
    if (progress)
        progress(all);
}

/* Each test may start one of ROMIO's own collectives, which all ranks must start in the same order.
 * Other ranks may be in the library's call, so this keeps to MPICH's order. Its MPI_Waitall
 * completes one request after the other, and its other calls test them all in turn. */
void gpmpi_claims_test_polled(gpmpi_claims *claims, bool all)
{
    for (int i = 0; i < claims->size; i++)
        if (!test_polled(claims, &claims->members[i]) && all)
            return;
}

static int compare_index(const void *index, const void *member)
{
    return *(const int *)index - ((const gpmpi_member *)member)->index;
}

gpmpi_member *gpmpi_claims_find(gpmpi_claims *claims, int index)
{
    return bsearch(&index, claims->members, (size_t)claims->size, sizeof(gpmpi_member),
                   compare_index);
}

bool gpmpi_claims_is_over(const gpmpi_member *member)
{
    const gpmpi_request *request = member->request;
    return gpmpi_request_is_own(request) && request->active && request->outcome != GPMPI_PENDING;
}

/* Writes an own request's status, but keeps the MPI_ERROR field. Only a call that returns
 * MPI_ERR_IN_STATUS may set that field. */
static void write_own_status(const gpmpi_request *request, MPI_Status *status)
{
    const int error = status->MPI_ERROR;
    MPI_Request none = MPI_REQUEST_NULL;
    if (request->result)
        *status = *request->result;
    else
        GPMPI_REAL(Wait)(&none, status);
    status->MPI_ERROR = error;
}

void gpmpi_claims_complete(gpmpi_member *member, MPI_Status *status, int code)
{
    if (!member || !member->request->active)
        return;
    gpmpi_request *request = member->request;
    if (gpmpi_request_is_own(request)) {
        code = request->result ? request->result->MPI_ERROR : MPI_SUCCESS;
        if (status)
            write_own_status(request, status);
    } else if (!request->ops->finish) {
        request->outcome = GPMPI_OK; /* gpmpi_claims_settle may run no hooks */
    }
    member->complete = true;
    member->code = code;
    member->status = status;
}

/* Whether the library has freed this wrapped request during the call. */
static bool is_gone(const gpmpi_claims *claims, const gpmpi_member *member)
{
    return !is_hidden(member->request) && !member->withheld &&
           claims->handles[member->index] == MPI_REQUEST_NULL;
}

/* Runs `hook` on each wrapped member that the library has completed or freed. Open MPI frees every
 * failed request of an array, even a persistent one, and even one that the call does not report.
 * The hook gets MPI_ERR_OTHER for such an unreported request. */
static void run_hook(const gpmpi_claims *claims, void (*hook)(gpmpi_request *, const MPI_Status *))
{
    for (const gpmpi_member *member = claims->members; member < claims->members + claims->size;
         member++) {
        if (is_hidden(member->request) || !(member->complete || is_gone(claims, member)))
            continue;
        MPI_Status status = member->complete ? *member->status : (MPI_Status){0};
        status.MPI_ERROR = member->complete ? member->code : MPI_ERR_OTHER;
        hook(member->request, &status);
    }
}

int gpmpi_claims_settle(gpmpi_claims *claims)
{
    if (claims->needs_statuses) {
        run_hook(claims, gpmpi_request_prepare);
        run_hook(claims, gpmpi_request_settle);
    }
    int first = MPI_SUCCESS;
    for (gpmpi_member *member = claims->members; member < claims->members + claims->size;
         member++) {
        if (!member->complete)
            continue;
        const gpmpi_status outcome = member->request->outcome;
        if (member->request->ops->amend && member->status)
            member->request->ops->amend(member->request, member->status);
        if (member->code == MPI_SUCCESS && outcome != GPMPI_OK) {
            member->code = gpmpi_error_class(outcome);
            if (first == MPI_SUCCESS)
                claims->failure = gpmpi_request_failure(member->request, outcome);
        }
        if (first == MPI_SUCCESS)
            first = member->code;
    }
    return first;
}

static void let_go(gpmpi_claims *claims, const gpmpi_member *member, gpmpi_completion mode)
{
    gpmpi_request *request = member->request;
    const bool ends = member->complete && mode != GPMPI_COMPLETE_PEEK;
    if (is_gone(claims, member) || (ends && !request->persistent)) {
        gpmpi_request_discard(request);
        return;
    }
    claims->handles[member->index] = request->handle;
    if (ends)
        request->active = false;
    gpmpi_request_unclaim(request);
}

void gpmpi_claims_close(gpmpi_claims *claims, gpmpi_completion mode, const char *call, int code)
{
    if (claims->start_ns != 0)
        gpmpi_claims_share_time(claims);
    for (int i = 0; i < claims->size; i++)
        let_go(claims, &claims->members[i], mode);
    free(claims->allocated);
    gpmpi_request_reap();
    if (code == MPI_SUCCESS && claims->failure.status != GPMPI_OK)
        gpmpi_request_raise(&claims->failure, call);
}
