/* A GPU's allocations, and copies that do not wait for a batch. */
#include "backend/cuda/device.h"

#include <stdlib.h>

fg_status fg_cuda_allocate_block(const fg_device *device, void **memory, size_t bytes, const char *what,
                                 fg_error *error) {
    cudaError_t result = cudaMalloc(memory, FG_MAX(bytes, 1));
    if (result != cudaErrorMemoryAllocation)
        return result == cudaSuccess ? FG_OK : fg_cuda_failure(device, result, "cudaMalloc", error);
    size_t free_bytes = 0, total_bytes = 0;
    FG_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
    return FG_FAIL(error, FG_FAILURE, "GPU %d: too little memory: %zu of %zu MiB are free, and %s %zu MiB",
                   device->ordinal, free_bytes >> 20, total_bytes >> 20, what, FG_CEIL_DIV(bytes, 1 << 20));
}

fg_status fg_cuda_allocate(fg_device *device, size_t bytes, void **memory, fg_error *error) {
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    switch (device->options.memory) {
    case FG_MEMORY_PINNED:
        FG_CUDA_TRY(cudaHostAlloc(memory, bytes, cudaHostAllocPortable));
        return FG_OK;
    case FG_MEMORY_PAGEABLE:
        *memory = malloc(bytes);
        return *memory ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory for %zu bytes of images", bytes);
    case FG_MEMORY_DEVICE:
        FG_CUDA_TRY(cudaMalloc(memory, bytes));
        return FG_OK;
    default:
        FG_CUDA_TRY(cudaMallocManaged(memory, bytes, cudaMemAttachGlobal));
        return FG_OK;
    }
}

/* As when closing, a failure here could only repeat an earlier one. */
void fg_cuda_release(fg_device *device, void *memory) {
    if (device->options.memory == FG_MEMORY_PAGEABLE)
        free(memory);
    else if (cudaSetDevice(device->ordinal) == cudaSuccess)
        (void)(device->options.memory == FG_MEMORY_PINNED ? cudaFreeHost(memory) : cudaFree(memory));
}

fg_status fg_cuda_copy(fg_device *device, void *to, const void *from, size_t bytes, fg_error *error) {
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device->spare));
    FG_CUDA_TRY(cudaStreamSynchronize(device->spare));
    return FG_OK;
}
