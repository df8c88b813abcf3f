/* Matrix products and convolutions, with the forms of them that need less work than their definitions. */
#include "import/trace/tensor.h"

enum {
    MAX_SIDE = 1 << 16,
    MAX_FILTERED_CHANNELS = 1 << 14, /* with more, a filter stays a convolution */
};

static const fg_list to_channels_last = {3, {1, 2, 0}}, to_channels_first = {3, {2, 0, 1}};

/* Each row of `x` times a constant matrix: a dense layer, or for several rows a convolution of one tap. */
static fg_tensor multiply_rows(fg_tracer *tracer, fg_tensor x, fg_tensor matrix, fg_list shape) {
    int rank = x.shape.count, inputs = (int)x.shape.at[rank - 1];
    fg_shape stored = fg_value_shape(&tracer->builder.graph, x.view.start.value);
    fg_shape in = {(int)fg_list_product(x.shape, 0, rank - 2), (int)x.shape.at[rank - 2], inputs};
    if (stored.channels == inputs && fg_shape_size(stored) == fg_shape_size(in) &&
        FG_MAX(stored.height, stored.width) <= MAX_SIDE)
        in = stored;
    fg_node node = fg_node_of(fg_shape_pixels(in) == 1 ? FG_OP_DENSE : FG_OP_CONV,
                              (fg_shape){in.height, in.width, (int)shape.at[shape.count - 1]});
    node.in = in;
    if (node.op == FG_OP_CONV)
        node.y = node.x = (fg_window){1, 1, 1, 0};
    node.operands[FG_OPERAND_A] = fg_tensor_map(tracer, x, in);
    node.operands[FG_OPERAND_B] = fg_tensor_weights(tracer, matrix);
    return fg_tensor_from_node(tracer, node, x.numbers, shape);
}

static bool takes_constant_matrix(const fg_tracer *tracer, const fg_tensor *x, const fg_tensor *matrix) {
    int rank = x->shape.count;
    return !fg_tensor_is_constant(tracer, x) && fg_tensor_is_constant(tracer, matrix) &&
           fg_list_product(matrix->shape, 0, matrix->shape.count - 2) == 1 &&
           FG_MAX(fg_list_product(x->shape, 0, rank - 2), x->shape.at[rank - 2]) <= MAX_SIDE;
}

/* An access of exactly three axes: matrix, row and column. */
static fg_view view_matrices(fg_tracer *tracer, fg_tensor tensor, fg_list leading) {
    int rank = tensor.shape.count;
    int64_t sizes[3] = {fg_list_product(leading, 0, leading.count), tensor.shape.at[rank - 2],
                        tensor.shape.at[rank - 1]};
    tensor = fg_tensor_broadcast(tracer, tensor,
                                 fg_list_insert(fg_list_insert(leading, leading.count, 1), leading.count, 1));
    fg_access parts[3] = {0};
    if (!fg_access_split(&tensor.view.access, 3, sizes, parts) || parts[0].rank > 1 || parts[1].rank > 1 ||
        parts[2].rank > 1) {
        tensor = fg_tensor_store(tracer, tensor, fg_tensor_guess_map(tracer, &tensor));
        fg_access_split(&tensor.view.access, 3, sizes, parts);
    }
    fg_view view = {tensor.view.start, {.rank = 3}};
    for (int i = 0; i < 3; i++) {
        view.access.sizes[i] = (int)sizes[i];
        view.access.strides[i] = parts[i].strides[0];
    }
    return view;
}

static bool is_softmax(const fg_tracer *tracer, const fg_tensor *tensor) {
    const fg_node *producer = fg_value_producer(&tracer->builder.graph, tensor->view.start.value);
    return producer && producer->op == FG_OP_SOFTMAX;
}

static fg_tensor multiply_matrices(fg_tracer *tracer, fg_tensor a, fg_tensor b) {
    if (fg_tracer_failed(tracer))
        return a;
    fg_list leading_a = a.shape, leading_b = b.shape;
    leading_a.count -= 2;
    leading_b.count -= 2;
    fg_list leading = fg_tracer_broadcast(tracer, leading_a, leading_b);
    int64_t rows = a.shape.at[a.shape.count - 2], columns = b.shape.at[b.shape.count - 1];
    fg_list shape = fg_list_insert(fg_list_insert(leading, leading.count, columns), leading.count, rows);
    if (!fg_tracer_check(tracer, shape))
        return a;
    if (fg_tensor_size(&a) == 0 || fg_tensor_size(&b) == 0)
        return fg_tensor_broadcast(tracer, fg_tensor_number(tracer, a.numbers, 0), shape);
    if (takes_constant_matrix(tracer, &a, &b))
        return multiply_rows(tracer, a, b, shape);
    fg_node node = fg_node_of(
        FG_OP_MATMUL, (fg_shape){(int)fg_list_product(leading, 0, leading.count), (int)rows, (int)columns});
    node.product.depth = (int)a.shape.at[a.shape.count - 1];
    for (int i = 0; i < 2; i++) {
        fg_view view = view_matrices(tracer, i ? b : a, leading);
        node.operands[i] = view.start;
        node.accesses[i] = view.access;
    }
    return fg_tensor_from_node(tracer, node, a.numbers, shape);
}

