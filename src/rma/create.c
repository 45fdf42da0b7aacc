/* Makes and frees windows, and attaches memory to them. */
#include <stdlib.h>

#include "backend/direct/link.h"
#include "rma/window.h"
#include "runtime/aware.h"
#include "runtime/error.h"
#include "select/select.h"
#include "shm/mailbox.h"
#include "util/log.h"

/* What the ranks tell each other. Each is merged by taking the greatest. */
enum {
    WANTS_DEVICE, /* the rank has device memory in the window, or may attach some */
    HAS_HOST,     /* it has host or managed memory there */
    HAS_MANAGED,
    NOT_DIRECT, /* a gpmpi_reason */
    NOT_NATIVE, /* likewise */
    HAS_MPS,
    LACKS_GPU,
    GREATEST_GPU,
    LEAST_GPU, /* negated */
    FACTS
};

static gpmpi_status classify(gpmpi_block *block, const void *base, MPI_Aint size)
{
    const gpmpi_status status = gpmpi_block_make(block, base, size, MPI_BYTE);
    if (status == GPMPI_ERR_INVALID) /* the library will say so */
        *block = (gpmpi_block){0};
    return status == GPMPI_ERR_INVALID ? GPMPI_OK : status;
}

static bool on_device(const gpmpi_block *block)
{
    return block->memory.kind != GPMPI_MEMORY_HOST;
}

/* The CPU can access managed memory, so any library takes it for host memory. */
static bool needs_gpu_access(const gpmpi_block *block)
{
    return on_device(block) && !gpmpi_block_is_managed(block);
}

/* Exports device memory of this rank, and lists it in the window. Returns why it cannot, or
 * GPMPI_WHY_NONE. */
static gpmpi_reason add_region(gpmpi_window *window, const gpmpi_block *block)
{
    const gpmpi_shared_window *shared = window->shared;
    const uint8_t queue = gpmpi_gpu_queue_find(block->memory.gpu->key);
    uint16_t index = 0;
    if (!gpmpi_memory_is_mappable(&block->memory))
        return GPMPI_WHY_UNMAPPABLE;
    if (shared->has_orders && !window->proxy)
        window->proxy = gpmpi_proxy_start(shared, block->memory.gpu);
    if (queue == GPMPI_NO_GPU || (shared->has_orders && !window->proxy))
        return GPMPI_WHY_NO_RESOURCES;
    gpmpi_link_offer(block->memory.gpu);
    if (gpmpi_export_hold(&block->memory, true, 0, &index) != GPMPI_EXPORT_HELD)
        return GPMPI_WHY_MAP_FAILED;
    gpmpi_arena_watch_mappings();
    const gpmpi_window_region region = {
        block->buffer, block->bytes, gpmpi_ipc_ref_of(&block->memory, index, block->buffer), queue};
    if (gpmpi_window_add_region(shared, &region))
        return GPMPI_WHY_NONE;
    gpmpi_export_release(index);
    return GPMPI_WHY_NO_RESOURCES;
}

static void remove_region(const gpmpi_shared_window *shared, uint32_t entry)
{
    gpmpi_window_region region;
    if (!gpmpi_window_get_region(shared, shared->rank, entry, &region))
        return;
    gpmpi_window_remove_region(shared, entry);
    gpmpi_export_release((uint16_t)region.ref.index);
}

static void unmap_peers(gpmpi_window *window)
{
    gpmpi_rma_drop_accesses(window);
    for (uint32_t rank = 0; window->peers && rank < window->shared->size; rank++) {
        gpmpi_access_unmap(window->peers[rank].import);
        window->peers[rank].import = NULL;
    }
}

/* Makes a device window an ordinary one again. No other rank may still be accessing it. */
static void disconnect(gpmpi_window *window)
{
    if (!window->shared)
        return;
    gpmpi_window_member *own = gpmpi_window_member_of(window->shared, window->shared->rank);
    unmap_peers(window);
    gpmpi_proxy_stop(window->proxy);
    window->proxy = NULL;
    for (uint32_t i = 0; i < atomic_load(&own->entries_used); i++)
        remove_region(window->shared, i);
    gpmpi_shared_window_destroy(window->shared);
    window->shared = NULL;
}

