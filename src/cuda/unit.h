/* Loads and stores a unit, the 16 bytes that one thread handles at once, at any alignment. It is
 * plain C, compiled for both host and device. */
#ifndef GPMPI_CUDA_UNIT_H
#define GPMPI_CUDA_UNIT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "cuda/kernel.h"

#ifdef __CUDACC__
#define GPMPI_INLINE static __device__ __forceinline__
#define GPMPI_UNROLL _Pragma("unroll")
#define GPMPI_NO_UNROLL _Pragma("unroll 1")
#else
#define GPMPI_INLINE static inline
#define GPMPI_UNROLL
#define GPMPI_NO_UNROLL
#endif

/* Turns an address into a pointer through which `bytes` bytes may be accessed. The tests' stand-in
 * for the CUDA driver defines its own, to translate and check device addresses. */
#ifndef GPMPI_AT
#define GPMPI_AT(address, bytes) ((void *)(uintptr_t)(address))
#endif

/* A unit, seen as an array of each element type. The elements ("lanes") are little-endian. The
 * compiler keeps a unit in registers as long as every index into it is a constant. */
typedef union __attribute__((aligned(16))) gpmpi_unit {
    uint8_t u8[16];
    uint16_t u16[8], f16[8], bf16[8];
    uint32_t u32[4];
    uint64_t u64[2];
    int8_t i8[16];
    int16_t i16[8];
    int32_t i32[4];
    int64_t i64[2];
    float f32[4];
    double f64[2];
    struct {
        float re, im;
    } c32[2];
    struct {
        double re, im;
    } c64[1];
    struct {
        float value;
        int32_t index;
    } float_int[2];
    struct {
        int32_t value, index;
    } int_int[2];
    struct {
        float value, index;
    } float_float[2];
    struct {
        double value, index;
    } double_double[1];
    /* A unit holds just one pair with gaps, whose index starts at byte 8. */
    struct {
        double value;
        int32_t index;
    } double_int[1];
    struct {
        int64_t value;
        int32_t index;
    } long_int[1];
    struct {
        int16_t value, gap[3];
        int32_t index;
    } short_int[1];
#ifdef __CUDACC__
    uint4 vector;
#endif
} gpmpi_unit;

/* The most units that a copy segment can need. The kernel aligns units to the output, so a
 * misaligned segment may need one more than its size suggests. */
GPMPI_INLINE uint64_t gpmpi_copy_units(gpmpi_segment segment)
{
    return ((uint64_t)segment.bytes + (GPMPI_UNIT - segment.width) + GPMPI_UNIT - 1) / GPMPI_UNIT;
}

#ifdef __CUDACC__

/* These two access `width` bytes with one instruction. `width` must be a power of two, up to 16,
 * that divides `address`. */
GPMPI_INLINE gpmpi_unit gpmpi_load_word(uint64_t address, uint32_t width)
{
    gpmpi_unit unit = {{0}};
    if (width == 16)
        unit.vector = __ldcg((const uint4 *)address);
    else if (width == 8)
        unit.u64[0] = __ldcg((const unsigned long long *)address);
    else if (width == 4)
        unit.u32[0] = __ldcg((const uint32_t *)address);
    else if (width == 2)
        unit.u32[0] = __ldcg((const uint16_t *)address);
    else
        unit.u32[0] = __ldcg((const uint8_t *)address);
    return unit;
}

GPMPI_INLINE void gpmpi_store_word(uint64_t address, uint32_t width, gpmpi_unit unit)
{
    if (width == 16)
        __stcg((uint4 *)address, unit.vector);
    else if (width == 8)
        __stcg((unsigned long long *)address, unit.u64[0]);
    else if (width == 4)
        __stcg((uint32_t *)address, unit.u32[0]);
    else if (width == 2)
        __stcg((uint16_t *)address, (uint16_t)unit.u32[0]);
    else
        __stcg((uint8_t *)address, (uint8_t)unit.u32[0]);
}

/* Stores an aligned unit, which the GPU's cache may evict first. In measurements, that speeds up
 * a copy to several outputs. */
