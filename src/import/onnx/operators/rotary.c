/* RotaryEmbedding, composed as x cos + turn(x) sin, which is the form that the passes know. */
#include "import/onnx/operators/operators.h"

/* Input 1 or 2 as [batch, tokens, pairs], for the tokens' positions if input 3 gives them. */
static fg_tensor table_for_tokens(fg_call *call, int index, fg_list expected) {
    const fg_traced *positions = call->inputs[3];
    fg_tensor table =
        fg_call_one_image(call, call->inputs[index], positions ? (fg_batch_axis){0} : call->batch);
    if (positions && table.shape.count == 2)
        table = fg_tensor_take(call->tracer, table, 0, fg_call_one_image(call, positions, call->batch));
    if (!fg_list_equal(table.shape, expected))
        return FG_REFUSE(call, "input %d gives angles of shape %s (expected %s)", index,
                         fg_list_format(table.shape).text, fg_list_format(expected).text);
    return table;
}

/* `x` is [batch, tokens, heads, size], and all of a head is rotated. A pair is two neighbours if
 * `interleaved`, and else one channel of each half. */
static fg_tensor rotated(fg_call *call, fg_tensor x, bool interleaved) {
    fg_tracer *tracer = call->tracer;
    const fg_list shape = x.shape, angles = {3, {shape.at[0], shape.at[1], shape.at[3] / 2}};
    int pair_axis = interleaved ? 4 : 3;
    fg_list pairs = shape, one_head = fg_list_insert(angles, 2, 1);
    pairs.at[3] /= 2;
    x = fg_tensor_reshape(tracer, x, fg_list_insert(pairs, pair_axis, 2));
    fg_tensor tables[2];
    for (int i = 0; i < 2; i++) {
        fg_tensor table = fg_tensor_reshape(tracer, table_for_tokens(call, 1 + i, angles),
                                            fg_list_insert(one_head, pair_axis, 1));
        if (fg_tracer_failed(tracer))
            return x;
        tables[i] = fg_tensor_concat(tracer, table, table, pair_axis);
    }
    fg_tensor second =
        fg_tensor_unary(tracer, FG_FUNCTION_NEG, fg_tensor_slice(tracer, x, pair_axis, 1, 1, 1));
    fg_tensor turned =
        fg_tensor_concat(tracer, second, fg_tensor_slice(tracer, x, pair_axis, 0, 1, 1), pair_axis);
    x = fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, tables[0]);
    x = fg_tensor_binary(tracer, FG_FUNCTION_ADD, x,
                         fg_tensor_binary(tracer, FG_FUNCTION_MUL, turned, tables[1]));
    return fg_tensor_reshape(tracer, x, shape);
}

/* The input is [batch, heads, tokens, size], or [batch, tokens, heads x size]. */
fg_tensor fg_onnx_rotary_embedding(fg_call *call) {
    static const fg_list swap_heads_and_tokens = {4, {0, 2, 1, 3}};
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0);
    const fg_list shape = x.shape;
    int64_t heads = fg_call_integer(call, "num_heads", 0);
    if (shape.count == 4)
        x = fg_tensor_transpose(tracer, x, swap_heads_and_tokens);
    else if (shape.count == 3 && heads > 0)
        x = fg_tensor_reshape(tracer, x,
                              (fg_list){4, {shape.at[0], shape.at[1], heads, shape.at[2] / heads}});
    int64_t size = x.shape.at[3], given = fg_call_integer(call, "rotary_embedding_dim", 0);
    int64_t turned = given ? given : size;
    if (x.shape.count != 4 || turned < 2 || turned > size || turned % 2 || !fg_call_spares_batch(call, ~1u))
        return FG_REFUSE(
            call, "shape %s with %lld heads and %lld rotated channels (expected whole pairs in each head)",
            fg_list_format(shape).text, (long long)heads, (long long)turned);
    fg_tensor rest = fg_tensor_slice(tracer, x, 3, turned, size - turned, 1);
    x = rotated(call, fg_tensor_slice(tracer, x, 3, 0, turned, 1), fg_call_integer(call, "interleaved", 0));
    x = fg_tensor_concat(tracer, x, rest, 3);
    return shape.count == 4 && !fg_tracer_failed(tracer)
               ? fg_tensor_transpose(tracer, x, swap_heads_and_tokens)
               : fg_tensor_reshape(tracer, x, shape);
}