/* A rank without a GPU maps at its first operation after it has got one. */
static gpmpi_reason map_peers(gpmpi_window *window, const char *call)
{
    const gpmpi_access_context context = {window->shared, window->gpu, &gpmpi_select_thresholds,
                                          call};
    gpmpi_reason obstacle = GPMPI_WHY_NONE;
    uint64_t address = 0;
    for (uint32_t rank = 0;
         window->gpu && rank < window->shared->size && obstacle == GPMPI_WHY_NONE; rank++) {
        gpmpi_window_region region;
        if (gpmpi_window_get_region(window->shared, rank, 0, &region))
            obstacle =
                gpmpi_rma_map(&context, rank, &region, &window->peers[rank].import, &address);
    }
    return obstacle;
}

/* A dynamic window has no memory yet, so this tries the links between the GPUs that its ranks have
 * now. An obstacle that may pass is left to the operations. */
static gpmpi_reason try_links(const gpmpi_window *window)
{
    for (uint32_t rank = 0; window->gpu && rank < window->shared->size; rank++) {
        const uint8_t queue = gpmpi_window_member_of(window->shared, rank)->first_gpu;
        const gpmpi_reason obstacle =
            queue == GPMPI_NO_GPU
                ? GPMPI_WHY_NONE
                : gpmpi_link_obstacle(window->gpu, window->shared->host_rank[rank], queue,
                                      &gpmpi_select_thresholds);
        if (obstacle == GPMPI_WHY_NO_PEER_ACCESS || obstacle == GPMPI_WHY_TRIAL_FAILED)
            return obstacle;
    }
    return GPMPI_WHY_NONE;
}

/* Collective: returns a reason that some rank has, or GPMPI_WHY_NONE. */
static gpmpi_reason any_reason(gpmpi_reason own, const gpmpi_comm *comm)
{
    int reason = (int)own;
    if (GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &reason, 1, MPI_INT, MPI_MAX, comm->handle) !=
        MPI_SUCCESS)
        return GPMPI_WHY_NO_RESOURCES;
    return (gpmpi_reason)reason;
}

/* Collective: makes `window` a device window. Returns why that failed, on all ranks, or
 * GPMPI_WHY_NONE. */
static gpmpi_reason connect(gpmpi_window *window, const gpmpi_rma_creation *creation,
                            const gpmpi_comm *comm, const gpmpi_block *block,
                            const int64_t facts[FACTS])
{
    const bool gpus_differ = facts[GREATEST_GPU] + facts[LEAST_GPU] > 0;
    const bool tries_links = creation->dynamic && gpus_differ;
    window->shared = gpmpi_shared_window_create(comm, facts[LACKS_GPU]);
    if (!window->shared)
        return GPMPI_WHY_NO_SHARED_MEMORY;
    gpmpi_window_member *own = gpmpi_window_member_of(window->shared, comm->rank);
    own->unit = (uint64_t)creation->unit;
    own->first_gpu = window->gpu ? gpmpi_gpu_queue_find(window->gpu->key) : GPMPI_NO_GPU;
    if (tries_links && window->gpu)
        gpmpi_link_offer(window->gpu);
    window->peers = calloc(comm->size, sizeof *window->peers);
    gpmpi_reason obstacle = window->peers ? GPMPI_WHY_NONE : GPMPI_WHY_NO_RESOURCES;
    if (obstacle == GPMPI_WHY_NONE && needs_gpu_access(block))
        obstacle = add_region(window, block);
    obstacle = any_reason(obstacle, comm);
    if (obstacle == GPMPI_WHY_NONE && !creation->dynamic)
        obstacle = any_reason(map_peers(window, creation->name), comm);
    if (obstacle == GPMPI_WHY_NONE && tries_links)
        obstacle = any_reason(try_links(window), comm);
    if (obstacle != GPMPI_WHY_NONE)
        disconnect(window);
    return obstacle;
}

static void explain(const char *call, gpmpi_reason obstacle)
{
    GPMPI_ERROR("%s: this device memory cannot be in a window (%s: %s). It must come from "
                "cudaMalloc or have a file descriptor as its handle type, and all ranks of the "
                "window must be on one host, on GPUs that are not full and can map "
                "each other's memory. Otherwise use host or managed memory, or a CUDA-aware MPI "
                "library",
                call, gpmpi_reason_name(obstacle), gpmpi_reason_meaning(obstacle));
}

