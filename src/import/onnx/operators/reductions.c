/* Operators that combine the elements along some axes. */
#include "import/onnx/operators/operators.h"

#include <float.h>

/* The reduced axes stay, with a size of 1. */
static fg_tensor reduce(fg_call *call, fg_reduction reduction, fg_tensor x, unsigned axes) {
    static const struct {
        fg_function_kind before, combine, after;
    } steps[] = {
        [FG_REDUCE_SUM] = {FG_FUNCTION_NONE, FG_FUNCTION_ADD, FG_FUNCTION_NONE},
        [FG_REDUCE_PRODUCT] = {FG_FUNCTION_NONE, FG_FUNCTION_MUL, FG_FUNCTION_NONE},
        [FG_REDUCE_MAX] = {FG_FUNCTION_NONE, FG_FUNCTION_MAX, FG_FUNCTION_NONE},
        [FG_REDUCE_MIN] = {FG_FUNCTION_NONE, FG_FUNCTION_MIN, FG_FUNCTION_NONE},
        [FG_REDUCE_L1] = {FG_FUNCTION_ABS, FG_FUNCTION_ADD, FG_FUNCTION_NONE},
        [FG_REDUCE_L2] = {FG_FUNCTION_SQUARE, FG_FUNCTION_ADD, FG_FUNCTION_SQRT},
        [FG_REDUCE_SUM_SQUARE] = {FG_FUNCTION_SQUARE, FG_FUNCTION_ADD, FG_FUNCTION_NONE},
        [FG_REDUCE_LOG_SUM] = {FG_FUNCTION_NONE, FG_FUNCTION_ADD, FG_FUNCTION_LOG},
        [FG_REDUCE_LOG_SUM_EXP] = {FG_FUNCTION_EXP, FG_FUNCTION_ADD, FG_FUNCTION_LOG},
    };
    fg_tracer *tracer = call->tracer;
    if (!fg_call_spares_batch(call, axes))
        return x;
    if (reduction == FG_REDUCE_MEAN)
        return fg_tensor_mean(tracer, x, axes);
    /* The exponential of the largest value could overflow, so that value is taken out first. It is kept
     * finite, since infinity less itself is NaN. */
    fg_tensor largest = fg_tensor_number(tracer, x.numbers, 0);
    if (reduction == FG_REDUCE_LOG_SUM_EXP) {
        largest = fg_tensor_reduce(tracer, FG_FUNCTION_MAX, x, axes);
        largest = fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_CLIP, -FLT_MAX, FLT_MAX}, 1, &largest);
        x = fg_tensor_binary(tracer, FG_FUNCTION_SUB, x, largest);
    }
    x = fg_tensor_reduce(tracer, steps[reduction].combine,
                         fg_tensor_unary(tracer, steps[reduction].before, x), axes);
    x = fg_tensor_binary(tracer, FG_FUNCTION_ADD, fg_tensor_unary(tracer, steps[reduction].after, x),
                         largest);
    bool leaves_fraction = fg_numbers_are_whole(x.numbers) && steps[reduction].after != FG_FUNCTION_NONE;
    return leaves_fraction ? fg_tensor_unary(tracer, FG_FUNCTION_TRUNCATE, x) : x;
}

static fg_tensor drop_unless_kept(fg_call *call, fg_tensor reduced, unsigned axes) {
    fg_list shape = reduced.shape;
    for (int axis = shape.count; axis-- > 0 && !fg_call_integer(call, "keepdims", 1);)
        if (axes >> axis & 1) {
            shape = fg_list_remove(shape, axis);
            call->batch.axis -= axis < call->batch.axis;
        }
    return fg_tensor_reshape(call->tracer, reduced, shape);
}

fg_tensor fg_onnx_reduce(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_list all = fg_list_range(fg_call_integer(call, "noop_with_empty_axes", 0) ? 0 : x.shape.count);
    fg_list listed = fg_call_axes(call, "axes", x.shape.count, fg_call_list(call, 1, "axes", all));
    unsigned axes = 0;
    for (int i = 0; i < listed.count; i++)
        axes |= 1u << listed.at[i];
    return drop_unless_kept(call, reduce(call, (fg_reduction)call->entry->variant, x, axes), axes);
}

