/* The gate and its ring of decisions (src/core/gate.c), as src/core/dispatch.c uses them.
 *
 * Ranks make the same calls, each with host or device memory as it pleases, and wait for each other
 * only in a vote. All must find each call cold, or vote on it, or send it to `direct`, alike.
 * A compare-and-swap loop is one step. The constants are the least that still show each effect. */

#ifndef RANKS
#define RANKS 2
#endif
#ifndef CALLS
#define CALLS 5
#endif
#define EPOCH 2
#define QUIET_VOTES 1
#define DECISIONS 3

#ifdef WITHOUT_RING_LIMIT
#define ROOM DECISIONS
#else
#define ROOM DECISIONS - 1
#endif

mtype = { SMALL, LARGE, NONBLOCKING, LIBRARY, VOTE, DIRECT };

/* Shared memory. */
byte horizon, generation;
bool warm;
byte entry_call[DECISIONS];
bool entry_direct[DECISIONS];

/* The program, drawn by the first rank to reach each call, and what became of it. A call's record
 * is wiped once all ranks are through, so that the past does not multiply the states. */
mtype form[CALLS], route[CALLS];
bool useful[CALLS];
byte routed[CALLS], ended[CALLS];

/* gpmpi_gate_skip and gpmpi_gate_pass. */
inline pass() {
    if
    :: own_warm || (!device && call < own_horizon)
    :: else ->
        if
        :: device -> warm = true
#ifdef WITHOUT_FROZEN_HORIZON
        :: !device && call >= horizon -> horizon = call + EPOCH
#else
        :: !device && !warm && call >= horizon -> horizon = call + EPOCH
#endif
        :: else
        fi;
        own_horizon = horizon;
        own_warm = call >= horizon
    fi
}

inline take(chosen) {
    assert(route[call] == 0 || route[call] == chosen);
    route[call] = chosen;
    routed[call]++
}

/* gpmpi_gate_settle. */
inline settle() {
    quiet = (useful[call] || !own_warm -> 0 : quiet + 1);
    if
    :: (own_warm -> quiet < QUIET_VOTES : !useful[call])
    :: else ->
        own_warm = useful[call];
        own_horizon = call + 1;
        quiet = 0;
        if
#ifdef WITHOUT_GENERATION
        :: true ->
#else
        :: generation == own_generation ->
#endif
            horizon = call + 1;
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

/* propose and gpmpi_gate_decide. */
inline decide() {
    count_open();
    i = decided % DECISIONS;
    if
    :: entry_call[i] < call + 1 ->
        entry_call[i] = call + 1;
        entry_direct[i] = device && open < ROOM
    :: else
    fi;
    if
#ifdef WITHOUT_CALL_NUMBER
    :: entry_direct[i] -> take(DIRECT); decided++
#else
    :: entry_direct[i] && entry_call[i] == call + 1 -> take(DIRECT); decided++
#endif
    :: else -> take(LIBRARY)
    fi;
    i = 0;
    open = 0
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
    byte call, own_horizon, own_generation, quiet, decided, i, open;
    bool own_warm, device;
    do
    :: call == CALLS -> break
    :: atomic {
           call < CALLS ->
           if
           :: form[call] == 0 -> form[call] = SMALL
           :: form[call] == 0 -> form[call] = LARGE
           :: form[call] == 0 -> form[call] = NONBLOCKING
           :: else
           fi;
           if :: device = true :: device = false fi;
           pass()
       }
       if
       :: d_step { form[call] == NONBLOCKING && own_warm -> decide(); end_call() }
       :: d_step { form[call] != LARGE && !own_warm -> take(LIBRARY); end_call() }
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
