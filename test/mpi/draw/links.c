/* How many bytes a `direct` call may move between GPUs. Each byte must cross a link once: from the
 * GPU that has it to a GPU that needs it. The stand-in driver counts them. */
#include "draw.h"

#include <dlfcn.h>

/* Up to this size times its ranks, a call has one launcher, through whose GPU all bytes pass. */
#define ONE_LAUNCHER_BYTES (256 * KIB)

static bool checked[COLLS];

typedef struct rank_traffic {
    uint64_t moved;    /* by this rank's kernels and copies */
    uint64_t received; /* the bytes of its receive buffer that come from other GPUs */
    uint64_t input, larger_buffer;
} rank_traffic;

static uint64_t count(const char *name)
{
    long (*counter)(void) = (long (*)(void))dlsym(RTLD_DEFAULT, name);
    if (!counter)
        test_abort("--count-links needs the stand-in driver");
    return (uint64_t)counter();
}

uint64_t links_bytes_moved(void)
{
    return count("emu_link_bytes_read") + count("emu_link_bytes_written");
}

/* A block that goes to all ranks is needed once on each GPU. */
static uint64_t received_from_other_gpus(const draw *d, const test_gpu *gpus)
{
    const test_gpu *own = &gpus[d->on->rank];
    const bool to_all = d->id == BCAST || d->id == ALLGATHER || d->id == ALLGATHERV;
    uint64_t bytes = 0;
    for (const test_gpu *earlier = gpus; to_all && earlier < own; earlier++)
        if (test_same_gpu(earlier, own))
            return 0;
    for (int i = 0; i < d->recv.block_count; i++) {
        const int from = plan_origin(d, i).rank;
        if (from != MPI_PROC_NULL && !test_same_gpu(&gpus[from], own))
            bytes += d->recv.blocks[i].units * d->unit.size;
    }
    return bytes;
}

/* One GPU reduces each element. So the inputs of all other GPUs cross a link, and so do the results
 * for those GPUs. A reduce-scatter's elements are reduced where they are needed. */
static void check_reduction(const draw *d, const rank_traffic *all, uint64_t moved)
{
    const uint64_t ranks = (uint64_t)d->on->size, gpus = (uint64_t)d->on->where.gpus;
    const uint64_t input = all[0].input;
    const uint64_t results = d->coll->send != ONE_BLOCK ? 0 : d->id == REDUCE ? 1 : ranks - 1;
    const uint64_t least = (gpus - 1 - (d->id == EXSCAN && gpus > 1)) * input;
    const uint64_t most = gpus > 1 ? (ranks - 1 + results) * input : 0;
    CHECK(least <= moved && moved <= most, "%zu bytes crossed links, not from %zu to %zu",
          (size_t)moved, (size_t)least, (size_t)most);
}

void links_check(const draw *d, uint64_t moved_before)
{
    const test_gpu own = test_own_gpu();
    test_gpu gpus[MAX_RANKS];
    rank_traffic all[MAX_RANKS], sum = {0};
    bool large = false;
    if (d->id == REDUCE_LOCAL)
        return;
    test_allgather(d->on->comm, &own, gpus, sizeof own);
    const rank_traffic mine = {.moved = links_bytes_moved() - moved_before,
                               .received = received_from_other_gpus(d, gpus),
                               .larger_buffer =
                                   d->send.moved > d->recv.moved ? d->send.moved : d->recv.moved,
                               .input = d->send.significant ? d->send.bytes : d->recv.bytes};
    test_allgather(d->on->comm, &mine, all, sizeof mine);
    for (int rank = 0; rank < d->on->size; rank++) {
        sum.moved += all[rank].moved;
        sum.received += all[rank].received;
        large |= all[rank].larger_buffer * (uint64_t)d->on->size > ONE_LAUNCHER_BYTES;
    }
    if (!large)
        return;
    checked[d->id] |= sum.moved > 0;
    if (d->coll->traits & REDUCES)
        check_reduction(d, all, sum.moved);
    else
        CHECK(sum.moved == sum.received, "%zu bytes crossed links, not %zu", (size_t)sum.moved,
              (size_t)sum.received);
}

void links_check_coverage(void)
{
    for (coll_id id = 0; id < REDUCE_LOCAL && test_rank == 0; id++)
        CHECK(checked[id], "no draw of %s was counted", collectives[id].name);
}
