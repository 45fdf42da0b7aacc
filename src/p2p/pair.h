/* When a rank may begin to send placeholders to another rank of its host.
 *
 * The receiver must be able to tell them from messages that really are empty. From its first
 * placeholder on, the sender therefore gives every empty message a record too. Until then both
 * ranks only count the empty messages, and the sender changes over when the two counts agree: none
 * without a record is then on its way. */
#ifndef GPMPI_P2P_PAIR_H
#define GPMPI_P2P_PAIR_H

#include "p2p/engine.h"
#include "util/hash.h"

gpmpi_status gpmpi_pair_start(void);
void gpmpi_pair_finish(void);

/* Why a message with this tag cannot go to `receiver` as a placeholder, or GPMPI_WHY_NONE. That
 * answer holds for good. Ranks here are ranks of the host. */
gpmpi_reason gpmpi_pair_obstacle(const gpmpi_comm *comm, uint32_t receiver, int tag);

/* Before an empty message is sent. If it needs no record, this counts it and returns true. */
bool gpmpi_pair_count_sent(uint32_t receiver);

/* Takes that back, if the MPI library has refused the message. */
void gpmpi_pair_uncount_sent(uint32_t receiver);

/* After an empty message without a record has been received. */
void gpmpi_pair_count_received(uint32_t sender);

/* Where a mailbox counts its untracked receives with this tag, which may be MPI_ANY_TAG. */
static inline _Atomic uint32_t *gpmpi_pair_untracked(gpmpi_mailbox *mailbox, const gpmpi_comm *comm,
                                                     int tag)
{
    return &mailbox->untracked[gpmpi_hash(comm->id, (uint32_t)tag) % GPMPI_UNTRACKED_SLOTS];
}

/* Whether an untracked receive of the mailbox's rank could match a message with this tag. */
static inline bool gpmpi_pair_has_untracked(gpmpi_mailbox *mailbox, const gpmpi_comm *comm, int tag)
{
    return atomic_load(gpmpi_pair_untracked(mailbox, comm, tag)) > 0 ||
           atomic_load(gpmpi_pair_untracked(mailbox, comm, MPI_ANY_TAG)) > 0;
}

#endif
