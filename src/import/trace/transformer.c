/* Layer norm and attention, composed of small operations. The passes make one node of each. */
#include "import/trace/tensor.h"

fg_tensor fg_tensor_layer_norm(fg_tracer *tracer, fg_tensor x, unsigned axes, bool is_rms, double epsilon) {
    if (!is_rms)
        x = fg_tensor_binary(tracer, FG_FUNCTION_SUB, x, fg_tensor_mean(tracer, x, axes));
    fg_tensor variance = fg_tensor_mean(tracer, fg_tensor_unary(tracer, FG_FUNCTION_SQUARE, x), axes);
    variance = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, variance, epsilon);
    return fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, fg_tensor_unary(tracer, FG_FUNCTION_RSQRT, variance));
}

fg_tensor fg_tensor_attention(fg_tracer *tracer, fg_tensor query, fg_tensor key, fg_tensor value,
                              double scale) {
    fg_tensor scores = fg_tensor_matmul(tracer, query, fg_tensor_swap_last_axes(tracer, key));
    scores = fg_tensor_with_number(tracer, FG_FUNCTION_MUL, scores, scale);
    return fg_tensor_matmul(tracer, fg_tensor_softmax(tracer, scores, scores.shape.count - 1), value);
}
