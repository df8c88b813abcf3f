// How a scaled float32 value becomes the 16-bit parts of each scheme, for activations and weights alike.
//
// The high part is the value rounded to float16, and the low part what that took away. In `split` the
// correction is the low part. In `paired`, with s = 63 / 64:
//
//     correction(a) = a - s high(a)
//     correction(w) = 64 (w / s - high(w))
//     high(a) high(w) + correction(a) correction(w) = a w / s + 64 low(a) low(w)
//
// The second product is 64 times smaller than the first, and so are its rounding errors. At that ratio they
// are as large as the last term, so that no other ratio errs less.
#pragma once

#include "cuda/kernels.h"

#include <cuda_fp16.h>

// Scales put a channel's largest probed activation, and a row's largest weight, just below these powers of
// two.
constexpr int activation_exponent = 9, weight_exponent = 14;

constexpr float half_largest = 65504;

// A larger activation flags its image. Errors grow with the values, and `paired` has least to spare. In
// the other schemes, the sum of two in Winograd's form must not overflow.
__host__ __device__ constexpr float activation_limit(fg_scheme scheme) {
    return scheme == FG_SCHEME_PAIRED ? 8 << activation_exponent : half_largest / 2;
}

// The inverse of a power of two, exactly.
__device__ __forceinline__ float inverse_of_scale(float scale) {
    return __int_as_float(0x7f000000 - __float_as_int(scale));
}

__device__ inline uint32_t bits_of(__half2 pair) {
    return *reinterpret_cast<uint32_t *>(&pair);
}

__device__ inline __half2 halves_of(uint32_t bits) {
    return *reinterpret_cast<__half2 *>(&bits);
}

// Two neighbouring elements of both planes.
struct Parts {
    uint32_t high, correction;
};

__device__ inline Parts round_pair(fg_scheme scheme, bool weights, float first, float second) {
    __half2 high = __floats2half2_rn(first, second);
    if (scheme == FG_SCHEME_HALF)
        return {bits_of(high), 0};
    const float share = fg_high_share(scheme), factor = weights && share < 1 ? 1 / (share * (1 - share)) : 1;
    return {bits_of(high), bits_of(__floats2half2_rn(factor * fmaf(__low2float(high), -share, first),
                                                     factor * fmaf(__high2float(high), -share, second)))};
}

// ReLU, leaky ReLU or nothing. Adding zero keeps ReLU from making negative zeros.
__device__ inline float activate_slope(float value, float slope) {
    return fmaxf(value, fmaf(value, slope, 0));
}
