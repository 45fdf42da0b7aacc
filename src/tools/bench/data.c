#include "data.h"

#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "world.h"

#define PERIOD ((size_t)1021)

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t pitch(const bench_data_spec *spec, size_t blocks)
{
    return blocks * spec->matrix.width + spec->matrix.gap;
}

size_t bench_data_span(const bench_data_spec *spec, bench_blocks held)
{
    const size_t blocks = bench_pattern_blocks(held);
    return blocks == 0 ? 0 : spec->matrix.rows * pitch(spec, blocks) * spec->type->extent;
}

static bench_value input(const bench_data_spec *spec, int rank, size_t index)
{
    uint64_t bits = (uint64_t)spec->seed << 44 ^ (uint64_t)rank << 12 ^ index;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 32) * UINT64_C(0x9E3779B97F4A7C15);
    const uint32_t random = (uint32_t)(bits >> 32);
    if (spec->op == NULL)
        return (bench_value){random % 128, random / 128 % 128};
    /* There is one position more than there are ranks, because MPI_Reduce_local on the last rank
     * uses the input of the rank after it. */
    const int position = (rank + (int)index) % (bench_world.ranks + 1);
    return bench_ops_operand(spec->op->handle, spec->type->group, random, (uint32_t)position);
}

/* One period of the reduction of the inputs of ranks `first` to `last`. The caller frees it. */
static char *make_period(const bench_data_spec *spec, int first, int last)
{
    char *period = bench_calloc(PERIOD, spec->type->extent);
    for (size_t i = 0; i < PERIOD; i++) {
        bench_value value = input(spec, first, i);
        for (int rank = first + 1; rank <= last; rank++)
            value = bench_ops_apply(spec->op->handle, value, input(spec, rank, i));
        bench_types_store(spec->type, value, period + i * spec->type->extent);
    }
    return period;
}

void bench_data_fill(const bench_data_spec *spec, int rank, char *data, size_t bytes)
{
    char *period = make_period(spec, rank, rank);
    const size_t period_bytes = PERIOD * spec->type->extent;
    for (size_t at = 0; at < bytes; at += period_bytes)
        memcpy(data + at, period, smaller(period_bytes, bytes - at));
    free(period);
}

/* How many of `count` elements equal the period, read from `phase` on, before one differs. */
static size_t matching(const bench_type *type, const char *data, size_t count, const char *period,
                       size_t phase)
{
    for (size_t done = 0; done < count; phase = 0) {
        const size_t run = smaller(PERIOD - phase, count - done);
        const char *got = data + done * type->extent, *want = period + phase * type->extent;
        if (memcmp(got, want, run * type->extent) != 0)
            for (size_t i = 0; i < run; i++)
                if (!bench_types_equal(type, got + i * type->extent, want + i * type->extent))
                    return done + i;
        done += run;
    }
    return count;
}

static bool check_block(const bench_data_spec *spec, const char *data, size_t block, size_t *wrong)
{
    const bench_origin origin = bench_pattern_origin(spec->pattern, block);
    const size_t width = spec->matrix.width;
    /* If there are several rows, the inputs have as many blocks as the output. */
    const size_t row_pitch = pitch(spec, bench_pattern_blocks(spec->pattern->recv));
    char *period = make_period(spec, origin.first, origin.last);
    size_t right = width;
    for (size_t row = 0; row < spec->matrix.rows && right == width; row++) {
        const size_t to = row * row_pitch + block * width;
        const size_t from = row * row_pitch + origin.block * width;
        right = matching(spec->type, data + to * spec->type->extent, width, period, from % PERIOD);
        *wrong = to + right;
    }
    free(period);
    return right == width;
}

static bool check_gaps(const bench_data_spec *spec, const char *data, size_t blocks, size_t *wrong)
{
    const size_t extent = spec->type->extent;
    for (size_t row = 1; row <= spec->matrix.rows; row++) {
        const size_t end = row * pitch(spec, blocks) * extent;
        for (size_t at = end - spec->matrix.gap * extent; at < end; at++) {
            if ((unsigned char)data[at] != BENCH_POISON) {
                *wrong = at / extent;
                return false;
            }
        }
    }
    return true;
}

bool bench_data_check(const bench_data_spec *spec, const char *data, size_t *wrong)
{
    const size_t blocks = bench_pattern_blocks(spec->pattern->recv);
    for (size_t block = 0; block < blocks; block++)
        if (!check_block(spec, data, block, wrong))
            return false;
    return blocks == 0 || check_gaps(spec, data, blocks, wrong);
}
