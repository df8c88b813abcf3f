/* Operators that take parts of tensors, or join them. */
#include "import/onnx/operators/operators.h"

enum {
    MAX_LABEL_STEPS = 16, /* of arithmetic between the label and a table */
};

static bool comes_from_label(const fg_graph *graph, int value, int *steps_left) {
    const fg_node *node = fg_value_producer(graph, value);
    if (!node || (node->op != FG_OP_ELEMENTWISE && node->op != FG_OP_GATHER) || --*steps_left < 0)
        return node && node->op == FG_OP_LABEL;
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++)
        if (comes_from_label(graph, node->operands[slot].value, steps_left))
            return true;
    return false;
}

void fg_note_table(fg_import *import, const fg_tensor *indices, int64_t rows) {
    int steps_left = MAX_LABEL_STEPS;
    if (!fg_tracer_failed(&import->tracer) &&
        comes_from_label(&import->tracer.builder.graph, indices->view.start.value, &steps_left))
        import->class_count =
            (int)FG_MIN(rows, import->class_count ? import->class_count : FG_MAX_EXACT_INTEGER);
}

/* The positions count the whole batch. On its axis, only whole copies of the batch can be taken. */
static fg_tensor slice_axis(fg_call *call, fg_tensor x, int axis, int64_t first, int64_t count,
                            int64_t step) {
    if (!call->batch.inner || axis != call->batch.axis)
        return fg_tensor_slice(call->tracer, x, axis, first, count, step);
    int64_t images = call->import->batch, unit = images * call->batch.inner;
    if (step != 1 || first % unit || count % unit)
        return first == 0 && count == 1 ? fg_call_refuse_batch_size(call) : fg_call_refuse_mixing(call);
    return fg_tensor_slice(call->tracer, x, axis, first / images, count / images, 1);
}

fg_tensor fg_onnx_slice(fg_call *call) {
    fg_tensor x = fg_call_input(call, 0);
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    fg_list starts = fg_call_list(call, 1, "starts", (fg_list){0}),
            ends = fg_call_list(call, 2, "ends", (fg_list){0});
    fg_list axes =
        fg_call_axes(call, "axes", shape.count, fg_call_list(call, 3, "axes", fg_list_range(starts.count)));
    fg_list steps = fg_call_list(call, 4, "steps", (fg_list){starts.count, {1, 1, 1, 1, 1, 1, 1, 1}});
    if (ends.count != starts.count || axes.count != starts.count || steps.count != starts.count ||
        fg_list_contains(steps, 0))
        return FG_REFUSE(call, "starts, ends, axes and steps differ in length, or a step is 0");
    for (int i = 0; i < axes.count; i++) {
        int64_t size = shape.at[axes.at[i]], step = steps.at[i], last = step > 0 ? size : size - 1;
        int64_t start = FG_MIN(FG_MAX(starts.at[i] < 0 ? starts.at[i] + size : starts.at[i], 0), last);
        int64_t end =
            FG_MIN(FG_MAX(ends.at[i] < 0 ? ends.at[i] + size : ends.at[i], step > 0 ? 0 : -1), last);
        int64_t count =
            step > 0 ? FG_CEIL_DIV(FG_MAX(end - start, 0), step) : FG_CEIL_DIV(FG_MAX(start - end, 0), -step);
        x = slice_axis(call, x, (int)axes.at[i], start, count, step);
    }
    return x;
}

static fg_traced *start_sequence(fg_call *call, int64_t count) {
    if (count > FG_MAX_NODE_INPUTS)
        FG_REFUSE(call, "a sequence of %lld tensors (expected at most %d)", (long long)count,
                  FG_MAX_NODE_INPUTS);
    call->outputs[0].items = fg_storage_allocate(&call->import->storage, (size_t)count, sizeof(fg_traced));
    call->outputs[0].item_count = (int)count;
    call->outputs_set = 1;
    return call->outputs[0].items;
}

