#include "backend/gpu/kernel_table.h"

enum {
    MAX_SLAB_MAP_PIXELS = 32 * 32, /* beyond this, skipping the taps outside the map gains little */
    MAX_ATTENTION_COLUMNS = 1 << 16,
    MAX_SMALL_WEIGHTS =
        1 << 20, /* more than these take longer in float32 than a tensor kernel takes to start */
};

/* A vector's dense layer with less of the model's work than this stays in float32, which is also more
 * accurate. */
static const double max_small_share = 0.002;

static bool has_constant_weights(const fg_candidate *c) {
    return fg_node_has_constant_weights(c->graph, c->node);
}

/* A dense layer can share a map with a convolution only if no padding lies between its pixels. */
static fg_shape shape_for_dense(fg_shape shape) {
    return shape.channels % FG_PITCH_UNIT ? fg_shape_flat(shape) : shape;
}

fg_shape fg_scheme_shape(const fg_graph *graph, const fg_node *node, int slot) {
    fg_shape made = fg_value_shape(graph, node->operands[slot].value);
    return node->op == FG_OP_ATTENTION ? made : node->op == FG_OP_DENSE ? shape_for_dense(made) : node->in;
}

static bool is_stored_otherwise(const fg_candidate *c, int slot) {
    return c->stored_channels[slot] &&
           c->stored_channels[slot] != fg_scheme_shape(c->graph, c->node, slot).channels;
}

static const char *dense_small_declines(const fg_candidate *c) {
    bool small =
        c->node->op == FG_OP_DENSE && fg_shape_pixels(c->node->out) == 1 && c->share < max_small_share &&
        (double)fg_shape_size(c->node->in) * (double)fg_shape_size(c->node->out) <= MAX_SMALL_WEIGHTS;
    return small && has_constant_weights(c) ? NULL : "";
}

static const char *mma_declines(const fg_candidate *c) {
    fg_conv conv = fg_node_conv(c->node);
    if (!has_constant_weights(c))
        return "";
    if (conv.groups > 1)
        return "needs one group";
    if (fg_axis_y(&conv).phases > FG_MAX_PHASES || fg_axis_x(&conv).phases > FG_MAX_PHASES)
        return "needs a stride of at most 8";
    return is_stored_otherwise(c, FG_OPERAND_A) ? "needs its input in another shape" : NULL;
}

static const char *patch_declines(const fg_candidate *c) {
    fg_conv conv = fg_node_conv(c->node);
    if (mma_declines(c))
        return "";
    if (fg_axis_y(&conv).step != 1 || fg_axis_x(&conv).step != 1)
        return "needs a stride of 1, unless transposed";
    fg_columns columns = fg_columns_of(&conv, true);
    return fg_patch_plan_of(&conv, &columns).count > 0 ? NULL : "needs a smaller kernel";
}

static const char *sm90_declines(const fg_candidate *c) {
    fg_conv conv = fg_node_conv(c->node);
    if (mma_declines(c) || !fg_node_is_plain(c->node) || !fg_is_slope(c->node->epilogue.activation) ||
        !c->only_multiplied || c->node->out.channels % FG_TILE_CHANNELS ||
        conv.in.channels < FG_TILE_CHANNELS || fg_shape_pixels(conv.in) > MAX_SLAB_MAP_PIXELS)
        return "";
    return fg_tiles_decline(&conv);
}

static const char *output_mma_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    fg_function_kind activation = node->epilogue.activation.kind;
    if (mma_declines(c) || node->output != c->graph->output || node->op != FG_OP_TCONV ||
        node->out.channels > FG_OUTPUT_MAX_CHANNELS || fg_pitch(node->in.channels) % FG_PITCH_UNIT)
        return "";
    if (node->y.stride != 2 || node->x.stride != 2 || node->y.dilation != 1 || node->x.dilation != 1 ||
        node->y.kernel > FG_OUTPUT_MAX_KERNEL || node->x.kernel > FG_OUTPUT_MAX_KERNEL)
        return "needs a stride of 2 and a kernel of at most 5";
    if (!fg_node_is_plain(node) || (!fg_is_slope(node->epilogue.activation) &&
                                    activation != FG_FUNCTION_TANH && activation != FG_FUNCTION_SIGMOID))
        return "needs another epilogue";
    if (node->out.width * node->out.channels % 2)
        return "needs rows of an even size";
    return fg_output_mma_shared_bytes(2, FG_OUTPUT_MAX_KERNEL, fg_pitch(node->in.channels)) >
                   c->abilities.shared_bytes
               ? "needs fewer input channels"
               : NULL;
}

