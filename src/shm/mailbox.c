/* Finds mailboxes and GPU queues in the arena, and works their lists of records. */
#include "shm/mailbox.h"

#include "shm/ipc.h"

/* What each rank has at gpmpi_arena_mail. Only the first rank's queues are used. */
#define MAILBOX_OFFSET (GPMPI_GPU_QUEUES * sizeof(gpmpi_gpu_queue))

_Static_assert(offsetof(gpmpi_record, wanted) == 64, "the common fields share one cache line");
_Static_assert(GPMPI_EXPORTS <= 1 << 16 && GPMPI_FIRST_EXPORTS == 1 << 12,
               "a location must be able to name any export");
_Static_assert(MAILBOX_OFFSET + sizeof(gpmpi_mailbox) + UINT16_MAX * sizeof(uint64_t) <=
                   GPMPI_MAIL_BYTES,
               "the mailbox must fit, with as many ranks as a record can name");

gpmpi_mailbox *gpmpi_mailbox_of(uint32_t rank)
{
    return (gpmpi_mailbox *)(gpmpi_arena_mail(rank) + MAILBOX_OFFSET);
}

gpmpi_gpu_queue *gpmpi_gpu_queue_at(uint8_t number)
{
    return (gpmpi_gpu_queue *)gpmpi_arena_mail(0) + number;
}

uint8_t gpmpi_gpu_queue_find(uint64_t key)
{
    for (uint8_t number = 0; number < GPMPI_GPU_QUEUES; number++) {
        _Atomic uint64_t *slot = &gpmpi_gpu_queue_at(number)->key;
        uint64_t found = atomic_load_explicit(slot, memory_order_relaxed);
        if ((found == 0 && atomic_compare_exchange_strong(slot, &found, key)) || found == key)
            return number;
    }
    return GPMPI_NO_GPU;
}

/* Nobody removes single records, so it does no harm if the top has been taken and added again
 * between the load and the compare-and-swap. */
void gpmpi_record_stack_push(gpmpi_record_stack *stack, gpmpi_record *newest, gpmpi_record *oldest)
{
    uint64_t top = 0; /* a guess, which spares a load of the cache line before the write */
    do
        oldest->next = top;
    while (!atomic_compare_exchange_weak_explicit(&stack->top, &top, gpmpi_record_offset(newest),
                                                  memory_order_release, memory_order_relaxed));
}

gpmpi_record *gpmpi_record_stack_take(gpmpi_record_stack *stack)
{
    if (gpmpi_record_stack_is_empty(stack))
        return NULL;
    return gpmpi_record_at(atomic_exchange_explicit(&stack->top, 0, memory_order_acquire));
}

gpmpi_record *gpmpi_record_reverse(gpmpi_record *first)
{
    gpmpi_record *reversed = NULL;
    while (first) {
        gpmpi_record *rest = gpmpi_record_at(first->next);
        first->next = gpmpi_record_offset(reversed);
        reversed = first;
        first = rest;
    }
    return reversed;
}
