#include "pattern.h"

#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "team.h"

#define PERIOD ((size_t)1021)

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t pitch(const bench_pattern *pattern, size_t blocks)
{
    return blocks * pattern->grid.width + pattern->grid.gap;
}

size_t bench_pattern_span(const bench_pattern *pattern, bench_share share)
{
    const size_t blocks = bench_flow_blocks(share);
    return blocks == 0 ? 0 : pattern->grid.rows * pitch(pattern, blocks) * pattern->type->extent;
}

static bench_value input(const bench_pattern *pattern, int rank, size_t index)
{
    uint64_t bits = (uint64_t)pattern->seed << 44 ^ (uint64_t)rank << 12 ^ index;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 32) * UINT64_C(0x9E3779B97F4A7C15);
    const uint32_t random = (uint32_t)(bits >> 32);
    if (pattern->op == NULL)
        return (bench_value){random % 128, random / 128 % 128};
    /* One turn more than ranks: MPI_Reduce_local on the last rank takes the next rank's data. */
    return pattern->op->draw(random, (rank + (int)index) % (bench_team.ranks + 1),
                             pattern->type->group);
}

/* One period of the fold of the inputs of ranks `first` to `last`. The caller frees it. */
static char *make_period(const bench_pattern *pattern, int first, int last)
{
    char *period = bench_calloc(PERIOD, pattern->type->extent);
    for (size_t i = 0; i < PERIOD; i++) {
        bench_value value = input(pattern, first, i);
        for (int rank = first + 1; rank <= last; rank++)
            value = pattern->op->fold(value, input(pattern, rank, i));
        bench_types_store(pattern->type, value, period + i * pattern->type->extent);
    }
    return period;
}

void bench_pattern_fill(const bench_pattern *pattern, int rank, char *data, size_t bytes)
{
    char *period = make_period(pattern, rank, rank);
    const size_t period_bytes = PERIOD * pattern->type->extent;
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

static bool check_block(const bench_pattern *pattern, const char *data, size_t block, size_t *wrong)
{
    const bench_origin origin = bench_flow_origin(pattern->flow, block);
    const size_t width = pattern->grid.width;
    /* Where there are several rows, the inputs have as many blocks as the output. */
    const size_t row_pitch = pitch(pattern, bench_flow_blocks(pattern->flow->recv));
    char *period = make_period(pattern, origin.first, origin.last);
    size_t right = width;
    for (size_t row = 0; row < pattern->grid.rows && right == width; row++) {
        const size_t to = row * row_pitch + block * width;
        const size_t from = row * row_pitch + origin.block * width;
        right = matching(pattern->type, data + to * pattern->type->extent, width, period,
                         from % PERIOD);
        *wrong = to + right;
    }
    free(period);
    return right == width;
}

static bool check_gaps(const bench_pattern *pattern, const char *data, size_t blocks, size_t *wrong)
{
    const size_t extent = pattern->type->extent;
    for (size_t row = 1; row <= pattern->grid.rows; row++) {
        const size_t end = row * pitch(pattern, blocks) * extent;
        for (size_t at = end - pattern->grid.gap * extent; at < end; at++) {
            if ((unsigned char)data[at] != BENCH_POISON) {
                *wrong = at / extent;
                return false;
            }
        }
    }
    return true;
}

bool bench_pattern_check(const bench_pattern *pattern, const char *data, size_t *wrong)
{
    const size_t blocks = bench_flow_blocks(pattern->flow->recv);
    for (size_t block = 0; block < blocks; block++)
        if (!check_block(pattern, data, block, wrong))
            return false;
    return blocks == 0 || check_gaps(pattern, data, blocks, wrong);
}
