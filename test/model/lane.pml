/* A lane's turns, a transfer's rounds, and leaving (src/core/lane.c, src/backend/direct).
 *
 * In each turn the ranks post and gather. Then they either go elsewhere, as `staged` does, or one
 * launches, and rank OWNER passes its data through a window. The launcher may refuse, the owner may
 * fail, and rank QUITTER may time out in any wait. Nobody may read a post or a window too early or
 * too late, write a buffer after a rank has left the vote, or wait for ever. Accesses are
 * sequentially consistent here: the model says nothing of weaker orders. */

#define RANKS 3
#define TURNS 3
#define ROUNDS 2
#define OWNER 1
#define QUITTER 2
#define LAUNCHER ((1 - turn % 2) * QUITTER) /* rank 0 in odd turns */

#define LEFT 1
#define LEAVING 2
#define GONE (abandoned & LEFT)

#define READY 1
#define STEP(round) (round + 2)
#define LAST 9

#ifdef WITHOUT_SECOND_SLOT
#define SLOT(rank) (2 * rank)
#else
#define SLOT(rank) (2 * rank + turn % 2)
#endif

#define MARK(step) (10 * turn + step)
#ifdef WITHOUT_TURN_IN_MARK
#define REACHED(mark) (mark % 10)
#else
#define REACHED(mark) ((mark / 10 == turn) * (mark % 10))
#endif
#define OWNER_AT REACHED(owner_mark[SLOT(OWNER)])
#define LAUNCHER_AT REACHED(launcher_mark[SLOT(LAUNCHER)])

#define INPUT(round) (10 * turn + round)
#define OUTPUT(round) (100 + INPUT(round))

mtype = { DONE, REFUSED, FAILED, TRANSFER, ELSEWHERE };

/* Shared memory. */
byte posted[2 * RANKS], body[2 * RANKS], owner_mark[2 * RANKS], launcher_mark[2 * RANKS];
mtype verdict[2 * RANKS]; /* the launcher's */
byte window, abandoned;

/* What the model knows and the ranks do not. */
mtype plan[2];      /* the route that a turn's ballots lead to */
byte left_vote;     /* the turn in whose vote a rank left */
byte written;       /* the last turn that has written buffers */
byte finished;      /* and that has written them all */

inline look_at_posts() {
    do
    :: d_step { seen < RANKS && posted[SLOT(seen)] == turn -> seen++ }
    :: seen == RANKS || posted[SLOT(seen)] != turn -> break
    od
}

inline leave_vote() {
#ifndef WITHOUT_LEAVING_COUNT
    abandoned = abandoned + LEAVING;
#endif
    look_at_posts();
    if
    :: d_step {
           seen < RANKS ->
           abandoned = abandoned | LEFT;
           left_vote = turn;
           assert(written != turn)
       }
    :: seen == RANKS
    fi;
    abandoned = abandoned & LEFT
}

inline gather() {
    do
    :: d_step { seen < RANKS && posted[SLOT(seen)] == turn -> seen++ }
    :: seen == RANKS && abandoned == 0 -> break
    :: GONE -> goto out
    :: me == QUITTER && seen < RANKS && posted[SLOT(seen)] != turn && !GONE -> leave_vote()
    od;
    seen = 0
}

inline await(mark, step) {
    if
    :: REACHED(mark) >= step
    :: GONE -> goto out
    :: atomic { me == QUITTER && REACHED(mark) < step && !GONE -> abandoned = abandoned | LEFT; goto out }
    fi
}

inline stop_launcher(how) {
    verdict[SLOT(me)] = how;
    launcher_mark[SLOT(me)] = MARK(LAST)
}

inline launch() {
    await(owner_mark[SLOT(OWNER)], READY);
    assert(body[SLOT(0)] == turn && body[SLOT(1)] == turn && body[SLOT(2)] == turn);
    do
    :: round == 0 -> stop_launcher(REFUSED); break
    :: await(owner_mark[SLOT(OWNER)], STEP(round));
       if
       :: OWNER_AT == LAST -> stop_launcher(FAILED); break
       :: else
       fi;
       d_step {
           assert(window == INPUT(round) && left_vote != turn);
           window = OUTPUT(round);
           written = turn;
           finished = (round == ROUNDS - 1 -> turn : finished)
       }
       if
       :: round == ROUNDS - 1 -> stop_launcher(DONE); break
       :: else -> launcher_mark[SLOT(me)] = MARK(STEP(round)); round++
       fi
    od
}

inline own() {
    owner_mark[SLOT(me)] = MARK(READY);
    do
    :: round == ROUNDS -> break
    :: round < ROUNDS -> owner_mark[SLOT(me)] = MARK(LAST); failed = true; break
    :: round < ROUNDS ->
       window = INPUT(round);
       owner_mark[SLOT(me)] = MARK(STEP(round));
       await(launcher_mark[SLOT(LAUNCHER)], STEP(round));
       if
       :: LAUNCHER_AT == LAST && verdict[SLOT(LAUNCHER)] != DONE -> break
       :: else -> assert(window == OUTPUT(round)); round++
       fi
    od
}

/* After a refusal every rank must go on to another route, or those that do would wait for ever. */
inline conclude() {
    await(launcher_mark[SLOT(LAUNCHER)], LAST);
    d_step {
#ifndef WITHOUT_REFUSAL_FIRST
        failed = failed && verdict[SLOT(LAUNCHER)] != REFUSED;
#endif
        assert(verdict[SLOT(LAUNCHER)] != REFUSED || (!failed && written != turn));
        assert(verdict[SLOT(LAUNCHER)] != DONE || (finished >= turn && !failed));
        failed = false;
        round = 0
    }
}

active [RANKS] proctype rank()
{
    byte me = _pid, turn, seen, round;
    bool failed;
    do
    :: turn == TURNS || GONE -> break
    :: turn < TURNS && !GONE ->
       atomic {
           turn++;
           body[SLOT(me)] = turn;
           if
           :: me == 0 -> plan[turn % 2] = TRANSFER
           :: me == 0 -> plan[turn % 2] = ELSEWHERE
           :: else
           fi
       }
       posted[SLOT(me)] = turn;
       gather();
       if
       :: plan[turn % 2] == TRANSFER ->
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
