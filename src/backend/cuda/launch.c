/* Turns a step of a program into the arguments of its kernel, and launches it. */
#include "backend/cuda/device.h"

/* One step of one run. */
typedef struct {
    const fg_device *device;
    const fg_gpu_run *run;
    const fg_gpu_step *step;
    const fg_gpu_plan *plan;
    fg_launch launch;
} context;

fg_map fg_cuda_map(const fg_device *device, const fg_gpu_run *run, int buffer) {
    const fg_gpu_program *program = run->program;
    const fg_gpu_buffer *own = &program->buffers[buffer];
    size_t capacity = (size_t)program->capacity;
    if (buffer == FG_OUTPUT_BUFFER)
        return (fg_map){.data = run->output,
                        .format = run->pixels.dtype == FG_DTYPE_UINT8 ? FG_FORMAT_BYTE : FG_FORMAT_FLOAT};
    char *start = device->arena + program->ranges[own->root].offset * capacity;
    return (fg_map){buffer ? start + (size_t)own->first_channel * sizeof(uint16_t) : NULL,
                    own->plane_size * capacity, own->format,
                    fg_pitch(program->buffers[own->root].shape.channels)};
}

fg_scales fg_cuda_scales(const fg_gpu_run *run, int buffer) {
    const fg_gpu_buffer *own = &run->program->buffers[buffer];
    if (!fg_is_scheme(own->format))
        return (fg_scales){0};
    float *scales = run->network->plan.values[run->program->buffers[own->root].value].scales.scales;
    return (fg_scales){scales + own->first_channel, own->shape.channels};
}

fg_cuda_source fg_cuda_source_of(const fg_device *device, const fg_gpu_run *run) {
    fg_cuda_source source = run->source;
    source.row_size = device->model->row_size;
    source.class_count = device->model->class_count;
    source.squared_norm_limit =
        run->program->format == FG_SCHEME_PAIRED ? device->probe.squared_norm_limit : INFINITY;
    source.noise_stream = run->invocation->noise_stream;
    memcpy(source.arguments, run->invocation->arguments, sizeof source.arguments);
    return source;
}

/* To a dense layer, a whole image is one pixel. */
static fg_map map_of(const context *c, int buffer) {
    fg_map map = fg_cuda_map(c->device, c->run, buffer);
    if (c->step->node.op == FG_OP_DENSE)
        map.pitch = fg_pitch((int)fg_shape_size(c->run->program->buffers[buffer].shape));
    return map;
}

static const float *constant_of(const context *c, fg_operand operand) {
    return fg_cuda_constant(c->run->network, operand).data;
}

/* The map that a step reads as this operand, which may also be a constant. */
static fg_map operand_map(const context *c, fg_operand_slot slot) {
    fg_map map = map_of(c, c->step->operands[slot]);
    map.data = map.data ? map.data : (void *)constant_of(c, c->step->node.operands[slot]);
    return map;
}

static fg_floats floats_of(const context *c, fg_operand operand, int buffer) {
    if (!buffer)
        return (fg_floats){constant_of(c, operand), 0};
    return (fg_floats){(const float *)map_of(c, buffer).data + operand.offset,
                       (size_t)c->plan->graph->values[operand.value].size};
}

/* NULL where the step has no such fusion. */
static const fg_node *fused_node(const context *c, int index) {
    return index == FG_NO_NODE ? NULL : &c->plan->graph->nodes[index];
}

/* The probe measures some values before their activation, and applies that afterwards. */
static fg_node node_of(const context *c, const fg_gpu_step *step) {
    fg_node node = step->node;
    if (c->run->calibrates && !step->is_copy && fg_cuda_measures_linear(c->plan, step->index))
        node.epilogue.activation.kind = FG_FUNCTION_NONE;
    return node;
}

static fg_affine affine_of(const context *c, const fg_node *node, const int *buffers) {
    fg_affine affine = {.gain = node ? node->epilogue.gain : 1};
    for (int slot = FG_OPERAND_SCALE; node && slot <= FG_OPERAND_IMAGE_SHIFT; slot++)
        affine.steps[slot - FG_OPERAND_SCALE] = floats_of(c, node->operands[slot], buffers[slot]);
    return affine;
}

static fg_floats table_of(const context *c) {
    if (!c->step->table)
        return (fg_floats){c->run->program->tables + c->step->table_offset, 0};
    return (fg_floats){map_of(c, c->step->table).data,
                       FG_ROW_COUNT * (size_t)fg_pitch(fg_node_epilogue_shape(&c->step->node).channels)};
}

