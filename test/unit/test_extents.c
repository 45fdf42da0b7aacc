#include "util/extents.h"
#include "util_support.h"

START_TEST(takes_the_first_gap_that_fits)
{
    gpmpi_extents region = {100, NULL};
    gpmpi_extent a, b, c, d;
    ck_assert(gpmpi_extents_take(&region, 10, 10, &a));
    ck_assert(gpmpi_extents_take(&region, 30, 30, &b));
    ck_assert(gpmpi_extents_take(&region, 40, 40, &c));
    ck_assert_uint_eq(b.offset, 10);
    ck_assert_uint_eq(c.offset, 40);
    gpmpi_extents_give(&region, &b);
    ck_assert(gpmpi_extents_take(&region, 20, 20, &d));
    ck_assert_uint_eq(d.offset, 10);
    ck_assert(!gpmpi_extents_take(&region, 21, 21, &b));
}
END_TEST

START_TEST(settles_for_the_largest_gap)
{
    gpmpi_extents region = {100, NULL};
    gpmpi_extent a, b, c;
    ck_assert(gpmpi_extents_take(&region, 10, 10, &a));
    ck_assert(gpmpi_extents_take(&region, 50, 50, &b));
    gpmpi_extents_give(&region, &a);
    ck_assert(gpmpi_extents_take(&region, 5, 1000, &c));
    ck_assert_uint_eq(c.offset, 60);
    ck_assert_uint_eq(c.bytes, 40);
}
END_TEST

START_TEST(is_whole_again_when_all_is_given_back)
{
    gpmpi_extents region = {64, NULL};
    gpmpi_extent parts[8], all;
    for (int i = 0; i < 8; i++)
        ck_assert(gpmpi_extents_take(&region, 8, 8, &parts[i]));
    ck_assert(!gpmpi_extents_take(&region, 0, 8, &all));
    for (int i = 0; i < 8; i++)
        gpmpi_extents_give(&region, &parts[i * 3 % 8]);
    ck_assert(gpmpi_extents_take(&region, 64, 64, &all));
}
END_TEST

START_TEST(raised_ranges_fill_the_region_from_its_end)
{
    gpmpi_extents region = {100, NULL};
    gpmpi_extent a, b, rest;
    ck_assert(gpmpi_extents_take(&region, 10, 10, &a));
    gpmpi_extents_raise(&region, &a);
    ck_assert(gpmpi_extents_take(&region, 30, 30, &b));
    gpmpi_extents_raise(&region, &b);
    ck_assert_uint_eq(a.offset, 90);
    ck_assert_uint_eq(b.offset, 60);
    ck_assert(gpmpi_extents_take(&region, 1, 100, &rest));
    ck_assert_uint_eq(rest.offset, 0);
    ck_assert_uint_eq(rest.bytes, 60);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("extents");
    tcase_add_test(tests, takes_the_first_gap_that_fits);
    tcase_add_test(tests, settles_for_the_largest_gap);
    tcase_add_test(tests, is_whole_again_when_all_is_given_back);
    tcase_add_test(tests, raised_ranges_fill_the_region_from_its_end);
    return run_case("extents", tests);
}
