#include "cpu/plain.h"

#include <string.h>

typedef float real;
typedef const float *source;
#define load(operand, index) ((operand)[index])
#include "shared/element.h"

enum {
    RUN = 256,          /* elements of an elementwise node at once */
    NORM_CHANNELS = 64, /* normalised at once */
};

static void scale_channels(const float *in, const float *scale, size_t channels, float *out) {
    for (size_t c = 0; c < channels; c++)
        out[c] = in[c] * scale[c];
}

static void add_channels(const float *terms, size_t channels, float *out) {
    for (size_t c = 0; c < channels; c++)
        out[c] += terms[c];
}

void fg_plain_epilogue(const fg_node *node, fg_operand_slot first, const fg_simd *simd,
                       const fg_cpu_operands operands, const float *in, float *out) {
    const fg_epilogue *epilogue = &node->epilogue;
    fg_shape shape = fg_node_epilogue_shape(node);
    size_t channels = (size_t)shape.channels, size = fg_shape_size(shape);
    if (in != out)
        memcpy(out, in, size * sizeof *out);
    for (int pixel = 0; pixel < (int)fg_shape_pixels(shape); pixel++) {
        float *values = out + (size_t)pixel * channels;
        for (fg_operand_slot slot = first; slot < FG_OPERAND_NOISE; slot++)
            if (fg_node_has(node, slot) && (slot == FG_OPERAND_SCALE || slot == FG_OPERAND_IMAGE_SCALE))
                scale_channels(values, operands[slot], channels, values);
            else if (fg_node_has(node, slot))
                add_channels(operands[slot], channels, values);
        for (size_t c = 0; fg_node_has(node, FG_OPERAND_NOISE) && c < channels; c++)
            values[c] += operands[FG_OPERAND_NOISE][pixel];
        if (fg_node_has(node, FG_OPERAND_RESIDUAL))
            add_channels(operands[FG_OPERAND_RESIDUAL] +
                             channels * (size_t)fg_residual_pixel(epilogue->residual_shift, shape.width,
                                                                  pixel / shape.width, pixel % shape.width),
                         channels, values);
    }
    if (epilogue->activation.kind != FG_FUNCTION_NONE)
        simd->activate(epilogue->activation, out, NULL, size, out);
    for (size_t i = 0; (epilogue->gain != 1 || fg_epilogue_clamps(epilogue)) && i < size; i++) {
        float value = epilogue->gain * out[i];
        out[i] = value < epilogue->low ? epilogue->low : value > epilogue->high ? epilogue->high : value;
    }
}

static void read_run(const fg_access *access, const float *from, unsigned first, unsigned count,
                     float *restrict to) {
    unsigned length = access->rank ? (unsigned)access->sizes[access->rank - 1] : 1;
    ptrdiff_t stride = access->rank ? access->strides[access->rank - 1] : 0;
    for (unsigned done = 0, part; done < count; done += part) {
        const float *row = from + fg_access_position(access, first + done);
        part = FG_MIN(count - done, length - (first + done) % length);
        for (unsigned i = 0; i < part; i++)
            to[done + i] = row[(ptrdiff_t)i * stride];
    }
}

