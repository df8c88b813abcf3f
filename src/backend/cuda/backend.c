/* The CUDA backend: finding, opening and closing GPUs. */
#include "backend/cuda/device.h"

#include "cuda/calibration.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static fg_status count_devices(int *count, fg_error *error) {
    int driver = 0;
    *count = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0)
        return FG_FAIL(error, FG_OK, "no NVIDIA driver is installed");
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaSuccess)
        return FG_OK;
    *count = 0;
    return FG_FAIL(error, FG_OK, "%s (CUDA error %d; the driver is for CUDA %d.%d, this program for %s)",
                   cudaGetErrorString(result), (int)result, driver / 1000, driver % 1000 / 10,
                   FG_CUDA_VERSION);
}

static fg_status device_info(int ordinal, fg_device_info *info, fg_error *error) {
    struct cudaDeviceProp properties;
    cudaError_t result = cudaGetDeviceProperties(&properties, ordinal);
    if (result != cudaSuccess)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: %s (CUDA error %d)", ordinal, cudaGetErrorString(result),
                       (int)result);
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, properties.name);
    memcpy(info->uuid, properties.uuid.bytes, sizeof info->uuid);
    info->architecture = 10 * properties.major + properties.minor;
    info->family = fg_family_names[fg_gpu_abilities_of(info->architecture, 0).family];
    info->memory_bytes = properties.totalGlobalMem;
    return FG_OK;
}

static fg_status prepare_kernels(fg_device *device, fg_error *error) {
    fg_gpu_abilities *abilities = &device->abilities;
    int major = 0;
    int minor = 0;
    int multiprocessors = 0;
    bool mma = false;
    FG_CUDA_TRY(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device->ordinal));
    FG_CUDA_TRY(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device->ordinal));
    FG_CUDA_TRY(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device->ordinal));
    *abilities = fg_gpu_abilities_of(10 * major + minor, multiprocessors);
    FG_CUDA_TRY(fg_cuda_prepare_sources());
    FG_CUDA_TRY(fg_cuda_prepare_general());
    FG_CUDA_TRY(fg_cuda_prepare_conv_fp32());
    FG_CUDA_TRY(fg_cuda_prepare_maps());
    FG_CUDA_TRY(fg_cuda_prepare_epilogue_table());
    FG_CUDA_TRY(fg_cuda_prepare_conv_mma(&mma));
    if (!mma) { /* the GPU is older, or the program was compiled only for older ones */
        abilities->family = FG_FAMILY_FP32;
        return FG_OK;
    }
    FG_CUDA_TRY(fg_cuda_prepare_calibration());
    FG_CUDA_TRY(fg_cuda_prepare_output_mma(abilities->shared_bytes));
    if (abilities->family != FG_FAMILY_SM90)
        return FG_OK;
    FG_CUDA_TRY(fg_cuda_prepare_conv_sm90());
    FG_CUDA_TRY(fg_cuda_prepare_output_sm90());
    return FG_OK;
}

static fg_status start_device(fg_device *device, fg_error *error) {
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_CUDA_TRY(cudaStreamCreateWithFlags(&device->compute, cudaStreamNonBlocking));
    int lowest = 0, highest = 0; /* the upload stream's one small kernel must not wait for whole batches */
    FG_CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    FG_CUDA_TRY(cudaStreamCreateWithPriority(&device->upload, cudaStreamNonBlocking, highest));
    FG_CUDA_TRY(cudaStreamCreateWithFlags(&device->download, cudaStreamNonBlocking));
    FG_CUDA_TRY(cudaStreamCreateWithFlags(&device->spare, cudaStreamNonBlocking));
    FG_CUDA_TRY(cudaEventCreate(&device->anchor));
    return prepare_kernels(device, error);
}

static size_t weight_bytes(const fg_device *device) {
    size_t bytes = device->weights_bytes;
    for (int i = 0; i < device->model->network_count; i++) {
        const fg_cuda_network *network = &device->networks[i];
        bytes += network->resident && network->constants ? network->plan.network->constant_bytes : 0;
        for (int later = 1; later < network->programs.count; later++)
            bytes += network->programs.at[later].weights ? network->programs.at[later].weight_bytes : 0;
    }
    return bytes;
}

static void free_own_allocations(const fg_cuda_network *network) {
    if (network->resident)
        (void)cudaFree(network->constants);
    for (int i = 1; i < network->programs.count; i++)
        (void)cudaFree(network->programs.at[i].weights);
}

/* Results are not checked here: after a failure these calls fail too, and there is no one left to tell. */
static void close_device(fg_device *device) {
    if (!device)
        return;
    cudaStream_t streams[] = {device->upload, device->compute, device->download, device->spare};
    if (cudaSetDevice(device->ordinal) == cudaSuccess) {
        for (size_t i = 0; i < FG_LENGTH(streams) && streams[i]; i++)
            (void)cudaStreamSynchronize(streams[i]);
        for (size_t i = 0; i < FG_LENGTH(streams); i++)
            if (streams[i])
                (void)cudaStreamDestroy(streams[i]);
        for (int lane = 0; lane < FG_LANES; lane++)
            for (int i = 0;
                 device->lanes[lane].events && i < device->event_count && device->lanes[lane].events[i]; i++)
                (void)cudaEventDestroy(device->lanes[lane].events[i]);
        for (int i = 0; i < FG_QUEUED_INVOCATIONS && device->invoked[i]; i++)
            (void)cudaEventDestroy(device->invoked[i]);
        for (int i = 0; i < FG_MAX_NETWORKS; i++)
            free_own_allocations(&device->networks[i]);
        fg_cublas_close(device->cublas);
        if (device->anchor)
            (void)cudaEventDestroy(device->anchor);
        (void)cudaFree(device->weights_block);
        (void)cudaFree(device->work_block);
        (void)cudaFreeHost(device->pinned_block);
    }
    for (int lane = 0; lane < FG_LANES; lane++)
        free(device->lanes[lane].events);
    for (fg_cuda_network *network = device->networks; network < device->networks + FG_MAX_NETWORKS;
         network++) {
        fg_gpu_programs_free(&network->programs);
        fg_gpu_plan_free(&network->plan);
        free(network->resident);
    }
    free(device->probe.outputs);
    free(device->spans);
    free(device);
}

static fg_status open_device(int ordinal, fg_device **opened, fg_error *error) {
    *opened = NULL;
    fg_device *device = calloc(1, sizeof *device);
    if (!device)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: out of host memory", ordinal);
    device->ordinal = ordinal;
    fg_status status = start_device(device, error);
    if (status == FG_OK)
        *opened = device;
    else
        close_device(device);
    return status;
}

const fg_backend fg_cuda_backend = {
    .name = "cuda",
    .count = count_devices,
    .info = device_info,
    .open = open_device,
    .plan = fg_cuda_plan,
    .reserve = fg_cuda_reserve,
    .load = fg_cuda_load,
    .allocate = fg_cuda_allocate,
    .release = fg_cuda_release,
    .copy = fg_cuda_copy,
    .submit = fg_cuda_submit,
    .wait = fg_cuda_wait,
    .explain = fg_cuda_explain,
    .weight_bytes = weight_bytes,
    .close = close_device,
};
