/* Widens IEEE half precision, which npy and ONNX files may hold. */
#ifndef FG_BASE_HALF_H
#define FG_BASE_HALF_H

#include <math.h>
#include <stdint.h>

static inline float fg_float_from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

#endif
