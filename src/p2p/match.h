/* Finds the record that belongs to an empty message which the MPI library has matched.
 *
 * Messages with the same communicator, source and tag are matched in the order of sending, by
 * receives in the order of posting. This module keeps both orders: for each such key, the records
 * that have no receive yet, and the tracked receives whose message is not known yet. A receive's
 * key may have wildcards. Callers hold the lock. */
#ifndef GPMPI_P2P_MATCH_H
#define GPMPI_P2P_MATCH_H

#include <sys/queue.h>

#include "p2p/engine.h"

typedef struct gpmpi_match_key {
    uint64_t comm_id;
    int32_t source, tag;
} gpmpi_match_key;

/* A tracked receive's place in the lists. Zeroed, it is in none. */
typedef struct gpmpi_posted {
    struct gpmpi_match_entry *entry;
    uint64_t number; /* in the order of posting */
    TAILQ_ENTRY(gpmpi_posted) with_key, in_all;
} gpmpi_posted;

/* Adds a receive, as the last one posted. Returns false if there is no memory. */
bool gpmpi_match_post(gpmpi_posted *posted, gpmpi_match_key key);
void gpmpi_match_remove(gpmpi_posted *posted);

/* The number of receives in the lists. It may be read without the lock. */
extern atomic_uint gpmpi_match_posted;

/* Returns each receive in turn, or NULL if there is none. */
gpmpi_posted *gpmpi_match_next_posted(void);

/* The first receive posted of those that a message with this key could match, or NULL. */
gpmpi_posted *gpmpi_match_earliest(gpmpi_match_key key);

/* Moves the records from the inbox to the lists. Returns false if memory ran out for some: the
 * lists are then incomplete until a later call returns true. */
bool gpmpi_match_collect(void);

/* The number of records in all lists, and under one key. */
uint64_t gpmpi_match_all_records(void);
uint64_t gpmpi_match_records(gpmpi_match_key key);

/* The first record with this key, or NULL. The second function also removes it. */
gpmpi_record *gpmpi_match_first(gpmpi_match_key key);
gpmpi_record *gpmpi_match_take(gpmpi_match_key key);

/* Keeps a record under a key of the caller's own, whose `comm_id` is 0. This needs no memory if
 * gpmpi_match_reserve has returned true since the last such call. */
bool gpmpi_match_reserve(void);
void gpmpi_match_keep(gpmpi_match_key key, gpmpi_record *record);

/* Pairs records with receives without asking the MPI library, where their senders have said that
 * they are matched, and no other receive could have matched them. It removes both, and passes them
 * to `bind`. */
void gpmpi_match_deduce(void (*bind)(gpmpi_posted *posted, gpmpi_record *record));

void gpmpi_match_finish(void);

#endif
