/* Elementwise functions and reductions. Their results are stored in the order of their largest operand. */
#include "import/trace/tensor.h"

#include <stdlib.h>

/* How many different elements the access visits. */
static int64_t footprint(const fg_access *access) {
    int64_t count = 1;
    for (int i = 0; i < access->rank; i++)
        count *= access->strides[i] ? access->sizes[i] : 1;
    return count;
}

static const fg_tensor *leading_operand(const fg_tracer *tracer, int count, const fg_tensor *operands) {
    const fg_tensor *lead = operands;
    for (const fg_tensor *other = operands + 1; other < operands + count; other++)
        if (2 * footprint(&other->view.access) + !fg_tensor_is_constant(tracer, other) >
            2 * footprint(&lead->view.access) + !fg_tensor_is_constant(tracer, lead))
            lead = other;
    return lead;
}

/* The digits of an access, and their order from the slowest in memory to the fastest. */
typedef struct {
    fg_list sizes, order;
} digit_order;

static digit_order order_digits(const fg_access *access) {
    digit_order digits = {.sizes.count = access->rank};
    int strides[FG_MAX_ACCESS_RANK];
    for (int i = 0; i < access->rank; i++) {
        digits.sizes.at[i] = access->sizes[i];
        strides[i] = access->strides[i] ? abs(access->strides[i]) : i ? strides[i - 1] : INT32_MAX;
        int position = i;
        while (position > 0 && strides[digits.order.at[position - 1]] < strides[i])
            position--;
        digits.order = fg_list_insert(digits.order, position, i);
    }
    return digits;
}

static bool reorder(const fg_access *access, const digit_order *digits, fg_access *reordered) {
    fg_access parts[FG_MAX_ACCESS_RANK];
    *reordered = (fg_access){0};
    bool fits = fg_access_split(access, digits->sizes.count, digits->sizes.at, parts);
    for (int i = 0; fits && i < digits->order.count; i++)
        fits = fg_access_extend(reordered, &parts[digits->order.at[i]]);
    return fits;
}

/* The view of a result that is stored with its digits in that order. */
static fg_access access_of_result(const digit_order *digits) {
    int64_t strides[FG_MAX_ACCESS_RANK] = {0}, stride = 1;
    for (int i = digits->order.count; i-- > 0; stride *= digits->sizes.at[digits->order.at[i]])
        strides[digits->order.at[i]] = stride;
    fg_access access = {0};
    for (int i = 0; i < digits->sizes.count; i++)
        fg_access_append(&access, digits->sizes.at[i], strides[i]);
    return access;
}

static fg_shape shape_of_result(const fg_tracer *tracer, const fg_tensor *lead, const digit_order *digits) {
    fg_shape source = fg_value_shape(&tracer->builder.graph, lead->view.start.value);
    int size = (int)fg_tensor_size(lead), pixels = (int)fg_shape_pixels(source);
    int channels = digits->order.count ? (int)digits->sizes.at[digits->order.at[digits->order.count - 1]] : 1;
    if ((size_t)size == fg_shape_size(source))
        return source;
    return size == (int64_t)pixels * channels ? (fg_shape){source.height, source.width, channels}
                                              : (fg_shape){1, size / channels, channels};
}

/* A crop of a map becomes a node of its own, which the convolution before it can take in. */
static fg_tensor store_if_cropped(fg_tracer *tracer, fg_tensor tensor) {
    if (fg_tracer_failed(tracer))
        return tensor;
    fg_shape source = fg_value_shape(&tracer->builder.graph, tensor.view.start.value);
    int64_t size = fg_tensor_size(&tensor);
    if (fg_shape_pixels(source) == 1 || size == 0 || size >= (int64_t)fg_shape_size(source))
        return tensor;
    fg_list order = fg_tensor_storage_order(&tensor);
    fg_tensor stored = fg_tensor_transpose(tracer, tensor, order);
    fg_shape map = fg_tensor_guess_map(tracer, &stored);
    if (map.channels != source.channels || fg_shape_pixels(map) == 1 ||
        footprint(&tensor.view.access) != size)
        return tensor;
    return fg_tensor_transpose(tracer, fg_tensor_store(tracer, stored, map), fg_list_inverse(order));
}

/* The operands have one shape. */
static fg_tensor add_elementwise(fg_tracer *tracer, fg_function function, int count,
                                 const fg_tensor *operands) {
    const fg_tensor *lead = leading_operand(tracer, count, operands);
    digit_order digits = order_digits(&lead->view.access);
    fg_node node = fg_node_of(FG_OP_ELEMENTWISE, shape_of_result(tracer, lead, &digits));
    node.function = function;
    for (int i = 0; i < count; i++) {
        fg_view view = operands[i].view;
        if (!reorder(&view.access, &digits, &node.accesses[i])) {
            view = fg_tensor_store(tracer, operands[i], fg_tensor_guess_map(tracer, &operands[i])).view;
            reorder(&view.access, &digits, &node.accesses[i]);
        }
        node.operands[i] = view.start;
    }
    fg_numbers numbers = operands[function.kind == FG_FUNCTION_WHERE && count > 1].numbers;
    fg_tensor result = fg_tensor_from_node(tracer, node, numbers, lead->shape);
    result.view.access = access_of_result(&digits);
    return result;
}

