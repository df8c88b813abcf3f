#include "cpu/plain.h"

#include "cpu/tables.h"

enum {
    NORM_CHANNELS = 64, /* normalised at once */
};

typedef struct {
    const fg_layer *layer;
    const float *weights, *bias, *in;
} operands;

static const float *input_pixel(const operands *with, int y, int x) {
    fg_shape shape = with->layer->in;
    return with->in + ((size_t)y * (size_t)shape.width + (size_t)x) * (size_t)shape.channels;
}

static void add_tap(const fg_layer *layer, const float *weights, const float *in, float *restrict out) {
    int inputs = layer->in.channels / layer->groups;
    int outputs = layer->out.channels / layer->groups;
    if (inputs == 1 && outputs == 1) { /* depthwise: the loop over groups is the one to vectorise */
        for (int k = 0; k < layer->groups; k++)
            out[k] += in[k] * weights[k];
        return;
    }
    for (int c = 0; c < inputs; c++, weights += layer->out.channels)
        for (int group = 0; group < layer->groups; group++) {
            float value = in[group * inputs + c];
            for (int k = group * outputs; value != 0 && k < (group + 1) * outputs; k++)
                out[k] += value * weights[k];
        }
}

static void convolve_pixel(const operands *with, int y, int x, float *out) {
    const fg_layer *layer = with->layer;
    size_t tap_size = (size_t)(layer->in.channels / layer->groups) * (size_t)layer->out.channels;
    memcpy(out, with->bias, (size_t)layer->out.channels * sizeof(float));
    for (int tap_y = 0; tap_y < layer->y.kernel; tap_y++) {
        int in_y = fg_window_source(layer->kind, layer->y, layer->in.height, y, tap_y);
        for (int tap_x = 0; in_y >= 0 && tap_x < layer->x.kernel; tap_x++) {
            int in_x = fg_window_source(layer->kind, layer->x, layer->in.width, x, tap_x);
            if (in_x >= 0)
                add_tap(layer, with->weights + (size_t)(tap_y * layer->x.kernel + tap_x) * tap_size,
                        input_pixel(with, in_y, in_x), out);
        }
    }
}

static void resize_pixel(const operands *with, int y, int x, float *restrict out) {
    int channels = with->layer->out.channels;
    fg_blend row = fg_blend_at(with->weights, y);
    fg_blend column = fg_blend_at(with->weights, with->layer->out.height + x);
    const float *top_left = input_pixel(with, row.low, column.low);
    const float *top_right = input_pixel(with, row.low, column.high);
    const float *bottom_left = input_pixel(with, row.high, column.low);
    const float *bottom_right = input_pixel(with, row.high, column.high);
    if (top_left == bottom_right) {
        memcpy(out, top_left, (size_t)channels * sizeof(float));
        return;
    }
    for (int c = 0; c < channels; c++) {
        float top = top_left[c] + (top_right[c] - top_left[c]) * column.fraction;
        float bottom = bottom_left[c] + (bottom_right[c] - bottom_left[c]) * column.fraction;
        out[c] = top + (bottom - top) * row.fraction;
    }
}

static void each_pixel(const operands *with, void (*make)(const operands *, int, int, float *), float *out) {
    fg_shape shape = with->layer->out;
    for (int y = 0; y < shape.height; y++)
        for (int x = 0; x < shape.width; x++, out += shape.channels)
            make(with, y, x, out);
}

static void affine(const operands *with, float *restrict out) {
    size_t period = (size_t)with->layer->period;
    for (size_t start = 0; start < fg_shape_size(with->layer->out); start += period)
        for (size_t i = 0; i < period; i++)
            out[start + i] = with->in[start + i] * with->weights[i] + with->bias[i];
}

/* Sums are in float64 and relative to the first pixel, so one pass loses nothing to a large mean. */
static void normalise_channels(const operands *with, size_t first, size_t count, float *restrict out) {
    size_t channels = (size_t)with->layer->out.channels;
    size_t size = fg_shape_size(with->layer->out);
    double pixels = (double)with->layer->out.height * with->layer->out.width;
    const float *in = with->in + first;
    double sums[NORM_CHANNELS] = {0};
    double squares[NORM_CHANNELS] = {0};
    for (size_t at = 0; at < size; at += channels)
        for (size_t c = 0; c < count; c++) {
            double value = in[at + c] - in[c];
            sums[c] += value;
            squares[c] += value * value;
        }
    float means[NORM_CHANNELS];
    float scales[NORM_CHANNELS];
    for (size_t c = 0; c < count; c++) {
        double mean = sums[c] / pixels;
        double variance = fmax(squares[c] / pixels - mean * mean, 0);
        means[c] = (float)(in[c] + mean);
        scales[c] = (float)(with->weights[first + c] / sqrt(variance + with->layer->epsilon));
    }
    for (size_t at = 0; at < size; at += channels)
        for (size_t c = 0; c < count; c++)
            out[first + at + c] = (in[at + c] - means[c]) * scales[c] + with->bias[first + c];
}

void fg_plain_layer(const fg_layer *layer, const float *parameters, const float *in, float *out) {
    operands with = {layer, parameters + layer->weights, parameters + layer->bias, in};
    size_t channels = (size_t)layer->out.channels;
    switch (layer->kind) {
    case FG_LAYER_AFFINE:
        affine(&with, out);
        break;
    case FG_LAYER_INSTANCE_NORM:
        for (size_t first = 0; first < channels; first += NORM_CHANNELS)
            normalise_channels(&with, first, FG_MIN(channels - first, (size_t)NORM_CHANNELS), out);
        break;
    case FG_LAYER_RESIZE:
        each_pixel(&with, resize_pixel, out);
        break;
    case FG_LAYER_GATHER:
        for (size_t i = 0; i < fg_shape_size(layer->out); i++)
            out[i] = in[fg_index_at(with.weights, i)];
        break;
    default:
        each_pixel(&with, convolve_pixel, out);
    }
}