static cudaError_t make_table(const context *c) {
    const fg_gpu_step *step = c->step;
    const fg_node *node = &step->node, *rgb = fused_node(c, step->fused.nodes[FG_FUSION_RGB]);
    fg_table_call call = {
        .table = (float *)table_of(c).data,
        .images = step->table ? c->run->count : 1,
        .channels = fg_node_epilogue_shape(node).channels,
        .map_channels = node->out.channels,
        .multipliers = fg_kernel_has(step->kernel, FG_PACKS_WEIGHTS)
                           ? c->plan->nodes[step->index].layout.packed.multipliers
                           : NULL,
        .statistics = step->kernel == FG_KERNEL_NORM ? map_of(c, step->scratch).data : NULL,
        .groups = node->groups,
        .in = fg_cuda_scales(c->run,
                             fg_kernel_has(step->kernel, FG_NORMALIZES) ? 0 : step->operands[FG_OPERAND_A]),
        .residual = fg_cuda_scales(c->run, step->operands[FG_OPERAND_RESIDUAL]),
        .out = fg_cuda_scales(c->run, step->out),
        .fused_out = fg_cuda_scales(c->run, step->fused_out),
        .high_share = fg_high_share(c->run->program->buffers[step->operands[FG_OPERAND_A]].format),
        .has_out = step->out != 0,
        .out_is_scaled_first = fg_gpu_step_scales_first(step),
        .first_steps = affine_of(c, node, step->operands),
        .fused_steps = affine_of(c, fused_node(c, fg_fused_output(&step->fused)), step->fused_operands),
        .rgb_steps =
            affine_of(c, rgb ? fg_rgb_scaling(c->plan->graph, step->fused.nodes[FG_FUSION_RGB]) : NULL,
                      step->rgb_operands),
        .rgb_weights = rgb ? constant_of(c, rgb->operands[FG_OPERAND_B]) : NULL,
        .rgb_channels = rgb ? rgb->out.channels : 0,
    };
    if (fg_epilogue_clamps(&node->epilogue))
        call.first_steps.gain = 1;
    cudaError_t result = call.statistics
                             ? fg_cuda_norm_statistics(node, operand_map(c, FG_OPERAND_A), call.in,
                                                       (void *)call.statistics, c->launch)
                             : cudaSuccess;
    return result ? result : fg_cuda_epilogue_table(&call, c->launch.stream);
}

static fg_epilogue_call epilogue_of(const context *c) {
    const fg_gpu_step *step = c->step;
    const fg_node *node = &step->node, *fused = fused_node(c, fg_fused_output(&step->fused));
    fg_shape shape = fg_node_epilogue_shape(node);
    fg_epilogue_call call = {
        .shape = shape,
        .table = table_of(c),
        .noise = floats_of(c, node->operands[FG_OPERAND_NOISE], step->operands[FG_OPERAND_NOISE]),
        .residual = operand_map(c, FG_OPERAND_RESIDUAL),
        .residual_pixels = step->operands[FG_OPERAND_RESIDUAL]
                               ? (int)(fg_shape_pixels(shape) >> 2 * node->epilogue.residual_shift)
                               : 0,
        .steps = node_of(c, step).epilogue,
        .out = map_of(c, step->out),
        .fused_out = map_of(c, step->fused_out),
        .fused_slope = fused ? fg_slope_of(fused->epilogue.activation) : 1,
        .pools = fg_fuses(&step->fused, FG_FUSION_POOL),
        .moments = map_of(c, step->moments_out).data,
        .rgb = map_of(c, step->rgb_out).data,
        .out_is_scaled_first = fg_gpu_step_scales_first(step),
        .out_is_image = step->out == FG_OUTPUT_BUFFER,
        .quantizer = c->run->pixels.quantizer,
    };
    if (fg_fuses(&step->fused, FG_FUSION_GATE))
        call.steps.activation.kind = fg_gate_activation(fused->function);
    if (fg_fuses(&step->fused, FG_FUSION_OUTPUT_CONV)) {
        fg_packed packed = fg_cuda_packed(c->plan, c->run->program, step + 1);
        call.output_weights[0] = packed.weights;
        call.output_weights[1] = packed.weights + fg_packed_plane_size(&packed);
    }
    return call;
}

static fg_float_call float_call_of(const context *c, const fg_gpu_step *step) {
    fg_float_call call = {.node = node_of(c, step),
                          .weight_type = c->plan->graph->values[step->node.operands[FG_OPERAND_B].value].type,
                          .out = map_of(c, step->out).data};
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        call.operands[slot] = floats_of(c, step->node.operands[slot], step->operands[slot]);
    return call;
}

