/* A team of one rank, in private memory, over more turns than its counter holds. */
#include "backend/direct/roles.h"
#include "util_support.h"

static gpmpi_control_block control;
static gpmpi_slot slots[2];

static void take_turn(gpmpi_team *team)
{
    gpmpi_vote_result result;
    ck_assert_int_eq(gpmpi_team_begin(team, 0), GPMPI_OK);
    ck_assert_int_eq(gpmpi_team_collect(team, &result), GPMPI_PENDING);
    gpmpi_team_publish(team, &(gpmpi_vote){0});
    ck_assert_int_eq(gpmpi_team_collect(team, &result), GPMPI_OK);
    ck_assert_uint_eq(gpmpi_stage_flag_step(team, &gpmpi_team_slot(team, 0)->launcher), 0);
    ck_assert_uint_eq(gpmpi_stage_flag_step(team, &gpmpi_team_slot(team, 0)->owner), 0);
}

/* Only the turns around each sixteenth of the way are taken. */
START_TEST(old_progress_does_not_count_when_its_turn_comes_round_again)
{
    gpmpi_team team = {.control = &control, .slots = slots, .size = 1, .seq = (uint32_t)_i};
    take_turn(&team);
    gpmpi_stage_flag_finish(&team, &gpmpi_team_slot(&team, 0)->launcher, GPMPI_OK, GPMPI_WHY_NONE);
    gpmpi_stage_flag_finish(&team, &gpmpi_team_slot(&team, 0)->owner, GPMPI_OK, GPMPI_WHY_NONE);
    for (uint32_t part = 1; part <= 16; part++) {
        team.seq = (part << 28) - 8;
        for (int seq = 0; seq < 16; seq++)
            take_turn(&team);
    }
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("team");
    tcase_add_loop_test(tests, old_progress_does_not_count_when_its_turn_comes_round_again, 0, 4);
    return run_case("team", tests);
}