GPMPI_INLINE void gpmpi_store_streaming(uint64_t address, gpmpi_unit unit)
{
    __stcs((uint4 *)address, unit.vector);
}

/* These two go byte by byte, for misaligned addresses and the ends of buffers. Their loops are not
 * unrolled, to keep the kernels small. */
GPMPI_INLINE gpmpi_unit gpmpi_load_bytes(uint64_t address, uint32_t bytes)
{
    gpmpi_unit unit = {{0}};
    GPMPI_NO_UNROLL
    for (uint32_t i = bytes; i-- > 0;) {
        unit.u64[1] = unit.u64[1] << 8 | unit.u64[0] >> 56;
        unit.u64[0] = unit.u64[0] << 8 | __ldca((const uint8_t *)address + i);
    }
    return unit;
}

GPMPI_INLINE void gpmpi_store_bytes(uint64_t address, uint32_t bytes, gpmpi_unit unit)
{
    GPMPI_NO_UNROLL
    for (uint32_t i = 0; i < bytes; i++) {
        gpmpi_store_word(address + i, 1, unit);
        unit.u64[0] = unit.u64[0] >> 8 | unit.u64[1] << 56;
        unit.u64[1] >>= 8;
    }
}

/* Loads up to 16 bytes from any address. The rest of the unit is zero. */
GPMPI_INLINE gpmpi_unit gpmpi_load(uint64_t address, uint32_t bytes)
{
    gpmpi_unit unit = {{0}};
    if (bytes == GPMPI_UNIT && address % 16 == 0) {
        unit = gpmpi_load_word(address, 16);
    } else if ((address | bytes) % 4 == 0) {
        GPMPI_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            if (4 * i < bytes)
                unit.u32[i] = __ldca((const uint32_t *)address + i);
    } else {
        unit = gpmpi_load_bytes(address, bytes);
    }
    return unit;
}

GPMPI_INLINE void gpmpi_store(uint64_t address, uint32_t bytes, gpmpi_unit unit)
{
    if (bytes == GPMPI_UNIT && address % 16 == 0) {
        gpmpi_store_word(address, 16, unit);
    } else if ((address | bytes) % 4 == 0) {
        GPMPI_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            if (4 * i < bytes)
                __stcg((uint32_t *)address + i, unit.u32[i]);
    } else {
        gpmpi_store_bytes(address, bytes, unit);
    }
}

#else

/* A GPU faults on a misaligned access. The tests' stand-in driver defines this macro to do the
 * same. */
#ifndef GPMPI_ALIGNED
#define GPMPI_ALIGNED(address, width) ((void)0)
#endif

GPMPI_INLINE gpmpi_unit gpmpi_load(uint64_t address, uint32_t bytes)
{
    gpmpi_unit unit = {{0}};
    if (bytes == GPMPI_UNIT) /* a constant size becomes one instruction */
        memcpy(&unit, GPMPI_AT(address, GPMPI_UNIT), GPMPI_UNIT);
    else
        memcpy(&unit, GPMPI_AT(address, bytes), bytes);
    return unit;
}

GPMPI_INLINE void gpmpi_store(uint64_t address, uint32_t bytes, gpmpi_unit unit)
{
    if (bytes == GPMPI_UNIT)
        memcpy(GPMPI_AT(address, GPMPI_UNIT), &unit, GPMPI_UNIT);
    else
        memcpy(GPMPI_AT(address, bytes), &unit, bytes);
}

GPMPI_INLINE gpmpi_unit gpmpi_load_word(uint64_t address, uint32_t width)
{
    GPMPI_ALIGNED(address, width);
    return gpmpi_load(address, width);
}

GPMPI_INLINE void gpmpi_store_word(uint64_t address, uint32_t width, gpmpi_unit unit)
{
    GPMPI_ALIGNED(address, width);
    gpmpi_store(address, width, unit);
}

GPMPI_INLINE void gpmpi_store_streaming(uint64_t address, gpmpi_unit unit)
{
    gpmpi_store_word(address, GPMPI_UNIT, unit);
}

#endif
#endif
