/* Plans a model for one GPU, and lays out the three blocks that hold everything: weights, work and pinned
 * memory. */
#include "backend/cuda/device.h"

#include "backend/gpu/batch_size.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 1024,
    PROBE_BYTES = 32 << 20, /* that the arena may take for the probe, however small the batch */
    MIN_SIDE_CAPACITY = 16, /* images that a network besides the main one, such as a decoder, takes at once */
    LARGE_CONSTANTS =
        64 << 20, /* bytes from which a network's unpacked weights leave the GPU after loading */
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

static bool is_large(const fg_cuda_network *network) {
    return network->plan.uses_tensor_cores && network->plan.network->constant_bytes >= LARGE_CONSTANTS;
}

/* Gives room to each constant that a kernel other than those with packed weights reads. */
static void lay_out_resident(fg_cuda_network *network, block *weights) {
    const fg_graph *graph = network->plan.graph;
    for (int i = 0; i < graph->node_count; i++)
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            int value = graph->nodes[i].operands[slot].value;
            bool is_packed =
                slot == FG_OPERAND_B && fg_kernel_has(network->plan.nodes[i].kernel, FG_PACKS_WEIGHTS);
            if (value && fg_value_is_constant(graph, value) && !is_packed)
                network->resident[value] = carve(weights, (size_t)graph->values[value].size *
                                                              fg_element_bytes(graph->values[value].type));
        }
}

/* From the last node to the first, since a view's scales are some of its root's. */
static void lay_out_network(fg_cuda_network *network, block *weights) {
    fg_gpu_plan *plan = &network->plan;
    if (is_large(network))
        lay_out_resident(network, weights);
    else
        network->constants = carve(weights, plan->network->constant_bytes);
    network->programs.at[0].weights = carve(weights, network->programs.at[0].weight_bytes);
    for (int i = plan->graph->node_count; i-- > 0;) {
        const fg_node *node = &plan->graph->nodes[i];
        fg_gpu_value *value = &plan->values[node->output];
        if (value->root == node->output)
            value->scales.scales =
                value->scales.channels ? carve_floats(weights, (size_t)value->scales.channels) : NULL;
        else if (weights->base)
            value->scales.scales = plan->values[value->root].scales.scales + value->first_channel;
        if (!fg_kernel_has(plan->nodes[i].kernel, FG_PACKS_WEIGHTS))
            continue;
        fg_packed *packed = &plan->nodes[i].layout.packed;
        size_t channels = (size_t)fg_pitch(fg_node_epilogue_shape(node).channels);
        packed->multipliers = carve_floats(weights, channels);
        packed->biases = carve_floats(weights, channels);
    }
}

static size_t lay_out_weights(fg_device *device, block weights) {
    const fg_model *model = device->model;
    const fg_invocation_list *list = fg_model_calibration(model);
    fg_probe *probe = &device->probe;
    size_t count = (size_t)probe->count;
    for (int i = 0; i < model->network_count; i++)
        lay_out_network(&device->networks[i], &weights);
    for (int i = 0; count && i < list->count; i++) {
        int variable = list->at[i].output;
        probe->outputs[i].whole =
            variable ? carve_floats(&weights, count * model->variable_sizes[variable]) : NULL;
        probe->outputs[i].sample = carve_floats(&weights, count * (size_t)probe->outputs[i].sample_size);
    }
    probe->rows = model->probe_row_count ? carve_floats(&weights, count * (size_t)model->row_size) : NULL;
    return weights.bytes;
}

static size_t indexable_images(const fg_cuda_network *network) {
    return INT32_MAX / network->plan.largest_map;
}

static size_t probed_at_once(const fg_device *device, const fg_gpu_program *program) {
    return FG_MAX(FG_MIN((size_t)device->probe.count, PROBE_BYTES / FG_MAX(program->image_bytes, 1)), 1);
}

/* The main network's first program makes a whole batch at once. The others make as many images as fit in the
 * same arena. */
