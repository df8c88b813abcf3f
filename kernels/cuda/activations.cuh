// Quick forms of the smooth activations, and the shared formulas for all others. NaN stays NaN.
#pragma once

#include "cuda/kernels.h"
#include "cuda/ptx.cuh"

#include <cuda_fp16.h>

constexpr float log2_e = 1.4426950408889634f;

// NaN if the first is.
__device__ __forceinline__ float larger(float first, float second) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(first) : "f"(second));
    return first;
#else
    return first < second ? second : first;
#endif
}

__device__ __forceinline__ float silu(float x) {
    return x * ptx::logistic_quick(-log2_e * x);
}

// For results that are rounded to float16. It needs one special function instead of two.
__device__ __forceinline__ float quick_silu(float x) {
#if __CUDA_ARCH__ >= 800
    const float half_x = 0.5f * x;
    return fmaf(ptx::tanh_quick(half_x), half_x, half_x);
#else
    return silu(x);
#endif
}

// Both forms of GELU are max(x, 0) - |x| Q(|x|), where Q is the tail of the normal distribution or of its
// approximation by tanh. A polynomial for log2(Q) needs one special function instead of two. The coefficients
// are minimax fits on [0, 6], where the results err by 5e-8 and 6e-7; beyond, Q is under 2e-9.
struct Gelu {
    float c[7];

    __device__ __forceinline__ explicit Gelu(fg_function_kind kind) {
        constexpr float by_erf[] = {-1.15111821f,     -0.459088095f,    -0.0528657325f, 0.00759579963f,
                                    -0.000540755075f, -2.08909515e-05f, 5.00701658e-06f};
        constexpr float by_tanh[] = {-1.15123275f,     -0.458285413f,    -0.0536382129f, 0.00961729554f,
                                     -0.000427056262f, -0.000792048785f, 0.000110056838f};
#pragma unroll
        for (int i = 0; i < 7; i++)
            c[i] = kind == FG_FUNCTION_GELU ? by_erf[i] : by_tanh[i];
    }

    __device__ __forceinline__ float operator()(float x) const {
        const float size = fminf(fabsf(x), 6);
        float exponent = c[6];
#pragma unroll
        for (int i = 5; i >= 0; i--)
            exponent = fmaf(exponent, size, c[i]);
        return fmaf(-size, ptx::exp2_quick(fmaf(exponent, size, -1)), larger(x, 0));
    }
};

// The gate by which GELU or SiLU multiplies x, as (1 + tanh(x p(x^2))) / 2, for results that are rounded to
// float16. For GELU by erf, p is a minimax fit whose results err by 2.5e-5.
struct QuickGate {
    float c[3];

    __device__ __forceinline__ explicit QuickGate(fg_function_kind kind) {
        constexpr float by_erf[] = {0.797507884f, 0.0370056462f, -0.000351516809f},
                        by_tanh[] = {0.797884561f, 0.0356774081f, 0}, of_silu[] = {0.5f, 0, 0};
#pragma unroll
        for (int i = 0; i < 3; i++)
            c[i] = kind == FG_FUNCTION_GELU        ? by_erf[i]
                   : kind == FG_FUNCTION_GELU_TANH ? by_tanh[i]
                                                   : of_silu[i];
    }

    __device__ __forceinline__ float operator()(float x) const {
        const float square = fminf(x * x, 36);
        return of_tanh(x * fmaf(fmaf(c[2], square, c[1]), square, c[0]));
    }

    // The same for two values, in two thirds of the instructions. The tanh stays in float32, since a small
    // gate is its distance from -1.
    __device__ __forceinline__ __half2 operator()(__half2 x) const {
        auto both = [](float value) { return __float2half2_rn(value); };
        const __half2 square = __hmin2(x * x, both(36));
        const float2 argument =
            __half22float2(x * __hfma2(__hfma2(both(c[2]), square, both(c[1])), square, both(c[0])));
        return __floats2half2_rn(of_tanh(argument.x), of_tanh(argument.y));
    }

    __device__ __forceinline__ static float of_tanh(float argument) {
        return fmaf(ptx::tanh_quick(argument), 0.5f, 0.5f);
    }
};

#define ACTIVATION_CASE(name, text, arithmetic)                                                              \
    case FG_FUNCTION_##name:                                                                                 \
        return arithmetic;

__device__ __forceinline__ float activation_by_formula(const fg_function &activation, float x) {
    using real = float;
    const real a = activation.a, b = activation.b;
    switch (activation.kind) {
        FG_ACTIVATIONS(ACTIVATION_CASE)
    default:
        return NAN;
    }
}
