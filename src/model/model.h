/* A generator: a chain of layers over one block of parameters, with batch norm already folded in. */
#ifndef FG_MODEL_MODEL_H
#define FG_MODEL_MODEL_H

#include "base/error.h"
#include "shared/layer.h"
#include "shared/seeding.h"

#include <stdbool.h>

enum {
    FG_MAX_LAYERS = 128,
    FG_MAX_IMAGE_CHANNELS = 4,
    FG_MAX_MAP_SIZE = 1 << 28,   /* values in one image's feature map */
    FG_MAX_PARAMETERS = 1 << 30, /* 4-byte words */
};

/* Plain data but for `parameters`: to send a model, send the struct and then that block. */
typedef struct {
    int latent_size;
    fg_distribution distribution; /* of the latents it expects */
    float low, high;              /* the range of its output values */

    /* A conditional model's first layer reads the latent followed by the label's row of a table. */
    int class_count;       /* 0: the model takes no label */
    int label_size;        /* values in a row */
    bool label_multiplies; /* the row is as long as the latent, and is read multiplied by it */
    size_t label_table;    /* offset of [class_count][label_size] in the parameters */

    int layer_count;
    fg_layer layers[FG_MAX_LAYERS];

    size_t parameter_count;
    float *parameters; /* from malloc; each array starts at a multiple of 16 words */
} fg_model;

/* Reads a course network or an ONNX file, told by content. On failure nothing is left to free. */
fg_status fg_model_read(const char *path, fg_model *model, fg_error *error);

/* Frees the parameters. Safe on a zeroed model. */
void fg_model_free(fg_model *model);

static inline fg_shape fg_model_image(const fg_model *model) {
    return model->layers[model->layer_count - 1].out;
}

/* A seed's latents, as the model expects them. */
static inline fg_seeding fg_model_seeding(const fg_model *model, uint64_t seed) {
    return (fg_seeding){seed, model->distribution, 1};
}

/* Values that the first layer reads. */
static inline size_t fg_model_input_size(const fg_model *model) {
    return (size_t)model->latent_size + (size_t)model->label_size;
}

/* What a conditional model reads after the latent. */
static inline const float *fg_model_label_row(const fg_model *model, size_t label) {
    return model->parameters + model->label_table + label * (size_t)model->label_size;
}

/* Values in the largest feature map of one image, the input and the image included. */
size_t fg_model_largest_map(const fg_model *model);

double fg_model_flops(const fg_model *model); /* per image */

/* Building. Both calls may move `parameters`. */

/* Adds `count` zeroed words to the parameters. */
fg_status fg_model_add_parameters(fg_model *model, size_t count, size_t *offset, fg_error *error);

/* Checks the layer's sizes and appends it, with zeroed weights and bias for the caller to fill. */
fg_status fg_model_add_layer(fg_model *model, fg_layer layer, fg_layer **added, fg_error *error);

/* Makes a DENSE, CONV or TCONV layer compute y * scale[i % period] + shift[i % period] before its activation,
 * i counting its biases. This is how batch norm is folded. */
void fg_model_fold_affine(fg_model *model, const fg_layer *layer, const double *scale, const double *shift,
                          size_t period);

/* Facts about one layer. */
bool fg_layer_is_convolution(const fg_layer *layer); /* CONV or TCONV */
size_t fg_layer_weight_count(const fg_layer *layer);
size_t fg_layer_bias_count(const fg_layer *layer);
double fg_layer_flops(const fg_layer *layer); /* per image, without taps that fall outside it */
const char *fg_layer_name(const fg_layer *layer);

#endif
