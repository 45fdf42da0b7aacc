/* Keeps the host copy of a partitioned request, and copies its partitions. */
#include "p2p/partitioned.h"

#include <stdlib.h>
#include <string.h>

#include "backend/staged/host_copy.h"
#include "cuda/driver.h"
#include "cuda/retry.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/error.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "util/hash.h"

/* If the two sides have different partitions, Open MPI 5 may say that one has arrived when only its
 * start has. So a checksum tells at the end whether more has come since its delivery. */
#ifdef OPEN_MPI
#define MAY_ARRIVE_EARLY true
#else
#define MAY_ARRIVE_EARLY false
#endif

/* From a send's second start on, Open MPI 5 takes the partitions that are not yet ready for sent,
 * as soon as MPI progresses. The send then completes too early, or never. gpmpi's waits do let MPI
 * progress, so it defers the library's MPI_Start until all partitions are ready. MPI promises no
 * arrival before that. The program's handle is then an own request. */
#ifdef OPEN_MPI
#define DEFERS_RESTARTS true
#else
#define DEFERS_RESTARTS false
#endif

typedef struct partition {
    bool due; /* the request has started, and the partition has not been delivered since */
    uint64_t checksum;
} partition;

typedef struct partitioned {
    gpmpi_request request;
    gpmpi_kind kind;
    gpmpi_host_copy data;
    int count;
    uint64_t partition_bytes;
    /* These four are for a send that defers its restarts. */
    MPI_Request in_library;
    MPI_Status result;
    enum {
        NEVER_STARTED,
        FIRST_START,
        RESTARTED
    } stage;
    /* The partitions for which the library's MPI_Start still waits, plus 1 until that is made. */
    _Atomic int64_t awaited;
    /* The rest is for a receive. Any thread may deliver, so the mutex guards it. */
    pthread_mutex_t mutex;
    gpmpi_event event; /* the application's work from before MPI_Start */
    partition partitions[];
} partitioned;

static const gpmpi_route route = {GPMPI_BACKEND_STAGED, GPMPI_WHY_PARTITIONED};

static void add_copy(gpmpi_copier *copier, const partitioned *message, int index)
{
    const uint64_t from = (uint64_t)index * message->partition_bytes;
    (message->kind == GPMPI_PSEND ? gpmpi_copier_pack : gpmpi_copier_unpack)(
        copier, &message->data.block, from, message->partition_bytes,
        gpmpi_packed_address_in(&message->data.copy, from));
}

/* Partitions that do not exist are left for the library to reject. */
static gpmpi_status copy_partitions(const partitioned *message, const int *list, int first,
                                    int last)
{
    gpmpi_copier copier = {0};
    for (int i = first; i <= last; i++) {
        const int index = list ? list[i] : i;
        if (index < 0 || index >= message->count)
            break;
        add_copy(&copier, message, index);
    }
    return gpmpi_copier_wait(&copier);
}

static uint64_t checksum_of(const partitioned *message, int index)
{
    const uint64_t bytes = MAY_ARRIVE_EARLY ? message->partition_bytes : 0;
    const char *data = message->data.copy.data + (uint64_t)index * bytes;
    uint64_t sum = 0;
    for (uint64_t at = 0; at < bytes; at += sizeof sum) {
        uint64_t word = 0;
        if (bytes - at >= sizeof word)
            memcpy(&word, data + at, sizeof word);
        else
            memcpy(&word, data + at, bytes - at);
        sum = gpmpi_hash(sum, word);
    }
    return sum;
}

static gpmpi_status deliver_rest(const partitioned *message)
{
    gpmpi_copier copier = {0};
    for (int i = 0; i < message->count; i++)
        if (message->partitions[i].due ||
            message->partitions[i].checksum != checksum_of(message, i))
            add_copy(&copier, message, i);
    return gpmpi_copier_wait(&copier);
}

static gpmpi_status start(gpmpi_request *request)
{
    partitioned *message = (partitioned *)request;
    const gpmpi_report_call span = gpmpi_report_begin(message->kind, GPMPI_PERSISTENT);
    gpmpi_status status = gpmpi_host_copy_refresh(&message->data);
    gpmpi_gpu *gpu = message->data.block.memory.gpu;
    gpmpi_pool_refresh(&message->data.copy, gpu);
    if (status == GPMPI_OK && message->kind == GPMPI_PRECV) {
        pthread_mutex_lock(&message->mutex);
        gpmpi_event_drop(&message->event);
        status = gpmpi_event_after_application(&message->event, gpu);
        for (int i = 0; i < message->count; i++)
            message->partitions[i].due = status == GPMPI_OK;
        pthread_mutex_unlock(&message->mutex);
    }
    request->row = gpmpi_report_end(&span, route, message->data.block.bytes);
    return status;
}

