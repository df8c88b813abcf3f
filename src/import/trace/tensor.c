#include "import/trace/tensor.h"

#include "graph/reference.h"

#include <stdarg.h>
#include <stdlib.h>

enum {
    RECENT_NODES = 256, /* that are searched for a copy which exists already */
};

struct fg_packed_constant {
    struct fg_packed_constant *next;
    fg_view source;
    int value;
};

void fg_tracer_free(fg_tracer *tracer) {
    for (struct fg_packed_constant *next; tracer->packed; tracer->packed = next) {
        next = tracer->packed->next;
        free(tracer->packed);
    }
}

fg_tensor fg_tracer_refuse(fg_tracer *tracer, const char *format, ...) {
    fg_error reason;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason.message, sizeof reason.message, format, arguments);
    va_end(arguments);
    FG_BUILDER_REFUSE(&tracer->builder, "%s", reason.message);
    return (fg_tensor){0};
}

bool fg_tracer_check(fg_tracer *tracer, fg_list shape) {
    if (!fg_tracer_failed(tracer))
        tracer->builder.status = fg_list_check_shape(shape, tracer->builder.error);
    return !fg_tracer_failed(tracer);
}

bool fg_tracer_spend(fg_tracer *tracer, double operations) {
    tracer->folding_budget -= operations;
    if (tracer->folding_budget < 0)
        fg_tracer_refuse(tracer,
                         "%.0f more operations on constants would pass the reader's limit for this file",
                         operations);
    return !fg_tracer_failed(tracer);
}

fg_tensor fg_tensor_of(int value, fg_numbers numbers, fg_list shape) {
    int64_t size = fg_list_product(shape, 0, shape.count);
    return (fg_tensor){.numbers = numbers,
                       .shape = shape,
                       .view = {{size ? value : 0, 0}, fg_access_run(FG_MAX(size, 1), value != 0)}};
}

double *fg_tensor_create(fg_tracer *tracer, fg_numbers numbers, fg_list shape, fg_tensor *tensor) {
    int value = 0;
    *tensor = (fg_tensor){0};
    if (!fg_tracer_check(tracer, shape))
        return NULL;
    double *data = fg_builder_add_constant(&tracer->builder, (size_t)fg_list_product(shape, 0, shape.count),
                                           FG_FLOAT64, &value);
    *tensor = fg_tensor_of(value, numbers, shape);
    return data;
}

fg_tensor fg_tensor_number(fg_tracer *tracer, fg_numbers numbers, double number) {
    fg_tensor tensor;
    double *data = fg_tensor_create(tracer, numbers, (fg_list){0}, &tensor);
    if (data)
        *data = number;
    return tensor;
}

fg_tensor fg_tensor_range(fg_tracer *tracer, int64_t count) {
    fg_tensor tensor;
    double *data = fg_tensor_create(tracer, FG_NUMBERS_INTEGER, (fg_list){1, {count}}, &tensor);
    for (int64_t i = 0; data && i < count; i++)
        data[i] = (double)i;
    return tensor;
}

fg_tensor fg_tensor_positions(fg_tracer *tracer, fg_list shape, int axis) {
    for (int other = 0; other < shape.count; other++)
        shape.at[other] = other == axis ? shape.at[axis] : 1;
    return fg_tensor_reshape(tracer, fg_tensor_range(tracer, shape.at[axis]), shape);
}

double fg_tensor_at(const fg_tracer *tracer, const fg_tensor *tensor, int64_t index) {
    if (fg_tracer_failed(tracer))
        return 0;
    return fg_array_at(fg_builder_array(&tracer->builder, tensor->view.start),
                       fg_access_position(&tensor->view.access, (unsigned)index));
}

/* NaN becomes the lower limit. */
int64_t fg_tensor_integer(const fg_tracer *tracer, const fg_tensor *tensor, int64_t index) {
    double number = fg_tensor_at(tracer, tensor, index);
    return (int64_t)(number > -0x1p53 ? FG_MIN(number, 0x1p53) : -0x1p53);
}

static int fold(fg_tracer *tracer, const fg_node *node, fg_numbers numbers) {
    fg_builder *builder = &tracer->builder;
    size_t size = fg_shape_size(node->out);
    int terms = node->op == FG_OP_REDUCE   ? node->run.length
                : node->op == FG_OP_MATMUL ? node->product.depth
                                           : node->y.kernel + node->x.kernel;
    fg_tracer_spend(tracer, (double)size * FG_MAX(terms, 1));
    fg_array operands[FG_OPERAND_COUNT];
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        operands[slot] = fg_builder_array(builder, node->operands[slot]);
    int wide = 0, narrow = 0;
    double *values = fg_builder_add_constant(builder, size, FG_FLOAT64, &wide);
    if (values && !fg_reference_node(node, operands, values))
        FG_BUILDER_FAIL(builder, FG_FAILURE, "out of memory for %zu constants", size);
    if (!values || numbers != FG_NUMBERS_REAL)
        return wide;
    float *rounded = fg_builder_add_floats(builder, size, &narrow);
    for (size_t i = 0; rounded && i < size; i++)
        rounded[i] = (float)values[i];
    fg_builder_release(builder, wide);
    return narrow;
}

