/* Operators that read no values: constants, shapes and random numbers. */
#include "import/onnx/operators/operators.h"

enum {
    MAX_FILLED_SIZE = 1 << 27,
};

fg_tensor fg_onnx_constant(fg_call *call) {
    if (call->attribute_count != 1)
        return FG_REFUSE(call, "%d attributes (expected one value)", call->attribute_count);
    return call->attributes[0].numbers;
}

fg_tensor fg_onnx_constant_of_shape(fg_call *call) {
    const fg_tensor *value = fg_call_tensor(call, -1, "value");
    fg_list shape = fg_call_list(call, 0, "the shape", (fg_list){0});
    if (fg_tracer_check(call->tracer, shape) && fg_list_product(shape, 0, shape.count) > MAX_FILLED_SIZE)
        return FG_REFUSE(call, "shape %s passes the limit of %d values", fg_list_format(shape).text,
                         MAX_FILLED_SIZE);
    fg_tensor number = fg_tensor_number(call->tracer, value ? value->numbers : FG_NUMBERS_REAL,
                                        fg_call_number(call, -1, "value", 0));
    return fg_tensor_broadcast(call->tracer, number, shape);
}

static int64_t shape_bound(const fg_call *call, const char *name, int64_t otherwise, int rank) {
    int64_t bound = fg_call_integer(call, name, otherwise);
    return bound < 0 ? FG_MAX(bound + rank, 0) : FG_MIN(bound, rank);
}

fg_tensor fg_onnx_shape(fg_call *call) {
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    int64_t start = shape_bound(call, "start", 0, shape.count),
            end = shape_bound(call, "end", shape.count, shape.count);
    fg_tensor result;
    double *sizes =
        fg_tensor_create(call->tracer, FG_NUMBERS_INTEGER, (fg_list){1, {FG_MAX(end - start, 0)}}, &result);
    for (int64_t axis = start; sizes && axis < end; axis++)
        sizes[axis - start] = (double)shape.at[axis];
    return result;
}

fg_tensor fg_onnx_size(fg_call *call) {
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    return fg_tensor_number(call->tracer, FG_NUMBERS_INTEGER, (double)fg_list_product(shape, 0, shape.count));
}

fg_tensor fg_onnx_range(fg_call *call) {
    double start = fg_call_number(call, 0, "", NAN), limit = fg_call_number(call, 1, "", NAN);
    bool is_float32 = fg_call_input(call, 0).numbers == FG_NUMBERS_REAL;
    double step = fg_call_number(call, 2, "", NAN);
    double count = ceil((is_float32 ? (float)(limit - start) : limit - start) / step);
    if (!(count <= MAX_FILLED_SIZE))
        return FG_REFUSE(call, "%g to %g in steps of %g passes the limit of %d values", start, limit, step,
                         MAX_FILLED_SIZE);
    fg_tensor result;
    double *values = fg_tensor_create(call->tracer, fg_call_input(call, 0).numbers,
                                      (fg_list){1, {(int64_t)fmax(count, 0)}}, &result);
    for (int64_t i = 0; values && i < result.shape.at[0]; i++)
        values[i] = is_float32 ? (float)(start + (double)i * step) : start + (double)i * step;
    return result;
}

fg_tensor fg_onnx_eye(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    if (shape.count != 2)
        return FG_REFUSE(call, "shape %s (expected a matrix)", fg_list_format(shape).text);
    fg_tensor diagonal = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, fg_tensor_positions(tracer, shape, 0),
                                               fg_call_number(call, -1, "k", 0));
    fg_tensor eye =
        fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, diagonal, fg_tensor_positions(tracer, shape, 1));
    int64_t type = fg_call_integer(call, "dtype", 0);
    eye.numbers = type ? fg_type_numbers(tracer, type) : fg_call_input(call, 0).numbers;
    return eye;
}

/* The input of a "Like" operator is often a constant, which only lends its shape. The file's `seed` is not
 * used: noise follows the seed of the run. */
fg_tensor fg_onnx_random(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    bool uniform = call->entry->variant;
    fg_list shape =
        call->inputs[0] ? fg_call_input(call, 0).shape : fg_call_list(call, -1, "shape", (fg_list){0});
    bool may_hold_batch = call->inputs[0] ? !call->batch.inner : !call->import->batch_is_symbolic;
    if (may_hold_batch && call->import->batch > 1 && shape.count > 0 && shape.at[0] == call->import->batch) {
        call->batch = (fg_batch_axis){0, 1};
        call->import->guessed_noise_batch = true;
        shape.at[0] = 1;
    }
    if (!fg_tracer_check(tracer, shape))
        return (fg_tensor){0};
    fg_node node = fg_node_of(FG_OP_NOISE, (fg_shape){1, 1, (int)fg_list_product(shape, 0, shape.count)});
    node.source.index = call->import->noise_count++;
    node.source.uniform = uniform;
    double first = fg_call_parameter(call, 0), second = fg_call_parameter(call, 1);
    fg_tensor noise = fg_tensor_from_node(tracer, node, FG_NUMBERS_REAL, shape);
    noise = fg_tensor_with_number(tracer, FG_FUNCTION_MUL, noise, uniform ? (second - first) / 2 : second);
    return fg_tensor_with_number(tracer, FG_FUNCTION_ADD, noise, uniform ? (first + second) / 2 : first);
}
