/* Gemm, MatMul, Conv and ConvTranspose. */
#include "import/onnx/operators.h"

#include <inttypes.h>

enum {
    MAX_FIGURE = 1 << 16, /* of an attribute; fg_model_add_layer has the real limits */
    PAD_GIVEN = 0,
    PAD_VALID,
    PAD_SAME_UPPER,
    PAD_SAME_LOWER,
};

/* Weight (k, n) is at k * strides[0] + n * strides[1]. Row k joins the position that input k is at. */
static fg_status add_dense(fg_call *call, size_t outputs, const size_t strides[2], double factor,
                           fg_list shape) {
    const fg_tensor *matrix = &call->inputs[1]->tensor;
    const fg_tensor *positions = &call->result.tensor;
    fg_chain *chain = call->result.chain;
    if (fg_chain_size(chain) > 2 * positions->size) /* most rows would be zero */
        FG_TRY(fg_chain_gather(&call->result, call->error));
    fg_layer dense = {
        .kind = FG_LAYER_DENSE, .in = {1, 1, (int)fg_chain_size(chain)}, .out = {1, 1, (int)outputs}};
    fg_layer *added = NULL;
    FG_TRY(fg_call_finite(call, 1));
    FG_TRY(fg_model_add_layer(chain->model, dense, &added, call->error));
    for (size_t k = 0; k < positions->size; k++) {
        float *row =
            chain->model->parameters + added->weights + (size_t)fg_tensor_integer(positions, k) * outputs;
        for (size_t n = 0; n < outputs; n++)
            row[n] += (float)(factor * fg_tensor_at(matrix, k * strides[0] + n * strides[1]));
    }
    return fg_chain_restart(chain, shape, &call->result, call->error);
}

static fg_status refuse_product(const fg_call *call) {
    return FG_REFUSE(call,
                     "one image has shape %s and the weights %s (expected a row, and a matrix that takes it)",
                     fg_list_format(call->inputs[0]->tensor.shape).text,
                     fg_list_format(call->inputs[1]->tensor.shape).text);
}

fg_status fg_lower_gemm(fg_call *call) {
    fg_list in = call->inputs[0]->tensor.shape;
    fg_list matrix = call->inputs[1]->tensor.shape;
    int flip_in = fg_call_integer(call, "transA", 0) != 0;
    int flip = fg_call_integer(call, "transB", 0) != 0;
    if (!call->result.chain || in.count != 2 || matrix.count != 2 || in.at[flip_in] != 1 ||
        in.at[!flip_in] != matrix.at[flip])
        return refuse_product(call);
    size_t outputs = (size_t)matrix.at[!flip];
    size_t strides[2] = {flip ? 1 : outputs, flip ? (size_t)matrix.at[1] : 1};
    fg_list shape = {2, {1, (int64_t)outputs}};
    FG_TRY(add_dense(call, outputs, strides, fg_call_number(call, -1, "alpha", 1), shape));
    const fg_tensor *bias = fg_call_tensor(call, 2, "");
    if (!bias)
        return FG_OK;
    if (bias->size != 1 && bias->size != outputs)
        return FG_REFUSE(call, "the bias has shape %s (expected 1 or %zu values)",
                         fg_list_format(bias->shape).text, outputs);
    FG_TRY(fg_call_finite(call, 2));
    fg_model *model = call->result.chain->model;
    double beta = fg_call_number(call, -1, "beta", 1);
    for (size_t n = 0; n < outputs; n++)
        model->parameters[model->layers[model->layer_count - 1].bias + n] =
            (float)(beta * fg_tensor_at(bias, n % bias->size));
    return FG_OK;
}

static void copy_values(const fg_tensor *tensor, float *values) {
    for (size_t i = 0; tensor && i < tensor->size; i++)
        values[i] = (float)fg_tensor_at(tensor, i);
}

