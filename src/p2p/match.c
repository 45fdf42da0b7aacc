#include "p2p/match.h"

#include <stdlib.h>

#include "util/hash.h"

#define FIRST_BUCKETS 256
#define PATTERNS 4 /* a key itself, and with either or both of its wildcards */

/* Everything under one key. It exists only while it holds something. */
typedef struct gpmpi_match_entry {
    gpmpi_match_key key;
    struct gpmpi_match_entry *next; /* in its bucket, or among the spares */
    gpmpi_record *first, *last;
    uint64_t records, receives;
    TAILQ_HEAD(, gpmpi_posted) posted;
    LIST_ENTRY(gpmpi_match_entry) with_records;
} entry;

static entry *first_buckets[FIRST_BUCKETS], **buckets = first_buckets, *spares;
static uint64_t bucket_count = FIRST_BUCKETS, entries;

static TAILQ_HEAD(, gpmpi_posted) all_posted = TAILQ_HEAD_INITIALIZER(all_posted);
static LIST_HEAD(, gpmpi_match_entry) with_records = LIST_HEAD_INITIALIZER(with_records);
static uint64_t posts, wildcards, all_records;
static gpmpi_record *uncollected; /* taken from the inbox, oldest first */

atomic_uint gpmpi_match_posted;

static entry **bucket_of(gpmpi_match_key key)
{
    const uint64_t hash =
        gpmpi_hash(key.comm_id, (uint64_t)(uint32_t)key.source << 32 | (uint32_t)key.tag);
    return &buckets[hash & (bucket_count - 1)];
}

static entry *find(gpmpi_match_key key)
{
    entry *found = *bucket_of(key);
    while (found && (found->key.comm_id != key.comm_id || found->key.source != key.source ||
                     found->key.tag != key.tag))
        found = found->next;
    return found;
}

static void insert(entry *added)
{
    entry **bucket = bucket_of(added->key);
    added->next = *bucket;
    *bucket = added;
}

/* Without memory the table only gets slower. */
static void grow(void)
{
    entry **old = buckets, **larger = calloc(4 * bucket_count, sizeof(entry *));
    const uint64_t old_count = bucket_count;
    if (!larger)
        return;
    buckets = larger;
    bucket_count *= 4;
    for (uint64_t i = 0; i < old_count; i++) {
        for (entry *moved; (moved = old[i]); insert(moved))
            old[i] = moved->next;
    }
    if (old != first_buckets)
        free(old);
}

bool gpmpi_match_reserve(void)
{
    if (!spares)
        spares = calloc(1, sizeof *spares);
    return spares != NULL;
}

static entry *find_or_add(gpmpi_match_key key)
{
    entry *found = find(key);
    if (found || !gpmpi_match_reserve())
        return found;
    if (++entries > bucket_count)
        grow();
    found = spares;
    spares = found->next;
    found->key = key;
    TAILQ_INIT(&found->posted);
    insert(found);
    return found;
}

static void drop_if_unused(entry *unused)
{
    if (unused->records > 0 || unused->receives > 0)
        return;
    entry **link = bucket_of(unused->key);
    while (*link != unused)
        link = &(*link)->next;
    *link = unused->next;
    unused->next = spares;
    spares = unused;
    entries--;
}

static bool has_wildcard(gpmpi_match_key key)
{
    return key.source == MPI_ANY_SOURCE || key.tag == MPI_ANY_TAG;
}

static void count_posted(int change)
{
    const unsigned count = atomic_load_explicit(&gpmpi_match_posted, memory_order_relaxed);
    atomic_store_explicit(&gpmpi_match_posted, count + (unsigned)change, memory_order_relaxed);
}

bool gpmpi_match_post(gpmpi_posted *posted, gpmpi_match_key key)
{
    posted->entry = find_or_add(key);
    if (!posted->entry)
        return false;
    posted->number = ++posts;
    posted->entry->receives++;
    TAILQ_INSERT_TAIL(&posted->entry->posted, posted, with_key);
    TAILQ_INSERT_TAIL(&all_posted, posted, in_all);
    wildcards += has_wildcard(key);
    count_posted(1);
    return true;
}

void gpmpi_match_remove(gpmpi_posted *posted)
{
    entry *holder = posted->entry;
    if (!holder)
        return;
    posted->entry = NULL;
    holder->receives--;
    TAILQ_REMOVE(&holder->posted, posted, with_key);
    TAILQ_REMOVE(&all_posted, posted, in_all);
    wildcards -= has_wildcard(holder->key);
    count_posted(-1);
    drop_if_unused(holder);
}

gpmpi_posted *gpmpi_match_next_posted(void)
{
    gpmpi_posted *posted = TAILQ_FIRST(&all_posted);
    if (posted) {
        TAILQ_REMOVE(&all_posted, posted, in_all);
        TAILQ_INSERT_TAIL(&all_posted, posted, in_all);
    }
    return posted;
}

