/* Operators that rearrange or repeat all the elements of a tensor. */
#include "import/onnx/operators/operators.h"

fg_tensor fg_onnx_identity(fg_call *call) {
    call->outputs[0] = *call->inputs[0];
    call->outputs_set = 1;
    return fg_call_input(call, 0);
}

fg_tensor fg_onnx_dropout(fg_call *call) {
    if (fg_call_number(call, 2, "", 0) != 0 || !fg_call_integer(call, "is_test", call->import->opset > 6))
        return FG_REFUSE(call,
                         "training_mode is 1, which is random (expected 0); call eval() before exporting");
    return fg_call_input(call, 0);
}

fg_tensor fg_onnx_reshape(fg_call *call) {
    fg_list before = fg_call_full_shape(call, call->inputs[0]),
            shape = fg_call_list(call, 1, "the shape", (fg_list){0});
    int inferred = -1;
    double known = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        if (shape.at[axis] == 0 && axis < before.count && !fg_call_integer(call, "allowzero", 0))
            shape.at[axis] = before.at[axis];
        if (shape.at[axis] == -1 && inferred < 0)
            inferred = axis;
        else
            known *= (double)shape.at[axis];
    }
    if (inferred >= 0 && known >= 1)
        shape.at[inferred] = (int64_t)((double)fg_list_product(before, 0, before.count) / known);
    return fg_call_reshape(call, call->inputs[0], shape);
}

fg_tensor fg_onnx_flatten(fg_call *call) {
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    int axis = fg_call_integer(call, "axis", 1) == shape.count
                   ? shape.count
                   : FG_MAX(fg_call_axis(call, 1, shape.count), 0);
    return fg_call_reshape(
        call, call->inputs[0],
        (fg_list){2, {fg_list_product(shape, 0, axis), fg_list_product(shape, axis, shape.count)}});
}

fg_tensor fg_onnx_squeeze(fg_call *call) {
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    fg_list axes = fg_call_axes(call, "axes", shape.count, fg_call_list(call, 1, "axes", (fg_list){0}));
    for (int axis = shape.count; axis-- > 0;)
        if (axes.count ? fg_list_contains(axes, axis) : shape.at[axis] == 1)
            shape = fg_list_remove(shape, axis);
    return fg_call_reshape(call, call->inputs[0], shape);
}

fg_tensor fg_onnx_unsqueeze(fg_call *call) {
    fg_list shape = fg_call_full_shape(call, call->inputs[0]),
            axes = fg_call_list(call, 1, "axes", (fg_list){0});
    axes = fg_call_axes(call, "axes", shape.count + axes.count, axes);
    for (int axis = 0; axis < FG_MAX_AXES; axis++)
        if (fg_list_contains(axes, axis))
            shape = fg_list_insert(shape, axis, 1);
    return fg_call_reshape(call, call->inputs[0], shape);
}

fg_tensor fg_onnx_transpose(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_list order = {0};
    while (order.count < x.shape.count)
        order = fg_list_insert(order, 0, order.count);
    order = fg_call_axes(call, "attribute perm", x.shape.count, fg_call_list(call, -1, "perm", order));
    if (order.count != x.shape.count)
        return FG_REFUSE(call, "attribute perm is %s (expected %d axes)", fg_list_format(order).text,
                         x.shape.count);
    call->batch.axis = (int)fg_list_inverse(order).at[call->batch.axis];
    return fg_tensor_transpose(call->tracer, x, order);
}

fg_tensor fg_onnx_expand(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_list shape = fg_call_list(call, 1, "the shape", (fg_list){0});
    int own = call->batch.axis + shape.count - x.shape.count;
    if (call->batch.inner && own >= 0 && shape.at[own] != 1) {
        if (shape.at[own] != x.shape.at[call->batch.axis] * call->import->batch)
            return fg_call_refuse_batch_size(call);
        shape.at[own] = 1;
    }
    call->batch.axis = FG_MAX(own, call->batch.axis);
    return fg_tensor_broadcast(call->tracer, x, shape);
}

/* Tiling along the batch's axis repeats the whole batch, so a position still belongs to the image that
 * fg_batch_axis says. */
fg_tensor fg_onnx_tile(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    fg_list repeats = fg_call_list(call, 1, "repeats", (fg_list){0}), shape = x.shape;
    if (repeats.count != shape.count)
        return FG_REFUSE(call, "repeats is %s (expected %d values)", fg_list_format(repeats).text,
                         shape.count);
    for (int axis = 0; axis < shape.count && fg_tracer_check(tracer, repeats); axis++) {
        if (repeats.at[axis] == 1)
            continue;
        x = fg_tensor_reshape(
            tracer, x,
            (fg_list){3, {fg_list_product(shape, 0, axis), 1, fg_list_product(shape, axis, shape.count)}});
        shape.at[axis] *= repeats.at[axis];
        x = fg_tensor_reshape(tracer, fg_tensor_broadcast(tracer, x, (fg_list){2, {repeats.at[axis], 1}}),
                              shape);
    }
    return x;
}

static fg_tensor rearrange(fg_call *call, fg_list split, fg_list order, fg_list joined) {
    fg_tensor x = fg_tensor_reshape(call->tracer, fg_call_input(call, 0), split);
    if (!fg_call_spares_batch(call, ~1u))
        return x;
    return fg_tensor_reshape(call->tracer, fg_tensor_transpose(call->tracer, x, order), joined);
}

fg_tensor fg_onnx_depth_to_space(fg_call *call) {
    fg_list in = fg_call_input(call, 0).shape;
    int64_t block = fg_call_integer(call, "blocksize", 0);
    int depth_first = fg_call_choice(call, "mode", (const char *const[]){"DCR", "CRD", NULL});
    if (in.count != 4 || block < 1 || block > in.at[1] || in.at[1] % (block * block))
        return FG_REFUSE(
            call, "attribute blocksize is %lld for shape %s (expected its square to divide the channels)",
            (long long)block, fg_list_format(in).text);
    int64_t channels = in.at[1] / (block * block);
    fg_list out = {4, {in.at[0], channels, in.at[2] * block, in.at[3] * block}};
    if (depth_first)
        return rearrange(call, (fg_list){6, {in.at[0], channels, block, block, in.at[2], in.at[3]}},
                         (fg_list){6, {0, 1, 4, 2, 5, 3}}, out);
    return rearrange(call, (fg_list){6, {in.at[0], block, block, channels, in.at[2], in.at[3]}},
                     (fg_list){6, {0, 3, 4, 1, 5, 2}}, out);
}

fg_tensor fg_onnx_space_to_depth(fg_call *call) {
    fg_list in = fg_call_input(call, 0).shape;
    int64_t block = fg_call_integer(call, "blocksize", 0);
    if (in.count != 4 || block < 1 || block > FG_MIN(in.at[2], in.at[3]) || in.at[2] % block ||
        in.at[3] % block)
        return FG_REFUSE(call, "attribute blocksize is %lld for shape %s (expected it to divide the sides)",
                         (long long)block, fg_list_format(in).text);
    int64_t height = in.at[2] / block, width = in.at[3] / block;
    return rearrange(call, (fg_list){6, {in.at[0], in.at[1], height, block, width, block}},
                     (fg_list){6, {0, 3, 5, 1, 2, 4}},
                     (fg_list){4, {in.at[0], in.at[1] * block * block, height, width}});
}
