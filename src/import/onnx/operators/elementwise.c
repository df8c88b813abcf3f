/* Operators that work on each element alone. */
#include "import/onnx/operators/operators.h"

#include <float.h>

fg_tensor fg_onnx_elementwise(fg_call *call) {
    fg_function function = {(fg_function_kind)call->entry->variant, fg_call_parameter(call, 0),
                            fg_call_parameter(call, 1)};
    fg_tensor operands[FG_OPERAND_C + 1] = {0};
    if (call->input_count != call->entry->required)
        return FG_REFUSE(call, "%d inputs (expected %d)", call->input_count, call->entry->required);
    for (int i = 0; i < call->input_count; i++)
        operands[i] = fg_call_input(call, i);
    if (function.kind == FG_FUNCTION_DIV && operands[0].numbers != FG_NUMBERS_REAL)
        function.kind = FG_FUNCTION_INTEGER_DIV;
    return fg_tensor_apply(call->tracer, function, call->input_count, operands);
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

fg_tensor fg_onnx_prelu(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0), slope = fg_call_input(call, 1);
    if (fg_tensor_size(&slope) != 1 || !fg_tensor_is_constant(call->tracer, &slope))
        return fg_tensor_binary(call->tracer, FG_FUNCTION_PRELU, x, slope);
    x = fg_tensor_broadcast(call->tracer, x, slope.shape);
    return fg_tensor_apply(
        call->tracer, (fg_function){FG_FUNCTION_LEAKY_RELU, (float)fg_call_number(call, 1, "", 0), 0}, 1, &x);
}

fg_tensor fg_onnx_clip(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    const fg_tensor *bounds[2] = {fg_call_tensor(call, 1, "min"), fg_call_tensor(call, 2, "max")};
    float limits[2] = {-INFINITY, INFINITY};
    bool numbers = x.numbers == FG_NUMBERS_REAL;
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

/* The graph computes in float32 whatever the file asks for, so a cast between floats changes nothing. */
fg_tensor fg_onnx_cast(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_numbers numbers = call->inputs[1] ? fg_call_input(call, 1).numbers
                                         : fg_type_numbers(call->tracer, fg_call_integer(call, "to", 0));
    if (numbers == FG_NUMBERS_BOOLEAN && x.numbers != FG_NUMBERS_BOOLEAN) {
        x = fg_tensor_unary(call->tracer, FG_FUNCTION_NOT, fg_tensor_unary(call->tracer, FG_FUNCTION_NOT, x));
    } else if (numbers != FG_NUMBERS_REAL && x.numbers == FG_NUMBERS_REAL) {
        x.numbers = numbers;
        x = fg_tensor_unary(call->tracer, FG_FUNCTION_TRUNCATE, x);
    }
    x.numbers = numbers;
    return x;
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
