// The output convolution: a last stride-2 transposed convolution to at most four channels, with its
// activation and the conversion to pixels. It reads far more than it computes, so both its kernels stream
// their input once.
//
// GEMM    M = pixels of one input row, K = 3 neighbouring pixels x the input channels, and N = 8 per kernel
//         row: the channels of the two output pixels over each input pixel.
// Rolling Kernel row ky of input row y belongs to output row 2 y + ky - pad. So after each input row the
//         sums of the first two kernel rows are finished, and the others move up. Nothing is scattered or
//         added in memory, and where a walk down the image starts does not change the order of any sum.
#pragma once

#include "cuda/activations.cuh"
#include "cuda/phases.h"
#include "cuda/ptx.cuh"
#include "cuda/rounding.cuh"

constexpr int strip_pixels = 32, slab_pixels = strip_pixels + FG_OUTPUT_SHIFTS - 1;

// The walks that cover an image: `strips` of 32 input columns, each over input rows `first` to `end` - 1.
// Those are the rows, in or beyond the map, after which some output row is finished.
struct Walks {
    int strips, first, end;

    static Walks of(const fg_conv &conv) {
        return {FG_CEIL_DIV(conv.out.width, 2 * strip_pixels), conv.y.pad >> 1,
                ((conv.out.height - 1 + conv.y.pad) >> 1) + 1};
    }
};

// A lane's sums alternate between two neighbouring values of the output: `n` and the next of the GEMM's
// eight. Tanh and the sigmoid are both 1 - height / (exp(height x) + 1), of height 2 and 1.
struct OutputEpilogue {
    const float height, slope;
    const int n = threadIdx.x % 4 * 2;
    float multipliers[2], biases[2];

    __device__ static float height_of(fg_function activation) {
        return activation.kind == FG_FUNCTION_TANH ? 2 : activation.kind == FG_FUNCTION_SIGMOID;
    }

    __device__ explicit OutputEpilogue(const fg_tensor_call &call)
        : height(height_of(call.epilogue.steps.activation)),
          slope(fg_slope_of(call.epilogue.steps.activation)) {
        const float stretch = height > 0 ? height * log2_e : 1;
        for (int i = 0; i < 2; i++) {
            multipliers[i] = stretch * call.packed.multipliers[(n + i) % call.conv.out.channels];
            biases[i] = stretch * call.packed.biases[(n + i) % call.conv.out.channels];
        }
    }

    template <int Count>
    __device__ void scale(const float *sums, float (&values)[Count]) const {
#pragma unroll
        for (int i = 0; i < Count; i++)
            values[i] = fmaf(sums[i], multipliers[i % 2], biases[i % 2]);
    }

    template <int Count>
    __device__ void activate(float (&values)[Count]) const {
        if (height > 0)
#pragma unroll
            for (float &value : values)
                value = fmaf(-height, ptx::logistic_quick(value), 1);
        else
#pragma unroll
            for (float &value : values)
                value = activate_slope(value, slope);
    }
};

// Moves the sums up by the `Finished` that were just written.
template <int Finished, int Count>
__device__ inline void roll(float *sums) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        sums[i] = i + Finished < Count ? sums[(i + Finished) % Count] : 0;
}