/* Notes that a product is constant weights times something smaller, or that it is the square of such. */
static void note_factors(const fg_tracer *tracer, fg_function_kind kind, const fg_tensor *operands,
                         fg_tensor *result) {
    for (int i = 0; i < 2 && kind == FG_FUNCTION_MUL && !result->factor_count; i++) {
        const fg_tensor *weights = &operands[i], *scales = &operands[!i];
        bool starts = fg_tensor_is_constant(tracer, weights) && !fg_tensor_is_constant(tracer, scales);
        bool continues =
            weights->factor_count > 0 && weights->factor_count < FG_MAX_FACTORS && !weights->squared;
        if ((!starts && !continues) || footprint(&scales->view.access) >= fg_tensor_size(result))
            continue;
        memcpy(result->factors, weights->factors, sizeof result->factors);
        result->factors[0] = starts ? weights->view : weights->factors[0];
        result->factor_count = starts ? 1 : weights->factor_count;
        result->factors[result->factor_count++] = scales->view;
    }
    if (kind == FG_FUNCTION_SQUARE && !operands->squared) {
        memcpy(result->factors, operands->factors, sizeof result->factors);
        result->factor_count = operands->factor_count;
        result->squared = result->factor_count > 0;
    }
}

/* Whether the tensor is a constant with this number everywhere, such as a mask that masks nothing. */
static bool is_number(fg_tracer *tracer, const fg_tensor *tensor, double number) {
    if (!fg_tensor_is_constant(tracer, tensor))
        return false;
    int64_t first, last;
    fg_access_bounds(&tensor->view.access, &first, &last);
    fg_array values = fg_builder_array(&tracer->builder, tensor->view.start);
    int64_t at = first;
    while (at <= last && fg_array_at(values, at) == number)
        at++;
    return fg_tracer_spend(tracer, (double)(at - first)) && at > last;
}

/* A function of two operands as one of the first alone, where there is one. NONE returns that operand, which
 * for 0 + x and 1 x is first set to x. */
static fg_function_kind simplified(fg_tracer *tracer, fg_function_kind kind, fg_tensor *operands) {
    static const struct {
        fg_function_kind kind;
        double second;
        fg_function_kind simpler;
    } forms[] = {
        {FG_FUNCTION_ADD, 0, FG_FUNCTION_NONE},   {FG_FUNCTION_SUB, 0, FG_FUNCTION_NONE},
        {FG_FUNCTION_MUL, 1, FG_FUNCTION_NONE},   {FG_FUNCTION_DIV, 1, FG_FUNCTION_NONE},
        {FG_FUNCTION_POW, 1, FG_FUNCTION_NONE},   {FG_FUNCTION_POW, 2, FG_FUNCTION_SQUARE},
        {FG_FUNCTION_POW, 0.5, FG_FUNCTION_SQRT}, {FG_FUNCTION_POW, -0.5, FG_FUNCTION_RSQRT},
        {FG_FUNCTION_MAX, 0, FG_FUNCTION_RELU},
    };
    if ((kind == FG_FUNCTION_ADD && is_number(tracer, operands, 0)) ||
        (kind == FG_FUNCTION_MUL && is_number(tracer, operands, 1))) {
        operands[0] = operands[1];
        return FG_FUNCTION_NONE;
    }
    for (size_t i = 0; i < FG_LENGTH(forms); i++)
        if (forms[i].kind == kind && is_number(tracer, &operands[1], forms[i].second))
            return forms[i].simpler;
    bool same = memcmp(&operands[0].view, &operands[1].view, sizeof(fg_view)) == 0;
    return kind == FG_FUNCTION_MUL && same ? FG_FUNCTION_SQUARE : kind;
}

