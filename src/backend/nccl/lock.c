#include <stdatomic.h>

#include "backend/nccl/nccl.h"

static atomic_flag taken = ATOMIC_FLAG_INIT;

bool gpmpi_nccl_try_lock(void)
{
    return !atomic_flag_test_and_set_explicit(&taken, memory_order_acquire);
}

void gpmpi_nccl_unlock(void)
{
    atomic_flag_clear_explicit(&taken, memory_order_release);
}
