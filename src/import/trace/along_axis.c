/* Operations along one axis. Their nodes read whole values, so the axes are first put in their stored order.
 */
#include "import/trace/tensor.h"

#include <stdlib.h>

static fg_tensor stored_in_order(fg_tracer *tracer, fg_tensor tensor, fg_list order) {
    tensor = fg_tensor_transpose(tracer, tensor, order);
    return fg_tensor_store(tracer, tensor, fg_tensor_guess_map(tracer, &tensor));
}

fg_tensor fg_tensor_concat(fg_tracer *tracer, fg_tensor a, fg_tensor b, int axis) {
    if (fg_tracer_failed(tracer) || a.shape.at[axis] == 0 || b.shape.at[axis] == 0)
        return a.shape.at[axis] == 0 ? b : a;
    bool b_leads = fg_tensor_is_constant(tracer, &a) ||
                   (!fg_tensor_is_constant(tracer, &b) && b.shape.at[axis] > a.shape.at[axis]);
    fg_list order = fg_tensor_storage_order(b_leads ? &b : &a);
    int position = (int)fg_list_inverse(order).at[axis];
    a = stored_in_order(tracer, a, order);
    b = stored_in_order(tracer, b, order);
    fg_tensor both = {.shape = a.shape};
    both.shape.at[position] += b.shape.at[position];
    if (!fg_tracer_check(tracer, both.shape))
        return a;
    fg_node node = fg_node_of(FG_OP_CONCAT, fg_tensor_guess_map(tracer, &both));
    node.operands[FG_OPERAND_A] = a.view.start;
    node.operands[FG_OPERAND_B] = b.view.start;
    node.concat.a_run = (int)fg_list_product(a.shape, position, a.shape.count);
    node.concat.b_run = (int)fg_list_product(b.shape, position, b.shape.count);
    return fg_tensor_transpose(tracer, fg_tensor_from_node(tracer, node, a.numbers, both.shape),
                               fg_list_inverse(order));
}

fg_tensor fg_tensor_softmax(fg_tracer *tracer, fg_tensor tensor, int axis) {
    if (fg_tracer_failed(tracer))
        return tensor;
    fg_list order = fg_tensor_storage_order(&tensor);
    order =
        fg_list_insert(fg_list_remove(order, (int)fg_list_inverse(order).at[axis]), order.count - 1, axis);
    int length = (int)tensor.shape.at[axis];
    tensor = stored_in_order(tracer, tensor, order);
    fg_node node = fg_node_of(FG_OP_SOFTMAX, fg_tensor_guess_map(tracer, &tensor));
    node.operands[FG_OPERAND_A] = tensor.view.start;
    node.run.length = length;
    return fg_tensor_transpose(tracer, fg_tensor_from_node(tracer, node, tensor.numbers, tensor.shape),
                               fg_list_inverse(order));
}

/* The axis is the height or the width of the stored map where it can be, and else the width of another shape.
 */
static fg_tensor resize_stored(fg_tracer *tracer, fg_op op, fg_tensor tensor, int axis,
                               fg_resize_table table) {
    fg_shape map = fg_value_shape(&tracer->builder.graph, tensor.view.start.value);
    int outer = (int)fg_list_product(tensor.shape, 0, axis);
    int inner = (int)fg_list_product(tensor.shape, axis + 1, tensor.shape.count);
    bool is_height = outer == 1 && table.in == map.height;
    fg_resize_table tables[2] = {is_height ? table : fg_resize_table_identity(outer),
                                 is_height ? fg_resize_table_identity(map.width) : table};
    fg_list shape = tensor.shape;
    shape.at[axis] = table.out;
    fg_node node =
        fg_resize_node(&tracer->builder, op, tensor.view.start, is_height ? map.channels : inner, tables);
    return node.y.kernel + node.x.kernel ? fg_tensor_from_node(tracer, node, tensor.numbers, shape) : tensor;
}

fg_tensor fg_tensor_resize(fg_tracer *tracer, fg_op op, fg_tensor tensor, int axis, fg_resize_table table) {
    if (!fg_tracer_failed(tracer) && (fg_tensor_size(&tensor) == 0 || table.out == 0))
        fg_tracer_refuse(tracer, "it works on the empty shape %s, or makes one",
                         fg_list_format(tensor.shape).text);
    fg_list order = fg_tensor_storage_order(&tensor), back = fg_list_inverse(order);
    tensor = stored_in_order(tracer, tensor, order);
    if (!fg_tracer_failed(tracer))
        tensor = resize_stored(tracer, op, tensor, (int)back.at[axis], table);
    free(table.data);
    return fg_tensor_transpose(tracer, tensor, back);
}

