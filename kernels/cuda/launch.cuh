// What every kernel file shares.
#pragma once

#include "cuda/kernels.h"

#define CUDA_TRY(call)                                                                                       \
    do {                                                                                                     \
        cudaError_t try_result = (call);                                                                     \
        if (try_result != cudaSuccess)                                                                       \
            return try_result;                                                                               \
    } while (0)

// CUDA 12 also compiles for sm_60, which lacks the annotation.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define GRID_CONSTANT
#else
#define GRID_CONSTANT __grid_constant__
#endif

#define UNROLLED_FOR _Pragma("unroll") for

constexpr int warp_size = 32;
constexpr unsigned whole_warp = 0xffffffff;

// The shuffle tells the compiler that the whole warp has one value.
__device__ inline int warp_index() {
    return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0);
}

// Every lane gets the same result, combined in the same order.
template <typename Value, typename Combine>
__device__ Value across_warp(Value value, Combine combine) {
    for (int distance = warp_size / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
    return value;
}

__device__ inline float warp_max(float value) {
    return across_warp(value, [](float a, float b) { return fmaxf(a, b); });
}

template <typename Value>
__device__ Value warp_sum(Value value) {
    return across_warp(value, [](Value a, Value b) { return a + b; });
}

// For kernels with one thread per item.
constexpr int item_threads = 256;

inline unsigned item_blocks(size_t items) {
    return static_cast<unsigned>(FG_CEIL_DIV(items, item_threads));
}

__device__ inline unsigned item_index() {
    return blockIdx.x * item_threads + threadIdx.x;
}

// An `early` block starts as soon as a multiprocessor is free, and sets up and loads weights while the layer
// before still runs. It must wait for that layer before it reads or writes a map.
enum class Start {
    in_order,
    early
};

// Unlike <<<...>>>, this reports only its own error, not one left over from an earlier call.
template <Start start = Start::in_order, typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, size_t shared_bytes,
                          cudaStream_t stream, Arguments &&...arguments) {
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {blocks, threads, shared_bytes, stream, &early, start == Start::early};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Each `cluster` neighbouring blocks run at the same time, and reach each other's shared memory.
template <typename... Parameters, typename... Arguments>
cudaError_t launch_clusters(void (*kernel)(Parameters...), unsigned cluster, dim3 blocks, dim3 threads,
                            size_t shared_bytes, cudaStream_t stream, Arguments &&...arguments) {
    cudaLaunchAttribute size = {};
    size.id = cudaLaunchAttributeClusterDimension;
    size.val.clusterDim = {cluster, 1, 1};
    const cudaLaunchConfig_t config = {blocks, threads, shared_bytes, stream, &size, cluster > 1};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Loads the kernels, and lets each have this much dynamic shared memory.
template <typename... Kernels>
cudaError_t prepare_kernels(int shared_bytes, Kernels *...kernels) {
    for (const void *kernel : {reinterpret_cast<const void *>(kernels)...}) {
        cudaFuncAttributes attributes;
        CUDA_TRY(cudaFuncGetAttributes(&attributes, kernel));
        if (shared_bytes > 0)
            CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    }
    return cudaSuccess;
}
