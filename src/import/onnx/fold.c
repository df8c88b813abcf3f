/* Operators that are computed while reading: constants, shape arithmetic, and arithmetic on weights. */
#include "import/onnx/operators.h"

#include <inttypes.h>

fg_status fg_fold_constant(fg_call *call) {
    if (call->attribute_count != 1)
        return FG_REFUSE(call, "%d attributes (expected one value)", call->attribute_count);
    call->result = (fg_value){.tensor = call->attributes[0].tensor};
    return FG_OK;
}

fg_status fg_fold_constant_of_shape(fg_call *call) {
    const fg_tensor *value = fg_call_tensor(call, -1, "value");
    fg_list shape = {0};
    FG_TRY(fg_call_list(call, 0, "the shape", &shape));
    FG_TRY(fg_call_constant(call, value ? value->type : FG_TYPE_FLOAT, shape));
    for (size_t i = 0; value && i < call->result.tensor.size; i++)
        fg_tensor_set(&call->result.tensor, i, fg_tensor_at(value, 0));
    return FG_OK;
}

static int64_t shape_bound(const fg_call *call, const char *name, int64_t otherwise, int rank) {
    int64_t bound = fg_call_integer(call, name, otherwise);
    return bound < 0 ? FG_MAX(bound + rank, 0) : FG_MIN(bound, rank);
}

fg_status fg_fold_shape(fg_call *call) {
    fg_list shape = call->inputs[0]->tensor.shape;
    int64_t start = shape_bound(call, "start", 0, shape.count);
    int64_t end = shape_bound(call, "end", shape.count, shape.count);
    FG_TRY(fg_call_constant(call, FG_TYPE_INT64, (fg_list){1, {FG_MAX(end - start, 0)}}));
    for (int64_t axis = start; axis < end; axis++)
        fg_tensor_set(&call->result.tensor, (size_t)(axis - start), (double)shape.at[axis]);
    return FG_OK;
}

fg_status fg_fold_range(fg_call *call) {
    double start = fg_call_number(call, 0, "", NAN);
    double limit = fg_call_number(call, 1, "", NAN);
    double step = fg_call_number(call, 2, "", NAN);
    double count = ceil((limit - start) / step);
    if (!(count <= FG_MAX_PARAMETERS))
        return FG_REFUSE(call, "%g to %g in steps of %g is too many values", start, limit, step);
    FG_TRY(fg_call_constant(call, call->inputs[0]->tensor.type, (fg_list){1, {(int64_t)fmax(count, 0)}}));
    for (size_t i = 0; i < call->result.tensor.size; i++)
        fg_tensor_set(&call->result.tensor, i, start + (double)i * step);
    return FG_OK;
}

/* Storing into an integer tensor truncates, which completes Div and Cast. */
static double evaluate(const fg_call *call, const double *in) {
    double result = in[0];
    switch ((fg_fold_variant)call->entry->variant) {
    case FG_FOLD_ADD:
        return in[0] + in[1];
    case FG_FOLD_SUB:
        return in[0] - in[1];
    case FG_FOLD_MUL:
        return in[0] * in[1];
    case FG_FOLD_DIV:
        return in[0] / in[1];
    case FG_FOLD_NEG:
        return -in[0];
    case FG_FOLD_POW:
        return pow(in[0], in[1]);
    case FG_FOLD_MOD:
        return fg_call_integer(call, "fmod", 0) ? fmod(in[0], in[1]) : in[0] - floor(in[0] / in[1]) * in[1];
    case FG_FOLD_MAX:
    case FG_FOLD_MIN:
        for (int i = 1; i < call->input_count; i++)
            result = call->entry->variant == FG_FOLD_MAX ? FG_MAX(result, in[i]) : FG_MIN(result, in[i]);
        return result;
    case FG_FOLD_ABS:
        return fabs(in[0]);
    case FG_FOLD_SQRT:
        return sqrt(in[0]);
    case FG_FOLD_RECIPROCAL:
        return 1 / in[0];
    case FG_FOLD_FLOOR:
        return floor(in[0]);
    case FG_FOLD_CEIL:
        return ceil(in[0]);
    case FG_FOLD_WHERE:
        return in[0] != 0 ? in[1] : in[2];
    case FG_FOLD_EQUAL:
        return in[0] == in[1];
    case FG_FOLD_LESS:
        return in[0] < in[1];
    case FG_FOLD_GREATER:
        return in[0] > in[1];
    case FG_FOLD_AND:
        return in[0] != 0 && in[1] != 0;
    case FG_FOLD_OR:
        return in[0] != 0 || in[1] != 0;
    case FG_FOLD_NOT:
        return in[0] == 0;
    default:
        return result;
    }
}

/* Arithmetic on the label's number is done for every class at once. */
static fg_status evaluate_by_class(fg_call *call) {
    fg_arena *arena = fg_call_arena(call);
    if (call->result.tensor.size != 1)
        return FG_REFUSE(call, "it spreads the label over shape %s (expected one number)",
                         fg_list_format(call->result.tensor.shape).text);
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(arena, 1, sizeof(fg_tensor), &memory, call->error));
    FG_TRY(fg_tensor_create(arena, call->result.tensor.type, (fg_list){1, {FG_MAX_CLASSES}}, memory,
                            call->error));
    call->result.by_class = memory;
    double in[FG_MAX_NODE_INPUTS] = {0};
    for (size_t label = 0; label < FG_MAX_CLASSES; label++) {
        for (int i = 0; i < call->input_count; i++) {
            const fg_value *input = call->inputs[i];
            in[i] = input->by_class ? fg_tensor_at(input->by_class, label) : fg_tensor_at(&input->tensor, 0);
        }
        fg_tensor_set(call->result.by_class, label, evaluate(call, in));
    }
    return FG_OK;
}

