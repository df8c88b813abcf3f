/* The passes, which turn a graph of small operations into few large ones without changing what it computes.
 *
 * A pass is called for each node in order, and may replace that node and change the nodes that only it reads.
 * What is no longer needed is dropped afterwards. */
#ifndef FG_GRAPH_PASSES_PASSES_H
#define FG_GRAPH_PASSES_PASSES_H

#include "graph/view.h"

/* Runs all passes, and the verifier after each. The last node's output then has the shape `image`. */
void fg_run_passes(fg_builder *builder, fg_shape image);

/* Gives the output of a graph that has been through the passes another shape, perhaps through a last GATHER.
 */
void fg_shape_flat_output(fg_builder *builder, fg_shape image);

typedef void fg_pass(fg_builder *builder, int index);

/* layer_norm.c */
fg_pass fg_match_layer_norm;
/* activation.c */
fg_pass fg_match_activation, fg_match_gated_activation, fg_match_reciprocal_root;
/* arithmetic.c: called once, for the whole graph. */
void fg_match_epilogue_steps(fg_builder *builder);
/* epilogue.c */
fg_pass fg_fuse_epilogue, fg_enlarge_residual;
/* dense.c */
fg_pass fg_make_dense, fg_permute_dense_outputs, fg_fold_into_dense, fg_fold_term_into_bias,
    fg_shape_dense_output;
/* resize.c */
fg_pass fg_match_resize, fg_compose_resizes, fg_match_fir, fg_match_pairs;
/* Makes an average pooling a sum and a division, so that the mean of nine ones is 1. It runs only ahead of a
 * step. */
fg_pass fg_divide_after_pooling;
/* upsampling.c */
fg_pass fg_crop_convolution, fg_convolve_before_resize, fg_convolve_before_filter, fg_merge_upsampling,
    fg_merge_filter;
/* patches.c */
fg_pass fg_unfold_patches;
/* attention.c */
fg_pass fg_match_attention, fg_interleave_heads, fg_keep_map_sides;
/* rotary.c */
fg_pass fg_match_turned_pairs;
/* projections.c */
fg_pass fg_join_projections, fg_join_shifts, fg_split_projections;
/* unread_pixels.c: called once, for the whole graph. */
void fg_drop_unread_pixels(fg_builder *builder);
/* chains.c: called once, for the whole graph. It needs no other pass before it. */
void fg_merge_chains(fg_builder *builder);

/* rounding.c: for each value, whether the node that makes it must round as the file does. The
 * caller frees the array. */
bool *fg_find_exact_arithmetic(fg_builder *builder);

static inline bool fg_is_gated_activation(fg_function_kind kind) {
    return kind == FG_FUNCTION_GEGLU || kind == FG_FUNCTION_GEGLU_TANH || kind == FG_FUNCTION_SWIGLU;
}

/* Changes the count of readers of each of the node's operands. */
void fg_add_readers(fg_graph *graph, const fg_node *node, int change);

/* Puts `node` in the place of node `index`, whose value it then makes. */
void fg_replace_node(fg_builder *builder, int index, fg_node node);

/* Adds `node`, and returns an elementwise node, not yet added, of its output and `other`. */
fg_node fg_followed_by(fg_builder *builder, fg_node node, fg_function_kind kind, fg_view other);

/* The node that makes this operand, if it is of the operation `op`; otherwise NULL. */
fg_node *fg_operand_from(const fg_builder *builder, const fg_node *node, fg_operand_slot slot, fg_op op);

static inline bool fg_has_one_reader(const fg_builder *builder, const fg_node *node) {
    return builder->graph.values[node->output].readers == 1;
}

static inline bool fg_has_constant_weights(const fg_builder *builder, const fg_node *node) {
    return fg_node_has_constant_weights(&builder->graph, node);
}

#endif
