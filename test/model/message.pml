/* The life of one record (src/shm/mailbox.h), from its delivery until its sender recycles it.
 * The sender is outgoing.c with src/p2p/send.c, the receiver is incoming.c, and the launcher is
 * jobs.c; all but send.c are in src/backend/direct/messages.
 *
 * The model asserts that a receive which succeeds has the whole message, that nobody reads memory
 * which no longer holds the data, and that nobody touches the record once it is recycled. The
 * search also finds any state in which a rank waits for ever.
 *
 * A rank's program and its progress thread share a lock, so they are one process here. Any delay
 * may run out at any time. Any mapping or copy may fail. A launcher may die once it has put its
 * name in the record, but the sender and the receiver stay alive. Accesses are sequentially
 * consistent. There is one message, so the model says nothing of how several share the bounce
 * buffers. matching.pml shows how the receive finds this record. */

#define PIECE_COUNT 3
#define SLOTS 2

/* The record's states, the sender's stages, and the receiver's stages, as in the C code. UNBOUND
 * is before the receive knows its record, and OVER is after its last use of it. */
mtype = { POSTED, OFFERED, HELD, TAKEN, COPIED, RETURNED, PIECES, FAILED };
mtype = { AWAITING_STREAM, COPYING, OFFERING, AWAITING_RING, FILLING_RING, FINISHED };
mtype = { UNBOUND, WAITING, JOB, COPY, UNPACK, REQUESTED, RING, OVER };

/* What the programs do. In all but the first, one of them waits in another MPI call until the
 * other has completed: the receiver before it posts its receive, or after, or else the sender. In
 * the last, the receiver's earlier GPU work ends only once the send has completed. */
mtype = { BOTH_WAIT, NO_RECEIVE, RECEIVER_BLOCKED, SENDER_BLOCKED, STREAM_BLOCKED };
mtype programs;
bool eager; /* the send must be able to complete before any receive is posted */
bool send_returned, receive_returned;
bool library_matched; /* a receive has matched the placeholder */

/* Where the data can lie, and whether it does: in the program's buffer, or in a bounce buffer in
 * device memory, in shared host memory, or in host memory that only the sender can read. */
#define USER 0
#define DEVICE 1
#define HEAP 2
#define PRIVATE 3
bool holds[4];

/* The record, and the lists that it is on. */
mtype state = POSTED;
byte source = USER, ring, produced, consumed;
bool matched, bound, done, wants_host_ring, has_launcher;
bool on_requests, on_jobs, recycled;

byte slot[SLOTS]; /* one more than the number of the piece in it, or 0 */
byte received;    /* pieces in the receive's buffer */
bool launcher_dead, any_failure;

#define AVAILABLE (state == OFFERED || state == HELD)

/* The program's own calls advance a message, and otherwise the progress thread does. */
#define SENDER_IN_CALL (!send_returned && (programs != SENDER_BLOCKED || receive_returned))
#define RECEIVER_IN_CALL (programs != RECEIVER_BLOCKED || send_returned)
#define MARK_PASSED (programs != STREAM_BLOCKED || send_returned)
#ifdef WITHOUT_PROGRESS_THREAD
#define SENDER_RUNS SENDER_IN_CALL
#define RECEIVER_RUNS RECEIVER_IN_CALL
#else
#define SENDER_RUNS true
#define RECEIVER_RUNS true
#endif

/* Any read or write of the record by a rank other than its sender. */
inline touch() {
    assert(!recycled)
}

inline copy_whole() {
    touch();
    assert(holds[source]);
    received = PIECE_COUNT
}

/* take_job and finish_job. */
inline run_job() {
    if
    :: d_step { copy_whole() }
       d_step { touch(); state = COPIED }
    :: d_step { touch(); state = RETURNED }
    fi
}

/* The program may now overwrite its buffer, and destroy its context. */
inline complete() {
    completed = true;
    holds[USER] = false;
    holds[DEVICE] = false
}

inline drop_ring() {
    slot[0] = 0;
    slot[1] = 0
}

inline release_source() {
    drop_ring();
    holds[HEAP] = false;
    holds[PRIVATE] = false
}

inline finish_send() {
    release_source();
    complete();
    stage = FINISHED
}

inline fail_send() {
#ifdef WITHOUT_KEEPING_MEMORY
    release_source();
#endif
    any_failure = true;
    state = FAILED;
    complete();
    stage = FINISHED
}

inline copy_to(place) {
    next = place;
    stage = COPYING
}

inline collect_requests() {
    if
    :: on_requests ->
        on_requests = false;
        stage = (stage == OFFERING || stage == FILLING_RING -> AWAITING_RING : stage)
    :: else
    fi
}