fg_tensor fg_onnx_split(fg_call *call) {
    fg_list shape = fg_call_full_shape(call, call->inputs[0]);
    const fg_tensor *sizes = fg_call_tensor(call, 1, "split");
    bool to_sequence = call->entry->variant, listed = sizes && sizes->shape.count > 0;
    int axis = fg_call_axis(call, 0, shape.count);
    if (axis < 0)
        return (fg_tensor){0};
    int64_t total = shape.at[axis], first = 0;
    int64_t each = to_sequence ? (sizes ? FG_MAX(fg_tensor_integer(call->tracer, sizes, 0), 1) : 1)
                               : FG_CEIL_DIV(total, call->output_count);
    int64_t count = listed        ? fg_tensor_size(sizes)
                    : to_sequence ? FG_CEIL_DIV(total, each)
                                  : call->output_count;
    fg_traced *parts = to_sequence ? start_sequence(call, count) : call->outputs;
    for (int64_t i = 0; parts && i < count && (to_sequence || count == call->output_count); i++) {
        int64_t size = listed ? fg_tensor_integer(call->tracer, sizes, i) : FG_MIN(each, total - first);
        if (size < 0 || size > total - first)
            return FG_REFUSE(call, "part %lld has %lld values, but %lld are left", (long long)i,
                             (long long)size, (long long)(total - first));
        parts[i] = (fg_traced){.tensor = slice_axis(call, fg_call_input(call, 0), axis, first, size, 1),
                               .batch = call->batch};
        if (to_sequence && !sizes && !fg_call_integer(call, "keepdims", 1) &&
            !fg_tracer_failed(call->tracer)) {
            parts[i].tensor.shape = fg_list_remove(parts[i].tensor.shape, axis);
            parts[i].batch.axis -= axis < call->batch.axis;
        }
        first += size;
    }
    call->outputs_set = to_sequence ? 1 : call->output_count;
    return first == total
               ? (fg_tensor){0}
               : FG_REFUSE(call, "its parts hold %lld of %lld values", (long long)first, (long long)total);
}

fg_tensor fg_onnx_sequence(fg_call *call) {
    fg_traced *items = start_sequence(call, call->input_count);
    for (int i = 0; items && i < call->input_count; i++)
        items[i] = *call->inputs[i];
    return (fg_tensor){0};
}

fg_tensor fg_onnx_sequence_at(fg_call *call) {
    const fg_traced *sequence = call->inputs[0];
    double given = fg_call_number(call, 1, "", NAN),
           position = given < 0 ? given + sequence->item_count : given;
    if (!(position >= 0 && position < sequence->item_count))
        return FG_REFUSE(call, "position %g in a sequence of %d", given, sequence->item_count);
    call->batch = sequence->items[(int)position].batch;
    return sequence->items[(int)position].tensor;
}

fg_tensor fg_onnx_concat(fg_call *call) {
    fg_tensor joined = fg_call_input(call, 0);
    int axis = fg_call_axis(call, 0, joined.shape.count);
    for (int i = 1; i < call->input_count && !fg_tracer_failed(call->tracer); i++) {
        fg_tensor next = fg_call_input(call, i);
        fg_list rest = next.shape;
        rest.at[axis] = joined.shape.at[axis];
        if (!fg_list_equal(rest, joined.shape))
            return FG_REFUSE(call, "shapes %s and %s do not join along axis %d",
                             fg_list_format(joined.shape).text, fg_list_format(next.shape).text, axis);
        if (call->batch.inner && axis == call->batch.axis &&
            !(call->inputs[i]->batch.inner && call->inputs[0]->batch.inner))
            return fg_call_refuse_mixing(call);
        joined = fg_tensor_concat(call->tracer, joined, next, axis);
    }
    return joined;
}

/* `indices` stands for the second input. */
static fg_tensor take(fg_call *call, fg_tensor table, int axis, fg_tensor indices) {
    fg_batch_axis of_indices = call->inputs[1]->batch;
    if (axis < 0 || !fg_call_spares_batch(call, of_indices.inner ? ~0u : 1u << axis))
        return table;
    if (of_indices.inner)
        call->batch = (fg_batch_axis){axis + of_indices.axis, of_indices.inner};
    else if (call->batch.axis > axis)
        call->batch.axis += indices.shape.count - 1;
    fg_note_table(call->import, &indices, table.shape.at[axis]);
    return fg_tensor_take(call->tracer, table, axis, indices);
}