fg_tensor fg_tensor_matmul(fg_tracer *tracer, fg_tensor a, fg_tensor b) {
    if (fg_tracer_failed(tracer))
        return a;
    if (a.shape.count < 2 || b.shape.count < 2 ||
        a.shape.at[a.shape.count - 1] != b.shape.at[b.shape.count - 2])
        return fg_tracer_refuse(tracer, "matrices of shapes %s and %s do not multiply",
                                fg_list_format(a.shape).text, fg_list_format(b.shape).text);
    /* A dense layer has its weights on the right, and attention its softmax on the left. A product in the
     * other order is computed as the transpose of B^T A^T. */
    if ((fg_tensor_is_constant(tracer, &a) && !fg_tensor_is_constant(tracer, &b)) ||
        (is_softmax(tracer, &b) && !is_softmax(tracer, &a)))
        return fg_tensor_swap_last_axes(tracer, multiply_matrices(tracer, fg_tensor_swap_last_axes(tracer, b),
                                                                  fg_tensor_swap_last_axes(tracer, a)));
    return multiply_matrices(tracer, a, b);
}

/* A factor of modulated weights as a vector along the one axis on which it varies. The axis is -1 if there is
 * none, and FG_MAX_AXES if there are several. */
static int factor_axis(const fg_tensor *weights, int factor, fg_tensor *vector) {
    fg_access parts[FG_MAX_AXES];
    int found = -1;
    *vector = (fg_tensor){.shape = {1, {1}}, .view.start = weights->factors[factor].start};
    if (!fg_access_split(&weights->factors[factor].access, weights->shape.count, weights->shape.at, parts))
        return FG_MAX_AXES;
    for (int axis = 0; axis < weights->shape.count; axis++)
        if (!fg_access_is_uniform(&parts[axis])) {
            found = found < 0 ? axis : FG_MAX_AXES;
            vector->shape.at[0] = weights->shape.at[axis];
            vector->view.access = parts[axis];
        }
    return found;
}

static fg_tensor constant_factor(const fg_tensor *weights) {
    return (fg_tensor){.shape = weights->shape, .view = weights->factors[0]};
}

/* The sum of (W s)^2 over the inputs and the taps is s^2 times the sum of W^2 over the taps. */
bool fg_tensor_sum_modulated(fg_tracer *tracer, const fg_tensor *tensor, unsigned axes, fg_tensor *sum) {
    fg_tensor vectors[FG_MAX_FACTORS];
    int along = -1;
    for (int i = 1; i < tensor->factor_count; i++) {
        int axis = factor_axis(tensor, i, &vectors[i]);
        along = axis < 0 ? along : along < 0 || axis == along ? axis : FG_MAX_AXES;
    }
    if (!tensor->squared || along < 0 || along == FG_MAX_AXES || !(axes >> along & 1))
        return false;
    fg_tensor scales = vectors[1];
    for (int i = 2; i < tensor->factor_count; i++)
        scales = fg_tensor_binary(tracer, FG_FUNCTION_MUL, scales, vectors[i]);
    int64_t inputs = tensor->shape.at[along];
    scales = fg_tensor_reshape(tracer, fg_tensor_unary(tracer, FG_FUNCTION_SQUARE, scales),
                               (fg_list){2, {1, inputs}});
    fg_tensor squares = fg_tensor_unary(tracer, FG_FUNCTION_SQUARE, constant_factor(tensor));
    fg_tensor matrix = fg_tensor_reduce(tracer, FG_FUNCTION_ADD, squares, axes & ~(1u << along));
    if (matrix.view.start.value != squares.view.start.value && squares.view.start.value)
        fg_builder_release(&tracer->builder, squares.view.start.value);
    fg_list shape = matrix.shape;
    shape.at[along] = 1;
    matrix = fg_tensor_transpose(
        tracer, matrix, fg_list_insert(fg_list_remove(fg_list_range(tensor->shape.count), along), 0, along));
    matrix = fg_tensor_reshape(tracer, matrix, (fg_list){2, {inputs, fg_tensor_size(&matrix) / inputs}});
    *sum = fg_tensor_reshape(tracer, fg_tensor_matmul(tracer, scales, matrix), shape);
    return true;
}

/* Whether every channel has the same constant taps, each the product of its row's factor and its column's.
 * The factors are taken through the largest tap, whose position goes to `peak`. */
