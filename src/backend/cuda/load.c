/* Loading a model: the first GPU of a kind uploads and calibrates it, and the others copy the result. */
#include "backend/cuda/device.h"

#include "cuda/calibration.h"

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

/* The driver then takes every later copy between the two, of images too, through the host. */
static fg_status disable_peer_access(const fg_device *device, const fg_device *peer, fg_error *error) {
    if (device->ordinal == peer->ordinal)
        return FG_OK;
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    cudaError_t result = cudaDeviceDisablePeerAccess(peer->ordinal);
    return result == cudaSuccess || result == cudaErrorPeerAccessNotEnabled
               ? FG_OK
               : fg_cuda_failure(device, result, "cudaDeviceDisablePeerAccess", error);
}

/* With an IOMMU on PCIe, a copy between GPUs can succeed and be corrupt. */
fg_status fg_cuda_verify_copy(fg_device *device, const fg_device *peer, fg_error *error) {
    bool same = false;
    FG_TRY(compare_weights(device, peer, &same, error));
    if (same)
        return FG_OK;
    FG_TRY(disable_peer_access(device, peer, error));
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

/* Later programs are probed again when first needed: the peer's thread may be doing just that. */
static void copy_verdict(fg_cuda_network *network, const fg_cuda_network *peer) {
    fg_verdict *verdict = &network->verdict;
    *verdict =
        (fg_verdict){.first_program = peer->verdict.first_program, .magnitude = peer->verdict.magnitude};
    for (int i = 0; i <= verdict->first_program; i++) {
        verdict->tried[i] = peer->verdict.tried[i];
        verdict->errors[i] = peer->verdict.errors[i];
    }
    fg_gpu_program_limit_paired(&network->plan, peer->programs.at[0].paired_count, network->programs.at);
    for (int i = 0; i < network->programs.at[0].step_count; i++)
        network->programs.at[0].steps[i].packed_for = peer->programs.at[0].steps[i].packed_for;
}

static fg_status copy_from_peer(fg_device *device, const fg_device *peer, fg_error *error) {
    int reachable = 0;
    if (device->ordinal != peer->ordinal)
        FG_CUDA_TRY(cudaDeviceCanAccessPeer(&reachable, device->ordinal, peer->ordinal));
    if (reachable && cudaDeviceEnablePeerAccess(peer->ordinal, 0) != cudaSuccess)
        (void)cudaGetLastError(); /* without peer access the driver copies through the host */
    FG_CUDA_TRY(cudaMemcpyPeerAsync(device->weights_block, device->ordinal, peer->weights_block,
                                    peer->ordinal, device->weights_bytes, device->compute));
    device->probe.squared_norm_limit = peer->probe.squared_norm_limit;
    for (int i = 0; i < device->model->network_count; i++)
        copy_verdict(&device->networks[i], &peer->networks[i]);
    return fg_cuda_verify_copy(device, peer, error);
}

static bool packs_alike(const fg_device *device, const fg_device *peer) {
    const fg_gpu_abilities *own = &device->networks->plan.abilities, *other = &peer->networks->plan.abilities;
    return own->family == other->family && own->shared_bytes == other->shared_bytes &&
           own->truncation_loss == other->truncation_loss;
}

fg_status fg_cuda_load(fg_device *device, const fg_device *peer, fg_error *error) {
    fg_cuda_network *end = device->networks + device->model->network_count;
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    if (peer && packs_alike(device, peer))
        return copy_from_peer(device, peer, error);
    for (fg_cuda_network *network = device->networks; network < end; network++)
        FG_TRY(fg_cuda_upload_constants(device, network, error));
    if (device->probe.count > 0) {
        FG_TRY(fg_cuda_run_reference(device, error));
        for (fg_cuda_network *network = device->networks; network < end; network++)
            FG_TRY(fg_cuda_scale_maps(device, &network->plan, error));
        FG_TRY(fg_cuda_choose_programs(device, error));
        for (fg_cuda_network *network = device->networks; network < end; network++)
            FG_TRY(fg_cuda_release_constants(device, network, error));
    }
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}
