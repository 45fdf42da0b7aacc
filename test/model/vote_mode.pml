/* A communicator's vote mode and its ring of nonblocking decisions (src/coll/vote_mode.c), as the
 * dispatch of a collective uses them.
 *
 * All ranks make the same calls. Each chooses host or device memory freely for each call, and waits
 * for the others only in a vote. The model asserts that all ranks treat a call alike: they all pass
 * it to the MPI library, all vote on it, or all send it to `direct`. A SKIPPED call is one in whose
 * vote a rank abstains, so that no rank waits (see abstention.pml).
 *
 * A compare-and-swap loop is one step. The constants are the least that still show each effect. */

#ifndef RANKS
#define RANKS 2
#endif
#ifndef CALLS
#define CALLS 5
#endif
#define EPOCH 2
#define QUIET_VOTES 1
#define DECISIONS 4

#ifdef WITHOUT_RING_LIMIT
#define HAS_ROOM true
#else
#define HAS_ROOM (2 * open + 4 <= DECISIONS || own_run - drained_run + 4 <= DECISIONS)
#endif

mtype = { SMALL, LARGE, NONBLOCKING, SKIPPED, LIBRARY, VOTE, DIRECT };

/* Shared memory. */
byte host_only_until, generation;
bool warm;
byte entry_call[DECISIONS];
bool entry_direct[DECISIONS], entry_closed[DECISIONS];

/* The program, drawn by the first rank to reach each call, and what became of it. A call's record
 * is wiped once all ranks are through, so that the past does not multiply the states. */
mtype form[CALLS], route[CALLS];
bool useful[CALLS];
byte routed[CALLS], ended[CALLS];

/* gpmpi_vote_mode_skip and gpmpi_vote_mode_pass. */
inline pass() {
    if
    :: own_warm || (!device && call < own_host_only_until)
    :: else ->
        if
        :: device -> warm = true
#ifdef WITHOUT_FROZEN_BOUNDARY
        :: !device && call >= host_only_until -> host_only_until = call + EPOCH
#else
        :: !device && !warm && call >= host_only_until -> host_only_until = call + EPOCH
#endif
        :: else
        fi;
        own_host_only_until = host_only_until;
        own_warm = call >= host_only_until
    fi
}

inline take(chosen) {
    assert(route[call] == 0 || route[call] == chosen);
    route[call] = chosen;
    routed[call]++
}

/* gpmpi_vote_mode_settle. */
inline settle() {
    quiet = (useful[call] || !own_warm -> 0 : quiet + 1);
    if
    :: (own_warm -> quiet < QUIET_VOTES : !useful[call])
    :: else ->
        own_warm = useful[call];
        own_host_only_until = call + 1;
        quiet = 0;
        if
#ifdef WITHOUT_GENERATION
        :: true ->
#else
        :: generation == own_generation ->
#endif
            host_only_until = call + 1;
            warm = own_warm;
            generation = own_generation + 1
        :: else
        fi;
        own_generation++
    fi
}

/* A call to `direct` stays open at least until every rank has routed it. */
inline count_open() {
    for (i : 0 .. call - 1) {
        open = open + (route[i] == DIRECT && routed[i] < RANKS)
    }
}

/* gpmpi_vote_mode_decide, up to the compare-and-swap on the current run. The runs alternate between
 * the library and `direct` here, since the model has no reasons. */
inline extend_or_close() {
    count_open();
    decided++;
    drained_run = (open == 0 -> own_run : drained_run);
    i = own_run % DECISIONS;
    direct = device && (entry_direct[i] || HAS_ROOM);
    if
    :: entry_call[i] >= decided || entry_closed[i]
    :: else ->
        if
        :: direct == entry_direct[i] -> entry_call[i] = decided
        :: else -> entry_closed[i] = true
        fi
    fi;
#ifdef WITHOUT_CALL_NUMBER
    moves = entry_closed[i];
#else
    moves = entry_call[i] < decided;
#endif
    direct = (entry_direct[i] != moves);
    i = 0;
    open = 0
}

/* The rest of it: any rank that finds the run closed may write the next one's entry. */
inline follow() {
    own_run = own_run + moves;
    i = own_run % DECISIONS;
    if
    :: moves && entry_call[i] < decided ->
        entry_call[i] = decided;
        entry_direct[i] = direct;
        entry_closed[i] = false
    :: else
    fi;
    if
    :: direct -> take(DIRECT)
    :: else -> take(LIBRARY)
    fi;
    i = 0;
    direct = false;
    moves = false
}

inline end_call() {
    ended[call]++;
    if
    :: ended[call] == RANKS -> form[call] = 0; route[call] = 0; useful[call] = false
    :: else
    fi;
    device = false;
    call++
}

active [RANKS] proctype rank()
{
    byte call, own_host_only_until, own_generation, quiet, decided, own_run, drained_run, i, open;
    bool own_warm, device, direct, moves;
    do
    :: call == CALLS -> break
    :: atomic {
           call < CALLS ->
           if
#ifndef ONLY_NONBLOCKING
           :: form[call] == 0 -> form[call] = SMALL
           :: form[call] == 0 -> form[call] = LARGE
           :: form[call] == 0 -> form[call] = SKIPPED
#endif
           :: form[call] == 0 -> form[call] = NONBLOCKING
           :: else
           fi;
           if :: device = true :: device = false fi;
           pass()
       }
       if
       :: d_step { form[call] == NONBLOCKING && own_warm -> extend_or_close() }
          d_step { follow(); end_call() }
       :: d_step {
              form[call] == SKIPPED || (form[call] != LARGE && !own_warm) ->
              take(LIBRARY);
              end_call()
          }
       :: d_step {
              form[call] == LARGE || (form[call] == SMALL && own_warm) ->
              take(VOTE);
              useful[call] = useful[call] || device;
              device = false
          }
          d_step { routed[call] == RANKS -> settle(); end_call() }
       fi
    od
}
