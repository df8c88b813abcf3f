#include "cpu/reference.h"

#include "cpu/tables.h"

/* Where pixel (y, x) of a map starts. */
static size_t pixel(fg_shape shape, int y, int x) {
    return ((size_t)y * (size_t)shape.width + (size_t)x) * (size_t)shape.channels;
}

static void add_scaled(double *restrict sums, const float *restrict weights, double value, size_t count) {
    if (value == 0)
        return; /* weights are finite, so this changes nothing but the time */
    for (size_t i = 0; i < count; i++)
        sums[i] += value * weights[i];
}

static void dense(const fg_layer *layer, const float *weights, const float *bias, const double *in,
                  double *out) {
    size_t outputs = fg_shape_size(layer->out);
    for (size_t o = 0; o < outputs; o++)
        out[o] = bias[o];
    for (size_t i = 0; i < fg_shape_size(layer->in); i++)
        add_scaled(out, weights + i * outputs, in[i], outputs);
}

/* Adds one input pixel to one output pixel through one tap's weights. */
static void add_tap(const fg_layer *layer, const float *weights, const double *in, double *out) {
    size_t inputs = (size_t)(layer->in.channels / layer->groups);
    size_t outputs = (size_t)(layer->out.channels / layer->groups);
    for (size_t group = 0; group < (size_t)layer->groups; group++)
        for (size_t c = 0; c < inputs; c++)
            add_scaled(out + group * outputs, weights + c * (size_t)layer->out.channels + group * outputs,
                       in[group * inputs + c], outputs);
}

/* A convolution and its transpose join the same pairs of pixels: one in the map that the stride steps
 * over (`coarse`), and one in the map that the kernel lies on (`fine`). They differ in which is the input. */
static void convolution(const fg_layer *layer, const float *weights, const float *bias, const double *in,
                        double *out) {
    int transposed = layer->kind == FG_LAYER_TCONV;
    fg_shape coarse = transposed ? layer->in : layer->out;
    fg_shape fine = transposed ? layer->out : layer->in;
    size_t tap_size = (size_t)(layer->in.channels / layer->groups) * (size_t)layer->out.channels;
    for (size_t i = 0; i < fg_shape_size(layer->out); i++)
        out[i] = bias[i % (size_t)layer->out.channels];
    for (int tap = 0; tap < layer->y.kernel * layer->x.kernel; tap++)
        for (int y = 0; y < coarse.height; y++)
            for (int x = 0; x < coarse.width; x++) {
                int fine_y = y * layer->y.stride + tap / layer->x.kernel * layer->y.dilation - layer->y.pad;
                int fine_x = x * layer->x.stride + tap % layer->x.kernel * layer->x.dilation - layer->x.pad;
                if (fine_y < 0 || fine_y >= fine.height || fine_x < 0 || fine_x >= fine.width)
                    continue;
                size_t at_coarse = pixel(coarse, y, x);
                size_t at_fine = pixel(fine, fine_y, fine_x);
                add_tap(layer, weights + (size_t)tap * tap_size, in + (transposed ? at_coarse : at_fine),
                        out + (transposed ? at_fine : at_coarse));
            }
}

static void affine(const fg_layer *layer, const float *weights, const float *bias, const double *in,
                   double *out) {
    size_t period = (size_t)layer->period;
    for (size_t i = 0; i < fg_shape_size(layer->out); i++)
        out[i] = in[i] * weights[i % period] + bias[i % period];
}

static void instance_norm(const fg_layer *layer, const float *weights, const float *bias, const double *in,
                          double *out) {
    size_t channels = (size_t)layer->out.channels;
    size_t size = fg_shape_size(layer->out);
    double pixels = (double)layer->out.height * layer->out.width;
    for (size_t c = 0; c < channels; c++) {
        double mean = 0;
        double variance = 0;
        for (size_t i = c; i < size; i += channels)
            mean += in[i] / pixels;
        for (size_t i = c; i < size; i += channels)
            variance += (in[i] - mean) * (in[i] - mean) / pixels;
        for (size_t i = c; i < size; i += channels)
            out[i] = (in[i] - mean) / sqrt(variance + layer->epsilon) * weights[c] + bias[c];
    }
}

static double blend(double low, double high, double fraction) {
    return low + (high - low) * fraction;
}

static void resize(const fg_layer *layer, const float *weights, const double *in, double *out) {
    for (int y = 0; y < layer->out.height; y++)
        for (int x = 0; x < layer->out.width; x++) {
            fg_blend row = fg_blend_at(weights, y);
            fg_blend column = fg_blend_at(weights, layer->out.height + x);
            for (int c = 0; c < layer->out.channels; c++) {
                const double *channel = in + c;
                double top = blend(channel[pixel(layer->in, row.low, column.low)],
                                   channel[pixel(layer->in, row.low, column.high)], column.fraction);
                double bottom = blend(channel[pixel(layer->in, row.high, column.low)],
                                      channel[pixel(layer->in, row.high, column.high)], column.fraction);
                *out++ = blend(top, bottom, row.fraction);
            }
        }
}

static void gather(const fg_layer *layer, const float *weights, const double *in, double *out) {
    for (size_t i = 0; i < fg_shape_size(layer->out); i++)
        out[i] = in[fg_index_at(weights, i)];
}

static double activate(fg_activation activation, double x) {
    switch (activation.kind) {
    case FG_ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case FG_ACTIVATION_LEAKY_RELU:
        return x < 0 ? activation.alpha * x : x;
    case FG_ACTIVATION_ELU:
        return activation.gamma * (x < 0 ? activation.alpha * expm1(x) : x);
    case FG_ACTIVATION_TANH:
        return tanh(x);
    case FG_ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    default:
        return x;
    }
}

void fg_reference_layer(const fg_layer *layer, const float *parameters, const double *in, double *out) {
    const float *weights = parameters + layer->weights;
    const float *bias = parameters + layer->bias;
    switch (layer->kind) {
    case FG_LAYER_DENSE:
        dense(layer, weights, bias, in, out);
        break;
    case FG_LAYER_CONV:
    case FG_LAYER_TCONV:
        convolution(layer, weights, bias, in, out);
        break;
    case FG_LAYER_AFFINE:
        affine(layer, weights, bias, in, out);
        break;
    case FG_LAYER_INSTANCE_NORM:
        instance_norm(layer, weights, bias, in, out);
        break;
    case FG_LAYER_RESIZE:
        resize(layer, weights, in, out);
        break;
    case FG_LAYER_GATHER:
        gather(layer, weights, in, out);
        break;
    }
    for (size_t i = 0; i < fg_shape_size(layer->out); i++)
        out[i] = activate(layer->activation, out[i]);
}
