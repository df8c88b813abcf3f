/* A GPU's memory: the batch size, the three blocks that hold everything else, and the caller's images. */
#include "backend/cuda/device.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 1024,
    MOST_BATCH = 8192,       /* larger batches are no faster */
    BATCH_BYTES = 128 << 20, /* of images */
    BATCH_VALUES = 1 << 29,  /* of the largest map */
    LEAST_BATCH = 256,       /* one tile of the widest kind */
};

/* Hands out parts of one allocation. With no base it only adds up their sizes. */
typedef struct {
    char *base;
    size_t bytes;
} block;

static void *carve(block *from, size_t bytes) {
    void *part = from->base ? from->base + from->bytes : NULL;
    from->bytes += FG_ROUND_UP(bytes, ALIGNMENT);
    return part;
}

static float *carve_floats(block *from, size_t count) {
    return carve(from, count * sizeof(float));
}

static size_t probe_size(const fg_device *device) {
    return (size_t)device->probe_count * fg_shape_size(fg_model_image(device->model));
}

static size_t lay_out_weights(fg_device *device, block weights) {
    device->parameters = carve_floats(&weights, device->model->parameter_count);
    device->probe_reference = carve_floats(&weights, probe_size(device));
    for (int i = 0; i < device->plan.step_count; i++) {
        fg_step *step = &device->plan.steps[i];
        if (!step->kernel)
            continue;
        size_t channels = (size_t)fg_pitch(step->layer.out.channels);
        step->packed.weights = carve(&weights, FG_SCHEME_COUNT * fg_packed_plane_size(step->packed) * 2);
        step->packed.multipliers = carve_floats(&weights, channels);
        step->packed.biases = carve_floats(&weights, channels);
        step->in.scales =
            step->linked ? step[-1].out.scales : carve_floats(&weights, (size_t)step->in.shape.channels);
        step->out.scales =
            step->kernel->head ? NULL : carve_floats(&weights, (size_t)step->out.shape.channels);
    }
    return weights.bytes;
}

/* The widest matrix whose columns are measured. */
static size_t scratch_size(const fg_gpu_plan *plan) {
    int channels = 0;
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kernel)
            channels =
                FG_MAX(channels, FG_MAX(plan->steps[i].in.shape.channels, plan->steps[i].layer.out.channels));
    return (size_t)channels * FG_MEASURE_PARTS;
}

static size_t lay_out_work(fg_device *device, const fg_tile_plan *tiles, block work) {
    size_t batch = device->batch;
    size_t capacity = FG_MAX(batch, (size_t)device->probe_count);
    device->plane_size = FG_ROUND_UP(capacity * device->plan.largest_map, ALIGNMENT);
    for (size_t i = 0; i < FG_LENGTH(device->maps); i++)
        device->maps[i] = carve_floats(&work, device->plane_size);
    device->probe_images = carve_floats(&work, probe_size(device));
    device->probe_flags = carve(&work, FG_TILE_COLUMNS);
    device->scratch = carve_floats(&work, scratch_size(&device->plan));
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->latents = carve_floats(&work, batch * (size_t)device->model->latent_size);
        lane->labels = carve(&work, batch * sizeof *lane->labels);
        lane->indices = carve(&work, batch * sizeof *lane->indices);
        lane->flags = carve(&work, FG_ROUND_UP(batch, FG_TILE_COLUMNS));
        lane->images = carve(&work, batch * device->image_bytes);
    }
    for (int i = 0; i < device->plan.step_count; i++) {
        void *tables = carve(&work, tiles[i].bytes);
        if (tables && tiles[i].starts)
            device->plan.steps[i].tiles = fg_tiles_moved(tiles[i], tables);
    }
    return work.bytes;
}

static size_t lay_out_pinned(fg_device *device, block pinned) {
    size_t batch = device->batch;
    device->probe_differences = carve_floats(&pinned, FG_PROBE_IMAGES);
    for (size_t i = 0; i < FG_LENGTH(device->stages); i++)
        device->stages[i] =
            carve(&pinned, FG_MIN(FG_STAGE_BYTES, device->model->parameter_count * sizeof(float)));
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->host_latents = carve_floats(&pinned, batch * (size_t)device->model->latent_size);
        lane->host_labels = carve(&pinned, batch * sizeof *lane->host_labels);
        lane->host_indices = carve(&pinned, batch * sizeof *lane->host_indices);
        lane->picks = carve(&pinned, batch * sizeof *lane->picks);
        lane->host_flags = carve(&pinned, batch);
    }
    return pinned.bytes;
}

static size_t choose_batch(const fg_device *device) {
    const fg_device_options *options = &device->options;
    size_t batch = options->batch;
    if (batch == 0) {
        batch = FG_MIN(BATCH_BYTES / device->image_bytes, BATCH_VALUES / device->plan.largest_map);
        batch = FG_MIN(batch, MOST_BATCH);
        if (batch > LEAST_BATCH)
            batch -= batch % LEAST_BATCH;
    }
    return FG_MAX(FG_MIN(batch, INT32_MAX / device->plan.largest_map), 1);
}

