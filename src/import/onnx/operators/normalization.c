/* Batch, instance, group and layer normalisation. */
#include "import/onnx/operators/operators.h"

#include <float.h>

/* An input with a value for each of `count` channels, shaped to line up with axis 1 of a tensor of this rank.
 * Some models fold the batch into the channels, to give each image weights of its own. */
static fg_tensor for_channels(fg_call *call, int index, int64_t count, int rank) {
    bool folded = call->batch.inner && call->batch.axis == 1;
    fg_tensor values =
        fg_call_one_image(call, call->inputs[index], (fg_batch_axis){0, folded ? call->batch.inner : 0});
    if (fg_tensor_size(&values) != count)
        return FG_REFUSE(call, "input %d has %lld values (expected one for each channel of shape %s)", index,
                         (long long)fg_tensor_size(&values),
                         fg_list_format(fg_call_input(call, 0).shape).text);
    fg_list shape = {1, {count}};
    while (shape.count < rank - 1)
        shape.at[shape.count++] = 1;
    return fg_tensor_reshape(call->tracer, values, shape);
}

static float epsilon_of(const fg_call *call) {
    float epsilon = call->entry->parameters[0].name ? fg_call_parameter(call, 0)
                                                    : (float)fg_call_number(call, -1, "epsilon", 1e-5f);
    if (!(epsilon >= 0 && epsilon <= FLT_MAX))
        FG_REFUSE(call, "attribute epsilon is %g (expected 0 or more)", (double)epsilon);
    return epsilon;
}

static fg_tensor scale_and_shift(fg_tracer *tracer, fg_tensor x, fg_tensor scale, fg_tensor shift) {
    return fg_tensor_binary(tracer, FG_FUNCTION_ADD, fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, scale),
                            shift);
}

static void check_statistics(fg_call *call, const fg_tensor *mean, const fg_tensor *variance,
                             double epsilon) {
    fg_tracer *tracer = call->tracer;
    if (!fg_tensor_is_constant(tracer, mean) || !fg_tensor_is_constant(tracer, variance) ||
        !fg_tracer_spend(tracer, (double)fg_tensor_size(variance)))
        return;
    bool untrained = true;
    for (int64_t c = 0; c < fg_tensor_size(variance) && !fg_tracer_failed(tracer); c++) {
        double found = fg_tensor_at(tracer, variance, c);
        if (!(found + epsilon > 0))
            FG_REFUSE(call, "variance %lld is %g and attribute epsilon %g (expected a positive sum)",
                      (long long)c, found, epsilon);
        untrained &= found == 1 && fg_tensor_at(tracer, mean, c) == 0;
    }
    call->import->norm_count++;
    call->import->untrained_norm_count += untrained;
}

fg_tensor fg_onnx_batch_norm(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0), given[5];
    if (fg_call_integer(call, "training_mode", 0) || call->output_count > 1 ||
        !fg_call_integer(call, "is_test", call->import->opset > 6))
        return FG_REFUSE(call,
                         "attribute training_mode is 1, so an image would depend on its batch (expected 0); "
                         "call eval() before exporting");
    if (x.shape.count < 2)
        return FG_REFUSE(call, "shape %s (expected a batch and channels)", fg_list_format(x.shape).text);
    for (int i = 1; i < 5; i++)
        given[i] = for_channels(call, i, x.shape.at[1], x.shape.count);
    double epsilon = fg_call_number(call, -1, "epsilon", 1e-5f);
    check_statistics(call, &given[3], &given[4], epsilon);
    fg_tensor shrink = fg_tensor_unary(tracer, FG_FUNCTION_RSQRT,
                                       fg_tensor_with_number(tracer, FG_FUNCTION_ADD, given[4], epsilon));
    fg_tensor scale = fg_tensor_binary(tracer, FG_FUNCTION_MUL, given[1], shrink);
    fg_tensor shift = fg_tensor_binary(tracer, FG_FUNCTION_SUB, given[2],
                                       fg_tensor_binary(tracer, FG_FUNCTION_MUL, given[3], scale));
    return scale_and_shift(tracer, fg_tensor_prefer_channels_last(tracer, x), scale, shift);
}

/* Instance normalisation has a group for each channel. Before opset 21, group normalisation has its scale and
 * its shift for each group. */
fg_tensor fg_onnx_group_norm(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    fg_list shape = x.shape;
    bool grouped = fg_call_tensor(call, -1, "num_groups") || fg_call_tensor(call, -1, "groups");
    int64_t groups = fg_call_integer(call, "num_groups", fg_call_integer(call, "groups", shape.at[1]));
    if (shape.count < 2 || fg_tensor_size(&x) == 0 || groups < 1 || shape.at[1] % groups)
        return FG_REFUSE(call, "%lld groups for shape %s (expected a divisor of its channels)",
                         (long long)groups, fg_list_format(shape).text);
    if (!fg_call_spares_batch(call, grouped ? ~1u : ~3u))
        return x;
    fg_list channels = fg_list_remove(shape, 0);
    channels.at[0] *= shape.at[0];
    x = fg_tensor_normalize(tracer, fg_tensor_reshape(tracer, x, channels), groups * shape.at[0],
                            epsilon_of(call));
    bool by_group = grouped && fg_tensor_size(&call->inputs[1]->tensor) == groups;
    fg_list scaled =
        by_group ? (fg_list){3, {shape.at[0], groups, fg_list_product(shape, 1, shape.count) / groups}}
                 : shape;
    x = scale_and_shift(tracer, fg_tensor_reshape(tracer, x, scaled),
                        for_channels(call, 1, scaled.at[1], scaled.count),
                        for_channels(call, 2, scaled.at[1], scaled.count));
    return fg_tensor_reshape(tracer, x, shape);
}

/* Layer normalisation, and RMS normalisation, which leaves the mean in. */
fg_tensor fg_onnx_layer_norm(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    int axis = fg_call_axis(call, -1, x.shape.count);
    if (axis < 0 || !fg_call_spares_batch(call, ~0u << axis))
        return x;
    x = fg_tensor_layer_norm(tracer, x, ~0u << axis, call->entry->variant != FG_REDUCE_MEAN,
                             epsilon_of(call));
    const fg_tensor *shift = fg_call_tensor(call, 2, "");
    return scale_and_shift(tracer, x, fg_call_input(call, 1),
                           shift ? *shift : fg_tensor_number(tracer, x.numbers, 0));
}
