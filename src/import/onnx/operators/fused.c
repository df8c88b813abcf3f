/* The operators that ONNX Runtime's optimisers write in place of several standard ones. */
#include "import/onnx/operators/operators.h"

static const fg_list to_channels_first = {4, {0, 3, 1, 2}}, to_channels_last = {4, {0, 2, 3, 1}};

/* Applies the standard operator that the attribute `activation` names. `given` has its parameters, or NaN
 * where the defaults hold. */
static fg_tensor activated(fg_call *call, fg_tensor x, const double given[2]) {
    fg_wire name = fg_call_text(call, "activation");
    const fg_operator *entry = fg_operator_named((fg_wire){0}, name);
    if (!name.size)
        return x;
    if (fg_wire_is(name, "Clip") && given[0] <= given[1])
        return fg_tensor_apply(call->tracer,
                               (fg_function){FG_FUNCTION_CLIP, (float)given[0], (float)given[1]}, 1, &x);
    if (!entry || entry->function != fg_onnx_elementwise || entry->required != 1)
        return FG_REFUSE(call, "attribute activation is '%.*s' (expected an elementwise operator)",
                         FG_WIRE_TEXT(name));
    float parameters[2];
    for (int i = 0; i < 2; i++)
        parameters[i] =
            entry->parameters[i].name && !isnan(given[i]) ? (float)given[i] : entry->parameters[i].otherwise;
    return fg_tensor_apply(
        call->tracer, (fg_function){(fg_function_kind)entry->variant, parameters[0], parameters[1]}, 1, &x);
}

/* Adds an input to the result so far, unless the node leaves that input out. */
static fg_tensor plus_input(fg_call *call, fg_tensor x, int index) {
    fg_traced result = {.tensor = x, .batch = call->batch};
    if (!call->inputs[index] || fg_tracer_failed(call->tracer))
        return x;
    return fg_call_binary(call, FG_FUNCTION_ADD, result, *call->inputs[index]).tensor;
}

fg_tensor fg_onnx_fused_convolution(fg_call *call) {
    const fg_tensor *listed = fg_call_tensor(call, -1, "activation_params");
    double given[2] = {NAN, NAN};
    for (int i = 0; listed && i < FG_MIN(fg_tensor_size(listed), 2); i++)
        given[i] = fg_tensor_at(call->tracer, listed, i);
    return activated(call, plus_input(call, fg_onnx_convolution(call), 3), given);
}

/* Selu calls its second parameter gamma. */
fg_tensor fg_onnx_fused_gemm(fg_call *call) {
    double given[2] = {
        fg_call_number(call, -1, "activation_alpha", NAN),
        fg_call_number(call, -1, "activation_beta", fg_call_number(call, -1, "activation_gamma", NAN))};
    return activated(call, fg_onnx_gemm(call), given);
}

/* Gives the call a value in place of one of its inputs. */
static void replace_input(fg_call *call, int index, fg_traced value) {
    fg_traced *kept = fg_storage_allocate(&call->import->storage, 1, sizeof value);
    if (!kept)
        return;
    *kept = value;
    call->inputs[index] = kept;
    call->batch = call->inputs[0]->batch;
}

static void transpose_input(fg_call *call, int index, fg_list order) {
    fg_list shape = fg_call_input(call, index).shape;
    if (shape.count != order.count)
        FG_REFUSE(call, "input %d has shape %s (expected %d axes)", index, fg_list_format(shape).text,
                  order.count);
    replace_input(call, index, fg_call_transposed(call, *call->inputs[index], order));
}

/* `transBatch` moves the first axis behind the other leading ones, and `trans` swaps the last two. */
fg_tensor fg_onnx_fused_matmul(fg_call *call) {
    for (int i = 0; i < 2; i++) {
        int rank = fg_call_input(call, i).shape.count;
        fg_list order = fg_list_range(rank);
        if (rank > 2 && fg_call_integer(call, i ? "transBatchB" : "transBatchA", 0))
            order = fg_list_insert(fg_list_remove(order, 0), rank - 2, 0);
        if (rank > 1 && fg_call_integer(call, i ? "transB" : "transA", 0))
            order = fg_list_insert(fg_list_remove(order, rank - 1), rank - 2, rank - 1);
        transpose_input(call, i, order);
    }
    return fg_tensor_with_number(call->tracer, FG_FUNCTION_MUL, fg_onnx_matmul(call),
                                 fg_call_number(call, -1, "alpha", 1));
}

static fg_tensor with_channels_last(fg_call *call, fg_tensor x) {
    fg_traced result =
        fg_call_transposed(call, (fg_traced){.tensor = x, .batch = call->batch}, to_channels_last);
    call->batch = result.batch;
    return result.tensor;
}

