/* Builds a graph from operations on tensors of any rank, as NumPy has them, for one image.
 *
 * A tensor is a view of a value of the graph. Reshaping, transposing, slicing and repeating only change the
 * view, and arithmetic keeps the order in which its operand is stored. So a file whose channels come first
 * yields a graph whose channels come last, without a copy. An operation on constants alone is computed at
 * once.
 *
 * After a failure, which the builder keeps, every function returns a tensor that is safe to pass on. */
#ifndef FG_IMPORT_TRACE_TENSOR_H
#define FG_IMPORT_TRACE_TENSOR_H

#include "graph/resize_table.h"
#include "graph/view.h"
#include "import/trace/list.h"
#include "import/trace/numbers.h"

enum {
    FG_MAX_FACTORS = 3,
};

typedef struct {
    fg_numbers numbers;
    fg_list shape;
    fg_view view; /* visits the elements in row-major order */

    /* Modulated weights: the tensor is the product of these views, or the square of that. The first is
     * constant, and the others are small. A convolution then scales its input and its output, and so needs no
     * weights for each image. */
    int factor_count;
    bool squared;
    fg_view factors[FG_MAX_FACTORS];
} fg_tensor;

typedef struct {
    fg_builder builder;
    double folding_budget; /* operations on constants that may still be done */
    struct fg_packed_constant *packed;
} fg_tracer;

void fg_tracer_free(fg_tracer *tracer); /* not its builder */