static void state_facts(const gpmpi_rma_creation *creation, const gpmpi_comm *comm,
                        const gpmpi_block *block, const gpmpi_gpu *gpu, int64_t facts[FACTS])
{
    const bool device = needs_gpu_access(block);
    const int64_t key = gpu ? (int64_t)(gpu->key >> 1) : 0;
    facts[WANTS_DEVICE] = creation->dynamic ? gpmpi_driver_started() : device;
    facts[HAS_HOST] = creation->dynamic || (!device && creation->size > 0);
    facts[HAS_MANAGED] = on_device(block) && !device;
    facts[NOT_DIRECT] = comm->one_host || comm->no_vote_reason != GPMPI_WHY_NONE
                            ? comm->no_vote_reason
                            : GPMPI_WHY_MANY_HOSTS;
    facts[NOT_NATIVE] = device ? gpmpi_aware_obstacle(&block->memory) : GPMPI_WHY_NONE;
    if (gpmpi_process.mpi == GPMPI_MPI_HOST_ONLY)
        facts[NOT_NATIVE] = GPMPI_WHY_MPI_NOT_AWARE;
    facts[HAS_MPS] = gpu && gpu->mps;
    facts[LACKS_GPU] = !gpu;
    facts[GREATEST_GPU] = key;
    facts[LEAST_GPU] = gpu ? -key : INT64_MIN;
}

/* Collective: decides who serves the window's device memory. Returns why nobody can, or
 * GPMPI_WHY_NONE. */
static gpmpi_reason choose_backend(gpmpi_window *window, const gpmpi_rma_creation *creation,
                                   const gpmpi_comm *comm, const gpmpi_block *block,
                                   const int64_t facts[FACTS])
{
    const bool may_be_native = facts[NOT_NATIVE] == GPMPI_WHY_NONE;
    gpmpi_reason obstacle = (gpmpi_reason)facts[NOT_DIRECT];
    if (obstacle == GPMPI_WHY_NONE && !(may_be_native && gpmpi_select_native_window(&comm->policy)))
        obstacle = connect(window, creation, comm, block, facts);
    window->dynamic = creation->dynamic;
    window->uses_library = facts[HAS_HOST];
    if (!facts[HAS_MPS] && facts[GREATEST_GPU] + facts[LEAST_GPU] == 0)
        window->time_sliced_gpu = (uint64_t)facts[GREATEST_GPU];
    window->native = !window->shared && may_be_native && !creation->dynamic;
    return window->native || creation->dynamic ? GPMPI_WHY_NONE : obstacle;
}

/* The library has host memory of some ranks, and 0 bytes of the others. So the hint `same_size`,
 * which may be true of the program's memory, is false of the library's window. */
static int create_with_other_sizes(gpmpi_rma_creation *creation)
{
    if (creation->info == MPI_INFO_NULL)
        return creation->issue(creation);
    int code = PMPI_Info_dup(creation->info, &creation->info);
    if (code != MPI_SUCCESS)
        return code;
    code = PMPI_Info_set(creation->info, "same_size", "false");
    if (code == MPI_SUCCESS)
        code = creation->issue(creation);
    PMPI_Info_free(&creation->info);
    return code;
}

/* Has the library make the window, without the memory that gpmpi serves. If that leaves none on any
 * rank, it allocates an empty window, which libraries can do on more systems. */
static int create_in_library(gpmpi_window *window, gpmpi_rma_creation *creation,
                             const gpmpi_block *block)
{
    void *empty = NULL;
    window->hides_memory = window->shared && (!window->uses_library || needs_gpu_access(block));
    if (window->hides_memory) {
        window->base = creation->base;
        window->size = creation->size;
        creation->base = NULL;
        creation->size = creation->size < 0 ? creation->size : 0;
    } else {
        window->library_gpu = block->memory.gpu;
    }
    if (!window->shared || creation->dynamic)
        return creation->issue(creation);
    return window->uses_library
               ? create_with_other_sizes(creation)
               : GPMPI_REAL(Win_allocate)(creation->size, (int)creation->unit, creation->info,
                                          creation->comm, (void *)&empty, creation->win);
}

