/* Moves the steps of an AFFINE node, one after another, into the epilogue of the node before it. Constant
 * scales go on into the weights; that is how batch norm is folded. */
#include "graph/passes/passes.h"
#include "graph/resize_table.h"

/* Whether the epilogue has no activation, gain or clamp, so that more can be added to its result. */
static bool ends_linear(const fg_node *node) {
    return node->epilogue.activation.kind == FG_FUNCTION_NONE && node->epilogue.gain == 1 &&
           !fg_epilogue_clamps(&node->epilogue);
}

static bool adds_after_scaling(const fg_node *node) {
    return fg_node_has(node, FG_OPERAND_IMAGE_SHIFT) || fg_node_has(node, FG_OPERAND_NOISE) ||
           fg_node_has(node, FG_OPERAND_RESIDUAL);
}

/* Numbers that repeat every `period` channels. */
typedef struct {
    fg_array values;
    size_t period;
} periodic;

static void scale_operand(fg_builder *builder, fg_operand *operand, size_t size, periodic factors) {
    float *values = fg_builder_writable(builder, operand, size, 1);
    for (size_t start = 0; values && start < size; start += factors.period)
        for (size_t i = 0; i < factors.period; i++)
            values[start + i] = (float)(values[start + i] * fg_array_at(factors.values, (ptrdiff_t)i));
}

static void scale_constants(fg_builder *builder, fg_node *node, periodic factors) {
    size_t channels = (size_t)fg_node_epilogue_shape(node).channels;
    if (fg_has_constant_weights(builder, node)) {
        fg_conv conv = fg_node_conv(node);
        scale_operand(builder, &node->operands[FG_OPERAND_B], fg_conv_weight_count(&conv), factors);
    } else {
        scale_operand(builder, &node->operands[FG_OPERAND_SCALE], channels, factors);
    }
    if (fg_node_has(node, FG_OPERAND_BIAS))
        scale_operand(builder, &node->operands[FG_OPERAND_BIAS], channels, factors);
}

/* An epilogue applies its gain last, so no later bias could join it. Without an activation, the gain is moved
 * into the weights or the scale instead. */
static void fold_gain(fg_builder *builder, fg_node *node) {
    float gain = node->epilogue.gain;
    if (gain == 1 || node->epilogue.activation.kind != FG_FUNCTION_NONE ||
        fg_epilogue_clamps(&node->epilogue) || adds_after_scaling(node))
        return;
    scale_constants(builder, node, (periodic){{&gain, false}, 1});
    node->epilogue.gain = 1;
}

static bool add_constants(fg_builder *builder, fg_node *node, periodic terms) {
    fg_operand *sum =
        &node->operands[fg_node_has(node, FG_OPERAND_IMAGE_SCALE) ? FG_OPERAND_IMAGE_SHIFT : FG_OPERAND_BIAS];
    if (!fg_value_is_constant(&builder->graph, sum->value))
        return false;
    size_t channels = (size_t)fg_node_epilogue_shape(node).channels;
    float *values = fg_builder_writable(builder, sum, channels, 0);
    for (size_t i = 0; values && i < channels; i++)
        values[i] = (float)(values[i] + fg_array_at(terms.values, (ptrdiff_t)(i % terms.period)));
    return true;
}

static bool move_operand(fg_builder *builder, const fg_node *step, fg_operand_slot slot, fg_node *node) {
    fg_operand operand = step->operands[slot];
    bool dense = node->op == FG_OP_DENSE, constant = fg_value_is_constant(&builder->graph, operand.value);
    bool same_shape = fg_shape_equal(fg_node_epilogue_shape(node), step->out);
    if (!same_shape && !(dense && constant && slot != FG_OPERAND_NOISE))
        return false;
    fold_gain(builder, node);
    bool scales = slot == FG_OPERAND_SCALE || slot == FG_OPERAND_IMAGE_SCALE;
    if (!ends_linear(node) || (scales && adds_after_scaling(node)))
        return false;
    if (constant && (slot < FG_OPERAND_NOISE || (dense && slot == FG_OPERAND_RESIDUAL))) {
        periodic numbers = {fg_builder_array(builder, operand), slot == FG_OPERAND_RESIDUAL
                                                                    ? fg_shape_size(step->out)
                                                                    : (size_t)step->out.channels};
        if (!scales)
            return add_constants(builder, node, numbers);
        scale_constants(builder, node, numbers);
        return true;
    }
    if (fg_node_has(node, slot))
        return false;
    node->operands[slot] = operand;
    return true;
}