/* MPI requires both sides to have the same size, so the status need not be asked for it. */
static gpmpi_status finish(gpmpi_request *request, const MPI_Status *status)
{
    partitioned *message = (partitioned *)request;
    gpmpi_status outcome = GPMPI_OK;
    if (!request->freed)
        gpmpi_report_recall(route);
    if (message->kind == GPMPI_PSEND)
        return GPMPI_OK;
    pthread_mutex_lock(&message->mutex);
    if (status->MPI_ERROR == MPI_SUCCESS)
        outcome = gpmpi_wait_event(&message->event);
    if (status->MPI_ERROR == MPI_SUCCESS && outcome == GPMPI_OK)
        outcome = GPMPI_RETRY(deliver_rest(message));
    for (int i = 0; i < message->count; i++)
        message->partitions[i].due = false;
    pthread_mutex_unlock(&message->mutex);
    return outcome;
}

static void release(gpmpi_request *request)
{
    partitioned *message = (partitioned *)request;
    if (message->in_library != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&message->in_library);
    gpmpi_event_drop(&message->event);
    gpmpi_host_copy_close(&message->data);
    pthread_mutex_destroy(&message->mutex);
    free(message);
}

static bool would_wait(gpmpi_request *request)
{
    partitioned *message = (partitioned *)request;
    pthread_mutex_lock(&message->mutex);
    const bool waits = gpmpi_event_is_pending(&message->event);
    pthread_mutex_unlock(&message->mutex);
    return waits;
}

static const gpmpi_request_ops ops = {
    .start = start, .would_wait = would_wait, .finish = finish, .release = release};

static gpmpi_status start_or_defer(gpmpi_request *request)
{
    partitioned *message = (partitioned *)request;
    const gpmpi_status status =
        gpmpi_host_copy_on_device(&message->data) ? start(request) : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
    if (message->stage == NEVER_STARTED) {
        message->stage = FIRST_START;
        return GPMPI_REAL(Start)(&message->in_library) == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_MPI;
    }
    message->stage = RESTARTED;
    atomic_store(&message->awaited, (int64_t)message->count + 1);
    return GPMPI_OK;
}

static gpmpi_status test_send(gpmpi_request *request)
{
    partitioned *message = (partitioned *)request;
    int done = 0;
    if (atomic_load(&message->awaited) > 0)
        return GPMPI_PENDING;
    message->result.MPI_ERROR = GPMPI_REAL(Test)(&message->in_library, &done, &message->result);
    if (!done && message->result.MPI_ERROR == MPI_SUCCESS)
        return GPMPI_PENDING;
    return gpmpi_host_copy_on_device(&message->data) ? finish(request, &message->result) : GPMPI_OK;
}

static const gpmpi_request_ops deferring_ops = {
    .start = start_or_defer, .test = test_send, .release = release};

static const gpmpi_request_ops *ops_of(gpmpi_kind kind)
{
    return DEFERS_RESTARTS && kind == GPMPI_PSEND ? &deferring_ops : &ops;
}

/* A send from host memory defers too once CUDA has started, since a wait for another call's GPU
 * work may come between its partitions. */
static bool host_send_defers(const gpmpi_partitioned_call *call)
{
    return DEFERS_RESTARTS && call->kind == GPMPI_PSEND && gpmpi_runtime_active() &&
           gpmpi_driver_started() && call->request && call->partitions > 0 &&
           call->side.peer != MPI_PROC_NULL;
}

/* Takes `message` over. The library's request is in `*handle`. */
static gpmpi_status make_request(partitioned *message, MPI_Request *handle)
{
    if (message->request.ops != &deferring_ops)
        return gpmpi_request_wrap(&message->request, handle);
    message->request.result = &message->result;
    message->in_library = *handle;
    *handle = MPI_REQUEST_NULL;
    const gpmpi_status status = gpmpi_request_own(&message->request, handle);
    if (status != GPMPI_OK)
        release(&message->request);
    return status;
}

/* A host buffer leaves `data` as it is. */
static gpmpi_status describe(gpmpi_host_copy *data, const gpmpi_partitioned_call *call)
{
    const gpmpi_p2p_side *side = &call->side;
    int64_t count = 0;
    if (!gpmpi_runtime_active() || !call->request || call->partitions <= 0 ||
        side->peer == MPI_PROC_NULL ||
        !gpmpi_block_may_be_device(side->buffer, side->count, side->type))
        return GPMPI_OK;
    if (__builtin_mul_overflow(side->count, call->partitions, &count))
        return GPMPI_ERR_BUFFER;
    const gpmpi_status status = gpmpi_block_make(&data->block, side->buffer, count, side->type);
    return status == GPMPI_ERR_LIMIT && !gpmpi_host_copy_on_device(data) ? GPMPI_OK : status;
}

