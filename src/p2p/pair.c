#include "p2p/pair.h"

#include <stdlib.h>

/* For each receiver: the empty messages sent without a record, or SWITCHED from the first
 * placeholder on. */
#define SWITCHED UINT64_MAX
static _Atomic uint64_t *sent;

gpmpi_status gpmpi_pair_start(void)
{
    sent = calloc(gpmpi_host.size, sizeof *sent);
    return sent ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

void gpmpi_pair_finish(void)
{
    free(sent);
    sent = NULL;
}

static bool switch_over(const gpmpi_mailbox *mailbox, uint32_t receiver)
{
    if (atomic_load(&sent[receiver]) == SWITCHED)
        return true;
    uint64_t count = atomic_load(&mailbox->plain_empties[gpmpi_host.rank]);
    return atomic_compare_exchange_strong(&sent[receiver], &count, SWITCHED) || count == SWITCHED;
}

gpmpi_reason gpmpi_pair_obstacle(const gpmpi_comm *comm, uint32_t receiver, int tag)
{
    gpmpi_mailbox *mailbox = gpmpi_mailbox_of(receiver);
    if (!atomic_load(&mailbox->listening))
        return GPMPI_WHY_NO_GPU;
    if (gpmpi_pair_has_untracked(mailbox, comm, tag))
        return GPMPI_WHY_COLD;
    return switch_over(mailbox, receiver) ? GPMPI_WHY_NONE : GPMPI_WHY_COLD;
}

bool gpmpi_pair_count_sent(uint32_t receiver)
{
    uint64_t count = atomic_load(&sent[receiver]);
    while (count != SWITCHED)
        if (atomic_compare_exchange_weak(&sent[receiver], &count, count + 1))
            return true;
    return false;
}

/* The counts have differed since it was counted, so the pair cannot have changed over. */
void gpmpi_pair_uncount_sent(uint32_t receiver)
{
    atomic_fetch_sub(&sent[receiver], 1);
}

void gpmpi_pair_count_received(uint32_t sender)
{
    atomic_fetch_add(&gpmpi_messages.mailbox->plain_empties[sender], 1);
}
