#include "p2p/history.h"

#include <string.h>

#include "select/thresholds.h"
#include "util/arith.h"
#include "util/clock.h"
#include "util/hash.h"

/* A post's hash picks a set, which keeps the latest posts that were new to it. With only one in a
 * set, two posts of a halo could keep displacing each other, and neither would ever be deferred. */
#define SETS 512
#define SET_SIZE 8

/* What has followed the posts with one buffer, peer and communicator. */
typedef struct history {
    uint32_t key;
    uint16_t followed; /* how many times in a row another post has come at once */
    uint16_t needed;   /* from how many the next is expected to */
    bool was_late;     /* the last time, no post came at once */
} history;

static history histories[SETS][SET_SIZE];

static struct {
    history *history; /* NULL before the first */
    bool is_deferred;
    uint64_t start_ns, end_ns;
} last_post;

/* Interrupts and preemption make gaps too. If each one counted for good, a long run would end up
 * deferring nothing. */
static void note_gap(history *past, bool is_deferred, uint64_t gap_ns)
{
    const bool was_late = past->was_late;
    past->was_late = gap_ns > GPMPI_FOLLOWED_NS;
    if (gap_ns <= GPMPI_FOLLOWED_NS) {
        if (past->followed < GPMPI_FOLLOWED_POSTS_MOST)
            past->followed++;
        else
            past->needed = GPMPI_FOLLOWED_POSTS;
        return;
    }
    if (is_deferred && gap_ns <= GPMPI_INTERRUPT_NS && !was_late)
        return;
    past->followed = 0;
    if (is_deferred && gap_ns > GPMPI_INTERRUPT_NS && past->needed < GPMPI_FOLLOWED_POSTS_MOST)
        past->needed *= 2;
}

/* The tag is left out, since many programs change it at every step. */
static history *history_of(const gpmpi_p2p_call *call)
{
    const gpmpi_p2p_side *side = gpmpi_p2p_side_of(call);
    uint64_t hash = gpmpi_hash((uint64_t)(uintptr_t)call->comm, gpmpi_address(side->buffer));
    hash = gpmpi_hash(hash, (uint64_t)(uint32_t)side->peer << 32 | call->kind);
    history *set = histories[hash % SETS];
    for (history *past = set; past < set + SET_SIZE && past->needed != 0; past++)
        if (past->key == hash >> 32)
            return past;
    memmove(set + 1, set, (SET_SIZE - 1) * sizeof *set);
    *set = (history){.key = (uint32_t)(hash >> 32), .needed = GPMPI_FOLLOWED_POSTS};
    return set;
}

gpmpi_prediction gpmpi_history_begin_post(const gpmpi_p2p_call *call)
{
    last_post.start_ns = gpmpi_now_ns();
    const uint64_t gap_ns = last_post.start_ns - gpmpi_min(last_post.end_ns, last_post.start_ns);
    if (last_post.history)
        note_gap(last_post.history, last_post.is_deferred, gap_ns);
    const history *past = last_post.history = history_of(call);
    return (gpmpi_prediction){gap_ns <= GPMPI_FOLLOWED_NS, past->followed >= past->needed};
}

/* A deferred post takes a known, short time, which spares reading the clock. */
void gpmpi_history_end_post(bool is_deferred)
{
    last_post.is_deferred = is_deferred;
    last_post.end_ns = is_deferred ? last_post.start_ns + GPMPI_DEFERRED_POST_NS : gpmpi_now_ns();
}
