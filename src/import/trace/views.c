/* Operations that change only how a value is viewed. A view that no access can express is stored first. */
#include "import/trace/tensor.h"

#include <stdlib.h>

/* One axis of a new view: `count` positions of the old axis, from `first` in steps of `step`. */
typedef struct {
    int axis; /* -1: none, so that the elements repeat */
    int64_t count, first, step;
} pick;

static bool pick_along(fg_access *part, pick along, int *offset) {
    if (along.first == 0 && along.step == 1 && along.count == fg_access_size(part))
        return true;
    *offset += fg_access_position(part, (unsigned)along.first);
    bool one_element = along.count == 1 || along.step == 0;
    if (one_element || part->rank == 1) {
        *part = fg_access_run(along.count, one_element ? 0 : (int)(along.step * part->strides[0]));
        return true;
    }
    int64_t inner = fg_access_size(part) / part->sizes[0];
    part->sizes[0] = (int)(along.count / inner);
    return along.step == 1 && along.first % inner == 0 && along.count % inner == 0;
}

static bool pick_view(fg_view *view, fg_list shape, int rank, const pick *picks) {
    fg_access parts[FG_MAX_AXES];
    fg_view picked = {.start = view->start};
    if (!fg_access_split(&view->access, shape.count, shape.at, parts))
        return false;
    for (int i = 0; i < rank; i++) {
        fg_access part = picks[i].axis < 0 ? fg_access_run(picks[i].count, 0) : parts[picks[i].axis];
        if ((picks[i].axis >= 0 && !pick_along(&part, picks[i], &picked.start.offset)) ||
            !fg_access_extend(&picked.access, &part))
            return false;
    }
    *view = picked;
    return true;
}

static fg_tensor pick_tensor(fg_tracer *tracer, fg_tensor tensor, int rank, const pick *picks) {
    fg_list shape = {.count = rank};
    for (int i = 0; i < rank; i++)
        shape.at[i] = picks[i].count;
    if (!fg_tracer_check(tracer, shape))
        return tensor;
    if (fg_list_product(shape, 0, rank) == 0)
        return fg_tensor_of(0, tensor.numbers, shape);
    for (int i = 0; i < tensor.factor_count; i++)
        if (!pick_view(&tensor.factors[i], tensor.shape, rank, picks))
            tensor.factor_count = 0;
    if (!pick_view(&tensor.view, tensor.shape, rank, picks)) {
        tensor.view = fg_tensor_store(tracer, tensor, fg_tensor_guess_map(tracer, &tensor)).view;
        pick_view(&tensor.view, tensor.shape, rank, picks);
    }
    tensor.shape = shape;
    return tensor;
}

static pick whole_axis(const fg_tensor *tensor, int64_t axis) {
    return (pick){(int)axis, tensor->shape.at[axis], 0, 1};
}

fg_tensor fg_tensor_reshape(fg_tracer *tracer, fg_tensor tensor, fg_list shape) {
    if (!fg_tracer_check(tracer, shape))
        return tensor;
    if (fg_list_product(shape, 0, shape.count) != fg_tensor_size(&tensor))
        return fg_tracer_refuse(tracer, "shape %s does not hold the %lld values of shape %s",
                                fg_list_format(shape).text, (long long)fg_tensor_size(&tensor),
                                fg_list_format(tensor.shape).text);
    tensor.shape = shape;
    return tensor;
}

fg_tensor fg_tensor_transpose(fg_tracer *tracer, fg_tensor tensor, fg_list order) {
    pick picks[FG_LENGTH(order.at)];
    for (int i = 0; i < order.count; i++)
        picks[i] = whole_axis(&tensor, order.at[i]);
    return pick_tensor(tracer, tensor, order.count, picks);
}

fg_tensor fg_tensor_swap_last_axes(fg_tracer *tracer, fg_tensor tensor) {
    int rank = tensor.shape.count;
    return rank < 2 ? tensor
                    : fg_tensor_transpose(tracer, tensor,
                                          fg_list_insert(fg_list_range(rank - 1), rank - 2, rank - 1));
}

fg_tensor fg_tensor_slice(fg_tracer *tracer, fg_tensor tensor, int axis, int64_t first, int64_t count,
                          int64_t step) {
    pick picks[FG_MAX_AXES];
    for (int i = 0; i < tensor.shape.count; i++)
        picks[i] = i == axis ? (pick){axis, count, first, step} : whole_axis(&tensor, i);
    return pick_tensor(tracer, tensor, tensor.shape.count, picks);
}

fg_list fg_tracer_broadcast(fg_tracer *tracer, fg_list a, fg_list b) {
    fg_list shape = {.count = FG_MAX(a.count, b.count)};
    for (int back = 1; back <= shape.count; back++) {
        int64_t from_a = back <= a.count ? a.at[a.count - back] : 1;
        int64_t from_b = back <= b.count ? b.at[b.count - back] : 1;
        if (from_a != from_b && from_a != 1 && from_b != 1)
            fg_tracer_refuse(tracer, "shapes %s and %s do not broadcast", fg_list_format(a).text,
                             fg_list_format(b).text);
        shape.at[shape.count - back] = from_a == 1 ? from_b : from_a;
    }
    return fg_tracer_check(tracer, shape) ? shape : a;
}

fg_tensor fg_tensor_broadcast(fg_tracer *tracer, fg_tensor tensor, fg_list shape) {
    pick picks[FG_MAX_AXES];
    shape = fg_tracer_broadcast(tracer, tensor.shape, shape);
    for (int axis = 0, old = tensor.shape.count - shape.count; axis < shape.count; axis++, old++)
        picks[axis] = old < 0 || tensor.shape.at[old] == 1 ? (pick){-1, shape.at[axis], 0, 0}
                                                           : whole_axis(&tensor, old);
    return pick_tensor(tracer, tensor, shape.count, picks);
}

/* An axis of stride 0 has no place in memory, so it keeps its place after the axis before it. */
fg_list fg_tensor_storage_order(const fg_tensor *tensor) {
    fg_access parts[FG_MAX_AXES];
    int strides[FG_MAX_AXES];
    fg_list order = {0};
    if (fg_tensor_size(tensor) == 0 ||
        !fg_access_split(&tensor->view.access, tensor->shape.count, tensor->shape.at, parts))
        return fg_list_range(tensor->shape.count);
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        strides[axis] = 0;
        for (int i = 0; i < parts[axis].rank; i++)
            strides[axis] = FG_MAX(strides[axis], abs(parts[axis].strides[i]));
        if (strides[axis] == 0)
            strides[axis] = axis ? strides[axis - 1] : INT32_MAX;
        int position = axis;
        while (position > 0 && strides[order.at[position - 1]] < strides[axis])
            position--;
        order = fg_list_insert(order, position, axis);
    }
    return order;
}

fg_tensor fg_tensor_prefer_channels_last(fg_tracer *tracer, fg_tensor tensor) {
    static const fg_list to_last = {4, {0, 2, 3, 1}};
    const int64_t *sides = tensor.shape.at;
    if (fg_tracer_failed(tracer) || fg_tensor_is_constant(tracer, &tensor) || tensor.shape.count != 4 ||
        sides[0] != 1 || fg_shape_pixels(fg_value_shape(&tracer->builder.graph, tensor.view.start.value)) > 1)
        return tensor;
    fg_tensor stored = fg_tensor_store(tracer, fg_tensor_transpose(tracer, tensor, to_last),
                                       (fg_shape){(int)sides[2], (int)sides[3], (int)sides[1]});
    return fg_tensor_transpose(tracer, stored, fg_list_inverse(to_last));
}
