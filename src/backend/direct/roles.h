/* Declarations that the files of a transfer share. See transfer.h for its two roles: a rank may be
 * the owner of a bounce buffer, a launcher, or both. */
#ifndef GPMPI_BACKEND_DIRECT_ROLES_H
#define GPMPI_BACKEND_DIRECT_ROLES_H

#include "backend/direct/transfer.h"
#include "util/arith.h"

/* Where there is room, chunks and slices are multiples of this, to keep pieces aligned. */
#define GPMPI_COARSE_GRAIN (16 * GPMPI_GRAIN)

/* Tells the other ranks that this rank has reached `step`. All its earlier writes are visible to a
 * rank that sees the step. */
static inline void gpmpi_stage_flag_set(const gpmpi_team *team, gpmpi_stage_flag *flag,
                                        uint64_t step)
{
    atomic_store_explicit(&flag->mark, (uint64_t)team->seq << 32 | step, memory_order_release);
}

/* Tells the other ranks that this rank has finished its role, and with which outcome. */
static inline void gpmpi_stage_flag_finish(const gpmpi_team *team, gpmpi_stage_flag *flag,
                                           gpmpi_status status, gpmpi_reason refusal)
{
    flag->status = (uint8_t)status;
    flag->refusal = (uint8_t)refusal;
    gpmpi_stage_flag_set(team, flag, GPMPI_STEP_LAST);
}

/* Returns the step that the flag's rank has reached, or 0 if it has set none in this collective. */
static inline uint32_t gpmpi_stage_flag_step(const gpmpi_team *team, const gpmpi_stage_flag *flag)
{
    const uint64_t mark = atomic_load_explicit(&flag->mark, memory_order_acquire);
    return mark >> 32 == team->seq ? (uint32_t)mark : 0;
}

static inline uint64_t gpmpi_round_step(uint64_t round)
{
    return GPMPI_STEP_READY + 1 + round;
}

static inline bool gpmpi_transfer_last_round(const gpmpi_transfer *transfer, uint64_t round)
{
    return (round + 1) * transfer->chunk >= transfer->block;
}

/* Returns whether all ranks may poll the completion flag that a launcher's kernel writes. That
 * saves them two cache misses, compared with waiting for the launcher to pass the news on. In a
 * call in place, several launchers need GPMPI_STEP_READY to say that they have mapped the buffers.
 */
static inline bool gpmpi_transfer_shares_flag(const gpmpi_transfer *transfer)
{
    return (transfer->launchers == 1 || !transfer->in_place) && !transfer->any_bounce &&
           !transfer->mode.executor && transfer->team->size > 1;
}

/* Returns the index in `launcher` of the launcher on a rank's GPU, or 0 if there is none. */
uint32_t gpmpi_transfer_launcher_of(const gpmpi_transfer *transfer, uint32_t rank);

/* Returns whether a rank's side goes through a bounce buffer. The answer depends only on the votes,
 * so it is the same on all ranks. */
bool gpmpi_transfer_bounced(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir);
bool gpmpi_transfer_has_bounce(const gpmpi_transfer *transfer, uint32_t rank); /* on either side */

/* Returns where a rank's receive side begins in its bounce buffer, in chunks. */
uint64_t gpmpi_transfer_receive_offset(const gpmpi_transfer *transfer, uint32_t rank);

/* Checks whether every launcher has reached `step`, or, if `launchers` is false, every owner of a
 * bounce buffer. Returns GPMPI_PENDING until they have, and then GPMPI_OK. If one has refused or
 * failed, it sets the transfer's `refusal` or `status`, and returns GPMPI_ERR_PEER. */
gpmpi_status gpmpi_transfer_await(gpmpi_transfer *transfer, bool launchers, uint64_t step);

/* Exports an allocation, and holds its entry until gpmpi_transfer_end. On success it sets `ref`, by
 * which other ranks find `address`. See gpmpi_export_hold for `eager`. */
gpmpi_export_result gpmpi_transfer_export(gpmpi_transfer *transfer, const gpmpi_memory *memory,
                                          bool eager, uint64_t address, gpmpi_ipc_ref *ref);

/* Does the same for memory that gpmpi has allocated. Returns whether it succeeded. */
bool gpmpi_transfer_export_own(gpmpi_transfer *transfer, uint64_t address, gpmpi_ipc_ref *ref);

/* Takes this rank's bounce buffer, or sets `owner.waits`. The second function must then be called
 * until it returns true. */
void gpmpi_bounce_begin(gpmpi_transfer *transfer);
bool gpmpi_bounce_await_memory(gpmpi_transfer *transfer);
void gpmpi_bounce_step(gpmpi_transfer *transfer);
void gpmpi_bounce_release(gpmpi_transfer *transfer);

/* Maps every rank's blocks and bounce buffers. Returns why that failed, or GPMPI_WHY_NONE. Without
 * `may_open`, it fails if a block is not mapped yet. */
gpmpi_reason gpmpi_launcher_map(gpmpi_transfer *transfer, bool may_open);
void gpmpi_launcher_unmap(gpmpi_transfer *transfer);
void gpmpi_launcher_step(gpmpi_transfer *transfer);

/* Querying any stream is slow until a query has shown the driver that gpmpi's last kernel has
 * finished (see docs/performance.md). So a launcher that has finished before the others queries its
 * own stream while it has to wait anyway. That speeds up a collective that follows directly. */
void gpmpi_launcher_query_while_waiting(gpmpi_transfer *transfer);

/* Adds to `launch` this launcher's share of the round that begins at byte `from`. */
void gpmpi_plan_round(const gpmpi_transfer *transfer, uint64_t from, gpmpi_launch *launch);

#endif
