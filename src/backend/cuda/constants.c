/* A network's constants on the GPU, as the model holds them. */
#include "backend/cuda/device.h"

#include <omp.h>

enum {
    MAX_COPY_THREADS = 8,
    PIECE_BYTES = 64 << 10,
};

static int copy_threads(const fg_device *device) {
    return FG_MIN(device->options.threads > 0 ? device->options.threads : omp_get_max_threads(),
                  MAX_COPY_THREADS);
}

static void copy_in_parallel(const fg_device *device, char *to, const char *from, size_t bytes) {
#pragma omp parallel for num_threads(copy_threads(device))
    for (size_t at = 0; at < bytes; at += PIECE_BYTES)
        memcpy(to + at, from + at, FG_MIN(PIECE_BYTES, bytes - at));
}

/* A first copy starts the threads, which would otherwise delay the upload. */
void fg_cuda_prepare_upload(const fg_device *device) {
    copy_in_parallel(device, device->stages[0], device->stages[1],
                     FG_MIN(FG_STAGE_BYTES, fg_model_constant_bytes(device->model)));
}

/* The driver would stage pageable memory on one thread, at a fifth of the link's rate. */
static fg_status upload(fg_device *device, const fg_cuda_network *network, fg_error *error) {
    size_t bytes = network->plan.network->constant_bytes;
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute)); /* frees both stages */
    for (size_t at = 0; at < bytes; at += FG_STAGE_BYTES) {
        char *stage = device->stages[at / FG_STAGE_BYTES % FG_LENGTH(device->stages)];
        size_t size = FG_MIN(FG_STAGE_BYTES, bytes - at);
        copy_in_parallel(device, stage, (const char *)network->plan.network->constants + at, size);
        FG_CUDA_TRY(cudaStreamSynchronize(device->compute)); /* frees the other stage */
        FG_CUDA_TRY(
            cudaMemcpyAsync(network->constants + at, stage, size, cudaMemcpyHostToDevice, device->compute));
    }
    return FG_OK;
}

fg_status fg_cuda_hold_constants(fg_device *device, fg_cuda_network *network, fg_error *error) {
    if (network->constants)
        return FG_OK;
    void *copy = NULL;
    FG_TRY(fg_cuda_allocate_block(device, &copy, network->plan.network->constant_bytes,
                                  "the unpacked weights need", error));
    network->constants = copy;
    return upload(device, network, error);
}

fg_status fg_cuda_upload_constants(fg_device *device, fg_cuda_network *network, fg_error *error) {
    if (!network->resident)
        return upload(device, network, error);
    FG_TRY(fg_cuda_hold_constants(device, network, error));
    for (int i = 1; i < network->plan.graph->value_count; i++) {
        const fg_value *value = &network->plan.graph->values[i];
        if (network->resident[i])
            FG_CUDA_TRY(cudaMemcpyAsync(network->resident[i], network->constants + value->offset,
                                        (size_t)value->size * fg_element_bytes(value->type),
                                        cudaMemcpyDeviceToDevice, device->compute));
    }
    return FG_OK;
}

fg_status fg_cuda_release_constants(fg_device *device, fg_cuda_network *network, fg_error *error) {
    if (!network->resident)
        return FG_OK;
    void *copy = network->constants;
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    network->constants = NULL;
    FG_CUDA_TRY(cudaFree(copy));
    return FG_OK;
}
