/* Widens the two types of 16 bits that model files and arrays may hold. */
#ifndef FG_BASE_HALF_H
#define FG_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float fg_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float fg_float_from_bfloat16(uint16_t bits) {
    return fg_float_from_bits((uint32_t)bits << 16);
}

static inline float fg_float_from_half(uint16_t bits) {
    uint32_t magnitude = bits & 0x7fffU, exponent = magnitude >> 10;
    uint32_t bias = exponent == 31 ? 255 - 31 : 127 - 15; /* infinity and NaN keep the largest exponent */
    float size =
        exponent ? fg_float_from_bits((magnitude << 13) + (bias << 23)) : (float)magnitude * 0x1p-24f;
    return bits >> 15 ? -size : size;
}

#endif
