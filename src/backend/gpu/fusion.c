#include "backend/gpu/fusion.h"

#include "backend/gpu/gemm.h"

static int producer_of_input(const fg_graph *graph, int index) {
    return graph->values[graph->nodes[index].operands[FG_OPERAND_A].value].producer;
}

static bool has_one_reader(const fg_graph *graph, const fg_node *node) {
    return graph->values[node->output].readers == 1;
}

/* Whether a node's epilogue could take on more work. */
static bool can_absorb(const fg_gpu_plan *plan, int index) {
    return index != FG_NO_NODE && fg_kernel_has(plan->nodes[index].kernel, FG_FULL_EPILOGUE) &&
           plan->nodes[index].fused_into == FG_NO_NODE;
}

static void fuse(fg_gpu_plan *plan, int into, fg_fusion_kind kind, int index) {
    plan->nodes[into].fused.nodes[kind] = index;
    plan->nodes[index].fused_into = into;
}

/* Whether an AFFINE node only scales and shifts, by values that exist before node `before`. */
static bool is_known_affine(const fg_graph *graph, const fg_node *node, int before) {
    for (int slot = FG_OPERAND_SCALE; slot <= FG_OPERAND_IMAGE_SHIFT; slot++)
        if (graph->values[node->operands[slot].value].producer >= before)
            return false;
    return node->op == FG_OP_AFFINE && !fg_node_has(node, FG_OPERAND_NOISE) &&
           !fg_node_has(node, FG_OPERAND_RESIDUAL) && !fg_epilogue_clamps(&node->epilogue) &&
           node->epilogue.gain > 0 && fg_shape_equal(node->out, graph->nodes[before].out);
}

/* StyleGAN2 adds each RGB map to the enlarged one before it. */
static void fuse_resized_residual(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = plan->graph;
    const fg_node *node = &graph->nodes[index];
    const fg_node *resize = fg_value_producer(graph, node->operands[FG_OPERAND_RESIDUAL].value);
    if (!resize || resize->op != FG_OP_RESIZE || !has_one_reader(graph, resize) ||
        !fg_shape_equal(resize->out, node->out) || !fg_has_empty_epilogue(resize))
        return;
    fuse(plan, index, FG_FUSION_RESIZED_RESIDUAL, graph->values[resize->output].producer);
    plan->values[resize->operands[FG_OPERAND_A].value].read_as_floats = true;
}

/* A 1x1 convolution to RGB, with the scaling before it, joins the convolution that makes its input. */
static void fuse_rgb(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = plan->graph;
    const fg_node *node = &graph->nodes[index];
    int input = producer_of_input(graph, index), into = input;
    if (node->op != FG_OP_CONV || !fg_node_is_pointwise(node) ||
        !fg_kernel_has(plan->nodes[index].kernel, FG_PACKS_WEIGHTS) || input == FG_NO_NODE ||
        node->out.channels > FG_RGB_CHANNELS)
        return;
    const fg_node *scaling = fg_rgb_scaling(graph, index);
    if (scaling) {
        into = producer_of_input(graph, input);
        if (!has_one_reader(graph, scaling) || !is_known_affine(graph, scaling, into) ||
            fg_node_has(scaling, FG_OPERAND_BIAS) || fg_node_has(scaling, FG_OPERAND_IMAGE_SHIFT) ||
            scaling->epilogue.activation.kind != FG_FUNCTION_NONE)
            return;
    }
    if (!can_absorb(plan, into) || graph->nodes[into].op != FG_OP_CONV ||
        fg_fuses(&plan->nodes[into].fused, FG_FUSION_RGB) ||
        !fg_shape_equal(graph->nodes[into].out, node->in))
        return;
    fuse(plan, into, FG_FUSION_RGB, index);
    plan->nodes[index].kernel = FG_KERNEL_RGB;
    if (scaling)
        plan->nodes[input].fused_into = into;
    fuse_resized_residual(plan, index);
}

