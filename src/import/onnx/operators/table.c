/* The table of operators. An elementwise operator is one row here, and its arithmetic in shared/function.h.
 */
#include "import/onnx/operators/operators.h"

#define FIRST 1u
#define FIRST_TWO 3u
#define FIRST_THREE 7u
#define FIRST_FIVE 31u
#define ALL (~0u)

/* `...` may name the attributes and the parameters. */
#define ELEMENTWISE(text, kind, operands, ...)                                                               \
    {                                                                                                        \
        .name = (text), .function = fg_onnx_elementwise, .required = (operands), .variable = ALL,            \
        .broadcasts = true, .variant = FG_FUNCTION_##kind, __VA_ARGS__                                       \
    }
#define UNARY(text, kind) ELEMENTWISE(text, kind, 1, .finite = false)
#define COMPARISON(text, kind, operands)                                                                     \
    {                                                                                                        \
        .name = (text), .function = fg_onnx_compare, .required = (operands), .variable = ALL,                \
        .broadcasts = true, .variant = FG_FUNCTION_##kind                                                    \
    }
#define COMBINATION(text, kind)                                                                              \
    {                                                                                                        \
        .name = (text), .function = fg_onnx_combine, .required = 1, .variable = ALL, .broadcasts = true,     \
        .variant = FG_FUNCTION_##kind                                                                        \
    }
#define REDUCTION(text, kind)                                                                                \
    {                                                                                                        \
        .name = (text), .function = fg_onnx_reduce, .required = 1, .variable = FIRST,                        \
        .attributes = "axes keepdims noop_with_empty_axes ", .variant = FG_REDUCE_##kind                     \
    }

#define BIASED(text, kind)                                                                                   \
    {                                                                                                        \
        .name = (text), .function = fg_onnx_biased_activation, .required = 1, .variable = FIRST_THREE,       \
        .variant = FG_FUNCTION_##kind                                                                        \
    }

#define WINDOW "auto_pad dilations kernel_shape pads strides "

