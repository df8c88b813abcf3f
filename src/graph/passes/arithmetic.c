/* Finds the elementwise nodes that are one step of an epilogue. Each becomes an AFFINE node, which epilogue.c
 * then fuses. */
#include "graph/passes/formula.h"
#include "graph/passes/passes.h"

#include <stdlib.h>

static bool reads_whole(const fg_builder *builder, const fg_node *node, fg_operand_slot slot) {
    return fg_view_is_whole(&builder->graph, fg_view_of(node, slot));
}

/* How well the operand's producer could take the node into its epilogue: 0 if the operand is no whole map, 1
 * if the node would stay alone, 2 if the producer may have no room for it, and 3 otherwise. */
static int fitness(const fg_builder *builder, const fg_node *node, fg_operand_slot slot) {
    const fg_node *producer = fg_value_producer(&builder->graph, node->operands[slot].value);
    if (!producer || !reads_whole(builder, node, slot))
        return 0;
    if (!fg_has_one_reader(builder, producer) || !fg_node_has_epilogue(producer))
        return 1;
    bool activated = producer->epilogue.activation.kind != FG_FUNCTION_NONE;
    return activated || producer->op == FG_OP_RESIZE ? 2 : 3;
}

/* The operand as a contiguous array of the elements that `walk` visits, each as function(element). A constant
 * is copied for that; anything else must be so already. Value 0 if it is not. */
static fg_operand contiguous(fg_builder *builder, fg_operand operand, const fg_access *walk,
                             fg_function_kind function) {
    if (function == FG_FUNCTION_NONE && fg_access_is_contiguous(walk) &&
        !fg_value_is_constant(&builder->graph, operand.value))
        return operand;
    fg_operand copy = {0};
    size_t size = (size_t)fg_access_size(walk);
    float *values = fg_value_is_constant(&builder->graph, operand.value)
                        ? fg_builder_add_floats(builder, size, &copy.value)
                        : NULL;
    if (values)
        fg_builder_read(builder, operand, walk, values);
    bool finite = true;
    for (size_t i = 0; values && i < size; i++) {
        values[i] = function == FG_FUNCTION_NEG          ? -values[i]
                    : function == FG_FUNCTION_RECIPROCAL ? 1 / values[i]
                                                         : values[i];
        finite &= isfinite(values[i]) != 0;
    }
    return finite ? copy : (fg_operand){0};
}

/* Gives `step` the node's other operand, if that is one value for each channel, for each pixel, or for each
 * of both in the step's shape. */
static bool take_operand(fg_builder *builder, const fg_node *node, fg_operand_slot other, fg_node *step) {
    fg_function_kind kind = node->function.kind;
    bool adds = kind == FG_FUNCTION_ADD || kind == FG_FUNCTION_SUB;
    fg_function_kind inverse = kind == FG_FUNCTION_SUB   ? FG_FUNCTION_NEG
                               : kind == FG_FUNCTION_DIV ? FG_FUNCTION_RECIPROCAL
                                                         : FG_FUNCTION_NONE;
    fg_operand operand = node->operands[other];
    const fg_value *value = &builder->graph.values[operand.value];
    bool constant = value->producer == FG_NO_NODE;
    fg_access parts[2];
    if (!fg_access_split(&node->accesses[other], 2,
                         (int64_t[]){(int64_t)fg_shape_pixels(step->out), step->out.channels}, parts))
        return false;
    fg_operand_slot slot = FG_OPERAND_RESIDUAL;
    const fg_access *walk = &node->accesses[other];
    if (fg_access_is_uniform(&parts[0])) {
        slot = constant ? (adds ? FG_OPERAND_BIAS : FG_OPERAND_SCALE)
                        : (adds ? FG_OPERAND_IMAGE_SHIFT : FG_OPERAND_IMAGE_SCALE);
        walk = &parts[1];
    } else if (fg_access_is_uniform(&parts[1]) && step->out.channels > 1) {
        slot = FG_OPERAND_NOISE;
        walk = &parts[0];
    }
    if (slot >= FG_OPERAND_NOISE && (!adds || fg_access_size(walk) > value->size))
        return false;
    if (slot == FG_OPERAND_RESIDUAL && !constant && !reads_whole(builder, node, other))
        return false;
    step->operands[slot] = contiguous(builder, operand, walk, inverse);
    return fg_node_has(step, slot);
}

static bool take_binary(fg_builder *builder, const fg_node *node, fg_operand_slot map, fg_node *step) {
    fg_function_kind kind = node->function.kind;
    fg_operand_slot other = map == FG_OPERAND_A ? FG_OPERAND_B : FG_OPERAND_A;
    double number = 0;
    bool commutes = kind == FG_FUNCTION_ADD || kind == FG_FUNCTION_MUL;
    if (!commutes && !((kind == FG_FUNCTION_DIV || kind == FG_FUNCTION_SUB) && map == FG_OPERAND_A))
        return false;
    if ((kind == FG_FUNCTION_MUL || kind == FG_FUNCTION_DIV) &&
        fg_view_number(builder, fg_view_of(node, other), &number)) {
        step->epilogue.gain = (float)(kind == FG_FUNCTION_MUL ? number : 1 / number);
        return isfinite(step->epilogue.gain);
    }
    fg_shape shapes[] = {step->out, fg_value_shape(&builder->graph, node->operands[map].value), node->out};
    for (size_t i = 0; i < FG_LENGTH(shapes); i++) {
        step->in = step->out = shapes[i];
        if (take_operand(builder, node, other, step))
            return true;
    }
    return false;
}

static void match_step(fg_builder *builder, int index) {
    const fg_node node = builder->graph.nodes[index];
    /* A single number is no map, and nothing would be saved on it. */
    if (node.op != FG_OP_ELEMENTWISE || fg_shape_size(node.out) == 1)
        return;
    fg_operand_slot map = fitness(builder, &node, FG_OPERAND_B) > fitness(builder, &node, FG_OPERAND_A)
                              ? FG_OPERAND_B
                              : FG_OPERAND_A;
    if (fitness(builder, &node, map) == 0)
        return;
    fg_shape before = fg_value_shape(&builder->graph, node.operands[map].value);
    fg_node step = fg_node_of(FG_OP_AFFINE, fg_shape_pixels(before) > 1 ? before : node.out);
    step.operands[FG_OPERAND_A] = node.operands[map];
    fg_function_kind kind = node.function.kind;
    if (fg_is_activation(kind)) {
        step.epilogue.activation = node.function;
    } else if (kind == FG_FUNCTION_CLIP) {
        step.epilogue.low = node.function.a;
        step.epilogue.high = node.function.b;
    } else if (kind == FG_FUNCTION_NEG) {
        step.epilogue.gain = -1;
    } else if (!take_binary(builder, &node, map, &step)) {
        return;
    }
    fg_replace_node(builder, index, step);
}

void fg_match_epilogue_steps(fg_builder *builder) {
    bool *exact = fg_find_exact_arithmetic(builder);
    for (int index = 0, count = builder->graph.node_count; index < count && builder->status == FG_OK; index++)
        if (exact[builder->graph.nodes[index].output])
            fg_divide_after_pooling(builder, index);
        else
            match_step(builder, index);
    free(exact);
}
