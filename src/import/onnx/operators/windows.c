/* Operators that slide a window over a map: convolutions, pooling and Col2Im. */
#include "import/onnx/operators/operators.h"

enum {
    MAX_FIGURE = 1 << 16, /* of an attribute; fg_conv_check has the real limits */
};

enum {
    PAD_GIVEN,
    PAD_VALID,
    PAD_SAME_UPPER,
    PAD_SAME_LOWER,
};

typedef struct {
    fg_list kernel, strides, dilations, pads, output_padding, output_shape;
    int auto_pad;
    bool transposed, rounds_up;
} geometry;

static fg_list repeated(int count, int64_t value) {
    fg_list list = {0};
    while (list.count < count)
        list.at[list.count++] = value;
    return list;
}

static fg_list check_figures(const fg_call *call, const char *name, fg_list list, int count, int64_t lowest) {
    bool fits = list.count == count;
    for (int i = 0; i < list.count; i++)
        fits &= list.at[i] >= lowest && list.at[i] <= MAX_FIGURE;
    if (!fits)
        FG_REFUSE(call, "attribute %s is %s (expected %d values of %lld to %d)", name,
                  fg_list_format(list).text, count, (long long)lowest, MAX_FIGURE);
    return list;
}

/* The attribute must be as long as its default. */
static fg_list take_figures(const fg_call *call, const char *name, int64_t lowest, fg_list otherwise) {
    return check_figures(call, name, fg_call_list(call, -1, name, otherwise), otherwise.count, lowest);
}

/* PyTorch takes a tuple of one, as in padding=(1,), for all axes, and its exporter writes that for only one
 * axis. ONNX Runtime refuses such a file, but it has no other meaning. */
static fg_list take_for_axes(const fg_call *call, const char *name, int axes, int for_each, int64_t lowest,
                             int64_t otherwise) {
    fg_list list = fg_call_list(call, -1, name, repeated(axes * for_each, otherwise));
    if (list.count == for_each && list.at[0] == list.at[for_each - 1])
        list = repeated(axes * for_each, list.at[0]);
    return check_figures(call, name, list, axes * for_each, lowest);
}