int gpmpi_rma_create(gpmpi_rma_creation *creation)
{
    gpmpi_comm *comm = NULL;
    gpmpi_block block = {0};
    int64_t facts[FACTS + 1] = {0}; /* the last is a gpmpi_status */
    if (!gpmpi_runtime_active() || !creation->win ||
        gpmpi_comm_find(creation->comm, &comm) != GPMPI_OK || comm->inter)
        return creation->issue(creation);
    gpmpi_window *window = gpmpi_window_create(&comm->policy);
    gpmpi_status status =
        window ? classify(&block, creation->base, creation->size) : GPMPI_ERR_MEMORY;
    if (status == GPMPI_OK) {
        window->gpu = block.memory.gpu ? block.memory.gpu : gpmpi_gpu_current();
        status = gpmpi_wait_application(block.memory.gpu);
        state_facts(creation, comm, &block, window->gpu, facts);
    }
    facts[FACTS] = status;
    int code =
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, facts, FACTS + 1, MPI_INT64_T, MPI_MAX, comm->handle);
    *creation->win = MPI_WIN_NULL;
    if (code == MPI_SUCCESS && facts[FACTS] != GPMPI_OK)
        code = gpmpi_error_raise(creation->comm, creation->name,
                                 status != GPMPI_OK ? status : GPMPI_ERR_PEER);
    if (!window)
        return code;
    const gpmpi_reason obstacle = code == MPI_SUCCESS && facts[WANTS_DEVICE]
                                      ? choose_backend(window, creation, comm, &block, facts)
                                      : GPMPI_WHY_NONE;
    if (obstacle != GPMPI_WHY_NONE) {
        explain(creation->name, obstacle);
        PMPI_Comm_call_errhandler(creation->comm, code = MPI_ERR_BUFFER);
    }
    if (code == MPI_SUCCESS) {
        window->fences_twice = !window->shared && (facts[WANTS_DEVICE] || facts[HAS_MANAGED]);
        code = create_in_library(window, creation, &block);
    }
    if (code == MPI_SUCCESS && (window->shared || window->fences_twice)) {
        gpmpi_window_add(window, *creation->win);
    } else {
        disconnect(window);
        gpmpi_window_release(window);
    }
    return code;
}

static void forget(gpmpi_window *window)
{
    (void)gpmpi_rma_deliver(window, (gpmpi_rma_scope){GPMPI_RMA_ALL, UINT64_MAX});
    disconnect(window);
    gpmpi_window_release(window);
}

/* The window that this thread is freeing, whose attributes a delete callback may still ask for. */
static _Thread_local gpmpi_window *being_freed;

/* The record goes first, since another thread may get the same handle for a new window. After the
 * barrier, no rank accesses this rank's memory, and the program may free it. */
int gpmpi_rma_free(MPI_Win *win)
{
    gpmpi_window *window = win ? gpmpi_window_find(*win) : NULL;
    if (!window)
        return GPMPI_REAL(Win_free)(win);
    if (window->shared && (gpmpi_window_is_in_epoch(window) || !TAILQ_EMPTY(&window->accesses)))
        return gpmpi_window_error(*win, "MPI_Win_free", MPI_ERR_RMA_SYNC, "an epoch is still open");
    if (window->shared) {
        unmap_peers(window);
        const gpmpi_status status = gpmpi_window_barrier(window->shared, "MPI_Win_free");
        if (status != GPMPI_OK)
            return gpmpi_window_raise(*win, "MPI_Win_free", status);
    }
    gpmpi_window_remove(window);
    gpmpi_window *outer = being_freed; /* a callback may free another window */
    being_freed = window;
    const int code = GPMPI_REAL(Win_free)(win);
    being_freed = outer;
    if (code == MPI_SUCCESS)
        forget(window);
    else
        gpmpi_window_add(window, window->handle);
    return code;
}

void gpmpi_rma_finish(void)
{
    for (gpmpi_window *window; (window = gpmpi_window_first());) {
        gpmpi_window_remove(window);
        /* The library may still use the host copies of operations that were never completed. */
        disconnect(window);
        if (TAILQ_EMPTY(&window->staged))
            gpmpi_window_release(window);
    }
}