/* clang-format off */
static const fg_operator operators[] = {
    UNARY("Relu", RELU), UNARY("Tanh", TANH), UNARY("Sigmoid", SIGMOID), UNARY("Softplus", SOFTPLUS),
    UNARY("Softsign", SOFTSIGN), UNARY("Mish", MISH), UNARY("HardSwish", HARD_SWISH), UNARY("Neg", NEG),
    UNARY("Abs", ABS), UNARY("Sign", SIGN), UNARY("Sqrt", SQRT), UNARY("Reciprocal", RECIPROCAL),
    UNARY("Exp", EXP), UNARY("Log", LOG), UNARY("Erf", ERF), UNARY("Sin", SIN), UNARY("Cos", COS),
    UNARY("Tan", TAN), UNARY("Asin", ASIN), UNARY("Acos", ACOS), UNARY("Atan", ATAN), UNARY("Sinh", SINH),
    UNARY("Cosh", COSH), UNARY("Asinh", ASINH), UNARY("Acosh", ACOSH), UNARY("Atanh", ATANH),
    UNARY("Floor", FLOOR), UNARY("Ceil", CEIL), UNARY("Round", ROUND),
    ELEMENTWISE("LeakyRelu", LEAKY_RELU, 1, .parameters = {{"alpha", 0.01f}}),
    ELEMENTWISE("Elu", ELU, 1, .parameters = {{"alpha", 1}, {NULL, 1}}),
    ELEMENTWISE("Selu", ELU, 1, .parameters = {{"alpha", 1.67326319f}, {"gamma", 1.05070102f}}),
    ELEMENTWISE("Celu", CELU, 1, .parameters = {{"alpha", 1}}),
    ELEMENTWISE("Swish", SWISH, 1, .parameters = {{"alpha", 1}}),
    ELEMENTWISE("HardSigmoid", HARD_SIGMOID, 1, .parameters = {{"alpha", 0.2f}, {"beta", 0.5f}}),
    ELEMENTWISE("ThresholdedRelu", THRESHOLD, 1, .parameters = {{"alpha", 1}}),
    ELEMENTWISE("Shrink", SHRINK, 1, .parameters = {{"lambd", 0.5f}, {"bias", 0}}),
    ELEMENTWISE("Add", ADD, 2, .finite = false),
    ELEMENTWISE("Sub", SUB, 2, .finite = false),
    ELEMENTWISE("Mul", MUL, 2, .finite = true),
    ELEMENTWISE("Div", DIV, 2, .finite = true),
    ELEMENTWISE("Pow", POW, 2, .finite = true),
    ELEMENTWISE("Where", WHERE, 3, .finite = false),
    COMPARISON("Equal", EQUAL, 2), COMPARISON("Less", LESS, 2), COMPARISON("Greater", GREATER, 2),
    COMPARISON("LessOrEqual", LESS_EQUAL, 2), COMPARISON("GreaterOrEqual", GREATER_EQUAL, 2),
    COMPARISON("And", AND, 2), COMPARISON("Or", OR, 2), COMPARISON("Xor", XOR, 2), COMPARISON("Not", NOT, 1),
    COMPARISON("IsNaN", IS_NAN, 1),
    {.name = "IsInf", .function = fg_onnx_compare, .required = 1, .variable = FIRST,
     .variant = FG_FUNCTION_IS_INF, .parameters = {{"detect_negative", 1}, {"detect_positive", 1}}},
    COMBINATION("Sum", ADD), COMBINATION("Max", MAX), COMBINATION("Min", MIN),
    {.name = "Mean", .function = fg_onnx_mean, .required = 1, .variable = ALL, .broadcasts = true,
     .variant = FG_FUNCTION_ADD},
    {.name = "Mod", .function = fg_onnx_mod, .required = 2, .variable = ALL, .broadcasts = true,
     .attributes = "fmod "},
    {.name = "Gelu", .function = fg_onnx_gelu, .required = 1, .variable = FIRST, .attributes = "approximate "},
    {.name = "PRelu", .function = fg_onnx_prelu, .required = 2, .variable = ALL, .finite = true},
    {.name = "Clip", .function = fg_onnx_clip, .required = 1, .variable = FIRST_THREE, .broadcasts = true,
     .attributes = "max min "},
    {.name = "Cast", .function = fg_onnx_cast, .required = 1, .variable = FIRST,
     .attributes = "round_mode saturate to "},
    {.name = "CastLike", .function = fg_onnx_cast, .required = 2, .variable = FIRST_TWO,
     .attributes = "round_mode saturate "},
    {.name = "Trilu", .function = fg_onnx_trilu, .required = 1, .variable = FIRST, .attributes = "upper "},

    REDUCTION("ReduceSum", SUM), REDUCTION("ReduceProd", PRODUCT), REDUCTION("ReduceMax", MAX),
    REDUCTION("ReduceMin", MIN), REDUCTION("ReduceMean", MEAN), REDUCTION("ReduceL1", L1),
    REDUCTION("ReduceL2", L2), REDUCTION("ReduceSumSquare", SUM_SQUARE), REDUCTION("ReduceLogSum", LOG_SUM),
    REDUCTION("ReduceLogSumExp", LOG_SUM_EXP),
    {.name = "ArgMax", .function = fg_onnx_extreme_position, .required = 1, .variable = FIRST,
     .attributes = "axis keepdims select_last_index ", .variant = FG_REDUCE_MAX},
    {.name = "ArgMin", .function = fg_onnx_extreme_position, .required = 1, .variable = FIRST,
     .attributes = "axis keepdims select_last_index ", .variant = FG_REDUCE_MIN},
    {.name = "GlobalAveragePool", .function = fg_onnx_global_pool, .required = 1, .variable = FIRST,
     .variant = FG_REDUCE_MEAN},
    {.name = "GlobalMaxPool", .function = fg_onnx_global_pool, .required = 1, .variable = FIRST,
     .variant = FG_REDUCE_MAX},
    {.name = "Softmax", .function = fg_onnx_softmax, .required = 1, .variable = FIRST, .attributes = "axis "},
    {.name = "LogSoftmax", .function = fg_onnx_softmax, .required = 1, .variable = FIRST, .attributes = "axis ",
     .variant = FG_FUNCTION_LOG},
    {.name = "LpNormalization", .function = fg_onnx_lp_normalization, .required = 1, .variable = FIRST,
     .attributes = "axis p "},
    {.name = "CumSum", .function = fg_onnx_cumulative_sum, .required = 2, .variable = FIRST,
     .attributes = "exclusive reverse "},

    {.name = "BatchNormalization", .function = fg_onnx_batch_norm, .required = 5, .variable = ALL, .finite = true,
     .attributes = "epsilon is_test momentum spatial training_mode "},
    {.name = "InstanceNormalization", .function = fg_onnx_group_norm, .required = 3, .variable = ALL,
     .finite = true, .attributes = "epsilon "},
    {.name = "GroupNormalization", .function = fg_onnx_group_norm, .required = 3, .variable = ALL, .finite = true,
     .attributes = "epsilon num_groups stash_type "},
    {.name = "LayerNormalization", .function = fg_onnx_layer_norm, .required = 2, .variable = FIRST_THREE,
     .broadcasts = true, .finite = true, .attributes = "axis epsilon stash_type ", .variant = FG_REDUCE_MEAN},
    {.name = "RMSNormalization", .function = fg_onnx_layer_norm, .required = 2, .variable = FIRST_TWO,
     .broadcasts = true, .finite = true, .attributes = "axis epsilon stash_type "},

    {.name = "Gemm", .function = fg_onnx_gemm, .required = 2, .variable = FIRST_THREE, .finite = true,
     .attributes = "alpha beta broadcast transA transB "},
    {.name = "MatMul", .function = fg_onnx_matmul, .required = 2, .variable = FIRST_TWO, .finite = true},
    {.name = "Einsum", .function = fg_onnx_einsum, .required = 1, .variable = ALL, .finite = true,
     .attributes = "equation "},
    {.name = "Attention", .function = fg_onnx_attention, .required = 3, .variable = ALL,
     .attributes = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "},
    {.name = "RotaryEmbedding", .function = fg_onnx_rotary_embedding, .required = 3, .variable = FIRST_FIVE,
     .finite = true, .attributes = "interleaved num_heads rotary_embedding_dim "},
    {.name = "Conv", .function = fg_onnx_convolution, .required = 2, .variable = FIRST_THREE, .finite = true,
     .attributes = WINDOW "group ", .variant = FG_OP_CONV},
    {.name = "ConvTranspose", .function = fg_onnx_convolution, .required = 2, .variable = FIRST_THREE,
     .finite = true, .attributes = WINDOW "group output_padding output_shape ", .variant = FG_OP_TCONV},
    {.name = "AveragePool", .function = fg_onnx_pool, .required = 1, .variable = FIRST,
     .attributes = WINDOW "ceil_mode count_include_pad ", .variant = FG_REDUCE_MEAN},
    {.name = "MaxPool", .function = fg_onnx_pool, .required = 1, .variable = FIRST,
     .attributes = WINDOW "ceil_mode storage_order ", .variant = FG_REDUCE_MAX},
    {.name = "LpPool", .function = fg_onnx_norm_pool, .required = 1, .variable = FIRST,
     .attributes = WINDOW "ceil_mode p ", .variant = FG_REDUCE_SUM},
    {.name = "GlobalLpPool", .function = fg_onnx_norm_pool, .required = 1, .variable = FIRST, .attributes = "p ",
     .variant = FG_REDUCE_L2},
    {.name = "Col2Im", .function = fg_onnx_columns_to_image, .required = 3, .variable = FIRST,
     .attributes = "dilations pads strides "},
    {.name = "AffineGrid", .function = fg_onnx_affine_grid, .required = 2, .variable = FIRST,
     .attributes = "align_corners "},
    {.name = "GridSample", .function = fg_onnx_grid_sample, .required = 2, .variable = FIRST_TWO,
     .broadcasts = true, .attributes = "align_corners mode padding_mode "},
    {.name = "Resize", .function = fg_onnx_resize, .required = 1, .variable = FIRST,
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode "},
    {.name = "Upsample", .function = fg_onnx_resize, .required = 1, .variable = FIRST,
     .attributes = "mode scales "},
    {.name = "Pad", .function = fg_onnx_pad, .required = 1, .variable = FIRST, .attributes = "mode pads value "},

    {.name = "Identity", .function = fg_onnx_identity, .required = 1, .variable = FIRST},
    {.name = "Dropout", .function = fg_onnx_dropout, .required = 1, .variable = FIRST,
     .attributes = "is_test ratio seed "},
    {.name = "Reshape", .function = fg_onnx_reshape, .required = 2, .variable = FIRST, .attributes = "allowzero "},
    {.name = "Flatten", .function = fg_onnx_flatten, .required = 1, .variable = FIRST, .attributes = "axis "},
    {.name = "Squeeze", .function = fg_onnx_squeeze, .required = 1, .variable = FIRST, .attributes = "axes "},
    {.name = "Unsqueeze", .function = fg_onnx_unsqueeze, .required = 1, .variable = FIRST, .attributes = "axes "},
    {.name = "Transpose", .function = fg_onnx_transpose, .required = 1, .variable = FIRST, .attributes = "perm "},
    {.name = "Expand", .function = fg_onnx_expand, .required = 2, .variable = FIRST},
    {.name = "Tile", .function = fg_onnx_tile, .required = 2, .variable = FIRST},
    {.name = "DepthToSpace", .function = fg_onnx_depth_to_space, .required = 1, .variable = FIRST,
     .attributes = "blocksize mode "},
    {.name = "SpaceToDepth", .function = fg_onnx_space_to_depth, .required = 1, .variable = FIRST,
     .attributes = "blocksize "},

    {.name = "Slice", .function = fg_onnx_slice, .required = 1, .variable = FIRST,
     .attributes = "axes ends starts "},
    {.name = "Split", .function = fg_onnx_split, .required = 1, .variable = FIRST,
     .attributes = "axis num_outputs split "},
    {.name = "SplitToSequence", .function = fg_onnx_split, .required = 1, .variable = FIRST,
     .attributes = "axis keepdims ", .variant = true},
    {.name = "SequenceConstruct", .function = fg_onnx_sequence, .required = 1, .variable = ALL},
    {.name = "SequenceAt", .function = fg_onnx_sequence_at, .required = 2, .variable = FIRST},
    {.name = "Concat", .function = fg_onnx_concat, .required = 1, .variable = ALL, .broadcasts = true,
     .attributes = "axis "},
    {.name = "Gather", .function = fg_onnx_gather, .required = 2, .variable = FIRST_TWO, .attributes = "axis "},
    {.name = "GatherElements", .function = fg_onnx_gather_elements, .required = 2, .variable = ALL,
     .broadcasts = true, .attributes = "axis "},
    {.name = "GatherND", .function = fg_onnx_gather_nd, .required = 2, .variable = FIRST_TWO,
     .attributes = "batch_dims "},
    {.name = "ScatterElements", .function = fg_onnx_scatter_elements, .required = 3, .variable = FIRST | 4u,
     .broadcasts = true, .attributes = "axis reduction "},
    {.name = "ScatterND", .function = fg_onnx_scatter_nd, .required = 3, .variable = FIRST | 4u,
     .attributes = "reduction "},
    {.name = "OneHot", .function = fg_onnx_one_hot, .required = 3, .variable = FIRST, .finite = true,
     .attributes = "axis "},

    {.name = "Constant", .function = fg_onnx_constant,
     .attributes = "value value_float value_floats value_int value_ints "},
    {.name = "ConstantOfShape", .function = fg_onnx_constant_of_shape, .required = 1, .attributes = "value "},
    {.name = "Shape", .function = fg_onnx_shape, .required = 1, .variable = FIRST, .attributes = "end start "},
    {.name = "Size", .function = fg_onnx_size, .required = 1, .variable = FIRST},
    {.name = "Range", .function = fg_onnx_range, .required = 3},
    {.name = "EyeLike", .function = fg_onnx_eye, .required = 1, .variable = FIRST, .attributes = "dtype k "},
    {.name = "RandomNormal", .function = fg_onnx_random, .attributes = "dtype seed shape ",
     .parameters = {{"mean", 0}, {"scale", 1}}},
    {.name = "RandomNormalLike", .function = fg_onnx_random, .required = 1, .variable = FIRST,
     .attributes = "dtype seed ", .parameters = {{"mean", 0}, {"scale", 1}}},
    {.name = "RandomUniform", .function = fg_onnx_random, .attributes = "dtype seed shape ", .variant = true,
     .parameters = {{"low", 0}, {"high", 1}}},
    {.name = "RandomUniformLike", .function = fg_onnx_random, .required = 1, .variable = FIRST,
     .attributes = "dtype seed ", .variant = true, .parameters = {{"low", 0}, {"high", 1}}},
    /* ONNX Runtime writes RMS normalisation under this name, and in the standard domain. */
    {.name = "SimplifiedLayerNormalization", .function = fg_onnx_layer_norm, .required = 2, .variable = FIRST_TWO,
     .broadcasts = true, .finite = true, .attributes = "axis epsilon stash_type "},
};

/* The domain com.microsoft, in which ONNX Runtime's optimisers write. */
static const fg_operator runtime_operators[] = {
    {.name = "FusedConv", .function = fg_onnx_fused_convolution, .required = 2, .variable = FIRST_FIVE,
     .finite = true, .attributes = WINDOW "activation activation_params group ", .variant = FG_OP_CONV},
    {.name = "NhwcConv", .function = fg_onnx_channels_last_convolution, .required = 2, .variable = FIRST_THREE,
     .finite = true, .attributes = WINDOW "group ", .variant = FG_OP_CONV},
    {.name = "FusedGemm", .function = fg_onnx_fused_gemm, .required = 2, .variable = FIRST_THREE, .finite = true,
     .attributes = "activation activation_alpha activation_beta activation_gamma alpha beta transA transB "},
    {.name = "FusedMatMul", .function = fg_onnx_fused_matmul, .required = 2, .variable = FIRST_TWO, .finite = true,
     .attributes = "alpha transA transB transBatchA transBatchB "},
    {.name = "GroupNorm", .function = fg_onnx_fused_group_norm, .required = 3, .variable = FIRST_THREE,
     .finite = true, .attributes = "activation channels_last epsilon groups "},
    {.name = "SkipGroupNorm", .function = fg_onnx_fused_group_norm, .required = 4, .variable = FIRST_FIVE,
     .finite = true, .attributes = "activation channels_last epsilon groups "},
    {.name = "SkipLayerNormalization", .function = fg_onnx_skip_layer_norm, .required = 3, .variable = FIRST_TWO,
     .finite = true, .variant = FG_REDUCE_MEAN, .parameters = {{"epsilon", 1e-12f}}},
    {.name = "SkipSimplifiedLayerNormalization", .function = fg_onnx_skip_layer_norm, .required = 3,
     .variable = FIRST_TWO, .finite = true, .parameters = {{"epsilon", 1e-12f}}},
    {.name = "QuickGelu", .function = fg_onnx_quick_gelu, .required = 1, .variable = FIRST,
     .parameters = {{"alpha", 1.702f}}},
    {.name = "BiasSplitGelu", .function = fg_onnx_split_gelu, .required = 2, .variable = FIRST_TWO},
    BIASED("Gelu", GELU), BIASED("BiasGelu", GELU), BIASED("FastGelu", GELU_TANH), BIASED("BiasAdd", NONE),
};
/* clang-format on */

const fg_operator *fg_operator_named(fg_wire domain, fg_wire name) {
    bool is_standard = fg_is_standard_domain(domain);
    const fg_operator *table = is_standard ? operators : runtime_operators;
    size_t count = is_standard ? FG_LENGTH(operators) : FG_LENGTH(runtime_operators);
    for (size_t i = 0; i < count && (is_standard || fg_wire_is(domain, "com.microsoft")); i++)
        if (fg_wire_is(name, table[i].name))
            return &table[i];
    return NULL;
}
