/* The default streams belong to a thread's current context, so the memory's GPU has to be made current. The
 * caller's context is put back through the driver: cudaSetDevice would create one for a thread that had none.
 */
#include "backend/caller_memory.h"

#include "facegen.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <string.h>

typedef CUresult get_context_function(CUcontext *context);
typedef CUresult set_context_function(CUcontext context);

static cudaError_t find_in_driver(const char *name, void *function) {
    void *found = NULL;
#if CUDART_VERSION >= 12050
    cudaError_t result = cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault, NULL);
#else
    cudaError_t result = cudaGetDriverEntryPoint(name, &found, cudaEnableDefault, NULL);
#endif
    memcpy(function, &found, sizeof found);
    return result == cudaSuccess && !found ? cudaErrorSymbolNotFound : result;
}

static fg_status check(cudaError_t result, fg_error *error) {
    if (result == cudaSuccess)
        return FG_OK;
    return FG_FAIL(error, FG_FAILURE, "the caller's GPU memory: %s", cudaGetErrorString(result));
}

static fg_status fetch_on_its_gpu(void *to, const void *memory, size_t bytes, void *stream, fg_error *error) {
    struct cudaPointerAttributes attributes;
    FG_TRY(check(cudaPointerGetAttributes(&attributes, memory), error));
    if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged)
        return FG_FAIL(error, FG_BAD_INPUT, "the address %p is not in a GPU's memory", memory);
    FG_TRY(check(cudaSetDevice(attributes.device), error));
    if (stream == FACEGEN_ALL_STREAMS) {
        FG_TRY(check(cudaDeviceSynchronize(), error));
        stream = NULL;
    }
    if (bytes > 0)
        FG_TRY(check(cudaMemcpyAsync(to, memory, bytes, cudaMemcpyDefault, stream), error));
    return check(cudaStreamSynchronize(stream), error);
}

fg_status fg_caller_memory_fetch(void *to, const void *memory, size_t bytes, void *stream, fg_error *error) {
    get_context_function *get_context;
    set_context_function *set_context;
    CUcontext context;
    FG_TRY(check(find_in_driver("cuCtxGetCurrent", &get_context), error));
    FG_TRY(check(find_in_driver("cuCtxSetCurrent", &set_context), error));
    if (get_context(&context) != CUDA_SUCCESS)
        return FG_FAIL(error, FG_FAILURE, "cannot read the caller's CUDA context");
    fg_status status = fetch_on_its_gpu(to, memory, bytes, stream, error);
    if (set_context(context) != CUDA_SUCCESS && status == FG_OK)
        return FG_FAIL(error, FG_FAILURE, "cannot restore the caller's CUDA context");
    return status;
}
