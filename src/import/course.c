#include "import/course.h"

#include "cpu/finite.h"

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

static fg_status refuse(const cursor *file, const char *name, const float *array, size_t index,
                        const char *expected) {
    return FG_FAIL(file->error, FG_BAD_INPUT, "%s[%zu], at byte %zu, is %g (expected %s)", name, index,
                   (size_t)(array + index - file->start) * sizeof(float), array[index], expected);
}

static fg_status take(cursor *file, const char *name, size_t count, const float **array) {
    *array = file->next;
    file->next += count;
    size_t broken = fg_first_not_finite(*array, count);
    return broken == count ? FG_OK : refuse(file, name, *array, broken, "a finite number");
}

/* [tap][output][input], as the file has it, to [tap][input][output]. */
static void transpose_taps(const fg_layer *layer, const float *from, float *to) {
    size_t inputs = (size_t)layer->in.channels;
    size_t outputs = (size_t)layer->out.channels;
    for (size_t tap = 0; tap < fg_layer_weight_count(layer); tap += inputs * outputs)
        for (size_t first = 0; first < outputs; first += TILE)
            for (size_t c = 0; c < inputs; c++)
                for (size_t k = first; k < FG_MIN(first + TILE, outputs); k++)
                    to[tap + c * outputs + k] = from[tap + k * inputs + c];
}

static fg_status fold_batch_norm(cursor *file, fg_model *model, const fg_layer *layer) {
    size_t channels = (size_t)layer->out.channels;
    const float *beta, *gamma, *mean, *variance;
    FG_TRY(take(file, "beta", channels, &beta));
    FG_TRY(take(file, "gamma", channels, &gamma));
    FG_TRY(take(file, "mean", channels, &mean));
    FG_TRY(take(file, "variance", channels, &variance));
    double scale[MAX_CHANNELS];
    double shift[MAX_CHANNELS];
    for (size_t c = 0; c < channels; c++) {
        if (variance[c] < 0)
            return refuse(file, "variance", variance, c, "0 or more");
        scale[c] = gamma[c] / sqrt(variance[c] + 1e-5);
        shift[c] = beta[c] - mean[c] * scale[c];
    }
    fg_model_fold_affine(model, layer, scale, shift, channels);
    return FG_OK;
}

static fg_status read_layer(cursor *file, fg_model *model, size_t index) {
    bool last = index == FG_LENGTH(maps) - 1;
    fg_layer described = {.kind = FG_LAYER_DENSE, .in = {1, 1, LATENT_SIZE}, .out = maps[index]};
    described.activation.kind = last ? FG_ACTIVATION_TANH : FG_ACTIVATION_RELU;
    if (index > 0) {
        described.kind = FG_LAYER_TCONV;
        described.in = maps[index - 1];
        described.y = described.x = (fg_window){.kernel = 5, .stride = 2, .dilation = 1, .pad = 1};
        described.groups = 1;
    }
    fg_layer *layer = NULL;
    const float *weights, *bias;
    FG_TRY(fg_model_add_layer(model, described, &layer, file->error));
    FG_TRY(take(file, "weights", fg_layer_weight_count(layer), &weights));
    FG_TRY(take(file, "bias", fg_layer_bias_count(layer), &bias));
    if (index > 0)
        transpose_taps(layer, weights, model->parameters + layer->weights);
    else
        memcpy(model->parameters + layer->weights, weights, fg_layer_weight_count(layer) * sizeof(float));
    memcpy(model->parameters + layer->bias, bias, fg_layer_bias_count(layer) * sizeof(float));
    return last ? FG_OK : fold_batch_norm(file, model, layer);
}

fg_status fg_course_read(const float *values, fg_model *model, fg_error *error) {
    *model =
        (fg_model){.latent_size = LATENT_SIZE, .distribution = FG_DISTRIBUTION_UNIFORM, .low = -1, .high = 1};
    cursor file = {values, values, error};
    for (size_t i = 0; i < FG_LENGTH(maps); i++) {
        fg_status status = read_layer(&file, model, i);
        if (status != FG_OK) {
            fg_error_prefix(error, "layer %zu", i);
            return status;
        }
    }
    return FG_OK;
}