static cudaError_t launch_source(const context *c) {
    const fg_node *node = &c->step->node;
    fg_cuda_source source = fg_cuda_source_of(c->device, c->run);
    source.variable = node->op == FG_OP_VARIABLE ? c->run->inputs[node->source.index] : NULL;
    return fg_cuda_source_node(&source, node, map_of(c, c->step->out).data, c->launch);
}

static cudaError_t launch_floats(const context *c, cudaError_t (*kernel)(const fg_float_call *, fg_launch)) {
    fg_float_call call = float_call_of(c, c->step);
    return kernel(&call, c->launch);
}

/* An observer sees each step alone. */
static cudaError_t launch_small(const context *c, cudaError_t (*kernel)(const fg_small_calls *, fg_launch)) {
    fg_small_calls all = {.count = c->run->observer ? 1 : c->step->launches};
    for (int i = 0; i < all.count; i++)
        all.calls[i] = float_call_of(c, c->step + i);
    return all.count > 0 ? kernel(&all, c->launch) : cudaSuccess;
}

/* The node of `rgb` is the RESIZE that it computes, if it has one. */
static cudaError_t launch_map(const context *c, cudaError_t (*kernel)(const fg_map_call *, fg_launch)) {
    const fg_node *resize = fused_node(c, c->step->fused.nodes[FG_FUSION_RESIZED_RESIDUAL]);
    const fg_node *node = resize ? resize : &c->step->node;
    fg_map in =
        c->step->kernel == FG_KERNEL_CUBLAS ? map_of(c, c->step->scratch) : operand_map(c, FG_OPERAND_A);
    fg_map_call call = {*node, in, constant_of(c, node->operands[FG_OPERAND_B]), c->step->parts,
                        epilogue_of(c)};
    return kernel(&call, c->launch);
}

static cudaError_t launch_norm(const context *c, cudaError_t (*kernel)(const fg_norm_call *, fg_launch)) {
    const fg_gpu_step *step = c->step;
    fg_norm_call call = {node_of(c, step),
                         operand_map(c, FG_OPERAND_A),
                         map_of(c, step->out),
                         fg_cuda_scales(c->run, step->operands[FG_OPERAND_A]).scales,
                         table_of(c),
                         map_of(c, step->scratch).data,
                         map_of(c, step->moments).data};
    return kernel(&call, c->launch);
}

static cudaError_t launch_elementwise(const context *c,
                                      cudaError_t (*kernel)(const fg_elementwise_call *, fg_launch)) {
    const fg_gpu_step *step = c->step;
    fg_elementwise_call call = {.node = step->node,
                                .out = {map_of(c, step->out), fg_cuda_scales(c->run, step->out), 0, 0}};
    for (int slot = FG_OPERAND_A; slot < FG_OPERAND_COUNT; slot++) {
        fg_operand operand = step->node.operands[slot];
        int buffer = step->operands[slot];
        call.in[slot] = (fg_vector_operand){operand_map(c, slot), fg_cuda_scales(c->run, buffer),
                                            buffer ? operand.offset : 0,
                                            buffer ? c->plan->graph->values[operand.value].size : 0};
    }
    return kernel(&call, c->launch);
}

static fg_tensor_call tensor_call_of(const context *c) {
    const fg_kernel_layout *layout = &c->plan->nodes[c->step->index].layout;
    fg_tensor_call call = {.conv = fg_node_conv(&c->step->node),
                           .packed = fg_cuda_packed(c->plan, c->run->program, c->step),
                           .in = operand_map(c, FG_OPERAND_A),
                           .epilogue = epilogue_of(c),
                           .tiles = layout->tiles,
                           .patches = layout->patches,
                           .output_parts = c->step->parts};
    memcpy(call.epilogue_kinds, c->step->epilogue_kinds, sizeof call.epilogue_kinds);
    return call;
}

static cudaError_t launch_tensor(const context *c, cudaError_t (*kernel)(const fg_tensor_call *, fg_launch)) {
    fg_tensor_call call = tensor_call_of(c);
    return kernel(&call, c->launch);
}

