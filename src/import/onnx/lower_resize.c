/* Resize, Upsample and Pad. Those that only repeat elements move positions; chain.c finds the layer. */
#include "import/onnx/operators.h"

#include "cpu/tables.h"

#include <inttypes.h>

enum {
    MAX_SIDE = 1 << 16,
};

static const char *const coordinate_modes[] = {"half_pixel",
                                               "half_pixel_symmetric",
                                               "pytorch_half_pixel",
                                               "align_corners",
                                               "asymmetric",
                                               "tf_half_pixel_for_nn",
                                               NULL};
enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL
};

static const char *const nearest_modes[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
enum {
    ROUND_DOWN,
    ROUND_UP,
    FLOOR,
    CEIL
};

static const char *const pad_modes[] = {"constant", "reflect", "edge", "wrap", NULL};
enum {
    PAD_CONSTANT,
    PAD_REFLECT,
    PAD_EDGE,
    PAD_WRAP
};

typedef struct {
    int64_t in, out;
    float scale;
    int coordinates, rounding;
} resized_axis;

/* In float32, as the runtimes that models are checked with do it: ties decide which pixel is nearest. */
static float source_coordinate(const resized_axis *axis, int64_t position) {
    float x = (float)position;
    float in = (float)axis->in;
    float out = (float)axis->out;
    float half_pixel = (x + 0.5f) / axis->scale - 0.5f;
    switch (axis->coordinates) {
    case HALF_PIXEL:
        return half_pixel;
    case HALF_PIXEL_SYMMETRIC:
        return in / 2 * (1 - out / (axis->scale * in)) + half_pixel;
    case PYTORCH_HALF_PIXEL:
        return axis->out > 1 ? half_pixel : 0;
    case ALIGN_CORNERS:
        return axis->out > 1 ? x * (in - 1) / (out - 1) : 0;
    case TF_HALF_PIXEL:
        return (x + 0.5f) / axis->scale;
    default:
        return x / axis->scale;
    }
}

static double clamped_coordinate(const resized_axis *axis, int64_t position) {
    return fmin(fmax(source_coordinate(axis, position), 0), (double)(axis->in - 1));
}

static int64_t nearest_source(const void *context, int64_t position) {
    const resized_axis *axis = context;
    double x = clamped_coordinate(axis, position);
    const double rounded[] = {
        [ROUND_DOWN] = ceil(x - 0.5), [ROUND_UP] = floor(x + 0.5), [FLOOR] = floor(x), [CEIL] = ceil(x)};
    return (int64_t)rounded[axis->rounding];
}

static bool is_resized(const resized_axis *axis) {
    return axis->scale != 1;
}

static fg_status size_axis(const fg_call *call, const fg_tensor *scales, const fg_tensor *sizes, size_t index,
                           resized_axis *axis) {
    double out =
        sizes ? fg_tensor_at(sizes, index) : floorf((float)axis->in * (float)fg_tensor_at(scales, index));
    if (!(out >= 1 && out <= MAX_SIDE))
        return FG_REFUSE(call, "%s make an axis of %" PRId64 " one of %g (expected 1 to %d)",
                         sizes ? "sizes" : "scales", axis->in, out, MAX_SIDE);
    axis->out = (int64_t)out;
    axis->scale = sizes ? (float)out / (float)axis->in : (float)fg_tensor_at(scales, index);
    if (call->import->graph.opset < 11) {
        axis->coordinates = ASYMMETRIC;
        axis->rounding = axis->scale < 1 ? CEIL : FLOOR;
        return FG_OK;
    }
    FG_TRY(fg_call_choice(call, "coordinate_transformation_mode", coordinate_modes, &axis->coordinates));
    return fg_call_choice(call, "nearest_mode", nearest_modes, &axis->rounding);
}

/* The `axes` of the operator, which default to all. */
static fg_status take_axes(const fg_call *call, int input, fg_list *axes) {
    int rank = call->result.tensor.shape.count;
    *axes = (fg_list){rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    FG_TRY(fg_call_list(call, input, "axes", axes));
    return fg_call_axes(call, "axes", rank, axes);
}

static fg_status size_axes(const fg_call *call, resized_axis *resized) {
    fg_list shape = call->result.tensor.shape;
    const fg_tensor *scales = fg_call_tensor(call, call->import->graph.opset < 11 ? 1 : 2, "scales");
    const fg_tensor *sizes = fg_call_tensor(call, 3, "");
    fg_list axes;
    int policy = 0;
    FG_TRY(take_axes(call, -1, &axes));
    FG_TRY(fg_call_choice(call, "keep_aspect_ratio_policy", (const char *const[]){"stretch", NULL}, &policy));
    const fg_tensor *given = sizes ? sizes : scales;
    if (!call->result.chain || !given || given->size != (size_t)axes.count)
        return FG_REFUSE(call, "unsupported inputs (expected a feature map, and %d scales or sizes)",
                         axes.count);
    for (int axis = 0; axis < shape.count; axis++)
        resized[axis] = (resized_axis){shape.at[axis], shape.at[axis], 1, ASYMMETRIC, FLOOR};
    for (size_t i = 0; i < given->size; i++)
        if (axes.at[i] != 0 || !sizes || fg_tensor_integer(sizes, i) != call->import->batch)
            FG_TRY(size_axis(call, scales, sizes, i, &resized[axes.at[i]]));
    return FG_OK;
}

static fg_status refuse_axes(const fg_call *call) {
    return FG_REFUSE(call,
                     "it changes the batch or the channels of shape %s (expected only height and width)",
                     fg_list_format(call->result.tensor.shape).text);
}

static fg_status resize_linear(fg_call *call, const resized_axis *axes) {
    if (call->result.tensor.shape.count != 4 || is_resized(&axes[0]) ||
        (is_resized(&axes[1]) && is_resized(&axes[3])))
        return refuse_axes(call);
    bool channels_first = !is_resized(&axes[1]);
    const resized_axis *sides = axes + 1 + channels_first;
    if (fg_call_integer(call, "antialias", 0) && (sides[0].scale < 1 || sides[1].scale < 1))
        return FG_REFUSE(call, "attribute antialias is 1 while shrinking (expected 0)");
    fg_layer layer = {.kind = FG_LAYER_RESIZE};
    FG_TRY(fg_chain_arrange(&call->result, channels_first, &layer.in, call->error));
    layer.out = (fg_shape){(int)sides[0].out, (int)sides[1].out, layer.in.channels};
    float *weights, *bias;
    FG_TRY(fg_call_add_layer(call, layer, channels_first, &weights, &bias));
    for (int side = 0, entry = 0; side < 2; side++)
        for (int64_t i = 0; i < sides[side].out; i++) {
            double x = is_resized(&sides[side]) ? clamped_coordinate(&sides[side], i) : (double)i;
            fg_blend_set(weights, entry++,
                         (fg_blend){(int32_t)floor(x), (int32_t)ceil(x), (float)(x - floor(x))});
        }
    return FG_OK;
}

fg_status fg_lower_resize(fg_call *call) {
    resized_axis axes[FG_MAX_RANK] = {0};
    int linear = 0;
    FG_TRY(fg_call_choice(call, "mode", (const char *const[]){"nearest", "linear", NULL}, &linear));
    FG_TRY(size_axes(call, axes));
    if (linear)
        return resize_linear(call, axes);
    for (int axis = 0; axis < call->result.tensor.shape.count; axis++)
        if (is_resized(&axes[axis]))
            FG_TRY(fg_move_along(call, axis, axes[axis].out, nearest_source, &axes[axis]));
    return FG_OK;
}

typedef struct {
    int64_t size, before, after;
    int mode;
} padded_axis;

static bool is_padded(const padded_axis *axis) {
    return axis->before || axis->after;
}

static int64_t padded_source(const void *context, int64_t position) {
    const padded_axis *axis = context;
    int64_t x = position - axis->before;
    if (axis->mode != PAD_REFLECT && axis->mode != PAD_WRAP)
        return FG_MIN(FG_MAX(x, 0), axis->size - 1);
    int64_t period = axis->mode == PAD_WRAP ? axis->size : FG_MAX(2 * axis->size - 2, 1);
    x = (x % period + period) % period;
    return x < axis->size ? x : period - x;
}

/* A convolution that copies each channel to itself, and whose padding is the zeros. */
static fg_status pad_with_zeros(fg_call *call, const padded_axis *axes) {
    if (fg_call_number(call, 2, "value", 0) != 0)
        return FG_REFUSE(call, "the value is %g (expected 0)", fg_call_number(call, 2, "value", 0));
    if (call->result.tensor.shape.count != 4 || is_padded(&axes[0]) ||
        (is_padded(&axes[1]) && is_padded(&axes[3])))
        return refuse_axes(call);
    bool channels_first = !is_padded(&axes[1]);
    const padded_axis *y = axes + 1 + channels_first;
    const padded_axis *x = y + 1;
    fg_layer layer = {.kind = FG_LAYER_CONV, .y = {1, 1, 1, (int)y->before}, .x = {1, 1, 1, (int)x->before}};
    FG_TRY(fg_chain_arrange(&call->result, channels_first, &layer.in, call->error));
    layer.groups = layer.in.channels;
    layer.out = (fg_shape){(int)(y->before + y->size + y->after), (int)(x->before + x->size + x->after),
                           layer.groups};
    float *weights, *bias;
    FG_TRY(fg_call_add_layer(call, layer, channels_first, &weights, &bias));
    for (int c = 0; c < layer.groups; c++)
        weights[c] = 1;
    return FG_OK;
}

fg_status fg_lower_pad(fg_call *call) {
    fg_list shape = call->result.tensor.shape;
    fg_list pads = {0};
    fg_list axes;
    int mode = 0;
    FG_TRY(fg_call_choice(call, "mode", pad_modes, &mode));
    FG_TRY(fg_call_list(call, 1, "pads", &pads));
    FG_TRY(take_axes(call, 3, &axes));
    if (!call->result.chain || pads.count != 2 * axes.count)
        return FG_REFUSE(call, "unsupported inputs (expected a feature map and %d pads)", 2 * axes.count);
    padded_axis padded[FG_MAX_RANK] = {0};
    bool grows = false;
    for (int axis = 0; axis < shape.count; axis++)
        padded[axis] = (padded_axis){.size = shape.at[axis], .mode = mode};
    for (int i = 0; i < axes.count; i++) {
        padded_axis *axis = &padded[axes.at[i]];
        axis->before = pads.at[i];
        axis->after = pads.at[axes.count + i];
        if (FG_MAX(axis->before, axis->after) > MAX_SIDE ||
            FG_MIN(axis->before, 0) + FG_MIN(axis->after, 0) <= -axis->size)
            return FG_REFUSE(call, "pads %s do not fit shape %s", fg_list_format(pads).text,
                             fg_list_format(shape).text);
        grows |= axis->before > 0 || axis->after > 0;
    }
    if (mode == PAD_CONSTANT && grows)
        return pad_with_zeros(call, padded);
    for (const padded_axis *axis = padded; axis < padded + shape.count; axis++)
        if (is_padded(axis))
            FG_TRY(fg_move_along(call, (int)(axis - padded), axis->before + axis->size + axis->after,
                                 padded_source, axis));
    return FG_OK;
}
