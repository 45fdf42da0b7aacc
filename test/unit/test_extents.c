#include <stdlib.h>
#include <string.h>

#include "util/extents.h"
#include "util_support.h"

START_TEST(takes_the_first_gap_that_fits)
{
    gpmpi_extents region = {.bytes = 100};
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
    gpmpi_extents region = {.bytes = 100};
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
    gpmpi_extents region = {.bytes = 64};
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
    gpmpi_extents region = {.bytes = 100};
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

/* Against a map of the bytes: no two ranges overlap, and every freed byte can be taken again. */
START_TEST(keeps_random_ranges_apart)
{
    enum {
        BYTES = 4096,
        RANGES = 200
    };
    static gpmpi_extents region = {.bytes = BYTES};
    static gpmpi_extent ranges[RANGES], all;
    static bool used[BYTES];
    unsigned seed = 1;
    int wrong = 0, taken = 0;
    for (int step = 0; step < 100000 + RANGES; step++) {
        gpmpi_extent *range = &ranges[step < 100000 ? rand_r(&seed) % RANGES : step % RANGES];
        const uint64_t bytes = 1 + (uint64_t)rand_r(&seed) % 100;
        if (range->bytes > 0) {
            memset(used + range->offset, false, range->bytes);
            gpmpi_extents_give(&region, range);
            range->bytes = 0;
        } else if (step < 100000 && gpmpi_extents_take(&region, bytes, bytes, range)) {
            if (step % 2)
                gpmpi_extents_raise(&region, range);
            wrong += range->bytes != bytes || range->offset + bytes > BYTES ||
                     memchr(used + range->offset, true, bytes);
            memset(used + range->offset, true, bytes);
            taken++;
        }
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_gt(taken, 10000);
    ck_assert_ptr_null(region.taken);
    ck_assert(gpmpi_extents_take(&region, BYTES, BYTES, &all));
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("extents");
    tcase_add_test(tests, takes_the_first_gap_that_fits);
    tcase_add_test(tests, settles_for_the_largest_gap);
    tcase_add_test(tests, is_whole_again_when_all_is_given_back);
    tcase_add_test(tests, raised_ranges_fill_the_region_from_its_end);
    tcase_add_test(tests, keeps_random_ranges_apart);
    return run_case("extents", tests);
}