/* Refuses the model, and returns a tensor of one zero. */
fg_tensor fg_tracer_refuse(fg_tracer *tracer, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline bool fg_tracer_failed(const fg_tracer *tracer) {
    return tracer->builder.status != FG_OK;
}

/* Whether the shape is valid and nothing has failed. */
bool fg_tracer_check(fg_tracer *tracer, fg_list shape);

/* Takes operations from the folding budget, and returns whether nothing has failed. Call it before a loop
 * over a constant's elements, since a few bytes can describe a billion repeats. */
bool fg_tracer_spend(fg_tracer *tracer, double operations);

static inline int64_t fg_tensor_size(const fg_tensor *tensor) {
    return fg_list_product(tensor->shape, 0, tensor->shape.count);
}

static inline bool fg_tensor_is_constant(const fg_tracer *tracer, const fg_tensor *tensor) {
    return tensor->view.start.value == 0 ||
           fg_value_is_constant(&tracer->builder.graph, tensor->view.start.value);
}

/* ---- tensor.c: constants, and the nodes behind tensors ---- */

/* The whole of a value, in row-major order. */
fg_tensor fg_tensor_of(int value, fg_numbers numbers, fg_list shape);

/* A constant whose doubles the caller fills in. NULL after a failure. */
double *fg_tensor_create(fg_tracer *tracer, fg_numbers numbers, fg_list shape, fg_tensor *tensor);
fg_tensor fg_tensor_number(fg_tracer *tracer, fg_numbers numbers, double number);
fg_tensor fg_tensor_range(fg_tracer *tracer, int64_t count);

/* Each element's position along one axis of this shape. The other axes have a size of 1. */
fg_tensor fg_tensor_positions(fg_tracer *tracer, fg_list shape, int axis);

/* Of a constant. */
double fg_tensor_at(const fg_tracer *tracer, const fg_tensor *tensor, int64_t index);
int64_t fg_tensor_integer(const fg_tracer *tracer, const fg_tensor *tensor,
                          int64_t index); /* clamped to 2^53 */

/* Adds the node, or computes it if it reads only constants, and gives its output this shape. */
fg_tensor fg_tensor_from_node(fg_tracer *tracer, fg_node node, fg_numbers numbers, fg_list shape);

/* The tensor as the whole of a value in row-major order, which is a copy unless it is so already. Where the
 * value's shape as a map is still open, it becomes `map`. */
fg_tensor fg_tensor_store(fg_tracer *tracer, fg_tensor tensor, fg_shape map);

/* Stores the tensor as a computed value, which the nodes with an epilogue need. A constant is copied. */
fg_operand fg_tensor_map(fg_tracer *tracer, fg_tensor tensor, fg_shape map);

/* Stores the tensor as weights. A constant is copied in its own precision, or from float64 to float32, and
 * equal views share one copy. */
fg_operand fg_tensor_weights(fg_tracer *tracer, fg_tensor tensor);

/* The likeliest shape as a map of a tensor that is stored in row-major order. */
fg_shape fg_tensor_guess_map(const fg_tracer *tracer, const fg_tensor *tensor);

/* ---- views.c ---- */

fg_tensor fg_tensor_reshape(fg_tracer *tracer, fg_tensor tensor, fg_list shape);
fg_tensor fg_tensor_transpose(fg_tracer *tracer, fg_tensor tensor,
                              fg_list order); /* axis i is the old order[i] */
fg_tensor fg_tensor_slice(fg_tracer *tracer, fg_tensor tensor, int axis, int64_t first, int64_t count,
                          int64_t step);
fg_tensor fg_tensor_broadcast(fg_tracer *tracer, fg_tensor tensor, fg_list shape);
fg_tensor fg_tensor_swap_last_axes(fg_tracer *tracer, fg_tensor tensor);

/* The shape that NumPy's broadcasting gives. */
fg_list fg_tracer_broadcast(fg_tracer *tracer, fg_list a, fg_list b);

/* The axes from the slowest to the fastest in memory. */
fg_list fg_tensor_storage_order(const fg_tensor *tensor);

/* A tensor of N, C and further axes with C stored last, if it is a dense layer's output or an input. The
 * permutation then comes right after that layer, which can take it in. */
fg_tensor fg_tensor_prefer_channels_last(fg_tracer *tracer, fg_tensor tensor);

/* ---- arithmetic.c ---- */

/* `count` operands, which broadcast. */
fg_tensor fg_tensor_apply(fg_tracer *tracer, fg_function function, int count, const fg_tensor *given);
fg_tensor fg_tensor_unary(fg_tracer *tracer, fg_function_kind kind, fg_tensor x);
fg_tensor fg_tensor_binary(fg_tracer *tracer, fg_function_kind kind, fg_tensor x, fg_tensor y);
fg_tensor fg_tensor_with_number(fg_tracer *tracer, fg_function_kind kind, fg_tensor x, double y);
fg_tensor fg_tensor_where(fg_tracer *tracer, fg_tensor condition, fg_tensor chosen, double otherwise);

/* Rounds what the reader itself computes in float64. A device computes in float32 anyway. */
fg_tensor fg_tensor_round_to_float(fg_tracer *tracer, fg_tensor x);

/* `axes` has a bit for each axis, which keeps a size of 1. `kind` is ADD, MUL, MAX or MIN. */
fg_tensor fg_tensor_reduce(fg_tracer *tracer, fg_function_kind kind, fg_tensor tensor, unsigned axes);
fg_tensor fg_tensor_mean(fg_tracer *tracer, fg_tensor tensor, unsigned axes);

/* ---- numbers.c ---- */

/* A cast. Real numbers become whole ones by truncation, and whole ones wrap around. */
fg_tensor fg_tensor_convert(fg_tracer *tracer, fg_tensor x, fg_numbers to);

/* Brings whole numbers that have left the range of their type back into it, as an overflow does. */
fg_tensor fg_tensor_wrap(fg_tracer *tracer, fg_tensor x);

/* ---- transformer.c ---- */

/* Without weights. `axes` has a bit for each axis that is normalised. */
fg_tensor fg_tensor_layer_norm(fg_tracer *tracer, fg_tensor x, unsigned axes, bool is_rms, double epsilon);

/* Each tensor, and the result, has any leading axes, then tokens, then the size of a head. */
fg_tensor fg_tensor_attention(fg_tracer *tracer, fg_tensor query, fg_tensor key, fg_tensor value,
                              double scale);

/* ---- along_axis.c ---- */

fg_tensor fg_tensor_concat(fg_tracer *tracer, fg_tensor a, fg_tensor b, int axis);
fg_tensor fg_tensor_softmax(fg_tracer *tracer, fg_tensor tensor, int axis);

/* `op` is RESIZE or MAX_POOL. Frees the table. */
fg_tensor fg_tensor_resize(fg_tracer *tracer, fg_op op, fg_tensor tensor, int axis, fg_resize_table table);

/* NumPy's take. */
fg_tensor fg_tensor_take(fg_tracer *tracer, fg_tensor tensor, int axis, fg_tensor indices);

/* A tensor of C and further axes, with each of `groups` runs of channels at mean 0 and variance 1. */
fg_tensor fg_tensor_normalize(fg_tracer *tracer, fg_tensor tensor, int64_t groups, float epsilon);

/* ---- products.c ---- */

/* `a` and `b` have two axes or more, and the leading ones broadcast. */
fg_tensor fg_tensor_matmul(fg_tracer *tracer, fg_tensor a, fg_tensor b);

/* `x` is [C, H, W] and `weights` [groups, outputs, inputs, ky, kx], as `conv` describes them; `bias` may be
 * NULL. */
fg_tensor fg_tensor_convolve(fg_tracer *tracer, fg_tensor x, fg_tensor weights, const fg_tensor *bias,
                             fg_conv conv);

/* The sum over these axes of squared modulated weights, as a dense layer. False if it has no such form. */
bool fg_tensor_sum_modulated(fg_tracer *tracer, const fg_tensor *tensor, unsigned axes, fg_tensor *sum);

#endif