/* Several readers may each ask for the same copy. */
static int add_once(fg_builder *builder, fg_node node) {
    const fg_graph *graph = &builder->graph;
    for (int i = graph->node_count - 1;
         node.op == FG_OP_GATHER && i >= FG_MAX(graph->node_count - RECENT_NODES, 0); i--) {
        const fg_node *known = &graph->nodes[i];
        if (known->op == node.op && memcmp(known->operands, node.operands, sizeof node.operands) == 0 &&
            fg_access_equal(known->accesses, node.accesses))
            return known->output;
    }
    return fg_builder_add_node(builder, node);
}

fg_tensor fg_tensor_from_node(fg_tracer *tracer, fg_node node, fg_numbers numbers, fg_list shape) {
    if (!fg_tracer_check(tracer, shape))
        return (fg_tensor){0};
    node.is_wide = numbers != FG_NUMBERS_REAL;
    bool constant = !fg_node_is_source(&node);
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        constant &= fg_value_is_constant(&tracer->builder.graph, node.operands[slot].value);
    if (fg_list_product(shape, 0, shape.count) == 0)
        return fg_tensor_of(0, numbers, shape);
    return fg_tensor_of(constant ? fold(tracer, &node, numbers) : add_once(&tracer->builder, node), numbers,
                        shape);
}

static fg_node copy_of(const fg_tensor *tensor, fg_shape map) {
    fg_node copy = fg_node_of(FG_OP_GATHER, map);
    copy.operands[FG_OPERAND_A] = tensor->view.start;
    copy.accesses[FG_OPERAND_A] = tensor->view.access;
    return copy;
}

fg_tensor fg_tensor_store(fg_tracer *tracer, fg_tensor tensor, fg_shape map) {
    fg_operand start = tensor.view.start;
    if (fg_tracer_failed(tracer))
        return tensor;
    if (start.offset != 0 || !fg_access_is_contiguous(&tensor.view.access) ||
        tracer->builder.graph.values[start.value].size != fg_tensor_size(&tensor))
        return fg_tensor_from_node(tracer, copy_of(&tensor, map), tensor.numbers, tensor.shape);
    fg_node *producer = fg_value_producer(&tracer->builder.graph, start.value);
    if (producer && fg_op_has(producer->op, FG_TRAIT_ANY_SHAPE) && producer->out.height == 1 &&
        fg_shape_pixels(map) > 1)
        producer->out = map;
    return tensor;
}

fg_operand fg_tensor_map(fg_tracer *tracer, fg_tensor tensor, fg_shape map) {
    if (fg_tensor_is_constant(tracer, &tensor))
        return (fg_operand){add_once(&tracer->builder, copy_of(&tensor, map)), 0};
    return fg_tensor_store(tracer, tensor, map).view.start;
}

fg_operand fg_tensor_weights(fg_tracer *tracer, fg_tensor tensor) {
    int64_t size = fg_tensor_size(&tensor);
    if (!fg_tensor_is_constant(tracer, &tensor))
        return fg_tensor_store(tracer, tensor, (fg_shape){1, 1, (int)size}).view.start;
    struct fg_packed_constant *packed = tracer->packed;
    while (packed && memcmp(&packed->source, &tensor.view, sizeof tensor.view) != 0)
        packed = packed->next;
    if (!packed && (packed = fg_builder_allocate(&tracer->builder, 1, sizeof *packed))) {
        *packed = (struct fg_packed_constant){tracer->packed, tensor.view, 0};
        tracer->packed = packed;
        fg_array from = fg_builder_array(&tracer->builder, tensor.view.start);
        fg_element_type type = from.type == FG_FLOAT64 ? FG_FLOAT32 : from.type;
        if (!tracer->builder.constants[tensor.view.start.value].owned && size > 0 &&
            fg_access_is_contiguous(&tensor.view.access)) /* the file's own bytes will do */
            return (fg_operand){
                packed->value = fg_builder_borrow_constant(&tracer->builder, from, (size_t)size), 0};
        void *values = fg_builder_add_constant(&tracer->builder, (size_t)size, type, &packed->value);
        if (values && size > 0)
            fg_array_gather(from, &tensor.view.access, type, values);
    }
    return (fg_operand){packed ? packed->value : 0, 0};
}

fg_shape fg_tensor_guess_map(const fg_tracer *tracer, const fg_tensor *tensor) {
    fg_shape source = fg_tracer_failed(tracer)
                          ? (fg_shape){0}
                          : fg_value_shape(&tracer->builder.graph, tensor->view.start.value);
    int sides[3] = {1, 1, 1};
    int next = source.channels == 1 && fg_shape_pixels(source) > 1 ? 1 : 2;
    for (int axis = tensor->shape.count; axis-- > 0;)
        if (tensor->shape.at[axis] != 1)
            sides[next > 0 ? next-- : 0] *= (int)tensor->shape.at[axis];
    return (fg_shape){sides[0], sides[1], sides[2]};
}
