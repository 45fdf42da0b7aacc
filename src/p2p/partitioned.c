/* Keeps the host copy of a partitioned request, and copies its partitions. */
#include "p2p/partitioned.h"

#include <stdlib.h>
#include <string.h>

#include "backend/staged/host_copy.h"
#include "cuda/retry.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/error.h"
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
    gpmpi_event_drop(&message->event);
    gpmpi_host_copy_close(&message->data);
    pthread_mutex_destroy(&message->mutex);
    free(message);
}

static const gpmpi_request_ops ops = {.start = start, .finish = finish, .release = release};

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
    message->request = (gpmpi_request){.ops = &ops, .comm = call->comm, .persistent = true};
    message->kind = call->kind;
    message->data = *data;
    message->count = call->partitions;
    message->partition_bytes = data->block.bytes / (uint64_t)call->partitions;
    pthread_mutex_init(&message->mutex, NULL);
    gpmpi_status status =
        gpmpi_host_copy_open(&message->data, receives, &call->side.buffer, &call->side.type);
    const int code = status == GPMPI_OK ? call->issue(call) : MPI_SUCCESS;
    if (status == GPMPI_OK && code == MPI_SUCCESS)
        status = gpmpi_request_wrap(&message->request, call->request);
    else
        release(&message->request);
    return code != MPI_SUCCESS ? code : gpmpi_error_raise(call->comm, call->name, status);
}

int gpmpi_partitioned_init(gpmpi_partitioned_call *call)
{
    gpmpi_host_copy data = {.staged = true};
    const gpmpi_status status = describe(&data, call);
    if (status == GPMPI_ERR_INVALID || (status == GPMPI_OK && !gpmpi_host_copy_on_device(&data)))
        return call->issue(call);
    *call->request = MPI_REQUEST_NULL;
    return status == GPMPI_OK ? stage(call, &data)
                              : gpmpi_error_raise(call->comm, call->name, status);
}

static partitioned *find(MPI_Request handle, gpmpi_kind kind)
{
    partitioned *message =
        gpmpi_request_any() ? (partitioned *)gpmpi_request_find(handle, &ops) : NULL;
    return message && message->kind == kind ? message : NULL;
}

/* Threads that make different partitions ready share nothing that they change. */
int gpmpi_partitioned_load(const char *name, MPI_Request handle, const int *list, int first,
                           int last)
{
    const partitioned *message = find(handle, GPMPI_PSEND);
    if (!message)
        return MPI_SUCCESS;
    const uint64_t start_ns = gpmpi_report_clock();
    gpmpi_status status = gpmpi_wait_application(message->data.block.memory.gpu);
    if (status == GPMPI_OK)
        status = GPMPI_RETRY(copy_partitions(message, list, first, last));
    if (start_ns)
        gpmpi_report_add_time(message->request.row, gpmpi_report_time_since(start_ns), false);
    return gpmpi_request_fail(&message->request, name, status);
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
