/* The work of streams: its order, and the threads that do it. Each piece of work has a ticket, and
 * a stream finishes its tickets in order. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "driver.h"

/* A worker ends after this long without work, so that dead streams need no clean-up. */
#define WORKER_IDLE_SECONDS 1

typedef struct emu_item {
    struct emu_item *next;
    uint64_t ticket;
    CUstream after; /* waits first until this stream has finished after_ticket */
    uint64_t after_ticket;
    uint64_t delay;
    emu_task *task;
    void *argument;
} item;

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static CUstream busy; /* the streams with unfinished tickets */
static _Thread_local bool on_worker;

bool emu_queue_on_worker(void)
{
    return on_worker;
}

static uint64_t take_ticket(CUstream stream)
{
    if (stream->issued == stream->done) {
        stream->next_busy = busy;
        busy = stream;
    }
    return ++stream->issued;
}

static void finish_ticket(CUstream stream)
{
    if (++stream->done == stream->issued) {
        CUstream *link = &busy;
        while (*link != stream)
            link = &(*link)->next_busy;
        *link = stream->next_busy;
    }
    pthread_cond_broadcast(&progress);
}

void emu_queue_await(CUstream stream, uint64_t ticket)
{
    while (stream->done < ticket)
        pthread_cond_wait(&progress, &emu_lock);
}

/* A faulted context drops the rest of its work. */
static void perform(CUstream stream, const item *work)
{
    CUcontext context = stream->handle.context;
    emu_queue_await(stream, work->ticket - 1);
    if (work->after)
        emu_queue_await(work->after, work->after_ticket);
    if (work->task && context->fault == CUDA_SUCCESS) {
        pthread_mutex_unlock(&emu_lock);
        if (work->delay)
            emu_sleep(work->delay);
        CUresult result = work->task(work->argument, context);
        pthread_mutex_lock(&emu_lock);
        if (context->fault == CUDA_SUCCESS)
            context->fault = result;
    }
    finish_ticket(stream);
}

static item *next_item(CUstream stream)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += WORKER_IDLE_SECONDS;
    while (!stream->head && !stream->handle.dead &&
           pthread_cond_timedwait(&stream->wake, &emu_lock, &deadline) == 0)
        continue;
    item *work = stream->head;
    if (work)
        stream->head = work->next;
    return work;
}

static void *worker(void *argument)
{
    CUstream stream = argument;
    on_worker = true;
    pthread_mutex_lock(&emu_lock);
    for (item *work = next_item(stream); work; work = next_item(stream)) {
        perform(stream, work);
        free(work->argument);
        free(work);
    }
    stream->has_worker = false;
    pthread_mutex_unlock(&emu_lock);
    return NULL;
}

/* The worker takes none of the application's signals, only its own faults. */
static void start_worker(CUstream stream)
{
    sigset_t blocked, saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker, stream) != 0)
        emu_die("cannot start a thread for a stream");
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_setname_np(thread, "emu-stream");
    pthread_detach(thread);
    stream->has_worker = true;
}

static void append(CUstream stream, item work)
{
    item *last = emu_new(sizeof *last);
    *last = work;
    last->ticket = take_ticket(stream);
    if (stream->head)
        stream->tail->next = last;
    else
        stream->head = last;
    stream->tail = last;
    if (stream->has_worker)
        pthread_cond_signal(&stream->wake);
    else
        start_worker(stream);
}

void emu_queue_order(CUstream stream, CUstream other, uint64_t ticket)
{
    if (other != stream && other->done < ticket)
        append(stream, (item){.after = other, .after_ticket = ticket});
}

void emu_queue_order_context(CUstream stream)
{
    for (CUstream other = busy; other; other = other->next_busy)
        if (other->handle.context == stream->handle.context)
            emu_queue_order(stream, other, other->issued);
}

void emu_queue_hold_up(CUcontext context)
{
    if (!context->barrier || context->barrier->handle.dead)
        context->barrier = emu_stream_new(context, CU_STREAM_NON_BLOCKING, NULL);
    emu_queue_order_context(context->barrier);
}

/* The legacy stream and the blocking streams of its context wait for each other. */
static bool implicitly_ordered(CUstream a, CUstream b)
{
    return a->handle.context == b->handle.context && emu_stream_is_blocking(a) &&
           emu_stream_is_blocking(b) && (emu_stream_is_legacy(a) || emu_stream_is_legacy(b));
}

static void order_implicitly(CUstream stream)
{
    CUstream barrier = stream->handle.context->barrier;
    if (barrier)
        emu_queue_order(stream, barrier, barrier->issued);
    for (CUstream other = busy; other; other = other->next_busy)
        if (implicitly_ordered(stream, other))
            emu_queue_order(stream, other, other->issued);
}

static uint64_t random_delay(void)
{
    static uint64_t limit, state;
    if (!state) {
        limit = 1000 * emu_env_number("EMU_DELAY_US", 0);
        state = emu_now() | 1;
    }
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return limit ? state % limit : 0;
}

CUresult emu_queue_submit(CUstream stream, emu_task *task, void *argument)
{
    if (stream->capture) {
        free(argument);
        return emu_capture_add(stream);
    }
    order_implicitly(stream);
    if (task)
        append(stream, (item){.task = task, .argument = argument, .delay = random_delay()});
    return CUDA_SUCCESS;
}

CUresult emu_queue_run(CUstream stream, emu_task *task, void *argument)
{
    if (stream->capture)
        return emu_capture_add(stream);
    order_implicitly(stream);
    perform(stream, &(item){.ticket = take_ticket(stream), .task = task, .argument = argument});
    return stream->handle.context->fault;
}

bool emu_queue_idle(CUstream stream)
{
    if (emu_stream_is_legacy(stream))
        for (CUstream other = busy; other; other = other->next_busy)
            if (implicitly_ordered(stream, other))
                return false;
    return stream->done == stream->issued;
}

void emu_queue_drain(CUstream stream)
{
    if (emu_stream_is_legacy(stream))
        order_implicitly(stream);
    emu_queue_await(stream, stream->issued);
}

/* Waits for the work issued so far, not for what other threads add meanwhile. */
void emu_queue_drain_context(CUcontext context)
{
    size_t count = 0;
    for (CUstream stream = busy; stream; stream = stream->next_busy)
        count++;
    item *waits = emu_new(count * sizeof *waits);
    count = 0;
    for (CUstream stream = busy; stream; stream = stream->next_busy)
        if (stream->handle.context == context)
            waits[count++] = (item){.after = stream, .after_ticket = stream->issued};
    for (size_t i = 0; i < count; i++)
        emu_queue_await(waits[i].after, waits[i].after_ticket);
    free(waits);
}
