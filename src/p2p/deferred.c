#include "p2p/deferred.h"

#include "p2p/deferred_post.h"
#include "p2p/history.h"
#include "p2p/staged.h"
#include "report/report.h"
#include "request/progress.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "select/thresholds.h"
#include "util/log.h"
#include "util/settings.h"

static gpmpi_deferred_post *head, *newest; /* `newest` is valid while there is a `head` */

atomic_uint gpmpi_deferred_count;

/* For the progress thread's warning: when the oldest deferred send began, or 0 if there is none;
 * and whether any has since that thread last looked. */
static _Atomic uint64_t send_ns;
static atomic_bool has_deferred_send;

static void set_count(unsigned count)
{
    atomic_store_explicit(&gpmpi_deferred_count, count, memory_order_relaxed);
}

static unsigned get_count(void)
{
    return atomic_load_explicit(&gpmpi_deferred_count, memory_order_relaxed);
}

static bool has_one_thread(void)
{
    return gpmpi_runtime_is_serial() && gpmpi_process.funneled;
}

/* The library must see a wrong argument in the program's own call, and a buffered send that finds
 * no room. The program may free a derived type as soon as that call has returned. */
static bool is_plain(const gpmpi_p2p_call *call, const gpmpi_comm *comm)
{
    const bool is_send = call->kind == GPMPI_SEND;
    const gpmpi_p2p_side *side = gpmpi_p2p_side_of(call);
    return call->form == GPMPI_NONBLOCKING && call->kind != GPMPI_SENDRECV && !comm->inter &&
           call->mode != GPMPI_SEND_BUFFERED && !call->message && call->request &&
           gpmpi_layout_predefined(side->type) &&
           ((side->peer >= 0 && (uint32_t)side->peer < comm->size) ||
            (!is_send && side->peer == MPI_ANY_SOURCE)) &&
           ((side->tag >= 0 && side->tag <= gpmpi_p2p.tag_limit) ||
            (!is_send && side->tag == MPI_ANY_TAG));
}

/* GPMPI_REPORT times each call's wait for the default stream. A post from an attribute's delete
 * function would outlive its communicator. */
static bool may_defer(const gpmpi_p2p_call *call, const gpmpi_comm *comm)
{
    return gpmpi_process.mpi != GPMPI_MPI_HOST_ONLY &&
           gpmpi_config.defer_posts != GPMPI_SWITCH_OFF &&
           gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM && comm && is_plain(call, comm) &&
           !gpmpi_report_is_on() && !gpmpi_comm_any_freeing() && has_one_thread();
}

/* The progress thread never calls MPI, so it can only say what has happened. */
static bool warn_of_old_send(void)
{
    const uint64_t since_ns = atomic_load(&send_ns);
    if (since_ns != 0 && gpmpi_now_ns() - since_ns > GPMPI_DEFERRED_WARNING_NS)
        GPMPI_WARN_ONCE("a nonblocking send has waited for seconds for this rank's next MPI call, "
                        "which will start it; if the rank is waiting for the receiver outside MPI, "
                        "set GPMPI_DEFER_POSTS=0");
    return atomic_exchange(&has_deferred_send, false) || since_ns != 0;
}

static void watch_send(void)
{
    if (atomic_load_explicit(&send_ns, memory_order_relaxed) != 0)
        return;
    atomic_store(&send_ns, gpmpi_now_ns());
    atomic_store(&has_deferred_send, true);
    gpmpi_progress_sweep(warn_of_old_send);
}

/* A buffer may well lie in the allocation of the post that it follows, which the program must not
 * free while that post is pending. */
static bool add(const gpmpi_p2p_call *call, const gpmpi_comm *comm, gpmpi_reason obstacle,
                bool follows, bool is_last)
{
    const bool has_hint = follows && head && newest->block.memory.kind == GPMPI_MEMORY_IPC;
    gpmpi_deferred_post *post = gpmpi_deferred_post_make(
        call, comm, obstacle, has_hint ? &newest->block.memory : NULL, is_last);
    if (!post)
        return false;
    *(head ? &newest->next : &head) = post;
    newest = post;
    set_count(get_count() + 1);
    if (call->kind == GPMPI_SEND && !is_last)
        watch_send();
    return true;
}

/* For when the default stream has been found idle, which settles every event. */
static void drop_events(gpmpi_gpu *gpu)
{
    gpmpi_event *events[GPMPI_DEFERRED_POSTS + 1];
    uint32_t count = 0;
    for (gpmpi_deferred_post *post = head; post && count <= GPMPI_DEFERRED_POSTS; post = post->next)
        events[count++] = &post->event;
    gpmpi_event_drop_all(gpu, events, count);
}

/* The library may call the program back, and the program may then call MPI. So a post stays at the
 * head while it waits, and leaves the list before the library gets it. */
static void start_in_order(bool has_context)
{
    gpmpi_wait wait = {0};
    atomic_store_explicit(&send_ns, 0, memory_order_relaxed);
    for (gpmpi_deferred_post *post; (post = head);) {
        if (post->call.kind == GPMPI_SEND && gpmpi_event_is_pending(&post->event)) {
            gpmpi_wait_pause(&wait);
            continue;
        }
        head = post->next;
        set_count(get_count() - 1);
        gpmpi_deferred_post_start(post, has_context);
    }
}

/* The newest post has just found its context current, and has made the query. */
static void end_series(void)
{
    if (!newest->event.handle)
        drop_events(newest->block.memory.gpu);
    start_in_order(true);
}

/* The last post of a series joins the deferred ones, so that its query serves them all. */
int gpmpi_deferred_stage(gpmpi_p2p_call *call, const gpmpi_comm *comm, gpmpi_reason obstacle)
{
    if (!may_defer(call, comm)) {
        gpmpi_deferred_flush();
        return gpmpi_p2p_stage(call, comm, obstacle);
    }
    const gpmpi_prediction prediction = gpmpi_history_begin_post(call);
    const bool waits = (prediction.is_followed || gpmpi_config.defer_posts == GPMPI_SWITCH_ON) &&
                       get_count() < GPMPI_DEFERRED_POSTS;
    const bool added = (waits || head) && add(call, comm, obstacle, prediction.follows, !waits);
    if (!added)
        gpmpi_deferred_flush();
    else if (!waits)
        end_series();
    const int code = added ? MPI_SUCCESS : gpmpi_p2p_stage(call, comm, obstacle);
    gpmpi_history_end_post(waits && added);
    return code;
}

/* The library takes device memory of one context only (runtime/aware.h). By now the program may
 * have made another current, or destroyed that one with its events. */
void gpmpi_deferred_flush_all(void)
{
    gpmpi_guard guard;
    if (gpmpi_driver_in_host_function()) {
        GPMPI_WARN_ONCE("a host function has called MPI, and cannot start the deferred sends and "
                        "receives; ask for MPI_THREAD_SERIALIZED, or set GPMPI_DEFER_POSTS=0");
        return;
    }
    if (!head)
        return;
    gpmpi_gpu *gpu = head->block.memory.gpu;
    const bool has_context = gpmpi_gpu_alive(gpu);
    const bool entered = has_context && gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK;
    if (entered && gpmpi_event_application_is_idle(gpu))
        drop_events(gpu);
    for (gpmpi_deferred_post *post = head; !has_context && post; post = post->next)
        post->event = (gpmpi_event){0};
    start_in_order(has_context);
    if (entered)
        gpmpi_gpu_leave(&guard);
}
