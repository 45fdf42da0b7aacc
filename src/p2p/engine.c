#include "p2p/engine.h"

#include <pthread.h>
#include <sched.h>

#include "backend/direct/messages/jobs.h"
#include "cuda/event.h"
#include "p2p/match.h"
#include "p2p/pair.h"
#include "p2p/receive.h"
#include "request/progress.h"
#include "request/request.h"
#include "runtime/comm_id.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "select/thresholds.h"

/* A pass over very many requests also advances the messages after each so many of them. */
#define TESTS_FOR_EACH_PROGRESS 64

/* The progress thread naps for this share of the time for which nothing has happened. */
#define NAP_DIVISOR 8
#define LONGEST_NAP_NS (2 * GPMPI_MS)

#define CHECK_PERIOD_NS (200 * GPMPI_MS)

gpmpi_p2p_state gpmpi_p2p;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t program_ns; /* when a thread of the program last attended to device messages */
static uint64_t copied_ns;  /* when the progress thread last saw a copy start */

static gpmpi_status serve(gpmpi_task *unused, bool may_call_mpi);
static gpmpi_task task = {.progress = serve};
static gpmpi_task_list tasks = GPMPI_TASK_LIST_INITIALIZER;

typedef struct thread_state {
    uint32_t lock_depth;
    bool has_mutex; /* false while the lock is held but no other thread can want it */
    /* The current pass. */
    uint32_t needs, tests;
    bool holds_lock, has_time, should_buffer;
    bool has_posted; /* it has set a mark since its last test */
    /* The current call's posts. */
    uint32_t post_depth;
    const gpmpi_gpu *marked_gpu;
} thread_state;

static _Thread_local thread_state thread;

static bool is_watched(void)
{
    return atomic_load_explicit(&gpmpi_p2p.watched, memory_order_acquire);
}

/* A mutex would cost host messages more than all the rest: its atomic operations wait for the
 * stores that the MPI library has just made to other ranks' memory. A lone thread needs none until
 * it calls in the progress thread. */
void gpmpi_p2p_lock(void)
{
    thread_state *own = &thread;
    if (own->lock_depth++ > 0)
        return;
    own->has_mutex = !gpmpi_runtime_is_serial() || is_watched();
    if (own->has_mutex)
        pthread_mutex_lock(&lock);
}

void gpmpi_p2p_unlock(void)
{
    thread_state *own = &thread;
    if (--own->lock_depth == 0 && own->has_mutex)
        pthread_mutex_unlock(&lock);
}

/* A lone thread keeps the lock until the pass ends. */
void gpmpi_p2p_lock_for_test(void)
{
    thread_state *own = &thread;
    gpmpi_p2p_lock();
    if (!own->holds_lock && gpmpi_runtime_is_serial()) {
        own->holds_lock = true;
        own->lock_depth++;
    }
    if (own->has_posted && !gpmpi_driver_in_host_function()) {
        own->has_posted = false;
        (void)gpmpi_p2p_now();
        gpmpi_messages_offer_new();
    }
}

void gpmpi_p2p_begin_posts(void)
{
    if (thread.post_depth++ == 0)
        thread.marked_gpu = NULL;
    gpmpi_event_begin_sharing();
}

void gpmpi_p2p_end_posts(void)
{
    thread.post_depth--;
    gpmpi_event_end_sharing();
}

gpmpi_status gpmpi_p2p_start(void)
{
    int *tag_limit = NULL, found = 0;
    if (!gpmpi_driver_load() || gpmpi_host.size > UINT16_MAX)
        return GPMPI_OK;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &tag_limit, &found);
    gpmpi_p2p.tag_limit = found ? *tag_limit : INT16_MAX;
    gpmpi_status status = gpmpi_messages_start(&gpmpi_select_thresholds);
    if (status == GPMPI_OK)
        status = gpmpi_pair_start();
    atomic_store(&gpmpi_p2p.enabled, status == GPMPI_OK);
    gpmpi_p2p_notice_cuda();
    return status;
}

