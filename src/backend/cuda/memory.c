/* A GPU's memory: what limits a batch, the three blocks that hold everything, and the caller's images. */
#include "backend/cuda/device.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 1024,
    MAX_FAST_BATCH = 8192,   /* larger batches are no faster */
    BATCH_BYTES = 192 << 20, /* of images */
    BATCH_VALUES = 1 << 30,  /* of the largest map */
    MIN_FAST_BATCH = 64, /* however large the maps: a batch's smallest layers take as long for fewer images */
    PROBE_BYTES = 32 << 20, /* that the arena may take for the probe, however small the batch */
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

static size_t lay_out_weights(fg_device *device, block weights) {
    const fg_graph *graph = &device->model->graph;
    device->parameters = carve_floats(&weights, device->model->parameter_count);
    device->probe.reference =
        carve_floats(&weights, (size_t)device->probe.count * (size_t)device->probe.sample_size);
    for (int i = 0; i < graph->node_count; i++) {
        fg_scales *scales = &device->plan.values[graph->nodes[i].output].scales;
        scales->scales = scales->channels ? carve_floats(&weights, (size_t)scales->channels) : NULL;
        if (device->plan.nodes[i].kernel->call != FG_CALL_TENSOR)
            continue;
        fg_packed *packed = &device->plan.nodes[i].packed;
        size_t channels = (size_t)fg_pitch(fg_node_epilogue_shape(&graph->nodes[i]).channels);
        packed->weights =
            carve(&weights, FG_SCHEME_COUNT * fg_packed_plane_size(packed) * sizeof *packed->weights);
        packed->winograd_weights = carve(&weights, packed->winograd.size * sizeof *packed->winograd_weights);
        packed->multipliers = carve_floats(&weights, channels);
        packed->biases = carve_floats(&weights, channels);
    }
    return weights.bytes;
}

/* The first program makes a whole batch at once. The others make as many images as fit in the same arena. */
static void size_arena(fg_device *device) {
    size_t largest = 1, indexable = INT32_MAX / device->plan.largest_map;
    for (int i = 0; i < device->program_count; i++)
        largest = FG_MAX(largest, device->programs[i].image_bytes);
    size_t probed = FG_MAX(FG_MIN((size_t)device->probe.count, PROBE_BYTES / largest), 1);
    device->arena_bytes = FG_MAX(device->batch * device->programs[0].image_bytes, probed * largest);
    for (fg_gpu_program *program = device->programs; program < device->programs + device->program_count;
         program++)
        program->capacity = (int)FG_MIN(
            FG_MIN(device->arena_bytes / program->image_bytes, FG_MAX(device->batch, probed)), indexable);
}

/* The tiles' tables are the only part that is filled before the work begins. */
static size_t lay_out_work(fg_device *device, const fg_tile_plan *tiles, block work) {
    const fg_graph *graph = &device->model->graph;
    size_t batch = device->batch, widest = 0;
    size_t probed = (size_t)FG_MIN(device->probe.count, device->programs[device->program_count - 1].capacity);
    device->arena = carve(&work, device->arena_bytes);
    device->probe.images = carve_floats(&work, probed * fg_shape_size(fg_model_image(device->model)));
    device->probe.flags = carve(&work, probed + FG_TILE_COLUMNS);
    device->picked_images = carve(&work, device->program_count > 1 ? batch * device->image_bytes : 0);
    device->picked_flags = carve(&work, batch + FG_TILE_COLUMNS);
    for (fg_gpu_program *program = device->programs; program < device->programs + device->program_count;
         program++)
        program->tables = carve_floats(&work, program->table_floats);
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->rows = carve_floats(&work, batch * (size_t)device->model->row_size);
        lane->labels = carve(&work, batch * sizeof *lane->labels);
        lane->indices = carve(&work, batch * sizeof *lane->indices);
        lane->flags = carve(&work, batch + FG_TILE_COLUMNS);
        lane->images = carve(&work, batch * device->image_bytes);
    }
    for (int i = 0; i < graph->node_count; i++) {
        void *tables = tiles ? carve(&work, tiles[i].bytes) : NULL;
        if (tables && tiles[i].starts)
            device->plan.nodes[i].tiles = fg_tiles_moved(tiles[i], tables);
        if (device->plan.nodes[i].kernel->call == FG_CALL_TENSOR)
            widest = FG_MAX(widest, (size_t)fg_node_epilogue_shape(&graph->nodes[i]).channels);
    }
    device->scratch = carve_floats(&work, widest);
    return work.bytes;
}

