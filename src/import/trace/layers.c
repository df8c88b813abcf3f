#include "import/trace/layers.h"

static const fg_list to_channels_last = {3, {1, 2, 0}}, to_channels_first = {3, {2, 0, 1}};

static fg_tensor source(fg_tracer *tracer, fg_op op, int index, fg_shape stored, fg_list shape) {
    fg_node node = fg_node_of(op, stored);
    node.source.index = index;
    return fg_tensor_from_node(tracer, node, FG_NUMBERS_REAL, shape);
}

fg_tensor fg_layer_variable(fg_tracer *tracer, int input, fg_shape shape) {
    fg_list sides = {3, {shape.height, shape.width, shape.channels}};
    return fg_tensor_transpose(tracer, source(tracer, FG_OP_VARIABLE, input, shape, sides),
                               to_channels_first);
}

fg_tensor fg_layer_source(fg_tracer *tracer, fg_op op, fg_shape shape) {
    return source(tracer, op, 0, fg_shape_flat(shape),
                  (fg_list){3, {shape.channels, shape.height, shape.width}});
}

fg_tensor fg_layer_number(fg_tracer *tracer, fg_op op, int index) {
    return source(tracer, op, index, (fg_shape){1, 1, 1}, (fg_list){0});
}

static fg_tensor with_channels(fg_tracer *tracer, fg_function_kind kind, fg_tensor map,
                               const fg_number_list *list, const char *name) {
    if (list->count > 1 && list->count != map.shape.at[0])
        return fg_tracer_refuse(
            tracer, "the latent's %s has %d numbers (expected 1, or one for each of %lld channels)", name,
            list->count, (long long)map.shape.at[0]);
    if (list->count == 0)
        return map;
    fg_tensor numbers;
    double *values = fg_tensor_create(tracer, FG_NUMBERS_REAL, (fg_list){3, {list->count, 1, 1}}, &numbers);
    for (int i = 0; values && i < list->count; i++)
        if (!isfinite((float)(values[i] = list->at[i])) || (kind == FG_FUNCTION_DIV && (float)values[i] == 0))
            return fg_tracer_refuse(tracer, "the latent's %s cannot be %g", name, values[i]);
    return fg_tensor_binary(tracer, kind, map, numbers);
}

fg_tensor fg_layer_unscale(fg_tracer *tracer, fg_tensor latent, const fg_latent_scaling *scaling) {
    latent = with_channels(tracer, FG_FUNCTION_DIV, latent, &scaling->scale, "scale");
    return with_channels(tracer, FG_FUNCTION_ADD, latent, &scaling->shift, "shift");
}

void fg_layer_output(fg_tracer *tracer, fg_tensor map) {
    fg_shape shape = fg_map_shape(&map);
    int value = fg_tensor_map(tracer, fg_tensor_transpose(tracer, map, to_channels_last), shape).value;
    tracer->builder.graph.output = value;
}

fg_tensor fg_layer_to_sequence(fg_tracer *tracer, fg_tensor map) {
    fg_list sides = {2, {map.shape.at[1] * map.shape.at[2], map.shape.at[0]}};
    return fg_tensor_reshape(tracer, fg_tensor_transpose(tracer, map, to_channels_last), sides);
}

fg_tensor fg_layer_to_map(fg_tracer *tracer, fg_tensor sequence, int height, int width) {
    fg_shape shape = {height, width, (int)sequence.shape.at[1]};
    fg_tensor pixels = fg_tensor_reshape(tracer, sequence, (fg_list){3, {height, width, shape.channels}});
    return fg_tensor_transpose(tracer, fg_tensor_store(tracer, pixels, shape), to_channels_first);
}

fg_tensor fg_layer_linear(fg_tracer *tracer, fg_tensor sequence, fg_parameters parameters) {
    fg_tensor product =
        fg_tensor_matmul(tracer, sequence, fg_tensor_swap_last_axes(tracer, parameters.weight));
    return parameters.has_bias ? fg_tensor_binary(tracer, FG_FUNCTION_ADD, product, parameters.bias)
                               : product;
}

