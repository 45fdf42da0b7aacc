/* The kernels' indexing and reduction code, through the batching, run on the host. */
#include <math.h>
#include <string.h>

#include "cuda/launch.h"
#include "cuda/reduce.h"
#include "util/arith.h"
#include "util_support.h"

static gpmpi_launch launch;

static gpmpi_view at(const void *pointer)
{
    return (gpmpi_view){.address = gpmpi_address(pointer)};
}

static void reduce(gpmpi_kernel kernel, bool prefix, uint64_t bytes, const gpmpi_view *views,
                   uint32_t inputs, uint32_t outputs)
{
    gpmpi_launch_begin(&launch, NULL, NULL);
    gpmpi_launch_reduce(&launch, kernel, prefix, bytes, views, inputs, outputs);
    ck_assert_int_eq(gpmpi_launch_end(&launch, NULL), GPMPI_OK);
}

/* Sizes on both sides of a unit, a tile, and the point where tiles grow. */
START_TEST(copies_exactly_its_bytes_at_any_alignment)
{
    static const uint64_t sizes[] = {1, 15, 16, 17, 4095, 4097, 16384, 524288, 524289, 540673};
    static _Alignas(16) unsigned char in[541000], out[541000];
    const int from = _i % 4 * 5, to = _i / 4 * 5;
    for (size_t i = 0; i < sizeof in; i++)
        in[i] = (unsigned char)(i % 251 + 1);
    for (int s = 0; s < COUNT(sizes); s++) {
        const gpmpi_view input = at(in + from), output = at(out + 16 + to);
        memset(out, 0, sizeof out);
        gpmpi_launch_begin(&launch, NULL, NULL);
        gpmpi_launch_copy(&launch, sizes[s], &input, &output, 1);
        ck_assert_int_eq(gpmpi_launch_end(&launch, NULL), GPMPI_OK);
        ck_assert_int_eq(memcmp(out + 16 + to, in + from, sizes[s]), 0);
        ck_assert_int_eq(out[15 + to] | out[16 + to + sizes[s]], 0);
    }
}
END_TEST

/* At this size and with this many outputs, a thread takes one unit again. */
START_TEST(broadcasts_a_large_input)
{
    enum {
        OUTPUTS = 6,
        BYTES = (32 << 20) + 4112
    };
    static _Alignas(16) unsigned char in[BYTES], out[OUTPUTS][BYTES + 16];
    const gpmpi_view input = at(in);
    gpmpi_view outputs[OUTPUTS];
    for (size_t i = 0; i < BYTES; i++)
        in[i] = (unsigned char)(i % 251 + 1);
    for (int i = 0; i < OUTPUTS; i++)
        outputs[i] = at(out[i]);
    gpmpi_launch_begin(&launch, NULL, NULL);
    gpmpi_launch_copy(&launch, BYTES, &input, outputs, OUTPUTS);
    ck_assert_int_eq(gpmpi_launch_end(&launch, NULL), GPMPI_OK);
    for (int i = 0; i < OUTPUTS; i++)
        ck_assert(memcmp(out[i], in, BYTES) == 0 && out[i][BYTES] == 0);
}
END_TEST

START_TEST(spreads_many_segments_over_batches)
{
    static uint32_t in[1000], out[1000];
    gpmpi_launch_begin(&launch, NULL, NULL);
    for (uint32_t i = 0; i < 1000; i++) {
        const gpmpi_view input = at(&in[i]), output = at(&out[999 - i]);
        in[i] = i + 1;
        gpmpi_launch_copy(&launch, sizeof *in, &input, &output, 1);
    }
    ck_assert_int_eq(gpmpi_launch_end(&launch, NULL), GPMPI_OK);
    for (uint32_t i = 0; i < 1000; i++)
        ck_assert_uint_eq(out[i], 1000 - i);
}
END_TEST

/* Blocks on both sides of a unit, of a tile, and of the size from which a gather reads its inputs
 * once. In each buffer, one element more must stay 0. */
START_TEST(works_on_rows_of_blocks)
{
    enum {
        ROWS = 3,
        MOST = 87381
    };
    static const uint32_t lengths[] = {1, 3, 4, 5, 1024, 1025, 14563, 14564, 87380, MOST};
    static const gpmpi_variant variants[] = {GPMPI_VARIANT_TRANSPOSE, GPMPI_VARIANT_GATHER,
                                             GPMPI_VARIANT_SCATTER};
    static _Alignas(16) uint32_t in[ROWS][ROWS * MOST + 1], out[ROWS][ROWS * MOST + 1];
    _Static_assert(sizeof in[0] % 16 == 0, "every row must be aligned");
    const gpmpi_variant variant = variants[_i];
    const bool reduces = variant == GPMPI_VARIANT_SCATTER;
    uint64_t addresses[2 * ROWS];
    for (uint32_t row = 0; row < ROWS; row++) {
        addresses[row] = at(in[row]).address;
        addresses[ROWS + row] = at(out[row]).address;
        for (uint32_t k = 0; k < ROWS * MOST; k++)
            in[row][k] = 1000000 * (row + 1) + k;
    }
    for (int s = 0; s < COUNT(lengths); s++) {
        const uint32_t n = lengths[s], total = reduces ? n : ROWS * n;
        memset(out, 0, sizeof out);
        gpmpi_launch_begin(&launch, NULL, NULL);
        const bool added =
            gpmpi_launch_rows(&launch, reduces ? GPMPI_KERNEL_sum_u32 : GPMPI_KERNEL_copy, variant,
                              (uint64_t)4 * n, addresses, ROWS);
        ck_assert(added ==
                  (variant != GPMPI_VARIANT_GATHER || n != MOST)); /* large and misaligned */
        ck_assert_int_eq(gpmpi_launch_end(&launch, NULL), GPMPI_OK);
        for (uint32_t row = 0; added && row < ROWS; row++) {
            const uint32_t skipped = variant == GPMPI_VARIANT_GATHER ? 0 : row * n;
            uint32_t wrong = out[row][total];
            for (uint32_t k = 0; k < total; k++)
                wrong += out[row][k] != (reduces ? 6000000 + ROWS * (skipped + k)
                                                 : 1000000 * (k / n + 1) + skipped + k % n);
            ck_assert_uint_eq(wrong, 0);
        }
    }
}
END_TEST

