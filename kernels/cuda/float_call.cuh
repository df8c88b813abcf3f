// shared/element.h in float32, over the operands of an fg_float_call.
#pragma once

#include "cuda/weights.cuh"

using real = float;
using source = const float *;

__host__ __device__ inline float load(source operand, ptrdiff_t index) {
    return operand[index];
}

#include "shared/element.h"

// One image's operands.
struct Operands {
    source at[FG_OPERAND_COUNT];

    __device__ Operands(const fg_float_call &call, size_t image) {
#pragma unroll
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            at[slot] = call.operands[slot].data + image * call.operands[slot].stride;
    }
};

// One copy serves all of a kernel's values.
static __device__ __noinline__ float finish_element(const fg_float_call &call, unsigned image, unsigned index,
                                                    float sum) {
    return fg_epilogue_element(&call.node, Operands(call, image).at, index, sum);
}
