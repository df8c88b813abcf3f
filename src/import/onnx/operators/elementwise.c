/* Operators that work on each element alone. */
#include "import/onnx/operators/operators.h"

#include <float.h>

static bool may_overflow(fg_function_kind kind) {
    return kind == FG_FUNCTION_ADD || kind == FG_FUNCTION_SUB || kind == FG_FUNCTION_MUL ||
           kind == FG_FUNCTION_POW || kind == FG_FUNCTION_NEG || kind == FG_FUNCTION_ABS;
}

fg_tensor fg_onnx_elementwise(fg_call *call) {
    fg_function function = {(fg_function_kind)call->entry->variant, fg_call_parameter(call, 0),
                            fg_call_parameter(call, 1)};
    fg_tensor operands[FG_OPERAND_C + 1] = {0};
    if (call->input_count != call->entry->required)
        return FG_REFUSE(call, "%d inputs (expected %d)", call->input_count, call->entry->required);
    for (int i = 0; i < call->input_count; i++)
        operands[i] = fg_call_input(call, i);
    bool whole = fg_numbers_are_whole(operands[0].numbers);
    if (function.kind == FG_FUNCTION_DIV && whole)
        function.kind = FG_FUNCTION_INTEGER_DIV;
    fg_tensor result = fg_tensor_apply(call->tracer, function, call->input_count, operands);
    /* A whole power is rounded, since pow may give 124.99999. A negative one, at most a half, then becomes 0.
     */
    if (function.kind == FG_FUNCTION_POW && whole)
        result = fg_tensor_unary(
            call->tracer,
            fg_numbers_are_whole(operands[1].numbers) ? FG_FUNCTION_ROUND : FG_FUNCTION_TRUNCATE, result);
    return may_overflow(function.kind) ? fg_tensor_wrap(call->tracer, result) : result;
}

fg_tensor fg_onnx_compare(fg_call *call) {
    fg_tensor result = fg_onnx_elementwise(call);
    /* PyTorch's newer exporter writes a one-hot vector as a comparison with 0, 1, 2 and so on. */
    for (int i = 0; i < 2 && call->entry->variant == FG_FUNCTION_EQUAL && !fg_tracer_failed(call->tracer);
         i++)
        if (fg_tensor_size(&call->inputs[i]->tensor) == 1 && fg_tensor_size(&result) > 1)
            fg_note_table(call->import, &call->inputs[i]->tensor, fg_tensor_size(&result));
    result.numbers = FG_NUMBERS_BOOLEAN;
    return result;
}

fg_tensor fg_onnx_combine(fg_call *call) {
    fg_tensor result = fg_call_input(call, 0);
    for (int i = 1; i < call->input_count; i++)
        result = fg_tensor_binary(call->tracer, (fg_function_kind)call->entry->variant, result,
                                  fg_call_input(call, i));
    return result;
}

fg_tensor fg_onnx_mean(fg_call *call) {
    return fg_tensor_with_number(call->tracer, FG_FUNCTION_DIV, fg_onnx_combine(call), call->input_count);
}

fg_tensor fg_onnx_mod(fg_call *call) {
    fg_function_kind kind = fg_call_integer(call, "fmod", 0) ? FG_FUNCTION_FMOD : FG_FUNCTION_MOD;
    return fg_tensor_binary(call->tracer, kind, fg_call_input(call, 0), fg_call_input(call, 1));
}

fg_tensor fg_onnx_gelu(fg_call *call) {
    int by_tanh = fg_call_choice(call, "approximate", (const char *const[]){"none", "tanh", NULL});
    return fg_tensor_unary(call->tracer, by_tanh ? FG_FUNCTION_GELU_TANH : FG_FUNCTION_GELU,
                           fg_call_input(call, 0));
}

/* Before opset 7, a vector of slopes has one for each channel. */
fg_tensor fg_onnx_prelu(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_traced slopes = *call->inputs[1];
    fg_list *shape = &slopes.tensor.shape;
    for (bool by_channel = call->import->opset < 7 && shape->count == 1;
         by_channel && shape->count < x.shape.count - 1;)
        shape->at[shape->count++] = 1;
    if (fg_tensor_size(&slopes.tensor) != 1 || !fg_tensor_is_constant(call->tracer, &slopes.tensor))
        return fg_call_binary(call, FG_FUNCTION_PRELU, *call->inputs[0], slopes).tensor;
    call->batch.axis += FG_MAX(shape->count - x.shape.count, 0);
    x = fg_tensor_broadcast(call->tracer, x, *shape);
    return fg_tensor_apply(
        call->tracer, (fg_function){FG_FUNCTION_LEAKY_RELU, (float)fg_call_number(call, 1, "", 0), 0}, 1, &x);
}

fg_tensor fg_onnx_clip(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    const fg_tensor *bounds[2] = {fg_call_tensor(call, 1, "min"), fg_call_tensor(call, 2, "max")};
    float limits[2] = {-INFINITY, INFINITY};
    bool numbers = x.numbers == FG_NUMBERS_REAL ||
                   (x.numbers == FG_NUMBERS_FLOAT64 && !fg_tensor_is_constant(call->tracer, &x));
    for (int i = 0; i < 2; i++) {
        numbers &=
            !bounds[i] || (fg_tensor_size(bounds[i]) == 1 && fg_tensor_is_constant(call->tracer, bounds[i]));
        double bound = bounds[i] && numbers ? fg_tensor_at(call->tracer, bounds[i], 0) : limits[i];
        if (isnan(bound))
            return FG_REFUSE(call, "%s is nan (expected a number)", i ? "max" : "min");
        limits[i] = fabs(bound) < FLT_MAX ? (float)bound : (float)copysign(INFINITY, bound);
    }
    if (numbers && limits[0] == 0 && limits[1] == INFINITY)
        return fg_tensor_unary(call->tracer, FG_FUNCTION_RELU, x);
    if (numbers)
        return fg_tensor_apply(
            call->tracer, (fg_function){FG_FUNCTION_CLIP, FG_MIN(limits[0], limits[1]), limits[1]}, 1, &x);
    for (int i = 0; i < 2; i++)
        x = bounds[i] ? fg_tensor_binary(call->tracer, i ? FG_FUNCTION_MIN : FG_FUNCTION_MAX, x, *bounds[i])
                      : x;
    return x;
}

fg_tensor fg_onnx_cast(fg_call *call) {
    fg_numbers numbers = call->inputs[1] ? fg_call_input(call, 1).numbers
                                         : fg_type_numbers(call->tracer, fg_call_integer(call, "to", 0));
    return fg_tensor_convert(call->tracer, fg_call_input(call, 0), numbers);
}

fg_tensor fg_onnx_trilu(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    int rank = x.shape.count;
    if (rank < 2)
        return FG_REFUSE(call, "shape %s (expected matrices)", fg_list_format(x.shape).text);
    fg_call_spares_batch(call, 3u << (rank - 2));
    fg_tensor rows = fg_tensor_reshape(tracer, fg_tensor_range(tracer, x.shape.at[rank - 2]),
                                       (fg_list){2, {x.shape.at[rank - 2], 1}});
    fg_tensor diagonal = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, rows, fg_call_number(call, 1, "", 0));
    fg_tensor kept = fg_tensor_binary(
        tracer, fg_call_integer(call, "upper", 1) ? FG_FUNCTION_GREATER_EQUAL : FG_FUNCTION_LESS_EQUAL,
        fg_tensor_range(tracer, x.shape.at[rank - 1]), diagonal);
    return fg_tensor_where(tracer, kept, x, 0);
}
