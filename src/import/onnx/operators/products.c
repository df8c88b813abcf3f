/* Gemm, MatMul, Einsum and Attention. */
#include "import/onnx/operators/operators.h"

static bool has_batch_on(const fg_traced *value, int from_end) {
    return value->batch.inner && value->batch.axis == value->tensor.shape.count - from_end;
}

/* `a` and `b` have two axes or more. A batch may lie on the leading axes, the rows of `a` or the columns of
 * `b`. */
static fg_traced multiply(fg_call *call, fg_traced a, fg_traced b) {
    int rank = FG_MAX(a.tensor.shape.count, b.tensor.shape.count);
    const fg_traced *values[2] = {&a, &b};
    bool on_rows = has_batch_on(&a, 2), on_columns = has_batch_on(&b, 1);
    if (has_batch_on(&a, 1) != has_batch_on(&b, 2) && a.tensor.shape.count > 0 && b.tensor.shape.count > 1 &&
        a.tensor.shape.at[a.tensor.shape.count - 1] == b.tensor.shape.at[b.tensor.shape.count - 2])
        fg_call_refuse_batch_size(call);
    if (has_batch_on(&a, 1) || has_batch_on(&b, 2) ||
        ((on_rows || on_columns) && a.batch.inner && b.batch.inner))
        fg_call_refuse_mixing(call);
    if (on_rows || on_columns)
        call->batch =
            on_rows ? (fg_batch_axis){rank - 2, a.batch.inner} : (fg_batch_axis){rank - 1, b.batch.inner};
    else
        fg_call_align(call, 2, values);
    return (fg_traced){.tensor = fg_tensor_matmul(call->tracer, values[0]->tensor, values[1]->tensor),
                       .batch = call->batch};
}

static fg_traced scaled(fg_call *call, fg_traced value, double factor) {
    value.tensor = fg_tensor_with_number(call->tracer, FG_FUNCTION_MUL, value.tensor, factor);
    return value;
}

fg_tensor fg_onnx_gemm(fg_call *call) {
    fg_traced matrices[2] = {*call->inputs[0], *call->inputs[1]};
    for (int i = 0; i < 2; i++) {
        if (matrices[i].tensor.shape.count != 2)
            return FG_REFUSE(call, "input %d has shape %s (expected a matrix)", i,
                             fg_list_format(matrices[i].tensor.shape).text);
        if (fg_call_integer(call, i ? "transB" : "transA", 0))
            matrices[i] = fg_call_transposed(call, matrices[i], (fg_list){2, {1, 0}});
    }
    fg_traced product =
        scaled(call, multiply(call, matrices[0], matrices[1]), fg_call_number(call, -1, "alpha", 1));
    if (!fg_call_tensor(call, 2, ""))
        return product.tensor;
    return fg_call_binary(call, FG_FUNCTION_ADD, product,
                          scaled(call, *call->inputs[2], fg_call_number(call, -1, "beta", 1)))
        .tensor;
}

/* A vector is a matrix of one row on the left and of one column on the right, which the result then loses. */
fg_tensor fg_onnx_matmul(fg_call *call) {
    fg_traced a = *call->inputs[0], b = *call->inputs[1];
    bool is_row = a.tensor.shape.count == 1, is_column = b.tensor.shape.count == 1;
    if (is_row) {
        a.tensor.shape = fg_list_insert(a.tensor.shape, 0, 1);
        a.batch.axis++;
    }
    if (is_column)
        b.tensor.shape = fg_list_insert(b.tensor.shape, 1, 1);
    fg_traced product = multiply(call, a, b);
    if (fg_tracer_failed(call->tracer))
        return product.tensor;
    fg_list shape = fg_call_full_shape(call, &product);
    shape = is_row ? fg_list_remove(shape, shape.count - 2) : shape;
    shape.count -= is_column;
    return fg_call_reshape(call, &product, shape);
}

/* The labels of one term of an equation, up to a comma or an arrow. The axes of an ellipsis get the labels
 * -1, -2 and so on from the last. */
