/* Operators that read or write the elements that a tensor of indices names. */
#include "import/onnx/operators/operators.h"

/* Whether constant indices pick only the first image of the batch, as x[0] does. */
static bool picks_first_image(const fg_call *call, int axis, const fg_tensor *indices) {
    return call->batch.inner && call->batch.axis == axis && fg_tensor_size(indices) == 1 &&
           fg_tensor_is_constant(call->tracer, indices) && fg_tensor_integer(call->tracer, indices, 0) == 0;
}

/* `indices` is made from the call's second input, and has its batch there too. */
static fg_tensor take(fg_call *call, fg_tensor table, int axis, fg_tensor indices) {
    fg_batch_axis of_indices = call->inputs[1]->batch;
    if (picks_first_image(call, axis, &indices))
        return fg_call_refuse_batch_size(call);
    if (axis < 0 || !fg_call_spares_batch(call, of_indices.inner ? ~0u : 1u << axis))
        return table;
    if (of_indices.inner)
        call->batch = (fg_batch_axis){axis + of_indices.axis, of_indices.inner};
    else if (call->batch.axis > axis)
        call->batch.axis += indices.shape.count - 1;
    fg_note_lookup(call->import, &indices, table.shape.at[axis]);
    return fg_tensor_take(call->tracer, table, axis, indices);
}

fg_tensor fg_onnx_gather(fg_call *call) {
    return take(call, fg_call_input(call, 0), fg_call_axis(call, 0, fg_call_input(call, 0).shape.count),
                fg_call_input(call, 1));
}

static void check_index(fg_call *call, int64_t index, int64_t side) {
    if (index < -side || index >= side)
        FG_REFUSE(call, "index %lld is outside an axis of length %lld", (long long)index, (long long)side);
}

/* Indices into an axis, with the negative ones counted from its start. A constant one outside the axis is
 * refused, and a computed one becomes NaN, so that neither picks from the next row. */
static fg_tensor from_start(fg_call *call, fg_tensor indices, int64_t side) {
    fg_tracer *tracer = call->tracer;
    if (!fg_tensor_is_constant(tracer, &indices))
        return fg_tensor_take(tracer, fg_tensor_range(tracer, side), 0, indices);
    fg_tracer_spend(tracer, (double)fg_tensor_size(&indices));
    for (int64_t i = 0; i < fg_tensor_size(&indices) && !fg_tracer_failed(tracer); i++)
        check_index(call, fg_tensor_integer(tracer, &indices, i), side);
    return fg_tensor_with_number(tracer, FG_FUNCTION_MOD, indices, (double)side);
}

/* Input 1 gives positions along the attribute's axis, and on the other axes an element keeps its own. Returns
 * them as indices into the flattened input 0. */
static fg_tensor element_indices(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0), indices = fg_call_input(call, 1);
    int axis = fg_call_axis(call, 0, x.shape.count);
    int64_t size = fg_tensor_size(&x);
    bool fits = indices.shape.count == x.shape.count && size > 0 && size <= FG_MAX_EXACT_INTEGER;
    for (int i = 0; fits && i < x.shape.count; i++)
        fits = i == axis || indices.shape.at[i] <= x.shape.at[i];
    if (axis < 0 || !fits || !fg_call_spares_batch(call, 1u << axis))
        return FG_REFUSE(
            call, "indices of shape %s do not fit shape %s, or that passes the limit of %d values",
            fg_list_format(indices.shape).text, fg_list_format(x.shape).text, FG_MAX_EXACT_INTEGER);
    fg_note_lookup(call->import, &indices, x.shape.at[axis]);
    fg_tensor flat = fg_tensor_number(tracer, FG_NUMBERS_INTEGER, 0);
    for (int i = 0; i < x.shape.count; i++) {
        double side = (double)x.shape.at[i];
        fg_tensor position = i == axis ? from_start(call, indices, x.shape.at[i])
                                       : fg_tensor_positions(tracer, indices.shape, i);
        flat = fg_tensor_binary(tracer, FG_FUNCTION_ADD, position,
                                fg_tensor_with_number(tracer, FG_FUNCTION_MUL, flat, side));
    }
    return flat;
}

static fg_tensor flattened(fg_tracer *tracer, fg_tensor x) {
    return fg_tensor_reshape(tracer, x, (fg_list){1, {fg_tensor_size(&x)}});
}

fg_tensor fg_onnx_gather_elements(fg_call *call) {
    fg_tensor indices = element_indices(call);
    return fg_tensor_take(call->tracer, flattened(call->tracer, fg_call_input(call, 0)), 0, indices);
}

