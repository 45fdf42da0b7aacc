/* Counts the time of MPI_Wait* and MPI_Test* towards the operations that they complete. None of
 * this runs without GPMPI_REPORT. */
#include <stdlib.h>

#include "request/claims.h"

static void release(gpmpi_request *request)
{
    free(request);
}

static const gpmpi_request_ops timed_ops = {.release = release};

gpmpi_status gpmpi_request_set_row(MPI_Request *handle, MPI_Comm comm, bool persistent,
                                   gpmpi_report_row row)
{
    if (!handle || *handle == MPI_REQUEST_NULL)
        return GPMPI_OK;
    gpmpi_request *request = gpmpi_request_claim(*handle);
    if (request) {
        request->row = row;
        gpmpi_request_unclaim(request);
        return GPMPI_OK;
    }
    request = malloc(sizeof *request);
    if (!request) /* only the report loses by it */
        return GPMPI_OK;
    *request = (gpmpi_request){.ops = &timed_ops,
                               .comm = comm,
                               .persistent = persistent,
                               .needs_no_finish = true,
                               .row = row};
    return gpmpi_request_wrap(request, handle);
}

static bool is_counted_and_complete(const gpmpi_member *member)
{
    return member->complete && member->request->row != 0;
}

static bool is_pending(const gpmpi_member *member)
{
    return !member->complete && member->request->active;
}

static uint64_t count_members(const gpmpi_claims *claims, bool (*matches)(const gpmpi_member *))
{
    uint64_t count = 0;
    for (int i = 0; i < claims->size; i++)
        count += matches(&claims->members[i]);
    return count;
}

/* The counted requests that the call has completed share its time equally. If there are none, as in
 * most tests, the pending ones keep it until they complete: a message has no row before then. */
void gpmpi_claims_share_time(const gpmpi_claims *claims)
{
    const gpmpi_report_time time = gpmpi_report_time_since(claims->start_ns);
    bool (*shares)(const gpmpi_member *) =
        count_members(claims, is_counted_and_complete) > 0 ? is_counted_and_complete : is_pending;
    const uint64_t sharers = count_members(claims, shares);
    for (int i = 0; i < claims->size; i++) {
        gpmpi_request *request = claims->members[i].request;
        if (sharers > 0 && shares(&claims->members[i])) {
            request->waited.ns += time.ns / sharers;
            request->waited.stream_ns += time.stream_ns / sharers;
        }
        if (claims->members[i].complete) {
            gpmpi_report_add_time(request->row, request->waited, true);
            request->waited = (gpmpi_report_time){0};
        }
    }
}
