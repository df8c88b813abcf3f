/* Activations, normalisations, and arithmetic between a feature map and a constant. */
#include "import/onnx/operators.h"

#include <float.h>
#include <inttypes.h>

static fg_status need_map(const fg_call *call) {
    return call->result.chain ? FG_OK : FG_REFUSE(call, "its input is a constant (expected a feature map)");
}

static fg_tensor scalar(const double *value) {
    return (fg_tensor){.type = FG_TYPE_DOUBLE, .size = 1, .data = value};
}

/* `factor` times the constant or, with a `factor` of 0, one over it. */
static fg_status transform(fg_call *call, double factor, fg_tensor *constant) {
    fg_tensor before = *constant;
    FG_TRY(fg_tensor_create(&call->import->graph.storage.arena, FG_TYPE_DOUBLE, before.shape, constant,
                            call->error));
    for (size_t i = 0; i < before.size; i++)
        fg_tensor_set(constant, i,
                      factor != 0 ? factor * fg_tensor_at(&before, i) : 1 / fg_tensor_at(&before, i));
    return FG_OK;
}

static fg_status take_constant(fg_call *call, int index, fg_tensor *constant) {
    fg_list shape;
    *constant = call->inputs[index]->tensor;
    if (call->inputs[index]->chain || call->inputs[index]->by_class)
        return FG_REFUSE(
            call,
            "both inputs depend on the model's inputs, so the graph branches (expected one chain of layers)");
    FG_TRY(fg_call_finite(call, index));
    FG_TRY(fg_shape_broadcast(call->result.tensor.shape, constant->shape, &shape, call->error));
    if ((size_t)fg_list_product(shape, 0, shape.count) != call->result.tensor.size)
        return FG_REFUSE(call, "the constant's shape %s is larger than one image's, %s",
                         fg_list_format(constant->shape).text,
                         fg_list_format(call->result.tensor.shape).text);
    call->result.tensor.shape = shape;
    return FG_OK;
}

fg_status fg_lower_arithmetic(fg_call *call) {
    static const double minus_one = -1;
    fg_tensor negate = scalar(&minus_one);
    int variant = call->entry->variant;
    if (call->input_count != call->entry->required)
        return FG_REFUSE(call, "%d inputs (expected %d)", call->input_count, call->entry->required);
    int map = variant != FG_FOLD_NEG && call->inputs[1]->chain;
    call->result = *call->inputs[map];
    if (!call->result.chain)
        return fg_fold_elementwise(call);
    if (variant == FG_FOLD_NEG)
        return fg_chain_affine(&call->result, &negate, NULL, call->error);
    if (variant == FG_FOLD_MUL && call->inputs[0]->chain && call->inputs[0]->chain != call->result.chain)
        return fg_label_multiply(call);
    fg_tensor constant;
    FG_TRY(take_constant(call, !map, &constant));
    if (variant == FG_FOLD_DIV || (variant == FG_FOLD_SUB && map == 0))
        FG_TRY(transform(call, variant == FG_FOLD_DIV ? 0 : -1, &constant));
    if (variant == FG_FOLD_MUL || variant == FG_FOLD_DIV)
        return fg_chain_affine(&call->result, &constant, NULL, call->error);
    return fg_chain_affine(&call->result, variant == FG_FOLD_SUB && map == 1 ? &negate : NULL, &constant,
                           call->error);
}

static fg_status activate(fg_call *call, fg_activation_kind kind, double alpha, double gamma) {
    FG_TRY(need_map(call));
    fg_activation activation = {kind, (float)alpha, (float)gamma};
    if (!isfinite(activation.alpha) || !isfinite(activation.gamma))
        return FG_REFUSE(call, "alpha is %g and gamma %g (expected finite numbers)", alpha, gamma);
    return fg_chain_activate(&call->result, activation, call->error);
}

fg_status fg_lower_activation(fg_call *call) {
    fg_activation_kind kind = (fg_activation_kind)call->entry->variant;
    if (kind == FG_ACTIVATION_LEAKY_RELU)
        return activate(call, kind, fg_call_number(call, -1, "alpha", 0.01), 0);
    if (kind != FG_ACTIVATION_ELU)
        return activate(call, kind, 0, 0);
    bool selu = fg_wire_is(call->node->operation, "Selu");
    return activate(call, kind, fg_call_number(call, -1, "alpha", selu ? 1.67326319217681884765625 : 1),
                    fg_call_number(call, -1, "gamma", selu ? 1.05070102214813232421875 : 1));
}

fg_status fg_lower_prelu(fg_call *call) {
    if (call->inputs[1]->tensor.size != 1)
        return FG_REFUSE(call, "the slope has %zu values (expected 1)", call->inputs[1]->tensor.size);
    return activate(call, FG_ACTIVATION_LEAKY_RELU, fg_call_number(call, 1, "", 0), 0);
}

