/* A lane of one rank, in private memory, over more turns than its counter holds. */
#include "backend/direct/roles.h"
#include "util_support.h"

static gpmpi_board board;
static gpmpi_post posts[2];

static void take_turn(gpmpi_lane *lane)
{
    gpmpi_tally tally;
    ck_assert_int_eq(gpmpi_lane_open(lane), GPMPI_OK);
    ck_assert_int_eq(gpmpi_lane_gather(lane, &tally), GPMPI_PENDING);
    gpmpi_lane_cast(lane, &(gpmpi_ballot){0});
    ck_assert_int_eq(gpmpi_lane_gather(lane, &tally), GPMPI_OK);
    ck_assert_uint_eq(gpmpi_progress_step(lane, &gpmpi_lane_post(lane, 0)->launcher), 0);
    ck_assert_uint_eq(gpmpi_progress_step(lane, &gpmpi_lane_post(lane, 0)->owner), 0);
}

/* Only the turns around each sixteenth of the way are taken. */
START_TEST(old_progress_does_not_count_when_its_turn_comes_round_again)
{
    gpmpi_lane lane = {.board = &board, .posts = posts, .size = 1, .turn = (uint32_t)_i};
    take_turn(&lane);
    gpmpi_progress_finish(&lane, &gpmpi_lane_post(&lane, 0)->launcher, GPMPI_OK, GPMPI_WHY_NONE);
    gpmpi_progress_finish(&lane, &gpmpi_lane_post(&lane, 0)->owner, GPMPI_OK, GPMPI_WHY_NONE);
    for (uint32_t part = 1; part <= 16; part++) {
        lane.turn = (part << 28) - 8;
        for (int turn = 0; turn < 16; turn++)
            take_turn(&lane);
    }
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("lane");
    tcase_add_loop_test(tests, old_progress_does_not_count_when_its_turn_comes_round_again, 0, 4);
    return run_case("lane", tests);
}
