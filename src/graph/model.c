#include "graph/model.h"

#include <stdlib.h>
#include <string.h>

enum {
    ARRAY_ALIGNMENT = 16,
    MAX_WINDOW_FIGURE = 1 << 12,
    MAX_SIDE = 1 << 16, /* with MAX_WINDOW_FIGURE, keeps every position within an int */
};

bool fg_layer_is_convolution(const fg_layer *layer) {
    return layer->kind == FG_LAYER_CONV || layer->kind == FG_LAYER_TCONV;
}

void fg_model_free(fg_model *model) {
    free(model->parameters);
    model->parameters = NULL;
}

size_t fg_model_largest_map(const fg_model *model) {
    size_t largest = fg_model_input_size(model);
    for (int i = 0; i < model->layer_count; i++)
        largest = FG_MAX(largest, fg_shape_size(model->layers[i].out));
    return largest;
}

size_t fg_layer_bias_count(const fg_layer *layer) {
    switch (layer->kind) {
    case FG_LAYER_DENSE:
        return fg_shape_size(layer->out);
    case FG_LAYER_AFFINE:
        return (size_t)layer->period;
    case FG_LAYER_RESIZE:
    case FG_LAYER_GATHER:
        return 0;
    default:
        return (size_t)layer->out.channels;
    }
}

size_t fg_layer_weight_count(const fg_layer *layer) {
    switch (layer->kind) {
    case FG_LAYER_DENSE:
        return fg_shape_size(layer->in) * fg_shape_size(layer->out);
    case FG_LAYER_CONV:
    case FG_LAYER_TCONV: {
        size_t per_tap = (size_t)(layer->in.channels / layer->groups) * (size_t)layer->out.channels;
        size_t taps = (size_t)layer->y.kernel * (size_t)layer->x.kernel;
        return per_tap > FG_MAX_PARAMETERS ? per_tap : per_tap * taps; /* too many either way; cannot wrap */
    }
    case FG_LAYER_RESIZE:
        return ((size_t)layer->out.height + (size_t)layer->out.width) * (sizeof(fg_blend) / sizeof(float));
    case FG_LAYER_GATHER:
        return fg_shape_size(layer->out);
    default:
        return fg_layer_bias_count(layer);
    }
}

static double taps_inside(fg_layer_kind kind, fg_window window, int in_size, int out_size) {
    double count = 0;
    for (int out = 0; out < out_size; out++)
        for (int tap = 0; tap < window.kernel; tap++)
            count += fg_window_source(kind, window, in_size, out, tap) >= 0;
    return count;
}

double fg_layer_flops(const fg_layer *layer) {
    if (layer->kind == FG_LAYER_DENSE)
        return 2 * (double)fg_layer_weight_count(layer);
    if (!fg_layer_is_convolution(layer))
        return 0;
    return 2 * taps_inside(layer->kind, layer->y, layer->in.height, layer->out.height) *
           taps_inside(layer->kind, layer->x, layer->in.width, layer->out.width) * layer->in.channels /
           layer->groups * layer->out.channels;
}

const char *fg_layer_name(const fg_layer *layer) {
    static const char *const names[] = {
        [FG_LAYER_DENSE] = "dense",
        [FG_LAYER_CONV] = "conv",
        [FG_LAYER_TCONV] = "tconv",
        [FG_LAYER_AFFINE] = "affine",
        [FG_LAYER_INSTANCE_NORM] = "instance_norm",
        [FG_LAYER_RESIZE] = "resize",
        [FG_LAYER_GATHER] = "gather",
    };
    return names[layer->kind];
}

fg_status fg_model_add_parameters(fg_model *model, size_t count, size_t *offset, fg_error *error) {
    if (count > FG_MAX_PARAMETERS - model->parameter_count)
        return FG_FAIL(error, FG_BAD_INPUT, "the model needs more than the limit of %d parameters",
                       FG_MAX_PARAMETERS);
    *offset = model->parameter_count;
    if (count == 0)
        return FG_OK;
    size_t total = *offset + FG_ROUND_UP(count, ARRAY_ALIGNMENT);
    float *grown = realloc(model->parameters, total * sizeof(float));
    if (!grown)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu parameters", total);
    memset(grown + *offset, 0, (total - *offset) * sizeof(float));
    model->parameters = grown;
    model->parameter_count = total;
    return FG_OK;
}

