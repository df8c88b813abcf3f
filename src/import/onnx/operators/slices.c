/* Operators that cut tensors into parts, or join them. */
#include "import/onnx/operators/operators.h"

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