static fg_list read_term(fg_wire *text, int rank) {
    fg_list labels = {0};
    int ellipsis = -1;
    for (; text->size && *text->data != ',' && *text->data != '-'; text->data++, text->size--)
        if (*text->data == '.')
            ellipsis = labels.count;
        else if (*text->data != ' ')
            labels = fg_list_insert(labels, labels.count, *text->data);
    for (int label = -1; ellipsis >= 0 && labels.count < FG_MIN(rank, FG_MAX_AXES + 1); label--)
        labels = fg_list_insert(labels, ellipsis, label);
    if (text->size)
        *text = (fg_wire){text->data + 1, text->size - 1};
    return labels;
}

static int position_of(fg_list list, int64_t value) {
    int position = 0;
    while (position < list.count && list.at[position] != value)
        position++;
    return position;
}

/* The output's labels, and after them those that are summed. */
static fg_list order_labels(fg_wire rest, const fg_list *terms, int count, int *kept) {
    int uses[256 + FG_MAX_AXES + 1] = {0}, *use = uses + FG_MAX_AXES + 1, widest = 0, letters = 0;
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < terms[i].count; axis++) {
            use[terms[i].at[axis]]++;
            widest = FG_MAX(widest, (int)-terms[i].at[axis]);
        }
    fg_list labels = {0};
    if (rest.size && *rest.data == '>') {
        fg_wire output = {rest.data + 1, rest.size - 1};
        for (size_t i = 0; i < output.size; i++)
            letters += output.data[i] != '.' && output.data[i] != ' ';
        labels = read_term(&output, letters + widest);
    } else {
        for (int label = -widest; label < 256; label++)
            labels = label < 0 || use[label] == 1 ? fg_list_insert(labels, labels.count, label) : labels;
    }
    *kept = labels.count;
    for (int label = -widest; label < 256; label++)
        labels = use[label] && !fg_list_contains(labels, label) ? fg_list_insert(labels, labels.count, label)
                                                                : labels;
    return labels;
}

/* Gives an input an axis for every label, in their order. */
static fg_traced with_all_labels(fg_call *call, fg_traced value, fg_list term, fg_list labels) {
    fg_list order = {0}, shape = {0};
    for (int i = 0; i < labels.count; i++) {
        int axis = position_of(term, labels.at[i]);
        order = axis < term.count ? fg_list_insert(order, order.count, axis) : order;
        shape.at[shape.count++] = axis < term.count ? value.tensor.shape.at[axis] : 1;
    }
    if (term.count != value.tensor.shape.count || order.count != term.count)
        return (fg_traced){
            .tensor = FG_REFUSE(call, "the equation does not give each axis of shape %s a label of its own",
                                fg_list_format(value.tensor.shape).text)};
    value.batch.axis = position_of(labels, term.at[value.batch.axis]);
    value.tensor =
        fg_tensor_reshape(call->tracer, fg_tensor_transpose(call->tracer, value.tensor, order), shape);
    return value;
}

/* The sum over these axes of a times b, as a product of matrices. Each has all axes, some of size 1. */
static fg_tensor contract(fg_tracer *tracer, fg_tensor a, fg_tensor b, unsigned summed) {
    enum {
        BOTH,
        ROWS,
        DEPTH,
        COLUMNS
    };
    fg_list order = {0}, shape = {0};
    int64_t sizes[4] = {1, 1, 1, 1};
    for (int axis = 0; axis < a.shape.count; axis++)
        if (summed >> axis & 1 && (a.shape.at[axis] == 1 || b.shape.at[axis] == 1)) {
            a = fg_tensor_reduce(tracer, FG_FUNCTION_ADD, a, 1u << axis);
            b = fg_tensor_reduce(tracer, FG_FUNCTION_ADD, b, 1u << axis);
        }
    fg_list whole = a.shape;
    for (int role = BOTH; role <= COLUMNS; role++)
        for (int axis = 0; axis < whole.count; axis++)
            if (role == (summed >> axis & 1      ? DEPTH
                         : b.shape.at[axis] == 1 ? ROWS
                         : a.shape.at[axis] == 1 ? COLUMNS
                                                 : BOTH)) {
                int64_t size = role == COLUMNS ? b.shape.at[axis] : a.shape.at[axis];
                if ((role == BOTH || role == DEPTH) && size != b.shape.at[axis])
                    return fg_tracer_refuse(tracer, "one label has the sizes %lld and %lld", (long long)size,
                                            (long long)b.shape.at[axis]);
                order.at[order.count++] = axis;
                shape.at[shape.count++] = role == DEPTH ? 1 : size;
                sizes[role] *= size;
            }
    a = fg_tensor_reshape(tracer, fg_tensor_transpose(tracer, a, order),
                          (fg_list){3, {sizes[BOTH], sizes[ROWS], sizes[DEPTH]}});
    b = fg_tensor_reshape(tracer, fg_tensor_transpose(tracer, b, order),
                          (fg_list){3, {sizes[BOTH], sizes[DEPTH], sizes[COLUMNS]}});
    return fg_tensor_transpose(tracer, fg_tensor_reshape(tracer, fg_tensor_matmul(tracer, a, b), shape),
                               fg_list_inverse(order));
}