/* A product along the last axis of a map is a convolution with a kernel of 1. */
static fg_status multiply_pixels(fg_call *call, fg_list shape) {
    const fg_tensor *matrix = &call->inputs[1]->tensor;
    int last = shape.count - 1;
    call->result.tensor.shape =
        (fg_list){4, {1, fg_list_product(shape, 0, last - 1), shape.at[last - 1], matrix->shape.at[0]}};
    fg_layer layer = {.kind = FG_LAYER_CONV, .y = {1, 1, 1, 0}, .x = {1, 1, 1, 0}, .groups = 1};
    FG_TRY(fg_call_finite(call, 1));
    FG_TRY(fg_chain_arrange(&call->result, false, &layer.in, call->error));
    layer.out = (fg_shape){layer.in.height, layer.in.width, (int)shape.at[last]};
    float *weights, *bias;
    FG_TRY(fg_call_add_layer(call, layer, false, &weights, &bias));
    copy_values(matrix, weights);
    call->result.tensor.shape = shape;
    return FG_OK;
}

fg_status fg_lower_matmul(fg_call *call) {
    if (!call->result.chain)
        return fg_fold_matmul(call);
    fg_list shape = call->inputs[0]->tensor.shape;
    fg_list matrix = call->inputs[1]->tensor.shape;
    if (shape.count < 1 || matrix.count != 2 || shape.at[shape.count - 1] != matrix.at[0])
        return refuse_product(call);
    shape.at[shape.count - 1] = matrix.at[1];
    if (call->inputs[0]->tensor.size > (size_t)matrix.at[0])
        return multiply_pixels(call, shape);
    return add_dense(call, (size_t)matrix.at[1], (size_t[]){(size_t)matrix.at[1], 1}, 1, shape);
}

typedef struct {
    fg_list kernel, strides, dilations, pads, output_padding, output_shape;
    int auto_pad;
} geometry;

/* `*list` comes with its defaults, and must keep its length. */
static fg_status take_figures(const fg_call *call, const char *name, int64_t least, fg_list *list) {
    int count = list->count;
    FG_TRY(fg_call_list(call, -1, name, list));
    bool fits = list->count == count;
    for (int i = 0; i < list->count; i++)
        fits &= list->at[i] >= least && list->at[i] <= MAX_FIGURE;
    if (!fits)
        return FG_REFUSE(call, "attribute %s is %s (expected %d values of %" PRId64 " to %d)", name,
                         fg_list_format(*list).text, count, least, MAX_FIGURE);
    return FG_OK;
}

