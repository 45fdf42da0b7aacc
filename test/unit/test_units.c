#include <string.h>

#include "util/units.h"
#include "util_support.h"

typedef struct reading {
    const char *text;
    uint64_t value;
} reading;

static const reading sizes[] = {{"0", 0},
                                {"4096", 4096},
                                {"010", 10},
                                {"12 B", 12},
                                {"12 bytes", 12},
                                {"64K", 65536},
                                {"64k", 65536},
                                {"64KB", 65536},
                                {"64 KiB", 65536},
                                {"64Ki", 65536},
                                {"64\xc2\xa0kb", 65536},
                                {"1.5M", 1572864},
                                {".5k", 512},
                                {"0.1K", 103},
                                {"2G", 2147483648U},
                                {"1T", 1099511627776U},
                                {"INF", UINT64_MAX},
                                {"18446744073709551615", UINT64_MAX}};

static const char *const bad_sizes[] = {
    "",     "K",   ".",   "-1",  "1.024", "1,024",     "1,5M",       "1e6",
    "0x10", "6 4", "64Q", "1KK", "1 K B", "16777216T", "1.0000001K", "18446744073709551616"};

static const reading times[] = {{"0", 0},
                                {"30", 30000000000},
                                {"0.5", 500000000},
                                {"2 S", 2000000000},
                                {"250ms", 250000000},
                                {"1.5 min", 90000000000},
                                {"1h", 3600000000000}};

static const char *const bad_times[] = {"",    "s",   "-1",     "1,5",
                                        "nan", "1e3", "5 days", "99999999999"};

START_TEST(reads_sizes)
{
    uint64_t bytes = 1;
    ck_assert(gpmpi_units_read_size(gpmpi_text_of(sizes[_i].text), &bytes));
    ck_assert_uint_eq(bytes, sizes[_i].value);

    const gpmpi_figure printed = gpmpi_units_size(bytes);
    ck_assert(gpmpi_units_read_size(gpmpi_text_of(printed.text), &bytes));
    ck_assert_uint_eq(bytes, sizes[_i].value);
}
END_TEST

START_TEST(refuses_bad_sizes_and_times)
{
    uint64_t value = 7;
    for (int i = 0; i < COUNT(bad_sizes); i++)
        ck_assert_msg(!gpmpi_units_read_size(gpmpi_text_of(bad_sizes[i]), &value), "%s",
                      bad_sizes[i]);
    for (int i = 0; i < COUNT(bad_times); i++)
        ck_assert_msg(!gpmpi_units_read_time(gpmpi_text_of(bad_times[i]), &value), "%s",
                      bad_times[i]);
    ck_assert_uint_eq(value, 7);
}
END_TEST

START_TEST(reads_times)
{
    uint64_t ns = 1;
    ck_assert(gpmpi_units_read_time(gpmpi_text_of(times[_i].text), &ns));
    ck_assert_uint_eq(ns, times[_i].value);
}
END_TEST

START_TEST(prints_for_people)
{
    const struct {
        gpmpi_figure got;
        const char *wanted;
    } figures[] = {{gpmpi_units_size(1000), "1000"},
                   {gpmpi_units_size(1536 << 10), "1536K"},
                   {gpmpi_units_volume(1023), "1023 B"},
                   {gpmpi_units_volume(1536 << 10), "1.5 MiB"},
                   {gpmpi_units_volume(UINT64_MAX), "16384.0 PiB"},
                   {gpmpi_units_time(999), "999 ns"},
                   {gpmpi_units_time(12450), "12.5 us"},
                   {gpmpi_units_time(7200000000000), "7200.0 s"}};
    for (int i = 0; i < COUNT(figures); i++)
        ck_assert_str_eq(figures[i].got.text, figures[i].wanted);
}
END_TEST

START_TEST(quotes_any_bytes_on_one_line)
{
    char many[1000];
    memset(many, '\n', sizeof many);
    const gpmpi_quoted brief = gpmpi_text_quote(gpmpi_text_of("a\tb\x1b"));
    const gpmpi_quoted cut = gpmpi_text_quote((gpmpi_text){many, sizeof many});
    ck_assert_str_eq(brief.text, "\"a\\x09b\\x1b\"");
    ck_assert(gpmpi_text_ends_with(gpmpi_text_of(cut.text), "\\x0a...\""));
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("units");
    tcase_add_loop_test(tests, reads_sizes, 0, COUNT(sizes));
    tcase_add_loop_test(tests, reads_times, 0, COUNT(times));
    tcase_add_test(tests, refuses_bad_sizes_and_times);
    tcase_add_test(tests, prints_for_people);
    tcase_add_test(tests, quotes_any_bytes_on_one_line);
    return run_case("units", tests);
}