/* Returns the earliest receive that a message with `key` could match, and counts all of them. */
static gpmpi_posted *find_receives(gpmpi_match_key key, uint64_t *count)
{
    gpmpi_posted *earliest = NULL;
    *count = 0;
    for (int pattern = 0; pattern < (wildcards > 0 ? PATTERNS : 1); pattern++) {
        const entry *holder =
            find((gpmpi_match_key){key.comm_id, pattern & 1 ? MPI_ANY_SOURCE : key.source,
                                   pattern & 2 ? MPI_ANY_TAG : key.tag});
        gpmpi_posted *first = holder ? TAILQ_FIRST(&holder->posted) : NULL;
        if (first && (!earliest || first->number < earliest->number))
            earliest = first;
        *count += holder ? holder->receives : 0;
    }
    return earliest;
}

gpmpi_posted *gpmpi_match_earliest(gpmpi_match_key key)
{
    uint64_t count = 0;
    return find_receives(key, &count);
}

/* The count ends the list, so that a lone record is not written to: its sender is polling it. */
static void append(entry *holder, gpmpi_record *record)
{
    if (holder->records++ > 0) {
        holder->last->next = gpmpi_record_offset(record);
    } else {
        holder->first = record;
        LIST_INSERT_HEAD(&with_records, holder, with_records);
    }
    holder->last = record;
    all_records++;
}

void gpmpi_match_keep(gpmpi_match_key key, gpmpi_record *record)
{
    append(find_or_add(key), record);
}

static bool collect_taken(void)
{
    while (uncollected) {
        gpmpi_record *record = uncollected;
        entry *holder =
            find_or_add((gpmpi_match_key){record->comm_id, record->source, record->tag});
        if (!holder)
            return false;
        uncollected = gpmpi_record_at(record->next);
        append(holder, record);
    }
    return true;
}

bool gpmpi_match_collect(void)
{
    if (!collect_taken())
        return false;
    uncollected = gpmpi_record_stack_take(&gpmpi_messages.mailbox->inbox);
    if (uncollected && uncollected->next)
        uncollected = gpmpi_record_reverse(uncollected);
    return collect_taken();
}

uint64_t gpmpi_match_all_records(void)
{
    return all_records;
}

uint64_t gpmpi_match_records(gpmpi_match_key key)
{
    const entry *holder = find(key);
    return holder ? holder->records : 0;
}

/* This may drop the entry. */
static gpmpi_record *remove_first(entry *holder)
{
    gpmpi_record *record = holder->first;
    all_records--;
    if (--holder->records > 0)
        holder->first = gpmpi_record_at(record->next);
    else
        LIST_REMOVE(holder, with_records);
    drop_if_unused(holder);
    return record;
}

/* Returns the entry for `key`, if it has a record whose empty message was sent. */
static entry *find_records(gpmpi_match_key key)
{
    for (entry *holder; (holder = find(key)) && holder->records > 0;) {
        if (gpmpi_record_placeholder(holder->first) != GPMPI_PLACEHOLDER_REFUSED)
            return holder;
        gpmpi_record_set_done(remove_first(holder));
    }
    return NULL;
}

gpmpi_record *gpmpi_match_first(gpmpi_match_key key)
{
    const entry *holder = find_records(key);
    return holder ? holder->first : NULL;
}

gpmpi_record *gpmpi_match_take(gpmpi_match_key key)
{
    entry *holder = find_records(key);
    return holder ? remove_first(holder) : NULL;
}

/* Returns how many of the entry's records can be paired with receives: all of the `n` receives that
 * could match them, if record number `n` has been matched. The earlier records then have been too,
 * and each by a different one of those receives. Otherwise some may have matched other messages. */
static uint64_t count_certain(const entry *holder)
{
    uint64_t receives = 0;
    if (holder->key.comm_id == 0 || !find_receives(holder->key, &receives) ||
        receives > holder->records)
        return 0;
    const gpmpi_record *last = holder->first;
    for (uint64_t i = 1; i < receives; i++)
        last = gpmpi_record_at(last->next);
    if (gpmpi_record_placeholder(last) != GPMPI_PLACEHOLDER_MATCHED)
        return 0;
    for (const gpmpi_record *each = holder->first; each != last; each = gpmpi_record_at(each->next))
        if (gpmpi_record_placeholder(each) == GPMPI_PLACEHOLDER_REFUSED)
            return 0;
    return receives;
}

void gpmpi_match_deduce(void (*bind)(gpmpi_posted *posted, gpmpi_record *record))
{
    for (entry *holder = LIST_FIRST(&with_records), *next; holder; holder = next) {
        const gpmpi_match_key key = holder->key;
        next = LIST_NEXT(holder, with_records);
        for (uint64_t left = count_certain(holder); left > 0; left--) {
            gpmpi_posted *posted = gpmpi_match_earliest(key);
            gpmpi_match_remove(posted);
            bind(posted, gpmpi_match_take(key));
        }
    }
}

static void free_chain(entry **chain)
{
    for (entry *freed; (freed = *chain); free(freed))
        *chain = freed->next;
}

void gpmpi_match_finish(void)
{
    while (!TAILQ_EMPTY(&all_posted))
        gpmpi_match_remove(TAILQ_FIRST(&all_posted));
    for (uint64_t i = 0; i < bucket_count; i++)
        free_chain(&buckets[i]);
    free_chain(&spares);
    if (buckets != first_buckets)
        free(buckets);
    buckets = first_buckets;
    bucket_count = FIRST_BUCKETS;
    LIST_INIT(&with_records);
}
