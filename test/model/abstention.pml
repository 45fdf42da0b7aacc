/* A vote from which a rank may abstain (src/shm/team.c and src/coll/agree.c).
 *
 * All ranks make the same calls. In a ROOTED call each rank chooses freely between voting and
 * abstaining, and one that abstains waits for nobody. The model asserts that all ranks treat a call
 * alike, and that the votes which a rank merges are all for its own call. */

#ifndef RANKS
#define RANKS 3
#endif
#ifndef CALLS
#define CALLS 3
#endif

mtype = { ROOTED, ALL_VOTE, SKIPPED, VOTED };

/* Shared memory. A slot's sequence number and count of skipped votes are one word. */
byte slot_seq[2 * RANKS], slot_skipped[2 * RANKS], slot_call[2 * RANKS];
byte shown_skipped[RANKS];

mtype form[CALLS], outcome[CALLS];

#define SLOT(rank) (2 * (rank) + seq % 2)
#ifdef WITHOUT_SKIPPED_IN_STAMP
#define HAS_VOTED(rank) (slot_seq[SLOT(rank)] == seq)
#else
#define HAS_VOTED(rank) (slot_seq[SLOT(rank)] == seq && slot_skipped[SLOT(rank)] == skipped)
#endif

#define ANY(test) (test(0) || test(1) || test(RANKS - 1))
#define HAS_SKIPPED_MORE(rank) (shown_skipped[rank] > skipped)

inline take(chosen) {
    assert(outcome[call] == 0 || outcome[call] == chosen);
    outcome[call] = chosen
}

/* gpmpi_team_abstain. */
inline skip_vote() {
    take(SKIPPED);
    skipped++;
    shown_skipped[_pid] = skipped
}

active [RANKS] proctype rank()
{
    byte call, seq, skipped, seen;
    do
    :: call == CALLS -> break
    :: call < CALLS ->
        atomic {
            if
            :: form[call] == 0 -> form[call] = ROOTED
            :: form[call] == 0 -> form[call] = ALL_VOTE
            :: else
            fi
        }
        if
        :: d_step { form[call] == ROOTED -> skip_vote() }
        :: d_step { seq++; seen = 0; slot_call[SLOT(_pid)] = call }
           d_step { slot_seq[SLOT(_pid)] = seq; slot_skipped[SLOT(_pid)] = skipped }
           do
           :: d_step { seen < RANKS && HAS_VOTED(seen) -> seen++ }
           :: seen == RANKS ->
               d_step {
                   for (seen : 0 .. RANKS - 1) { assert(slot_call[SLOT(seen)] == call) }
                   take(VOTED)
               }
               break
           /* gpmpi_team_retract. The other rank may have skipped a later vote. */
           :: seen < RANKS && form[call] == ROOTED && ANY(HAS_SKIPPED_MORE) ->
#ifndef WITHOUT_SECOND_LOOK
               do
               :: d_step { seen < RANKS && HAS_VOTED(seen) -> seen++ }
               :: seen == RANKS || !HAS_VOTED(seen) -> break
               od;
#endif
               if
               :: seen < RANKS ->
                   d_step { slot_seq[SLOT(_pid)] = 0; seq-- }
                   d_step { skip_vote() }
                   break
               :: else
               fi
           od
        fi;
        atomic { seen = 0; call++ }
    od
}
