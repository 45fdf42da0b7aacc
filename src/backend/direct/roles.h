/* What the files of a transfer share. A rank may be both an owner of a bounce buffer and a
 * launcher. */
#ifndef GPMPI_BACKEND_DIRECT_ROLES_H
#define GPMPI_BACKEND_DIRECT_ROLES_H

#include "backend/direct/transfer.h"
#include "util/arith.h"

/* Where there is room, chunks and slices are multiples of this, to keep pieces aligned. */
#define GPMPI_COARSE_GRAIN (16 * GPMPI_GRAIN)

static inline void gpmpi_stage_flag_set(const gpmpi_team *team, gpmpi_stage_flag *progress,
                                        uint64_t step)
{
    atomic_store_explicit(&progress->mark, (uint64_t)team->seq << 32 | step, memory_order_release);
}

static inline void gpmpi_stage_flag_finish(const gpmpi_team *team, gpmpi_stage_flag *progress,
                                           gpmpi_status status, gpmpi_reason refusal)
{
    progress->status = (uint8_t)status;
    progress->refusal = (uint8_t)refusal;
    gpmpi_stage_flag_set(team, progress, GPMPI_STEP_LAST);
}

/* 0 until the rank has said anything in this turn. */
static inline uint32_t gpmpi_stage_flag_step(const gpmpi_team *team,
                                             const gpmpi_stage_flag *progress)
{
    const uint64_t mark = atomic_load_explicit(&progress->mark, memory_order_acquire);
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

/* In the simplest transfer the kernel itself may tell all ranks, which saves them two cache
 * misses. */
static inline bool gpmpi_transfer_shares_flag(const gpmpi_transfer *transfer)
{
    return transfer->launchers == 1 && !transfer->any_bounce && !transfer->mode.executor &&
           transfer->team->size > 1;
}

/* Whether a side goes through a bounce buffer. All ranks work it out alike, from the votes. */
bool gpmpi_transfer_bounced(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir);

/* Where a rank's receive side begins in its bounce buffer, in chunks. */
uint64_t gpmpi_transfer_receive_offset(const gpmpi_transfer *transfer, uint32_t rank);

/* GPMPI_PENDING until each launcher, or each owner of a bounce buffer, has reached `step`. Then
 * GPMPI_OK; or, as soon as one has refused or failed, GPMPI_ERR_PEER, with `refusal` or `status`
 * set. */
gpmpi_status gpmpi_transfer_await(gpmpi_transfer *transfer, bool launchers, uint64_t step);

/* Holds the entry of an allocation until the end of the turn, and gives the place of `address`. */
gpmpi_export_result gpmpi_transfer_export(gpmpi_transfer *transfer, const gpmpi_memory *memory,
                                          bool eager, uint64_t address, gpmpi_ipc_ref *ref);

/* The same for memory of gpmpi's own. */
bool gpmpi_transfer_export_own(gpmpi_transfer *transfer, uint64_t address, gpmpi_ipc_ref *ref);

void gpmpi_bounce_begin(gpmpi_transfer *transfer);
void gpmpi_bounce_step(gpmpi_transfer *transfer);
void gpmpi_bounce_release(gpmpi_transfer *transfer);

/* Maps everything; returns why that could not be done, or GPMPI_WHY_NONE. */
gpmpi_reason gpmpi_launcher_map(gpmpi_transfer *transfer);
void gpmpi_launcher_unmap(gpmpi_transfer *transfer);
void gpmpi_launcher_step(gpmpi_transfer *transfer);

/* Adds this launcher's slice of the round that begins at `from`. */
void gpmpi_plan_round(const gpmpi_transfer *transfer, uint64_t from, gpmpi_launch *launch);

#endif
