/* Turns each step of a program into the arguments of its kernel, and launches it. */
#include "backend/cuda/device.h"

#include "base/nvtx.h"

/* Whether the output's scale can pass the activation, and so join the first row of the table. */
static bool scales_first(const fg_node *node) {
    return fg_is_slope(node->epilogue.activation) && node->epilogue.gain == 1 &&
           !fg_epilogue_clamps(&node->epilogue) && !fg_node_has(node, FG_OPERAND_NOISE);
}

static fg_launch launch_of(const fg_device *device, const fg_gpu_run *run) {
    return (fg_launch){device->compute, run->count, run->flags, device->abilities.multiprocessors};
}

fg_map fg_cuda_map(const fg_device *device, const fg_gpu_run *run, int buffer) {
    const fg_gpu_program *program = run->program;
    size_t capacity = (size_t)program->capacity;
    if (buffer == FG_IMAGE_BUFFER)
        return (fg_map){run->images, 0,
                        run->pixels.dtype == FG_DTYPE_UINT8 ? FG_FORMAT_BYTE : FG_FORMAT_FLOAT};
    return (fg_map){buffer ? device->arena + program->ranges[buffer].offset * capacity : NULL,
                    program->buffers[buffer].plane_size * capacity,
                    buffer ? program->buffers[buffer].format : FG_FORMAT_FLOAT};
}

static fg_scales scales_of(const fg_device *device, const fg_gpu_run *run, int buffer) {
    const fg_gpu_buffer *own = &run->program->buffers[buffer];
    return own->value && own->format < FG_SCHEME_COUNT ? device->plan.values[own->value].scales
                                                       : (fg_scales){0};
}

static fg_floats floats_of(const fg_device *device, const fg_gpu_run *run, fg_operand operand, int buffer) {
    if (!buffer)
        return (fg_floats){fg_cuda_constant(device, operand), 0};
    return (fg_floats){(const float *)fg_cuda_map(device, run, buffer).data + operand.offset,
                       (size_t)device->model->graph.values[operand.value].size};
}

static fg_affine affine_of(const fg_device *device, const fg_gpu_run *run, const fg_node *node,
                           const int *buffers) {
    fg_affine affine = {.gain = node ? node->epilogue.gain : 1};
    for (int slot = FG_OPERAND_SCALE; node && slot <= FG_OPERAND_IMAGE_SHIFT; slot++)
        affine.steps[slot - FG_OPERAND_SCALE] = floats_of(device, run, node->operands[slot], buffers[slot]);
    return affine;
}

static fg_floats table_of(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step) {
    if (!step->table)
        return (fg_floats){run->program->tables + step->table_offset, 0};
    return (fg_floats){fg_cuda_map(device, run, step->table).data,
                       FG_ROW_COUNT * (size_t)fg_pitch(fg_node_epilogue_shape(&step->node).channels)};
}

static fg_status make_table(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                            fg_error *error) {
    const fg_node *node = &step->node, *nodes = device->model->graph.nodes;
    fg_table_call call = {
        .table = (float *)table_of(device, run, step).data,
        .images = step->table ? run->count : 1,
        .channels = fg_node_epilogue_shape(node).channels,
        .map_channels = node->out.channels,
        .multipliers =
            step->kernel->call == FG_CALL_TENSOR ? device->plan.nodes[step->index].packed.multipliers : NULL,
        .statistics = fg_cuda_map(device, run, step->scratch).data,
        .groups = node->groups,
        .in = scales_of(device, run, step->operands[FG_OPERAND_A]),
        .residual = scales_of(device, run, step->operands[FG_OPERAND_RESIDUAL]),
        .out = scales_of(device, run, step->out),
        .second = scales_of(device, run, step->second_out),
        .high_share = fg_high_share(run->program->buffers[step->operands[FG_OPERAND_A]].format),
        .has_out = step->out != 0,
        .out_is_scaled_first = scales_first(node),
        .first_steps = affine_of(device, run, node, step->operands),
        .second_steps =
            affine_of(device, run, step->second ? &nodes[step->second] : NULL, step->second_operands),
        .rgb_steps = affine_of(device, run, step->rgb ? fg_gpu_rgb_scaling(&device->plan, step->rgb) : NULL,
                               step->rgb_operands),
        .rgb_weights = fg_cuda_constant(device, nodes[step->rgb].operands[FG_OPERAND_B]),
        .rgb_channels = step->rgb ? nodes[step->rgb].out.channels : 0,
    };
    if (fg_epilogue_clamps(&node->epilogue))
        call.first_steps.gain = 1;
    if (node->op == FG_OP_GROUP_NORM)
        FG_CUDA_TRY(fg_cuda_norm_statistics(node, fg_cuda_map(device, run, step->operands[FG_OPERAND_A]),
                                            call.in, (void *)call.statistics, launch_of(device, run)));
    FG_CUDA_TRY(fg_cuda_epilogue_table(&call, device->compute));
    return FG_OK;
}

