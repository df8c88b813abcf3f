#include "backend/cuda/kernel_table.h"

enum {
    MAX_SLAB_MAP_PIXELS = 32 * 32, /* beyond this, skipping the taps outside the map gains little */
    MAX_ATTENTION_COLUMNS = 1 << 16,
};

/* A vector's dense layer with less of the model's work than this stays in float32, which is also more
 * accurate. */
static const double max_small_share = 0.002;

static bool has_constant_weights(const fg_candidate *c) {
    return fg_node_has_weights(c->node) &&
           fg_value_is_constant(c->graph, c->node->operands[FG_OPERAND_B].value);
}

static const char *dense_small_declines(const fg_candidate *c) {
    bool small =
        c->node->op == FG_OP_DENSE && fg_shape_pixels(c->node->out) == 1 && c->share < max_small_share;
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
    return c->input_has_other_shape ? "needs its input in another shape" : NULL;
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

static const char *head_mma_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    fg_function_kind activation = node->epilogue.activation.kind;
    if (mma_declines(c) || node->output != c->graph->output || node->op != FG_OP_TCONV ||
        node->out.channels > FG_HEAD_MAX_CHANNELS || fg_pitch(node->in.channels) % FG_PITCH_UNIT)
        return "";
    if (node->y.stride != 2 || node->x.stride != 2 || node->y.dilation != 1 || node->x.dilation != 1 ||
        node->y.kernel > FG_HEAD_MAX_KERNEL || node->x.kernel > FG_HEAD_MAX_KERNEL)
        return "needs a stride of 2 and a kernel of at most 5";
    if (!fg_node_is_plain(node) || (!fg_is_slope(node->epilogue.activation) &&
                                    activation != FG_FUNCTION_TANH && activation != FG_FUNCTION_SIGMOID))
        return "needs another epilogue";
    if (node->out.width * node->out.channels % 2)
        return "needs rows of an even size";
    return fg_cuda_head_mma_shared_bytes(fg_pitch(node->in.channels)) > c->abilities.shared_bytes
               ? "needs fewer input channels"
               : NULL;
}

static const char *head_sm90_declines(const fg_candidate *c) {
    if (head_mma_declines(c))
        return "";
    if (c->node->out.width * c->node->out.channels % 16)
        return "needs rows in multiples of 16 values";
    return c->node->in.channels > FG_HEAD_SM90_MAX_PITCH ? "needs fewer input channels" : NULL;
}

static const char *head_3x3_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    const fg_window same = {3, 1, 1, 1};
    if (mma_declines(c) || node->output != c->graph->output || node->op != FG_OP_CONV ||
        node->out.channels > FG_HEAD_MAX_CHANNELS || memcmp(&node->y, &same, sizeof same) != 0 ||
        memcmp(&node->x, &same, sizeof same) != 0 || node->out.height != node->in.height ||
        node->out.width != node->in.width || fg_pitch(node->in.channels) % FG_PITCH_UNIT)
        return "";
    if (!fg_node_only_has_bias(node))
        return "needs another epilogue";
    return node->in.channels > FG_HEAD_3X3_MAX_PITCH ? "needs fewer input channels" : NULL;
}

static const char *conv_fp32_declines(const fg_candidate *c) {
    return has_constant_weights(c)        ? NULL
           : fg_node_has_weights(c->node) ? "needs the same weights for every image"
                                          : "";
}

static const char *attention_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_ATTENTION && c->node->out.channels <= MAX_ATTENTION_COLUMNS ? NULL : "";
}

static const char *attention_sm90_declines(const fg_candidate *c) {
    if (attention_declines(c))
        return "";
    return c->node->depth > FG_ATTENTION_SM90_MAX_DEPTH ? "needs keys of at most 64 values" : NULL;
}