static const char *output_sm90_declines(const fg_candidate *c) {
    if (output_mma_declines(c))
        return "";
    if (c->node->out.width * c->node->out.channels % 16)
        return "needs rows in multiples of 16 values";
    return c->node->in.channels > FG_OUTPUT_SM90_MAX_PITCH ? "needs fewer input channels" : NULL;
}

static const char *output_3x3_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    const fg_window same = {3, 1, 1, 1};
    if (mma_declines(c) || node->output != c->graph->output || node->op != FG_OP_CONV ||
        node->out.channels > FG_OUTPUT_MAX_CHANNELS || memcmp(&node->y, &same, sizeof same) != 0 ||
        memcmp(&node->x, &same, sizeof same) != 0 || node->out.height != node->in.height ||
        node->out.width != node->in.width || fg_pitch(node->in.channels) % FG_PITCH_UNIT)
        return "";
    if (!fg_node_only_has_bias(node))
        return "needs another epilogue";
    return node->in.channels > FG_OUTPUT_3X3_MAX_PITCH ? "needs fewer input channels" : NULL;
}

static const char *conv_fp32_declines(const fg_candidate *c) {
    return has_constant_weights(c)        ? NULL
           : fg_node_has_weights(c->node) ? "needs the same weights for every image"
                                          : "";
}

static const char *attention_fp32_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_ATTENTION ? NULL : "";
}

static const char *attention_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_ATTENTION && fg_product_shape(c->node).channels <= MAX_ATTENTION_COLUMNS
               ? NULL
               : "";
}

static const char *attention_sm90_declines(const fg_candidate *c) {
    if (attention_declines(c))
        return "";
    if (c->node->product.depth > FG_ATTENTION_SM90_MAX_DEPTH)
        return "needs keys of at most 512 values";
    for (fg_operand_slot slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++)
        if (fg_value_is_constant(c->graph, c->node->operands[slot].value) || is_stored_otherwise(c, slot) ||
            !fg_attention_strides_of(c->node, slot, fg_scheme_shape(c->graph, c->node, slot).channels).exists)
            return "needs each token's values side by side, at multiples of 8";
    return NULL;
}

static const char *fir_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    return node->op == FG_OP_RESIZE && node->resize.is_filter && node->y.kernel > 1 &&
                   node->in.channels % FG_GROUP_CHANNELS == 0
               ? NULL
               : "";
}

static const char *resize_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_RESIZE || c->node->op == FG_OP_MAX_POOL ? NULL : "";
}

static const char *norm_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_GROUP_NORM ? NULL : "";
}

/* The limits that group_norm.cu and layer_norm.cu share. */
static const char *table_norm_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    if (fg_node_has(node, FG_OPERAND_NOISE) || fg_node_has(node, FG_OPERAND_RESIDUAL) ||
        fg_epilogue_clamps(&node->epilogue))
        return "needs another epilogue";
    if (fg_value_is_constant(c->graph, node->operands[FG_OPERAND_A].value))
        return "needs a computed input";
    return node->in.channels % FG_GROUP_CHANNELS ? "needs channels in multiples of 8" : NULL;
}

static const char *group_norm_declines(const fg_candidate *c) {
    if (c->node->op != FG_OP_GROUP_NORM)
        return "";
    if (!fg_is_slope(c->node->epilogue.activation) && c->node->epilogue.activation.kind != FG_FUNCTION_SILU)
        return "needs another activation";
    return fg_group_norm_blocks_of(c->node).slab && c->node->in.channels % FG_PITCH_UNIT == 0
               ? table_norm_declines(c)
               : "needs channels in multiples of 32, in narrower groups";
}

static const char *layer_norm_declines(const fg_candidate *c) {
    if (c->node->op != FG_OP_LAYER_NORM)
        return "";
    if (c->node->epilogue.activation.kind != FG_FUNCTION_NONE)
        return "needs no activation";
    return c->node->in.channels > FG_LAYER_NORM_MAX_CHANNELS ? "needs at most 3072 channels"
                                                             : table_norm_declines(c);
}

