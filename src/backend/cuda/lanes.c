/* Batches in flight. Upload, kernels and download each have a stream, chained by the lane's events. */
#include "backend/cuda/device.h"

#include "base/clock.h"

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
    cudaStream_t stream = fg_cuda_stream_for(device, device->upload);
    FG_CUDA_TRY(mark(lane, FG_EVENT_UPLOADING, stream));
    FG_CUDA_TRY(upload_array(lane->rows, lane->host_rows, batch->latents,
                             batch->count * (size_t)device->model->row_size * sizeof(float), stream));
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
    cudaStream_t stream = fg_cuda_stream_for(device, device->download);
    FG_CUDA_TRY(mark(lane, FG_EVENT_COMPUTED, device->compute));
    FG_CUDA_TRY(cudaStreamWaitEvent(stream, lane->events[FG_EVENT_COMPUTED], 0));
    FG_CUDA_TRY(mark(lane, FG_EVENT_DOWNLOADING, stream));
    if (!fg_cuda_writes_in_place(device))
        FG_CUDA_TRY(cudaMemcpyAsync(lane->destination, lane->images, lane->batch.count * device->image_bytes,
                                    cudaMemcpyDefault, stream));
    FG_CUDA_TRY(prefetch(device, lane, true, stream));
    FG_CUDA_TRY(
        cudaMemcpyAsync(lane->host_flags, lane->flags, lane->batch.count, cudaMemcpyDeviceToHost, stream));
    FG_CUDA_TRY(mark(lane, FG_EVENT_DONE, stream));
    return FG_OK;
}

static fg_status compute(fg_device *device, fg_lane *lane, fg_error *error) {
    FG_TRY(fg_cuda_make_images(device, lane, error));
    return download(device, lane, error);
}

fg_status fg_cuda_submit(fg_device *device, int lane_index, const fg_batch *batch, void *images,
                         fg_error *error) {
    fg_lane *lane = &device->lanes[lane_index];
    if (batch->count == 0 || batch->count > device->batch)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: a batch of %zu images (expected 1 to %zu)",
                       device->ordinal, batch->count, device->batch);
    lane->batch = *batch;
    lane->destination = images;
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_TRY(upload(device, lane, error));
    return fg_model_is_list(device->model) ? FG_OK : compute(device, lane, error);
}

/* The time of an event on the host's clock, given that of the anchor. */
static fg_status time_of(const fg_device *device, cudaEvent_t event, double now, double *at,
                         fg_error *error) {
    float ago_ms = 0;
    FG_CUDA_TRY(cudaEventElapsedTime(&ago_ms, event, device->anchor));
    *at = now - 1e-3 * ago_ms;
    return FG_OK;
}

static fg_status read_times(fg_device *device, const fg_lane *lane, fg_batch_times *times, fg_error *error) {
    double at[FG_EVENT_LAYER];
    FG_CUDA_TRY(cudaEventRecord(device->anchor, device->spare));
    FG_CUDA_TRY(cudaEventSynchronize(device->anchor));
    double now = fg_clock_seconds();
    for (int i = 0; i < FG_EVENT_LAYER; i++)
        FG_TRY(time_of(device, lane->events[i], now, &at[i], error));
    bool uploaded = lane->batch.latents || lane->batch.labels || lane->batch.indices;
    *times = (fg_batch_times){.upload = uploaded ? (fg_span){at[FG_EVENT_UPLOADING], at[FG_EVENT_UPLOADED]}
                                                 : (fg_span){0, 0},
                              .download = {at[FG_EVENT_DOWNLOADING], at[FG_EVENT_DONE]},
                              .layers = device->spans};
    for (int network = 0; network < device->model->network_count; network++) {
        const cudaEvent_t *marks = lane->events + fg_cuda_first_event(device->model, network);
        fg_span *spans = device->spans + fg_model_first_layer_of(device->model, network);
        for (int i = 0; i < device->model->networks[network].layer_count; i++) {
            FG_TRY(time_of(device, marks[i], now, &spans[i].begin, error));
            FG_TRY(time_of(device, marks[i + 1], now, &spans[i].end, error));
        }
    }
    return FG_OK;
}

/* A list is launched only here, since that takes as long as its batch does. */
fg_status fg_cuda_wait(fg_device *device, int lane_index, fg_batch_times *times, fg_error *error) {
    fg_lane *lane = &device->lanes[lane_index];
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    if (fg_model_is_list(device->model))
        FG_TRY(compute(device, lane, error));
    FG_CUDA_TRY(cudaEventSynchronize(lane->events[FG_EVENT_DONE]));
    if (device->options.progress && !fg_model_is_list(device->model))
        device->options.progress->invocations += lane->batch.count;
    if (times && device->options.timed)
        FG_TRY(read_times(device, lane, times, error));
    return fg_cuda_repair_images(device, lane, error);
}