static void fuse_affine(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = plan->graph;
    const fg_node *node = &graph->nodes[index];
    int into = producer_of_input(graph, index);
    if (node->op != FG_OP_AFFINE || plan->nodes[index].fused_into != FG_NO_NODE ||
        node->output == graph->output || !can_absorb(plan, into) ||
        fg_fuses(&plan->nodes[into].fused, FG_FUSION_AFFINE) || !fg_is_slope(node->epilogue.activation) ||
        !is_known_affine(graph, node, into))
        return;
    /* A dense layer's table has a column for each output, so one for each image would be far larger than the
     * map. */
    bool differs = fg_node_has(node, FG_OPERAND_IMAGE_SCALE) || fg_node_has(node, FG_OPERAND_IMAGE_SHIFT);
    if (graph->nodes[into].op != FG_OP_DENSE ||
        (!differs && fg_kernel_writes_scheme(plan->nodes[into].kernel, &graph->nodes[into], node->out)))
        fuse(plan, into, FG_FUSION_AFFINE, index);
}

/* The keys and values of BigGAN's attention are pooled, and their maps need not be stored before that. Only
 * the tile epilogue can pool, and it must do so in every program, whatever the formats are. */
static void fuse_pool(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = plan->graph;
    const fg_node *node = &graph->nodes[index];
    int into = producer_of_input(graph, index);
    if (node->op != FG_OP_MAX_POOL || !node->resize.takes_pairs || node->output == graph->output ||
        fg_fuses(&plan->nodes[index].fused, FG_FUSION_AFFINE) || !can_absorb(plan, into))
        return;
    const fg_node *conv = &graph->nodes[into];
    const fg_kernel_layout *layout = &plan->nodes[into].layout;
    if (conv->op == FG_OP_CONV && fg_node_is_plain(conv) && has_one_reader(graph, conv) &&
        fg_shape_equal(conv->out, node->in) && layout->patches.count == 1 &&
        fg_tiling_has_strips(layout->patches.tilings) && !layout->packed.winograd.taps &&
        fg_epilogue_kind_of(conv, &layout->packed.columns, layout->patches.tilings,
                            (fg_epilogue_needs){.has_float_output = true}) == FG_EPILOGUE_TILE)
        fuse(plan, into, FG_FUSION_POOL, index);
}

/* Whether the operand is one half of the channels of each pixel of a convolution's output. */
static bool reads_half(const fg_node *node, fg_operand_slot slot, const fg_node *conv) {
    const fg_access *access = &node->accesses[slot];
    int half = conv->out.channels / 2, offset = node->operands[slot].offset;
    return node->operands[slot].value == conv->output && (offset == 0 || offset == half) &&
           access->rank == 2 && (size_t)access->sizes[0] == fg_shape_pixels(conv->out) &&
           access->sizes[1] == half && access->strides[0] == conv->out.channels && access->strides[1] == 1;
}

/* The values and gates of a transformer's feed-forward layer need not be stored. */
static void fuse_gate(fg_gpu_plan *plan, int index) {
    const fg_graph *graph = plan->graph;
    const fg_node *node = &graph->nodes[index];
    int into = producer_of_input(graph, index);
    if (node->op != FG_OP_ELEMENTWISE || fg_gate_activation(node->function) == FG_FUNCTION_NONE ||
        node->output == graph->output || !can_absorb(plan, into))
        return;
    const fg_node *conv = &graph->nodes[into];
    fg_gpu_node *own = &plan->nodes[into];
    int first_value = node->operands[FG_OPERAND_A].offset, first_gate = node->operands[FG_OPERAND_B].offset;
    if (conv->op != FG_OP_CONV || !fg_has_linear_epilogue(conv) || graph->values[conv->output].readers != 2 ||
        conv->out.channels % (2 * FG_PITCH_UNIT) || !reads_half(node, FG_OPERAND_A, conv) ||
        !reads_half(node, FG_OPERAND_B, conv) || first_value == first_gate ||
        2 * plan->values[node->output].shape.channels != conv->out.channels)
        return;
    fg_columns *columns = &own->layout.packed.columns;
    if (fg_gemm_can_take(plan, into))
        fg_gemm_take(plan, into);
    else if (own->kernel != FG_KERNEL_CONV_MMA || columns->width != FG_MAX_BLOCK_COLUMNS)
        return;
    columns->is_gated = true;
    columns->first_value = first_value;
    columns->first_gate = first_gate;
    fuse(plan, into, FG_FUSION_GATE, index);
}