static void size_arena(fg_device *device) {
    device->arena_bytes = 0;
    for (int i = 0; i < device->model->network_count; i++) {
        const fg_gpu_programs *programs = &device->networks[i].programs;
        size_t images = i == device->main_network ? device->batch : FG_MIN(device->batch, MIN_SIDE_CAPACITY);
        device->arena_bytes = FG_MAX(device->arena_bytes, images * programs->at[0].image_bytes);
        for (const fg_gpu_program *program = programs->at; program < programs->at + programs->count;
             program++)
            device->arena_bytes =
                FG_MAX(device->arena_bytes, probed_at_once(device, program) * program->image_bytes);
    }
    for (fg_cuda_network *network = device->networks;
         network < device->networks + device->model->network_count; network++)
        for (fg_gpu_program *program = network->programs.at;
             program < network->programs.at + network->programs.count; program++)
            program->capacity = (int)FG_MIN(FG_MIN(device->arena_bytes / FG_MAX(program->image_bytes, 1),
                                                   FG_MAX(device->batch, probed_at_once(device, program))),
                                            indexable_images(network));
}

static size_t largest_capacity(const fg_cuda_network *network) {
    int capacity = 1;
    for (int i = 0; i < network->programs.count; i++)
        capacity = FG_MAX(capacity, network->programs.at[i].capacity);
    return (size_t)capacity;
}

/* `tiles` has a plan for each node of each network, or is NULL while a batch's size is sought. Their tables
 * are the only part that is filled before the work begins. */
static size_t lay_out_work(fg_device *device, const fg_tile_plan *tiles, block work) {
    const fg_model *model = device->model;
    size_t batch = device->batch, widest = 0, probed_floats = 0;
    device->arena = carve(&work, device->arena_bytes);
    for (fg_cuda_network *network = device->networks; network < device->networks + model->network_count;
         network++) {
        fg_gpu_programs *programs = &network->programs;
        size_t probed = (size_t)FG_MIN(device->probe.count, programs->at[programs->count - 1].capacity);
        probed_floats =
            FG_MAX(probed_floats, probed * fg_shape_size(fg_network_output(network->plan.network)));
        for (int i = 0; i < programs->count; i++)
            programs->at[i].tables = carve_floats(&work, programs->at[i].table_floats);
        for (int i = 0; i < network->plan.graph->node_count; i++) {
            const fg_tile_plan *own = tiles ? tiles++ : NULL;
            void *tables = own ? carve(&work, own->bytes) : NULL;
            if (tables && own->starts)
                network->plan.nodes[i].layout.tiles = fg_tiles_moved(*own, tables);
            if (fg_kernel_has(network->plan.nodes[i].kernel, FG_PACKS_WEIGHTS))
                widest =
                    FG_MAX(widest, (size_t)fg_node_epilogue_shape(&network->plan.graph->nodes[i]).channels);
        }
    }
    device->scratch = carve_floats(&work, widest);
    device->probe.images = carve_floats(&work, probed_floats);
    device->probe.flags = carve(&work, (size_t)device->probe.count + FG_TILE_COLUMNS);
    device->picked_images = carve(&work, (device->probe.count ? batch : 1) * device->image_bytes);
    device->picked_flags = carve(&work, batch + FG_TILE_COLUMNS);
    for (int i = 1; i <= model->variable_count; i++)
        device->variables[i] = carve_floats(&work, batch * model->variable_sizes[i]);
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->rows = carve_floats(&work, batch * (size_t)model->row_size);
        lane->labels = carve(&work, batch * sizeof *lane->labels);
        lane->indices = carve(&work, batch * sizeof *lane->indices);
        lane->flags = carve(&work, batch + FG_TILE_COLUMNS);
        lane->images = carve(&work, batch * device->image_bytes);
    }
    return work.bytes;
}

