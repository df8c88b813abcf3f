#include "backend/gpu/gemm.h"

enum {
    MIN_DEPTH = 64,
    MIN_LONG_DEPTH = 768,
    MIN_CUBLAS_CHANNELS = 256, /* with fewer, the pass of the epilogue costs more than the library saves */
};

/* With the same columns and short sums, the patch kernel is about this much quicker. */
static const double patch_advantage = 1.2;

static bool has_simple_epilogue(const fg_graph *graph, const fg_node *node) {
    int residual = node->operands[FG_OPERAND_RESIDUAL].value;
    return !fg_node_has(node, FG_OPERAND_NOISE) && !fg_epilogue_clamps(&node->epilogue) &&
           (fg_is_slope(node->epilogue.activation) || fg_is_gated_unit(node->epilogue.activation)) &&
           (!residual || (node->epilogue.residual_shift == 0 && !fg_value_is_constant(graph, residual)));
}

bool fg_gemm_can_take(const fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->graph->nodes[index];
    const fg_gpu_node *own = &plan->nodes[index];
    fg_conv conv = fg_node_conv(node);
    bool is_flat = node->op == FG_OP_DENSE && fg_shape_pixels(node->in) * fg_shape_pixels(node->out) == 1;
    return plan->abilities.family >= FG_FAMILY_SM90_SPLIT && (node->op == FG_OP_CONV || is_flat) &&
           fg_kernel_has(own->kernel, FG_PACKS_WEIGHTS) && !fg_fuses_any(&own->fused) &&
           node->output != plan->graph->output && node->in.channels >= MIN_DEPTH &&
           node->out.channels >= FG_GEMM_MIN_COLUMNS && node->out.channels % FG_GROUP_CHANNELS == 0 &&
           fg_gemm_takes_axis(fg_axis_y(&conv)) && fg_gemm_takes_axis(fg_axis_x(&conv)) &&
           has_simple_epilogue(plan->graph, node);
}

void fg_gemm_take(fg_gpu_plan *plan, int index) {
    fg_gpu_node *own = &plan->nodes[index];
    fg_conv conv = fg_node_conv(&plan->graph->nodes[index]);
    own->kernel = FG_KERNEL_CONV_GEMM_SM90;
    own->layout =
        (fg_kernel_layout){.packed = {.layout = FG_LAYOUT_COLUMNS, .columns = fg_gemm_columns_of(&conv)}};
    *own->declined = 0;
}

/* The rows that the patch kernel multiplies for each pixel. */
static double patch_rows(const fg_node *node, const fg_patch_plan *patches) {
    double rows = 0;
    for (const fg_patch_tiling *own = patches->tilings; own < patches->tilings + patches->count; own++)
        rows += (double)own->tiles_y * own->tiles_x * FG_PATCH_ROWS / own->images;
    return rows / (double)fg_shape_pixels(node->out);
}

/* The queued epilogue pays where the sums are long, and plain rows where a patch's are mostly padding. */
static bool is_quicker(const fg_node *node, const fg_gpu_node *own) {
    if (own->kernel == FG_KERNEL_CONV_MMA)
        return true;
    if (own->kernel != FG_KERNEL_CONV_PATCH_SM90 || own->layout.packed.winograd.taps)
        return false;
    fg_conv conv = fg_node_conv(node);
    if (conv.y.kernel * conv.x.kernel == 1 && conv.in.channels >= MIN_LONG_DEPTH)
        return true;
    int pitch = fg_pitch(conv.out.channels), blocks = FG_CEIL_DIV(pitch, FG_GEMM_COLUMNS);
    return patch_advantage * (pitch + 32 * blocks) <
           patch_rows(node, &own->layout.patches) * fg_columns_cost(&own->layout.packed.columns);
}

void fg_gemm_take_if_quicker(fg_gpu_plan *plan, int index) {
    if (fg_gemm_can_take(plan, index) && is_quicker(&plan->graph->nodes[index], &plan->nodes[index]))
        fg_gemm_take(plan, index);
}

void fg_cublas_take_if_large(fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->graph->nodes[index];
    fg_gpu_node *own = &plan->nodes[index];
    if (plan->abilities.family != FG_FAMILY_CUBLAS || own->kernel != FG_KERNEL_CONV_MMA ||
        node->op != FG_OP_CONV || !fg_node_is_pointwise(node) || fg_fuses(&own->fused, FG_FUSION_RGB) ||
        FG_MIN(node->in.channels, node->out.channels) < MIN_CUBLAS_CHANNELS ||
        node->out.channels % FG_GROUP_CHANNELS)
        return;
    own->kernel = FG_KERNEL_CUBLAS;
    own->layout.packed.layout = FG_LAYOUT_TAPS;
}