static size_t lay_out_pinned(fg_device *device, block pinned) {
    size_t batch = device->batch;
    device->probe.differences = carve_floats(&pinned, (size_t)device->probe.count);
    device->probe.labels = carve(&pinned, (size_t)device->probe.count * sizeof *device->probe.labels);
    device->checksums = carve(&pinned, 2 * sizeof *device->checksums);
    for (size_t i = 0; i < FG_LENGTH(device->stages); i++)
        device->stages[i] = carve(&pinned, FG_MIN(FG_STAGE_BYTES, device->weights_bytes));
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->host_rows = carve_floats(&pinned, batch * (size_t)device->model->row_size);
        lane->host_labels = carve(&pinned, batch * sizeof *lane->host_labels);
        lane->host_indices = carve(&pinned, batch * sizeof *lane->host_indices);
        lane->picks = carve(&pinned, batch * sizeof *lane->picks);
        lane->host_flags = carve(&pinned, batch);
        lane->places = carve(&pinned, batch);
    }
    return pinned.bytes;
}

static fg_status create_programs(fg_device *device, fg_error *error) {
    bool fast = device->plan.is_fast;
    const fg_tier tiers[] = {fast ? FG_SCHEME_HALF : FG_SCHEME_PAIRED, FG_SCHEME_SPLIT, FG_FORMAT_FLOAT};
    for (size_t i = !device->plan.uses_tensor_cores ? 2 : !fast && device->plan.paired_value_count == 0;
         i < FG_LENGTH(tiers); i++)
        if (!fg_gpu_program_create(&device->plan, tiers[i], &device->programs[device->program_count++]))
            return fg_cuda_out_of_host_memory(device, error);
    return FG_OK;
}

static size_t work_bytes(fg_device *device, size_t batch) {
    device->batch = batch;
    size_arena(device);
    return lay_out_work(device, NULL, (block){0});
}

/* Only conv_sm90 has tiles of 256 images. */
static size_t batch_multiple(const fg_gpu_plan *plan) {
    for (int i = 0; i < plan->model->graph.node_count; i++)
        if (plan->nodes[i].kernel->run_tensor == fg_cuda_conv_sm90)
            return FG_TILE_COLUMNS;
    return 1;
}

fg_status fg_cuda_plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                       fg_batch_limits *limits, fg_error *error) {
    device->model = model;
    device->options = *options;
    device->image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(options->pixels.dtype);
    FG_TRY(fg_gpu_plan_model(model, options, device->abilities, &device->plan, error));
    FG_TRY(create_programs(device, error));
    if (device->program_count > 1)
        fg_cuda_size_probe(device);
    device->weights_bytes = lay_out_weights(device, (block){0});

    /* Half is left for images that stay on the device, and for other ranks on this GPU. */
    size_t free_bytes = 0, total_bytes = 0;
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
    size_t usable = (free_bytes - FG_MIN(free_bytes, device->weights_bytes)) / 2,
           largest = INT32_MAX / device->plan.largest_map;
    while (largest > 1 && work_bytes(device, largest) > usable)
        largest -= FG_CEIL_DIV(largest, 8);
    size_t fastest = FG_MIN(FG_MIN(BATCH_BYTES / device->image_bytes,
                                   FG_MAX(BATCH_VALUES / device->plan.largest_map, MIN_FAST_BATCH)),
                            MAX_FAST_BATCH);
    *limits = (fg_batch_limits){FG_MAX(fastest, 1), largest, batch_multiple(&device->plan)};
    return FG_OK;
}