static fg_status evaluate_as(fg_call *call, fg_type type) {
    fg_list shape = {0};
    bool by_class = false;
    for (int i = 0; i < call->input_count; i++) {
        FG_TRY(fg_shape_broadcast(shape, call->inputs[i]->tensor.shape, &shape, call->error));
        by_class |= call->inputs[i]->by_class != NULL;
    }
    FG_TRY(fg_call_constant(call, type, shape));
    if (by_class)
        return evaluate_by_class(call);
    double in[FG_MAX_NODE_INPUTS] = {0};
    for (size_t at = 0; at < call->result.tensor.size; at++) {
        for (int i = 0; i < call->input_count; i++)
            in[i] = fg_tensor_broadcast_at(&call->inputs[i]->tensor, &shape, at);
        fg_tensor_set(&call->result.tensor, at, evaluate(call, in));
    }
    return FG_OK;
}

fg_status fg_fold_elementwise(fg_call *call) {
    int variant = call->entry->variant;
    fg_type type = call->inputs[variant == FG_FOLD_WHERE]->tensor.type;
    return evaluate_as(call, variant >= FG_FOLD_EQUAL ? FG_TYPE_BOOL : type);
}

/* Layers compute in float32 whatever the graph asks for, so a cast between floats changes nothing. */
fg_status fg_fold_cast(fg_call *call) {
    const fg_value *like = call->inputs[1];
    int64_t type = fg_call_integer(call, "to", 0);
    if (like)
        type = like->chain ? FG_TYPE_FLOAT : like->tensor.type;
    /* The label's chain starts with whole numbers, which PyTorch casts to int64 before it casts them to
     * floats. */
    bool is_one_hot = call->result.chain == &call->import->label &&
                      call->import->label_model.layer_count == 0 && call->import->label_is_one_hot;
    if (!fg_type_bytes(type) || (call->result.chain && !fg_type_is_float(type) && !is_one_hot))
        return FG_REFUSE(call, "attribute to is data type %" PRId64 " (expected a floating-point type)",
                         type);
    call->input_count = 1;
    if (call->result.chain || (fg_type_is_float(type) && fg_type_is_float(call->result.tensor.type)))
        return FG_OK;
    return evaluate_as(call, (fg_type)type);
}

static double reduce(const fg_call *call, const fg_tensor *values, size_t first, size_t count) {
    int variant = call->entry->variant;
    double total = variant == FG_FOLD_MUL;
    for (size_t i = first; i < first + count; i++) {
        double value = fg_tensor_at(values, i);
        total = variant == FG_FOLD_MUL ? total * value
                                       : total + (variant == FG_FOLD_SQRT ? value * value : value);
    }
    return variant == FG_FOLD_SQRT ? sqrt(total) : total;
}

fg_status fg_fold_reduce(fg_call *call) {
    fg_tensor in = call->inputs[0]->tensor;
    fg_list axes = {0};
    FG_TRY(fg_call_list(call, 1, "axes", &axes));
    FG_TRY(fg_call_axes(call, "axes", in.shape.count, &axes));
    unsigned reduced = axes.count || fg_call_integer(call, "noop_with_empty_axes", 0) ? 0 : ~0u;
    for (int i = 0; i < axes.count; i++)
        reduced |= 1u << axes.at[i];
    fg_list order = {0}; /* the reduced axes last */
    fg_list shape = {0};
    for (unsigned last = 0; last <= 1; last++)
        for (int axis = 0; axis < in.shape.count; axis++)
            if ((reduced >> axis & 1) == last)
                order.at[order.count++] = axis;
    for (int axis = 0; axis < in.shape.count; axis++)
        if (!(reduced >> axis & 1) || fg_call_integer(call, "keepdims", 1))
            shape.at[shape.count++] = reduced >> axis & 1 ? 1 : in.shape.at[axis];
    FG_TRY(fg_tensor_transpose(fg_call_arena(call), &in, order, &in, call->error));
    FG_TRY(fg_call_constant(call, in.type, shape));
    for (size_t i = 0; i < call->result.tensor.size; i++) {
        size_t count = in.size / call->result.tensor.size;
        fg_tensor_set(&call->result.tensor, i, reduce(call, &in, i * count, count));
    }
    return FG_OK;
}

/* Spectral normalisation leaves products of a weight matrix with vectors. */
fg_status fg_fold_matmul(fg_call *call) {
    const fg_tensor *a = &call->inputs[0]->tensor;
    const fg_tensor *b = &call->inputs[1]->tensor;
    bool matrices = a->shape.count >= 1 && a->shape.count <= 2 && b->shape.count >= 1 && b->shape.count <= 2;
    size_t depth = matrices && a->shape.at[a->shape.count - 1] == b->shape.at[0] ? (size_t)b->shape.at[0] : 0;
    if (depth == 0 || (a->size > depth && b->size > depth))
        return FG_REFUSE(call, "it multiplies constants of shapes %s and %s (expected a vector and a matrix)",
                         fg_list_format(a->shape).text, fg_list_format(b->shape).text);
    fg_list shape = {a->shape.count - 1, {a->shape.at[0]}};
    if (b->shape.count == 2)
        shape.at[shape.count++] = b->shape.at[1];
    FG_TRY(fg_call_constant(call, a->type, shape));
    size_t columns = b->size / depth;
    for (size_t i = 0; columns && i < call->result.tensor.size; i++) {
        double sum = 0;
        for (size_t k = 0; k < depth; k++)
            sum += fg_tensor_at(a, i / columns * depth + k) * fg_tensor_at(b, k * columns + i % columns);
        fg_tensor_set(&call->result.tensor, i, sum);
    }
    return FG_OK;
}
