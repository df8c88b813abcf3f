#include "graph/simplify.h"

#include "cpu/tables.h"

/* Layers are copied from one model to the other, one or two at a time. */
typedef struct {
    const fg_model *from;
    fg_model *to;
    fg_error *error;
} rewrite;

fg_model fg_model_take_layers(fg_model *model) {
    fg_model taken = *model;
    memset(model->layers, 0, sizeof model->layers);
    model->layer_count = 0;
    model->parameter_count = 0;
    model->parameters = NULL;
    return taken;
}

/* Adds `layer`, with the bias of `source` repeated as often as it takes. */
static fg_status add(const rewrite *pass, fg_layer layer, const fg_layer *source, float **weights) {
    fg_layer *added = NULL;
    FG_TRY(fg_model_add_layer(pass->to, layer, &added, pass->error));
    size_t biases = fg_layer_bias_count(source);
    for (size_t i = 0; i < fg_layer_bias_count(added); i += biases)
        memcpy(pass->to->parameters + added->bias + i, pass->from->parameters + source->bias,
               biases * sizeof(float));
    *weights = pass->to->parameters + added->weights;
    return FG_OK;
}

static fg_status copy(const rewrite *pass, const fg_layer *layer, float **weights) {
    FG_TRY(add(pass, *layer, layer, weights));
    memcpy(*weights, pass->from->parameters + layer->weights, fg_layer_weight_count(layer) * sizeof(float));
    return FG_OK;
}

static size_t tap_size(const fg_layer *layer) {
    return (size_t)(layer->in.channels / layer->groups) * (size_t)layer->out.channels;
}

static const float *tap_weights(const rewrite *pass, const fg_layer *layer, int y, int x) {
    return pass->from->parameters + layer->weights + (size_t)(y * layer->x.kernel + x) * tap_size(layer);
}

static bool spreads_one_pixel(const fg_layer *layer) {
    return fg_layer_is_convolution(layer) && layer->groups == 1 && layer->in.height * layer->in.width == 1 &&
           layer->out.height <= 2 * layer->y.kernel && layer->out.width <= 2 * layer->x.kernel;
}

/* The tap that joins the only input to an output position, or -1. */
static int only_tap(fg_layer_kind kind, fg_window window, int position) {
    int tap = window.kernel - 1;
    while (tap >= 0 && fg_window_source(kind, window, 1, position, tap) != 0)
        tap--;
    return tap;
}

/* A convolution of a single pixel is a dense layer: PyTorch's DCGANs start with one. */
static fg_status make_dense(const rewrite *pass, const fg_layer *layer) {
    fg_layer dense = {
        .kind = FG_LAYER_DENSE, .in = layer->in, .out = layer->out, .activation = layer->activation};
    size_t channels = (size_t)layer->out.channels;
    float *weights = NULL;
    FG_TRY(add(pass, dense, layer, &weights));
    for (int y = 0; y < layer->out.height; y++)
        for (int x = 0; x < layer->out.width; x++, weights += channels) {
            int tap_y = only_tap(layer->kind, layer->y, y);
            int tap_x = only_tap(layer->kind, layer->x, x);
            for (size_t c = 0; tap_y >= 0 && tap_x >= 0 && c < (size_t)layer->in.channels; c++)
                memcpy(weights + c * fg_shape_size(layer->out),
                       tap_weights(pass, layer, tap_y, tap_x) + c * channels, channels * sizeof(float));
        }
    return FG_OK;
}

/* Batch norm after an activation cannot fold backward, but it can fold into a dense layer after it. */
static fg_status fold_into_dense(const rewrite *pass, const fg_layer *affine, const fg_layer *dense) {
    const float *scale = pass->from->parameters + affine->weights;
    const float *shift = pass->from->parameters + affine->bias;
    size_t outputs = fg_shape_size(dense->out);
    float *weights = NULL;
    FG_TRY(copy(pass, dense, &weights));
    float *bias = pass->to->parameters + pass->to->layers[pass->to->layer_count - 1].bias;
    for (size_t i = 0; i < fg_shape_size(dense->in); i++, weights += outputs)
        for (size_t o = 0; o < outputs; o++) {
            bias[o] += shift[i % (size_t)affine->period] * weights[o];
            weights[o] *= scale[i % (size_t)affine->period];
        }
    return FG_OK;
}

