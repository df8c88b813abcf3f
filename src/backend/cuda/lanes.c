/* Batches in flight. Upload, kernels and download each have a stream, chained by the lane's events. */
#include "backend/cuda/device.h"

#include "base/clock.h"

#include <inttypes.h>
#include <string.h>

static cudaStream_t stream_for(const fg_device *device, cudaStream_t own) {
    return device->options.streams == 1 ? device->compute : own;
}

/* Whether kernels write the caller's memory themselves. */
static bool writes_in_place(const fg_device *device) {
    return device->options.memory != FG_MEMORY_PINNED && device->options.memory != FG_MEMORY_PAGEABLE;
}

static cudaError_t mark(const fg_lane *lane, int event, cudaStream_t stream) {
    return lane->events[event] ? cudaEventRecord(lane->events[event], stream) : cudaSuccess;
}

static cudaError_t prefetch(const fg_device *device, const fg_lane *lane, bool to_host, cudaStream_t stream) {
    size_t bytes = lane->batch.count * device->image_bytes;
    if (device->options.memory != FG_MEMORY_MANAGED_PREFETCH)
        return cudaSuccess;
#if CUDART_VERSION >= 13000
    struct cudaMemLocation location = {.type = to_host ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice,
                                       .id = device->ordinal};
    return cudaMemPrefetchAsync(lane->destination, bytes, location, 0, stream);
#else
    return cudaMemPrefetchAsync(lane->destination, bytes, to_host ? cudaCpuDeviceId : device->ordinal,
                                stream);
#endif
}

static cudaError_t upload_array(void *to, void *pinned, const void *from, size_t bytes, cudaStream_t stream) {
    if (!from)
        return cudaSuccess;
    memcpy(pinned, from, bytes);
    return cudaMemcpyAsync(to, pinned, bytes, cudaMemcpyHostToDevice, stream);
}

static fg_status upload(fg_device *device, fg_lane *lane, fg_error *error) {
    const fg_batch *batch = &lane->batch;
    cudaStream_t stream = stream_for(device, device->upload);
    FG_CUDA_TRY(mark(lane, FG_EVENT_UPLOADING, stream));
    FG_CUDA_TRY(upload_array(lane->latents, lane->host_latents, batch->latents,
                             batch->count * (size_t)device->model->latent_size * sizeof(float), stream));
    FG_CUDA_TRY(
        upload_array(lane->labels, lane->host_labels, batch->labels, batch->count * sizeof(int32_t), stream));
    FG_CUDA_TRY(upload_array(lane->indices, lane->host_indices, batch->indices,
                             batch->count * sizeof(uint64_t), stream));
    FG_CUDA_TRY(prefetch(device, lane, false, stream));
    FG_CUDA_TRY(mark(lane, FG_EVENT_UPLOADED, stream));
    FG_CUDA_TRY(cudaStreamWaitEvent(device->compute, lane->events[FG_EVENT_UPLOADED], 0));
    return FG_OK;
}

static fg_status download(fg_device *device, fg_lane *lane, fg_error *error) {
    cudaStream_t stream = stream_for(device, device->download);
    FG_CUDA_TRY(mark(lane, FG_EVENT_COMPUTED, device->compute));
    FG_CUDA_TRY(cudaStreamWaitEvent(stream, lane->events[FG_EVENT_COMPUTED], 0));
    FG_CUDA_TRY(mark(lane, FG_EVENT_DOWNLOADING, stream));
    if (!writes_in_place(device))
        FG_CUDA_TRY(cudaMemcpyAsync(lane->destination, lane->images, lane->batch.count * device->image_bytes,
                                    cudaMemcpyDeviceToHost, stream));
    FG_CUDA_TRY(prefetch(device, lane, true, stream));
    FG_CUDA_TRY(
        cudaMemcpyAsync(lane->host_flags, lane->flags, lane->batch.count, cudaMemcpyDeviceToHost, stream));
    FG_CUDA_TRY(mark(lane, FG_EVENT_DONE, stream));
    return FG_OK;
}

static fg_chain chain_of(const fg_device *device, const fg_lane *lane, int tier_place) {
    const fg_batch *batch = &lane->batch;
    return (fg_chain){
        .tier = device->plan.tiers[tier_place],
        .source = {.latents = batch->latents ? lane->latents : NULL,
                   .labels = batch->labels ? lane->labels : NULL,
                   .indices = batch->indices ? lane->indices : NULL,
                   .first = batch->first,
                   .seeding = batch->seeding},
        .count = (int)batch->count,
        .pixels = device->options.pixels,
        .images = lane->images,
        .flags = lane->flags,
    };
}