fg_tensor fg_onnx_gather(fg_call *call) {
    return take(call, fg_call_input(call, 0), fg_call_axis(call, 0, fg_call_input(call, 0).shape.count),
                fg_call_input(call, 1));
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
    fg_note_table(call->import, &indices, x.shape.at[axis]);
    fg_tensor flat = fg_tensor_number(tracer, FG_NUMBERS_INTEGER, 0);
    for (int i = 0; i < x.shape.count; i++) {
        double side = (double)x.shape.at[i];
        fg_tensor position = i == axis ? fg_tensor_with_number(tracer, FG_FUNCTION_MOD, indices, side)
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

/* Indices into the first axes, along the last axis of input 1, as indices into those axes made one. */
static fg_tensor flat_indices(fg_call *call, fg_tensor *rows) {
    fg_tracer *tracer = call->tracer;
    fg_tensor indices = fg_call_input(call, 1), flat = {0};
    fg_list shape = rows->shape;
    int last = indices.shape.count - 1;
    if (last < 0 || indices.shape.at[last] < 1 || indices.shape.at[last] > shape.count ||
        fg_tensor_size(rows) == 0)
        return FG_REFUSE(call, "indices of shape %s do not fit shape %s", fg_list_format(indices.shape).text,
                         fg_list_format(shape).text);
    int depth = (int)indices.shape.at[last];
    fg_call_spares_batch(call, (1u << depth) - 1);
    for (int axis = 0; axis < depth; axis++) {
        fg_tensor part = fg_tensor_slice(tracer, indices, last, axis, 1, 1);
        double size = (double)shape.at[axis];
        flat = axis == 0 ? part
                         : fg_tensor_binary(tracer, FG_FUNCTION_ADD,
                                            fg_tensor_with_number(tracer, FG_FUNCTION_MUL, flat, size),
                                            fg_tensor_with_number(tracer, FG_FUNCTION_MOD, part, size));
    }
    for (int axis = 1; axis < depth; axis++, call->batch.axis--) {
        shape.at[0] *= shape.at[1];
        shape = fg_list_remove(shape, 1);
    }
    *rows = fg_tensor_reshape(tracer, *rows, shape);
    return fg_tensor_reshape(tracer, flat, fg_list_remove(indices.shape, last));
}

fg_tensor fg_onnx_gather_nd(fg_call *call) {
    fg_tensor rows = fg_call_input(call, 0);
    if (fg_call_integer(call, "batch_dims", 0) != 0)
        return FG_REFUSE(call, "attribute batch_dims is not 0");
    fg_tensor indices = flat_indices(call, &rows);
    return fg_tracer_failed(call->tracer) ? rows : take(call, rows, 0, indices);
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
        if (index < -all || index >= all)
            return FG_REFUSE(call, "index %lld is outside an axis of length %lld", (long long)index,
                             (long long)all);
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
    fg_tensor indices = flat_indices(call, &rows);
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
    if (indices.numbers == FG_NUMBERS_REAL)
        indices = fg_tensor_unary(tracer, FG_FUNCTION_TRUNCATE, indices);
    fg_tensor choices = fg_tensor_reshape(tracer, fg_tensor_range(tracer, along.at[0]), along);
    fg_tensor from_end = fg_tensor_with_number(tracer, FG_FUNCTION_SUB, choices, (double)along.at[0]);
    fg_tensor operands[3] = {fg_tensor_binary(tracer, FG_FUNCTION_OR,
                                              fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, indices, choices),
                                              fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, indices, from_end)),
                             fg_tensor_number(tracer, values.numbers, fg_tensor_at(tracer, &values, 1)),
                             fg_tensor_number(tracer, values.numbers, fg_tensor_at(tracer, &values, 0))};
    return fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_WHERE, 0, 0}, 3, operands);
}
