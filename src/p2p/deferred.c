#include "p2p/deferred.h"

#include "datatype/layout.h"
#include "report/report.h"
#include "request/progress.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "select/thresholds.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/settings.h"

#define HISTORIES 4096

/* What has followed the posts with one buffer, peer and communicator. */
typedef struct history {
    uint32_t key;
    uint16_t followed; /* how many times in a row another post has come at once */
    uint16_t needed;   /* from how many the post is deferred */
} history;

static history histories[HISTORIES];

static struct {
    history *history; /* NULL before the first */
    bool deferred;
    uint64_t end_ns;
} last_post;

static gpmpi_deferred *head, *newest; /* `newest` is valid while there is a `head` */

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
    int level = MPI_THREAD_MULTIPLE;
    if (gpmpi_runtime_is_serial() && gpmpi_process.world != MPI_COMM_NULL)
        PMPI_Query_thread(&level);
    return level <= MPI_THREAD_FUNNELED;
}

/* The library must see a wrong argument in the program's own call, and a buffered send that finds
 * no room. The program may free a derived type as soon as that call has returned. */
static bool is_plain(const gpmpi_p2p_call *call, const gpmpi_comm *comm)
{
    const bool is_send = call->kind == GPMPI_SEND;
    const gpmpi_p2p_side *side = is_send ? &call->send : &call->recv;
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
uint64_t gpmpi_deferred_begin(const gpmpi_p2p_call *call, const gpmpi_comm *comm)
{
    const bool may_defer = gpmpi_process.mpi != GPMPI_MPI_HOST_ONLY &&
                           gpmpi_config.defer_posts != GPMPI_SWITCH_OFF &&
                           gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM && is_plain(call, comm) &&
                           !gpmpi_report_is_on() && !gpmpi_comm_any_freeing() && has_one_thread();
    return may_defer ? gpmpi_now_ns() : 0;
}

/* The program must not free an allocation while a post is pending in it. */
const gpmpi_memory *gpmpi_deferred_hint(uint64_t start_ns)
{
    const bool is_fresh = head && start_ns - last_post.end_ns <= GPMPI_FOLLOWED_NS;
    return is_fresh && newest->memory->kind == GPMPI_MEMORY_IPC ? newest->memory : NULL;
}

static void note_gap(history *past, bool deferred, uint64_t gap_ns)
{
    if (gap_ns <= GPMPI_FOLLOWED_NS) {
        past->followed += past->followed < past->needed;
        return;
    }
    past->followed = 0;
    if (deferred && gap_ns > GPMPI_INTERRUPT_NS && past->needed < GPMPI_FOLLOWED_POSTS_MOST)
        past->needed *= 2;
}

/* The tag is left out, since many programs change it at every step. */
static history *history_of(const gpmpi_p2p_call *call)
{
    const gpmpi_p2p_side *side = call->kind == GPMPI_SEND ? &call->send : &call->recv;
    uint64_t hash = gpmpi_hash((uint64_t)(uintptr_t)call->comm, gpmpi_address(side->buffer));
    hash = gpmpi_hash(hash, (uint64_t)(uint32_t)side->peer << 32 | call->kind);
    history *past = &histories[hash % HISTORIES];
    if (past->key != hash >> 32 || past->needed == 0)
        *past = (history){.key = (uint32_t)(hash >> 32), .needed = GPMPI_FOLLOWED_POSTS};
    return past;
}

bool gpmpi_deferred_predict(const gpmpi_p2p_call *call, uint64_t start_ns)
{
    if (last_post.history)
        note_gap(last_post.history, last_post.deferred, start_ns - last_post.end_ns);
    history *past = last_post.history = history_of(call);
    last_post.deferred =
        (past->followed >= past->needed || gpmpi_config.defer_posts == GPMPI_SWITCH_ON) &&
        get_count() < GPMPI_DEFERRED_POSTS;
    return last_post.deferred;
}

void gpmpi_deferred_end(void)
{
    last_post.end_ns = gpmpi_now_ns();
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

void gpmpi_deferred_add(gpmpi_deferred *deferred)
{
    deferred->next = NULL;
    *(head ? &newest->next : &head) = deferred;
    newest = deferred;
    set_count(get_count() + 1);
    if (!deferred->is_send || atomic_load_explicit(&send_ns, memory_order_relaxed) != 0)
        return;
    atomic_store(&send_ns, gpmpi_now_ns());
    atomic_store(&has_deferred_send, true);
    gpmpi_progress_sweep(warn_of_old_send);
}

/* If the default stream is idle now, or was at the newest post, that settles every event. */
static void drop_events_if_idle(gpmpi_gpu *gpu)
{
    gpmpi_event now = {0};
    const bool is_idle = !newest->event->handle ||
                         (gpmpi_event_after_application(&now, gpu) == GPMPI_OK && !now.handle);
    gpmpi_event_drop(&now);
    for (const gpmpi_deferred *deferred = head; is_idle && deferred; deferred = deferred->next)
        gpmpi_event_drop(deferred->event);
}

/* The library may call the program back, and the program may then call MPI. So a post stays at the
 * head while it waits, and leaves the list before the library gets it. */
static void post_in_order(bool has_context)
{
    gpmpi_wait wait = {0};
    for (gpmpi_deferred *deferred; (deferred = head);) {
        if (deferred->is_send && gpmpi_event_is_pending(deferred->event)) {
            gpmpi_wait_pause(&wait);
            continue;
        }
        head = deferred->next;
        set_count(get_count() - 1);
        deferred->post(deferred, has_context);
    }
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
    gpmpi_gpu *gpu = head->memory->gpu;
    const bool has_context = gpmpi_gpu_alive(gpu);
    const bool entered = has_context && gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK;
    if (has_context)
        drop_events_if_idle(gpu);
    for (const gpmpi_deferred *deferred = head; !has_context && deferred; deferred = deferred->next)
        *deferred->event = (gpmpi_event){0};
    atomic_store_explicit(&send_ns, 0, memory_order_relaxed);
    post_in_order(has_context);
    if (entered)
        gpmpi_gpu_leave(&guard);
}
