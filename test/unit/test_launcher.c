/* Who launches, on a lane whose ballots are written by hand. */
#include "backend/direct/transfer.h"
#include "util_support.h"

enum {
    RANKS = 4,
    NOBODY = -1,
    SOON = 60, /* microseconds, on either side of the limit */
    LATE = 80
};

typedef struct turn {
    uint32_t steady; /* calls before it, with all ranks on time and rank 0 launching */
    uint32_t arrival[RANKS];
    int tenant, without_gpu;
    bool mps;
    uint32_t launcher;
} turn;

static const turn turns[] = {
    {1, {0, SOON, SOON, SOON}, 0, NOBODY, false, 0},
    {1, {0, 2 * LATE, 3 * LATE, LATE}, 0, NOBODY, false, 2},
    {1, {0, 2 * LATE, 3 * LATE, LATE}, 0, NOBODY, true, 0},
    {1, {0, 2 * LATE, 3 * LATE, LATE}, 0, 2, false, 1},
    {1, {0, 0, 1, 0}, NOBODY, 0, false, 2},
    /* One late rank takes over, unless the calls have long come without a pause. */
    {1, {0, 0, 0, LATE}, 0, NOBODY, false, 3},
    {40, {0, 0, 0, LATE}, 0, NOBODY, false, 0},
    {40, {0, 0, 2 * LATE, LATE}, 0, NOBODY, false, 2},
    /* Another rank has launched since, for another lane. */
    {1, {0, 0, 0, 0}, 3, NOBODY, false, 3},
    {1, {0, 0, 0, 0}, 3, NOBODY, true, 0},
    {1, {LATE, 0, 0, 0}, 3, NOBODY, false, 0},
};

static uint32_t launcher_of(gpmpi_transfer *transfer, const turn *given)
{
    const gpmpi_operands operands = {.form = GPMPI_BLOCKING, .row = &gpmpi_rows[GPMPI_ALLREDUCE]};
    for (int rank = 0; rank < RANKS; rank++)
        gpmpi_lane_post(transfer->lane, (uint32_t)rank)->ballot =
            (gpmpi_ballot){.arrived_ns = UINT64_C(1000) * given->arrival[rank],
                           .traits = (rank == given->without_gpu ? 0 : GPMPI_HAS_DEVICE) |
                                     (given->mps ? GPMPI_HAS_MPS : 0),
                           .tenant = rank == given->tenant};
    transfer->operands = &operands;
    transfer->launchers = 0;
    gpmpi_transfer_begin(transfer, &(gpmpi_tally){0}, (gpmpi_mode){0});
    transfer->operands = NULL;
    ck_assert_uint_eq(transfer->launchers, 1);
    return transfer->launcher[0];
}

START_TEST(picks_the_rank_whose_context_ran_last)
{
    static gpmpi_post posts[2 * RANKS];
    gpmpi_lane lane = {.posts = posts, .size = RANKS, .capacity = RANKS};
    gpmpi_transfer *transfer = gpmpi_transfer_create(&lane);
    for (uint32_t call = 0; call < turns[_i].steady; call++)
        ck_assert_uint_eq(launcher_of(transfer, &(turn){.without_gpu = NOBODY}), 0);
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
