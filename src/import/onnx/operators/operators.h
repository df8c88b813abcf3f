/* The functions that the table of operators lists, by the file that holds them. */
#ifndef FG_IMPORT_ONNX_OPERATORS_OPERATORS_H
#define FG_IMPORT_ONNX_OPERATORS_OPERATORS_H

#include "import/onnx/call.h"
#include "import/onnx/index_limits.h"

/* table.c: the operator of this domain and name, or NULL. */
const fg_operator *fg_operator_named(fg_wire domain, fg_wire name);

/* constants.c */
fg_operator_function fg_onnx_constant, fg_onnx_constant_of_shape, fg_onnx_shape, fg_onnx_size, fg_onnx_range,
    fg_onnx_eye, fg_onnx_random;

/* elementwise.c */
fg_operator_function fg_onnx_elementwise, fg_onnx_compare, fg_onnx_combine, fg_onnx_mean, fg_onnx_mod,
    fg_onnx_gelu, fg_onnx_prelu, fg_onnx_clip, fg_onnx_cast, fg_onnx_trilu;

/* reductions.c */
typedef enum {
    FG_REDUCE_SUM,
    FG_REDUCE_PRODUCT,
    FG_REDUCE_MAX,
    FG_REDUCE_MIN,
    FG_REDUCE_MEAN,
    FG_REDUCE_L1,
    FG_REDUCE_L2,
    FG_REDUCE_SUM_SQUARE,
    FG_REDUCE_LOG_SUM,
    FG_REDUCE_LOG_SUM_EXP,
} fg_reduction;
fg_operator_function fg_onnx_reduce, fg_onnx_extreme_position, fg_onnx_global_pool, fg_onnx_softmax,
    fg_onnx_lp_normalization, fg_onnx_cumulative_sum;

/* normalization.c */
fg_operator_function fg_onnx_batch_norm, fg_onnx_group_norm, fg_onnx_layer_norm;

/* shapes.c */
fg_operator_function fg_onnx_identity, fg_onnx_dropout, fg_onnx_reshape, fg_onnx_flatten, fg_onnx_squeeze,
    fg_onnx_unsqueeze, fg_onnx_transpose, fg_onnx_expand, fg_onnx_tile, fg_onnx_depth_to_space,
    fg_onnx_space_to_depth;

/* slices.c */
fg_operator_function fg_onnx_slice, fg_onnx_split, fg_onnx_concat, fg_onnx_sequence, fg_onnx_sequence_at;

/* indexing.c */
fg_operator_function fg_onnx_gather, fg_onnx_gather_elements, fg_onnx_gather_nd, fg_onnx_scatter_elements,
    fg_onnx_scatter_nd, fg_onnx_one_hot;

/* products.c */
fg_operator_function fg_onnx_gemm, fg_onnx_matmul, fg_onnx_einsum, fg_onnx_attention;

/* rotary.c */
fg_operator_function fg_onnx_rotary_embedding;

/* windows.c */
fg_operator_function fg_onnx_convolution, fg_onnx_pool, fg_onnx_norm_pool, fg_onnx_columns_to_image;

/* grids.c */
fg_operator_function fg_onnx_affine_grid, fg_onnx_grid_sample;

/* fused.c */
fg_operator_function fg_onnx_fused_convolution, fg_onnx_fused_gemm, fg_onnx_fused_matmul,
    fg_onnx_channels_last_convolution, fg_onnx_fused_group_norm, fg_onnx_skip_layer_norm,
    fg_onnx_biased_activation, fg_onnx_quick_gelu, fg_onnx_split_gelu;

/* resampling.c */
fg_operator_function fg_onnx_resize, fg_onnx_pad;

#endif