START_TEST(folds_floats_from_the_left)
{
    float values[] = {1e8F, 1, -1e8F, 1, 0};
    const gpmpi_view views[] = {at(values), at(values + 1), at(values + 2), at(values + 3),
                                at(values + 4)};
    reduce(GPMPI_KERNEL_sum_f32, false, sizeof(float), views, 4, 1);
    ck_assert_float_eq(values[4], 1); /* 0 as a tree, 2 exactly */
}
END_TEST

/* More inputs than a thread loads at once, each prefix overwriting the next input. */
START_TEST(scans_in_place)
{
    static _Alignas(16) uint32_t values[20][4];
    gpmpi_view views[38];
    for (uint32_t i = 0; i < 19; i++) {
        values[i][3] = i + 1;
        views[i] = at(values[i]);
        views[19 + i] = at(values[i + 1]);
    }
    reduce(GPMPI_KERNEL_sum_u32, true, sizeof values[0], views, 19, 19);
    for (uint32_t i = 1; i < 20; i++)
        ck_assert_uint_eq(values[i][3], i * (i + 1) / 2);
}
END_TEST

/* From 4 MiB, a thread takes several units. The lengths end on a tile, in one, and in a unit. */
START_TEST(reduces_two_large_inputs)
{
    enum {
        LEAST = 1 << 20,
        MOST = LEAST + 1027
    };
    static const uint32_t lengths[] = {LEAST - 1, LEAST, LEAST + 1024, MOST};
    static _Alignas(16) uint32_t left[MOST + 5], right[MOST + 5], out[MOST + 5];
    const uint32_t shift = _i % 2;
    const bool in_place = _i / 2;
    const gpmpi_view views[] = {at(left), at(right + shift), at(out), at(left)};
    for (int s = 0; s < COUNT(lengths); s++) {
        const uint32_t n = lengths[s];
        for (uint32_t k = 0; k <= n; k++) {
            left[k] = k;
            right[k + shift] = 2 * k + 1;
            out[k] = 0;
        }
        reduce(GPMPI_KERNEL_sum_u32, false, (uint64_t)4 * n, views, 2, 1 + in_place);
        uint32_t wrong = out[n] != 0 || left[n] != n;
        for (uint32_t k = 0; k < n; k++)
            wrong += out[k] != 3 * k + 1 || left[k] != (in_place ? out[k] : k);
        ck_assert_uint_eq(wrong, 0);
    }
}
END_TEST

START_TEST(nan_wins_from_either_side)
{
    double a[] = {NAN, 1}, b[] = {1, NAN}, out[2];
    const gpmpi_view views[] = {at(a), at(b), at(out)};
    reduce(_i ? GPMPI_KERNEL_max_f64 : GPMPI_KERNEL_min_f64, false, sizeof out, views, 2, 1);
    ck_assert(isnan(out[0]) && isnan(out[1]));
}
END_TEST

/* Every half survives the round trip, and midway between two it goes to the even one. */
START_TEST(halves_round_to_nearest_even)
{
    ck_assert_float_eq(gpmpi_widen_f16(0x3c00), 1);
    ck_assert_float_eq(gpmpi_widen_f16(0xfbff), -65504);
    ck_assert_float_eq(gpmpi_widen_f16(1), 0x1p-24F);
    int wrong = 0;
    for (uint16_t bits = 0; bits < 0x7c00; bits++) {
        const float low = gpmpi_widen_f16(bits),
                    high = bits < 0x7bff ? gpmpi_widen_f16(bits + 1) : 65536;
        const float middle = (low + high) / 2;
        wrong += gpmpi_narrow_f16(low) != bits || gpmpi_narrow_f16(-low) != (bits | 0x8000) ||
                 gpmpi_narrow_f16(middle) != bits + bits % 2 ||
                 gpmpi_narrow_f16(gpmpi_float_of(gpmpi_bits_of(middle) - 1)) != bits ||
                 gpmpi_narrow_f16(gpmpi_float_of(gpmpi_bits_of(middle) + 1)) != bits + 1;
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert(isnan(gpmpi_widen_f16(gpmpi_narrow_f16(NAN))));
    ck_assert_uint_eq(gpmpi_narrow_bf16(1 + 0x1p-8F), 0x3f80);
    ck_assert_uint_eq(gpmpi_narrow_bf16(1 + 0x3p-8F), 0x3f82);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("launch");
    tcase_add_loop_test(tests, copies_exactly_its_bytes_at_any_alignment, 0, 16);
    tcase_add_test(tests, broadcasts_a_large_input);
    tcase_add_test(tests, spreads_many_segments_over_batches);
    tcase_add_loop_test(tests, works_on_rows_of_blocks, 0, 3);
    tcase_add_test(tests, folds_floats_from_the_left);
    tcase_add_test(tests, scans_in_place);
    tcase_add_loop_test(tests, reduces_two_large_inputs, 0, 4);
    tcase_add_loop_test(tests, nan_wins_from_either_side, 0, 2);
    tcase_add_test(tests, halves_round_to_nearest_even);
    return run_case("launch", tests);
}