/* ArgMax and ArgMin: the first or the last of the positions that hold the extreme value. */
fg_tensor fg_onnx_extreme_position(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    int axis = fg_call_axis(call, 0, x.shape.count);
    if (axis < 0)
        return x;
    bool last = fg_call_integer(call, "select_last_index", 0);
    fg_tensor extreme = reduce(call, (fg_reduction)call->entry->variant, x, 1u << axis);
    fg_tensor is_extreme = fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, x, extreme);
    x = fg_tensor_where(tracer, is_extreme, fg_tensor_positions(tracer, x.shape, axis),
                        last ? 0 : (double)x.shape.at[axis] - 1);
    return drop_unless_kept(call, reduce(call, last ? FG_REDUCE_MAX : FG_REDUCE_MIN, x, 1u << axis),
                            1u << axis);
}

fg_tensor fg_onnx_global_pool(fg_call *call) {
    return reduce(call, (fg_reduction)call->entry->variant, fg_call_input(call, 0), ~3u);
}

/* Before opset 13, Softmax works on all axes from `axis` on at once. */
fg_tensor fg_onnx_softmax(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    bool flattens = call->import->opset < 13;
    int axis = fg_call_axis(call, flattens ? 1 : -1, x.shape.count);
    unsigned axes = axis < 0 ? 0 : (flattens ? ~0u : 1u) << axis;
    if (!fg_call_spares_batch(call, axes))
        return x;
    if (call->entry->variant == FG_FUNCTION_LOG) {
        x = fg_tensor_binary(tracer, FG_FUNCTION_SUB, x, reduce(call, FG_REDUCE_MAX, x, axes));
        fg_tensor terms = fg_tensor_unary(tracer, FG_FUNCTION_EXP, x);
        return fg_tensor_binary(tracer, FG_FUNCTION_SUB, x, reduce(call, FG_REDUCE_LOG_SUM, terms, axes));
    }
    fg_list rows = x.shape;
    if (flattens) {
        rows.at[axis] = fg_list_product(rows, axis, rows.count);
        rows.count = axis + 1;
    }
    return fg_tensor_reshape(tracer, fg_tensor_softmax(tracer, fg_tensor_reshape(tracer, x, rows), axis),
                             x.shape);
}

/* A divisor of 0 gives 0, since it comes only with a row of zeros. */
static fg_tensor divided(fg_tracer *tracer, fg_tensor x, fg_tensor divisor) {
    return fg_tensor_binary(tracer, FG_FUNCTION_DIV, x,
                            fg_tensor_with_number(tracer, FG_FUNCTION_MAX, divisor, FLT_MIN));
}

/* Each row is first divided by its largest value, so that its squares neither overflow nor vanish. */
fg_tensor fg_onnx_lp_normalization(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    int axis = fg_call_axis(call, -1, x.shape.count);
    int64_t p = fg_call_integer(call, "p", 2);
    if (axis < 0 || (p != 1 && p != 2))
        return FG_REFUSE(call, "attribute p is %lld (expected 1 or 2)", (long long)p);
    fg_tensor sizes = fg_tensor_unary(call->tracer, FG_FUNCTION_ABS, x);
    x = divided(call->tracer, x, reduce(call, FG_REDUCE_MAX, sizes, 1u << axis));
    return divided(call->tracer, x, reduce(call, p == 1 ? FG_REDUCE_L1 : FG_REDUCE_L2, x, 1u << axis));
}

fg_tensor fg_onnx_cumulative_sum(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_list axes = fg_call_axes(call, "axis", x.shape.count, fg_call_list(call, 1, "axis", (fg_list){0}));
    if (axes.count != 1 || !fg_call_spares_batch(call, 1u << axes.at[0]))
        return FG_REFUSE(call, "%d axes (expected 1)", axes.count);
    int64_t size = x.shape.at[axes.at[0]];
    bool reverse = fg_call_integer(call, "reverse", 0), exclusive = fg_call_integer(call, "exclusive", 0);
    fg_resize_table table = fg_resize_table_create(&call->tracer->builder, size, size, size);
    for (int64_t out = 0; table.data && out < size; out++)
        for (int64_t i = 0; i < (reverse ? size - out : out + 1) - exclusive; i++)
            table.data[out * size + i] = (fg_table_tap){(float)(reverse ? size - 1 - i : i), 1};
    return fg_tensor_resize(call->tracer, FG_OP_RESIZE, x, (int)axes.at[0], table);
}