static cudaError_t launch_attention(const context *c,
                                    cudaError_t (*kernel)(const fg_attention_call *, fg_launch)) {
    const fg_gpu_step *step = c->step;
    fg_attention_call call = {.floats = float_call_of(c, step),
                              .scheme = fg_gpu_step_scheme(c->run->program, step),
                              .out = map_of(c, step->out),
                              .out_scales = fg_cuda_scales(c->run, step->out),
                              .scratch = map_of(c, step->scratch).data};
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++) {
        call.planes[slot].map = map_of(c, step->operands[slot]);
        call.planes[slot].shape = c->run->program->buffers[step->operands[slot]].shape;
        call.planes[slot].scale = fg_cuda_scales(c->run, step->operands[slot]).scales;
    }
    return kernel(&call, c->launch);
}

static cudaError_t launch_kernel(const context *c) {
    /* clang-format off */
    switch (c->step->kernel) {
    case FG_KERNEL_SOURCE:             return launch_source(c);
    case FG_KERNEL_GENERAL:            return launch_floats(c, fg_cuda_general);
    case FG_KERNEL_CONV_FP32:          return launch_floats(c, fg_cuda_conv_fp32);
    case FG_KERNEL_ATTENTION_FP32:     return launch_floats(c, fg_cuda_attention_fp32);
    case FG_KERNEL_GENERAL_SMALL:      return launch_small(c, fg_cuda_general_small);
    case FG_KERNEL_DENSE_SMALL:        return launch_small(c, fg_cuda_dense_small);
    case FG_KERNEL_ELEMENTWISE:        return launch_elementwise(c, fg_cuda_elementwise);
    case FG_KERNEL_STRIDED:            return launch_elementwise(c, fg_cuda_strided);
    case FG_KERNEL_AFFINE:
    case FG_KERNEL_CUBLAS:
    case FG_KERNEL_NORM:               return launch_map(c, fg_cuda_affine);
    case FG_KERNEL_FIR:                return launch_map(c, fg_cuda_fir);
    case FG_KERNEL_RESIZE:             return launch_map(c, fg_cuda_resize);
    case FG_KERNEL_RGB:                return launch_map(c, fg_cuda_rgb);
    case FG_KERNEL_GROUP_NORM:         return launch_norm(c, fg_cuda_group_norm);
    case FG_KERNEL_LAYER_NORM:         return launch_norm(c, fg_cuda_layer_norm);
    case FG_KERNEL_OUTPUT_SM90:        return launch_tensor(c, fg_cuda_output_sm90);
    case FG_KERNEL_OUTPUT_MMA:         return launch_tensor(c, fg_cuda_output_mma);
    case FG_KERNEL_OUTPUT_3X3:         return launch_tensor(c, fg_cuda_output_3x3);
    case FG_KERNEL_OUTPUT_SUMS:        return launch_tensor(c, fg_cuda_output_sums);
    case FG_KERNEL_CONV_SM90:          return launch_tensor(c, fg_cuda_conv_sm90);
    case FG_KERNEL_CONV_GEMM_SM90:     return launch_tensor(c, fg_cuda_conv_gemm_sm90);
    case FG_KERNEL_CONV_PATCH_SM90:    return launch_tensor(c, fg_cuda_conv_patch_sm90);
    case FG_KERNEL_CONV_WINOGRAD_SM90: return launch_tensor(c, fg_cuda_conv_winograd_sm90);
    case FG_KERNEL_CONV_MMA:           return launch_tensor(c, fg_cuda_conv_mma);
    case FG_KERNEL_ATTENTION_SM90:     return launch_attention(c, fg_cuda_attention_sm90);
    case FG_KERNEL_ATTENTION_MMA:      return launch_attention(c, fg_cuda_attention_mma);
    case FG_KERNEL_CONCAT:
    case FG_KERNEL_COUNT:              break; /* no step has these */
    }
    /* clang-format on */
    return cudaErrorInvalidValue;
}

fg_status fg_cuda_launch_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                              fg_error *error) {
    context c = {device,
                 run,
                 step,
                 &run->network->plan,
                 {device->compute, run->count, run->flags, device->abilities.multiprocessors}};
    if (step->kernel == FG_KERNEL_CUBLAS) {
        fg_tensor_call call = tensor_call_of(&c);
        FG_TRY(fg_cublas_multiply(device->cublas, &call, map_of(&c, step->scratch).data, c.launch, error));
    }
    bool needs_table =
        fg_kernel_has(step->kernel, FG_HAS_TABLE) && (step->table || !run->program->tables_are_made);
    cudaError_t result = needs_table ? make_table(&c) : cudaSuccess;
    result = result ? result : launch_kernel(&c);
    return result == cudaSuccess ? FG_OK
                                 : fg_cuda_failure(device, result, fg_gpu_kernels[step->kernel].name, error);
}