static fg_epilogue_call epilogue_of(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step) {
    const fg_node *node = &step->node;
    fg_shape shape = fg_node_epilogue_shape(node);
    int residual = step->operands[FG_OPERAND_RESIDUAL];
    fg_epilogue_call call = {
        .shape = shape,
        .table = table_of(device, run, step),
        .noise = floats_of(device, run, node->operands[FG_OPERAND_NOISE], step->operands[FG_OPERAND_NOISE]),
        .residual = fg_cuda_map(device, run, residual),
        .residual_pixels = residual ? (int)(fg_shape_pixels(shape) >> 2 * node->epilogue.residual_shift) : 0,
        .steps = node->epilogue,
        .out = fg_cuda_map(device, run, step->out),
        .second = fg_cuda_map(device, run, step->second_out),
        .second_slope = fg_slope_of(device->model->graph.nodes[step->second].epilogue.activation),
        .pools = device->model->graph.nodes[step->second].op == FG_OP_MAX_POOL,
        .rgb = fg_cuda_map(device, run, step->rgb_out).data,
        .out_is_scaled_first = scales_first(node),
        .out_is_image = step->out == FG_IMAGE_BUFFER,
        .quantizer = run->pixels.quantizer,
    };
    const fg_packed *head = &device->plan.nodes[step->head].packed;
    for (size_t low = 0; step->head && low < FG_LENGTH(call.head_weights); low++)
        call.head_weights[low] = head->weights + low * FG_SCHEME_SPLIT * fg_packed_plane_size(head);
    if (!residual)
        call.residual.data = fg_cuda_constant(device, node->operands[FG_OPERAND_RESIDUAL]);
    return call;
}

static fg_float_call float_call_of(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step) {
    fg_float_call call = {.node = step->node, .out = fg_cuda_map(device, run, step->out).data};
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        call.operands[slot] = floats_of(device, run, step->node.operands[slot], step->operands[slot]);
    if (run->calibrates && fg_cuda_measures_linear(&device->plan, step->index))
        call.node.epilogue.activation.kind = FG_FUNCTION_NONE;
    return call;
}

/* An observer sees each step alone. */
static cudaError_t launch_small(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step) {
    fg_small_calls all = {.count = run->observer ? 1 : step->launches};
    for (int i = 0; i < all.count; i++)
        all.calls[i] = float_call_of(device, run, step + i);
    return all.count > 0 ? step->kernel->run_small(&all, launch_of(device, run)) : cudaSuccess;
}

static cudaError_t launch_floats(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step) {
    fg_float_call call = float_call_of(device, run, step);
    if (step->kernel->call == FG_CALL_FLOATS)
        return step->kernel->run_floats(&call, launch_of(device, run));
    fg_attention_call attention = {call,
                                   run->program->tier == FG_SCHEME_HALF ? FG_SCHEME_HALF : FG_SCHEME_SPLIT,
                                   fg_cuda_map(device, run, step->out), scales_of(device, run, step->out),
                                   fg_cuda_map(device, run, step->scratch).data};
    return step->kernel->run_attention(&attention, launch_of(device, run));
}