fg_tensor fg_onnx_einsum(fg_call *call) {
    fg_wire equation = fg_call_text(call, "equation");
    fg_list terms[FG_MAX_AXES];
    fg_traced inputs[FG_MAX_AXES];
    const fg_traced *values[FG_MAX_AXES];
    int count = call->input_count, kept = 0;
    if (count > FG_MAX_AXES)
        return FG_REFUSE(call, "%d inputs (expected at most %d)", count, FG_MAX_AXES);
    for (int i = 0; i < count; i++)
        terms[i] = read_term(&equation, fg_call_input(call, i).shape.count);
    fg_list labels = order_labels(equation, terms, count, &kept);
    if (labels.count > FG_MAX_AXES)
        return FG_REFUSE(call, "the equation has more than the limit of %d labels", FG_MAX_AXES);
    for (int i = 0; i < count; i++) {
        inputs[i] = with_all_labels(call, *call->inputs[i], terms[i], labels);
        values[i] = &inputs[i];
    }
    if (!fg_tracer_failed(call->tracer))
        fg_call_align(call, count, values);
    if (count < 1 || !fg_call_spares_batch(call, ~0u << kept))
        return (fg_tensor){0};
    fg_tensor result = values[0]->tensor;
    for (int i = 1; i < count; i++) {
        unsigned summed = ~0u << kept;
        for (int later = i + 1; later < count; later++)
            for (int axis = 0; axis < labels.count; axis++)
                summed &= ~((unsigned)(values[later]->tensor.shape.at[axis] != 1) << axis);
        result = contract(call->tracer, result, values[i]->tensor, summed);
    }
    result = fg_tensor_reduce(call->tracer, FG_FUNCTION_ADD, result, ~0u << kept);
    fg_list shape = result.shape;
    shape.count = kept;
    return fg_tensor_reshape(call->tracer, result, shape);
}

/* Query, key or value as [batch, heads, tokens, size]. Fewer heads than `heads` each serve several. */
static fg_traced with_heads(fg_call *call, int index, int64_t heads) {
    fg_tracer *tracer = call->tracer;
    fg_traced value = *call->inputs[index];
    fg_list shape = value.tensor.shape;
    int64_t own =
        shape.count == 4 ? shape.at[1] : fg_call_integer(call, index ? "kv_num_heads" : "q_num_heads", 0);
    heads = heads ? heads : own;
    if (shape.count < 3 || shape.count > 4 || own < 1 || heads % own ||
        (shape.count == 3 && shape.at[2] % own))
        return (fg_traced){.tensor = FG_REFUSE(call, "input %d has shape %s and %lld heads", index,
                                               fg_list_format(shape).text, (long long)own)};
    if (value.batch.inner && value.batch.axis > 0)
        fg_call_refuse_mixing(call);
    if (shape.count == 3) {
        value.tensor = fg_tensor_reshape(tracer, value.tensor,
                                         (fg_list){4, {shape.at[0], shape.at[1], own, shape.at[2] / own}});
        value = fg_call_transposed(call, value, (fg_list){4, {0, 2, 1, 3}});
        shape = value.tensor.shape;
    }
    value.tensor = fg_tensor_reshape(tracer, value.tensor, fg_list_insert(shape, 2, 1));
    shape.at[1] = heads;
    value.tensor = fg_tensor_reshape(
        tracer, fg_tensor_broadcast(tracer, value.tensor, (fg_list){3, {heads / own, 1, 1}}), shape);
    return value;
}

/* What the given mask and the causal one add to the scores. A boolean one adds minus infinity where it is
 * false. */
