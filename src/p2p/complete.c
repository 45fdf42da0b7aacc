/* The MPI library completes an untracked receive in the program's own call, and gpmpi then looks at
 * its status. A tracked receive may need more than the library can do, so gpmpi waits for that one
 * first, and converts it if its message is empty. */
#include "p2p/complete.h"

#include "p2p/fast_path.h"
#include "p2p/host_receives.h"
#include "p2p/untracked.h"

#define SCRATCH_STATUSES (4 * GPMPI_HOST_RECEIVES)

/* The listed receives that a call has claimed. */
typedef struct claimed {
    uint32_t size;
    struct {
        uint32_t place; /* in the list */
        int index;      /* in the call's array */
    } members[GPMPI_HOST_RECEIVES];
} claimed;

static gpmpi_host_receive *receive_at(uint32_t place)
{
    return &gpmpi_host_receives.receives[place];
}

static inline void claim(claimed *own, int count, const MPI_Request *handles)
{
    const uint32_t listed = gpmpi_host_receives.end - gpmpi_host_receives.first;
    own->size = 0;
    for (int index = 0; handles && index < count && own->size < listed; index++) {
        const int32_t place = gpmpi_host_receives_find(handles[index]);
        if (place < 0)
            continue;
        receive_at((uint32_t)place)->claimed = true;
        own->members[own->size].place = (uint32_t)place;
        own->members[own->size++].index = index;
    }
}

/* What a call has reported: `count` statuses, for the requests at `indices`, or for all in order if
 * that is NULL. */
typedef struct results {
    int code;
    const MPI_Status *statuses;
    const int *indices;
    int count;
} results;

/* Returns the status of a request that has succeeded, and otherwise NULL. Open MPI frees a failed
 * request even if the call does not report it. */
static inline const MPI_Status *find_success(const results *call, int index)
{
    int at = call->indices ? 0 : index;
    while (call->indices && at < call->count && call->indices[at] != index)
        at++;
    if (at >= call->count || !call->statuses)
        return NULL;
    const MPI_Status *status = &call->statuses[at];
    return call->code == MPI_SUCCESS ||
                   (gpmpi_request_is_in_status(call->code) && status->MPI_ERROR == MPI_SUCCESS)
               ? status
               : NULL;
}

/* Ends the claims, and removes the receives whose handles the library has freed. */
static inline int end_untracked(const claimed *own, const MPI_Request *handles, results call)
{
    for (uint32_t i = 0; i < own->size; i++) {
        gpmpi_host_receive *receive = receive_at(own->members[i].place);
        receive->claimed = false;
        if (handles[own->members[i].index] != MPI_REQUEST_NULL)
            continue;
        const MPI_Status *status = find_success(&call, own->members[i].index);
        if (status && gpmpi_p2p_may_be_empty(status))
            gpmpi_untracked_note(receive->comm, status);
        gpmpi_untracked_end(receive->count);
        gpmpi_host_receives_remove(own->members[i].place);
    }
    return gpmpi_request_reaped(call.code);
}

/* Returns whether the call can look after the listed receives as untracked ones. It needs
 * `scratch` statuses of its own for that. Otherwise this converts them. */
static inline bool keeps_untracked(int scratch)
{
    if (!gpmpi_host_receives_any())
        return false;
    if (!gpmpi_host_receives.tracked && scratch <= SCRATCH_STATUSES)
        return true;
    gpmpi_host_receives_convert();
    return false;
}

/* Waits in the library for the tracked receives among `handles`. Returns true if each has had its
 * data from the library, and claims them. It returns false as soon as one has not. */
static inline bool wait_for_tracked(claimed *own, int count, const MPI_Request *handles)
{
    for (int index = 0; index < count; index++) {
        const int32_t place = gpmpi_host_receives_find(handles[index]);
        if (place < 0)
            continue;
        gpmpi_host_receive *receive = receive_at((uint32_t)place);
        MPI_Status *status = &receive->status;
        if (receive->complete) /* the array has its handle twice */
            return false;
        receive->claimed = true;
        status->MPI_ERROR = GPMPI_REAL(Wait)(&receive->request, status);
        receive->claimed = false;
        receive->complete = true;
        if (status->MPI_ERROR != MPI_SUCCESS ||
            (gpmpi_p2p_may_be_empty(status) && gpmpi_p2p_may_be_placeholder(receive->comm, status)))
            return false;
    }
    claim(own, count, handles);
    return true;
}

