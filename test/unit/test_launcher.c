/* Who launches, on a team whose votes are written by hand. */
#include "backend/direct/transfer.h"
#include "select/thresholds.h"
#include "util_support.h"

enum {
    RANKS = 4,
    NOBODY = -1,
    SOON = 60, /* microseconds, on either side of the limit */
    LATE = 80
};

typedef struct seq {
    uint32_t steady; /* calls before it, with all ranks on time and rank 0 launching */
    uint32_t arrival[RANKS];
    int launched_last, without_gpu;
    bool mps;
    uint32_t launcher;
} seq;

static const seq turns[] = {
    {1, {0, SOON, SOON, SOON}, 0, NOBODY, false, 0},
    {1, {0, 2 * LATE, 3 * LATE, LATE}, 0, NOBODY, false, 2},
    {1, {0, 2 * LATE, 3 * LATE, LATE}, 0, NOBODY, true, 0},
    {1, {0, 2 * LATE, 3 * LATE, LATE}, 0, 2, false, 1},
    {1, {0, 0, 1, 0}, NOBODY, 0, false, 2},
    /* One late rank takes over, unless the calls have long come without a pause. */
    {1, {0, 0, 0, LATE}, 0, NOBODY, false, 3},
    {40, {0, 0, 0, LATE}, 0, NOBODY, false, 0},
    {40, {0, 0, 2 * LATE, LATE}, 0, NOBODY, false, 2},
    /* Another rank has launched since, for another team. */
    {1, {0, 0, 0, 0}, 3, NOBODY, false, 3},
    {1, {0, 0, 0, 0}, 3, NOBODY, true, 0},
    {1, {LATE, 0, 0, 0}, 3, NOBODY, false, 0},
};

static uint32_t launcher_of(gpmpi_transfer *transfer, const seq *given)
{
    const gpmpi_operands operands = {.form = GPMPI_BLOCKING,
                                     .coll = &gpmpi_collectives[GPMPI_ALLREDUCE]};
    for (int rank = 0; rank < RANKS; rank++)
        gpmpi_team_slot(transfer->team, (uint32_t)rank)->vote =
            (gpmpi_vote){.arrived_ns = UINT64_C(1000) * given->arrival[rank],
                         .traits = (rank == given->without_gpu ? 0 : GPMPI_HAS_DEVICE) |
                                   (given->mps ? GPMPI_HAS_MPS : 0),
                         .launched_last = rank == given->launched_last};
    transfer->operands = &operands;
    transfer->thresholds = &gpmpi_select_thresholds;
    transfer->launchers = 0;
    gpmpi_transfer_begin(transfer, &(gpmpi_vote_result){0}, (gpmpi_mode){0});
    transfer->operands = NULL;
    ck_assert_uint_eq(transfer->launchers, 1);
    return transfer->launcher[0];
}

START_TEST(picks_the_rank_whose_context_ran_last)
{
    static gpmpi_slot slots[2 * RANKS];
    gpmpi_team team = {.slots = slots, .size = RANKS, .capacity = RANKS};
    gpmpi_transfer *transfer = gpmpi_transfer_create(&team);
    for (uint32_t call = 0; call < turns[_i].steady; call++)
        ck_assert_uint_eq(launcher_of(transfer, &(seq){.without_gpu = NOBODY}), 0);
    ck_assert_uint_eq(launcher_of(transfer, &turns[_i]), turns[_i].launcher);
    gpmpi_transfer_destroy(transfer);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("launcher");
    tcase_add_loop_test(tests, picks_the_rank_whose_context_ran_last, 0, COUNT(turns));
    return run_case("launcher", tests);
}