/* An untracked receive counts itself in the mailbox and then reads `tracking`. So a sender that
 * sees `listening` also sees the count of every receive that will ever be untracked. */
void gpmpi_p2p_start_tracking(void)
{
    atomic_store(&gpmpi_p2p.tracking, true);
    atomic_store(&gpmpi_messages.mailbox->listening, true);
}

/* A send that has completed may still have its data here, so no rank stops before all have come. */
void gpmpi_p2p_drain(void)
{
    MPI_Request barrier = MPI_REQUEST_NULL;
    gpmpi_wait wait = {0};
    int done = GPMPI_REAL(Ibarrier)(gpmpi_process.world, &barrier) != MPI_SUCCESS;
    while (!done && GPMPI_REAL(Test)(&barrier, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS) {
        if (atomic_load(&gpmpi_p2p.enabled))
            gpmpi_p2p_progress(false);
        gpmpi_request_reap();
        gpmpi_wait_pause(&wait);
    }
}

void gpmpi_p2p_finish(void)
{
    if (!atomic_exchange(&gpmpi_p2p.enabled, false))
        return;
    gpmpi_messages_finish();
    gpmpi_match_finish();
    gpmpi_pair_finish();
}

/* Any thread may call this, even one that may not call MPI. A lone thread takes the mutex too
 * before its message uses pinned memory, since it first calls gpmpi_p2p_watch. */
void gpmpi_p2p_trim(void)
{
    if (thread.lock_depth > 0)
        return;
    pthread_mutex_lock(&lock);
    if (atomic_load(&gpmpi_p2p.enabled))
        gpmpi_messages_trim();
    pthread_mutex_unlock(&lock);
}

bool gpmpi_p2p_has_no_bytes(int64_t count, MPI_Datatype type)
{
    const gpmpi_layout *layout = gpmpi_layout_predefined(type);
    MPI_Count size = layout ? (MPI_Count)layout->size : 1;
    if (count > 0 && !layout && type != MPI_DATATYPE_NULL)
        PMPI_Type_size_x(type, &size);
    return count == 0 || size == 0;
}

bool gpmpi_p2p_may_be_placeholder(const gpmpi_comm *comm, const MPI_Status *status)
{
    int count = 1;
    PMPI_Get_count(status, MPI_BYTE, &count);
    return count == 0 && gpmpi_comm_host_rank(comm, status->MPI_SOURCE) >= 0;
}

/* Only a request's status says whether it was cancelled: MPICH's probes leave that as it was. */
bool gpmpi_p2p_request_may_have_placeholder(const gpmpi_comm *comm, const MPI_Status *status)
{
    int cancelled = 0;
    return gpmpi_p2p_may_be_placeholder(comm, status) &&
           PMPI_Test_cancelled(status, &cancelled) == MPI_SUCCESS && !cancelled;
}

bool gpmpi_p2p_time_to_check(uint64_t *due_ns)
{
    const uint64_t now = gpmpi_p2p_now(), due = *due_ns;
    if (now >= due)
        *due_ns = now + CHECK_PERIOD_NS;
    return due != 0 && now >= due;
}

uint64_t gpmpi_p2p_now(void)
{
    if (!thread.has_time)
        program_ns = gpmpi_messages.now_ns = gpmpi_now_ns();
    thread.has_time = true;
    return gpmpi_messages.now_ns;
}

/* The caller holds the lock. */
static bool has_work(void)
{
    return gpmpi_messages_pending() || gpmpi_receive_any_watched();
}

static void advance(uint32_t needs)
{
    if (!has_work())
        return;
    (void)gpmpi_p2p_now();
    gpmpi_receive_progress();
    if (!gpmpi_driver_in_host_function()) {
        atomic_store_explicit(&tasks.polled, true, memory_order_relaxed);
        gpmpi_messages_progress(needs);
    }
    thread.has_time = false;
}

void gpmpi_p2p_need(gpmpi_need need)
{
    thread.needs |= need;
    if (need == GPMPI_NEEDS_COPY && !gpmpi_driver_in_host_function())
        gpmpi_messages_launch_if_gathered();
    if (++thread.tests % TESTS_FOR_EACH_PROGRESS == 0)
        advance(GPMPI_NEEDS_SENDER);
}

bool gpmpi_p2p_should_buffer(void)
{
    return thread.should_buffer;
}

bool gpmpi_p2p_is_idle(void)
{
    if (!is_watched())
        return true;
    gpmpi_p2p_lock();
    const bool busy = has_work();
    gpmpi_p2p_unlock();
    return !busy;
}

void gpmpi_p2p_progress(bool all)
{
    thread_state *own = &thread;
    const uint32_t needs = all || own->needs == 0 ? own->needs : GPMPI_NEEDS_COPY;
    own->should_buffer = !(needs & (GPMPI_NEEDS_SENDER | GPMPI_NEEDS_OFFER | GPMPI_NEEDS_RECEIVER));
    own->needs = own->tests = 0;
    if (is_watched()) {
        gpmpi_p2p_lock();
        gpmpi_messages.waits++;
        advance(needs);
        gpmpi_p2p_unlock();
    }
    own->has_time = false;
    if (own->holds_lock) {
        own->holds_lock = false;
        gpmpi_p2p_unlock();
    }
}

static void pace_thread(uint64_t copies_before)
{
    const uint64_t now = gpmpi_messages.now_ns;
    if (gpmpi_messages.copies != copies_before)
        copied_ns = now;
    const uint64_t quiet_ns = now - gpmpi_min(now, gpmpi_max(program_ns, copied_ns));
    atomic_store_explicit(&tasks.nap_ns, gpmpi_min(quiet_ns / NAP_DIVISOR, LONGEST_NAP_NS),
                          memory_order_relaxed);
}

/* The progress thread's turn. It runs only when no thread of the program has lately. */
static gpmpi_status serve(gpmpi_task *unused, bool may_call_mpi)
{
    (void)unused;
    if (may_call_mpi || pthread_mutex_trylock(&lock) != 0) /* the first: the task is being added */
        return GPMPI_PENDING;
    const uint64_t copies = gpmpi_messages.copies;
    gpmpi_messages.now_ns = gpmpi_now_ns();
    gpmpi_receive_deduce();
    gpmpi_messages_progress(GPMPI_NEEDS_COPY);
    pace_thread(copies);
    const bool busy = has_work();
    atomic_store(&gpmpi_p2p.watched, busy);
    pthread_mutex_unlock(&lock);
    return busy ? GPMPI_PENDING : GPMPI_OK;
}

void gpmpi_p2p_watch(void)
{
    atomic_store_explicit(&tasks.polled, true, memory_order_relaxed);
    atomic_store_explicit(&tasks.nap_ns, 0, memory_order_relaxed);
    if (is_watched())
        return;
    if (!thread.has_mutex)
        pthread_mutex_lock(&lock);
    thread.has_mutex = true;
    while (atomic_load(&task.outcome) == GPMPI_PENDING) /* the queue is just letting go of it */
        sched_yield();
    atomic_store(&gpmpi_p2p.watched, true);
    gpmpi_progress_add(&tasks, &task);
}

/* A rank that has been away for long has probably been computing. Its context is then the one that
 * the GPU has loaded, and a query is cheap beside the time that it has taken. */
gpmpi_status gpmpi_p2p_arrive(gpmpi_gpu *gpu, bool ask_now, gpmpi_mark *mark)
{
    if (thread.marked_gpu == gpu) {
        gpmpi_mark_repeat(mark, gpu);
        return GPMPI_OK;
    }
    const uint64_t now = gpmpi_now_ns();
    const bool late = now - program_ns >= GPMPI_LATE_NS;
    program_ns = gpmpi_messages.now_ns = now;
    (void)gpmpi_jobs_use(gpu);
    if (late)
        gpmpi_jobs_claim(gpu);
    const gpmpi_status status = gpmpi_mark_set(mark, gpu, ask_now || late);
    thread.has_posted |= mark->queue != NULL;
    thread.marked_gpu = status == GPMPI_OK ? gpu : NULL;
    return status;
}
