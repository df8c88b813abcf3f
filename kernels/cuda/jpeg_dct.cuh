// The arithmetic that turns pixels into JPEG's coefficients, with the constants and the rounding of libjpeg.
#pragma once

#include <stdint.h>

struct YCbCr {
    int y, cb, cr;
};

// JFIF's matrix, with 16 bits after the point.
__device__ inline YCbCr to_ycbcr(int red, int green, int blue) {
    constexpr int half = 1 << 15, centre = (128 << 16) + half - 1;
    return {(19595 * red + 38470 * green + 7471 * blue + half) >> 16,
            (32768 * blue - 11059 * red - 21709 * green + centre) >> 16,
            (32768 * red - 27439 * green - 5329 * blue + centre) >> 16};
}

__device__ inline int shift_rounding(int value, int bits) {
    return (value + (1 << (bits - 1))) >> bits;
}

// The DCT of Loeffler, Ligtenberg and Moschytz on 8 values that lie `stride` apart, with factors that have 13
// bits after the point. Rows keep two more bits than columns. After both, a coefficient is 8 times the
// standard's.
template <int stride>
__device__ void transform_8(int16_t *values) {
    constexpr int factor_bits = 13, dropped_bits = stride == 1 ? factor_bits - 2 : factor_bits + 2;
    int sums[4], differences[4];
    for (int i = 0; i < 4; i++) {
        sums[i] = values[i * stride] + values[(7 - i) * stride];
        differences[i] = values[i * stride] - values[(7 - i) * stride];
    }
    const int outer = sums[0] + sums[3], inner = sums[1] + sums[2];
    const int outer_slope = sums[0] - sums[3], inner_slope = sums[1] - sums[2];
    const int even = 4433 * (outer_slope + inner_slope);

    const auto [d0, d1, d2, d3] = differences;
    const int odd = 9633 * (d0 + d1 + d2 + d3);
    const int d03 = -7373 * (d0 + d3), d12 = -20995 * (d1 + d2);
    const int d13 = odd - 16069 * (d1 + d3), d02 = odd - 3196 * (d0 + d2);

    const int results[] = {(outer + inner) * (1 << factor_bits),
                           12299 * d0 + d03 + d02,
                           even + 6270 * outer_slope,
                           25172 * d1 + d12 + d13,
                           (outer - inner) * (1 << factor_bits),
                           16819 * d2 + d12 + d02,
                           even - 15137 * inner_slope,
                           2446 * d3 + d03 + d13};
    for (int i = 0; i < 8; i++)
        values[i * stride] = shift_rounding(results[i], dropped_bits);
}

// Divides a coefficient by 8 steps and rounds halves away from zero. The reciprocal is exact for 16-bit
// values.
class Quantizer {
  public:
    __device__ explicit Quantizer(unsigned step) : half(4 * step), reciprocal(UINT32_MAX / (8 * step) + 1) {}

    __device__ int operator()(int coefficient) const {
        const int level = __umulhi(abs(coefficient) + half, reciprocal);
        return coefficient < 0 ? -level : level;
    }

  private:
    unsigned half, reciprocal;
};