proctype sender()
{
    mtype stage = AWAITING_STREAM, seen;
    byte next;
    bool completed, to_host;
    do
    /* await_stream and choose_way. */
    :: atomic {
           SENDER_RUNS && stage == AWAITING_STREAM ->
           holds[USER] = true;
           if
           :: stage = OFFERING; state = OFFERED
           :: stage = OFFERING; state = HELD
           :: copy_to(DEVICE)
           :: copy_to(HEAP)
           :: copy_to(PRIVATE)
           :: fail_send()
           fi
       }

    /* await_copy. */
    :: d_step { SENDER_RUNS && stage == COPYING -> fail_send() }
    :: d_step {
           SENDER_RUNS && stage == COPYING ->
           assert(holds[source]);
           holds[source] = false; /* the receive of an MPI_Sendrecv_replace may overwrite it */
           source = next;
           next = 0;
           holds[source] = true;
           if
           :: source != DEVICE -> complete()
           :: else
           fi
       }
       d_step { stage = OFFERING; state = (source == PRIVATE -> HELD : OFFERED) }

    /* await_receiver in outgoing.c. */
    :: d_step { SENDER_RUNS && stage == OFFERING && (state == COPIED || done) -> finish_send() }
    :: d_step {
           SENDER_RUNS && stage == OFFERING && to_host && !completed && AVAILABLE -> seen = state
       }
       atomic {
           if
#ifdef WITHOUT_COMPARE_AND_SWAP
           :: true ->
#else
           :: state == seen ->
#endif
               state = POSTED;
               if
               :: copy_to(HEAP)
               :: copy_to(PRIVATE)
               :: state = seen /* there is no memory */
               fi
           :: else
           fi;
           seen = 0
       }

    :: d_step { SENDER_RUNS && stage != FINISHED && on_requests -> collect_requests() }

    /* drop_old_rings, and await_ring in outgoing.c. */
    :: d_step { SENDER_RUNS && stage == AWAITING_RING && done -> finish_send() }
    :: SENDER_RUNS && stage == AWAITING_RING && !done ->
       if
       :: d_step { fail_send() }
       :: atomic {
              drop_ring();
              if
              :: !wants_host_ring && !completed -> ring = DEVICE
              :: ring = HEAP
              fi;
              produced = 0;
              consumed = 0
          }
          d_step { stage = FILLING_RING; state = PIECES }
       fi

    /* fill_ring. */
    :: SENDER_RUNS && stage == FILLING_RING && !done && produced < PIECE_COUNT &&
       produced < consumed + SLOTS ->
       if
       :: d_step { fail_send() }
       :: d_step { assert(holds[source]); slot[produced % SLOTS] = produced + 1 }
          produced++
       fi
    :: d_step { SENDER_RUNS && stage == FILLING_RING && done -> finish_send() }

    /* await_receiver in send.c. */
    :: SENDER_IN_CALL && !completed && AVAILABLE && !eager && library_matched && !bound &&
       !matched ->
       matched = true
#if defined(WITHOUT_BUFFERING_WHEN_MATCHED)
    :: SENDER_IN_CALL && !completed && AVAILABLE && !to_host && (eager || bound) ->
#elif defined(WITHOUT_BUFFERING_WHEN_BOUND)
    :: SENDER_IN_CALL && !completed && AVAILABLE && !to_host && (eager || (matched && !bound)) ->
#else
    :: SENDER_IN_CALL && !completed && AVAILABLE && !to_host && (eager || matched || bound) ->
#endif
       to_host = true
    :: d_step { SENDER_IN_CALL && completed && (eager || library_matched) -> send_returned = true }

    /* recycle_if_done. */
    :: d_step {
#ifdef WITHOUT_DONE
           stage == FINISHED && send_returned ->
#else
           stage == FINISHED && send_returned && done ->
#endif
#ifndef WITHOUT_LAST_COLLECTION
           collect_requests();
#endif
           assert(!on_requests && !on_jobs);
           release_source();
           recycled = true
       }
       break
    od
}

inline finish_receive(succeeded) {
    touch();
    assert(succeeded -> received == wanted : any_failure);
    step = OVER;
    done = true
}

inline fail_receive() {
    any_failure = true;
    finish_receive(false)
}

inline request_pieces(through_host) {
    assert(!on_requests && !on_jobs); /* the lists share the record's link */
    wants_host_ring = through_host;
    received = 0;
    step = REQUESTED;
    on_requests = true
}

inline fall_back() {
    if
    :: source == HEAP -> step = UNPACK
    :: else -> request_pieces(true)
    fi
}

inline start_own_copy() {
    if
    :: step = COPY
    :: fall_back()
    fi
}

