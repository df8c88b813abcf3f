/* Resize, Upsample and Pad. Each axis that changes becomes a table of weights, and the passes join those. */
#include "import/onnx/operators/operators.h"

enum {
    MAX_SIDE = 1 << 16,
};

static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
enum {
    NEAREST,
    LINEAR,
    CUBIC,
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
    TF_HALF_PIXEL,
};

static const char *const nearest_modes[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
enum {
    ROUND_DOWN,
    ROUND_UP,
    FLOOR,
    CEIL,
};

static const char *const pad_modes[] = {"constant", "reflect", "edge", "wrap", NULL};
enum {
    PAD_CONSTANT,
    PAD_REFLECT,
    PAD_EDGE,
    PAD_WRAP,
};

typedef struct {
    int64_t in, out;
    float scale;
    int mode, coordinates, rounding;
    double cubic_coefficient;
    bool antialias, excludes_outside;
} resized_axis;

/* In float32, as the runtimes that models are checked with do it: ties decide which pixel is nearest. */
static float source_coordinate(const resized_axis *axis, int64_t position) {
    float x = (float)position, in = (float)axis->in, out = (float)axis->out;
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

static int64_t clamped(int64_t position, int64_t size) {
    return FG_MIN(FG_MAX(position, 0), size - 1);
}

/* ONNX Runtime counts a coordinate within a millionth of the middle between two pixels as a tie. */
static int64_t nearest_source(const resized_axis *axis, double x) {
    const double tie = 1e-6;
    const double rounded[] = {[ROUND_DOWN] = ceil(x - 0.5 - tie),
                              [ROUND_UP] = floor(x + 0.5 + tie),
                              [FLOOR] = floor(x),
                              [CEIL] = ceil(x)};
    return clamped((int64_t)rounded[axis->rounding], axis->in);
}

static double filter_weight(const resized_axis *axis, double distance) {
    double d = fabs(distance), a = axis->cubic_coefficient;
    if (axis->mode == LINEAR)
        return fmax(1 - d, 0);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

static fg_resize_table resize_table(fg_tracer *tracer, const resized_axis *axis) {
    double stretch = axis->antialias && axis->scale < 1 ? 1 / (double)axis->scale : 1;
    int64_t reach = axis->mode == NEAREST ? 0 : (int64_t)ceil(fmin(axis->mode * stretch, MAX_SIDE));
    fg_resize_table table =
        fg_resize_table_create(&tracer->builder, axis->in, axis->out, FG_MAX(2 * reach, 1));
    for (int64_t out = 0; table.data && out < axis->out; out++) {
        double x = source_coordinate(axis, out), total = 0;
        if (axis->mode == NEAREST)
            fg_resize_table_add(&table, out, nearest_source(axis, x), 1);
        for (int round = 0; round < 2; round++)
            for (int64_t in = (int64_t)floor(x) - reach + 1; in <= (int64_t)floor(x) + reach; in++) {
                double weight = axis->excludes_outside && in != clamped(in, axis->in)
                                    ? 0
                                    : filter_weight(axis, ((double)in - x) / stretch);
                if (round == 0)
                    total += weight;
                else if (total != 0)
                    fg_resize_table_add(&table, out, clamped(in, axis->in), weight / total);
            }
    }
    return table;
}

static resized_axis take_settings(const fg_call *call) {
    resized_axis axis = {
        .mode = fg_call_choice(call, "mode", modes), .coordinates = ASYMMETRIC, .rounding = FLOOR};
    axis.cubic_coefficient = fg_call_number(call, -1, "cubic_coeff_a", -0.75);
    axis.antialias = fg_call_integer(call, "antialias", 0);
    axis.excludes_outside = fg_call_integer(call, "exclude_outside", 0);
    if (!(fabs(axis.cubic_coefficient) < 100))
        FG_REFUSE(call, "attribute cubic_coeff_a is %g (expected a number near -0.75)",
                  axis.cubic_coefficient);
    if (call->import->opset >= 11) {
        axis.coordinates = fg_call_choice(call, "coordinate_transformation_mode", coordinate_modes);
        axis.rounding = fg_call_choice(call, "nearest_mode", nearest_modes);
    }
    return axis;
}

/* The one scale for all axes that keep_aspect_ratio_policy asks for; 0 if each axis has its own. */
static float common_scale(const fg_call *call, const fg_tensor *sizes, fg_list axes, fg_list shape) {
    int policy = fg_call_choice(call, "keep_aspect_ratio_policy",
                                (const char *const[]){"stretch", "not_larger", "not_smaller", NULL});
    float common = 0;
    for (int i = 0; policy && sizes && i < axes.count; i++) {
        float scale = (float)fg_tensor_at(call->tracer, sizes, i) / (float)shape.at[axes.at[i]];
        common = i == 0 ? scale : policy == 1 ? fminf(common, scale) : fmaxf(common, scale);
    }
    return common;
}

fg_tensor fg_onnx_resize(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    fg_list axes =
        fg_call_axes(call, "axes", shape.count, fg_call_list(call, -1, "axes", fg_list_range(shape.count)));
    bool old = call->import->opset < 11;
    const fg_tensor *scales = fg_call_tensor(call, old ? 1 : 2, "scales"),
                    *sizes = scales ? NULL : fg_call_tensor(call, 3, "");
    const fg_tensor *given = scales ? scales : sizes;
    if (!given || fg_tensor_size(given) != axes.count || fg_tensor_size(&x) == 0)
        return FG_REFUSE(call, "unsupported inputs (expected a feature map, and %d scales or sizes)",
                         axes.count);
    resized_axis axis = take_settings(call);
    float common = common_scale(call, sizes, axes, shape);
    for (int i = 0; i < axes.count && !fg_tracer_failed(tracer); i++) {
        float in = (float)shape.at[axes.at[i]], number = (float)fg_tensor_at(tracer, given, i);
        float out = scales ? floorf(in * number) : common != 0 ? roundf(in * common) : number;
        axis.scale = scales ? number : common != 0 ? common : out / in;
        if (axis.scale == 1)
            continue;
        if (!(out >= 1 && out <= MAX_SIDE))
            return FG_REFUSE(call, "%s make an axis of %g one of %g (expected 1 to %d)",
                             sizes ? "sizes" : "scales", (double)in, (double)out, MAX_SIDE);
        axis.in = shape.at[axes.at[i]];
        axis.out = (int64_t)out;
        axis.rounding = old ? (axis.scale < 1 ? CEIL : FLOOR) : axis.rounding;
        if (axes.at[i] == 2 && fg_list_equal(x.shape, fg_call_input(call, 0).shape))
            x = fg_tensor_prefer_channels_last(tracer, x);
        if (call->batch.inner && call->batch.axis == axes.at[i])
            return fg_call_refuse_batch_size(call);
        x = fg_tensor_resize(tracer, FG_OP_RESIZE, x, (int)axes.at[i], resize_table(tracer, &axis));
    }
    return x;
}

/* Negative where a constant is put. */
static int64_t padded_source(int mode, int64_t x, int64_t size) {
    if (mode == PAD_CONSTANT || mode == PAD_EDGE)
        return mode == PAD_EDGE || x == clamped(x, size) ? clamped(x, size) : -1;
    int64_t period = mode == PAD_WRAP ? size : FG_MAX(2 * size - 2, 1);
    x = (x % period + period) % period;
    return x < size ? x : period - x;
}

static fg_tensor pad_with_number(fg_tracer *tracer, fg_tensor x, int axis, int64_t before, int64_t after,
                                 double number) {
    fg_tensor fill = fg_tensor_number(tracer, x.numbers, number);
    fg_list shape = x.shape;
    shape.at[axis] = before;
    x = fg_tensor_concat(tracer, fg_tensor_broadcast(tracer, fill, shape), x, axis);
    shape.at[axis] = after;
    return fg_tensor_concat(tracer, x, fg_tensor_broadcast(tracer, fill, shape), axis);
}

/* Zeros are put between pixels by padding a new axis of size 1. That is a table along the axis before it. */
static fg_tensor pad_by_table(fg_tracer *tracer, fg_tensor x, int axis, int64_t before, int64_t after,
                              int mode) {
    fg_list shape = x.shape;
    int64_t size = shape.at[axis], padded = before + size + after;
    bool interleaves = size == 1 && shape.count > 4 && axis > 0;
    int64_t runs = interleaves ? shape.at[axis - 1] : 1;
    fg_resize_table table = fg_resize_table_create(&tracer->builder, runs * size, runs * padded, 1);
    for (int64_t i = 0; table.data && i < table.out; i++) {
        int64_t source = padded_source(mode, i % padded - before, size);
        if (source >= 0)
            fg_resize_table_add(&table, i, i / padded * size + source, 1);
    }
    shape.at[axis] = padded;
    return fg_tensor_reshape(tracer, fg_tensor_resize(tracer, FG_OP_RESIZE, x, axis - interleaves, table),
                             shape);
}

/* Negative pads crop first. */
fg_tensor fg_onnx_pad(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    fg_list axes = fg_call_axes(call, "axes", x.shape.count,
                                fg_call_list(call, 3, "axes", fg_list_range(x.shape.count)));
    fg_list pads = fg_call_list(call, 1, "pads", (fg_list){0});
    int mode = fg_call_choice(call, "mode", pad_modes);
    double number = mode == PAD_CONSTANT ? fg_call_number(call, 2, "value", 0) : 0;
    if (pads.count != 2 * axes.count)
        return FG_REFUSE(call, "%d pads (expected %d)", pads.count, 2 * axes.count);
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.at[i];
        int64_t before = pads.at[i], after = pads.at[axes.count + i];
        if ((!before && !after) || !fg_call_spares_batch(call, 1u << axis))
            continue;
        int64_t kept = x.shape.at[axis] + FG_MIN(before, 0) + FG_MIN(after, 0);
        if (FG_MAX(before, after) > MAX_SIDE || kept < (mode != PAD_CONSTANT))
            return FG_REFUSE(call, "pads %s do not fit shape %s", fg_list_format(pads).text,
                             fg_list_format(x.shape).text);
        x = fg_tensor_slice(tracer, x, axis, -FG_MIN(before, 0), kept, 1);
        if ((before > 0 || after > 0) && (number != 0 || fg_tensor_size(&x) == 0))
            x = pad_with_number(tracer, x, axis, FG_MAX(before, 0), FG_MAX(after, 0), number);
        else if (before > 0 || after > 0)
            x = pad_by_table(tracer, x, axis, FG_MAX(before, 0), FG_MAX(after, 0), mode);
    }
    return x;
}
