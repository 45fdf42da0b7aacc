#include "backend/direct/window/proxy.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/retry.h"
#include "request/progress.h"
#include "util/arith.h"
#include "util/clock.h"

/* After each order the progress thread looks again soon, and then ever less often. */
#define SHORTEST_NAP_NS (10 * GPMPI_US)
#define LONGEST_NAP_NS GPMPI_MS

struct gpmpi_proxy {
    gpmpi_task task;
    gpmpi_task_list list;
    gpmpi_window_order *order;
    gpmpi_gpu *gpu;
    atomic_bool stopped;
};

static gpmpi_status copy_runs(gpmpi_gpu *gpu, const gpmpi_window_order *order)
{
    gpmpi_guard guard;
    uint64_t host = gpmpi_address(order->data);
    gpmpi_status status = gpmpi_gpu_enter(gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    for (uint32_t i = 0; i < order->run_count && status == GPMPI_OK; i++) {
        const uint64_t device = order->runs[i].address, bytes = order->runs[i].bytes;
        status = GPMPI_CU(cuMemcpyAsync, order->writes ? device : host,
                          order->writes ? host : device, bytes, gpu->stream);
        host += bytes;
    }
    const gpmpi_status waited = gpmpi_stream_synchronize(gpu->stream);
    gpmpi_gpu_leave(&guard);
    return status != GPMPI_OK ? status : waited;
}

static gpmpi_status serve(gpmpi_task *task, bool may_call_mpi)
{
    gpmpi_proxy *proxy = (gpmpi_proxy *)task;
    gpmpi_window_order *order = proxy->order;
    uint64_t nap_ns = atomic_load_explicit(&proxy->list.nap_ns, memory_order_relaxed);
    (void)may_call_mpi;
    if (atomic_load(&proxy->stopped))
        return GPMPI_OK;
    if (atomic_load_explicit(&order->pending, memory_order_acquire)) {
        order->failed = GPMPI_RETRY(copy_runs(proxy->gpu, order)) != GPMPI_OK;
        atomic_store_explicit(&order->pending, false, memory_order_release);
        nap_ns = 0;
    }
    atomic_store_explicit(&proxy->list.nap_ns,
                          gpmpi_min(nap_ns + nap_ns / 4 + SHORTEST_NAP_NS, LONGEST_NAP_NS),
                          memory_order_relaxed);
    return GPMPI_PENDING;
}

gpmpi_proxy *gpmpi_proxy_start(const gpmpi_shared_window *shared, gpmpi_gpu *gpu)
{
    gpmpi_proxy *proxy = malloc(sizeof *proxy);
    if (!proxy)
        return NULL;
    *proxy = (gpmpi_proxy){.task = {.progress = serve},
                           .list = GPMPI_TASK_LIST_INITIALIZER,
                           .order = gpmpi_window_order_of(shared, shared->rank),
                           .gpu = gpu};
    gpmpi_progress_add(&proxy->list, &proxy->task);
    return proxy;
}

void gpmpi_proxy_stop(gpmpi_proxy *proxy)
{
    if (!proxy)
        return;
    atomic_store(&proxy->stopped, true);
    gpmpi_progress_drain(&proxy->list);
    gpmpi_task_list_destroy(&proxy->list);
    free(proxy);
}

/* The state of gpmpi_proxy_copy. `packed` is the place of the order's first byte. */
typedef struct client {
    const gpmpi_access_context *context;
    gpmpi_window_order *order;
    uint64_t start, ordered_bytes;
    char *packed;
} client;

static gpmpi_status await_proxy(const client *work)
{
    gpmpi_window_wait wait = {.shared = work->context->shared, .call = work->context->call};
    gpmpi_status status = GPMPI_OK;
    while (status == GPMPI_OK && atomic_load_explicit(&work->order->pending, memory_order_acquire))
        status = gpmpi_window_pause(&wait);
    return status;
}

static gpmpi_status place_order(client *work)
{
    gpmpi_window_order *order = work->order;
    if (order->writes)
        memcpy(order->data, work->packed, work->ordered_bytes);
    atomic_store_explicit(&order->pending, true, memory_order_release);
    const gpmpi_status status = await_proxy(work);
    if (status != GPMPI_OK || order->failed)
        return status != GPMPI_OK ? status : GPMPI_ERR_PEER;
    if (!order->writes)
        memcpy(work->packed, order->data, work->ordered_bytes);
    work->packed += work->ordered_bytes;
    work->ordered_bytes = order->run_count = 0;
    return GPMPI_OK;
}

static gpmpi_status add_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    client *work = context;
    gpmpi_window_order *order = work->order;
    gpmpi_status status = GPMPI_OK;
    (void)done;
    for (uint64_t added = 0; status == GPMPI_OK && added < bytes;) {
        const uint64_t part = gpmpi_min(bytes - added, sizeof order->data - work->ordered_bytes);
        order->runs[order->run_count].address = work->start + (uint64_t)offset + added;
        order->runs[order->run_count++].bytes = part;
        work->ordered_bytes += part;
        added += part;
        if (order->run_count == GPMPI_WINDOW_ORDER_RUNS ||
            work->ordered_bytes == sizeof order->data)
            status = place_order(work);
    }
    return status;
}

gpmpi_status gpmpi_proxy_copy(const gpmpi_access_context *context, const gpmpi_access *access,
                              uint64_t from, uint64_t bytes, void *packed, bool writes)
{
    client work = {context, gpmpi_window_order_of(context->shared, access->target),
                   gpmpi_block_start(&access->remote), 0, packed};
    gpmpi_shape shape;
    gpmpi_status status = await_proxy(&work); /* an earlier order may have timed out */
    if (status != GPMPI_OK)
        return status;
    work.order->writes = writes;
    work.order->run_count = 0;
    status = gpmpi_block_shape(&access->remote, &shape)
                 ? gpmpi_shape_walk(&shape, from, bytes, add_run, &work)
                 : add_run(&work, (int64_t)from, 0, bytes);
    return status == GPMPI_OK && work.ordered_bytes > 0 ? place_order(&work) : status;
}