static const char *affine_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_AFFINE ? NULL : "";
}

static const char *source_declines(const fg_candidate *c) {
    return fg_node_is_source(c->node) ? NULL : "";
}

static const char *general_small_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    bool is_light =
        node->op == FG_OP_ELEMENTWISE || (fg_op_has(node->op, FG_TRAIT_COPIES) && node->op != FG_OP_MAX_POOL);
    /* It reads floats, so a whole map would be converted for the few values that it takes. */
    bool picks_from_map = node->op == FG_OP_GATHER &&
                          !fg_value_is_constant(c->graph, node->operands[FG_OPERAND_A].value) &&
                          fg_shape_pixels(fg_value_shape(c->graph, node->operands[FG_OPERAND_A].value)) > 1;
    return is_light && fg_shape_pixels(node->out) == 1 && !picks_from_map ? NULL : "";
}

/* Whether each eight indices from a multiple of eight on are eight aligned neighbours, or one value. */
static bool reads_eights(const fg_candidate *c, int slot) {
    fg_operand operand = c->node->operands[slot];
    const fg_access *access = operand.value ? fg_operand_access(c->node, slot) : NULL;
    if (!access || access->rank == 0)
        return true;
    int last = access->rank - 1, all = operand.offset | c->graph->values[operand.value].size;
    for (int axis = 0; axis < last; axis++)
        all |= access->strides[axis];
    return access->sizes[last] % FG_GROUP_CHANNELS == 0 &&
           (access->strides[last] == 0 || (access->strides[last] == 1 && all % FG_GROUP_CHANNELS == 0));
}

static const char *strided_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_ELEMENTWISE || c->node->op == FG_OP_GATHER ? NULL : "";
}

static const char *elementwise_declines(const fg_candidate *c) {
    if (strided_declines(c))
        return "";
    bool in_eights = fg_shape_size(c->node->out) % FG_GROUP_CHANNELS == 0;
    for (int slot = 0; slot < FG_CHAIN_OPERANDS; slot++)
        in_eights &= reads_eights(c, slot);
    return in_eights ? NULL : "needs runs of 8 values";
}

static const char *general_declines(const fg_candidate *c) {
    (void)c;
    return NULL;
}

static void plan_output_tconv(const fg_conv *conv, int winograd_planes, fg_kernel_layout *layout) {
    (void)conv, (void)winograd_planes;
    layout->packed.taps = FG_OUTPUT_SHIFTS;
    layout->packed.rows = 8 * FG_OUTPUT_MAX_KERNEL;
}

static void plan_mma(const fg_conv *conv, int winograd_planes, fg_kernel_layout *layout) {
    (void)winograd_planes;
    layout->packed.columns = fg_columns_of(conv, false);
}

static void plan_patches(const fg_conv *conv, int winograd_planes, fg_kernel_layout *layout) {
    layout->packed.columns = fg_columns_of(conv, true);
    layout->patches = fg_patch_plan_of(conv, &layout->packed.columns);
    if (winograd_planes)
        layout->packed.winograd =
            fg_winograd_plan_of(conv, &layout->packed.columns, &layout->patches, winograd_planes);
}

static size_t float_map_bytes(const fg_node *node) {
    return fg_shape_size(node->out) * sizeof(float);
}

enum {
    EPILOGUE = FG_HAS_TABLE | FG_FULL_EPILOGUE | FG_WRITES_SCHEMES | FG_WRITES_IMAGE,
    MAP = FG_READS_MAP | EPILOGUE | FG_TAKES_VIEWS,
    NORM = FG_READS_MAP | FG_HAS_TABLE | FG_NORMALIZES | FG_WRITES_SCHEMES | FG_TAKES_VIEWS,
    CONV = FG_PACKS_WEIGHTS | EPILOGUE | FG_TAKES_PAIRED | FG_TAKES_VIEWS,
    OUTPUT_CONV = FG_PACKS_WEIGHTS | FG_WRITES_IMAGE,
    ATTENTION = FG_MULTIPLIES_MAPS | FG_WRITES_SCHEMES,
};