/* max(x, low) is relu(x - low) + low, and min(x, high) is high - relu(high - x). */
static fg_status limit(fg_call *call, double sign, double bound) {
    double moved = -sign * bound;
    fg_tensor scale = scalar(&sign);
    fg_tensor before = scalar(&moved);
    fg_tensor after = scalar(&bound);
    bool is_relu = sign == 1 && bound == 0;
    if (!is_relu)
        FG_TRY(fg_chain_affine(&call->result, &scale, &before, call->error));
    FG_TRY(activate(call, FG_ACTIVATION_RELU, 0, 0));
    return is_relu ? FG_OK : fg_chain_affine(&call->result, &scale, &after, call->error);
}

fg_status fg_lower_clip(fg_call *call) {
    static const double largest = 256; /* moving values by more would round them coarsely */
    double bounds[2] = {fg_call_number(call, 1, "min", -FLT_MAX), fg_call_number(call, 2, "max", FLT_MAX)};
    FG_TRY(need_map(call));
    for (int i = 0; i < 2; i++) {
        double sign = i ? -1 : 1;
        if (sign * bounds[i] <= -FLT_MAX)
            continue;
        if (!(fabs(bounds[i]) <= largest))
            return FG_REFUSE(call, "%s is %g (expected -%g to %g, or none)", i ? "max" : "min", bounds[i],
                             largest, largest);
        FG_TRY(limit(call, sign, bounds[i]));
    }
    return FG_OK;
}

/* Inputs 1 to `last` must each hold a finite value for every channel. */
static fg_status check_channels(const fg_call *call, int last) {
    fg_list shape = call->result.tensor.shape;
    FG_TRY(need_map(call));
    for (int i = 1; i <= last; i++) {
        if (shape.count < 2 || shape.at[0] != 1 || call->inputs[i]->tensor.size != (size_t)shape.at[1])
            return FG_REFUSE(call, "input %d has %zu values (expected one for each channel of shape %s)", i,
                             call->inputs[i]->tensor.size, fg_list_format(shape).text);
        FG_TRY(fg_call_finite(call, i));
    }
    return FG_OK;
}

fg_status fg_lower_batch_norm(fg_call *call) {
    if (fg_call_integer(call, "training_mode", 0) || call->node->output_count > 1 ||
        !fg_call_integer(call, "is_test", call->import->graph.opset > 6))
        return FG_REFUSE(call,
                         "attribute training_mode is 1, so an image would depend on its batch (expected 0); "
                         "call eval() before exporting");
    FG_TRY(check_channels(call, 4));
    fg_list shape = call->result.tensor.shape;
    for (int axis = 2; axis < shape.count; axis++)
        shape.at[axis] = 1;
    fg_tensor scale, shift;
    FG_TRY(fg_tensor_create(&call->import->graph.storage.arena, FG_TYPE_DOUBLE, shape, &scale, call->error));
    FG_TRY(fg_tensor_create(&call->import->graph.storage.arena, FG_TYPE_DOUBLE, shape, &shift, call->error));
    double epsilon = fg_call_number(call, -1, "epsilon", 1e-5f);
    for (size_t c = 0; c < scale.size; c++) {
        double variance = fg_tensor_at(&call->inputs[4]->tensor, c);
        if (!(variance + epsilon > 0))
            return FG_REFUSE(call, "variance %zu is %g and attribute epsilon %g (expected a positive sum)", c,
                             variance, epsilon);
        double factor = fg_tensor_at(&call->inputs[1]->tensor, c) / sqrt(variance + epsilon);
        fg_tensor_set(&scale, c, factor);
        fg_tensor_set(&shift, c,
                      fg_tensor_at(&call->inputs[2]->tensor, c) -
                          fg_tensor_at(&call->inputs[3]->tensor, c) * factor);
    }
    return fg_chain_affine(&call->result, &scale, &shift, call->error);
}

fg_status fg_lower_instance_norm(fg_call *call) {
    FG_TRY(check_channels(call, 2));
    fg_list shape = call->result.tensor.shape;
    fg_layer layer = {.kind = FG_LAYER_INSTANCE_NORM,
                      .epsilon = (float)fg_call_number(call, -1, "epsilon", 1e-5f)};
    if (!(layer.epsilon >= 0 && layer.epsilon <= FLT_MAX))
        return FG_REFUSE(call, "attribute epsilon is %g (expected 0 or more)", layer.epsilon);
    /* Only the channels matter, so any other rank (exporters write GroupNorm with 3 axes) is made 4. */
    int64_t pixels = fg_list_product(shape, 2, shape.count);
    int64_t width = shape.count == 4 ? shape.at[3] : FG_MIN(pixels & -pixels, 1024);
    call->result.tensor.shape = (fg_list){4, {1, shape.at[1], pixels / width, width}};
    FG_TRY(fg_chain_arrange(&call->result, true, &layer.in, call->error));
    layer.out = layer.in;
    float *weights, *bias;
    FG_TRY(fg_call_add_layer(call, layer, true, &weights, &bias));
    for (size_t c = 0; c < (size_t)layer.in.channels; c++) {
        weights[c] = (float)fg_tensor_at(&call->inputs[1]->tensor, c);
        bias[c] = (float)fg_tensor_at(&call->inputs[2]->tensor, c);
    }
    call->result.tensor.shape = shape;
    return FG_OK;
}