static fg_status allocate_block(const fg_device *device, void **memory, size_t bytes, const char *what,
                                fg_error *error) {
    cudaError_t result = cudaMalloc(memory, FG_MAX(bytes, 1));
    if (result != cudaErrorMemoryAllocation)
        return result == cudaSuccess ? FG_OK : fg_cuda_failure(device, result, "cudaMalloc", error);
    size_t free_bytes = 0, total_bytes = 0;
    FG_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
    return FG_FAIL(error, FG_FAILURE, "GPU %d: too little memory: %zu of %zu MiB are free, and %s %zu MiB",
                   device->ordinal, free_bytes >> 20, total_bytes >> 20, what, FG_CEIL_DIV(bytes, 1 << 20));
}

static fg_status reserve_work(fg_device *device, fg_tile_plan *tiles, fg_error *error) {
    const fg_graph *graph = &device->model->graph;
    int capacity = device->programs[0].capacity;
    for (int i = 1; i < device->program_count; i++)
        capacity = FG_MAX(capacity, device->programs[i].capacity);
    for (int i = 0; i < graph->node_count; i++) {
        fg_gpu_node *own = &device->plan.nodes[i];
        fg_conv conv = fg_node_conv(&graph->nodes[i]);
        if (own->kernel->run_tensor == fg_cuda_conv_sm90 &&
            !fg_tiles_plan(&conv, fg_tiles_choose_pixels(&conv), capacity, device->abilities.multiprocessors,
                           &tiles[i]))
            return fg_cuda_out_of_host_memory(device, error);
    }
    FG_TRY(allocate_block(device, &device->work_block, lay_out_work(device, tiles, (block){0}),
                          device->batch == 1 ? "a batch of one image needs" : "a batch needs", error));
    lay_out_work(device, tiles, (block){device->work_block, 0});
    for (int i = 0; i < graph->node_count; i++)
        if (tiles[i].starts)
            FG_TRY(fg_cuda_copy(device, (void *)device->plan.nodes[i].tiles.starts, tiles[i].starts,
                                tiles[i].bytes, error));
    return FG_OK;
}

static fg_status create_events(fg_device *device, fg_error *error) {
    bool timed = device->options.timed;
    device->event_count = FG_EVENT_LAYER + (timed ? device->model->layer_count : 0);
    device->spans = calloc((size_t)device->model->layer_count, sizeof *device->spans);
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->events = calloc((size_t)device->event_count, sizeof(cudaEvent_t));
        if (!lane->events || !device->spans)
            return fg_cuda_out_of_host_memory(device, error);
        for (int i = 0; i < (timed ? device->event_count : FG_EVENT_UPLOADING); i++)
            FG_CUDA_TRY(cudaEventCreateWithFlags(
                &lane->events[i],
                (timed ? 0 : cudaEventDisableTiming) |
                    (i == FG_EVENT_DONE && device->options.sleeps ? cudaEventBlockingSync : 0)));
    }
    return FG_OK;
}

fg_status fg_cuda_reserve(fg_device *device, size_t batch, fg_error *error) {
    const fg_model *model = device->model;
    device->batch = batch;
    size_arena(device);
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_TRY(allocate_block(device, &device->weights_block, device->weights_bytes, "the weights need", error));
    lay_out_weights(device, (block){device->weights_block, 0});
    /* The peaks that become scales start at zero, and a peer copies the whole block with the gaps between its
     * parts. */
    FG_CUDA_TRY(cudaMemsetAsync(device->weights_block, 0, device->weights_bytes, device->compute));

    fg_tile_plan *tiles = calloc((size_t)model->graph.node_count, sizeof *tiles);
    fg_status status = tiles ? reserve_work(device, tiles, error) : fg_cuda_out_of_host_memory(device, error);
    for (int i = 0; tiles && i < model->graph.node_count; i++)
        fg_tiles_free(&tiles[i]);
    free(tiles);
    FG_TRY(status);

    FG_CUDA_TRY(
        cudaHostAlloc(&device->pinned_block, lay_out_pinned(device, (block){0}), cudaHostAllocMapped));
    lay_out_pinned(device, (block){device->pinned_block, 0});
    for (int64_t i = 0, count = device->probe.count; i < count && model->class_count > 0; i++)
        device->probe.labels[i] =
            (int32_t)(model->class_count > count ? i * model->class_count / count : i % model->class_count);
    return create_events(device, error);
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