/* clang-format off */
const fg_gpu_kernel fg_gpu_kernels[FG_KERNEL_COUNT] = {
    [FG_KERNEL_AFFINE] = {"affine", FG_FAMILY_FP32, affine_declines, .traits = MAP},
    [FG_KERNEL_GROUP_NORM] = {"group_norm", FG_FAMILY_FP32, group_norm_declines, NORM,
                              .scratch_bytes = fg_group_norm_scratch_bytes},
    [FG_KERNEL_NORM] = {"norm", FG_FAMILY_FP32, norm_declines, MAP, .scratch_bytes = fg_norm_scratch_bytes},
    [FG_KERNEL_LAYER_NORM] = {"layer_norm", FG_FAMILY_FP32, layer_norm_declines, .traits = NORM},
    [FG_KERNEL_FIR] = {"fir", FG_FAMILY_FP32, fir_declines, .traits = MAP},
    [FG_KERNEL_RESIZE] = {"resize", FG_FAMILY_FP32, resize_declines, .traits = MAP},
    [FG_KERNEL_DENSE_SMALL] = {"dense_small", FG_FAMILY_FP32, dense_small_declines, .traits = FG_SHARES_LAUNCH},
    [FG_KERNEL_OUTPUT_SM90] = {"output_sm90", FG_FAMILY_SM90_SPLIT, output_sm90_declines, OUTPUT_CONV,
                               FG_LAYOUT_OUTPUT_TCONV, .plan = plan_output_tconv},
    [FG_KERNEL_OUTPUT_MMA] = {"output_mma", FG_FAMILY_MMA, output_mma_declines, OUTPUT_CONV,
                              FG_LAYOUT_OUTPUT_TCONV, .plan = plan_output_tconv},
    [FG_KERNEL_OUTPUT_3X3] = {"output_3x3", FG_FAMILY_MMA, output_3x3_declines, OUTPUT_CONV,
                              .layout = FG_LAYOUT_TAPS},
    [FG_KERNEL_CONV_SM90] = {"conv_sm90", FG_FAMILY_SM90_SPLIT, sm90_declines,
                             FG_PACKS_WEIGHTS | FG_WRITES_SCHEMES | FG_TAKES_PAIRED, FG_LAYOUT_TAPS,
                             .batch_multiple = FG_TILE_COLUMNS},
    [FG_KERNEL_CONV_PATCH_SM90] = {"conv_patch_sm90", FG_FAMILY_SM90_SPLIT, patch_declines, CONV,
                                   FG_LAYOUT_COLUMNS, .plan = plan_patches},
    [FG_KERNEL_CONV_MMA] = {"conv_mma", FG_FAMILY_MMA, mma_declines, CONV, FG_LAYOUT_COLUMNS, .plan = plan_mma},
    [FG_KERNEL_CONV_FP32] = {"conv_fp32", FG_FAMILY_FP32, .declines = conv_fp32_declines},
    [FG_KERNEL_ATTENTION_SM90] = {"attention_sm90", FG_FAMILY_SM90_SPLIT, attention_sm90_declines,
                                  .traits = ATTENTION | FG_READS_PLANES},
    [FG_KERNEL_ATTENTION_MMA] = {"attention_mma", FG_FAMILY_MMA, attention_declines, ATTENTION,
                                 .scratch_bytes = fg_attention_mma_scratch_bytes},
    [FG_KERNEL_ATTENTION_FP32] = {"attention_fp32", FG_FAMILY_FP32, .declines = attention_fp32_declines},
    [FG_KERNEL_SOURCE] = {"source", FG_FAMILY_FP32, .declines = source_declines},
    [FG_KERNEL_GENERAL_SMALL] = {"general", FG_FAMILY_FP32, general_small_declines, .traits = FG_SHARES_LAUNCH},
    [FG_KERNEL_ELEMENTWISE] = {"elementwise", FG_FAMILY_FP32, elementwise_declines,
                               .traits = FG_READS_VECTORS | FG_WRITES_SCHEMES},
    [FG_KERNEL_STRIDED] = {"strided", FG_FAMILY_FP32, strided_declines, .traits = FG_WRITES_SCHEMES},
    [FG_KERNEL_GENERAL] = {"general", FG_FAMILY_FP32, .declines = general_declines},

    [FG_KERNEL_CONV_WINOGRAD_SM90] = {"conv_winograd_sm90", FG_FAMILY_SM90_SPLIT, .traits = CONV,
                                      .layout = FG_LAYOUT_COLUMNS},
    [FG_KERNEL_CONV_GEMM_SM90] = {"conv_gemm_sm90", FG_FAMILY_SM90_SPLIT, .traits = CONV & ~FG_WRITES_IMAGE,
                                  .layout = FG_LAYOUT_COLUMNS},
    [FG_KERNEL_CUBLAS] = {"cublas", FG_FAMILY_CUBLAS, .traits = CONV, .layout = FG_LAYOUT_TAPS,
                          .scratch_bytes = float_map_bytes},
    [FG_KERNEL_RGB] = {"rgb", FG_FAMILY_FP32, .traits = FG_HAS_TABLE | FG_WRITES_IMAGE},
    [FG_KERNEL_OUTPUT_SUMS] = {"output_sums", FG_FAMILY_SM90_SPLIT, .traits = OUTPUT_CONV, .layout = FG_LAYOUT_TAPS},
    [FG_KERNEL_CONCAT] = {"concat", FG_FAMILY_MMA, .traits = FG_WRITES_SCHEMES | FG_TAKES_VIEWS},
};
/* clang-format on */

