/* A rotary embedding is x cos + turn(x) sin, where turn takes each pair (a, b) of channels to (-b, a).
 * Exporters write it with two slices, a negation and a concat. Here the product reads the swapped pairs where
 * they lie, and the constant takes the signs. The two products and their sum then become one chain. */
#include "graph/passes/passes.h"

/* One operand of a concat as a sign times a view, which is cut into its runs and the values of each run. */
typedef struct {
    fg_operand start;
    fg_access parts[2];
    float sign;
} signed_half;

static bool find_half(const fg_builder *builder, const fg_node *concat, fg_operand_slot slot,
                      signed_half *half) {
    const fg_node *node = fg_value_producer(&builder->graph, concat->operands[slot].value);
    bool negates = node && node->op == FG_OP_ELEMENTWISE && node->function.kind == FG_FUNCTION_NEG;
    if (!node || (!negates && node->op != FG_OP_GATHER))
        return false;
    int64_t run = concat->concat.a_run, sizes[2] = {(int64_t)fg_shape_size(node->out) / run, run};
    half->start = node->operands[FG_OPERAND_A];
    half->sign = negates ? -1 : 1;
    return fg_access_split(&node->accesses[FG_OPERAND_A], 2, sizes, half->parts);
}

/* The concat's values, but for their signs, as one view. */
static bool join_halves(const signed_half halves[2], fg_view *joined) {
    *joined = (fg_view){halves[0].start, halves[0].parts[0]};
    return halves[0].start.value == halves[1].start.value &&
           fg_access_equal(&halves[0].parts[0], &halves[1].parts[0]) &&
           fg_access_equal(&halves[0].parts[1], &halves[1].parts[1]) &&
           fg_access_append(&joined->access, 2, halves[1].start.offset - halves[0].start.offset) &&
           fg_access_extend(&joined->access, &halves[0].parts[1]);
}

/* Makes the view read a copy of its constant in which each run has its half's sign. False unless the constant
 * stores whole pairs of runs side by side. */
static bool take_signs(fg_builder *builder, fg_view *constant, const signed_half halves[2], int run) {
    fg_access parts[2];
    int64_t pair = 2 * (int64_t)run, first, last;
    bool fits = fg_value_is_constant(&builder->graph, constant->start.value) &&
                fg_access_split(&constant->access, 2,
                                (int64_t[]){fg_access_size(&constant->access) / pair, pair}, parts) &&
                fg_access_is_contiguous(&parts[1]);
    for (int i = 0; fits && i < parts[0].rank; i++)
        fits = parts[0].strides[i] >= 0 && parts[0].strides[i] % pair == 0;
    if (!fits)
        return false;
    fg_access_bounds(&constant->access, &first, &last);
    fg_array from = fg_builder_array(builder, constant->start);
    constant->start.offset = 0;
    float *values = fg_builder_add_floats(builder, (size_t)last + 1, &constant->start.value);
    for (int64_t i = 0; values && i <= last; i++)
        values[i] = halves[i / run % 2].sign * (float)fg_array_at(from, i);
    return true;
}

void fg_match_turned_pairs(fg_builder *builder, int index) {
    fg_node node = builder->graph.nodes[index];
    if (node.op != FG_OP_ELEMENTWISE || node.function.kind != FG_FUNCTION_MUL)
        return;
    for (fg_operand_slot slot = FG_OPERAND_A; slot <= FG_OPERAND_B; slot++) {
        const fg_node *concat = fg_operand_from(builder, &node, slot, FG_OP_CONCAT);
        fg_view turned, sines = fg_view_of(&node, !slot);
        signed_half halves[2];
        if (!concat || concat->concat.a_run != concat->concat.b_run ||
            !fg_view_is_whole(&builder->graph, fg_view_of(&node, slot)) ||
            !find_half(builder, concat, FG_OPERAND_A, &halves[0]) ||
            !find_half(builder, concat, FG_OPERAND_B, &halves[1]) || !join_halves(halves, &turned) ||
            !take_signs(builder, &sines, halves, concat->concat.a_run))
            continue;
        fg_node_read_view(&node, FG_OPERAND_A, turned);
        fg_node_read_view(&node, FG_OPERAND_B, sines);
        fg_replace_node(builder, index, node);
        return;
    }
}
