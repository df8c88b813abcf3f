/* A product, a softmax and another product become one node, which need not store its matrix of scores. */
#include "graph/passes/passes.h"

/* Whether the access reads whole matrices, stored row by row. */
static bool reads_rows(const fg_access *access) {
    int expected = 1;
    for (int axis = 2; axis >= 0; expected *= access->sizes[axis--])
        if (access->sizes[axis] > 1 && access->strides[axis] != expected)
            return false;
    return true;
}

void fg_match_attention(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    const fg_node *softmax = fg_operand_from(builder, node, FG_OPERAND_A, FG_OP_SOFTMAX);
    if (node->op != FG_OP_MATMUL || !softmax || !fg_has_one_reader(builder, softmax) ||
        softmax->length != node->depth || !reads_rows(&node->accesses[FG_OPERAND_A]))
        return;
    const fg_node *scaling = fg_operand_from(builder, softmax, FG_OPERAND_A, FG_OP_AFFINE);
    fg_node unscaled = scaling ? *scaling : fg_node_of(FG_OP_AFFINE, node->out);
    float factor = unscaled.epilogue.gain;
    unscaled.epilogue.gain = 1;
    const fg_node *scores = fg_operand_from(builder, scaling ? scaling : softmax, FG_OPERAND_A, FG_OP_MATMUL);
    if (!scores || !fg_has_empty_epilogue(&unscaled) ||
        fg_shape_size(scores->out) != fg_shape_size(softmax->out) ||
        !fg_shape_equal(scores->out, (fg_shape){node->out.height, node->out.width, node->depth}))
        return;
    fg_node attention = *scores;
    attention.op = FG_OP_ATTENTION;
    attention.out = node->out;
    attention.length = node->depth;
    attention.factor = factor;
    attention.operands[FG_OPERAND_C] = node->operands[FG_OPERAND_B];
    attention.accesses[FG_OPERAND_C] = node->accesses[FG_OPERAND_B];
    fg_replace_node(builder, index, attention);
}