proctype receiver()
{
    mtype step = UNBOUND, seen;
    byte wanted = PIECE_COUNT;
    bool can_deduce; /* no other receive could have matched the placeholder */

    atomic {
        programs != NO_RECEIVE || send_returned ->
        library_matched = true;
        if :: can_deduce = true :: can_deduce = false fi
    }
    d_step {
        RECEIVER_IN_CALL || (RECEIVER_RUNS && matched && can_deduce) ->
        touch();
        can_deduce = false;
        bound = true;
        step = WAITING
    }
    do
    /* await_offer and accept_offer. */
    :: d_step { RECEIVER_RUNS && step == WAITING && state == FAILED -> finish_receive(false) }
    :: d_step { RECEIVER_RUNS && step == WAITING && MARK_PASSED && AVAILABLE -> touch(); seen = state }
       if
       :: d_step { state != seen -> touch(); seen = 0 }
       :: d_step { state == seen -> touch(); state = TAKEN }
          atomic {
              touch();
              if
              :: wanted = 0; finish_receive(true) /* truncated to nothing */
              :: seen == HELD -> request_pieces(false)
              :: seen == HELD -> request_pieces(true)
              :: seen == OFFERED -> step = JOB; on_jobs = true
              :: seen == OFFERED -> start_own_copy()
              fi;
              seen = 0
          }
       fi

    /* The takeover in gpmpi_jobs_progress, await_launcher, and gpmpi_incoming_check_peers. */
#ifndef WITHOUT_TAKEOVER
    :: d_step { RECEIVER_RUNS && on_jobs -> on_jobs = false }
       run_job()
#endif
    :: d_step { RECEIVER_RUNS && step == JOB && state == COPIED -> finish_receive(true) }
    :: atomic { RECEIVER_RUNS && step == JOB && state == RETURNED -> touch(); start_own_copy() }
    :: d_step {
           RECEIVER_IN_CALL && step == JOB && has_launcher && launcher_dead && state == TAKEN ->
           state = RETURNED
       }

    /* finish_copy and await_copy: the receiver has launched its own copy. */
    :: d_step { RECEIVER_RUNS && step == COPY -> copy_whole() }
       d_step { finish_receive(true) }
    :: d_step { RECEIVER_RUNS && step == COPY -> touch(); fall_back() }

    /* unpack. */
    :: d_step { RECEIVER_RUNS && step == UNPACK -> copy_whole() }
       d_step { finish_receive(true) }

    /* await_ring. */
    :: d_step { RECEIVER_RUNS && step == REQUESTED && state == FAILED -> finish_receive(false) }
    :: RECEIVER_RUNS && step == REQUESTED && state == PIECES ->
       if
       :: d_step { touch(); step = RING }
       :: d_step { ring == DEVICE && state != PIECES -> touch() }
       :: d_step { ring == DEVICE && state == PIECES -> touch(); state = TAKEN }
          d_step { touch(); request_pieces(true) }
       fi

    /* empty_ring. */
    :: d_step { RECEIVER_RUNS && step == RING && state == FAILED -> finish_receive(false) }
    :: RECEIVER_RUNS && step == RING && state != FAILED && received < produced ->
       d_step { assert(slot[received % SLOTS] == received + 1); received++ }
       d_step {
           if
           :: received == wanted -> finish_receive(true)
           :: else -> touch(); consumed = received
           fi
       }

    /* The application's work, a copy or an allocation fails. */
    :: d_step { RECEIVER_RUNS && step == WAITING && MARK_PASSED && state == POSTED -> fail_receive() }
    :: d_step { RECEIVER_RUNS && step == WAITING && MARK_PASSED && AVAILABLE -> fail_receive() }
    :: d_step { RECEIVER_RUNS && step == UNPACK -> fail_receive() }
    :: d_step { RECEIVER_RUNS && step == RING && received < produced -> fail_receive() }

    :: d_step { RECEIVER_IN_CALL && step == OVER -> receive_returned = true }
       break
    od
}

/* A third rank. It may never come. */
proctype launcher()
{
    if
    :: skip
    :: skip ->
end:   d_step { on_jobs -> on_jobs = false }
       d_step { touch(); has_launcher = true }
       if
       :: run_job()
       :: programs != RECEIVER_BLOCKED -> launcher_dead = true
       fi
    fi
}

init {
    atomic {
        if :: eager = true :: eager = false fi;
        if
        :: programs = BOTH_WAIT
        :: eager -> programs = NO_RECEIVE
        :: programs = RECEIVER_BLOCKED
        :: programs = SENDER_BLOCKED
        :: programs = STREAM_BLOCKED
        fi;
        run sender();
        run receiver();
        run launcher()
    }
}
