/* The inside of the driver stand-in. One lock guards all of a process's state. An entry point is
 *
 *     return EMU_ENTER(needs) ? emu_leave(body(...)) : emu_refusal();
 *
 * and everything declared here expects the lock to be held, unless it says otherwise. */
#ifndef EMU_CUDA_DRIVER_H
#define EMU_CUDA_DRIVER_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "../bridge.h"
#include "../emu.h"
#include "../env.h"

#pragma GCC visibility push(hidden)

#define EMU_MAX_DEVICES 64
#define EMU_PAGE UINT64_C(4096)

/* entry.c */

enum {
    EMU_INIT = 0,     /* cuInit has succeeded; implied by the rest */
    EMU_CONTEXT = 1,  /* the thread has a live context that has not faulted */
    EMU_FAILABLE = 2, /* EMU_FAIL=any counts the call */
    EMU_UNSAFE = 4,   /* forbidden during a capture, unless the thread's mode is relaxed */
    EMU_HOLDS_UP = 8, /* later work on any stream waits for the work that is running now */
    EMU_WAITS = 16 | EMU_HOLDS_UP, /* so does the call itself */
    EMU_TAKES_ROOM = 32,           /* it takes some of the GPU's memory; see EMU_RESERVE */
    EMU_WORK = EMU_CONTEXT | EMU_FAILABLE,
    EMU_ACQUIRE = EMU_WORK | EMU_UNSAFE | EMU_TAKES_ROOM,
};

extern pthread_mutex_t emu_lock;

#define EMU_ENTER(needs) emu_enter(__func__, needs, __builtin_return_address(0))

/* Takes the lock and returns true, or returns false with the error in emu_refusal. */
bool emu_enter(const char *function, unsigned needs, const void *caller);
CUresult emu_leave(CUresult result);
CUresult emu_refusal(void);

/* Whether the name of an entry point, without its version suffix, matches a shell pattern. */
bool emu_name_matches(const char *pattern, const char *function);

/* The entry point that this thread is in. */
const char *emu_function(void);