fg_tensor fg_onnx_channels_last_convolution(fg_call *call) {
    transpose_input(call, 0, to_channels_first);
    transpose_input(call, 1, to_channels_first);
    return fg_tracer_failed(call->tracer) ? (fg_tensor){0}
                                          : with_channels_last(call, fg_onnx_convolution(call));
}

/* Sets all outputs of a node that also gives the sum which it normalises, as its output `sum_index`. */
static fg_tensor with_sum(fg_call *call, fg_tensor result, fg_traced sum, int sum_index) {
    if (call->output_count > sum_index) {
        call->outputs[0] = (fg_traced){.tensor = result, .batch = call->batch};
        for (int i = 1; i < sum_index; i++)
            call->outputs[i].is_left_out = true;
        call->outputs[sum_index] = sum;
        call->outputs_set = sum_index + 1;
    }
    return result;
}

/* An input that has only channels, or a batch and channels, lined up with a map whose channels come first. */
static void spread_over_pixels(fg_call *call, int index) {
    fg_traced value = *call->inputs[index];
    for (int i = 0; i < 2; i++)
        value.tensor.shape = fg_list_insert(value.tensor.shape, value.tensor.shape.count, 1);
    replace_input(call, index, value);
}

/* GroupNorm, and SkipGroupNorm, which first adds inputs 3 and 4. `activation` asks for SiLU. */
fg_tensor fg_onnx_fused_group_norm(fg_call *call) {
    bool channels_last = fg_call_integer(call, "channels_last", 1);
    fg_list order = channels_last ? to_channels_first : fg_list_range(4);
    transpose_input(call, 0, order);
    for (int i = 3; i <= 4 && !fg_tracer_failed(call->tracer); i++) {
        if (call->inputs[i] && fg_call_input(call, i).shape.count <= 2)
            spread_over_pixels(call, i);
        else if (call->inputs[i])
            transpose_input(call, i, order);
    }
    fg_tensor x = plus_input(call, plus_input(call, fg_call_input(call, 0), 3), 4);
    fg_traced sum = {.tensor = x, .batch = call->batch};
    replace_input(call, 0, sum);
    if (fg_tracer_failed(call->tracer))
        return x;
    x = fg_onnx_group_norm(call);
    if (fg_call_integer(call, "activation", 0))
        x = fg_tensor_unary(call->tracer, FG_FUNCTION_SILU, x);
    if (channels_last) {
        x = with_channels_last(call, x);
        sum = fg_call_transposed(call, sum, to_channels_last);
    }
    return with_sum(call, x, sum, 1);
}

/* The inputs are x, the skip, the weights, for layer norm alone their shift, and a bias of x. */
fg_tensor fg_onnx_skip_layer_norm(fg_call *call) {
    bool has_shift = call->entry->variant == FG_REDUCE_MEAN;
    fg_tensor x = plus_input(call, plus_input(call, fg_call_input(call, 0), has_shift ? 4 : 3), 1);
    fg_traced sum = {.tensor = x, .batch = call->batch};
    replace_input(call, 0, sum);
    call->inputs[1] = call->inputs[2];
    call->inputs[2] = has_shift ? call->inputs[3] : NULL;
    return with_sum(call, fg_onnx_layer_norm(call), sum, 3);
}

/* An activation of the sum of the inputs, or that sum alone. */
fg_tensor fg_onnx_biased_activation(fg_call *call) {
    fg_tensor x = plus_input(call, plus_input(call, fg_call_input(call, 0), 1), 2);
    return fg_tensor_unary(call->tracer, (fg_function_kind)call->entry->variant, x);
}

fg_tensor fg_onnx_quick_gelu(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    float alpha = fg_call_parameter(call, 0);
    return fg_tensor_apply(call->tracer,
                           alpha == 1 ? (fg_function){FG_FUNCTION_SILU, 0, 0}
                                      : (fg_function){FG_FUNCTION_SWISH, alpha, 0},
                           1, &x);
}

/* GEGLU: the first half of the channels times GELU of the second. */
fg_tensor fg_onnx_split_gelu(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = plus_input(call, fg_call_input(call, 0), 1);
    int last = x.shape.count - 1;
    if (last < 0 || x.shape.at[last] % 2 || !fg_call_spares_batch(call, 1u << last))
        return FG_REFUSE(call, "shape %s (expected an even number of channels)",
                         fg_list_format(x.shape).text);
    int64_t half = x.shape.at[last] / 2;
    fg_tensor gate =
        fg_tensor_unary(tracer, FG_FUNCTION_GELU, fg_tensor_slice(tracer, x, last, half, half, 1));
    return fg_tensor_binary(tracer, FG_FUNCTION_MUL, fg_tensor_slice(tracer, x, last, 0, half, 1), gate);
}
