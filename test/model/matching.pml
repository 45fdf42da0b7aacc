/* How a receive finds the record of the message that the MPI library has given it (src/p2p).
 *
 * One rank sends host data, empty messages and device data, with either of two tags. Another rank
 * receives and probes, with a tag or with MPI_ANY_TAG, and begins to listen at any time. The
 * library matches in order, and so is the oracle. The model asserts that a receive or probe gets
 * the record of its own placeholder and no other, that no record is left over, and that a receive
 * waits only for earlier receives which the library has matched, and which will therefore complete.
 *
 * The work under the receiver's lock is one step. The tag stands for the whole key of a message:
 * its communicator, source and tag. The library refuses no message, and only one thread of the
 * receiver posts receives. message.pml goes on from the moment that a receive has its record. */

#ifndef MESSAGES
#define MESSAGES 3
#endif
#if MESSAGES < 2 || MESSAGES > 3
#error "MAY_BLOCK looks at the first two receives"
#endif
#define RECEIVES MESSAGES
#define ANY 2
#define NONE 255
#define CANCELLED 254

/* An empty message is PLAIN without a record, and LOGGED with one. */
mtype = { DATA, PLAIN, LOGGED, PLACEHOLDER };
/* The stages of a receive. An UNTRACKED one was posted before the process began to listen. One that
 * is IN_LIBRARY is a blocking receive that was left to the library. POSTED and EMPTY are those of
 * receive.h. */
mtype = { UNTRACKED, IN_LIBRARY, POSTED, EMPTY };

/* Messages, in the order of sending. Those below `arrived` have reached the receiver's library. */
mtype kind[MESSAGES];
byte tag[MESSAGES], sent, arrived;
bool taken[MESSAGES];      /* by a receive, in the library */
bool has_record[MESSAGES]; /* in the inbox or the lists */
bool matched[MESSAGES];    /* the record says GPMPI_PLACEHOLDER_MATCHED */

/* Receives, in the order of posting. `pattern` is the tag that one asks for, and `got` the message
 * that the library has given it. The stage is 0 once a receive knows its message. */
mtype stage[RECEIVES];
byte pattern[RECEIVES], got[RECEIVES] = NONE, posts;

/* The mailbox, and each rank's own state (pair.h). `switched`: the sender has begun to give every
 * empty message a record. */
bool tracking, listening, switched;
byte untracked[3], plain_received, plain_sent;

/* These hold nothing from one step to the next. */
hidden byte i, j, found, earliest, records, receives, record, nesting, top, key, stuck, probed;
hidden byte chain[RECEIVES];

#define FITS(wanted, actual) (wanted == ANY || wanted == actual)
#define LISTED(r) (stage[r] == POSTED || stage[r] == EMPTY)

/* The MPI library. */

inline find_unexpected(wanted) {
    found = NONE;
    for (i : 0 .. MESSAGES - 1) {
        found = (found == NONE && i < arrived && !taken[i] && FITS(wanted, tag[i]) -> i : found)
    }
}

inline post(wanted, as) {
    find_unexpected(wanted);
    stage[posts] = as;
    pattern[posts] = wanted;
    got[posts] = found;
    if
    :: found != NONE -> taken[found] = true
    :: else
    fi;
    posts++
}

inline arrive() {
    for (i : 0 .. RECEIVES - 1) {
        if
        :: !taken[arrived] && stage[i] && got[i] == NONE && FITS(pattern[i], tag[arrived]) ->
            got[i] = arrived;
            taken[arrived] = true
        :: else
        fi
    }
    arrived++
}

/* match.c: the records with `key`, and the receives that could match them. */
inline look_up() {
    records = 0;
    receives = 0;
    record = NONE;
    earliest = NONE;
    for (i : 0 .. MESSAGES - 1) {
        if
        :: has_record[i] && tag[i] == key -> records++; record = (record == NONE -> i : record)
        :: else
        fi
    }
    for (i : 0 .. RECEIVES - 1) {
        if
        :: LISTED(i) && FITS(pattern[i], key) ->
            receives++;
            earliest = (earliest == NONE -> i : earliest)
        :: else
        fi
    }
}

/* Any record of a really empty message will do for another. */
inline check_record(message) {
    assert(kind[message] != DATA);
    assert(kind[message] != PLACEHOLDER || record == message);
    assert(kind[message] != LOGGED || (record != NONE && kind[record] == LOGGED));
    assert(kind[message] != PLAIN || record == NONE)
}

