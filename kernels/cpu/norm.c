#include "cpu/norm.h"

enum {
    BLOCK_CHANNELS = 256, /* measured at once */
};

/* The scratch memory holds a mean and a scale for each channel, and a row of the output. */
size_t fg_norm_scratch_size(const fg_node *node) {
    return (2 + (size_t)node->out.width) * (size_t)node->out.channels;
}

/* The mean and variance of `count` channels. Sums are in float64 and relative to the first pixel, so that one
 * pass loses nothing to a large mean. */
static void measure_channels(fg_shape shape, const float *in, size_t count, float *means, float *variances) {
    double sums[BLOCK_CHANNELS] = {0}, squares[BLOCK_CHANNELS] = {0}, pixels = (double)fg_shape_pixels(shape);
    for (size_t at = 0; at < fg_shape_size(shape); at += (size_t)shape.channels)
        for (size_t c = 0; c < count; c++) {
            double value = in[at + c] - in[c];
            sums[c] += value;
            squares[c] += value * value;
        }
    for (size_t c = 0; c < count; c++) {
        double mean = sums[c] / pixels;
        means[c] = (float)(in[c] + mean);
        variances[c] = (float)fmax(squares[c] / pixels - mean * mean, 0.0);
    }
}

/* Replaces each channel's mean by its group's, and its variance by the factor that normalises the group. */
static void join_group(size_t width, float epsilon, float *means, float *scales) {
    double mean = 0, variance = 0;
    for (size_t c = 0; c < width; c++)
        mean += means[c] / (double)width;
    for (size_t c = 0; c < width; c++)
        variance += (scales[c] + (means[c] - mean) * (means[c] - mean)) / (double)width;
    for (size_t c = 0; c < width; c++) {
        means[c] = (float)mean;
        scales[c] = (float)(1 / sqrt(variance + epsilon));
    }
}

static void normalize(const fg_cpu_call *call, size_t image, size_t first, size_t count) {
    fg_shape shape = call->node->out;
    const float *in = fg_call_operand(call, FG_OPERAND_A, image) + first;
    float *means = call->scratch, *scales = means + count, *restrict row = scales + count;
    for (size_t c = 0; c < count; c += BLOCK_CHANNELS)
        measure_channels(shape, in + c, FG_MIN(count - c, BLOCK_CHANNELS), means + c, scales + c);
    for (size_t c = 0, width = (size_t)(shape.channels / call->node->groups); c < count; c += width)
        join_group(width, call->node->norm.epsilon, means + c, scales + c);
    for (int y = 0; y < shape.height; y++) {
        for (size_t x = 0; x < (size_t)shape.width; x++, in += shape.channels)
            for (size_t c = 0; c < count; c++)
                row[x * count + c] = (in[c] - means[c]) * scales[c];
        call->simd->finish(call,
                           &(fg_pixel_run){image, y, 0, 1, shape.width, (int)first, (int)count, row, count});
    }
}

/* A thread takes a cache line of channels or more, so that two seldom write to one line. */
void fg_norm_run(const fg_cpu_call *call) {
    size_t channels = (size_t)call->node->out.channels;
    size_t unit = FG_ROUND_UP(FG_LINE, channels / (size_t)call->node->groups);
    fg_index_range units = fg_call_part(call, FG_CEIL_DIV(channels, unit));
    for (size_t image = 0; units.first < units.end && image < call->count; image++)
        normalize(call, image, units.first * unit, FG_MIN(units.end * unit, channels) - units.first * unit);
}

size_t fg_layer_norm_scratch_size(const fg_node *node) {
    return (size_t)node->out.channels;
}

/* The sum of `in[c] - mean`, or of its squares. The partial sums are independent, so that they vectorise. */
static inline double sum_deviations(const float *in, size_t channels, float mean, bool squares) {
    float sums[FG_LINE] = {0};
    size_t whole = channels / FG_LINE * FG_LINE;
    for (size_t c = 0; c < whole; c += FG_LINE)
        for (size_t lane = 0; lane < FG_LINE; lane++)
            sums[lane] += (in[c + lane] - mean) * (squares ? in[c + lane] - mean : 1);
    double total = 0;
    for (size_t c = whole; c < channels; c++)
        total += (in[c] - mean) * (squares ? in[c] - mean : 1);
    for (size_t lane = 0; lane < FG_LINE; lane++)
        total += sums[lane];
    return total;
}

void fg_layer_norm_run(const fg_cpu_call *call) {
    const fg_node *node = call->node;
    size_t channels = (size_t)node->out.channels, pixels = fg_shape_pixels(node->out);
    fg_index_range own = fg_call_part(call, call->count * pixels);
    float *restrict row = call->scratch;
    for (size_t i = own.first; i < own.end; i++) {
        const float *in = fg_call_operand(call, FG_OPERAND_A, i / pixels) + i % pixels * channels;
        float mean = 0;
        for (int pass = 0; !node->norm.is_rms && pass < 2;
             pass++) /* the second corrects the first's rounding */
            mean += (float)(sum_deviations(in, channels, mean, false) / (double)channels);
        float scale = (float)(1 / sqrt(sum_deviations(in, channels, mean, true) / (double)channels +
                                       node->norm.epsilon));
        for (size_t c = 0; c < channels; c++)
            row[c] = (in[c] - mean) * scale;
        int pixel = (int)(i % pixels);
        call->simd->finish(call, &(fg_pixel_run){i / pixels, pixel / node->out.width, pixel % node->out.width,
                                                 1, 1, 0, (int)channels, row, channels});
    }
}
