/* A shared-memory team: its votes, the rounds of a transfer, and a rank that times out and leaves
 * (src/shm/team.c, src/backend/direct).
 *
 * Each call has a sequence number. Every rank writes its vote and that number to its slot, and then
 * reads all slots. The ranks then either use another backend, as for `staged`, or one of them
 * launches while rank OWNER passes its data through a bounce buffer. The launcher may refuse, the
 * owner may fail, and rank QUITTER may time out in any wait.
 *
 * The model asserts that no rank reads a slot or the bounce buffer too early or too late, writes a
 * buffer after a rank has left the vote, or waits for ever. Accesses are sequentially consistent
 * here: the model says nothing of weaker memory orders. */

#define RANKS 3
#define CALLS 3
#define ROUNDS 2
#define OWNER 1
#define QUITTER 2
#define LAUNCHER ((1 - seq % 2) * QUITTER) /* rank 0 in odd calls */

#define LEFT 1
#define LEAVING 2
#define GONE (abandoned & LEFT)

#define READY 1
#define STEP(round) (round + 2)
#define LAST 9

#ifdef WITHOUT_SECOND_SLOT
#define SLOT(rank) (2 * rank)
#else
#define SLOT(rank) (2 * rank + seq % 2)
#endif

#define STEP_WORD(step) (10 * seq + step)
#ifdef WITHOUT_SEQ_IN_STEP
#define REACHED(word) (word % 10)
#else
#define REACHED(word) ((word / 10 == seq) * (word % 10))
#endif
#define OWNER_AT REACHED(owner_step[SLOT(OWNER)])
#define LAUNCHER_AT REACHED(launcher_step[SLOT(LAUNCHER)])

#define INPUT(round) (10 * seq + round)
#define OUTPUT(round) (100 + INPUT(round))

mtype = { DONE, REFUSED, FAILED, TRANSFER, ELSEWHERE };

/* Shared memory. */
byte slot_seq[2 * RANKS], slot_vote[2 * RANKS], owner_step[2 * RANKS], launcher_step[2 * RANKS];
mtype outcome[2 * RANKS]; /* the launcher's */
byte bounce, abandoned;

/* What the model knows and the ranks do not. */
mtype plan[2];      /* the route that a call's votes lead to */
byte left_vote;     /* the call in whose vote a rank left */
byte written;       /* the last call that has written buffers */
byte finished;      /* and that has written them all */

inline look_at_slots() {
    do
    :: d_step { seen < RANKS && slot_seq[SLOT(seen)] == seq -> seen++ }
    :: seen == RANKS || slot_seq[SLOT(seen)] != seq -> break
    od
}

inline leave_vote() {
#ifndef WITHOUT_LEAVING_COUNT
    abandoned = abandoned + LEAVING;
#endif
    look_at_slots();
    if
    :: d_step {
           seen < RANKS ->
           abandoned = abandoned | LEFT;
           left_vote = seq;
           assert(written != seq)
       }
    :: seen == RANKS
    fi;
    abandoned = abandoned & LEFT
}

inline collect() {
    do
    :: d_step { seen < RANKS && slot_seq[SLOT(seen)] == seq -> seen++ }
    :: seen == RANKS && abandoned == 0 -> break
    :: GONE -> goto out
    :: me == QUITTER && seen < RANKS && slot_seq[SLOT(seen)] != seq && !GONE -> leave_vote()
    od;
    seen = 0
}

inline await(word, step) {
    if
    :: REACHED(word) >= step
    :: GONE -> goto out
    :: atomic { me == QUITTER && REACHED(word) < step && !GONE -> abandoned = abandoned | LEFT; goto out }
    fi
}

inline stop_launcher(how) {
    outcome[SLOT(me)] = how;
    launcher_step[SLOT(me)] = STEP_WORD(LAST)
}

inline launch() {
    await(owner_step[SLOT(OWNER)], READY);
    assert(slot_vote[SLOT(0)] == seq && slot_vote[SLOT(1)] == seq && slot_vote[SLOT(2)] == seq);
    do
    :: round == 0 -> stop_launcher(REFUSED); break
    :: await(owner_step[SLOT(OWNER)], STEP(round));
       if
       :: OWNER_AT == LAST -> stop_launcher(FAILED); break
       :: else
       fi;
       d_step {
           assert(bounce == INPUT(round) && left_vote != seq);
           bounce = OUTPUT(round);
           written = seq;
           finished = (round == ROUNDS - 1 -> seq : finished)
       }
       if
       :: round == ROUNDS - 1 -> stop_launcher(DONE); break
       :: else -> launcher_step[SLOT(me)] = STEP_WORD(STEP(round)); round++
       fi
    od
}

inline own() {
    owner_step[SLOT(me)] = STEP_WORD(READY);
    do
    :: round == ROUNDS -> break
    :: round < ROUNDS -> owner_step[SLOT(me)] = STEP_WORD(LAST); failed = true; break
    :: round < ROUNDS ->
       bounce = INPUT(round);
       owner_step[SLOT(me)] = STEP_WORD(STEP(round));
       await(launcher_step[SLOT(LAUNCHER)], STEP(round));
       if
       :: LAUNCHER_AT == LAST && outcome[SLOT(LAUNCHER)] != DONE -> break
       :: else -> assert(bounce == OUTPUT(round)); round++
       fi
    od
}

/* After a refusal every rank must go on to another route, or those that do would wait for ever. */
inline conclude() {
    await(launcher_step[SLOT(LAUNCHER)], LAST);
    d_step {
#ifndef WITHOUT_REFUSAL_FIRST
        failed = failed && outcome[SLOT(LAUNCHER)] != REFUSED;
#endif
        assert(outcome[SLOT(LAUNCHER)] != REFUSED || (!failed && written != seq));
        assert(outcome[SLOT(LAUNCHER)] != DONE || (finished >= seq && !failed));
        failed = false;
        round = 0
    }
}

active [RANKS] proctype rank()
{
    byte me = _pid, seq, seen, round;
    bool failed;
    do
    :: seq == CALLS || GONE -> break
    :: seq < CALLS && !GONE ->
       atomic {
           seq++;
           slot_vote[SLOT(me)] = seq;
           if
           :: me == 0 -> plan[seq % 2] = TRANSFER
           :: me == 0 -> plan[seq % 2] = ELSEWHERE
           :: else
           fi
       }
       slot_seq[SLOT(me)] = seq;
       collect();
       if
       :: plan[seq % 2] == TRANSFER ->
          if
          :: me == LAUNCHER -> launch()
          :: me == OWNER -> own()
          :: else
          fi;
          conclude()
       :: else
       fi
    od;
out:
    skip
}
