#include "backend/cuda/plan.h"

#include <stdio.h>
#include <string.h>

/* Below this, padding the channels costs the tensor cores more than they gain. */
enum {
    LEAST_TENSOR_CHANNELS = 16,
};

typedef struct {
    const fg_step *step;
    fg_gpu_abilities abilities;
    bool last;
} candidate;

/* The epilogue's max(x, slope x) must equal the activation, and must not enlarge a value. */
static bool is_slope(fg_activation activation) {
    return activation.kind == FG_ACTIVATION_NONE || activation.kind == FG_ACTIVATION_RELU ||
           (activation.kind == FG_ACTIVATION_LEAKY_RELU && fabsf(activation.alpha) <= 1);
}

/* Each returns why its kernel cannot run the step: NULL if it can, "" if it is not meant for such a layer. */

static const char *head_mma_declines(candidate c) {
    const fg_layer *layer = &c.step->layer;
    if (!c.last || layer->kind != FG_LAYER_TCONV || layer->out.channels > FG_HEAD_MAX_CHANNELS)
        return "";
    if (layer->y.stride != 2 || layer->x.stride != 2 || layer->y.dilation != 1 || layer->x.dilation != 1 ||
        layer->y.kernel > FG_HEAD_MAX_KERNEL || layer->x.kernel > FG_HEAD_MAX_KERNEL)
        return "needs a stride of 2 and a kernel of at most 5";
    if (!is_slope(layer->activation) && layer->activation.kind != FG_ACTIVATION_TANH &&
        layer->activation.kind != FG_ACTIVATION_SIGMOID)
        return "needs another activation";
    if (layer->out.width * layer->out.channels % 2)
        return "needs rows of an even size";
    if (fg_cuda_head_mma_shared_bytes(fg_pitch(layer->in.channels)) > c.abilities.shared_bytes)
        return "needs fewer input channels";
    return NULL;
}

static const char *head_sm90_declines(candidate c) {
    const fg_layer *layer = &c.step->layer;
    if (head_mma_declines(c))
        return "";
    if (c.abilities.family < FG_FAMILY_SM90_SPLIT)
        return "needs sm_90";
    if (layer->out.width * layer->out.channels % 16)
        return "needs rows in multiples of 16 values";
    return layer->in.channels > FG_HEAD_SM90_MAX_PITCH ? "needs fewer input channels" : NULL;
}

static const char *mma_declines(candidate c) {
    return c.step->layer.out.channels < LEAST_TENSOR_CHANNELS ? "needs 16 output channels" : NULL;
}

static const char *sm90_declines(candidate c) {
    if (mma_declines(c))
        return "";
    return c.abilities.family < FG_FAMILY_SM90_SPLIT ? "needs sm_90" : fg_tiles_decline(&c.step->layer);
}

/* Fastest first. What all decline runs in float32. */
static const struct {
    fg_tensor_kernel kernel;
    const char *(*declines)(candidate c);
} kernels[] = {
    {{"head_sm90", fg_cuda_head_sm90, .head = true}, head_sm90_declines},
    {{"head_mma", fg_cuda_head_mma, .head = true}, head_mma_declines},
    {{"conv_sm90", fg_cuda_conv_sm90, .tiled = true}, sm90_declines},
    {{"conv_mma", fg_cuda_conv_mma, .head = false}, mma_declines},
};

static void choose_kernel(fg_step *step, fg_gpu_abilities abilities, bool last) {
    if (!fg_step_multiplies(step))
        return;
    if (abilities.family == FG_FAMILY_FP32 || step->layer.groups > 1) {
        snprintf(step->declined, sizeof step->declined, "%s",
                 step->layer.groups > 1 ? "tensor kernels need one group"
                                        : "tensor kernels need sm_80 and precision exact or fast");
        return;
    }
    for (size_t i = 0; i < FG_LENGTH(kernels) && !step->kernel; i++) {
        const char *reason = kernels[i].declines((candidate){step, abilities, last});
        size_t used = strlen(step->declined);
        if (!reason)
            step->kernel = &kernels[i].kernel;
        else if (*reason)
            snprintf(step->declined + used, sizeof step->declined - used, "%s%s %s", used ? "; " : "",
                     kernels[i].kernel.name, reason);
    }
}

static fg_shape flattened(fg_shape shape) {
    return (fg_shape){1, 1, (int)fg_shape_size(shape)};
}

static fg_layer as_convolution(fg_layer dense) {
    dense.kind = FG_LAYER_CONV;
    dense.in = flattened(dense.in);
    dense.out = flattened(dense.out);
    dense.y = dense.x = (fg_window){.kernel = 1, .stride = 1, .dilation = 1};
    dense.groups = 1;
    return dense;
}