fg_tensor fg_layer_conv(fg_tracer *tracer, fg_tensor map, fg_parameters parameters, int stride,
                        int pad_before, int pad_after) {
    if (fg_tracer_failed(tracer))
        return map;
    fg_list sides = parameters.weight.shape;
    fg_window window = {(int)sides.at[2], stride, 1, pad_before};
    fg_conv conv = {.in = fg_map_shape(&map), .y = window, .x = window, .groups = 1};
    int overhang = pad_before + pad_after - window.kernel + stride;
    conv.out = (fg_shape){(conv.in.height + overhang) / stride, (conv.in.width + overhang) / stride,
                          (int)sides.at[0]};
    fg_tensor weights = fg_tensor_reshape(tracer, parameters.weight, fg_list_insert(sides, 0, 1));
    return fg_tensor_convolve(tracer, map, weights, parameters.has_bias ? &parameters.bias : NULL, conv);
}

fg_tensor fg_layer_group_norm(fg_tracer *tracer, fg_tensor map, int groups, double epsilon,
                              fg_parameters parameters) {
    fg_list per_channel = {3, {map.shape.at[0], 1, 1}};
    if (map.shape.at[0] % groups != 0)
        return fg_tracer_refuse(tracer, "%lld channels do not divide into %d groups",
                                (long long)map.shape.at[0], groups);
    map = fg_tensor_normalize(tracer, map, groups, (float)epsilon);
    map = fg_tensor_binary(tracer, FG_FUNCTION_MUL, map,
                           fg_tensor_reshape(tracer, parameters.weight, per_channel));
    return fg_tensor_binary(tracer, FG_FUNCTION_ADD, map,
                            fg_tensor_reshape(tracer, parameters.bias, per_channel));
}

fg_tensor fg_layer_attention(fg_tracer *tracer, const fg_tensor query_key_value[3], int heads) {
    static const fg_list swap_heads_and_tokens = {3, {1, 0, 2}};
    fg_list shape = query_key_value->shape, split = {3, {shape.at[0], heads, shape.at[1] / heads}};
    fg_tensor parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = fg_tensor_transpose(tracer, fg_tensor_reshape(tracer, query_key_value[i], split),
                                       swap_heads_and_tokens);
    if (fg_tracer_failed(tracer))
        return parts[0];
    fg_tensor result =
        fg_tensor_attention(tracer, parts[0], parts[1], parts[2], 1 / sqrt((double)split.at[2]));
    return fg_tensor_reshape(tracer, fg_tensor_transpose(tracer, result, swap_heads_and_tokens), shape);
}

static fg_tensor resample(fg_tracer *tracer, fg_tensor map, bool enlarges) {
    for (int axis = 1; axis <= 2 && !fg_tracer_failed(tracer); axis++) {
        int64_t side = map.shape.at[axis];
        fg_resize_table table =
            fg_resize_table_create(&tracer->builder, side, enlarges ? 2 * side : side / 2, enlarges ? 1 : 2);
        for (int64_t large = 0; table.data && large < (enlarges ? table.out : 2 * table.out); large++)
            fg_resize_table_add(&table, enlarges ? large : large / 2, enlarges ? large / 2 : large,
                                enlarges ? 1 : 0.5);
        map = fg_tensor_resize(tracer, FG_OP_RESIZE, map, axis, table);
    }
    return map;
}

fg_tensor fg_layer_upsample(fg_tracer *tracer, fg_tensor map) {
    return resample(tracer, map, true);
}

fg_tensor fg_layer_average_pool(fg_tracer *tracer, fg_tensor map) {
    return resample(tracer, map, false);
}

/* The frequencies are rounded as PyTorch rounds them, since a time near 1000 magnifies their last bit. */
fg_tensor fg_layer_sinusoids(fg_tracer *tracer, fg_tensor number, int channels, double shift,
                             bool cosines_first) {
    int half = channels / 2;
    if (channels % 2 != 0 || half <= shift)
        return fg_tracer_refuse(tracer,
                                "a time's embedding has %d channels (expected an even number above %g)",
                                channels, 2 * shift);
    fg_tensor frequencies;
    double *values = fg_tensor_create(tracer, FG_NUMBERS_REAL, (fg_list){2, {1, half}}, &frequencies);
    for (int i = 0; values && i < half; i++)
        values[i] = (float)exp((double)((float)-log(10000.0) * (float)i / (float)(half - shift)));
    fg_tensor angles = fg_tensor_binary(tracer, FG_FUNCTION_MUL, number, frequencies);
    fg_tensor first = fg_tensor_unary(tracer, cosines_first ? FG_FUNCTION_COS : FG_FUNCTION_SIN, angles);
    fg_tensor second = fg_tensor_unary(tracer, cosines_first ? FG_FUNCTION_SIN : FG_FUNCTION_COS, angles);
    return fg_tensor_concat(tracer, first, second, 1);
}
