/* Non-cryptographic hashing, for checksums and keys that ranks compare. */
#ifndef GPMPI_UTIL_HASH_H
#define GPMPI_UTIL_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Returns a hash of `seed` and `value`, in which every input bit affects every output bit. */
static inline uint64_t gpmpi_hash(uint64_t seed, uint64_t value)
{
    uint64_t x = (seed + UINT64_C(0x9e3779b97f4a7c15)) * UINT64_C(0xd6e8feb86659fd93) ^ value;
    x = (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
    x = (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return x ^ x >> 32;
}

/* A far cheaper hash, of `bits` bits, for an index into a small table. */
static inline uint64_t gpmpi_hash_to_bits(uint64_t value, unsigned bits)
{
    return value * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

static inline uint64_t gpmpi_hash_bytes(uint64_t seed, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        seed = gpmpi_hash(seed, ((const unsigned char *)data)[i]);
    return seed;
}

#endif