/* gpmpi_receive_claim, after look_up. */
inline claim(message) {
    check_record(message);
    if
    :: record != NONE -> has_record[record] = false; matched[record] = false
    :: else -> plain_received++
    fi
}

inline retire(r) {
    stage[r] = 0;
    pattern[r] = 0;
    got[r] = NONE
}

#ifdef WITHOUT_SETTLING
#define MUST_SETTLE false
#else
#define MUST_SETTLE (records > 1 && earliest != NONE)
#endif

/* resolve and settle_before, with a stack for their recursion. If `slow`, the library has yet to
 * complete any receive of data. It sets `stuck` if the receive must be tested again. */
inline resolve(r) {
    chain[0] = r;
    nesting = 1;
    do
    :: nesting == 0 || stuck -> break
    :: else ->
        top = chain[nesting - 1];
        assert(got[top] != NONE);
        if
        :: got[top] == CANCELLED -> retire(top); nesting--
        :: got[top] != CANCELLED && kind[got[top]] == DATA && slow -> stuck = true
        :: got[top] != CANCELLED && kind[got[top]] == DATA && !slow -> retire(top); nesting--
        :: else ->
            stage[top] = EMPTY;
            key = tag[got[top]];
            look_up();
            if
            :: MUST_SETTLE && earliest != top -> chain[nesting] = earliest; nesting++
            :: else -> claim(got[top]); retire(top); nesting--
            fi
        fi
    od
}

/* probe_once in probe.c, and probe in receive.c. A blocking receive is like a matched probe. */
inline probe(wanted, takes) {
    find_unexpected(wanted);
    probed = found;
    stuck = probed == NONE;
    do
    :: stuck || kind[probed] == DATA -> break
    :: else ->
        key = tag[probed];
        look_up();
        if
        :: MUST_SETTLE -> resolve(earliest)
        :: else ->
            if
            :: takes -> claim(probed)
            :: else -> check_record(probed)
            fi;
            break
        fi
    od;
    if
    :: takes && !stuck -> taken[probed] = true; posts++
    :: else
    fi
}

/* count_certain and gpmpi_match_deduce, for `key`. */
inline deduce() {
    look_up();
#ifdef WITHOUT_COUNTING_RECEIVES
    receives = receives > 0;
#endif
    found = 0;
    j = 0;
    for (i : 0 .. MESSAGES - 1) {
        if
        :: has_record[i] && tag[i] == key ->
            j++;
            found = (j == receives && matched[i] -> receives : found)
        :: else
        fi
    }
    do
    :: found == 0 -> break
    :: else ->
        look_up();
        assert(got[earliest] < MESSAGES && tag[got[earliest]] == key);
        claim(got[earliest]);
        retire(earliest);
        found--
    od
}

/* Wipes the messages that are over, so that the past does not multiply the states. When no receive
 * is open, the only records and uncounted empty messages are those that await one. */
inline tidy() {
    receives = 0;
    for (j : 0 .. RECEIVES - 1) {
        receives = receives + (stage[j] != 0)
    }
    records = 0;
    for (i : 0 .. MESSAGES - 1) {
        found = has_record[i] || !taken[i];
        for (j : 0 .. RECEIVES - 1) {
            found = found || got[j] == i
        }
        if
        :: !found -> kind[i] = 0; tag[i] = 0
        :: else
        fi;
        assert(receives > 0 || kind[i] == DATA || kind[i] == PLAIN || !taken[i] || !has_record[i]);
        records = records + (kind[i] == PLAIN)
    }
    assert(receives > 0 || plain_sent - plain_received == records);
    wanted = 0;
    r = 0;
    slow = false
}

/* The record is delivered first, and the message may take any time to arrive. */
inline send(as) {
    kind[sent] = as;
    tag[sent] = own_tag;
    has_record[sent] = as == LOGGED || as == PLACEHOLDER;
    plain_sent = plain_sent + (as == PLAIN);
    own_tag = 0;
    sent++
}

#ifdef WITHOUT_UNTRACKED_COUNT
#define NO_UNTRACKED true
#else
#define NO_UNTRACKED (untracked[own_tag] == 0 && untracked[ANY] == 0)
#endif
#ifdef WITHOUT_EQUAL_COUNTS
#define MAY_SWITCH true
#else
#define MAY_SWITCH (switched || plain_sent == plain_received)
#endif