static fg_traced added_mask(fg_call *call, int64_t queries, int64_t keys) {
    fg_tracer *tracer = call->tracer;
    fg_tensor zero = fg_tensor_number(tracer, FG_NUMBERS_REAL, 0);
    fg_traced mask = call->inputs[3] ? *call->inputs[3] : (fg_traced){.tensor = zero};
    if (mask.tensor.numbers == FG_NUMBERS_BOOLEAN)
        mask.tensor = fg_tensor_where(tracer, mask.tensor, zero, -INFINITY);
    if (!fg_call_integer(call, "is_causal", 0))
        return mask;
    fg_tensor rows = fg_tensor_reshape(tracer, fg_tensor_range(tracer, queries), (fg_list){2, {queries, 1}});
    fg_tensor earlier = fg_tensor_binary(tracer, FG_FUNCTION_LESS_EQUAL, fg_tensor_range(tracer, keys), rows);
    return fg_call_binary(call, FG_FUNCTION_ADD, mask,
                          (fg_traced){.tensor = fg_tensor_where(tracer, earlier, zero, -INFINITY)});
}

static fg_traced attend(fg_call *call, fg_traced scores, fg_traced value) {
    scores.tensor = fg_tensor_softmax(call->tracer, scores.tensor, scores.tensor.shape.count - 1);
    return multiply(call, scores, value);
}

/* A query whose keys are all masked gives zeros. */
static fg_traced attend_with_mask(fg_call *call, fg_traced scores, fg_traced value) {
    fg_tracer *tracer = call->tracer;
    fg_traced mask = added_mask(call, scores.tensor.shape.at[2], scores.tensor.shape.at[3]), has_keys = mask;
    fg_tensor largest =
        fg_tensor_reduce(tracer, FG_FUNCTION_MAX, mask.tensor, 1u << FG_MAX(mask.tensor.shape.count - 1, 0));
    has_keys.tensor = fg_tensor_binary(tracer, FG_FUNCTION_LESS,
                                       fg_tensor_number(tracer, FG_NUMBERS_REAL, -INFINITY), largest);
    if (fg_tensor_is_constant(tracer, &has_keys.tensor)) {
        fg_tensor all = fg_tensor_reduce(tracer, FG_FUNCTION_MIN, has_keys.tensor, ~0u);
        if (fg_tracer_failed(tracer) || fg_tensor_at(tracer, &all, 0) != 0)
            return attend(call, fg_call_binary(call, FG_FUNCTION_ADD, scores, mask), value);
    }
    mask.tensor = fg_tensor_where(tracer, has_keys.tensor, mask.tensor, 0);
    fg_traced result = attend(call, fg_call_binary(call, FG_FUNCTION_ADD, scores, mask), value);
    return fg_call_binary(call, FG_FUNCTION_MUL, result, has_keys);
}

fg_tensor fg_onnx_attention(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    if (call->inputs[4] || call->inputs[5] || call->inputs[6])
        return FG_REFUSE(call, "it has a cache of keys and values (expected none)");
    fg_traced query = with_heads(call, 0, 0);
    fg_traced key = with_heads(call, 1, query.tensor.shape.at[1]),
              value = with_heads(call, 2, query.tensor.shape.at[1]);
    fg_traced scores = multiply(call, query, fg_call_transposed(call, key, (fg_list){4, {0, 1, 3, 2}}));
    if (fg_tracer_failed(tracer))
        return scores.tensor;
    scores =
        scaled(call, scores, fg_call_number(call, -1, "scale", 1 / sqrt((double)query.tensor.shape.at[3])));
    double cap = fg_call_number(call, -1, "softcap", 0);
    if (cap > 0) {
        scores.tensor = fg_tensor_unary(tracer, FG_FUNCTION_TANH, scaled(call, scores, 1 / cap).tensor);
        scores = scaled(call, scores, cap);
    }
    bool masked = call->inputs[3] || fg_call_integer(call, "is_causal", 0);
    fg_traced result = masked ? attend_with_mask(call, scores, value) : attend(call, scores, value);
    if (fg_call_input(call, 0).shape.count == 4 || result.tensor.shape.count != 4)
        return result.tensor;
    fg_list shape = result.tensor.shape;
    return fg_tensor_reshape(tracer, fg_call_transposed(call, result, (fg_list){4, {0, 2, 1, 3}}).tensor,
                             (fg_list){3, {shape.at[0], shape.at[2], shape.at[1] * shape.at[3]}});
}