static bool move_activation(fg_function activation, fg_epilogue *epilogue) {
    bool passes_gain = activation.kind == FG_FUNCTION_RELU || activation.kind == FG_FUNCTION_LEAKY_RELU;
    if (epilogue->activation.kind != FG_FUNCTION_NONE || fg_epilogue_clamps(epilogue) ||
        !(epilogue->gain == 1 || (passes_gain && epilogue->gain > 0)))
        return false;
    epilogue->activation = activation;
    return true;
}

static bool move_gain(float gain, fg_epilogue *epilogue) {
    if (fg_epilogue_clamps(epilogue) && !(gain > 0))
        return false;
    epilogue->gain *= gain;
    if (gain > 0) {
        epilogue->low *= gain;
        epilogue->high *= gain;
    }
    return true;
}

/* Whether all steps moved. Those that did are cleared in `step`. */
static bool move_steps(fg_builder *builder, fg_node *step, fg_node *node) {
    fg_epilogue *from = &step->epilogue;
    for (fg_operand_slot slot = FG_OPERAND_SCALE; slot < FG_OPERAND_COUNT; slot++) {
        if (fg_node_has(step, slot) && !move_operand(builder, step, slot, node))
            return false;
        step->operands[slot] = (fg_operand){0};
    }
    if (from->activation.kind != FG_FUNCTION_NONE) {
        fold_gain(builder, node);
        if (!move_activation(from->activation, &node->epilogue))
            return false;
        from->activation = (fg_function){FG_FUNCTION_NONE, 0, 0};
    }
    if (!move_gain(from->gain, &node->epilogue))
        return false;
    from->gain = 1;
    if (fg_has_constant_weights(builder, node))
        fold_gain(builder, node);
    if (!fg_epilogue_clamps(from))
        return true;
    if (fg_epilogue_clamps(&node->epilogue))
        return false;
    node->epilogue.low = from->low;
    node->epilogue.high = from->high;
    return true;
}

void fg_fuse_epilogue(fg_builder *builder, int index) {
    fg_node *step = &builder->graph.nodes[index];
    fg_node *node = fg_value_producer(&builder->graph, step->operands[FG_OPERAND_A].value);
    if (step->op != FG_OP_AFFINE || !node || !fg_node_has_epilogue(node) || !fg_has_one_reader(builder, node))
        return;
    if (!move_steps(builder, step, node))
        return;
    if (node->op == FG_OP_DENSE && fg_shape_pixels(step->out) > 1)
        node->out = step->out;
    fg_replace_node(builder, index, *node);
}

/* A residual that was enlarged by repeating its pixels is read where it is still small. */
void fg_enlarge_residual(fg_builder *builder, int index) {
    fg_node node = builder->graph.nodes[index];
    const fg_node *resize = fg_operand_from(builder, &node, FG_OPERAND_RESIDUAL, FG_OP_RESIZE);
    if (!resize || !fg_has_empty_epilogue(resize) ||
        !fg_shape_equal(resize->out, fg_node_epilogue_shape(&node)))
        return;
    int factor = resize->out.height / resize->in.height;
    for (int axis = 0; axis < 2; axis++) {
        fg_resize_table table = fg_resize_table_of(builder, resize, axis);
        fg_upsampling form;
        if (!fg_resize_table_is_upsampling(&table, &form) || !fg_upsampling_repeats(&form) ||
            form.first != 0 || form.stride != factor || form.length != factor ||
            table.out != factor * table.in)
            return;
    }
    if (factor & (factor - 1))
        return;
    node.operands[FG_OPERAND_RESIDUAL] = resize->operands[FG_OPERAND_A];
    node.epilogue.residual_shift = __builtin_ctz((unsigned)factor);
    fg_replace_node(builder, index, node);
}