static bool is_whole_map(const fg_gpu_plan *plan, const fg_node *concat, fg_operand_slot slot, int channels) {
    fg_operand operand = concat->operands[slot];
    return !fg_value_is_constant(plan->graph, operand.value) && operand.offset == 0 &&
           channels % FG_PITCH_UNIT == 0 &&
           (size_t)plan->graph->values[operand.value].size == fg_shape_pixels(concat->out) * (size_t)channels;
}

/* A concatenation of channels needs no kernel: each operand is written, or else copied, to its place. */
static void concatenate_in_place(fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->graph->nodes[index];
    const fg_gpu_value *out = &plan->values[node->output];
    if (node->op == FG_OP_CONCAT && plan->uses_tensor_cores && node->output != plan->graph->output &&
        node->concat.a_run + node->concat.b_run == node->out.channels && fg_shape_pixels(node->out) > 1 &&
        out->shape.channels == node->out.channels &&
        is_whole_map(plan, node, FG_OPERAND_A, node->concat.a_run) &&
        is_whole_map(plan, node, FG_OPERAND_B, node->concat.b_run))
        plan->nodes[index].kernel = FG_KERNEL_CONCAT;
}

void fg_gpu_fuse_nodes(fg_gpu_plan *plan) {
    void (*const fusions[])(fg_gpu_plan *, int) = {fuse_rgb,
                                                   fuse_affine,
                                                   fuse_pool,
                                                   fg_cublas_take_if_large,
                                                   fuse_gate,
                                                   fg_gemm_take_if_quicker,
                                                   concatenate_in_place};
    for (size_t fusion = 0; fusion < FG_LENGTH(fusions); fusion++)
        for (int i = 0; i < plan->graph->node_count; i++)
            fusions[fusion](plan, i);
}

/* An operand becomes a view of at most one concatenation. */
static void try_view(fg_gpu_plan *plan, const fg_gpu_value *whole, int operand, int first_channel,
                     int channels) {
    fg_gpu_value *value = &plan->values[operand];
    int producer = plan->graph->values[operand].producer;
    const fg_gpu_node *made = &plan->nodes[producer];
    if (value->root != operand || value->refuses_view || value->shape.channels != channels ||
        made->fused_into != FG_NO_NODE ||
        !fg_kernel_takes_views(made->kernel, &plan->graph->nodes[producer]) ||
        !fg_gpu_writes_scheme(plan, producer) || made->layout.packed.columns.merged)
        return;
    value->root = whole->root;
    value->first_channel = whole->first_channel + first_channel;
}

/* From the last node to the first, so that a concatenation knows its own root before its operands do. */
void fg_gpu_find_views(fg_gpu_plan *plan) {
    for (int i = plan->graph->node_count; i-- > 0;) {
        const fg_node *node = &plan->graph->nodes[i];
        fg_gpu_value *whole = &plan->values[node->output];
        if (plan->nodes[i].kernel != FG_KERNEL_CONCAT)
            continue;
        whole->holds_views = true;
        try_view(plan, whole, node->operands[FG_OPERAND_A].value, 0, node->concat.a_run);
        try_view(plan, whole, node->operands[FG_OPERAND_B].value, node->concat.a_run, node->concat.b_run);
    }
}

/* NULL unless the step is one launch of a patch kernel. */
static const fg_patch_tiling *only_tiling(const fg_gpu_plan *plan, const fg_gpu_step *step) {
    const fg_kernel_layout *layout = &plan->nodes[step->index].layout;
    if (step->kernel == FG_KERNEL_CONV_WINOGRAD_SM90)
        return &layout->packed.winograd.tiling;
    return step->kernel == FG_KERNEL_CONV_PATCH_SM90 && layout->patches.count == 1 ? layout->patches.tilings
                                                                                   : NULL;
}