static geometry take_geometry(const fg_call *call, fg_list kernel) {
    static const char *const auto_pads[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    const fg_tensor *output_shape = fg_call_tensor(call, -1, "output_shape");
    int axes = kernel.count;
    geometry given = {.transposed = call->entry->variant == FG_OP_TCONV,
                      .rounds_up = fg_call_integer(call, "ceil_mode", 0)};
    given.kernel = take_figures(call, "kernel_shape", 1, kernel);
    given.strides = take_for_axes(call, "strides", axes, 1, 1, 1);
    given.dilations = take_for_axes(call, "dilations", axes, 1, 1, 1);
    given.pads = take_for_axes(call, "pads", axes, 2, -MAX_FIGURE, 0);
    given.output_padding = take_for_axes(call, "output_padding", axes, 1, 0, 0);
    given.auto_pad = fg_call_choice(call, "auto_pad", auto_pads);
    if (output_shape) /* some exporters give the batch and the channels too */
        given.output_shape = take_figures(
            call, "output_shape", 1, repeated(fg_tensor_size(output_shape) == axes + 2 ? axes + 2 : axes, 1));
    return given;
}

typedef struct {
    fg_window window;
    int out;
    int64_t end_pad;
} axis_plan;

/* The specification's formulas for one axis. A size out of range is left for later checks to refuse. */
static axis_plan plan_axis(const geometry *given, int axis, int64_t in) {
    int axes = given->kernel.count;
    int64_t stride = given->strides.at[axis];
    int64_t span = (given->kernel.at[axis] - 1) * given->dilations.at[axis] + 1;
    int64_t pad = given->auto_pad == PAD_GIVEN ? given->pads.at[axis] : 0;
    int64_t pads = given->auto_pad == PAD_GIVEN ? pad + given->pads.at[axis + axes] : 0;
    int64_t full = (in - 1) * stride + span + given->output_padding.at[axis];
    int64_t out = given->transposed
                      ? full - pads
                      : (in + pads - span + stride + (given->rounds_up ? stride - 1 : 0)) / stride;
    if (given->rounds_up && (out - 1) * stride >= in + pad) /* the last window would see only padding */
        out--;
    if (given->output_shape.count || given->auto_pad >= PAD_SAME_UPPER) {
        out = given->transposed ? in * stride : FG_CEIL_DIV(in, stride);
        if (given->output_shape.count)
            out = given->output_shape.at[given->output_shape.count - axes + axis];
        pads = FG_MAX(given->transposed ? full - out : (out - 1) * stride + span - in, 0);
        pad = given->auto_pad == PAD_SAME_UPPER ? pads / 2 : pads - pads / 2;
    }
    fg_window window = {(int)given->kernel.at[axis], (int)stride, (int)given->dilations.at[axis],
                        (int)FG_MIN(pad, INT32_MAX)};
    return (axis_plan){window, (int)FG_MIN(FG_MAX(out, 0), INT32_MAX), pads - pad};
}

/* One image's operands. A batch that is folded into the groups leaves each image its share of them. */
typedef struct {
    fg_tensor x, weights, bias;
    int64_t groups;
} conv_operands;

static conv_operands take_operands(fg_call *call, bool transposed) {
    conv_operands own = {.groups = fg_call_integer(call, "group", 1)};
    const fg_traced *x = call->inputs[0], *weights = call->inputs[1], *bias = call->inputs[2];
    int64_t images = call->import->batch;
    bool folded = weights->batch.inner || (x->batch.inner && x->batch.axis == 1);
    fg_list in = fg_call_full_shape(call, x), kernel = fg_call_full_shape(call, weights);
    if (own.groups < 1 || own.groups > kernel.at[0] || kernel.at[0] % own.groups || kernel.at[1] == 0 ||
        in.at[1] != (transposed ? kernel.at[0] : kernel.at[1] * own.groups))
        FG_REFUSE(call, "weights of shape %s with attribute group %lld do not fit an input of shape %s",
                  fg_list_format(kernel).text, (long long)own.groups, fg_list_format(in).text);
    if (!fg_call_spares_batch(call, folded ? ~2u : ~1u) || (folded && own.groups % images))
        return (conv_operands){.x = fg_call_refuse_batch_size(call)};
    int64_t share = folded ? images : 1, outputs = transposed ? kernel.at[1] * own.groups : kernel.at[0];
    own.groups /= share;
    own.x = folded ? fg_call_one_image(call, x, (fg_batch_axis){1, in.at[1] / share}) : x->tensor;
    own.weights = fg_call_one_image(call, weights, (fg_batch_axis){0, folded ? kernel.at[0] / share : 0});
    own.bias = bias ? fg_call_one_image(call, bias, (fg_batch_axis){0, folded ? outputs / share : 0})
                    : (fg_tensor){.shape = {1, {0}}};
    if (folded)
        call->batch = (fg_batch_axis){1, outputs / share};
    if (fg_tensor_size(&own.bias) && fg_tensor_size(&own.bias) != outputs / share)
        FG_REFUSE(call, "the bias has %lld values (expected %lld)", (long long)fg_tensor_size(&own.bias),
                  (long long)(outputs / share));
    return own;
}

/* `count` copies of a tensor, one after another along its first axis. */
static fg_tensor copies_of(fg_tracer *tracer, fg_tensor tensor, int64_t count) {
    fg_list shape = tensor.shape;
    tensor = fg_tensor_broadcast(tracer, tensor, fg_list_insert(shape, 0, count));
    shape.at[0] *= count;
    return fg_tensor_reshape(tracer, tensor, shape);
}

/* One slice of a 3-D convolution is a 2-D one, whose channels are those of all the slices that it reads. `x`
 * is [C, D, H, W], and `weights` [groups, outputs, inputs, kz, ky, kx]. */
static fg_tensor convolve_slice(fg_tracer *tracer, fg_tensor x, fg_tensor weights, const fg_tensor *bias,
                                fg_conv conv, fg_window z, int slice) {
    /* The taps that reach the input are evenly spaced, and so are their sources: two of each tell all. */
    int count = 0, taps[2] = {0, 1}, sources[2] = {0, 1};
    for (int tap = 0; tap < z.kernel; tap++) {
        int source = fg_window_source(conv.transposed, z, (int)x.shape.at[1], slice, tap);
        if (source >= 0 && count++ < 2) {
            taps[count - 1] = tap;
            sources[count - 1] = source;
        }
    }
    int read = FG_MAX(count, 1);
    x = fg_tensor_slice(tracer, x, 1, sources[0], read, sources[1] - sources[0]);
    weights = fg_tensor_slice(tracer, weights, 3, taps[0], read, taps[1] - taps[0]);
    if (count == 0) /* only the bias is left */
        weights = fg_tensor_with_number(tracer, FG_FUNCTION_MUL, weights, 0);
    if (fg_tracer_failed(tracer))
        return x;
    conv.in.channels *= read;
    fg_list flat = fg_list_remove(weights.shape, 3);
    flat.at[2] *= read;
    x = fg_tensor_reshape(tracer, x, (fg_list){3, {conv.in.channels, conv.in.height, conv.in.width}});
    x = fg_tensor_convolve(tracer, x, fg_tensor_reshape(tracer, weights, flat), bias, conv);
    return fg_tensor_reshape(tracer, x, fg_list_insert(x.shape, 0, 1));
}

/* A 3-D convolution, slice by slice. The result is [C, D, H, W]. */
static fg_tensor convolve_volume(fg_tracer *tracer, fg_tensor x, fg_tensor weights, const fg_tensor *bias,
                                 fg_conv conv, axis_plan z) {
    if (fg_tracer_failed(tracer))
        return x;
    fg_conv along_depth = {
        {(int)x.shape.at[1], 1, 1}, {z.out, 1, 1}, z.window, {1, 1, 1, 0}, 1, conv.transposed};
    tracer->builder.status = fg_conv_check(&along_depth, tracer->builder.error);
    fg_tensor slices = {.shape = {4, {0}}};
    for (int slice = 0; slice < z.out && !fg_tracer_failed(tracer); slice++)
        slices = fg_tensor_concat(tracer, slices,
                                  convolve_slice(tracer, x, weights, bias, conv, z.window, slice), 0);
    return fg_tracer_failed(tracer) ? x : fg_tensor_transpose(tracer, slices, (fg_list){4, {1, 0, 2, 3}});
}

fg_tensor fg_onnx_convolution(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_list in = fg_call_input(call, 0).shape, kernel = fg_call_input(call, 1).shape;
    bool transposed = call->entry->variant == FG_OP_TCONV;
    if (in.count < 3 || in.count > 5 || kernel.count != in.count ||
        fg_tensor_size(&call->inputs[0]->tensor) == 0)
        return FG_REFUSE(call, "shapes %s and %s (expected a feature map and weights of 1 to 3 sides)",
                         fg_list_format(in).text, fg_list_format(kernel).text);
    fg_list taps = fg_list_remove(fg_list_remove(kernel, 0), 0);
    conv_operands own = take_operands(call, transposed);
    if (own.groups < 1)
        return own.x;
    geometry given = take_geometry(call, taps);
    if (!fg_list_equal(given.kernel, taps) || fg_tracer_failed(tracer))
        return FG_REFUSE(call, "attribute kernel_shape is %s (expected that of the weights, %s)",
                         fg_list_format(given.kernel).text, fg_list_format(kernel).text);
    in = own.x.shape;
    kernel = own.weights.shape;

    /* Depth, height and width. The leading ones that the input lacks have a size of 1. */
    axis_plan plans[3];
    int sides[3];
    for (int i = 0, axis = taps.count - 3; i < 3; i++, axis++) {
        sides[i] = axis < 0 ? 1 : (int)in.at[axis + 2];
        plans[i] = axis < 0 ? (axis_plan){{1, 1, 1, 0}, 1, 0} : plan_axis(&given, axis, sides[i]);
    }
    axis_plan z = plans[0], y = plans[1], x = plans[2];

    /* Some models fold channels into the first axis. Its further entries become further groups, all with the
     * same weights. */
    int64_t copies = in.at[0];
    fg_tensor weights = fg_tensor_reshape(tracer, own.weights,
                                          (fg_list){6,
                                                    {own.groups, kernel.at[0] / own.groups, kernel.at[1],
                                                     z.window.kernel, y.window.kernel, x.window.kernel}});
    if (transposed && !fg_tracer_failed(tracer))
        weights = fg_tensor_transpose(tracer, weights, (fg_list){6, {0, 2, 1, 3, 4, 5}});
    weights = copies_of(tracer, weights, copies);
    fg_tensor bias = copies_of(
        tracer, fg_tensor_reshape(tracer, own.bias, (fg_list){1, {fg_tensor_size(&own.bias)}}), copies);
    fg_conv conv = {{sides[1], sides[2], (int)(copies * in.at[1])},
                    {y.out, x.out, (int)(weights.shape.at[0] * weights.shape.at[1])},
                    y.window,
                    x.window,
                    (int)(copies * own.groups),
                    transposed};
    fg_tensor result =
        fg_tensor_reshape(tracer, own.x, (fg_list){4, {conv.in.channels, sides[0], sides[1], sides[2]}});
    result = convolve_volume(tracer, result, weights, fg_tensor_size(&bias) ? &bias : NULL, conv, z);
    fg_list out = {5, {copies, conv.out.channels / copies, z.out, y.out, x.out}};
    while (out.count > in.count)
        out = fg_list_remove(out, 2);
    return fg_tensor_reshape(tracer, result, out);
}

/* A window's mean is the mean of the means along each axis, and so are its sum and its largest value. */
static fg_resize_table pooling_table(fg_call *call, axis_plan plan, int64_t in) {
    fg_window window = plan.window;
    bool counts_padding = fg_call_integer(call, "count_include_pad", 0);
    fg_resize_table table = fg_resize_table_create(&call->tracer->builder, in, plan.out, window.kernel);
    for (int64_t out = 0; table.data && out < plan.out; out++) {
        fg_table_tap *taps = table.data + out * window.kernel;
        int inside = 0, padded = 0;
        for (int64_t tap = 0; tap < window.kernel; tap++) {
            int64_t position = out * window.stride + tap * window.dilation - window.pad;
            padded += position < in + plan.end_pad;
            if (position >= 0 && position < in)
                taps[inside++].position = (float)position;
        }
        for (int i = 0; i < inside; i++)
            taps[i].weight = call->entry->variant != FG_REDUCE_MEAN
                                 ? 1
                                 : 1 / (float)FG_MAX(counts_padding ? padded : inside, 1);
    }
    return table;
}

static fg_tensor pool(fg_call *call, fg_tensor x) {
    fg_op op = call->entry->variant == FG_REDUCE_MAX ? FG_OP_MAX_POOL : FG_OP_RESIZE;
    x = fg_tensor_prefer_channels_last(call->tracer, x);
    if (x.shape.count < 3)
        return FG_REFUSE(call, "shape %s (expected a feature map)", fg_list_format(x.shape).text);
    geometry given = take_geometry(call, repeated(x.shape.count - 2, 0));
    for (int axis = 2; axis < x.shape.count && fg_call_spares_batch(call, ~3u); axis++) {
        fg_resize_table table =
            pooling_table(call, plan_axis(&given, axis - 2, x.shape.at[axis]), x.shape.at[axis]);
        x = fg_tensor_resize(call->tracer, op, x, axis, table);
    }
    return x;
}

fg_tensor fg_onnx_pool(fg_call *call) {
    return pool(call, fg_call_input(call, 0));
}

/* LpPool, and GlobalLpPool, which has no window. */
fg_tensor fg_onnx_norm_pool(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    double p = fg_call_number(call, -1, "p", 2);
    if (!(p > 0) || !fg_call_spares_batch(call, ~3u))
        return FG_REFUSE(call, "attribute p is %g (expected a positive number)", p);
    fg_tensor x = fg_tensor_unary(tracer, FG_FUNCTION_ABS, fg_call_input(call, 0));
    x = fg_tensor_with_number(tracer, FG_FUNCTION_POW, x, p);
    x = call->entry->variant == FG_REDUCE_SUM ? pool(call, x)
                                              : fg_tensor_reduce(tracer, FG_FUNCTION_ADD, x, ~3u);
    return fg_tensor_with_number(tracer, FG_FUNCTION_POW, x, 1 / p);
}

/* PyTorch's fold: [N, C x taps, windows] becomes maps, in which windows that overlap add up. */
fg_tensor fg_onnx_columns_to_image(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    fg_list sides = fg_call_list(call, 1, "the image's shape", (fg_list){0});
    fg_list block = fg_call_list(call, 2, "the block's shape", (fg_list){0});
    if (x.shape.count != 3 || sides.count != 2 || block.count != 2)
        return FG_REFUSE(
            call, "shapes %s, %s and %s (expected 3 axes, and two sides of a map and of a block)",
            fg_list_format(x.shape).text, fg_list_format(sides).text, fg_list_format(block).text);
    geometry given = take_geometry(call, block);
    if (!fg_tracer_check(tracer, sides) || !fg_call_spares_batch(call, ~1u))
        return x;
    axis_plan plans[2] = {plan_axis(&given, 0, sides.at[0]), plan_axis(&given, 1, sides.at[1])};
    const int64_t *taps = given.kernel.at;
    int64_t maps = x.shape.at[0], channels = x.shape.at[1] / (taps[0] * taps[1]);
    x = fg_tensor_reshape(tracer, x,
                          (fg_list){6, {maps, channels, taps[0], taps[1], plans[0].out, plans[1].out}});
    if (fg_tracer_failed(tracer))
        return x;
    x = fg_tensor_reshape(tracer, fg_tensor_transpose(tracer, x, (fg_list){6, {0, 1, 4, 2, 5, 3}}),
                          (fg_list){4, {maps, channels, plans[0].out * taps[0], plans[1].out * taps[1]}});
    for (int axis = 0; axis < 2 && !fg_tracer_failed(tracer); axis++) {
        fg_window window = plans[axis].window;
        fg_resize_table table =
            fg_resize_table_create(&tracer->builder, x.shape.at[axis + 2], sides.at[axis], window.kernel);
        for (int i = 0; table.data && i < table.in; i++) {
            int position = fg_window_source(false, window, table.out, i / window.kernel, i % window.kernel);
            if (position >= 0)
                fg_resize_table_add(&table, position, i, 1);
        }
        x = fg_tensor_resize(tracer, FG_OP_RESIZE, x, axis + 2, table);
    }
    return x;
}