static bool repeats_evenly(const float *blends, int first, int in_size, int out_size) {
    for (int i = 0; i < out_size; i++) {
        fg_blend blend = fg_blend_at(blends, first + i);
        if (out_size % in_size || blend.low != i / (out_size / in_size) || blend.high != blend.low)
            return false;
    }
    return true;
}

static bool is_small_and_unstrided(fg_window window, int in_size, int out_size) {
    return window.stride == 1 && window.dilation == 1 && window.kernel <= 64 && out_size / in_size <= 8;
}

static bool upsamples_for(const rewrite *pass, const fg_layer *resize, const fg_layer *next) {
    const float *blends = pass->from->parameters + resize->weights;
    return resize->kind == FG_LAYER_RESIZE && fg_layer_is_convolution(next) &&
           next->in.height == resize->out.height && next->in.width == resize->out.width &&
           is_small_and_unstrided(next->y, resize->in.height, resize->out.height) &&
           is_small_and_unstrided(next->x, resize->in.width, resize->out.width) &&
           repeats_evenly(blends, 0, resize->in.height, resize->out.height) &&
           repeats_evenly(blends, resize->out.height, resize->in.width, resize->out.width);
}

static fg_window merged_window(fg_layer_kind kind, fg_window window, int factor) {
    int pad = kind == FG_LAYER_CONV ? window.kernel - 1 - window.pad : window.pad;
    return (fg_window){.kernel = window.kernel + factor - 1, .stride = factor, .dilation = 1, .pad = pad};
}

/* Repeating pixels and then convolving is one transposed convolution, each of whose taps sums those that met
 * copies of one pixel. For a kernel of 3 after doubling, that is 4 products for each output instead of 9. */
static fg_status merge_upsampling(const rewrite *pass, const fg_layer *resize, const fg_layer *layer) {
    fg_layer merged = *layer;
    merged.kind = FG_LAYER_TCONV;
    merged.in = resize->in;
    merged.y = merged_window(layer->kind, layer->y, resize->out.height / resize->in.height);
    merged.x = merged_window(layer->kind, layer->x, resize->out.width / resize->in.width);
    float *weights = NULL;
    FG_TRY(add(pass, merged, layer, &weights));
    int taps = layer->y.kernel * layer->x.kernel;
    size_t size = tap_size(layer);
    for (int tap = 0; tap < taps; tap++) {
        const float *from = tap_weights(pass, layer, 0, layer->kind == FG_LAYER_CONV ? taps - 1 - tap : tap);
        for (int y = 0; y < merged.y.stride; y++)
            for (int x = 0; x < merged.x.stride; x++) {
                int target = (tap / layer->x.kernel + y) * merged.x.kernel + tap % layer->x.kernel + x;
                for (size_t i = 0; i < size; i++)
                    weights[(size_t)target * size + i] += from[i];
            }
    }
    return FG_OK;
}

static fg_status rewrite_layers(const rewrite *pass) {
    const fg_model *from = pass->from;
    size_t table = (size_t)from->class_count * (size_t)from->label_size;
    FG_TRY(fg_model_add_parameters(pass->to, table, &pass->to->label_table, pass->error));
    if (table)
        memcpy(pass->to->parameters, fg_model_label_row(from, 0), table * sizeof(float));
    for (int i = 0; i < from->layer_count; i++) {
        const fg_layer *layer = &from->layers[i];
        bool may_merge = i + 1 < from->layer_count && layer->activation.kind == FG_ACTIVATION_NONE;
        float *weights = NULL;
        if (may_merge && layer->kind == FG_LAYER_AFFINE && layer[1].kind == FG_LAYER_DENSE)
            FG_TRY(fold_into_dense(pass, layer, &from->layers[++i]));
        else if (may_merge && upsamples_for(pass, layer, layer + 1))
            FG_TRY(merge_upsampling(pass, layer, &from->layers[++i]));
        else
            FG_TRY(spreads_one_pixel(layer) ? make_dense(pass, layer) : copy(pass, layer, &weights));
    }
    return FG_OK;
}

fg_status fg_model_simplify(fg_model *model, fg_error *error) {
    fg_model from = fg_model_take_layers(model);
    fg_status status = rewrite_layers(&(rewrite){&from, model, error});
    fg_model_free(&from);
    return status;
}