/* Stores a result through a pointer that the caller supplied. */
#define EMU_GIVE(out, value)                                                                       \
    ((CUresult)((out) ? (*(out) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE))

/* fail.c: true if EMU_FAULT_KERNEL names this launch. */
bool emu_fail_kernel(const char *name);

/* counts.c */

typedef struct emu_counts {
    long init_called, contexts_created, contexts, streams, events, modules, kernels, imported_pools,
        reservations, graphs, record_bytes;
} emu_counts;

extern emu_counts emu_count;

/* Counts a call of an entry point, for emu_calls. `function` must never be freed. */
void emu_count_call(const char *function);

/* emu_record_keep counts a block of the heap in emu_record_bytes, and returns it. emu_record_free
 * frees such a block, or NULL. */
void *emu_record_keep(void *block);
void emu_record_free(void *block);

/* device.c. A CUdevice is an ordinal among the visible devices; a GPU is one of the job's. */

CUresult emu_device_discover(void);
bool emu_device_valid(CUdevice device);
int emu_device_gpu(CUdevice device);
CUdevice emu_device_of_gpu(int gpu); /* -1 if hidden */
bool emu_device_peers(CUdevice a, CUdevice b);
uint64_t emu_device_memory(void);

/* context.c. No handle's memory is ever reused, so that a dead one is always recognised. */

struct CUctx_st {
    struct CUctx_st *next;
    uint64_t id; /* 0 while destroyed or inactive */
    CUdevice device;
    unsigned flags;
    long retained;
    uint64_t peers; /* devices whose memory its kernels may reach, as a bit set */
    CUresult fault; /* sticky */
    CUstream legacy;
    CUstream barrier; /* a hidden stream that all new work follows; see emu_queue_hold_up */
};

CUcontext emu_context_current(void);

/* CUDA_SUCCESS if `context` can take work. */
CUresult emu_context_check(CUcontext context);

/* The start of a stream, event, module or function. */
typedef struct emu_handle {
    struct emu_handle *next;
    const char *kind;
    CUcontext context;
    bool dead;
    long *count;
} emu_handle;

/* A zeroed object in the current context, counted in `count` (may be NULL) while it lives. */
void *emu_handle_new(size_t bytes, const char *kind, long *count);
void emu_handle_kill(emu_handle *handle);
void emu_handle_kill_all(CUcontext context);

/* False for NULL. Ends the process if the handle is dead, as the real driver may. */
bool emu_handle_check(const void *handle);

/* module.c. A frozen launch is one allocation, with a copy of the kernel's parameters: the caller
 * may reuse its own as soon as the entry point returns. */

typedef struct emu_queued_launch emu_queued_launch;

CUresult emu_launch_freeze(const CUDA_KERNEL_NODE_PARAMS *kernel, emu_queued_launch **frozen);
emu_queued_launch *emu_launch_copy(const emu_queued_launch *frozen);

/* Takes `frozen` over. `stream` must have been through emu_stream_use. */
CUresult emu_launch_submit(emu_queued_launch *frozen, CUstream stream);

/* graph.c: a graph with no nodes. */
CUgraph emu_graph_new(void);

/* queue.c */

struct CUstream_st {
    emu_handle handle;
    struct CUstream_st *next_busy;
    unsigned flags;
    uint64_t issued, done; /* tickets; the stream is idle when they are equal */
    struct emu_item *head, *tail;
    bool has_worker;
    pthread_cond_t wake;
    struct emu_capture *capture;
};

/* Queues a task, under the implicit ordering of the legacy stream. Frees `argument` afterwards. */
CUresult emu_queue_submit(CUstream stream, emu_task *task, void *argument);

/* Likewise, but runs it on this thread when its turn comes, and does not free `argument`. */
CUresult emu_queue_run(CUstream stream, emu_task *task, void *argument);

/* Makes later work on `stream` wait until `other` has finished `ticket`. */
void emu_queue_order(CUstream stream, CUstream other, uint64_t ticket);

/* Makes later work on `stream` wait for the work now on all the streams of its context. */
void emu_queue_order_context(CUstream stream);

/* Makes later work on every stream of the context wait for the work now on all of them. */
void emu_queue_hold_up(CUcontext context);

/* These three drop the lock while they wait. */
void emu_queue_await(CUstream stream, uint64_t ticket);
void emu_queue_drain(CUstream stream);
void emu_queue_drain_context(CUcontext context);

bool emu_queue_idle(CUstream stream);

/* Whether this thread is a stream's worker. Needs no lock. */
bool emu_queue_on_worker(void);

/* stream.c */

CUstream emu_stream_new(CUcontext context, unsigned flags, long *count);
bool emu_stream_is_legacy(CUstream stream);
bool emu_stream_is_blocking(CUstream stream);

/* Replaces the names of the default streams by the streams, and checks the context. */
CUresult emu_stream_resolve(CUstream *stream);

/* The same, for a call that uses the stream: the legacy one is out of bounds in some captures. */
CUresult emu_stream_use(CUstream *stream);
CUresult emu_stream_use_in(CUcontext context, CUstream *stream);

/* Ends a query, giving the core to a worker if the caller is going to poll. */
CUresult emu_leave_query(CUresult result);

/* capture.c. Each gives CUDA_SUCCESS, or an error after invalidating the captures concerned. */

CUresult emu_capture_check_unsafe(void);
CUresult emu_capture_check_legacy(CUcontext context);
CUresult emu_capture_check_context(CUcontext context);
CUresult emu_capture_check_wait(CUstream stream);

/* The result of giving work to a capturing stream. */
CUresult emu_capture_add(CUstream stream);
void emu_capture_forget(CUcontext context);

static inline uint64_t emu_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static inline void *emu_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#pragma GCC visibility pop

#endif
