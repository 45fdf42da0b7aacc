/* SplitMix64: the same numbers on every machine. */
#include "oracle.h"

#include <string.h>

uint64_t rng_next(rng *r)
{
    uint64_t z = r->state += UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return z ^ z >> 31;
}

uint64_t rng_mix(uint64_t a, uint64_t b)
{
    rng r = {a};
    r.state = rng_next(&r) + b;
    return rng_next(&r);
}

int rng_below(rng *r, int bound)
{
    return bound > 0 ? (int)(rng_next(r) % (uint64_t)bound) : 0;
}

int rng_between(rng *r, int least, int most)
{
    return least + rng_below(r, most - least + 1);
}

bool rng_percent(rng *r, int percent)
{
    return rng_below(r, 100) < percent;
}

void rng_shuffle(rng *r, int *values, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int j = rng_below(r, i + 1), kept = values[i];
        values[i] = values[j];
        values[j] = kept;
    }
}

void tile(void *data, size_t period, size_t bytes)
{
    for (size_t done = period; done && done < bytes; done *= 2)
        memcpy((char *)data + done, data, done < bytes - done ? done : bytes - done);
}

void rng_bytes(rng *r, void *to, size_t bytes)
{
    size_t period = bytes < INT_PERIOD ? bytes : INT_PERIOD;
    for (size_t at = 0; at < period; at += 8) {
        uint64_t word = rng_next(r);
        memcpy((char *)to + at, &word, period - at < 8 ? period - at : 8);
    }
    tile(to, period, bytes);
}
