#include "import/synthetic.h"

#include "cpu/tables.h"

#include <stdlib.h>
#include <string.h>

enum {
    LABEL_SIZE = 6,
    MAX_FIGURE = 1 << 14, /* keeps the product of two figures within an int */
};

typedef struct {
    const char *at; /* the next character of the list */
    bool malformed;
    uint64_t random;
    double mean_square; /* expected of the values that the next layer reads */
} builder;

static bool take(builder *build, const char *word) {
    bool found = strncmp(build->at, word, strlen(word)) == 0;
    build->at += found ? strlen(word) : 0;
    return found;
}

static int take_number(builder *build, int least) {
    char *end = NULL;
    long value = strtol(build->at, &end, 10);
    if (end == build->at || value < least || value > MAX_FIGURE) {
        build->malformed = true;
        return 1;
    }
    build->at = end;
    return (int)value;
}

static int take_option(builder *build, const char *letter, int least, int otherwise) {
    return take(build, letter) ? take_number(build, least) : otherwise;
}

static int take_required(builder *build, const char *separator) {
    build->malformed |= !take(build, separator);
    return take_number(build, 1);
}

static fg_layer parse_convolution(builder *build, fg_layer_kind kind, fg_shape in) {
    bool transposed = kind == FG_LAYER_TCONV;
    fg_window window = {.kernel = take_number(build, 1)};
    window.stride = take_option(build, "s", 1, transposed ? 2 : 1);
    window.dilation = take_option(build, "d", 1, 1);
    int groups = take_option(build, "g", 1, 1);
    int overlap = (window.kernel - 1) * window.dilation + 1 - window.stride;
    window.pad = take_option(build, "p", -MAX_FIGURE, FG_MAX(overlap, 0) / 2);
    int extra = take_option(build, "e", -MAX_FIGURE, 0);
    fg_shape out = {
        (transposed ? in.height * window.stride : FG_CEIL_DIV(in.height, window.stride)) + extra,
        (transposed ? in.width * window.stride : FG_CEIL_DIV(in.width, window.stride)) + extra,
        take_required(build, ":"),
    };
    return (fg_layer){.kind = kind, .in = in, .out = out, .y = window, .x = window, .groups = groups};
}

static fg_layer parse_layer(builder *build, fg_shape in, bool *linear) {
    fg_layer layer = {.in = in, .out = in};
    *linear = take(build, "linear");
    if (*linear || take(build, "nearest")) {
        layer.kind = FG_LAYER_RESIZE;
        layer.out.height = layer.out.width = take_required(build, ":");
    } else if (take(build, "affine")) {
        layer.kind = FG_LAYER_AFFINE;
        layer.period = in.channels;
    } else if (take(build, "norm")) {
        layer.kind = FG_LAYER_INSTANCE_NORM;
        layer.epsilon = 1e-5f;
    } else if (take(build, "flip")) {
        layer.kind = FG_LAYER_GATHER;
    } else if (take(build, "k")) {
        layer = parse_convolution(build, FG_LAYER_TCONV, in);
    } else if (take(build, "c")) {
        layer = parse_convolution(build, FG_LAYER_CONV, in);
    } else {
        layer.kind = FG_LAYER_DENSE;
        layer.out.height = take_number(build, 1);
        layer.out.width = take_required(build, "x");
        layer.out.channels = take_required(build, "x");
    }
    return layer;
}

static fg_activation parse_activation(builder *build) {
    static const struct {
        const char *name;
        fg_activation activation;
    } names[] = {
        {"/none", {FG_ACTIVATION_NONE, 0, 0}},
        {"/relu", {FG_ACTIVATION_RELU, 0, 0}},
        {"/leaky", {FG_ACTIVATION_LEAKY_RELU, 0.2f, 0}},
        {"/elu", {FG_ACTIVATION_ELU, 1, 1}},
        {"/selu", {FG_ACTIVATION_ELU, 1.6732632f, 1.050701f}},
        {"/tanh", {FG_ACTIVATION_TANH, 0, 0}},
        {"/sigmoid", {FG_ACTIVATION_SIGMOID, 0, 0}},
    };
    for (size_t i = 0; i < FG_LENGTH(names); i++)
        if (take(build, names[i].name))
            return names[i].activation;
    return (fg_activation){.kind = *build->at ? FG_ACTIVATION_RELU : FG_ACTIVATION_TANH};
}