static size_t lay_out_pinned(fg_device *device, block pinned) {
    size_t batch = device->batch;
    size_t probed = (size_t)device->probe.count * (size_t)fg_model_calibration(device->model)->count;
    device->probe.magnitudes = carve_floats(&pinned, probed);
    device->probe.differences = carve_floats(&pinned, probed);
    device->probe.labels = carve(&pinned, (size_t)device->probe.count * sizeof *device->probe.labels);
    device->checksums = carve(&pinned, 2 * sizeof *device->checksums);
    for (size_t i = 0; i < FG_LENGTH(device->stages); i++)
        device->stages[i] = carve(
            &pinned, FG_MIN(FG_STAGE_BYTES, device->weights_bytes + fg_model_constant_bytes(device->model)));
    for (fg_lane *lane = device->lanes; lane < device->lanes + FG_LANES; lane++) {
        lane->host_rows = carve_floats(&pinned, batch * (size_t)device->model->row_size);
        lane->host_labels = carve(&pinned, batch * sizeof *lane->host_labels);
        lane->host_indices = carve(&pinned, batch * sizeof *lane->host_indices);
        lane->picks = carve(&pinned, batch * sizeof *lane->picks);
        lane->host_flags = carve(&pinned, batch);
        lane->attempts = carve(&pinned, batch);
    }
    return pinned.bytes;
}

static size_t work_bytes(fg_device *device, size_t batch) {
    device->batch = batch;
    size_arena(device);
    return lay_out_work(device, NULL, (block){0});
}

static fg_status plan_networks(fg_device *device, fg_error *error) {
    const fg_model *model = device->model;
    double most_flops = -1;
    for (int i = 0; i < model->network_count; i++) {
        fg_cuda_network *network = &device->networks[i];
        FG_TRY(fg_gpu_plan_network(&model->networks[i], &device->options, device->abilities, &network->plan,
                                   error));
        FG_TRY(fg_gpu_programs_create(&network->plan, &network->programs, error));
        if (is_large(network) && !(network->resident = calloc((size_t)network->plan.graph->value_count,
                                                              sizeof *network->resident)))
            return fg_cuda_out_of_host_memory(device, error);
        double flops = fg_invocations_of(&model->invocations, i) * fg_network_flops(&model->networks[i]);
        device->main_network = flops > most_flops ? i : device->main_network;
        most_flops = FG_MAX(most_flops, flops);
    }
    return fg_cuda_size_probe(device) ? FG_OK : fg_cuda_out_of_host_memory(device, error);
}

/* What a network takes outside the blocks, while it loads or once it has to make an image again. */
static size_t extra_bytes(const fg_cuda_network *network) {
    size_t bytes = is_large(network) ? network->plan.network->constant_bytes : 0;
    for (int i = 1; i < network->programs.count; i++)
        bytes += network->programs.at[i].weight_bytes;
    return bytes;
}

static bool needs_cublas(const fg_device *device) {
    for (int i = 0; i < device->model->network_count; i++)
        for (int node = 0; node < device->model->networks[i].graph.node_count; node++)
            if (device->networks[i].plan.nodes[node].kernel == FG_KERNEL_CUBLAS)
                return true;
    return false;
}

fg_status fg_cuda_plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                       fg_batch_limits *limits, fg_error *error) {
    device->model = model;
    device->options = *options;
    device->image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(options->pixels.dtype);
    FG_TRY(plan_networks(device, error));
    device->weights_bytes = lay_out_weights(device, (block){0});

    /* Half is left for images that stay on the device, and for other ranks on this GPU. */
    const fg_cuda_network *network = &device->networks[device->main_network];
    size_t free_bytes = 0, total_bytes = 0, loading_bytes = device->weights_bytes;
    for (int i = 0; i < model->network_count; i++)
        loading_bytes += extra_bytes(&device->networks[i]);
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    if (needs_cublas(device))
        FG_TRY(fg_cublas_open(&device->cublas, error));
    FG_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
    size_t usable = (free_bytes - FG_MIN(free_bytes, loading_bytes)) / 2, largest = indexable_images(network);
    while (largest > 1 && work_bytes(device, largest) > usable)
        largest -= FG_CEIL_DIV(largest, 8);
    /* A list runs while its caller waits, so a second batch could not overlap it. */
    *limits =
        (fg_batch_limits){fg_gpu_fastest_batch(&network->plan, device->image_bytes), largest,
                          fg_gpu_plan_batch_multiple(&network->plan), fg_model_is_list(model) ? 1 : FG_LANES};
    return FG_OK;
}