static const char *fir_declines(const fg_candidate *c) {
    const fg_node *node = c->node;
    return node->op == FG_OP_RESIZE && node->x.stride == 1 && node->y.kernel > 1 &&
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

static const char *affine_declines(const fg_candidate *c) {
    return c->node->op == FG_OP_AFFINE ? NULL : "";
}

static const char *source_declines(const fg_candidate *c) {
    return c->node->op <= FG_OP_NOISE ? NULL : "";
}

static const char *general_small_declines(const fg_candidate *c) {
    return c->node->op <= FG_OP_ELEMENTWISE && fg_shape_pixels(c->node->out) == 1 ? NULL : "";
}

static const char *general_declines(const fg_candidate *c) {
    (void)c;
    return NULL;
}

/* For each operation, the fastest first. The last takes every node. */
static const fg_gpu_kernel kernels[] = {
    {.name = "affine", .declines = affine_declines, .call = FG_CALL_MAP, .run_map = fg_cuda_affine},
    {.name = "norm",
     .declines = norm_declines,
     .call = FG_CALL_MAP,
     .run_map = fg_cuda_affine,
     .scratch_bytes = fg_cuda_norm_scratch_bytes},
    {.name = "fir", .declines = fir_declines, .call = FG_CALL_MAP, .run_map = fg_cuda_fir},
    {.name = "resize", .declines = resize_declines, .call = FG_CALL_MAP, .run_map = fg_cuda_resize},
    {.name = "dense_small",
     .declines = dense_small_declines,
     .call = FG_CALL_FLOATS,
     .run_small = fg_cuda_dense_small},
    {.name = "head_sm90",
     .family = FG_FAMILY_SM90_SPLIT,
     .declines = head_sm90_declines,
     .call = FG_CALL_TENSOR,
     .layout = FG_LAYOUT_HEAD,
     .run_tensor = fg_cuda_head_sm90},
    {.name = "head_mma",
     .family = FG_FAMILY_MMA,
     .declines = head_mma_declines,
     .call = FG_CALL_TENSOR,
     .layout = FG_LAYOUT_HEAD,
     .run_tensor = fg_cuda_head_mma},
    {.name = "head_3x3",
     .family = FG_FAMILY_MMA,
     .declines = head_3x3_declines,
     .call = FG_CALL_TENSOR,
     .layout = FG_LAYOUT_TAPS,
     .run_tensor = fg_cuda_head_3x3},
    {.name = "conv_sm90",
     .family = FG_FAMILY_SM90_SPLIT,
     .declines = sm90_declines,
     .call = FG_CALL_TENSOR,
     .layout = FG_LAYOUT_TAPS,
     .takes_paired = true,
     .run_tensor = fg_cuda_conv_sm90},
    {.name = "conv_patch_sm90",
     .family = FG_FAMILY_SM90_SPLIT,
     .declines = patch_declines,
     .call = FG_CALL_TENSOR,
     .layout = FG_LAYOUT_COLUMNS,
     .takes_paired = true,
     .run_tensor = fg_cuda_conv_patch_sm90},
    {.name = "conv_mma",
     .family = FG_FAMILY_MMA,
     .declines = mma_declines,
     .call = FG_CALL_TENSOR,
     .layout = FG_LAYOUT_COLUMNS,
     .takes_paired = true,
     .run_tensor = fg_cuda_conv_mma},
    {.name = "conv_fp32",
     .declines = conv_fp32_declines,
     .call = FG_CALL_FLOATS,
     .run_floats = fg_cuda_conv_fp32},
    {.name = "attention_sm90",
     .family = FG_FAMILY_SM90_SPLIT,
     .declines = attention_sm90_declines,
     .call = FG_CALL_ATTENTION,
     .scratch_bytes = fg_cuda_attention_sm90_scratch_bytes,
     .run_attention = fg_cuda_attention_sm90},
    {.name = "attention_mma",
     .family = FG_FAMILY_MMA,
     .declines = attention_declines,
     .call = FG_CALL_ATTENTION,
     .scratch_bytes = fg_cuda_attention_mma_scratch_bytes,
     .run_attention = fg_cuda_attention_mma},
    {.name = "source", .declines = source_declines, .call = FG_CALL_SOURCE},
    {.name = "general",
     .declines = general_small_declines,
     .call = FG_CALL_FLOATS,
     .run_small = fg_cuda_general_small},
    {.name = "general", .declines = general_declines, .call = FG_CALL_FLOATS, .run_floats = fg_cuda_general},
};

const fg_gpu_kernel *const fg_gpu_affine_kernel = kernels;
const fg_gpu_kernel fg_gpu_winograd_kernel = {.name = "conv_winograd_sm90",
                                              .family = FG_FAMILY_SM90_SPLIT,
                                              .call = FG_CALL_TENSOR,
                                              .layout = FG_LAYOUT_COLUMNS,
                                              .run_tensor = fg_cuda_conv_winograd_sm90};
const fg_gpu_kernel fg_gpu_rgb_kernel = {
    .name = "rgb", .call = FG_CALL_MAP, .floats_only = true, .run_map = fg_cuda_rgb};
const fg_gpu_kernel fg_gpu_head_sums_kernel = {
    .name = "head_sums", .call = FG_CALL_TENSOR, .layout = FG_LAYOUT_TAPS, .run_tensor = fg_cuda_head_sums};

const fg_gpu_kernel *fg_gpu_choose_kernel(const fg_candidate *candidate, char *declined, size_t size) {
    for (const fg_gpu_kernel *kernel = kernels;; kernel++) {
        const char *reason = kernel->declines(candidate);
        size_t used = strlen(declined);
        if (candidate->abilities.family == FG_FAMILY_FP32 && kernel->family > FG_FAMILY_FP32) {
            if (!reason)
                snprintf(declined, size, "tensor kernels need sm_80 and precision exact or fast");
            continue;
        }
        if (!reason && kernel->family > candidate->abilities.family)
            reason = "needs sm_90";
        if (!reason)
            return kernel;
        if (*reason)
            snprintf(declined + used, size - used, "%s%s %s", used ? "; " : "", kernel->name, reason);
    }
}