static fg_tensor take_constant_indices(fg_tracer *tracer, fg_tensor tensor, int axis,
                                       const fg_tensor *indices) {
    int64_t count = fg_tensor_size(indices), size = tensor.shape.at[axis], first = 0, step = 1;
    bool evenly = true;
    fg_tracer_spend(tracer, (double)count);
    fg_resize_table table = fg_resize_table_create(&tracer->builder, size, count, 1);
    for (int64_t i = 0; i < count && !fg_tracer_failed(tracer); i++) {
        int64_t given = fg_tensor_integer(tracer, indices, i), index = given < 0 ? given + size : given;
        if (index < 0 || index >= size) {
            fg_tracer_refuse(tracer, "index %lld is outside an axis of length %lld", (long long)given,
                             (long long)size);
            break;
        }
        first = i == 0 ? index : first;
        step = i == 1 ? index - first : step;
        evenly &= index == first + i * step;
        fg_resize_table_add(&table, i, index, 1);
    }
    if (!evenly)
        return fg_tensor_resize(tracer, FG_OP_RESIZE, tensor, axis, table);
    free(table.data);
    return fg_tensor_slice(tracer, tensor, axis, first, count, step);
}

static fg_tensor take_computed_indices(fg_tracer *tracer, fg_tensor tensor, int axis, fg_tensor indices) {
    fg_list order = fg_list_insert(fg_list_remove(fg_list_range(tensor.shape.count), axis), 0, axis);
    fg_tensor rows = fg_tensor_transpose(tracer, tensor, order);
    fg_list shape = rows.shape;
    shape.at[0] = fg_tensor_size(&indices);
    if (fg_tensor_size(&tensor) == 0)
        return fg_tracer_refuse(tracer, "it picks from the empty shape %s",
                                fg_list_format(tensor.shape).text);
    fg_node node = fg_node_of(FG_OP_EMBEDDING,
                              (fg_shape){1, (int)shape.at[0], (int)fg_list_product(shape, 1, shape.count)});
    node.embedding.rows = (int)rows.shape.at[0];
    node.operands[FG_OPERAND_A] = fg_tensor_weights(tracer, rows);
    node.operands[FG_OPERAND_B] = fg_tensor_weights(tracer, indices);
    return fg_tensor_transpose(tracer, fg_tensor_from_node(tracer, node, tensor.numbers, shape),
                               fg_list_inverse(order));
}

fg_tensor fg_tensor_take(fg_tracer *tracer, fg_tensor tensor, int axis, fg_tensor indices) {
    if (fg_tracer_failed(tracer))
        return tensor;
    fg_list shape = fg_list_remove(tensor.shape, axis);
    for (int i = 0; i < indices.shape.count; i++)
        shape = fg_list_insert(shape, axis + i, indices.shape.at[i]);
    tensor = fg_tensor_is_constant(tracer, &indices) ? take_constant_indices(tracer, tensor, axis, &indices)
                                                     : take_computed_indices(tracer, tensor, axis, indices);
    return fg_tensor_reshape(tracer, tensor, shape);
}

/* Exporters write group norm with a group's channels and pixels as one axis. The stored map still tells them
 * apart. */
static fg_shape normalized_map(const fg_tracer *tracer, const fg_tensor *tensor, int64_t groups) {
    fg_shape stored = fg_value_shape(&tracer->builder.graph, tensor->view.start.value);
    fg_access channels_first = fg_access_run(stored.channels, 1);
    fg_access_append(&channels_first, (int64_t)fg_shape_pixels(stored), stored.channels);
    if (stored.channels % groups == 0 && fg_shape_pixels(stored) > 1 &&
        fg_access_equal(&channels_first, &tensor->view.access))
        return stored;
    int rank = tensor->shape.count, last = FG_MAX(rank - 1, 1);
    return (fg_shape){(int)fg_list_product(tensor->shape, 1, last),
                      (int)fg_list_product(tensor->shape, last, rank), (int)tensor->shape.at[0]};
}

fg_tensor fg_tensor_normalize(fg_tracer *tracer, fg_tensor tensor, int64_t groups, float epsilon) {
    if (fg_tracer_failed(tracer) || fg_tensor_size(&tensor) == 0)
        return tensor;
    fg_shape map = normalized_map(tracer, &tensor, groups);
    fg_tensor pixels =
        fg_tensor_reshape(tracer, tensor, (fg_list){2, {map.channels, (int64_t)fg_shape_pixels(map)}});
    pixels = fg_tensor_swap_last_axes(tracer, pixels);
    fg_node node = fg_node_of(FG_OP_GROUP_NORM, map);
    node.operands[FG_OPERAND_A] = fg_tensor_map(tracer, pixels, map);
    node.groups = (int)groups;
    node.norm.epsilon = epsilon;
    pixels =
        fg_tensor_swap_last_axes(tracer, fg_tensor_from_node(tracer, node, FG_NUMBERS_REAL, pixels.shape));
    return fg_tensor_reshape(tracer, pixels, tensor.shape);
}