static bool plan_tiles(const fg_device *device, const fg_cuda_network *network, fg_tile_plan *tiles) {
    for (int i = 0; i < network->plan.graph->node_count; i++) {
        fg_conv conv = fg_node_conv(&network->plan.graph->nodes[i]);
        if (fg_gpu_kernels[network->plan.nodes[i].kernel].batch_multiple &&
            !fg_tiles_plan(&conv, fg_tiles_choose_pixels(&conv), (int)largest_capacity(network),
                           device->abilities.multiprocessors, &tiles[i]))
            return false;
    }
    return true;
}

static fg_status reserve_work(fg_device *device, fg_tile_plan *tiles, fg_error *error) {
    const fg_cuda_network *end = device->networks + device->model->network_count;
    fg_tile_plan *own = tiles;
    for (const fg_cuda_network *network = device->networks; network < end;
         own += network++->plan.graph->node_count)
        if (!plan_tiles(device, network, own))
            return fg_cuda_out_of_host_memory(device, error);
    FG_TRY(fg_cuda_allocate_block(device, &device->work_block, lay_out_work(device, tiles, (block){0}),
                                  device->batch == 1 ? "a batch of one image needs" : "a batch needs",
                                  error));
    lay_out_work(device, tiles, (block){device->work_block, 0});
    if (device->options.observer) /* it copies the whole arena, with the parts that no step writes */
        FG_CUDA_TRY(cudaMemsetAsync(device->arena, 0, device->arena_bytes, device->compute));
    own = tiles;
    for (const fg_cuda_network *network = device->networks; network < end; network++)
        for (int i = 0; i < network->plan.graph->node_count; i++, own++)
            if (own->starts)
                FG_TRY(fg_cuda_copy(device, (void *)network->plan.nodes[i].layout.tiles.starts, own->starts,
                                    own->bytes, error));
    return FG_OK;
}

static fg_status create_events(fg_device *device, fg_error *error) {
    bool timed = device->options.timed;
    device->event_count =
        timed ? fg_cuda_first_event(device->model, device->model->network_count) : FG_EVENT_LAYER;
    device->spans = calloc((size_t)fg_model_layer_count(device->model), sizeof *device->spans);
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
    for (int i = 0; fg_model_is_list(device->model) && i < FG_QUEUED_INVOCATIONS; i++)
        FG_CUDA_TRY(
            cudaEventCreateWithFlags(&device->invoked[i], cudaEventDisableTiming | cudaEventBlockingSync));
    return FG_OK;
}

fg_status fg_cuda_reserve(fg_device *device, size_t batch, fg_error *error) {
    const fg_model *model = device->model;
    device->batch = batch;
    size_arena(device);
    FG_CUDA_TRY(cudaSetDevice(device->ordinal));
    FG_TRY(fg_cuda_allocate_block(device, &device->weights_block, device->weights_bytes, "the weights need",
                                  error));
    lay_out_weights(device, (block){device->weights_block, 0});
    /* The peaks that become scales start at zero, and a peer copies the whole block with the gaps between its
     * parts. */
    FG_CUDA_TRY(cudaMemsetAsync(device->weights_block, 0, device->weights_bytes, device->compute));

    size_t nodes = 0;
    for (int i = 0; i < model->network_count; i++)
        nodes += (size_t)model->networks[i].graph.node_count;
    fg_tile_plan *tiles = calloc(nodes + 1, sizeof *tiles);
    fg_status status = tiles ? reserve_work(device, tiles, error) : fg_cuda_out_of_host_memory(device, error);
    for (size_t i = 0; tiles && i < nodes; i++)
        fg_tiles_free(&tiles[i]);
    free(tiles);
    FG_TRY(status);

    FG_CUDA_TRY(
        cudaHostAlloc(&device->pinned_block, lay_out_pinned(device, (block){0}), cudaHostAllocMapped));
    lay_out_pinned(device, (block){device->pinned_block, 0});
    for (int64_t i = 0, count = device->probe.count; i < count && model->class_count > 0; i++)
        device->probe.labels[i] =
            (int32_t)(model->class_count > count ? i * model->class_count / count : i % model->class_count);
    fg_cuda_prepare_upload(device);
    return create_events(device, error);
}