/* A dense layer can share a map with a convolution only if no padding lies between its pixels. */
static fg_shape map_shape(const fg_step *step, fg_shape shape) {
    return step->dense && shape.channels % FG_PITCH_UNIT ? flattened(shape) : shape;
}

static size_t padded_size(fg_shape shape) {
    shape.channels = fg_pitch(shape.channels);
    return fg_shape_size(shape);
}

static void lay_out(fg_step *step, const fg_layer *layer, const fg_step *before) {
    bool head = step->kernel->head;
    step->in.shape = map_shape(step, layer->in);
    step->out.shape = map_shape(step, layer->out);
    step->activates = head || is_slope(layer->activation);
    step->linked = before && before->kernel && before->activates &&
                   before->out.shape.channels == step->in.shape.channels;
    step->packed = (fg_packed){
        .head = head,
        .taps = head ? FG_HEAD_SHIFTS : step->layer.y.kernel * step->layer.x.kernel,
        .rows = head ? 8 * FG_HEAD_MAX_KERNEL : fg_pitch(step->layer.out.channels),
        .pitch = fg_pitch(step->layer.in.channels),
    };
}

/* A dense layer is a small share of the work and most of the error, so it gets the next better scheme. */
fg_scheme fg_step_scheme(const fg_step *step, fg_tier tier) {
    int scheme = FG_MIN(tier + step->dense, FG_SCHEME_SPLIT);
    return scheme == FG_SCHEME_FP8 && !step->takes_fp8 ? FG_SCHEME_SPLIT : (fg_scheme)scheme;
}

/* Adds the tier if some step would compute in its scheme. */
static void offer_tier(fg_gpu_plan *plan, fg_tier tier) {
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kernel && (fg_tier)fg_step_scheme(&plan->steps[i], tier) == tier) {
            plan->tiers[plan->tier_count++] = tier;
            return;
        }
}

static fg_status limit_family(const fg_device_options *options, fg_family *family, fg_error *error) {
    static const char *const names[] = {"fp32", "mma", "split", "sm90"};
    if (options->precision == FG_PRECISION_FP32)
        *family = FG_FAMILY_FP32;
    if (!options->kernels)
        return FG_OK;
    for (size_t i = 0; i < FG_LENGTH(names); i++)
        if (strcmp(options->kernels, names[i]) == 0) {
            *family = FG_MIN(*family, (fg_family)i);
            return FG_OK;
        }
    return FG_FAIL(error, FG_BAD_INPUT,
                   "kernels '%s' are unknown on a GPU (expected sm90, split, mma or fp32)", options->kernels);
}

fg_status fg_gpu_plan_model(const fg_model *model, const fg_device_options *options,
                            fg_gpu_abilities abilities, fg_gpu_plan *plan, fg_error *error) {
    FG_TRY(limit_family(options, &abilities.family, error));
    memset(plan, 0, sizeof *plan);
    plan->step_count = model->layer_count;
    plan->largest_map = fg_model_largest_map(model);
    for (int i = 0; i < model->layer_count; i++) {
        const fg_layer *layer = &model->layers[i];
        fg_step *step = &plan->steps[i];
        step->dense = layer->kind == FG_LAYER_DENSE;
        step->layer = step->dense ? as_convolution(*layer) : *layer;
        choose_kernel(step, abilities, i == model->layer_count - 1);
        if (!step->kernel)
            continue;
        step->takes_fp8 = step->kernel->tiled && abilities.family == FG_FAMILY_SM90;
        lay_out(step, layer, i > 0 ? step - 1 : NULL);
        plan->largest_map = FG_MAX(plan->largest_map, padded_size(step->in.shape));
        if (!step->kernel->head)
            plan->largest_map = FG_MAX(plan->largest_map, padded_size(step->out.shape));
    }

    offer_tier(plan, options->precision == FG_PRECISION_FAST ? FG_SCHEME_HALF : FG_SCHEME_FP8);
    offer_tier(plan, FG_SCHEME_SPLIT);
    plan->tiers[plan->tier_count++] = FG_TIER_FLOAT32;
    return FG_OK;
}

const char *fg_tier_name(fg_tier tier) {
    static const char *const names[] = {
        [FG_SCHEME_HALF] = "half",
        [FG_SCHEME_FP8] = "half+fp8",
        [FG_SCHEME_SPLIT] = "split",
        [FG_TIER_FLOAT32] = "float32",
    };
    return names[tier];
}