/* Uniform values of the given mean and standard deviation, from Knuth's 64-bit congruential generator. */
static void fill_random(builder *build, float *values, size_t count, double mean, double deviation) {
    for (size_t i = 0; i < count; i++) {
        build->random = build->random * 6364136223846793005u + 1442695040888963407u;
        values[i] = (float)(mean + deviation * sqrt(3) * ((double)(build->random >> 11) * 0x1p-52 - 1));
    }
}

static void fill_blends(float *weights, int first, int in_size, int out_size, bool linear) {
    for (int i = 0; i < out_size; i++) {
        double position = (double)i * in_size / out_size;
        int low = (int)position;
        fg_blend between = {low, FG_MIN(low + 1, in_size - 1), (float)(position - low)};
        fg_blend_set(weights, first + i, linear ? between : (fg_blend){low, low, 0});
    }
}

static void fill_layer(builder *build, fg_model *model, const fg_layer *layer, bool linear) {
    float *weights = model->parameters + layer->weights;
    size_t count = fg_layer_weight_count(layer);
    double terms = fg_layer_flops(layer) / 2 / (double)fg_shape_size(layer->out);
    double deviation = *build->at ? 1 : 0.7;
    if (layer->kind == FG_LAYER_RESIZE) {
        fill_blends(weights, 0, layer->in.height, layer->out.height, linear);
        fill_blends(weights, layer->out.height, layer->in.width, layer->out.width, linear);
    } else if (layer->kind == FG_LAYER_GATHER) {
        for (size_t i = 0; i < count; i++)
            fg_index_set(weights, i, (int32_t)(count - 1 - i));
    } else if (terms > 0) {
        fill_random(build, weights, count, 0, deviation / sqrt(terms * build->mean_square));
    } else {
        fill_random(build, weights, count, deviation, 0.2);
    }
    fill_random(build, model->parameters + layer->bias, fg_layer_bias_count(layer), 0, 0.1);
    build->mean_square = layer->activation.kind == FG_ACTIVATION_NONE ? 1 : 0.5;
}

static fg_status add_input(builder *build, fg_model *model, fg_error *error) {
    model->latent_size = take_number(build, 1);
    model->class_count = take_option(build, "+", 1, 0);
    model->label_size = model->class_count ? LABEL_SIZE : 0;
    size_t count = (size_t)model->class_count * LABEL_SIZE;
    FG_TRY(fg_model_add_parameters(model, count, &model->label_table, error));
    fill_random(build, model->parameters, count, 0, sqrt(build->mean_square));
    return FG_OK;
}

static fg_status add_layers(builder *build, fg_model *model, fg_error *error) {
    FG_TRY(add_input(build, model, error));
    fg_shape map = {1, 1, (int)fg_model_input_size(model)};
    while (!build->malformed && take(build, ",")) {
        bool linear = false;
        fg_layer layer = parse_layer(build, map, &linear);
        layer.activation = parse_activation(build);
        if (build->malformed)
            break;
        fg_layer *added = NULL;
        FG_TRY(fg_model_add_layer(model, layer, &added, error));
        fill_layer(build, model, added, linear);
        map = layer.out;
        model->low = layer.activation.kind == FG_ACTIVATION_SIGMOID ? 0 : -1;
    }
    if (build->malformed || *build->at || model->layer_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "stopped at '%s' (expected a list like 100,4x4x512,k4:256,k4:3)",
                       build->at);
    return FG_OK;
}

fg_status fg_model_synthesize(const char *layers, uint64_t seed, fg_model *model, fg_error *error) {
    *model = (fg_model){.distribution = FG_DISTRIBUTION_UNIFORM, .high = 1};
    builder build = {.at = layers, .random = seed, .mean_square = 1.0 / 3};
    fg_status status = add_layers(&build, model, error);
    if (status != FG_OK) {
        fg_error_prefix(error, "layers '%s'", layers);
        fg_model_free(model);
    }
    return status;
}