static fg_status check_shape(fg_shape shape, fg_error *error) {
    if (shape.height < 1 || shape.width < 1 || shape.channels < 1 || shape.height > MAX_SIDE ||
        shape.width > MAX_SIDE || fg_shape_size(shape) > FG_MAX_MAP_SIZE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "a feature map is %dx%dx%d (expected sides of 1 to %d and at most %d values)",
                       shape.height, shape.width, shape.channels, MAX_SIDE, FG_MAX_MAP_SIZE);
    return FG_OK;
}

static fg_status check_window(fg_window window, fg_error *error) {
    int smallest = FG_MIN(window.kernel, FG_MIN(window.stride, window.dilation));
    int largest = FG_MAX(window.kernel, FG_MAX(window.stride, window.dilation));
    if (smallest < 1 || largest > MAX_WINDOW_FIGURE || window.pad < -MAX_SIDE || window.pad > MAX_SIDE)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "kernel %d, stride %d, dilation %d, pad %d (expected 1 to %d, and a pad of at most %d)",
            window.kernel, window.stride, window.dilation, window.pad, MAX_WINDOW_FIGURE, MAX_SIDE);
    return FG_OK;
}

static fg_status check_layer(const fg_model *model, const fg_layer *layer, fg_error *error) {
    if (model->layer_count == FG_MAX_LAYERS)
        return FG_FAIL(error, FG_BAD_INPUT, "the model has more than the limit of %d layers", FG_MAX_LAYERS);
    FG_TRY(check_shape(layer->in, error));
    FG_TRY(check_shape(layer->out, error));
    size_t given = model->layer_count ? fg_shape_size(fg_model_image(model)) : fg_model_input_size(model);
    if (fg_shape_size(layer->in) != given)
        return FG_FAIL(error, FG_BAD_INPUT, "a %s layer reads %zu values (expected the %zu before it)",
                       fg_layer_name(layer), fg_shape_size(layer->in), given);
    if (!fg_layer_is_convolution(layer))
        return FG_OK;
    FG_TRY(check_window(layer->y, error));
    FG_TRY(check_window(layer->x, error));
    if (layer->groups < 1 || layer->in.channels % layer->groups || layer->out.channels % layer->groups)
        return FG_FAIL(error, FG_BAD_INPUT, "%d groups (expected a divisor of both %d and %d channels)",
                       layer->groups, layer->in.channels, layer->out.channels);
    return FG_OK;
}

fg_status fg_model_add_layer(fg_model *model, fg_layer layer, fg_layer **added, fg_error *error) {
    FG_TRY(check_layer(model, &layer, error));
    FG_TRY(fg_model_add_parameters(model, fg_layer_weight_count(&layer), &layer.weights, error));
    FG_TRY(fg_model_add_parameters(model, fg_layer_bias_count(&layer), &layer.bias, error));
    model->row_size = model->latent_size;
    *added = &model->layers[model->layer_count++];
    **added = layer;
    return FG_OK;
}

void fg_model_fold_affine(fg_model *model, const fg_layer *layer, const double *scale, const double *shift,
                          size_t period) {
    float *weights = model->parameters + layer->weights;
    float *bias = model->parameters + layer->bias;
    size_t weight_count = fg_layer_weight_count(layer);
    size_t bias_count = fg_layer_bias_count(layer);
    for (size_t start = 0; start < weight_count; start += period)
        for (size_t i = 0; i < period; i++)
            weights[start + i] = (float)(weights[start + i] * scale[i]);
    for (size_t i = 0; i < bias_count; i++)
        bias[i] = (float)(bias[i] * scale[i % period] + shift[i % period]);
}

double fg_model_flops(const fg_model *model) {
    double flops = 0;
    for (int i = 0; i < model->layer_count; i++)
        flops += fg_layer_flops(&model->layers[i]);
    return flops;
}

const char *fg_model_layer_kind(const fg_model *model, int layer) {
    return fg_layer_name(&model->layers[layer]);
}

double fg_model_layer_flops(const fg_model *model, int layer) {
    return fg_layer_flops(&model->layers[layer]);
}

fg_status fg_model_serialize(const fg_model *model, void **bytes, size_t *size, fg_error *error) {
    *size = sizeof *model;
    *bytes = malloc(*size);
    if (!*bytes)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's description");
    memcpy(*bytes, model, *size);
    return FG_OK;
}

fg_status fg_model_deserialize(const void *bytes, size_t size, fg_model *model, fg_error *error) {
    if (size != sizeof *model)
        return FG_FAIL(error, FG_FAILURE, "the model's description comes from another build");
    memcpy(model, bytes, size);
    model->parameters = NULL;
    return FG_OK;
}
