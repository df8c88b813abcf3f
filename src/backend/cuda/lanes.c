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
    cudaStream_t stream = stream_for(device, device->download);
    FG_CUDA_TRY(mark(lane, FG_EVENT_COMPUTED, device->compute));
    FG_CUDA_TRY(cudaStreamWaitEvent(stream, lane->events[FG_EVENT_COMPUTED], 0));
    FG_CUDA_TRY(mark(lane, FG_EVENT_DOWNLOADING, stream));
    if (!writes_in_place(device))
        FG_CUDA_TRY(cudaMemcpyAsync(lane->destination, lane->images, lane->batch.count * device->image_bytes,
                                    cudaMemcpyDefault, stream));
    FG_CUDA_TRY(prefetch(device, lane, true, stream));
    FG_CUDA_TRY(
        cudaMemcpyAsync(lane->host_flags, lane->flags, lane->batch.count, cudaMemcpyDeviceToHost, stream));
    FG_CUDA_TRY(mark(lane, FG_EVENT_DONE, stream));
    return FG_OK;
}

/* The whole batch on one program. */
static fg_gpu_run run_of(fg_device *device, const fg_lane *lane, int place) {
    const fg_batch *batch = &lane->batch;
    return (fg_gpu_run){
        .program = &device->programs[place],
        .source = {.rows = batch->latents ? lane->rows : NULL,
                   .labels = batch->labels ? lane->labels : NULL,
                   .indices = batch->indices ? lane->indices : NULL,
                   .first = batch->first,
                   .seeding = batch->seeding},
        .count = (int)batch->count,
        .pixels = device->options.pixels,
        .images = writes_in_place(device) ? lane->destination : lane->images,
        .flags = lane->flags,
        .observer = device->options.observer,
    };
}

/* Makes `count` of the batch's images, which `picks` names, and puts them in their places. */
static fg_status make_picked(fg_device *device, fg_lane *lane, fg_gpu_run run, const int32_t *picks,
                             int count, fg_error *error) {
    if (count == run.count || count == 0)
        return count ? fg_cuda_run(device, &run, error) : FG_OK;
    void *images = run.images;
    run.source.picks = picks;
    run.count = count;
    run.images = device->picked_images;
    run.flags = device->picked_flags;
    FG_TRY(fg_cuda_run(device, &run, error));
    FG_CUDA_TRY(fg_cuda_scatter(run.images, device->image_bytes, picks, images, lane->flags,
                                (fg_launch){.stream = device->compute, .count = count, .flags = run.flags}));
    return FG_OK;
}

/* Finds the latents that the first program would flag for their size alone, so that their images are made
 * only once. Seeded latents of the probe's own distribution hardly ever are such, and are not worth the wait.
 */
static fg_status sort_latents(fg_device *device, fg_lane *lane, int *later_place, fg_error *error) {
    const fg_batch *batch = &lane->batch;
    fg_gpu_run run = run_of(device, lane, device->first_place);
    fg_cuda_source source = fg_cuda_source_of(device, &run);
    memset(lane->places, device->first_place, batch->count);
    if (isinf(source.energy_limit) ||
        (!batch->latents && batch->seeding.distribution == device->model->distribution &&
         fabsf(batch->seeding.scale) <= 1))
        return FG_OK;
    fg_launch launch = {
        .stream = stream_for(device, device->upload), .count = run.count, .flags = lane->host_flags};
    FG_CUDA_TRY(fg_cuda_source_node(&source, device->model->graph.nodes, NULL, launch));
    FG_CUDA_TRY(cudaStreamSynchronize(launch.stream));
    if (!memchr(lane->host_flags, 1, batch->count))
        return FG_OK;
    ++*later_place;
    FG_TRY(fg_cuda_find_tier(device, later_place, error));
    for (size_t i = 0; i < batch->count; i++)
        lane->places[i] = (uint8_t)(lane->host_flags[i] ? *later_place : device->first_place);
    return FG_OK;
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
    int later_place = device->first_place, picked = 0;
    FG_TRY(sort_latents(device, lane, &later_place, error));
    for (int place = device->first_place; place <= later_place; place++) {
        int first = picked;
        for (int i = 0; i < (int)batch->count; i++)
            if (lane->places[i] == place)
                lane->picks[picked++] = i;
        fg_gpu_run run = run_of(device, lane, place);
        run.marks = device->options.timed && !batch->untimed ? lane->events + FG_EVENT_LAYER : NULL;
        FG_TRY(make_picked(device, lane, run, lane->picks + first, picked - first, error));
    }
    return download(device, lane, error);
}

/* Makes the picked images again, and copies them over the first attempt. */
static fg_status remake(fg_device *device, fg_lane *lane, int place, int count, fg_error *error) {
    FG_TRY(make_picked(device, lane, run_of(device, lane, place), lane->picks, count, error));
    for (int begin = 0, end = 1; begin < count && !writes_in_place(device); begin = end++) {
        while (end < count && lane->picks[end] == lane->picks[end - 1] + 1)
            end++;
        size_t offset = (size_t)lane->picks[begin] * device->image_bytes;
        FG_CUDA_TRY(cudaMemcpyAsync((char *)lane->destination + offset, (char *)lane->images + offset,
                                    (size_t)(end - begin) * device->image_bytes, cudaMemcpyDefault,
                                    device->compute));
    }
    FG_CUDA_TRY(cudaMemcpyAsync(lane->host_flags, lane->flags, lane->batch.count, cudaMemcpyDeviceToHost,
                                device->compute));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}

/* Takes each flagged image from one program to the next until none is left. */
static fg_status repair(fg_device *device, fg_lane *lane, fg_error *error) {
    for (int place = device->first_place; place < device->program_count; place++) {
        int count = 0, next = place + 1;
        for (int i = 0; i < (int)lane->batch.count; i++)
            if (lane->host_flags[i] && lane->places[i] == place)
                lane->picks[count++] = i;
        if (count == 0)
            continue;
        if (next == device->program_count)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "image %" PRIu64
                           " holds NaN or infinity: its latent or the model overflows float32",
                           fg_batch_index(&lane->batch, (size_t)lane->picks[0]));
        FG_TRY(fg_cuda_find_tier(device, &next, error));
        for (int i = 0; i < count; i++)
            lane->places[lane->picks[i]] = (uint8_t)next;
        FG_TRY(remake(device, lane, next, count, error));
    }
    return FG_OK;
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
    for (int i = device->model->layer_count; i-- > 0;) {
        device->spans[i].end =
            i + 1 < device->model->layer_count ? device->spans[i + 1].begin : at[FG_EVENT_COMPUTED];
        FG_TRY(time_of(device, lane->events[FG_EVENT_LAYER + i], now, &device->spans[i].begin, error));
    }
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