static fg_status take_geometry(const fg_call *call, fg_list weights, geometry *given) {
    static const char *const auto_pads[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    const fg_tensor *output_shape = fg_call_tensor(call, -1, "output_shape");
    *given = (geometry){.kernel = {2, {weights.at[2], weights.at[3]}},
                        .strides = {2, {1, 1}},
                        .dilations = {2, {1, 1}},
                        .pads.count = 4,
                        .output_padding.count = 2};
    FG_TRY(take_figures(call, "kernel_shape", 1, &given->kernel));
    FG_TRY(take_figures(call, "strides", 1, &given->strides));
    FG_TRY(take_figures(call, "dilations", 1, &given->dilations));
    FG_TRY(take_figures(call, "pads", -MAX_FIGURE, &given->pads));
    FG_TRY(take_figures(call, "output_padding", 0, &given->output_padding));
    if (output_shape) {
        given->output_shape.count = output_shape->size == 4 ? 4 : 2; /* some exporters give all four axes */
        FG_TRY(take_figures(call, "output_shape", 1, &given->output_shape));
    }
    if (given->kernel.at[0] != weights.at[2] || given->kernel.at[1] != weights.at[3])
        return FG_REFUSE(call, "attribute kernel_shape is %s (expected that of the weights, %s)",
                         fg_list_format(given->kernel).text, fg_list_format(weights).text);
    return fg_call_choice(call, "auto_pad", auto_pads, &given->auto_pad);
}

/* The specification's formulas for one axis. A size out of range is left for fg_model_add_layer to refuse. */
static fg_window plan_axis(const geometry *given, bool transposed, int axis, int64_t in, int *out_size) {
    int64_t stride = given->strides.at[axis];
    int64_t span = (given->kernel.at[axis] - 1) * given->dilations.at[axis] + 1;
    int64_t pad = given->auto_pad == PAD_GIVEN ? given->pads.at[axis] : 0;
    int64_t pads = given->auto_pad == PAD_GIVEN ? pad + given->pads.at[axis + 2] : 0;
    int64_t full = (in - 1) * stride + span + given->output_padding.at[axis];
    int64_t out = transposed ? full - pads : (in + pads - span + stride) / stride;
    if (given->output_shape.count || given->auto_pad >= PAD_SAME_UPPER) {
        out = transposed ? in * stride : FG_CEIL_DIV(in, stride);
        if (given->output_shape.count)
            out = given->output_shape.at[given->output_shape.count - 2 + axis];
        pads = FG_MAX(transposed ? full - out : (out - 1) * stride + span - in, 0);
        pad = given->auto_pad == PAD_SAME_UPPER ? pads / 2 : pads - pads / 2;
    }
    *out_size = (int)FG_MIN(FG_MAX(out, 0), INT32_MAX);
    return (fg_window){(int)given->kernel.at[axis], (int)stride, (int)given->dilations.at[axis],
                       (int)FG_MIN(pad, INT32_MAX)};
}

/* Conv has [group][output][input][ky][kx] and ConvTranspose [group][input][output][ky][kx]. */
static fg_status copy_kernel(fg_call *call, const fg_layer *layer, float *weights) {
    fg_arena *arena = &call->import->graph.storage.arena;
    fg_tensor kernel = call->inputs[1]->tensor;
    int64_t inputs = layer->kind == FG_LAYER_TCONV ? 1 : 2;
    kernel.shape = (fg_list){4,
                             {layer->groups, kernel.shape.at[0] / layer->groups, kernel.shape.at[1],
                              fg_list_product(kernel.shape, 2, 4)}};
    FG_TRY(
        fg_tensor_transpose(arena, &kernel, (fg_list){4, {3, inputs, 0, 3 - inputs}}, &kernel, call->error));
    copy_values(&kernel, weights);
    fg_arena_pop(arena);
    return FG_OK;
}

static fg_status plan_channels(const fg_call *call, fg_layer *layer) {
    fg_list in = call->inputs[0]->tensor.shape;
    fg_list weights = call->inputs[1]->tensor.shape;
    const fg_tensor *bias = fg_call_tensor(call, 2, "");
    int64_t groups = fg_call_integer(call, "group", 1);
    bool transposed = layer->kind == FG_LAYER_TCONV;
    if (!call->result.chain || in.count != 4 || weights.count != 4)
        return FG_REFUSE(call, "shapes %s and %s (expected a feature map and weights of a 2-D convolution)",
                         fg_list_format(in).text, fg_list_format(weights).text);
    if (groups < 1 || groups > weights.at[0] || weights.at[0] % groups ||
        in.at[1] != (transposed ? weights.at[0] : weights.at[1] * groups))
        return FG_REFUSE(
            call, "weights of shape %s with attribute group %" PRId64 " do not fit an input of shape %s",
            fg_list_format(weights).text, groups, fg_list_format(in).text);
    layer->groups = (int)groups;
    layer->out.channels = (int)(transposed ? weights.at[1] * groups : weights.at[0]);
    if (bias && bias->size != (size_t)layer->out.channels)
        return FG_REFUSE(call, "the bias has %zu values (expected %d)", bias->size, layer->out.channels);
    return FG_OK;
}

fg_status fg_lower_convolution(fg_call *call) {
    fg_layer layer = {.kind = (fg_layer_kind)call->entry->variant};
    geometry given;
    FG_TRY(plan_channels(call, &layer));
    FG_TRY(take_geometry(call, call->inputs[1]->tensor.shape, &given));
    FG_TRY(fg_call_finite(call, 1));
    FG_TRY(fg_call_finite(call, 2));
    FG_TRY(fg_chain_arrange(&call->result, true, &layer.in, call->error));
    layer.y = plan_axis(&given, layer.kind == FG_LAYER_TCONV, 0, layer.in.height, &layer.out.height);
    layer.x = plan_axis(&given, layer.kind == FG_LAYER_TCONV, 1, layer.in.width, &layer.out.width);
    float *weights, *bias;
    FG_TRY(fg_call_add_layer(call, layer, true, &weights, &bias));
    copy_values(fg_call_tensor(call, 2, ""), bias);
    return copy_kernel(call, &layer, weights);
}