/* With the function known in each loop, the compiler can vectorise it. */
#define FUNCTION_LOOP(name, text, arithmetic)                                                                \
    case FG_FUNCTION_##name:                                                                                 \
        for (unsigned i = 0; i < count; i++)                                                                 \
            out[i] = fg_apply((fg_function){FG_FUNCTION_##name, function.a, function.b}, in[0][i], in[1][i], \
                              in[2][i]);                                                                     \
        break;

__attribute__((flatten)) static void apply_run(fg_function function, float in[][RUN], unsigned count,
                                               float *restrict out) {
    switch (function.kind) { FG_FUNCTIONS(FUNCTION_LOOP) }
}

static void elementwise(const fg_node *node, const fg_cpu_operands operands, float *out) {
    float in[FG_OPERAND_C + 1][RUN] = {0};
    unsigned size = (unsigned)fg_shape_size(node->out);
    for (unsigned first = 0; first < size; first += RUN) {
        unsigned count = FG_MIN(size - first, (unsigned)RUN);
        for (fg_operand_slot slot = FG_OPERAND_A; slot <= FG_OPERAND_C && fg_node_has(node, slot); slot++)
            read_run(&node->accesses[slot], operands[slot], first, count, in[slot]);
        apply_run(node->function, in, count, out + first);
    }
}

static void softmax(const float *in, int count, float *out) {
    float largest = in[0];
    double total = 0;
    for (int i = 1; i < count; i++)
        largest = FG_MAX(largest, in[i]);
    for (int i = 0; i < count; i++)
        total += out[i] = exp(in[i] - largest);
    for (int i = 0; i < count; i++)
        out[i] *= (float)(1 / total);
}

/* One row of a product: `out` is the sum of factors[k * step] times row k of the matrix. */
static void multiply_row(const float *factors, ptrdiff_t step, const fg_access *access, const float *matrix,
                         float *restrict out) {
    memset(out, 0, (size_t)access->sizes[2] * sizeof *out);
    for (int k = 0; k < access->sizes[1]; k++)
        for (int column = 0; column < access->sizes[2]; column++)
            out[column] += factors[k * step] * matrix[fg_matrix_position(access, 0, k, column)];
}

/* A MATMUL, or an ATTENTION with one row of its scores at a time. */
static void multiply(const fg_node *node, const fg_cpu_operands operands, float *scores, float *out) {
    const fg_access *accesses = node->accesses;
    for (int row = 0; row < (int)fg_shape_pixels(node->out); row++, out += node->out.channels) {
        int matrix = row / node->out.width;
        multiply_row(operands[FG_OPERAND_A] +
                         fg_matrix_position(&accesses[FG_OPERAND_A], matrix, row % node->out.width, 0),
                     accesses[FG_OPERAND_A].strides[2], &accesses[FG_OPERAND_B],
                     operands[FG_OPERAND_B] + fg_matrix_position(&accesses[FG_OPERAND_B], matrix, 0, 0),
                     node->op == FG_OP_MATMUL ? out : scores);
        if (node->op == FG_OP_MATMUL)
            continue;
        for (int i = 0; i < node->length; i++)
            scores[i] *= node->factor;
        softmax(scores, node->length, scores);
        multiply_row(scores, 1, &accesses[FG_OPERAND_C],
                     operands[FG_OPERAND_C] + fg_matrix_position(&accesses[FG_OPERAND_C], matrix, 0, 0), out);
    }
}

static void add_tap(const fg_conv *conv, const float *weights, const float *in, float *restrict out) {
    int inputs = conv->in.channels / conv->groups;
    int outputs = conv->out.channels / conv->groups;
    if (inputs == 1 && outputs == 1) { /* depthwise: the loop over groups is the one to vectorise */
        for (int k = 0; k < conv->groups; k++)
            out[k] += in[k] * weights[k];
        return;
    }
    for (int c = 0; c < inputs; c++, weights += conv->out.channels)
        for (int group = 0; group < conv->groups; group++) {
            float value = in[group * inputs + c];
            for (int k = group * outputs; value != 0 && k < (group + 1) * outputs; k++)
                out[k] += value * weights[k];
        }
}

static void convolve_pixel(const fg_conv *conv, const fg_cpu_operands operands, int y, int x, float *out) {
    for (int tap_y = 0; tap_y < conv->y.kernel; tap_y++) {
        int in_y = fg_window_source(conv->transposed, conv->y, conv->in.height, y, tap_y);
        for (int tap_x = 0; in_y >= 0 && tap_x < conv->x.kernel; tap_x++) {
            int in_x = fg_window_source(conv->transposed, conv->x, conv->in.width, x, tap_x);
            if (in_x >= 0)
                add_tap(conv,
                        operands[FG_OPERAND_B] +
                            (size_t)(tap_y * conv->x.kernel + tap_x) * fg_conv_tap_size(conv),
                        operands[FG_OPERAND_A] +
                            (ptrdiff_t)(in_y * conv->in.width + in_x) * conv->in.channels,
                        out);
        }
    }
}

static void resize_pixel(const fg_node *node, const fg_cpu_operands operands, int y, int x,
                         float *restrict out) {
    int channels = node->out.channels;
    for (int i = 0; i < FG_MAX(node->y.kernel, 1); i++) {
        fg_tap row = fg_resize_tap(operands[FG_OPERAND_B], 0, node->y.kernel, y, i);
        for (int j = 0; row.position >= 0 && j < FG_MAX(node->x.kernel, 1); j++) {
            fg_tap column = fg_resize_tap(operands[FG_OPERAND_B], node->out.height * node->y.kernel,
                                          node->x.kernel, x, j);
            if (column.position < 0)
                continue;
            const float *in = operands[FG_OPERAND_A] +
                              (ptrdiff_t)(row.position * node->in.width + column.position) * channels;
            for (int c = 0; c < channels; c++)
                out[c] += row.weight * column.weight * in[c];
        }
    }
}

static void sum_pixels(const fg_node *node, const fg_cpu_operands operands, float *out) {
    fg_conv conv = fg_node_conv(node);
    memset(out, 0, fg_shape_size(conv.out) * sizeof *out);
    for (int y = 0; y < conv.out.height; y++)
        for (int x = 0; x < conv.out.width; x++, out += conv.out.channels)
            if (node->op == FG_OP_RESIZE)
                resize_pixel(node, operands, y, x, out);
            else
                convolve_pixel(&conv, operands, y, x, out);
}

/* Each channel's mean and variance. Sums are in float64 and relative to the first pixel, so that one pass
 * loses nothing to a large mean. */
static void measure_channels(fg_shape shape, const float *in, float *means, float *variances) {
    size_t channels = (size_t)shape.channels;
    double pixels = (double)fg_shape_pixels(shape);
    for (size_t first = 0; first < channels; first += NORM_CHANNELS) {
        size_t count = FG_MIN(channels - first, (size_t)NORM_CHANNELS);
        double sums[NORM_CHANNELS] = {0}, squares[NORM_CHANNELS] = {0};
        for (size_t at = first; at < fg_shape_size(shape); at += channels)
            for (size_t c = 0; c < count; c++) {
                double value = in[at + c] - in[first + c];
                sums[c] += value;
                squares[c] += value * value;
            }
        for (size_t c = 0; c < count; c++) {
            double mean = sums[c] / pixels;
            means[first + c] = (float)(in[first + c] + mean);
            variances[first + c] = (float)fmax(squares[c] / pixels - mean * mean, 0.0);
        }
    }
}

static void normalize(const fg_node *node, const float *in, float *scratch, float *restrict out) {
    size_t channels = (size_t)node->out.channels, width = channels / (size_t)node->groups;
    float *means = scratch, *scales = scratch + channels;
    measure_channels(node->out, in, means, scales);
    for (size_t first = 0; first < channels; first += width) {
        double mean = 0, variance = 0;
        for (size_t c = first; c < first + width; c++)
            mean += means[c] / (double)width;
        for (size_t c = first; c < first + width; c++)
            variance += (scales[c] + (means[c] - mean) * (means[c] - mean)) / (double)width;
        for (size_t c = first; c < first + width; c++) {
            means[c] = (float)mean;
            scales[c] = (float)(1 / sqrt(variance + node->factor));
        }
    }
    for (size_t at = 0; at < fg_shape_size(node->out); at += channels)
        for (size_t c = 0; c < channels; c++)
            out[at + c] = (in[at + c] - means[c]) * scales[c];
}

size_t fg_plain_scratch(const fg_node *node) {
    return node->op == FG_OP_ATTENTION       ? (size_t)node->length
           : node->op == FG_OP_INSTANCE_NORM ? 2 * (size_t)node->out.channels
                                             : 0;
}

void fg_plain_node(const fg_node *node, const fg_simd *simd, const fg_cpu_operands operands, float *scratch,
                   float *out) {
    const float *in = operands[FG_OPERAND_A];
    unsigned size = (unsigned)fg_shape_size(node->out);
    if (node->op == FG_OP_GATHER)
        read_run(&node->accesses[FG_OPERAND_A], in, 0, size, out);
    else if (node->op == FG_OP_ELEMENTWISE)
        elementwise(node, operands, out);
    else if (node->op == FG_OP_MATMUL || node->op == FG_OP_ATTENTION)
        multiply(node, operands, scratch, out);
    else if (node->op == FG_OP_INSTANCE_NORM)
        normalize(node, in, scratch, out);
    else if (node->op == FG_OP_RESIZE || fg_node_has_weights(node))
        sum_pixels(node, operands, out);
    else if (node->op == FG_OP_SOFTMAX)
        for (unsigned first = 0; first < size; first += (unsigned)node->length)
            softmax(in + first, node->length, out + first);
    else if (node->op != FG_OP_AFFINE)
        for (unsigned i = 0; i < size; i++)
            out[i] = fg_element(node, operands, i);
    if (fg_node_has_epilogue(node))
        fg_plain_epilogue(node, FG_OPERAND_SCALE, simd, operands, node->op == FG_OP_AFFINE ? in : out, out);
}
