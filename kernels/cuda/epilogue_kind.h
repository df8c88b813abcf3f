/* Which epilogue a launch of patch_block.cuh gets. The planner decides it here, and the kernel obeys. */
#ifndef FG_CUDA_EPILOGUE_KIND_H
#define FG_CUDA_EPILOGUE_KIND_H

#include "cuda/formats.h"

typedef enum {
    FG_EPILOGUE_GENERAL, /* epilogue.cuh, which can do all but pooling and an output convolution */
    FG_EPILOGUE_TILE,    /* tile_epilogue.cuh */
    FG_EPILOGUE_MERGED, /* the same, where each 32 columns are the same channels of another of 2 x 2 phases */
    FG_EPILOGUE_OUTPUT_CONV, /* the same, with the products of a last 3x3 convolution instead of a map */
} fg_epilogue_kind;

/* max(x, slope x) is no activation, ReLU, or a leaky ReLU that enlarges no value. */
FG_INLINE bool fg_is_slope(fg_function activation) {
    return activation.kind == FG_FUNCTION_NONE || activation.kind == FG_FUNCTION_RELU ||
           (activation.kind == FG_FUNCTION_LEAKY_RELU && fabsf(activation.a) <= 1);
}

FG_INLINE float fg_slope_of(fg_function activation) {
    return activation.kind == FG_FUNCTION_NONE         ? 1
           : activation.kind == FG_FUNCTION_LEAKY_RELU ? activation.a
                                                       : 0;
}

/* The activations that the tile epilogue has besides slopes, in its widest direct form. */
FG_INLINE bool fg_is_gated_unit(fg_function activation) {
    return activation.kind == FG_FUNCTION_GELU || activation.kind == FG_FUNCTION_GELU_TANH ||
           activation.kind == FG_FUNCTION_SILU;
}

/* The activation of the gate of GEGLU or SwiGLU; none for any other function. */
FG_INLINE fg_function_kind fg_gate_activation(fg_function function) {
    return function.kind == FG_FUNCTION_GEGLU        ? FG_FUNCTION_GELU
           : function.kind == FG_FUNCTION_GEGLU_TANH ? FG_FUNCTION_GELU_TANH
           : function.kind == FG_FUNCTION_SWIGLU     ? FG_FUNCTION_SILU
                                                     : FG_FUNCTION_NONE;
}

/* What a step's epilogue does, apart from the node's own fields. */
typedef struct {
    fg_scheme in;
    bool differs_by_image; /* its table does */
    bool residual_is_float, residual_has_two_planes;
    bool has_float_output, makes_image, makes_rgb, makes_output_conv;
} fg_epilogue_needs;

/* The answer must not depend on the batch, as each kind rounds a residual in its own way. */
FG_INLINE fg_epilogue_kind fg_epilogue_kind_of(const fg_node *node, const fg_columns *columns,
                                               const fg_patch_tiling *tiling, fg_epilogue_needs needs) {
    fg_conv conv = fg_node_conv(node);
    fg_function activation = node->epilogue.activation;
    bool has_residual = fg_node_has(node, FG_OPERAND_RESIDUAL),
         has_noise = fg_node_has(node, FG_OPERAND_NOISE);
    bool is_wide_and_direct =
        columns->width == FG_MAX_BLOCK_COLUMNS && !tiling->in_strips && !columns->merged;
    bool takes_activation = fg_is_slope(activation) ||
                            (fg_is_gated_unit(activation) && is_wide_and_direct && !needs.makes_output_conv);
    bool takes_residual = !needs.residual_is_float && !has_noise &&
                          !(needs.residual_has_two_planes && tiling->in_strips && needs.in == FG_SCHEME_HALF);
    if (!takes_activation || needs.makes_image || (has_residual && !takes_residual) ||
        (needs.has_float_output && conv.out.channels % FG_GROUP_CHANNELS) ||
        (needs.differs_by_image && tiling->images > 1 && !tiling->in_strips) ||
        (needs.makes_rgb && columns->pitch < FG_PITCH_UNIT))
        return FG_EPILOGUE_GENERAL;
    if (columns->merged) {
        bool four_equal_phases = conv.y.stride == 2 && conv.x.stride == 2 && conv.out.height % 2 == 0 &&
                                 conv.out.width % 2 == 0 && columns->pitch == FG_PITCH_UNIT;
        return four_equal_phases && !has_residual ? FG_EPILOGUE_MERGED : FG_EPILOGUE_GENERAL;
    }
    if (!needs.makes_output_conv)
        return FG_EPILOGUE_TILE;
    /* Each warp must hold one of the output convolution's blocks of pixels. */
    bool has_blocks =
        fg_tiling_has_strips(tiling) && tiling->images == 1 && tiling->width == FG_OUTPUT_BLOCK_WIDTH;
    return has_blocks && !has_noise && columns->width > FG_PITCH_UNIT &&
                   columns->pitch <= FG_OUTPUT_FUSED_MAX_PITCH
               ? FG_EPILOGUE_OUTPUT_CONV
               : FG_EPILOGUE_GENERAL;
}

#endif
