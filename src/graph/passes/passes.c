#include "graph/passes/passes.h"

#define PASS(function)                                                                                       \
    { .name = #function, .for_each_node = (function) }

static const struct {
    const char *name;
    fg_pass *for_each_node;
    void (*for_graph)(fg_builder *builder);
} passes[] = {
    /* Functions that were written out come first, while their nodes are as the file has them. */
    PASS(fg_match_layer_norm),
    PASS(fg_match_activation),
    PASS(fg_match_gated_activation),
    PASS(fg_match_reciprocal_root),
    PASS(fg_match_turned_pairs),
    PASS(fg_match_attention),
    PASS(fg_interleave_heads),

    /* Layouts and geometry are next, while the nodes still have no epilogues. */
    PASS(fg_make_dense),
    PASS(fg_match_resize),
    PASS(fg_crop_convolution),
    PASS(fg_compose_resizes),
    PASS(fg_convolve_before_resize),
    PASS(fg_merge_upsampling),

    {.name = "fg_match_epilogue_steps", .for_graph = fg_match_epilogue_steps},
    PASS(fg_fuse_epilogue),

    /* A dense layer that has taken its activation can take the permutation after it, and then what follows
       that. */
    PASS(fg_permute_dense_outputs),
    PASS(fg_fuse_epilogue),
    PASS(fg_fold_into_dense),
    PASS(fg_shape_dense_output),
    PASS(fg_fold_term_into_bias),

    PASS(fg_keep_map_sides),
    PASS(fg_enlarge_residual),
    PASS(fg_convolve_before_filter),
    PASS(fg_match_fir),
    PASS(fg_match_pairs),
    PASS(fg_merge_filter),
    PASS(fg_join_projections),
    PASS(fg_split_projections),
    PASS(fg_join_shifts),
    PASS(fg_unfold_patches),
    {.name = "fg_drop_unread_pixels", .for_graph = fg_drop_unread_pixels},

    /* No other pass can read a chain. */
    {.name = "fg_merge_chains", .for_graph = fg_merge_chains},
};

void fg_add_readers(fg_graph *graph, const fg_node *node, int change) {
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        graph->values[node->operands[slot].value].readers += change;
}

/* Until the graph is tidied, a count of readers may be too high, which only keeps a pass from acting. */
void fg_replace_node(fg_builder *builder, int index, fg_node node) {
    if (builder->status != FG_OK)
        return;
    fg_graph *graph = &builder->graph;
    fg_node old = graph->nodes[index];
    node.output = old.output;
    graph->nodes[index] = node;
    fg_add_readers(graph, &node, 1);
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        int value = old.operands[slot].value;
        if (--graph->values[value].readers == 0 && !fg_value_is_constant(graph, value))
            fg_add_readers(graph, fg_value_producer(graph, value), -1);
    }
}

fg_node fg_followed_by(fg_builder *builder, fg_node node, fg_function_kind kind, fg_view other) {
    fg_node next = fg_node_of(FG_OP_ELEMENTWISE, node.out);
    next.function.kind = kind;
    next.operands[FG_OPERAND_A].value = fg_builder_add_node(builder, node);
    next.accesses[FG_OPERAND_A] = fg_access_run((int64_t)fg_shape_size(node.out), 1);
    fg_node_read_view(&next, FG_OPERAND_B, other);
    return next;
}

fg_node *fg_operand_from(const fg_builder *builder, const fg_node *node, fg_operand_slot slot, fg_op op) {
    fg_node *producer = fg_value_producer(&builder->graph, node->operands[slot].value);
    return producer && producer->op == op ? producer : NULL;
}

static void tidy_and_verify(fg_builder *builder, const char *after) {
    fg_builder_tidy(builder);
    if (builder->status == FG_OK &&
        (builder->status = fg_graph_verify(&builder->graph, builder->error)) != FG_OK)
        fg_error_prefix(builder->error, "a fault in facegen: after %s", after);
}

static void shape_output(fg_builder *builder, fg_shape image) {
    fg_node *last = fg_value_producer(&builder->graph, builder->graph.output);
    if (last->op == FG_OP_DENSE || last->op == FG_OP_GATHER || last->op == FG_OP_ELEMENTWISE)
        last->out = image;
    if (fg_shape_equal(last->out, image) && !fg_node_is_source(last))
        return;
    fg_node copy = fg_node_of(FG_OP_AFFINE, image);
    copy.operands[FG_OPERAND_A].value = builder->graph.output;
    builder->graph.output = fg_builder_add_node(builder, copy);
}

void fg_run_passes(fg_builder *builder, fg_shape image) {
    tidy_and_verify(builder, "reading");
    for (size_t i = 0; i < FG_LENGTH(passes); i++) {
        int count = passes[i].for_each_node ? builder->graph.node_count : 0;
        for (int index = 0; index < count && builder->status == FG_OK; index++)
            passes[i].for_each_node(builder, index);
        if (passes[i].for_graph && builder->status == FG_OK)
            passes[i].for_graph(builder);
        tidy_and_verify(builder, passes[i].name);
    }
    if (builder->status == FG_OK)
        shape_output(builder, image);
}

void fg_shape_flat_output(fg_builder *builder, fg_shape image) {
    fg_builder_tidy(builder);
    if (builder->status == FG_OK)
        fg_permute_dense_outputs(builder, builder->graph.node_count - 1);
    if (builder->status == FG_OK)
        shape_output(builder, image);
}