static int stage(gpmpi_partitioned_call *call, const gpmpi_host_copy *data)
{
    const bool receives = call->kind == GPMPI_PRECV;
    partitioned *message =
        calloc(1, sizeof *message + (receives ? (size_t)call->partitions : 0) * sizeof(partition));
    if (!message)
        return gpmpi_error_raise(call->comm, call->name, GPMPI_ERR_MEMORY);
    message->request =
        (gpmpi_request){.ops = ops_of(call->kind), .comm = call->comm, .persistent = true};
    message->kind = call->kind;
    message->data = *data;
    message->count = call->partitions;
    message->in_library = MPI_REQUEST_NULL;
    message->partition_bytes = data->block.bytes / (uint64_t)call->partitions;
    pthread_mutex_init(&message->mutex, NULL);
    gpmpi_status status =
        gpmpi_host_copy_open(&message->data, receives, &call->side.buffer, &call->side.type);
    const int code = status == GPMPI_OK ? call->issue(call) : MPI_SUCCESS;
    if (status == GPMPI_OK && code == MPI_SUCCESS)
        status = make_request(message, call->request);
    else
        release(&message->request);
    return code != MPI_SUCCESS ? code : gpmpi_error_raise(call->comm, call->name, status);
}

int gpmpi_partitioned_init(gpmpi_partitioned_call *call)
{
    gpmpi_host_copy data = {.staged = true};
    const gpmpi_status status = describe(&data, call);
    if (status == GPMPI_ERR_INVALID ||
        (status == GPMPI_OK && !gpmpi_host_copy_on_device(&data) && !host_send_defers(call)))
        return call->issue(call);
    *call->request = MPI_REQUEST_NULL;
    return status == GPMPI_OK ? stage(call, &data)
                              : gpmpi_error_raise(call->comm, call->name, status);
}

static partitioned *find(MPI_Request handle, gpmpi_kind kind)
{
    partitioned *message =
        gpmpi_request_any() ? (partitioned *)gpmpi_request_find(handle, ops_of(kind)) : NULL;
    return message && message->kind == kind ? message : NULL;
}

/* Threads that make different partitions ready share nothing that they change. */
static gpmpi_status load(const partitioned *message, const gpmpi_ready_call *call)
{
    const uint64_t start_ns = gpmpi_report_clock();
    gpmpi_status status = gpmpi_wait_application(message->data.block.memory.gpu);
    if (status == GPMPI_OK)
        status = GPMPI_RETRY(copy_partitions(message, call->list, call->first, call->last));
    if (start_ns)
        gpmpi_report_add_time(message->request.row, gpmpi_report_time_since(start_ns), false);
    return status;
}

/* Whether the partitions exist, and the send has so many that are not yet ready. */
static bool can_become_ready(const partitioned *message, const gpmpi_ready_call *call)
{
    for (int i = call->first; i <= call->last; i++) {
        const int index = call->list ? call->list[i] : i;
        if (index < 0 || index >= message->count)
            return false;
    }
    return call->last - call->first + 1 < atomic_load(&message->awaited);
}

/* The thread that makes the last partition ready starts the library's request. */
static int count_ready(partitioned *message, const gpmpi_ready_call *call)
{
    if (!can_become_ready(message, call))
        return gpmpi_request_fail(&message->request, call->name, GPMPI_ERR_INVALID);
    const int count = call->last - call->first + 1;
    if (atomic_fetch_sub(&message->awaited, count) - count > 1)
        return MPI_SUCCESS;
    int code = GPMPI_REAL(Start)(&message->in_library);
#if GPMPI_HAVE_MPI4_CALLS
    if (code == MPI_SUCCESS)
        code = GPMPI_REAL(Pready_range)(0, message->count - 1, message->in_library);
#endif
    atomic_store(&message->awaited, 0);
    return code;
}

int gpmpi_partitioned_ready(const gpmpi_ready_call *call, MPI_Request handle)
{
    partitioned *message = find(handle, GPMPI_PSEND);
    if (!message)
        return call->issue(call, handle);
    const bool names_some = call->first <= call->last;
    const gpmpi_status status =
        names_some && gpmpi_host_copy_on_device(&message->data) ? load(message, call) : GPMPI_OK;
    if (status != GPMPI_OK)
        return gpmpi_request_fail(&message->request, call->name, status);
    if (message->stage == RESTARTED)
        return names_some ? count_ready(message, call) : MPI_SUCCESS;
    return call->issue(call, DEFERS_RESTARTS ? message->in_library : handle);
}

/* A partition is delivered once, since the program may change it as soon as it has arrived. */
int gpmpi_partitioned_deliver(MPI_Request handle, int partition_index, int *flag)
{
    partitioned *message = find(handle, GPMPI_PRECV);
    if (!message || partition_index < 0 || partition_index >= message->count)
        return MPI_SUCCESS;
    partition *part = &message->partitions[partition_index];
    pthread_mutex_lock(&message->mutex);
    gpmpi_status status = part->due ? gpmpi_event_test(&message->event) : GPMPI_OK;
    if (part->due && status == GPMPI_OK) {
        part->checksum = checksum_of(message, partition_index);
        status = GPMPI_RETRY(copy_partitions(message, NULL, partition_index, partition_index));
        part->due = status != GPMPI_OK;
    }
    pthread_mutex_unlock(&message->mutex);
    *flag = status == GPMPI_OK;
    return gpmpi_request_fail(&message->request, "MPI_Parrived",
                              status == GPMPI_PENDING ? GPMPI_OK : status);
}
