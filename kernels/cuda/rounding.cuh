// How a scaled float32 value becomes the 16-bit parts of each scheme, for activations and weights alike.
//
// An FP8 element is two e4m3 values: (a / 32, 64 low(a)) for an activation and (32 low(w), w / 64) for a
// weight. Their dot product, a low(w) + low(a) w, is on the scale of high(a) high(w) and can share its sum.
#pragma once

#include "cuda/kernels.h"

#include <cuda_fp16.h>
#include <cuda_fp8.h>

// Scales put a channel's largest probed activation, and a row's largest weight, just below these powers of
// two. An activation then has room for 7 times that peak with FP8 corrections, and 15 times otherwise.
constexpr int activation_exponent = 11, weight_exponent = 14;

constexpr float fp8_activation_shrink = 32, fp8_weight_shrink = 64, fp8_largest = 448;

constexpr float half_largest = 65504;

// A larger activation would saturate, so its image is flagged. winograd.h adds two of them, and then their
// magnified low parts.
__host__ __device__ constexpr float activation_limit(fg_scheme scheme) {
    return scheme == FG_SCHEME_FP8 ? fp8_largest * fp8_activation_shrink : 15 << activation_exponent;
}

static_assert(2 * activation_limit(FG_SCHEME_SPLIT) * (1 + FG_WINOGRAD_MAGNIFICATION / 1024.f) <=
                  half_largest,
              "Winograd's operands are finite");

__device__ inline uint32_t bits_of(__half2 pair) {
    return *reinterpret_cast<uint32_t *>(&pair);
}

__device__ inline __half2 halves_of(uint32_t bits) {
    return *reinterpret_cast<__half2 *>(&bits);
}

__device__ inline uint32_t fp8_element(float first, float second) {
    return __nv_cvt_float2_to_fp8x2(make_float2(first, second), __NV_SATFINITE, __NV_E4M3);
}

// Two neighbouring elements of both planes.
struct Parts {
    uint32_t high, correction;
};

__device__ inline Parts round_pair(fg_scheme scheme, bool weights, float first, float second) {
    __half2 high = __floats2half2_rn(first, second);
    if (scheme == FG_SCHEME_HALF)
        return {bits_of(high), 0};
    float2 low = {first - __low2float(high), second - __high2float(high)};
    if (scheme == FG_SCHEME_SPLIT)
        return {bits_of(high), bits_of(__float22half2_rn(low))};
    auto element = [weights](float value, float rest) {
        return weights ? fp8_element(rest * fp8_activation_shrink, value * (1 / fp8_weight_shrink))
                       : fp8_element(value * (1 / fp8_activation_shrink), rest * fp8_weight_shrink);
    };
    return {bits_of(high), __byte_perm(element(first, low.x), element(second, low.y), 0x5410)};
}

// ReLU, leaky ReLU or nothing. Adding zero keeps ReLU from making negative zeros.
__device__ inline float activate_slope(float value, float slope) {
    return fmaxf(value, fmaf(value, slope, 0));
}