fg_tensor fg_tensor_apply(fg_tracer *tracer, fg_function function, int count, const fg_tensor *given) {
    fg_tensor operands[FG_OPERAND_C + 1] = {0};
    fg_list shape = given[0].shape;
    for (int i = 1; i < count; i++)
        shape = fg_tracer_broadcast(tracer, shape, given[i].shape);
    bool uniform = true;
    for (int i = 0; i < count; i++) {
        operands[i] = fg_tensor_broadcast(tracer, store_if_cropped(tracer, given[i]), shape);
        uniform &= fg_access_is_uniform(&operands[i].view.access);
    }
    bool chooses = function.kind == FG_FUNCTION_WHERE;
    if (fg_tracer_failed(tracer) || fg_tensor_size(operands) == 0 ||
        (chooses && is_number(tracer, operands, 1)))
        return operands[chooses];
    if (chooses && is_number(tracer, operands, 0))
        return operands[FG_OPERAND_C];
    fg_function_kind simpler = count == 2 ? simplified(tracer, function.kind, operands) : function.kind;
    count = simpler == function.kind ? count : 1;
    function.kind = simpler;
    if (function.kind == FG_FUNCTION_NONE)
        return operands[0];
    for (int i = 0; uniform && i < count; i++) /* one element stands for all */
        operands[i] = (fg_tensor){.numbers = operands[i].numbers, .view.start = operands[i].view.start};
    fg_tensor result = add_elementwise(tracer, function, count, operands);
    if (!uniform && !fg_tracer_failed(tracer))
        note_factors(tracer, function.kind, operands, &result);
    return fg_tensor_broadcast(tracer, result, shape);
}

fg_tensor fg_tensor_unary(fg_tracer *tracer, fg_function_kind kind, fg_tensor x) {
    return fg_tensor_apply(tracer, (fg_function){kind, 0, 0}, 1, &x);
}

fg_tensor fg_tensor_binary(fg_tracer *tracer, fg_function_kind kind, fg_tensor x, fg_tensor y) {
    return fg_tensor_apply(tracer, (fg_function){kind, 0, 0}, 2, (fg_tensor[]){x, y});
}

fg_tensor fg_tensor_with_number(fg_tracer *tracer, fg_function_kind kind, fg_tensor x, double y) {
    return fg_tensor_binary(tracer, kind, x, fg_tensor_number(tracer, x.numbers, y));
}

fg_tensor fg_tensor_where(fg_tracer *tracer, fg_tensor condition, fg_tensor chosen, double otherwise) {
    fg_tensor operands[3] = {condition, chosen, fg_tensor_number(tracer, chosen.numbers, otherwise)};
    return fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_WHERE, 0, 0}, 3, operands);
}

/* A node that does nothing marks the place. The passes drop it. */
fg_tensor fg_tensor_round_to_float(fg_tracer *tracer, fg_tensor x) {
    x.numbers = FG_NUMBERS_REAL;
    return fg_tracer_failed(tracer) || fg_tensor_size(&x) == 0
               ? x
               : add_elementwise(tracer, (fg_function){FG_FUNCTION_NONE, 0, 0}, 1, &x);
}

fg_tensor fg_tensor_reduce(fg_tracer *tracer, fg_function_kind kind, fg_tensor tensor, unsigned axes) {
    fg_tensor sum;
    if (kind == FG_FUNCTION_ADD && fg_tensor_sum_modulated(tracer, &tensor, axes, &sum))
        return sum;
    fg_list stored = fg_tensor_storage_order(&tensor), order = {0}, shape = {0};
    int64_t length = 1;
    for (unsigned reduced = 0; reduced <= 1; reduced++)
        for (int i = 0; i < stored.count; i++)
            if ((axes >> stored.at[i] & 1) == reduced) {
                order.at[order.count++] = stored.at[i];
                shape.at[shape.count++] = reduced ? 1 : tensor.shape.at[stored.at[i]];
                length *= reduced ? tensor.shape.at[stored.at[i]] : 1;
            }
    if (length == 1)
        return tensor;
    fg_tensor result = fg_tensor_transpose(tracer, tensor, order);
    if (length == 0) {
        fg_number_range range = fg_numbers_range(tensor.numbers);
        double neutral = kind == FG_FUNCTION_MAX   ? range.lowest
                         : kind == FG_FUNCTION_MIN ? range.highest
                                                   : (double)(kind == FG_FUNCTION_MUL);
        result = fg_tensor_broadcast(tracer, fg_tensor_number(tracer, tensor.numbers, neutral), shape);
    } else {
        fg_node node = fg_node_of(FG_OP_REDUCE, fg_tensor_guess_map(tracer, &(fg_tensor){.shape = shape}));
        node.function.kind = kind;
        node.run.length = (int)length;
        node.operands[FG_OPERAND_A] = result.view.start;
        node.accesses[FG_OPERAND_A] = result.view.access;
        result = fg_tensor_from_node(tracer, node, tensor.numbers, shape);
    }
    return fg_tensor_transpose(tracer, result, fg_list_inverse(order));
}

fg_tensor fg_tensor_mean(fg_tracer *tracer, fg_tensor tensor, unsigned axes) {
    fg_tensor sum = fg_tensor_reduce(tracer, FG_FUNCTION_ADD, tensor, axes);
    double count = (double)fg_tensor_size(&tensor) / (double)FG_MAX(fg_tensor_size(&sum), 1);
    return fg_tensor_with_number(
        tracer, fg_numbers_are_whole(tensor.numbers) ? FG_FUNCTION_INTEGER_DIV : FG_FUNCTION_DIV, sum, count);
}