/* FG_OK with no block means that this batch does not fit. */
static fg_status try_work_block(fg_device *device, fg_tile_plan *tiles, size_t *bytes, fg_error *error) {
    int capacity = FG_MAX((int)device->batch, device->probe_count);
    for (int i = 0; i < device->plan.step_count; i++) {
        const fg_step *step = &device->plan.steps[i];
        if (step->kernel && step->kernel->tiled &&
            !fg_tiles_plan(&step->layer, fg_tiles_choose_pixels(&step->layer), capacity,
                           device->abilities.multiprocessors, &tiles[i]))
            return FG_FAIL(error, FG_FAILURE, "GPU %d: out of host memory for layer %d", device->ordinal, i);
    }
    *bytes = lay_out_work(device, tiles, (block){0});

    /* Half is left for images that stay on the device, and for other ranks on this GPU. */
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    FG_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
    if (device->batch > 1 && *bytes > free_bytes / 2)
        return FG_OK;
    cudaError_t result = cudaMalloc(&device->work_block, *bytes);
    if (result != cudaSuccess) {
        device->work_block = NULL;
        return result == cudaErrorMemoryAllocation ? FG_OK
                                                   : fg_cuda_failure(device, result, "cudaMalloc", error);
    }

    lay_out_work(device, tiles, (block){device->work_block, 0});
    for (int i = 0; i < device->plan.step_count; i++)
        if (tiles[i].starts)
            FG_TRY(fg_cuda_copy(device, (void *)device->plan.steps[i].tiles.starts, tiles[i].starts,
                                tiles[i].bytes, error));
    return FG_OK;
}

static fg_status too_little_memory(const fg_device *device, size_t bytes, const char *what, fg_error *error) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    FG_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
    return FG_FAIL(error, FG_FAILURE, "GPU %d: too little memory: %zu of %zu MiB are free, and %s %zu MiB",
                   device->ordinal, free_bytes >> 20, total_bytes >> 20, what, FG_CEIL_DIV(bytes, 1 << 20));
}

static fg_status reserve_work(fg_device *device, fg_error *error) {
    for (device->batch = choose_batch(device);; device->batch /= 2) {
        fg_tile_plan tiles[FG_MAX_LAYERS] = {0};
        size_t bytes = 0;
        fg_status status = try_work_block(device, tiles, &bytes, error);
        for (int i = 0; i < device->plan.step_count; i++)
            fg_tiles_free(&tiles[i]);
        if (status != FG_OK || device->work_block)
            return status;
        if (device->batch == 1)
            return too_little_memory(device, bytes, "a batch of one image needs", error);
    }
}

fg_status fg_cuda_plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                       fg_batch_limits *limits, fg_error *error) {
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_TRY(fg_gpu_plan_model(model, options, device->abilities, &device->plan, error));
    if (device->plan.largest_map > INT32_MAX)
        return FG_FAIL(error, FG_BAD_INPUT, "a padded feature map holds %zu values (expected at most %d)",
                       device->plan.largest_map, INT32_MAX);
    device->model = model;
    device->options = *options;
    device->image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(options->pixels.dtype);
    if (device->plan.tier_count > 1)
        device->probe_count = (int)FG_MIN(FG_PROBE_IMAGES, INT32_MAX / device->plan.largest_map);
    *limits = (fg_batch_limits){choose_batch(device), INT32_MAX / device->plan.largest_map, LEAST_BATCH};
    return FG_OK;
}

fg_status fg_cuda_reserve(fg_device *device, size_t batch, fg_error *error) {
    const fg_device_options *options = &device->options;
    const fg_model *model = device->model;
    device->options.batch = batch;
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    device->weights_bytes = lay_out_weights(device, (block){0});
    cudaError_t result = cudaMalloc(&device->weights_block, device->weights_bytes);
    if (result == cudaErrorMemoryAllocation)
        return too_little_memory(device, device->weights_bytes, "the weights need", error);
    if (result != cudaSuccess)
        return fg_cuda_failure(device, result, "cudaMalloc", error);
    lay_out_weights(device, (block){device->weights_block, 0});
    /* A twin copies the whole block, with the gaps between its parts. */
    FG_CUDA_TRY(cudaMemsetAsync(device->weights_block, 0, device->weights_bytes, device->compute));

    FG_TRY(reserve_work(device, error));
    FG_CUDA_TRY(
        cudaHostAlloc(&device->pinned_block, lay_out_pinned(device, (block){0}), cudaHostAllocMapped));
    lay_out_pinned(device, (block){device->pinned_block, 0});

    int event_count = options->timed ? FG_EVENT_LAYER + model->layer_count : FG_EVENT_UPLOADING;
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++)
        for (int i = 0; i < event_count; i++)
            FG_CUDA_TRY(
                cudaEventCreateWithFlags(&lane->events[i], options->timed ? 0 : cudaEventDisableTiming));
    return FG_OK;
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