fg_kernel_id fg_gpu_choose_kernel(const fg_candidate *candidate, char *declined, size_t size) {
    for (fg_kernel_id id = 0;; id++) {
        const fg_gpu_kernel *kernel = &fg_gpu_kernels[id];
        const char *reason = kernel->declines(candidate);
        size_t used = strlen(declined);
        if (candidate->abilities.family == FG_FAMILY_FP32 && kernel->family != FG_FAMILY_FP32) {
            if (!reason)
                snprintf(declined, size, "tensor kernels need sm_80 and precision exact or fast");
            continue;
        }
        if (!reason && kernel->family > candidate->abilities.family)
            reason = "needs sm_90";
        if (!reason)
            return id;
        if (*reason)
            snprintf(declined + used, size - used, "%s%s %s", used ? "; " : "", kernel->name, reason);
    }
}

static bool has_padding(fg_shape stored) {
    return fg_pitch(stored.channels) != stored.channels;
}

fg_reading fg_kernel_reading(fg_kernel_id kernel, const fg_node *node, int slot, fg_shape stored) {
    bool is_main = slot == FG_OPERAND_A || slot == FG_OPERAND_B || slot == FG_OPERAND_C;
    if ((slot == FG_OPERAND_A && fg_kernel_has(kernel, FG_PACKS_WEIGHTS)) ||
        (is_main && fg_kernel_has(kernel, FG_READS_PLANES)))
        return FG_READ_SCHEME;
    bool any = false;
    if (is_main && fg_kernel_has(kernel, FG_READS_VECTORS)) {
        const fg_access *access = &node->accesses[slot];
        any = !has_padding(stored) && access->rank > 0 && access->strides[access->rank - 1] == 1;
    } else if (is_main && kernel == FG_KERNEL_CONCAT) {
        any = stored.channels == (slot == FG_OPERAND_A ? node->concat.a_run : node->concat.b_run);
    } else if (slot == FG_OPERAND_A) {
        any = fg_kernel_has(kernel, FG_READS_MAP) && stored.channels == node->in.channels;
    } else if (slot == FG_OPERAND_RESIDUAL) {
        any = fg_kernel_has(kernel, FG_FULL_EPILOGUE) &&
              stored.channels == fg_node_epilogue_shape(node).channels;
    }
    return any ? FG_READ_ANY : FG_READ_FLOATS;
}

bool fg_kernel_writes_scheme(fg_kernel_id kernel, const fg_node *node, fg_shape stored) {
    if (!fg_kernel_has(kernel, FG_WRITES_SCHEMES))
        return false;
    if (node->op == FG_OP_ELEMENTWISE || node->op == FG_OP_GATHER)
        return !fg_kernel_has(kernel, FG_READS_VECTORS) || !has_padding(stored);
    if (node->op == FG_OP_ATTENTION) {
        /* Its kernels store eight columns at a time, and pad only a lone head. */
        fg_shape heads = fg_product_shape(node);
        if (node->product.interleaves_heads && heads.height > 1)
            return stored.channels == heads.height * heads.channels && !has_padding(stored) &&
                   heads.channels % FG_GROUP_CHANNELS == 0;
        return stored.channels == heads.channels;
    }
    return stored.channels == (node->op == FG_OP_DENSE ? shape_for_dense(node->out) : node->out).channels;
}
