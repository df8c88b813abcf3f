// Reads a layer's weights in the type that the model's file gave them.
#pragma once

#include "cuda/launch.cuh"

#include <cuda_fp16.h>

__device__ __forceinline__ float widened(float weight, fg_element_type) {
    return weight;
}

__device__ __forceinline__ float widened(uint16_t bits, fg_element_type type) {
    return type == FG_FLOAT16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16);
}

__device__ __forceinline__ float weight_at(const void *weights, fg_element_type type, size_t index) {
    return type == FG_FLOAT32 ? __ldg(static_cast<const float *>(weights) + index)
                              : widened(__ldg(static_cast<const uint16_t *>(weights) + index), type);
}

// Calls visit(type) with float32 as a constant, so that its loop has no test of the type.
template <typename Visit>
__device__ __forceinline__ void with_weight_type(fg_element_type type, Visit visit) {
    type == FG_FLOAT32 ? visit(FG_FLOAT32) : visit(type);
}