static bool can_make_output_conv(const fg_gpu_plan *plan, const fg_gpu_program *program,
                                 const fg_gpu_step *step) {
    const fg_kernel_layout *layout = &plan->nodes[step->index].layout;
    const fg_patch_tiling *tiling = only_tiling(plan, step);
    fg_epilogue_needs needs = fg_gpu_step_needs(program, step);
    needs.makes_output_conv = true;
    return step->node.op == FG_OP_CONV && tiling &&
           (!tiling->in_strips || layout->packed.winograd.taps == 3) &&
           fg_epilogue_kind_of(&step->node, &layout->packed.columns, tiling, needs) ==
               FG_EPILOGUE_OUTPUT_CONV;
}

/* The input of a last 3x3 convolution is often the largest map. It is not stored if the step before makes
 * nothing else, and can make the products. */
void fg_gpu_fuse_output_conv(const fg_gpu_plan *plan, fg_gpu_program *program) {
    fg_gpu_step *last = &program->steps[program->step_count - 1];
    if (last->kernel != FG_KERNEL_OUTPUT_3X3)
        return;
    fg_gpu_step *before = last - 1;
    int input = last->operands[FG_OPERAND_A];
    bool is_only_output = (before->out ? before->out : before->fused_out) == input &&
                          !(before->out && before->fused_out) && !fg_fuses(&before->fused, FG_FUSION_RGB);
    if (!is_only_output || !fg_shape_equal(before->node.out, last->node.in) ||
        !can_make_output_conv(plan, program, before))
        return;
    before->fused.nodes[FG_FUSION_OUTPUT_CONV] = last->index;
    last->kernel = FG_KERNEL_OUTPUT_SUMS;
    last->parts = plan->nodes[before->index].layout.packed.columns.per_phase;
    program->buffers[input].holds_output_blocks = true;
    size_t blocks = (size_t)fg_output_block(before->node.out, last->parts, 0, 0);
    program->ranges[input].bytes =
        fg_gpu_aligned(blocks * FG_OUTPUT_BLOCK_PIXELS * FG_OUTPUT_MAX_CHANNELS * sizeof(float));
}

bool fg_takes_moments(const fg_graph *graph, fg_kernel_id kernel, const fg_node *node) {
    return kernel == FG_KERNEL_GROUP_NORM && fg_group_norm_blocks_of(node).chunks > 1 &&
           node->in.channels / node->groups % FG_MOMENT_CHANNELS == 0 &&
           fg_shape_equal(fg_value_shape(graph, node->operands[FG_OPERAND_A].value), node->in);
}

/* The program in `split` leaves none, as it makes the images again whose moments were too coarse. */
bool fg_can_leave_moments(const fg_gpu_plan *plan, const fg_gpu_program *program, const fg_gpu_step *step) {
    const fg_node *node = &step->node;
    const fg_packed *packed = &plan->nodes[step->index].layout.packed;
    const fg_patch_tiling *tiling = only_tiling(plan, step);
    if (!tiling || program->format == FG_SCHEME_SPLIT)
        return false;
    size_t tiles = (size_t)tiling->tiles_y * (size_t)tiling->tiles_x * (size_t)packed->columns.runs_y *
                   (size_t)packed->columns.runs_x;
    return tiling->images == 1 && tiling->height * tiling->width == FG_PATCH_ROWS &&
           tiles * FG_PATCH_ROWS == fg_shape_pixels(node->out) && !packed->columns.merged &&
           !fg_fuses(&step->fused, FG_FUSION_POOL) && packed->columns.width == FG_MAX_BLOCK_COLUMNS &&
           node->out.channels % FG_MAX_BLOCK_COLUMNS == 0 && fg_gpu_step_scales_first(step) &&
           fg_epilogue_kind_of(node, &packed->columns, tiling, fg_gpu_step_needs(program, step)) ==
               FG_EPILOGUE_TILE;
}
