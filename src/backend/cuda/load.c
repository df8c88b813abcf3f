/* Loading a model: the first GPU of a kind uploads and calibrates it, and the others copy the result. */
#include "backend/cuda/device.h"

#include <omp.h>

enum {
    COPY_THREADS = 4, /* more are no faster */
    PIECE_BYTES = 64 << 10,
};

static void copy_in_parallel(char *to, const char *from, size_t bytes, int threads) {
#pragma omp parallel for num_threads(threads)
    for (size_t at = 0; at < bytes; at += PIECE_BYTES)
        memcpy(to + at, from + at, FG_MIN(PIECE_BYTES, bytes - at));
}

/* The driver would stage pageable memory on one thread, at a fifth of the link's rate. */
static fg_status upload_parameters(fg_device *device, fg_error *error) {
    size_t bytes = device->model->parameter_count * sizeof(float);
    int threads =
        FG_MIN(device->options.threads > 0 ? device->options.threads : omp_get_max_threads(), COPY_THREADS);
    for (size_t at = 0; at < bytes; at += FG_STAGE_BYTES) {
        char *stage = device->stages[at / FG_STAGE_BYTES % FG_LENGTH(device->stages)];
        size_t size = FG_MIN(FG_STAGE_BYTES, bytes - at);
        copy_in_parallel(stage, (const char *)device->model->parameters + at, size, threads);
        FG_CUDA_TRY(cudaStreamSynchronize(device->compute)); /* frees the other stage */
        FG_CUDA_TRY(cudaMemcpyAsync((char *)device->parameters + at, stage, size, cudaMemcpyHostToDevice,
                                    device->compute));
    }
    return FG_OK;
}

/* Each device sums its own block, so that no sum crosses the link that is in doubt. */
static fg_status compare_weights(fg_device *device, const fg_device *peer, bool *same, fg_error *error) {
    const fg_device *owners[] = {peer, device};
    for (size_t i = 0; i < FG_LENGTH(owners); i++) {
        void *sum = NULL;
        FG_CUDA_TRY(cudaSetDevice(owners[i]->ordinal));
        FG_CUDA_TRY(cudaMalloc(&sum, sizeof *device->checksums));
        cudaStream_t stream = owners[i] == device ? device->compute : peer->spare;
        cudaError_t result = cudaMemsetAsync(sum, 0, sizeof *device->checksums, stream);
        result =
            result ? result : fg_cuda_checksum(owners[i]->weights_block, device->weights_bytes, sum, stream);
        result = result ? result
                        : cudaMemcpyAsync(&device->checksums[i], sum, sizeof *device->checksums,
                                          cudaMemcpyDeviceToHost, stream);
        result = result ? result : cudaStreamSynchronize(stream);
        FG_CUDA_TRY(cudaFree(sum));
        if (result != cudaSuccess)
            return fg_cuda_failure(owners[i], result, "the checksum of the weights", error);
    }
    *same = device->checksums[0] == device->checksums[1];
    return FG_OK;
}

/* With an IOMMU on PCIe, a copy between GPUs can succeed and be corrupt. */
fg_status fg_cuda_verify_copy(fg_device *device, const fg_device *peer, fg_error *error) {
    bool same = false;
    FG_TRY(compare_weights(device, peer, &same, error));
    if (same)
        return FG_OK;
    for (size_t at = 0; at < device->weights_bytes; at += FG_STAGE_BYTES) {
        size_t size = FG_MIN(FG_STAGE_BYTES, device->weights_bytes - at);
        FG_TRY(fg_cuda_copy((fg_device *)peer, device->stages[0], (const char *)peer->weights_block + at,
                            size, error));
        FG_TRY(fg_cuda_copy(device, (char *)device->weights_block + at, device->stages[0], size, error));
    }
    FG_TRY(compare_weights(device, peer, &same, error));
    return same ? FG_OK
                : FG_FAIL(error, FG_FAILURE,
                          "GPU %d: the weights from GPU %d arrive damaged, even through the host",
                          device->ordinal, peer->ordinal);
}

/* Without peer access the driver copies through the host. Later tiers are probed again when first needed:
 * the peer's thread may be doing just that. */
static fg_status copy_from_peer(fg_device *device, const fg_device *peer, fg_error *error) {
    int reachable = 0;
    if (device->ordinal != peer->ordinal)
        FG_CUDA_TRY(cudaDeviceCanAccessPeer(&reachable, device->ordinal, peer->ordinal));
    cudaError_t result = reachable ? cudaDeviceEnablePeerAccess(peer->ordinal, 0) : cudaSuccess;
    if (result != cudaSuccess && result != cudaErrorPeerAccessAlreadyEnabled &&
        result != cudaErrorTooManyPeers)
        return fg_cuda_failure(device, result, "cudaDeviceEnablePeerAccess", error);
    FG_CUDA_TRY(cudaMemcpyPeerAsync(device->weights_block, device->ordinal, peer->weights_block,
                                    peer->ordinal, device->weights_bytes, device->compute));
    device->first_place = peer->first_place;
    device->probe.energy_limit = peer->probe.energy_limit;
    for (int place = 0; place <= peer->first_place; place++) {
        device->probe.tried[place] = peer->probe.tried[place];
        device->probe.errors[place] = peer->probe.errors[place];
    }
    fg_gpu_program_limit_paired(&device->plan, peer->programs[0].paired_count, &device->programs[0]);
    return fg_cuda_verify_copy(device, peer, error);
}

fg_status fg_cuda_load(fg_device *device, const fg_device *peer, fg_error *error) {
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    if (peer && peer->plan.abilities.family == device->plan.abilities.family &&
        peer->abilities.shared_bytes == device->abilities.shared_bytes)
        return copy_from_peer(device, peer, error);
    FG_TRY(upload_parameters(device, error));
    if (device->program_count > 1)
        FG_TRY(fg_cuda_calibrate(device, error));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}
