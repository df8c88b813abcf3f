// Reads a layer's weights in the type that the model's file gave them.
#pragma once

#include "cuda/launch.cuh"

#include <cuda_fp16.h>

__device__ __forceinline__ float weight_at(const void *weights, fg_element_type type, size_t index) {
    if (type == FG_FLOAT32)
        return __ldg(static_cast<const float *>(weights) + index);
    const uint16_t bits = __ldg(static_cast<const uint16_t *>(weights) + index);
    return type == FG_FLOAT16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16);
}

// Calls visit(type) with float32 as a constant, so that its loop has no test of the type.
template <typename Visit>
__device__ __forceinline__ void with_weight_type(fg_element_type type, Visit visit) {
    type == FG_FLOAT32 ? visit(FG_FLOAT32) : visit(type);
}
