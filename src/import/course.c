#include "import/course.h"

#include "base/finite.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

enum {
    LATENT_SIZE = 100,
    MAX_CHANNELS = 512,
    TILE = 16, /* channels transposed at once: a cache line */
};

static const fg_shape maps[] = {{4, 4, 512}, {8, 8, 256}, {16, 16, 128}, {32, 32, 64}, {64, 64, 3}};

typedef struct {
    const float *start, *next;
    fg_error *error;
} cursor;

static fg_status refuse(const cursor *file, const char *name, const float *values, size_t index,
                        const char *expected) {
    return FG_FAIL(file->error, FG_BAD_INPUT, "%s[%zu], at byte %zu, is %g (expected %s)", name, index,
                   (size_t)(values + index - file->start) * sizeof(float), values[index], expected);
}

static fg_status take(cursor *file, const char *name, size_t count, const float **values) {
    *values = file->next;
    file->next += count;
    size_t broken = fg_first_not_finite(*values, count);
    return broken == count ? FG_OK : refuse(file, name, *values, broken, "a finite number");
}

/* [tap][output][input], as the file has it, to [tap][input][output]. */
static void transpose_taps(const fg_conv *conv, size_t count, const float *from, float *to) {
    size_t inputs = (size_t)conv->in.channels;
    size_t outputs = (size_t)conv->out.channels;
    for (size_t tap = 0; tap < count; tap += inputs * outputs)
        for (size_t first = 0; first < outputs; first += TILE)
            for (size_t c = 0; c < inputs; c++)
                for (size_t k = first; k < FG_MIN(first + TILE, outputs); k++)
                    to[tap + c * outputs + k] = from[tap + k * inputs + c];
}

typedef struct {
    float *values;
    size_t count;
} array;

/* Folded here and in float64, not by the passes: the bytes of the course's images depend on this rounding. */
static fg_status fold_batch_norm(cursor *file, size_t channels, array weights, array bias) {
    const float *beta, *gamma, *mean, *variance;
    FG_TRY(take(file, "beta", channels, &beta));
    FG_TRY(take(file, "gamma", channels, &gamma));
    FG_TRY(take(file, "mean", channels, &mean));
    FG_TRY(take(file, "variance", channels, &variance));
    double scale[MAX_CHANNELS];
    for (size_t c = 0; c < channels; c++) {
        if (variance[c] < 0)
            return refuse(file, "variance", variance, c, "0 or more");
        scale[c] = gamma[c] / sqrt(variance[c] + 1e-5);
        for (size_t i = c; i < bias.count; i += channels)
            bias.values[i] = (float)(bias.values[i] * scale[c] + (beta[c] - mean[c] * scale[c]));
    }
    for (size_t start = 0; start < weights.count; start += channels)
        for (size_t c = 0; c < channels; c++)
            weights.values[start + c] = (float)(weights.values[start + c] * scale[c]);
    return FG_OK;
}

static fg_status read_layer(cursor *file, fg_builder *builder, size_t index) {
    bool last = index == FG_LENGTH(maps) - 1;
    fg_node node = fg_node_of(index > 0 ? FG_OP_TCONV : FG_OP_DENSE, maps[index]);
    node.in = fg_value_shape(&builder->graph, builder->graph.output);
    node.operands[FG_OPERAND_A].value = builder->graph.output;
    node.epilogue.activation.kind = last ? FG_FUNCTION_TANH : FG_FUNCTION_RELU;
    if (index > 0)
        node.y = node.x = (fg_window){.kernel = 5, .stride = 2, .dilation = 1, .pad = 1};
    fg_conv conv = fg_node_conv(&node);
    array weights = {.count = fg_conv_weight_count(&conv)}, bias = {.count = (size_t)conv.out.channels};
    weights.values = fg_builder_add_floats(builder, weights.count, &node.operands[FG_OPERAND_B].value);
    bias.values = fg_builder_add_floats(builder, bias.count, &node.operands[FG_OPERAND_BIAS].value);
    builder->graph.output = fg_builder_add_node(builder, node);
    FG_TRY(builder->status);
    const float *stored_weights, *stored_bias;
    FG_TRY(take(file, "weights", weights.count, &stored_weights));
    FG_TRY(take(file, "bias", bias.count, &stored_bias));
    if (index > 0)
        transpose_taps(&conv, weights.count, stored_weights, weights.values);
    else
        memcpy(weights.values, stored_weights, weights.count * sizeof(float));
    memcpy(bias.values, stored_bias, bias.count * sizeof(float));
    return last ? FG_OK : fold_batch_norm(file, (size_t)node.out.channels, weights, bias);
}

fg_status fg_course_read(const float *values, fg_model *model, fg_error *error) {
    fg_builder builder = fg_model_start(model, LATENT_SIZE, error);
    cursor file = {values, values, error};
    for (size_t i = 0; i < FG_LENGTH(maps) && builder.status == FG_OK; i++)
        if ((builder.status = read_layer(&file, &builder, i)) != FG_OK)
            fg_error_prefix(error, "layer %zu", i);
    return fg_model_finish(model, &builder);
}