fg_status fg_cuda_submit(fg_device *device, int lane_index, const fg_batch *batch, void *images,
                         fg_error *error) {
    fg_lane *lane = &device->lanes[lane_index];
    if (batch->count == 0 || batch->count > device->batch)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: a batch of %zu images (expected 1 to %zu)",
                       device->ordinal, batch->count, device->batch);
    lane->batch = *batch;
    lane->destination = images;
    fg_chain chain = chain_of(device, lane, device->first_tier);
    if (writes_in_place(device))
        chain.images = images;
    if (device->options.timed && !batch->untimed)
        chain.marks = lane->events + FG_EVENT_LAYER;

    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_TRY(upload(device, lane, error));
    FG_TRY(fg_cuda_run_chain(device, &chain, error));
    return download(device, lane, error);
}

/* Makes the picked images again on a later tier, and copies them over the first attempt. */
static fg_status remake(fg_device *device, fg_lane *lane, int tier_place, int count, fg_error *error) {
    fg_chain chain = chain_of(device, lane, tier_place);
    chain.source.picks = lane->picks;
    chain.count = count;
    FG_TRY(fg_cuda_run_chain(device, &chain, error));
    for (int begin = 0, end = 1; begin < count; begin = end++) {
        while (end < count && lane->picks[end] == lane->picks[end - 1] + 1)
            end++;
        FG_CUDA_TRY(
            cudaMemcpyAsync((char *)lane->destination + (size_t)lane->picks[begin] * device->image_bytes,
                            (char *)lane->images + (size_t)begin * device->image_bytes,
                            (size_t)(end - begin) * device->image_bytes, cudaMemcpyDefault, device->compute));
    }
    FG_CUDA_TRY(cudaMemcpyAsync(lane->host_flags, lane->flags, (size_t)count, cudaMemcpyDeviceToHost,
                                device->compute));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}

/* Takes flagged images down the ladder until none is left. */
static fg_status repair(fg_device *device, fg_lane *lane, fg_error *error) {
    int count = (int)lane->batch.count;
    for (int i = 0; i < count; i++)
        lane->picks[i] = i;
    for (int place = device->first_tier + 1;; place++) {
        int flagged = 0;
        for (int i = 0; i < count; i++)
            if (lane->host_flags[i])
                lane->picks[flagged++] = lane->picks[i];
        count = flagged;
        if (count == 0)
            return FG_OK;
        if (place == device->plan.tier_count)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "image %" PRIu64
                           " holds NaN or infinity: its latent or the model overflows float32",
                           fg_batch_index(&lane->batch, (size_t)lane->picks[0]));
        FG_TRY(fg_cuda_find_tier(device, &place, error));
        FG_TRY(remake(device, lane, place, count, error));
    }
}

static fg_status read_times(fg_device *device, const fg_lane *lane, fg_batch_times *times, fg_error *error) {
    int layer_count = device->plan.step_count;
    double at[FG_EVENT_COUNT] = {0};
    FG_CUDA_TRY(cudaEventRecord(device->anchor, device->spare));
    FG_CUDA_TRY(cudaEventSynchronize(device->anchor));
    double now = fg_clock_seconds();
    for (int i = 0; i < FG_EVENT_LAYER + layer_count; i++) {
        float ago_ms = 0;
        FG_CUDA_TRY(cudaEventElapsedTime(&ago_ms, lane->events[i], device->anchor));
        at[i] = now - 1e-3 * ago_ms;
    }
    times->layers = device->spans;
    bool uploaded = lane->batch.latents || lane->batch.labels || lane->batch.indices;
    times->upload = uploaded ? (fg_span){at[FG_EVENT_UPLOADING], at[FG_EVENT_UPLOADED]} : (fg_span){0, 0};
    for (int i = 0; i < layer_count; i++)
        times->layers[i] = (fg_span){at[FG_EVENT_LAYER + i],
                                     at[i + 1 < layer_count ? FG_EVENT_LAYER + i + 1 : FG_EVENT_COMPUTED]};
    times->download = (fg_span){at[FG_EVENT_DOWNLOADING], at[FG_EVENT_DONE]};
    return FG_OK;
}

fg_status fg_cuda_wait(fg_device *device, int lane_index, fg_batch_times *times, fg_error *error) {
    fg_lane *lane = &device->lanes[lane_index];
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_CUDA_TRY(cudaEventSynchronize(lane->events[FG_EVENT_DONE]));
    if (times && device->options.timed)
        FG_TRY(read_times(device, lane, times, error));
    return memchr(lane->host_flags, 1, lane->batch.count) ? repair(device, lane, error) : FG_OK;
}