static cudaError_t launch_kernel(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step) {
    const fg_gpu_node *own = &device->plan.nodes[step->index];
    fg_map in = fg_cuda_map(device, run, step->operands[FG_OPERAND_A]);
    if (step->kernel->call == FG_CALL_SOURCE) {
        fg_cuda_source source = fg_cuda_source_of(device, run);
        return fg_cuda_source_node(&source, &step->node, fg_cuda_map(device, run, step->out).data,
                                   launch_of(device, run));
    }
    if (step->kernel->call == FG_CALL_MAP) {
        const fg_node *node = step->resize ? &device->model->graph.nodes[step->resize] : &step->node;
        fg_map_call call = {*node, in, fg_cuda_constant(device, node->operands[FG_OPERAND_B]), step->parts,
                            epilogue_of(device, run, step)};
        return step->kernel->run_map(&call, launch_of(device, run));
    }
    if (step->kernel->call == FG_CALL_TENSOR) {
        fg_tensor_call call = {fg_node_conv(&step->node),
                               own->packed,
                               in,
                               epilogue_of(device, run, step),
                               own->tiles,
                               own->patches,
                               step->parts};
        return step->kernel->run_tensor(&call, launch_of(device, run));
    }
    return step->kernel->run_small ? launch_small(device, run, step) : launch_floats(device, run, step);
}

static fg_status launch_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                             fg_error *error) {
    if (fg_gpu_kernel_has_epilogue(step->kernel) && (step->table || !run->program->tables_are_made))
        FG_TRY(make_table(device, run, step, error));
    cudaError_t result = launch_kernel(device, run, step);
    return result == cudaSuccess ? FG_OK : fg_cuda_failure(device, result, step->kernel->name, error);
}

bool fg_cuda_measures_linear(const fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->model->graph.nodes[index];
    return plan->nodes[index].kernel->call == FG_CALL_TENSOR &&
           plan->values[node->output].scales.channels > 0 && fg_node_is_plain(node) &&
           fg_is_slope(node->epilogue.activation);
}

static fg_status measure_output(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                                fg_error *error) {
    fg_scales peaks = device->plan.values[step->node.output].scales;
    bool linear = fg_cuda_measures_linear(&device->plan, step->index);
    if (peaks.channels > 0)
        FG_CUDA_TRY(
            fg_cuda_measure(fg_cuda_map(device, run, step->out).data, fg_shape_size(step->node.out), peaks,
                            linear ? step->node.epilogue.activation : (fg_function){FG_FUNCTION_NONE, 0, 0},
                            launch_of(device, run)));
    return FG_OK;
}

fg_cuda_source fg_cuda_source_of(const fg_device *device, const fg_gpu_run *run) {
    fg_cuda_source source = run->source;
    source.row_size = device->model->row_size;
    source.class_count = device->model->class_count;
    bool limited = run->program->tier == FG_SCHEME_PAIRED && !device->model->normalizes_latent;
    source.energy_limit = limited ? device->probe.energy_limit : INFINITY;
    return source;
}

/* For no more images than the program makes at once. A layer that is fused into another takes no time of its
 * own. */
static fg_status run_steps(fg_device *device, const fg_gpu_run *run, fg_error *error) {
    fg_gpu_program *program = run->program;
    int first_layer = fg_model_first_layer(device->model), marked = 0;
    for (const fg_gpu_step *step = program->steps; step < program->steps + program->step_count; step++) {
        bool is_own = step == program->steps || step->index != step[-1].second;
        for (; run->marks && is_own && marked <= FG_MAX(step->index - first_layer, 0); marked++)
            FG_CUDA_TRY(cudaEventRecord(run->marks[marked], device->compute));
        nvtxRangePushA(fg_op_name(step->node.op));
        fg_status status = run->observer ? fg_cuda_observe_step(device, run, step, launch_step, error)
                                         : launch_step(device, run, step, error);
        nvtxRangePop();
        FG_TRY(status);
        if (run->calibrates)
            FG_TRY(measure_output(device, run, step, error));
    }
    program->tables_are_made = true;
    return FG_OK;
}

fg_status fg_cuda_run(fg_device *device, const fg_gpu_run *run, fg_error *error) {
    size_t image_bytes = fg_shape_size(fg_model_image(device->model)) * fg_dtype_bytes(run->pixels.dtype);
    for (int done = 0; done < run->count; done += run->program->capacity) {
        fg_gpu_run part = *run;
        part.count = FG_MIN(run->count - done, run->program->capacity);
        part.source.skipped += done;
        part.images = (char *)run->images + (size_t)done * image_bytes;
        part.flags += done;
        FG_TRY(run_steps(device, &part, error));
    }
    return FG_OK;
}