/* `statuses` is NULL if the program ignores them. Their MPI_ERROR fields stay as they are. */
static inline void end_tracked(const claimed *own, MPI_Status *statuses)
{
    for (uint32_t i = 0; i < own->size; i++) {
        const uint32_t place = own->members[i].place;
        if (statuses) {
            MPI_Status *status = &statuses[own->members[i].index];
            receive_at(place)->status.MPI_ERROR = status->MPI_ERROR;
            *status = receive_at(place)->status;
        }
        gpmpi_request_put_handle(gpmpi_host_receives.handles[place]);
        gpmpi_host_receives_remove(place);
    }
}

/* A request of gpmpi's in the same array may need this thread, which must then not block in the
 * library. The library is left to reject a null pointer. */
static inline bool may_wait_for_tracked(gpmpi_completion mode, int count,
                                        const MPI_Request *handles, const MPI_Status *statuses,
                                        const MPI_Status *ignore)
{
    return gpmpi_host_receives_any_tracked() && mode == GPMPI_COMPLETE_WAIT && handles &&
           (statuses || !ignore) && (count == 1 || !gpmpi_request_any());
}

int gpmpi_p2p_complete_one(gpmpi_completion mode, MPI_Request *handle, int *flag,
                           MPI_Status *status)
{
    claimed own;
    MPI_Status scratch;
    if (may_wait_for_tracked(mode, 1, handle, status, MPI_STATUS_IGNORE) &&
        wait_for_tracked(&own, 1, handle)) {
        if (own.size == 0)
            return gpmpi_request_complete_one(mode, handle, flag, status);
        end_tracked(&own, status == MPI_STATUS_IGNORE ? NULL : status);
        *handle = MPI_REQUEST_NULL;
        return gpmpi_request_reaped(MPI_SUCCESS);
    }
    if (!keeps_untracked(1))
        return gpmpi_request_complete_one(mode, handle, flag, status);
    claim(&own, 1, handle);
    MPI_Status *seen = own.size > 0 && status == MPI_STATUS_IGNORE ? &scratch : status;
    const int code = gpmpi_request_complete_one(mode, handle, flag, seen);
    return end_untracked(&own, handle, (results){code, seen, NULL, 1});
}

int gpmpi_p2p_complete_all(gpmpi_completion mode, int count, MPI_Request *handles, int *flag,
                           MPI_Status *statuses)
{
    const bool ignores = statuses == MPI_STATUSES_IGNORE;
    claimed own;
    MPI_Status scratch[SCRATCH_STATUSES];
    if (may_wait_for_tracked(mode, count, handles, statuses, MPI_STATUSES_IGNORE) &&
        wait_for_tracked(&own, count, handles)) {
        for (uint32_t i = 0; i < own.size; i++)
            handles[own.members[i].index] = MPI_REQUEST_NULL;
        const int code = gpmpi_request_complete_all(mode, count, handles, flag, statuses);
        end_tracked(&own, ignores ? NULL : statuses);
        return gpmpi_request_reaped(code);
    }
    if (!keeps_untracked(ignores ? count : 0))
        return gpmpi_request_complete_all(mode, count, handles, flag, statuses);
    claim(&own, count, handles);
    MPI_Status *seen = own.size > 0 && ignores ? scratch : statuses;
    const int code = gpmpi_request_complete_all(mode, count, handles, flag, seen);
    return end_untracked(&own, handles, (results){code, seen, NULL, count});
}

int gpmpi_p2p_complete_any(gpmpi_completion mode, int count, MPI_Request *handles, int *index,
                           int *flag, MPI_Status *status)
{
    claimed own;
    MPI_Status scratch;
    if (!keeps_untracked(1) || !index)
        return gpmpi_request_complete_any(mode, count, handles, index, flag, status);
    claim(&own, count, handles);
    MPI_Status *seen = own.size > 0 && status == MPI_STATUS_IGNORE ? &scratch : status;
    const int code = gpmpi_request_complete_any(mode, count, handles, index, flag, seen);
    return end_untracked(&own, handles, (results){code, seen, index, 1});
}

int gpmpi_p2p_complete_some(gpmpi_completion mode, int count, MPI_Request *handles, int *done,
                            int *indices, MPI_Status *statuses)
{
    const bool ignores = statuses == MPI_STATUSES_IGNORE;
    claimed own;
    MPI_Status scratch[SCRATCH_STATUSES];
    if (!keeps_untracked(ignores ? count : 0) || !done || !indices)
        return gpmpi_request_complete_some(mode, count, handles, done, indices, statuses);
    claim(&own, count, handles);
    *done = 0; /* a call that fails may leave it alone */
    MPI_Status *seen = own.size > 0 && ignores ? scratch : statuses;
    const int code = gpmpi_request_complete_some(mode, count, handles, done, indices, seen);
    return end_untracked(&own, handles, (results){code, seen, indices, *done});
}