/* Gives the library device or managed memory. */
static int attach_in_library(MPI_Win win, void *base, MPI_Aint size, const gpmpi_block *block)
{
    gpmpi_window *window = NULL;
    if (needs_gpu_access(block) && gpmpi_aware_obstacle(&block->memory) != GPMPI_WHY_NONE)
        return gpmpi_window_error(
            win, "MPI_Win_attach", MPI_ERR_BUFFER,
            "this window takes no device memory. All its ranks must be on one "
            "host, on GPUs that can map each other's memory, and one must have started CUDA before "
            "it was made. "
            "Otherwise use host or managed memory, or a CUDA-aware MPI library");
    if (!(window = gpmpi_window_find_or_add(win)))
        return gpmpi_window_raise(win, "MPI_Win_attach", GPMPI_ERR_MEMORY);
    if (needs_gpu_access(block))
        window->native = true;
    window->library_gpu = block->memory.gpu;
    return GPMPI_REAL(Win_attach)(win, base, size);
}

int gpmpi_rma_attach(MPI_Win win, void *base, MPI_Aint size)
{
    gpmpi_block block = {0};
    if (!gpmpi_runtime_active() || win == MPI_WIN_NULL)
        return GPMPI_REAL(Win_attach)(win, base, size);
    gpmpi_status status = classify(&block, base, size);
    if (status == GPMPI_OK)
        status = gpmpi_wait_application(block.memory.gpu);
    if (status != GPMPI_OK)
        return gpmpi_window_raise(win, "MPI_Win_attach", status);
    if (!on_device(&block))
        return GPMPI_REAL(Win_attach)(win, base, size);
    gpmpi_window *window = gpmpi_window_find(win);
    if (!window || !window->shared || !needs_gpu_access(&block))
        return attach_in_library(win, base, size, &block);
    if (!window->dynamic)
        return gpmpi_window_error(win, "MPI_Win_attach", MPI_ERR_RMA_FLAVOR,
                                  "the window is not dynamic");
    pthread_mutex_lock(&window->mutex);
    gpmpi_window_choose_gpu(window, block.memory.gpu);
    const gpmpi_reason obstacle = add_region(window, &block);
    pthread_mutex_unlock(&window->mutex);
    if (obstacle == GPMPI_WHY_NONE)
        return MPI_SUCCESS;
    if (obstacle == GPMPI_WHY_UNMAPPABLE && gpmpi_aware_obstacle(&block.memory) == GPMPI_WHY_NONE)
        return attach_in_library(win, base, size, &block);
    explain("MPI_Win_attach", obstacle);
    PMPI_Win_call_errhandler(win, MPI_ERR_RMA_ATTACH);
    return MPI_ERR_RMA_ATTACH;
}

int gpmpi_rma_detach(MPI_Win win, const void *base)
{
    gpmpi_window *window = gpmpi_window_find(win);
    if (!window || !window->shared || !window->dynamic)
        return GPMPI_REAL(Win_detach)(win, base);
    pthread_mutex_lock(&window->mutex);
    gpmpi_window_region region;
    const int entry = gpmpi_window_find_region(window->shared, window->shared->rank,
                                               gpmpi_address(base), &region);
    const bool found = entry >= 0 && region.address == gpmpi_address(base);
    if (found)
        remove_region(window->shared, (uint32_t)entry);
    pthread_mutex_unlock(&window->mutex);
    return found ? MPI_SUCCESS : GPMPI_REAL(Win_detach)(win, base);
}

int gpmpi_rma_get_attribute(MPI_Win win, int key, void *value, int *found)
{
    static int flavor = MPI_WIN_FLAVOR_CREATE;
    const int code = GPMPI_REAL(Win_get_attr)(win, key, value, found);
    gpmpi_window *window =
        being_freed && being_freed->handle == win ? being_freed : gpmpi_window_find(win);
    if (code != MPI_SUCCESS || !window || !window->hides_memory)
        return code;
    if (key == MPI_WIN_BASE)
        *(void **)value = window->base;
    else if (key == MPI_WIN_SIZE)
        *(MPI_Aint **)value = &window->size;
    else if (key == MPI_WIN_CREATE_FLAVOR)
        *(int **)value = &flavor;
    return code;
}
