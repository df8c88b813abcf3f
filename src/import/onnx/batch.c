/* Follows the batch through a graph; see call.h. */
#include "import/onnx/call.h"

fg_list fg_call_full_shape(const fg_call *call, const fg_traced *value) {
    fg_list shape = value->tensor.shape;
    if (value->batch.inner)
        shape.at[value->batch.axis] *= call->import->batch;
    return shape;
}

fg_tensor fg_call_refuse_batch_size(const fg_call *call) {
    return FG_REFUSE(
        call, "it mixes the images of a batch, so an image would depend on its neighbours or its place "
              "(expected every image to be made alone)");
}

fg_tensor fg_call_refuse_mixing(const fg_call *call) {
    call->import->mixes_images |= !fg_tracer_failed(call->tracer);
    return fg_call_refuse_batch_size(call);
}

bool fg_call_spares_batch(const fg_call *call, unsigned axes) {
    if (call->batch.inner && axes >> call->batch.axis & 1)
        fg_call_refuse_mixing(call);
    return !fg_tracer_failed(call->tracer);
}

/* `parts` is [before, batch, after]. */
static bool same_for_every_image(fg_tracer *tracer, const fg_tensor *parts) {
    fg_access axes[3];
    if (fg_access_split(&parts->view.access, 3, parts->shape.at, axes) && fg_access_is_uniform(&axes[1]))
        return true;
    int64_t batch = parts->shape.at[1], after = parts->shape.at[2], size = fg_tensor_size(parts);
    bool same = fg_tensor_is_constant(tracer, parts) && fg_tracer_spend(tracer, (double)size);
    for (int64_t i = 0; same && i < size; i++)
        same = fg_tensor_at(tracer, parts, i) == fg_tensor_at(tracer, parts, i - i / after % batch * after);
    return same;
}

fg_tensor fg_call_one_image(const fg_call *call, const fg_traced *value, fg_batch_axis batch) {
    fg_tracer *tracer = call->tracer;
    fg_list shape = value->tensor.shape;
    int64_t images = call->import->batch;
    if (value->batch.inner)
        return value->batch.axis == batch.axis && value->batch.inner == batch.inner
                   ? value->tensor
                   : fg_call_refuse_mixing(call);
    if (!batch.inner || batch.axis < 0 || batch.axis >= shape.count || shape.at[batch.axis] == 1 ||
        fg_tensor_size(&value->tensor) == 0)
        return value->tensor;
    if (shape.at[batch.axis] % (images * batch.inner))
        return fg_call_refuse_batch_size(call);
    int64_t after = batch.inner * fg_list_product(shape, batch.axis + 1, shape.count);
    fg_tensor parts =
        fg_tensor_reshape(tracer, value->tensor,
                          (fg_list){3, {fg_tensor_size(&value->tensor) / images / after, images, after}});
    if (fg_tracer_failed(tracer) || !same_for_every_image(tracer, &parts))
        return fg_call_refuse_batch_size(call);
    shape.at[batch.axis] /= images;
    return fg_tensor_reshape(tracer, fg_tensor_slice(tracer, parts, 1, 0, 1, 1), shape);
}

void fg_call_align(fg_call *call, int count, const fg_traced **values) {
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank = values[i] ? FG_MAX(rank, values[i]->tensor.shape.count) : rank;
    call->batch = (fg_batch_axis){0};
    for (int i = 0; i < count && !call->batch.inner; i++)
        if (values[i] && values[i]->batch.inner)
            call->batch = (fg_batch_axis){values[i]->batch.axis + rank - values[i]->tensor.shape.count,
                                          values[i]->batch.inner};
    for (int i = 0; i < count && call->batch.inner; i++) {
        fg_traced *part = values[i] ? fg_storage_allocate(&call->import->storage, 1, sizeof *part) : NULL;
        if (!part)
            continue;
        part->batch = values[i]->batch;
        fg_batch_axis own = {call->batch.axis - (rank - values[i]->tensor.shape.count), call->batch.inner};
        part->tensor = fg_call_one_image(call, values[i], own);
        values[i] = part;
    }
}

fg_traced fg_call_binary(fg_call *call, fg_function_kind kind, fg_traced a, fg_traced b) {
    const fg_traced *values[2] = {&a, &b};
    fg_call_align(call, 2, values);
    return (fg_traced){.tensor = fg_tensor_binary(call->tracer, kind, values[0]->tensor, values[1]->tensor),
                       .batch = call->batch};
}

fg_traced fg_call_transposed(fg_call *call, fg_traced value, fg_list order) {
    if (fg_tracer_failed(call->tracer))
        return value;
    value.tensor = fg_tensor_transpose(call->tracer, value.tensor, order);
    value.batch.axis = (int)fg_list_inverse(order).at[value.batch.axis];
    return value;
}

fg_tensor fg_call_reshape(fg_call *call, const fg_traced *value, fg_list full_shape) {
    fg_list before = value->tensor.shape, shape = full_shape;
    int64_t images = call->import->batch;
    call->batch = value->batch;
    if (!value->batch.inner || fg_tracer_failed(call->tracer))
        return fg_tensor_reshape(call->tracer, value->tensor, shape);
    double size = 1;
    for (int axis = 0; axis < shape.count; axis++)
        size *= shape.at[axis] < 0 ? NAN : (double)shape.at[axis];
    if (size != (double)fg_tensor_size(&value->tensor) * (double)images || size == 0)
        return FG_REFUSE(call, "shape %s does not hold the %lld values of each of %lld images",
                         fg_list_format(shape).text, (long long)fg_tensor_size(&value->tensor),
                         (long long)images);
    /* The elements of one image that lie side by side stay so. */
    int64_t run = value->batch.inner * fg_list_product(before, value->batch.axis + 1, before.count);
    for (int axis = 0; axis < shape.count; axis++) {
        int64_t after = fg_list_product(shape, axis + 1, shape.count);
        if (run % after == 0 && shape.at[axis] % (run / after * images) == 0) {
            call->batch = (fg_batch_axis){axis, run / after};
            shape.at[axis] /= images;
            return fg_tensor_reshape(call->tracer, value->tensor, shape);
        }
    }
    return fg_call_refuse_batch_size(call);
}