/* Indices into the first axes, which lie along their own last axis, as indices into those axes made one. */
static fg_tensor flat_indices(fg_call *call, fg_tensor *rows, fg_tensor indices) {
    fg_tracer *tracer = call->tracer;
    fg_tensor flat = {0};
    fg_list shape = rows->shape;
    int last = indices.shape.count - 1;
    if (last < 0 || indices.shape.at[last] < 1 || indices.shape.at[last] > shape.count ||
        fg_tensor_size(rows) == 0)
        return FG_REFUSE(call, "indices of shape %s do not fit shape %s", fg_list_format(indices.shape).text,
                         fg_list_format(shape).text);
    int depth = (int)indices.shape.at[last];
    int64_t count = fg_list_product(shape, 0, depth);
    if (depth > 1 && count > FG_MAX_EXACT_INTEGER && !fg_tensor_is_constant(tracer, &indices))
        return FG_REFUSE(call, "computed indices pick from %lld rows, which passes the limit of %d",
                         (long long)count, FG_MAX_EXACT_INTEGER);
    fg_call_spares_batch(call, (1u << depth) - 1);
    for (int axis = 0; axis < depth; axis++) {
        fg_tensor part = fg_tensor_slice(tracer, indices, last, axis, 1, 1);
        double size = (double)shape.at[axis];
        flat = axis == 0 ? part
                         : fg_tensor_binary(tracer, FG_FUNCTION_ADD,
                                            fg_tensor_with_number(tracer, FG_FUNCTION_MUL, flat, size),
                                            from_start(call, part, shape.at[axis]));
    }
    for (int axis = 1; axis < depth; axis++, call->batch.axis--) {
        shape.at[0] *= shape.at[1];
        shape = fg_list_remove(shape, 1);
    }
    *rows = fg_tensor_reshape(tracer, *rows, shape);
    return fg_tensor_reshape(tracer, flat, fg_list_remove(indices.shape, last));
}

/* On the first `shared` axes of GatherND, an element keeps its own position. Puts those positions before each
 * index. */
static fg_tensor with_own_positions(fg_call *call, fg_list data_shape, fg_tensor indices, int shared) {
    fg_tracer *tracer = call->tracer;
    fg_list column = indices.shape;
    int last = column.count - 1;
    column.at[last] = 1;
    for (int axis = shared - 1; axis >= 0; axis--) {
        if (column.at[axis] != data_shape.at[axis])
            return FG_REFUSE(call, "shapes %s and %s differ within their batch_dims",
                             fg_list_format(data_shape).text,
                             fg_list_format(call->inputs[1]->tensor.shape).text);
        fg_tensor own = fg_tensor_broadcast(tracer, fg_tensor_positions(tracer, column, axis), column);
        indices = fg_tensor_concat(tracer, own, indices, last);
    }
    return indices;
}

fg_tensor fg_onnx_gather_nd(fg_call *call) {
    const fg_traced *data = call->inputs[0], *given = call->inputs[1];
    fg_tensor rows = data->tensor, indices = given->tensor;
    int64_t shared = fg_call_integer(call, "batch_dims", 0);
    if (shared < 0 || shared >= FG_MIN(rows.shape.count, indices.shape.count))
        return FG_REFUSE(call, "attribute batch_dims is %lld for shapes %s and %s", (long long)shared,
                         fg_list_format(rows.shape).text, fg_list_format(indices.shape).text);
    fg_batch_axis batch = data->batch.inner ? data->batch : given->batch;
    bool shares_batch = batch.inner && batch.axis < shared;
    if (shares_batch) {
        rows = fg_call_one_image(call, data, batch);
        indices = fg_call_one_image(call, given, batch);
        call->batch = (fg_batch_axis){0};
    }
    if (fg_tracer_failed(call->tracer))
        return rows;
    indices = flat_indices(call, &rows, with_own_positions(call, rows.shape, indices, (int)shared));
    if (fg_tracer_failed(call->tracer))
        return rows;
    fg_tensor result = take(call, rows, 0, indices);
    call->batch = shares_batch ? batch : call->batch;
    return result;
}

/* Each row of the result is taken from the old rows followed by the new ones. The indices count the rows of
 * `images` images, one image after another, and must do the same to each. */