static bool is_separable_filter(fg_tracer *tracer, const fg_tensor *weights, const fg_conv *conv, int *peak) {
    int width = conv->x.kernel, taps = conv->y.kernel * width;
    if (!fg_tensor_is_constant(tracer, weights) || conv->groups != conv->in.channels ||
        conv->groups != conv->out.channels || FG_MAX(conv->y.kernel, width) > FG_MAX_UPSAMPLING_TAPS ||
        conv->groups > MAX_FILTERED_CHANNELS || !fg_tracer_spend(tracer, 3.0 * conv->groups * taps))
        return false;
    *peak = 0;
    for (int i = 0; i < taps; i++)
        *peak =
            fabs(fg_tensor_at(tracer, weights, i)) > fabs(fg_tensor_at(tracer, weights, *peak)) ? i : *peak;
    double largest = fg_tensor_at(tracer, weights, *peak);
    for (int i = 0; i < conv->groups * taps; i++) {
        double product = fg_tensor_at(tracer, weights, i % taps / width * width + *peak % width) *
                         fg_tensor_at(tracer, weights, *peak / width * width + i % width);
        if (!(fabs(fg_tensor_at(tracer, weights, i) * largest - product) <= 2e-7 * fabs(product)))
            return false;
    }
    return largest != 0;
}

static fg_tensor filter_axes(fg_tracer *tracer, fg_tensor x, const fg_tensor *weights, const fg_conv *conv,
                             int peak) {
    int width = conv->x.kernel;
    for (int axis = 0; axis < 2; axis++) {
        fg_window window = axis ? conv->x : conv->y;
        fg_resize_table table =
            fg_resize_table_create(&tracer->builder, axis ? conv->in.width : conv->in.height,
                                   axis ? conv->out.width : conv->out.height, window.kernel);
        for (int i = 0; table.data && i < table.out * window.kernel; i++) {
            int tap = i % window.kernel,
                source = fg_window_source(conv->transposed, window, table.in, i / window.kernel, tap);
            double weight = axis ? fg_tensor_at(tracer, weights, peak / width * width + tap) /
                                       fg_tensor_at(tracer, weights, peak)
                                 : fg_tensor_at(tracer, weights, tap * width + peak % width);
            if (source >= 0)
                fg_resize_table_add(&table, i / window.kernel, source, weight);
        }
        x = fg_tensor_resize(tracer, FG_OP_RESIZE, x, axis, table);
    }
    return x;
}

/* `x` and the result have their channels last. */
static fg_tensor convolve_map(fg_tracer *tracer, fg_tensor x, fg_tensor weights, const fg_tensor *bias,
                              const fg_conv *conv) {
    fg_node node = fg_node_of(conv->transposed ? FG_OP_TCONV : FG_OP_CONV, conv->out);
    int peak = 0;
    if (is_separable_filter(tracer, &weights, conv, &peak)) {
        x = filter_axes(tracer, fg_tensor_store(tracer, x, conv->in), &weights, conv, peak);
        return bias ? fg_tensor_binary(tracer, FG_FUNCTION_ADD, x, *bias) : x;
    }
    node.in = conv->in;
    node.y = conv->y;
    node.x = conv->x;
    node.groups = conv->groups;
    node.operands[FG_OPERAND_A] = fg_tensor_map(tracer, x, conv->in);
    node.operands[FG_OPERAND_B] =
        fg_tensor_weights(tracer, fg_tensor_transpose(tracer, weights, (fg_list){5, {3, 4, 2, 0, 1}}));
    if (bias && fg_tensor_is_constant(tracer, bias))
        node.operands[FG_OPERAND_BIAS] = fg_tensor_weights(tracer, *bias);
    x = fg_tensor_from_node(tracer, node, FG_NUMBERS_REAL,
                            (fg_list){3, {conv->out.height, conv->out.width, conv->out.channels}});
    return bias && !fg_tensor_is_constant(tracer, bias) ? fg_tensor_binary(tracer, FG_FUNCTION_ADD, x, *bias)
                                                        : x;
}

enum {
    OUTPUT_AXIS = 1,
    INPUT_AXIS = 2,
};

/* A convolution with the weights W s d is d times the convolution of s x with W. */
fg_tensor fg_tensor_convolve(fg_tracer *tracer, fg_tensor x, fg_tensor weights, const fg_tensor *bias,
                             fg_conv conv) {
    if (!fg_tracer_failed(tracer))
        tracer->builder.status = fg_conv_check(&conv, tracer->builder.error);
    if (fg_tracer_failed(tracer))
        return x;
    fg_tensor vectors[FG_MAX_FACTORS];
    int axes[FG_MAX_FACTORS];
    bool modulated = weights.factor_count > 0 && !weights.squared && conv.groups == 1;
    for (int i = 1; modulated && i < weights.factor_count; i++)
        modulated = (axes[i] = factor_axis(&weights, i, &vectors[i])) <= INPUT_AXIS;
    x = fg_tensor_transpose(tracer, x, to_channels_last);
    if (!modulated)
        return fg_tensor_transpose(tracer, convolve_map(tracer, x, weights, bias, &conv), to_channels_first);

    x = fg_tensor_store(tracer, x, conv.in);
    for (int i = 1; i < weights.factor_count; i++)
        if (axes[i] == INPUT_AXIS)
            x = fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, vectors[i]);
    x = convolve_map(tracer, x, constant_factor(&weights), NULL, &conv);
    for (int i = 1; i < weights.factor_count; i++)
        if (axes[i] <= OUTPUT_AXIS)
            x = fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, vectors[i]);
    return fg_tensor_transpose(tracer, bias ? fg_tensor_binary(tracer, FG_FUNCTION_ADD, x, *bias) : x,
                               to_channels_first);
}