/* Device data that meets an obstacle (gpmpi_pair_obstacle) is staged, and is then DATA. Each part
 * of that test stays true once `listening` is, so the test is one step. */
active proctype sender()
{
    byte own_tag;
end:
    do
    :: atomic {
           sent < MESSAGES ->
           if :: own_tag = 0 :: sent > 0 -> own_tag = 1 fi; /* the tags are symmetric */
           if
           :: send(DATA)
           :: !switched -> send(PLAIN)
           :: switched -> send(LOGGED)
           :: listening && NO_UNTRACKED && MAY_SWITCH -> switched = true; send(PLACEHOLDER)
           fi
       }
    :: d_step { arrived < sent -> arrive(); skip }
    od
}

/* Another thread of the receiver starts CUDA: gpmpi_p2p_start_tracking. */
active proctype starter()
{
    tracking = true;
    listening = true
}

inline choose_pattern() {
    if :: wanted = 0 :: wanted = 1 :: wanted = ANY fi
}

inline choose_speed() {
    if :: slow = true :: slow = false fi
}

/* gpmpi_untracked_claim. An untracked receive would not fetch a placeholder's data. */
inline finish_in_library(r) {
    assert(stage[r] != UNTRACKED || got[r] == CANCELLED || kind[got[r]] != PLACEHOLDER);
    if
    :: got[r] != CANCELLED && kind[got[r]] != DATA -> key = tag[got[r]]; look_up(); claim(got[r])
    :: else
    fi;
    if
    :: stage[r] == UNTRACKED -> untracked[pattern[r]]--
    :: else
    fi;
    retire(r)
}

/* may_block_in_library. The last receive cannot have been posted yet. */
#ifdef WITHOUT_EMPTY_LISTS
#define MAY_BLOCK true
#else
#define MAY_BLOCK (!LISTED(0) && !LISTED(1))
#endif

active proctype receiver()
{
    byte wanted, r;
    bool slow;
end:
    do
    /* gpmpi_untracked_begin. The count and the second look are one step, since a count that is
     * taken back can only make the sender stage a message. */
    :: atomic { posts < RECEIVES && !tracking -> choose_pattern() }
       d_step {
           untracked[wanted]++;
           if
#ifndef WITHOUT_SECOND_LOOK
           :: tracking -> untracked[wanted]--; post(wanted, POSTED)
#endif
           :: else -> post(wanted, UNTRACKED)
           fi;
           tidy()
       }

    /* A tracked receive. MPI_Isendrecv makes one even before the process tracks them all. */
    :: atomic { posts < RECEIVES -> choose_pattern(); d_step { post(wanted, POSTED); tidy() } }

    /* A blocking receive of host memory. */
    :: atomic {
           posts < RECEIVES && MAY_BLOCK ->
           choose_pattern();
           d_step { post(wanted, IN_LIBRARY); tidy() }
       }
end_blocked:
       d_step { got[posts - 1] != NONE -> r = posts - 1; finish_in_library(r); tidy() }

    /* MPI_Iprobe, and then a matched probe or a blocking receive. */
    :: atomic {
           tracking && arrived > 0 ->
           choose_pattern();
           choose_speed();
           if
           :: d_step { probe(wanted, false); tidy() }
           :: d_step { posts < RECEIVES -> probe(wanted, true); tidy() }
           fi
       }

    /* The program tests or cancels any of its receives. */
    :: atomic {
           posts > 0 ->
           do :: r + 1 < posts -> r++ :: break od;
           if
           :: LISTED(r) && got[r] != NONE ->
               choose_speed();
               d_step { stuck = false; resolve(r); tidy() }
           :: d_step { stage[r] == UNTRACKED && got[r] != NONE -> finish_in_library(r); tidy() }
           :: d_step { stage[r] && got[r] == NONE -> got[r] = CANCELLED; tidy() }
           :: else -> r = 0
           fi
       }
    od
}

/* The sender hears that a placeholder is matched, and says so in the record. The receiver's
 * progress thread then looks at the records with that key. */
active proctype progress_thread()
{
    byte wanted, r;
    bool slow;
end:
    do
    :: atomic {
           switched && posts > 0 ->
           do :: r + 1 < arrived -> r++ :: break od;
           if
           :: kind[r] == PLACEHOLDER && taken[r] && has_record[r] ->
               d_step { matched[r] = true; key = tag[r]; deduce(); tidy() }
           :: else -> r = 0
           fi
       }
    od
}