static fg_tensor replace_rows(fg_call *call, fg_tensor rows, fg_tensor indices, fg_tensor updates,
                              int64_t images) {
    fg_tracer *tracer = call->tracer;
    fg_tensor sources;
    fg_list shape = rows.shape;
    int64_t count = shape.at[0], all = count * images, given = fg_tensor_size(&indices);
    fg_call_choice(call, "reduction", (const char *const[]){"none", NULL});
    if (given % images)
        return fg_call_refuse_batch_size(call);
    shape.at[0] = given / images;
    updates = fg_tensor_reshape(tracer, updates, shape);
    fg_tracer_spend(tracer, (double)given);
    double *source = fg_tensor_create(tracer, FG_NUMBERS_INTEGER, (fg_list){1, {count}}, &sources);
    for (int64_t i = 0; source && i < count; i++)
        source[i] = (double)i;
    for (int64_t i = 0; source && i < given; i++) {
        int64_t index = fg_tensor_integer(tracer, &indices, i), own = i % shape.at[0];
        check_index(call, index, all);
        if (fg_tracer_failed(tracer))
            return rows;
        int64_t row = (fg_tensor_integer(tracer, &indices, own) + all) % count;
        if ((index + all) % all != i / shape.at[0] * count + row)
            return fg_call_refuse_batch_size(call);
        source[row] = (double)(count + own);
    }
    return fg_tensor_take(tracer, fg_tensor_concat(tracer, rows, updates, 0), 0, sources);
}

fg_tensor fg_onnx_scatter_elements(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0), indices = element_indices(call);
    if (fg_tracer_failed(tracer))
        return x;
    return fg_tensor_reshape(
        tracer, replace_rows(call, flattened(tracer, x), indices, fg_call_input(call, 2), 1), x.shape);
}

/* An assignment to a slice. The batch lies either within each row, or first on the axes that are indexed. */
fg_tensor fg_onnx_scatter_nd(fg_call *call) {
    const fg_traced *data = call->inputs[0], *updates = call->inputs[2];
    fg_list listed = fg_call_input(call, 1).shape;
    int64_t images = call->import->batch, depth = listed.count ? listed.at[listed.count - 1] : 0;
    if (depth < 1 || depth > data->tensor.shape.count ||
        updates->tensor.shape.count != listed.count - 1 + data->tensor.shape.count - depth)
        return FG_REFUSE(call, "indices of shape %s do not fit shape %s", fg_list_format(listed).text,
                         fg_list_format(data->tensor.shape).text);
    int shift = listed.count - 1 - (int)depth; /* from an axis of a row to that of its update */
    fg_batch_axis of_data =
        data->batch.inner ? data->batch : (fg_batch_axis){updates->batch.axis - shift, updates->batch.inner};
    fg_batch_axis of_updates = {of_data.axis + shift, of_data.inner};
    bool indexed = of_data.inner && of_data.axis < depth;
    if (indexed) {
        of_data = (fg_batch_axis){0, FG_MAX(fg_call_full_shape(call, data).at[0] / images, 1)};
        of_updates = (fg_batch_axis){0, FG_MAX(listed.at[0] / images, 1)};
        if (fg_call_full_shape(call, data).at[0] % images || listed.at[0] % images || listed.count < 2)
            return fg_call_refuse_batch_size(call);
    }
    fg_tensor x = fg_call_one_image(call, data, of_data), rows = x;
    fg_tensor written = fg_call_one_image(call, updates, of_updates);
    call->batch = (fg_batch_axis){0};
    fg_tensor indices = flat_indices(call, &rows, fg_call_input(call, 1));
    if (fg_tracer_failed(call->tracer))
        return x;
    call->batch = of_data;
    return fg_tensor_reshape(call->tracer, replace_rows(call, rows, indices, written, indexed ? images : 1),
                             x.shape);
}

fg_tensor fg_onnx_one_hot(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor indices = fg_call_input(call, 0), depth = fg_call_input(call, 1),
              values = fg_call_input(call, 2);
    int axis = fg_call_axis(call, -1, indices.shape.count + 1);
    if (axis < 0 || fg_tensor_size(&depth) != 1 || fg_tensor_size(&values) != 2)
        return FG_REFUSE(call, "unsupported inputs (expected indices, one depth and two values)");
    fg_list along = {1, {fg_tensor_integer(tracer, &depth, 0)}};
    while (along.count < indices.shape.count + 1 - axis)
        along.at[along.count++] = 1;
    fg_note_table(call->import, &indices, along.at[0]);
    call->batch.axis += axis <= call->batch.axis;
    indices = fg_tensor_reshape(tracer, indices, fg_list_insert(indices.shape, axis, 1));
    if (!fg_numbers_are_whole(indices.numbers))
        indices = fg_tensor_unary(tracer, FG_FUNCTION_TRUNCATE, indices);
    fg_tensor choices = fg_tensor_reshape(tracer, fg_tensor_range(tracer, along.at[0]), along);
    fg_tensor from_end = fg_tensor_with_number(tracer, FG_FUNCTION_SUB, choices, (double)along.at[0]);
    fg_tensor is_hot = fg_tensor_binary(tracer, FG_FUNCTION_OR,
                                        fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, indices, choices),
                                        fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, indices, from_end));
    fg_tensor hot = fg_tensor_number(tracer, values.numbers, fg_tensor_at(tracer, &values, 1));
    return fg_tensor_where(tracer, is_hot, hot, fg_tensor_at(tracer, &values, 0));
}
