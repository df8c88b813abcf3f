/* Single nodes in float64. The importer computes constants with these too. */
#include "graph/reference.h"

#include <stdlib.h>

typedef double real;
typedef fg_array source;
#define load fg_array_at
#include "shared/element.h"

static void softmax(double *values, int count) {
    double largest = -INFINITY, total = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, values[i]);
    for (int i = 0; i < count; i++)
        total += values[i] = exp(values[i] - largest);
    for (int i = 0; i < count; i++)
        values[i] /= total;
}

static bool attend(const fg_node *node, const fg_array *operands, double *out) {
    fg_shape shape = fg_product_shape(node);
    int keys = node->product.keys;
    double *probabilities = malloc((size_t)keys * sizeof *probabilities);
    if (!probabilities)
        return false;
    for (int i = 0; i < (int)fg_shape_pixels(shape); i++) {
        int head = i / shape.width, query = i % shape.width;
        double *row = out + fg_product_position(node, head, query);
        for (int key = 0; key < keys; key++)
            probabilities[key] = fg_attention_score(node, operands, head, query, key,
                                                    fg_product_element(node, operands, head, query, key));
        softmax(probabilities, keys);
        memset(row, 0, (size_t)shape.channels * sizeof *row);
        for (int key = 0; key < keys; key++)
            for (int c = 0; c < shape.channels; c++)
                row[c] += probabilities[key] *
                          load(operands[FG_OPERAND_C],
                               fg_matrix_position(&node->accesses[FG_OPERAND_C], head, key, c));
    }
    free(probabilities);
    return true;
}

static void normalize_pixel(const fg_node *node, fg_array in, double *out) {
    int channels = node->out.channels;
    double mean = 0, variance = 0;
    for (int c = 0; !node->norm.is_rms && c < channels; c++)
        mean += load(in, c) / channels;
    for (int c = 0; c < channels; c++)
        variance += (load(in, c) - mean) * (load(in, c) - mean) / channels;
    for (int c = 0; c < channels; c++)
        out[c] = (load(in, c) - mean) / sqrt(variance + node->norm.epsilon);
}

static void normalize_groups(const fg_node *node, fg_array in, double *out) {
    int channels = node->out.channels, width = channels / node->groups;
    int count = (int)fg_shape_pixels(node->out) * width;
    for (int first = 0; first < channels; first += width) {
        double mean = 0, variance = 0;
        for (int i = 0; i < count; i++)
            mean += load(in, i / width * channels + first + i % width) / count;
        for (int i = 0; i < count; i++) {
            double deviation = load(in, i / width * channels + first + i % width) - mean;
            variance += deviation * deviation / count;
        }
        for (int i = 0; i < count; i++) {
            int at = i / width * channels + first + i % width;
            out[at] = (load(in, at) - mean) / sqrt(variance + node->norm.epsilon);
        }
    }
}

static void add_row(const float *restrict weights, double factor, int count, double *restrict sums) {
    for (int i = 0; i < count; i++)
        sums[i] += factor * weights[i];
}

/* The sums of fg_conv_element in the same order, for a whole pixel at once. That is some twenty times as
 * quick, which lets benchmarks check full-size networks. */
static void convolve_pixel(const fg_conv *conv, fg_array in, const float *weights, int y, int x,
                           double *sums) {
    int inputs = conv->in.channels, outputs = conv->out.channels;
    memset(sums, 0, (size_t)outputs * sizeof *sums);
    for (int tap = 0; tap < conv->y.kernel * conv->x.kernel; tap++) {
        int in_y = fg_window_source(conv->transposed, conv->y, conv->in.height, y, tap / conv->x.kernel);
        int in_x = fg_window_source(conv->transposed, conv->x, conv->in.width, x, tap % conv->x.kernel);
        for (int c = 0; in_y >= 0 && in_x >= 0 && c < inputs; c++)
            add_row(weights + (ptrdiff_t)(tap * inputs + c) * outputs,
                    load(in, (in_y * conv->in.width + in_x) * inputs + c), outputs, sums);
    }
}

static bool has_float_weights(const fg_node *node, fg_array weights) {
    return fg_node_has_weights(node) && node->groups == 1 && weights.type == FG_FLOAT32 &&
           (uintptr_t)weights.data % sizeof(float) == 0;
}

bool fg_reference_node(const fg_node *node, const fg_array operands[FG_OPERAND_COUNT], double *out) {
    unsigned size = (unsigned)fg_shape_size(node->out);
    if (node->op == FG_OP_ATTENTION)
        return attend(node, operands, out);
    if (node->op == FG_OP_GROUP_NORM) {
        normalize_groups(node, operands[FG_OPERAND_A], out);
    } else if (node->op == FG_OP_LAYER_NORM) {
        for (unsigned start = 0; start < size; start += (unsigned)node->out.channels)
            normalize_pixel(node, fg_array_from(operands[FG_OPERAND_A], start), out + start);
    } else if (node->op == FG_OP_SOFTMAX) {
        for (unsigned i = 0; i < size; i++)
            out[i] = load(operands[FG_OPERAND_A], i);
        for (unsigned start = 0; start < size; start += (unsigned)node->run.length)
            softmax(out + start, node->run.length);
    } else if (has_float_weights(node, operands[FG_OPERAND_B])) {
        fg_conv conv = fg_node_conv(node);
        for (int pixel = 0; pixel < (int)fg_shape_pixels(conv.out); pixel++)
            convolve_pixel(&conv, operands[FG_OPERAND_A], operands[FG_OPERAND_B].data, pixel / conv.out.width,
                           pixel % conv.out.width, out + (ptrdiff_t)pixel * conv.out.channels);
    } else {
        for (unsigned i = 0; i < size; i++)
            out[i] = fg_element(node, operands, i);
    }
    for (unsigned i = 0; fg_node_has_epilogue(node) && i < size; i++)
        out[i] = fg_epilogue_element(node, operands, i, out[i]);
    return true;
}
